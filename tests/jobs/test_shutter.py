"""Motion blur, against the light that a generated scene would leave on a sensor."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import anytween
from anytween.conversion import convert
from anytween.engines.motion import pipeline
from anytween.errors import OptionError
from anytween.frame import Frame, PixelFormat
from anytween.jobs.light_sum import LightSum
from anytween.jobs.part import Position, set_cuts, trim
from anytween.jobs.retime import retime
from anytween.timeline import VideoInfo
from anytween.timemap import TimeMap
from tests.analysis.footage import shot
from tests.jobs.fakes import RATE, fake_runner, gapless, moments, ramp, stream_of


def render_lamp(time, speed):
    """A bright disc that crosses a dim, textured wall at `speed` pixels a frame."""
    y, x = np.indices((96, 256))
    disc = (14.5 - np.hypot(x - 40 - speed * time, y - 48)).clip(0, 1)[..., None]
    return (1 - disc) * WALL + disc * 250


WALL = shot(1, size=(256, 96))[0] * 0.3


def blurred(stream, rate=RATE, slow=1, degrees=180):
    slow = slow if isinstance(slow, TimeMap) else Fraction(slow)
    made = retime(stream, fake_runner(), Fraction(rate), slow, exposure=Fraction(degrees, 360))
    frames = list(made.frames())
    assert len(frames) == made.info.count and gapless(frames)
    return frames


def stamped(pictures):
    """Float pictures with each one's number at the top left, where blur leaves the mean moment."""
    pictures = pictures[..., 0].astype(float)
    pictures[:, 0, 0] = range(len(pictures))
    return pictures


@pytest.mark.slow
@pytest.mark.parametrize(("speed", "frames"), [(8, 20), (26, 7)])
def test_the_blur_is_that_of_a_real_shutter(speed, frames):
    clip = np.array([render_lamp(time, speed) for time in range(frames)]).round().astype(np.uint8)
    made = anytween.open(clip, fps=60).retime(24, shutter=180).to_array()
    assert len(made) == round(frames / 2.5)
    for index, frame in enumerate(made):
        times = 2.5 * (index + np.linspace(-0.25, 0.25, 41))
        lit = np.array([render_lamp(time, speed) for time in times])
        truth = np.mean(lit**2.2, 0) ** (1 / 2.2)
        swept = np.ptp(lit, axis=0) > 50
        error, in_gamma, sharp = (
            abs(x - truth)[swept].mean() for x in (frame, lit.mean(0), lit[20])
        )
        assert error < 9 and error < in_gamma / 2 and error < sharp / 5


@pytest.mark.parametrize(("rate", "slow", "degrees"), [(10, 1, 180), (60, 1, 360), (24, 3, 90)])
def test_the_blur_is_centred_from_the_first_frame_to_the_last(rate, slow, degrees):
    frames = blurred(stream_of(stamped(shot(10, speed=6))), rate, slow, degrees)
    assert moments(frames) == pytest.approx(np.arange(len(frames)) * 24 / rate / slow, abs=0.04)


def test_a_ramp_and_a_part_are_blurred_about_their_own_moments():
    stream = trim(stream_of(stamped(shot(30, speed=6))), *(Position(n, True) for n in (8, 20)))
    timing = TimeMap.from_speeds([(Fraction(0), Fraction(2)), (Fraction(1, 2), Fraction(1, 2))])
    frames = blurred(stream, slow=timing)
    truth = [8 + 24 * timing.to_source(timed.time) for timed in frames]
    assert moments(frames) == pytest.approx(truth, abs=0.04)


@pytest.mark.parametrize("cut", [9, 10, 11, 12])
@pytest.mark.parametrize("rate", [3, 8, 30])
def test_no_exposure_crosses_a_cut(cut, rate):
    pictures = stamped(np.concatenate([shot(cut), shot(24 - cut, seed=1)]))
    pictures[:, 0, 0] = np.arange(24) >= cut
    frames = blurred(set_cuts(stream_of(pictures), [cut]), rate, degrees=360)
    assert moments(frames) == pytest.approx(
        [int(timed.time * 24 >= cut) for timed in frames], abs=1e-6
    )


