from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from anytween.engines.diffusion.backbone import add_noise, ddpm_levels, renoised, step
from anytween.engines.diffusion.schedule import Diagonal
from tests.jobs.fakes import quick

sides, lengths, widths = st.integers(1, 16), st.integers(1, 90), st.sampled_from([4, 9, 16, 21])
PRESETS = [
    (Diagonal.sweeps, {"top": 64}),
    (Diagonal.tiles, {"top": 32, "pace": 2}),
    (Diagonal.tiles, {"top": 16, "clean": True}),
    (Diagonal.queue, {"top": 64, "after": 0}),
    (Diagonal.queue, {"top": 64, "after": 0, "clean": True}),
]


@quick
@given(sides, lengths, sides, widths, st.sampled_from(PRESETS))
def test_each_new_frame_is_predicted_once_at_every_level(before, length, after, width, preset):
    windows, options = preset
    plan = Diagonal(**{"before": before, "length": length, "after": after} | options)
    visited = {i: [] for i in range(length)}
    for s in range(plan.steps):
        created = {i for side in plan.created(s) for i in side}
        live = {i for side in plan.unfinished(s) for i in side}
        assert live == {i for i in created if plan.level(i, s)}
        shown = windows(plan, s, width) if live else []
        answers = Counter(i for window in shown for i in window.weights)
        for window in shown:
            assert set(window.weights) <= set(window.frames) <= created
            assert len(window.frames) <= width and all(window.weights.values())
        assert set(answers) <= live
        assert windows is Diagonal.tiles or answers == Counter(live)
        for i in answers.keys() & visited.keys():
            visited[i].append(plan.level(i, s))
    assert all(levels == [*range(plan.top, 0, -1)] for levels in visited.values())


def test_the_papers_contexts_start_at_levels_49_to_64():
    plan = Diagonal(16, 34, 16, 64)
    assert [plan.level(i, 0) for i in range(-16, 0)] == [*range(49, 65)]
    assert [plan.level(i, 0) for i in range(34, 50)] == [*range(64, 48, -1)]


@pytest.mark.parametrize("eta", [0, 0.5, 1])
def test_steps_down_and_up_keep_each_levels_share_of_noise(eta):
    ladder = ddpm_levels(torch.linspace(0, 1, 8), 0.7).from_finished()
    first, second, third = torch.randn(3, 1, 200, 200, generator=torch.Generator().manual_seed(0))
    clean = torch.full_like(first, 3)
    for k in range(1, 9):
        now, then = ladder[k], ladder[k - 1]
        lower = step(add_noise(clean, now, first), clean, clean, now, then, second, eta)
        for z, level in ((lower, then), (renoised(lower, then, now, third), now)):
            assert abs(z.mean() - 3 * level.a) < 0.02 and abs(z.std() - level.b) < 0.02
