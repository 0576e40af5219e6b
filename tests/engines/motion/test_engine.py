"""The bundled model, on scenes whose true frames are known."""

import gc
import multiprocessing
import sys
import weakref
from itertools import pairwise

import cv2
import numpy as np
import pytest

import anytween
from anytween.data.synthetic import render_meadow
from anytween.frame import Frame, PixelFormat
from tests.analysis.footage import shot
from tests.engines.helpers import engine_for


def psnr(made, truth, margin=0):
    inner = np.s_[..., margin : made.shape[-3] - margin, margin : made.shape[-2] - margin, :]
    return 10 * np.log10(
        255**2 / (np.mean((made[inner].astype(float) - truth[inner]) ** 2) + 1e-12)
    )


def rebuilt(frames, shown, hidden, **options):
    return anytween.synthesize(frames[shown], shown, hidden, **options)


@pytest.mark.parametrize("size", [(256, 144), (1280, 720), (3840, 2160)])
def test_in_between_frames_far_surpass_a_blend_at_any_size(size):
    frames = np.stack([render_meadow(0.2 + step / 48, size) for step in (0, 1, 2)])
    blend = frames[[0, 2]].mean(0)
    assert psnr(rebuilt(frames, [0, 2], [1])[0], frames[1]) > psnr(blend, frames[1]) + 4


def test_every_fraction_of_a_gap_lands_in_its_place():
    frames = shot(9, speed=1)
    hidden = list(range(1, 8))
    for made, time in zip(rebuilt(frames, [0, 8], hidden), hidden, strict=True):
        assert np.argmax([psnr(made, frame) for frame in frames]) == time
        assert psnr(made, frames[time], margin=8) > 40


def test_frames_beyond_the_anchors_give_acceleration():
    frames = shot(37, speed=0.5)[[t * t for t in range(7)]]
    straight, curved = (rebuilt(frames, shown, [3])[0] for shown in ([2, 4], [0, 2, 4, 6]))
    assert psnr(curved, frames[3], margin=12) > psnr(straight, frames[3], margin=12) + 4


def test_motion_of_a_quarter_of_the_picture_is_found():
    frames = shot(3, speed=40, size=(320, 128))
    assert psnr(rebuilt(frames, [0, 2], [1])[0], frames[1], margin=44) > 32


def test_an_overlay_stays_still_over_a_pan():
    frames = shot(7, speed=3, size=(320, 192))
    for frame in frames:
        cv2.putText(frame, "Stay put", (70, 150), 0, 1, (255, 255, 255), 2)
    letters = (frames == 255).all((0, 3))
    assert (255 - rebuilt(frames, [0, 2, 4, 6], [3])[0][letters]).mean() < 5


@pytest.mark.parametrize(("shown", "hidden"), [([0, 1, 2], [3, 5]), ([3, 4, 5], [0, 2])])
def test_a_pan_runs_on_into_the_future_and_the_past(shown, hidden):
    frames = shot(6, speed=3)
    assert psnr(rebuilt(frames, shown, hidden), frames[hidden], margin=12) > 31


def test_a_forecast_starts_from_the_last_frame_and_stays_sharp():
    frames = np.stack([render_meadow(step / 24, (320, 180)) for step in range(3)])
    near, far = anytween.synthesize(frames, [0, 1, 2], [2.01, 7])
    assert psnr(near, frames[2]) > 42
    edges = [np.abs(np.diff(frame.astype(float), axis=1)).mean() for frame in (far, frames[2])]
    assert 0.85 < edges[0] / edges[1] < 1.15


def test_ends_that_do_not_join_up_are_crossed_forwards_with_no_double_exposure():
    frames = shot(16, speed=3, size=(320, 128))
    made = anytween.synthesize(frames[[14, 15, 0, 1]], [-1, 0, 9, 10], range(1, 9))
    grey = np.concatenate([frames[15:], made, frames[:1]]).mean(-1)
    for earlier, later in pairwise(grey):
        misses = [np.abs(np.roll(earlier, -shift, 1) - later) for shift in range(-6, 7)]
        assert np.argmin(np.median(misses, (1, 2))) - 6 in (2, 3, 4)
    assert grey.std((1, 2)).min() > 0.85 * frames.mean(-1).std((1, 2)).min()