def test_only_the_subframes_that_motion_needs_are_made():
    def count_made(speed):
        runner, made = fake_runner(), []
        make = runner.engine._frame
        runner.engine._frame = lambda *arguments: made.append(1) or make(*arguments)
        list(retime(stream_of(shot(12, speed=speed)), runner, RATE, 1, "keep", 1).frames())
        return len(made) / 12

    assert count_made(0) == 0 and 1 <= count_made(2) <= 3 and 6 <= count_made(10) <= 12


@pytest.mark.slow
def test_nearby_subframes_share_an_estimate_of_the_motion(monkeypatch):
    times, refine = [], pipeline.refine_motion
    monkeypatch.setattr(pipeline, "refine_motion", lambda *a: times.append(a[-1]) or refine(*a))
    clip = np.array([render_lamp(time, 26) for time in range(7)]).round().astype(np.uint8)
    anytween.open(clip, fps=60).retime(60, shutter=360).to_array()
    assert sorted(times) == pytest.approx(np.repeat([1 / 6, 1 / 2, 5 / 6], 6))


def test_a_timelapse_averages_real_frames():
    frames = blurred(stream_of(ramp(range(400))), slow=Fraction(1, 100), degrees=360)
    assert moments(frames)[1:] == pytest.approx([100, 200, 300], abs=0.51)


YUV = PixelFormat("yuv", np.dtype("u2"), 10, subsampling=(2, 2), full_range=False)


def mix(*frames, measured=False):
    light = LightSum(VideoInfo(frames[0].size, frames[0].format, RATE, 2, measured=measured))
    for frame in frames:
        light.add(frame, 1)
    return light.compute_mean()


@pytest.mark.parametrize("transfer", [1, 16, 18])
def test_a_still_picture_comes_out_as_it_went_in(transfer):
    picture = Frame.from_array(shot(1, size=(33, 21))[0] // 2 + 60)
    frame = convert(picture, replace(YUV, transfer=transfer))
    for ours, plane in zip(mix(frame, replace(frame)).planes, frame.planes, strict=True):
        assert np.array_equal(ours, plane)


@pytest.mark.parametrize(
    ("transfer", "expected"), [(1, 0.7354), (8, 0.5), (16, 0.9265), (18, 0.8716)]
)
def test_white_for_half_the_time_gives_half_the_light(transfer, expected):
    fmt = PixelFormat("grey", np.dtype("u2"), 16, transfer=transfer)
    black, white = (Frame((np.full((2, 2), level, "u2"),), fmt) for level in (0, 65535))
    assert mix(black, white).planes[0] / 65535 == pytest.approx(expected, abs=0.001)
    assert mix(black, white, measured=True).planes[0][0, 0] == 32768  # a camera's counts


def test_the_colour_of_what_is_transparent_does_not_show():
    fmt = PixelFormat("rgb", np.dtype("u1"), 8, alpha=True)
    colours = (200, 0, 0, 254), (0, 255, 0, 0)
    red, clear = (Frame(tuple(np.full((2, 2), n, "u1") for n in one), fmt) for one in colours)
    assert mix(red, clear).to_array()[0, 0].tolist() == [200, 0, 0, 127]


@pytest.mark.parametrize("shutter", [361, "-90", "1/50", 0.5, "wide"])
def test_a_shutter_that_is_no_angle_is_refused(shutter):
    with pytest.raises(OptionError, match="an angle from 1 to 360"):
        anytween.open(shot(4)).retime(shutter=shutter)


@pytest.mark.slow
def test_labels_are_never_blurred():
    with pytest.raises(OptionError, match="cannot blur labels"):
        anytween.open(shot(4)[..., 0], labels=True).retime(shutter="180°").to_array()
