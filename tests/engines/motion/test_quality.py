"""The qualities, and the shortcuts that must not change the picture."""

import numpy as np
import pytest

import anytween
from anytween.data.synthetic import render_meadow
from anytween.engines.motion import render
from anytween.engines.motion.presets import PRESETS
from anytween.engines.motion.runtime import ExportedNetwork
from tests.analysis.footage import shot
from tests.engines.motion.test_engine import psnr


def test_each_quality_surpasses_the_one_before_and_all_surpass_a_blend():
    frames = np.stack([render_meadow(0.2 + step / 8, (640, 360)) for step in range(5)])
    made = [anytween.synthesize(frames[::2], [0, 2, 4], [1, 3], quality=q) for q in PRESETS]
    blend = (frames[:-1:2] / 2 + frames[2::2] / 2).round()
    worst, *scores = (psnr(pictures, frames[1::2]) for pictures in (blend, *made))
    assert worst + 4 < scores[0] < scores[1] < scores[2]


@pytest.mark.parametrize("quality", PRESETS)
def test_slow_motion_of_less_than_a_pixel_a_step_still_advances_evenly(quality):
    frames = shot(5, speed=0.2)
    made = anytween.synthesize(frames[::4], [0, 4], [1, 2, 3], quality=quality)
    assert [np.argmax([psnr(one, frame) for frame in frames]) for one in made] == [1, 2, 3]


@pytest.mark.parametrize(("model", "quality"), [("default", "good"), ("digits", "fast")])
def test_a_quality_that_the_model_lacks_is_refused(model, quality):
    with pytest.raises(anytween.OptionError, match="quality"):
        anytween.synthesize(shot(2), [0, 1], [0.5], model=model, quality=quality)


def test_a_frame_is_the_same_alone_and_among_others():
    frames, at = shot(6, speed=3), [0.5, 1.25, 2.5, 3.5, 4.75]
    together = anytween.synthesize(frames, range(6), at, quality="fast")
    alone = [anytween.synthesize(frames, range(6), [time], quality="fast")[0] for time in at]
    assert np.array_equal(together, alone)


@pytest.mark.parametrize("speed", [0, 2])
def test_a_still_scene_or_a_plain_pan_hardly_needs_the_network(speed, monkeypatch):
    tiles, run_stage = [], ExportedNetwork.run_stage

    def count_tiles(self, index, features, hidden):
        tiles.append(features.shape[2])
        return run_stage(self, index, features, hidden)

    monkeypatch.setattr(ExportedNetwork, "run_stage", count_tiles)
    frames = shot(7, speed=speed, size=(640, 360))
    made = anytween.synthesize(frames[::2], [0, 2, 4, 6], [3])[0]
    assert psnr(made + 1e-9, frames[3], margin=8) > 45 and max(tiles, default=0) <= 3 * speed


@pytest.mark.parametrize("quality", ["fast", "balanced"])
def test_the_width_of_the_strips_does_not_change_the_picture(quality, monkeypatch):
    frames = np.stack([render_meadow(step / 12, (320, 180)) for step in range(3)])
    whole = anytween.synthesize(frames, [0, 1, 2], [0.5], quality=quality)
    monkeypatch.setattr(render, "STRIP_PIXELS", 1)
    assert psnr(anytween.synthesize(frames, [0, 1, 2], [0.5], quality=quality) + 1e-9, whole) > 50


@pytest.mark.parametrize("shape", [(2, 32_000), (32_000, 2), (1, 1), (3, 5)])
def test_the_thinnest_and_smallest_frames_stay_within_their_neighbours(shape):
    frames = np.stack([np.full(shape, level, np.uint8) for level in (10, 30, 50)])
    made = anytween.synthesize(frames, [0, 1, 2], [0.5])
    assert made.shape == (1, *shape) and made.min() >= 10 and made.max() <= 30
