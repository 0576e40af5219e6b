"""The qualities, and the shortcuts that must not change the picture."""

import numpy as np
import pytest
import torch

import anytween
from anytween.data.synthetic import render_meadow
from anytween.engines.motion import warping
from anytween.engines.motion.inference import Planner
from anytween.engines.motion.network import Plan
from anytween.engines.motion.presets import EFFORTS
from anytween.engines.motion.render import moving_region, render
from tests.analysis.footage import shot
from tests.engines.motion.test_engine import psnr

HALF = torch.full((1, 1, 1, 1), 0.5)


def test_each_quality_surpasses_the_one_before_and_all_surpass_a_blend():
    frames = np.stack([render_meadow(0.2 + step / 24, (640, 360)) for step in range(5)])
    made = [anytween.synthesize(frames[::2], [0, 2, 4], [1, 3], quality=q) for q in EFFORTS]
    blend = (frames[:-1:2] / 2 + frames[2::2] / 2).round()
    worst, *scores = (psnr(pictures, frames[1::2]) for pictures in (blend, *made))
    assert worst + 4 < scores[0] < scores[1] < scores[2]


@pytest.mark.parametrize("quality", EFFORTS)
def test_slow_motion_of_less_than_a_pixel_a_step_still_advances_evenly(quality):
    frames = shot(5, speed=0.2)
    made = anytween.synthesize(frames[::4], [0, 4], [1, 2, 3], quality=quality)
    assert [np.argmax([psnr(one, frame) for frame in frames]) for one in made] == [1, 2, 3]


@pytest.mark.parametrize(("model", "quality"), [("default", "good"), ("digits", "fast")])
def test_a_quality_that_the_model_lacks_is_refused(model, quality):
    with pytest.raises(anytween.OptionError, match="quality"):
        anytween.synthesize(shot(2), [0, 1], [0.5], model=model, quality=quality)


def test_a_frame_is_the_same_alone_and_in_a_batch():
    frames, at = shot(6, speed=3), [0.5, 1.25, 2.5, 3.5, 4.75]
    together = anytween.synthesize(frames, range(6), at, quality="fast")
    alone = [anytween.synthesize(frames, range(6), [time], quality="fast")[0] for time in at]
    assert np.abs(together.astype(int) - alone).max() <= 1


def test_a_gap_in_which_nothing_changes_needs_no_network(monkeypatch):
    frames, asked = shot(1)[[0, 0, 0]], []
    monkeypatch.setattr(Planner, "plans", lambda _, queries: asked.extend(queries) or [])
    assert (anytween.synthesize(frames, [0, 1, 2], [0.3, 1.5]) == frames[0]).all()
    assert not asked


def moving_patch():
    """Two pictures of noise, and a plan in which only a patch moves."""
    noise = torch.Generator().manual_seed(0)
    first, second = torch.randint(0, 256, (2, 1, 2, 90, 150), generator=noise, dtype=torch.uint8)
    path, finish = torch.zeros(1, 4, 18, 30), torch.zeros(1, 3, 18, 30)
    path[..., 6:12, :14] = torch.randn(4, 6, 14, generator=noise) * 6
    finish[..., 6:12, :14] = torch.randn(3, 6, 14, generator=noise)
    return first, second, Plan(path, finish)


@pytest.mark.parametrize("cubic", [True, False])
def test_strips_and_a_region_of_integers_give_what_whole_floats_give(cubic, monkeypatch):
    first, second, plan = moving_patch()
    with torch.inference_mode():
        whole = render(first.float(), second.float(), plan, HALF, 255, cubic).clamp(0, 255)
        region = moving_region(plan, HALF, (150, 90), slack=0.5)
        monkeypatch.setattr(warping, "STRIP", 1)
        pieces = render(first, second, plan, HALF, 255, cubic, region)
    assert region == pytest.approx((5 / 18, 13 / 18, 0, 15 / 30))
    assert pieces.dtype == torch.uint8 and (pieces - whole).abs().max() < 0.6


@pytest.mark.parametrize("shape", [(2, 32_000), (32_000, 2), (1, 1), (3, 5)])
def test_the_thinnest_and_smallest_frames_stay_within_their_neighbours(shape):
    frames = np.stack([np.full(shape, level, np.uint8) for level in (10, 30, 50)])
    made = anytween.synthesize(frames, [0, 1, 2], [0.5])
    assert made.shape == (1, *shape) and made.min() >= 10 and made.max() <= 30
