from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from anytween.engines.diffusion.backbone import add_noise, ddim_step, get_ddpm_levels, renoise
from anytween.engines.diffusion.schedule import DiagonalSchedule
from tests.jobs.fakes import quick

sides, lengths, widths = st.integers(1, 16), st.integers(1, 90), st.sampled_from([4, 9, 16, 21])
PRESETS = [
    (DiagonalSchedule.plan_sweeps, {"max_level": 64}),
    (DiagonalSchedule.plan_tiles, {"max_level": 32, "frames_per_step": 2}),
    (DiagonalSchedule.plan_tiles, {"max_level": 16, "clean_context": True}),
    (DiagonalSchedule.plan_queue, {"max_level": 64, "after": 0}),
    (DiagonalSchedule.plan_queue, {"max_level": 64, "after": 0, "clean_context": True}),
]


@quick
@given(sides, lengths, sides, widths, st.sampled_from(PRESETS))
def test_each_new_frame_is_predicted_once_at_every_level(before, length, after, width, preset):
    windows, options = preset
    schedule = DiagonalSchedule(**{"before": before, "length": length, "after": after} | options)
    visited = {i: [] for i in range(length)}
    for step in range(schedule.steps):
        existing = {i for side in schedule.get_existing(step) for i in side}
        noisy = {i for side in schedule.get_noisy(step) for i in side}
        assert noisy == {i for i in existing if schedule.get_level(i, step)}
        shown = windows(schedule, step, width) if noisy else []
        answers = Counter(i for window in shown for i in window.weights)
        for window in shown:
            assert set(window.weights) <= set(window.frames) <= existing
            assert len(window.frames) <= width and all(window.weights.values())
        assert set(answers) <= noisy
        assert windows is DiagonalSchedule.plan_tiles or answers == Counter(noisy)
        for i in answers.keys() & visited.keys():
            visited[i].append(schedule.get_level(i, step))
    assert all(levels == [*range(schedule.max_level, 0, -1)] for levels in visited.values())


def test_the_papers_contexts_start_at_levels_49_to_64():
    schedule = DiagonalSchedule(16, 34, 16, 64)
    assert [schedule.get_level(i, 0) for i in range(-16, 0)] == [*range(49, 65)]
    assert [schedule.get_level(i, 0) for i in range(34, 50)] == [*range(64, 48, -1)]


@pytest.mark.parametrize("eta", [0, 0.5, 1])
def test_steps_down_and_up_keep_each_levels_share_of_noise(eta):
    levels = get_ddpm_levels(torch.linspace(0, 1, 8), 0.7).prepend_clean()
    first, second, third = torch.randn(3, 1, 200, 200, generator=torch.Generator().manual_seed(0))
    clean = torch.full_like(first, 3)
    for k in range(1, 9):
        now, then = levels[k], levels[k - 1]
        lower = ddim_step(add_noise(clean, now, first), clean, clean, now, then, second, eta)
        for z, level in ((lower, then), (renoise(lower, then, now, third), now)):
            assert abs(z.mean() - 3 * level.alpha) < 0.02 and abs(z.std() - level.sigma) < 0.02