def test_exposure_changes_evenly_across_unrelated_ends():
    dark, bright = shot(2, 1) // 3, shot(2, 2) // 3 + 150
    made = anytween.synthesize(np.concatenate([dark, bright]), [-1, 0, 8, 9], range(1, 8))
    for half in np.split(made, 2, axis=2):
        assert np.diff(half.mean((1, 2, 3))) == pytest.approx((bright - dark).mean() / 8, abs=9)


@pytest.mark.parametrize(("scale", "offset"), [(1e-3, 1e9), (1e-20, 0), (1e60, 0), (-7, 300)])
def test_units_do_not_matter(scale, offset):
    frames = shot(5)[..., :1]
    made = anytween.synthesize(frames[::2] * float(scale) + offset, [0, 2, 4], [1])
    assert psnr((made - offset) / scale, frames[1:2], margin=4) > 40


def test_the_colour_under_clear_pixels_does_not_show():
    def frame(left):
        alpha = np.zeros((64, 96), np.uint8)
        alpha[20:44, left : left + 24] = 255
        return Frame(
            (alpha, 255 - alpha, 0 * alpha, alpha), PixelFormat("rgb", alpha.dtype, 8, True)
        )

    (made,) = engine_for("default", "cpu").synthesize([frame(30), frame(37)], [0, 1], [0.5], 0)
    red, green, _, alpha = made.planes
    assert np.nonzero(alpha > 100)[1].mean() == pytest.approx(45, abs=0.6)
    assert green[alpha > 60].max() < 30 and red[alpha > 60].min() > 225


def test_the_engine_lets_go_of_frames():
    frames = [Frame.from_array(picture) for picture in shot(4)]
    made = list(engine_for("default", "cpu").synthesize(frames, range(4), [1.5, 4], 0))
    alive = weakref.WeakSet(frames)
    del frames
    gc.collect()
    assert len(made) == 2 and not alive


def test_a_fixed_mask_stays_in_place_over_a_pan():
    frames = shot(16, speed=3)[[14, 15, 0, 1], ..., 0].astype(np.float32)
    frames[:, 30:50, 60:80] = np.nan
    made = anytween.synthesize(frames, [0, 1, 9, 10], [-3, 0.5, 5, 13])
    assert np.isnan(made[:, 30:50, 60:80]).all() and np.isfinite(made[1:3, :20]).all()
    assert np.isfinite(made[:, 3:20, 16:-16]).all()  # a forecast lacks what comes in at the edge


def test_a_rotated_view_of_a_partly_still_scene_gives_what_its_copy_gives():
    frames = shot(1)[[0, 0, 0]]
    for step, frame in enumerate(frames):
        frame[30:50, 40 + 4 * step : 60 + 4 * step] = 255
    turned = frames.transpose(0, 2, 1, 3)
    made = [anytween.synthesize(given, [0, 1, 2], [0.5]) for given in (turned, turned.copy())]
    assert np.array_equal(*made)


def test_a_crossing_leaves_black_bars_black_and_tints_nothing():
    red = shot(2, 1) // 4 + np.uint8([180, 60, 60])
    grey = (shot(2, 2) // 4 + 40)[..., [0, 0, 0]]
    grey[:, :24] = 0
    made = anytween.synthesize(np.concatenate([red, grey]), [-1, 0, 8, 9], [6])[0].astype(int)
    swept = np.ptp(made[30:], axis=2).max(0) <= 1  # the columns that show the second clip alone
    assert swept.mean() > 0.5 and made[:16, swept].max() <= 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_forked_process_can_make_frames_after_its_parent_has():
    request = shot(3), [0, 1, 2], [0.5], "default", 0, "cpu"
    expected = anytween.synthesize(*request)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert psnr(pool.apply_async(anytween.synthesize, request).get(30), expected) > 60
