"""The samplers on the Gaussian model, against the scores of two other implementations."""

from functools import cache

import pytest
import torch

from anytween.engines.diffusion.denoiser import Denoiser
from anytween.engines.diffusion.samplers import SAMPLERS
from anytween.engines.normalization import reorder
from anytween.options import SAMPLER_NAMES
from tests.engines.diffusion import gaussian
from tests.engines.diffusion.gaussian import Gaussian, denoiser, direction, fill, gap_in, videos

NAMES = "step", "seam", "edge", "variance", "direction", "fd"


def test_the_options_name_every_sampler():
    assert sorted(SAMPLER_NAMES) == sorted(SAMPLERS)


@cache
def measured(sampler, uniform=False, samples=2000):
    return gaussian.scores(fill(sampler, Gaussian(uniform), videos(66, samples), 16, 16)[0], 16)


@pytest.mark.parametrize(
    ("sampler", "uniform", "expected"),
    [
        ("cpag", False, (0.62, 0.91, 1.20, 1.01, 0.53, 0.80)),
        ("cpag", True, (0.63, 0.96, 1.43, 1.19, 0.49, 0.91)),
        ("fast", False, (0.83, 0.99, 1.05, 1.30, 0.75, 0.74)),
        ("fast", True, (0.88, 1.03, 1.33, 1.57, 0.73, 0.78)),
        ("clean", False, (0.87, 1.02, 0.92, 0.75, 0.96, 0.13)),
        ("clean", True, (1.70, 1.62, 2.86, 1.46, 1.02, 43.7)),
        ("cpag-unmixed", False, (0.67, 1.19, 1.20, 1.14, 0.55, 0.76)),
        ("naive", False, (0.86, 0.98, 1.22, 1.43, 0.70, 0.98)),
    ],
)
def test_reference_scores(sampler, uniform, expected):
    found = measured(sampler, uniform)
    wanted = dict(zip(NAMES, expected, strict=True))
    assert {name: found[name] for name in NAMES} == pytest.approx(wanted, abs=0.05, rel=0.04)


@pytest.mark.parametrize(
    ("sampler", "count"),
    [
        *[(name, 454) for name in ("cpag", "cpag-unmixed", "naive")],
        *[(name, 784) for name in ("fifo", "fifo-reversed")],
        *[("fast", 132), ("clean", 66), ("trf", 577.5), ("vibid", 528)],
    ],
)
def test_evaluations_for_the_papers_length(sampler, count):
    assert fill(sampler, Gaussian(), videos(66, 1), 16, 16)[1] == count


def test_flipping_loses_the_direction_of_motion_and_cpag_keeps_it():
    assert measured("trf", samples=500)["direction"] < -0.4
    assert abs(measured("vibid", samples=500)["direction"]) < 0.1
    assert measured("cpag", False)["direction"] > 0.4


@pytest.mark.parametrize(("sampler", "ignored"), [("fifo", -1), ("fifo-reversed", 0)])
def test_fifo_between_two_bounds_ignores_one_and_runs_forwards(sampler, ignored):
    truth, other = videos(66, 200), videos(66, 200)
    other[:, ignored] = 0
    one, same = (fill(sampler, Gaussian(), clip, 16, 16)[0][:, 16:50] for clip in (truth, other))
    assert torch.equal(one, same) and direction(one) > 0.4


@pytest.mark.parametrize("per_frame", [False, True])
@pytest.mark.parametrize(("before", "after"), [(16, 0), (0, 16), (1, 0), (0, 0)])
def test_fifo_from_one_bound_or_none_runs_forwards_without_a_jump(before, after, per_frame):
    truth = videos(40, 200)
    made, _ = fill("fifo", Gaussian(per_frame=per_frame), truth, before, after)
    steps, usual = (clip.diff(dim=1).abs().mean((0, 2)) for clip in (made, truth))
    assert steps.max() < 1.7 * usual.mean() and direction(made[:, before : 40 - after]) > 0.4


@pytest.mark.parametrize("sampler", ["cpag", "fast", "fifo"])
def test_batching_changes_nothing(sampler):
    narrow, wide = Gaussian(room=1), Gaussian(room=100)
    one, other = (fill(sampler, model, videos(50, 2), 9, 4)[0] for model in (narrow, wide))
    assert max(narrow.batches) == 1 < max(wide.batches)
    torch.testing.assert_close(one, other, atol=1e-4, rtol=1e-4)


def test_a_loop_has_less_of_the_context_gradient():
    gap = gap_in(videos(66, 100), 16, 16)
    looped = type(gap)(gap.before, gap.length, gap.after, looped=True)
    runs = (reorder(SAMPLERS["cpag"](denoiser(Gaussian()), each)) for each in (gap, looped))
    bounded, loop = (torch.stack([*run]).diff(dim=0).abs().mean() for run in runs)
    assert loop > 1.05 * bounded


@pytest.mark.parametrize(("sampler", "after"), [("clean", 16), ("fast", 16), ("fifo", 0)])
def test_frames_held_do_not_grow_with_length(sampler, after, monkeypatch):
    denoise_windows, held = Denoiser.denoise_windows, []

    def record(model, latents, *rest):
        held.append(len(latents))
        return denoise_windows(model, latents, *rest)

    monkeypatch.setattr(Denoiser, "denoise_windows", record)

    def most(length):
        held.clear()
        fill(sampler, Gaussian(), videos(16 + length + after, 1), 16, after)
        return max(held)

    assert most(240) == most(400) < 240
