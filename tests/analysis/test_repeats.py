import cv2
import numpy as np
import pytest

from anytween.analysis.repeats import MAX_HOLD_FRAMES
from anytween.data.synthetic import render_meadow
from anytween.frame import Frame, PixelFormat
from benchmarks.detection import decode, encode, timeline
from tests.analysis.footage import flags, found, shot


def stalled(pictures, repeats):
    pictures = pictures.copy()
    for index in repeats:
        pictures[index] = pictures[index - 1]
    return pictures


def through_x264(pictures, crf):
    planar = [cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420) for picture in pictures]
    return timeline(decode(encode(planar, "veryfast", crf)))


@pytest.mark.parametrize(
    "repeats", [[1], [15], [1, 2, 3], [12, 13, 14], [4, 6, 7, 11], [*range(4, 4 + MAX_HOLD_FRAMES)]]
)
@pytest.mark.parametrize("speed", [0.5, 2, 8])
def test_stalls_anywhere(repeats, speed):
    assert found(stalled(shot(16, speed=speed), repeats)) == {"repeat": repeats}


@pytest.mark.parametrize("crf", [18, 28])
def test_stalls_under_codec_noise(crf):
    pictures, repeats = shot(30, speed=4, size=(320, 192)), [5, 12, 13, 14, 22]
    assert flags(through_x264(stalled(pictures, repeats), crf)) == {"repeat": repeats}
    assert flags(through_x264(pictures, crf)) == {}


def test_a_stall_in_video_as_small_as_its_thumbnail():
    pictures = np.stack([render_meadow(number / 24, (160, 90)) for number in range(16)])
    assert flags(through_x264(stalled(pictures, [8]), 18)) == {"repeat": [8]}
    assert flags(through_x264(pictures, 18)) == {}


@pytest.mark.parametrize("holds", [(2,), (3,), (4,), (2, 3), (1, 1, 1, 2)])
def test_cadences(holds):
    counts = np.resize(holds, 8)
    drawn = set(np.cumsum(counts) - counts)
    repeats = [index for index in range(counts.sum()) if index not in drawn]
    assert found(shot(8, speed=4).repeat(counts, 0)) == {"repeat": repeats}


@pytest.mark.parametrize("length", [MAX_HOLD_FRAMES + 1, 40])
def test_long_freeze_is_reported_where_it_ends(length):
    pictures = stalled(shot(length + 10, speed=1), range(5, 5 + length))
    assert found(pictures) == {f"frozen for {length}": [5 + length]}


@pytest.mark.parametrize("length", [2, 5, 20])
@pytest.mark.parametrize("at", [0, 5, 11])
def test_pause_without_a_jump_is_nothing(length, at):
    counts = np.ones(12, int)
    counts[at] += length
    assert found(shot().repeat(counts, 0)) == {}


def test_still_scene_is_nothing():
    still = shot(30, speed=0, size=(320, 192))
    grain = np.random.default_rng(0).normal(0, 3, still.shape)
    assert found(still) == found(still * 0) == {}
    assert flags(through_x264((still + grain).clip(0, 255).astype("u1"), 28)) == {}


def test_turn_of_a_swing_is_nothing():
    assert found(shot(13, speed=1)[[0, 5, 9, 11, 12, 12, 11, 9, 5, 0]]) == {}


def test_short_step_between_long_ones_is_nothing():
    ticks = [0, 10, 20, 30, 31, 41, 51, 61]
    assert found(shot(62, speed=0.2)[ticks], ticks) == {}


def with_cursor(pictures):
    for index, picture in enumerate(pictures):
        picture[300:316, 200 + 5 * index : 210 + 5 * index] = 255
    return pictures


def test_cursor_is_motion():
    screen = with_cursor(shot(1, size=(1280, 720)).repeat(10, 0))
    assert found(screen) == {}
    assert found(stalled(screen, [5])) == {"repeat": [5]}


def test_cursor_keeps_a_frame_from_being_a_repeat():
    assert found(with_cursor(stalled(shot(8, speed=30, size=(1280, 720)), [4]))) == {}


def test_change_of_colour_alone_is_motion():
    luma = stalled(shot()[..., 0], [5])
    fmt = PixelFormat("yuv", luma.dtype, 8)
    frames = [Frame((y, c[..., 1], c[..., 2]), fmt) for y, c in zip(luma, shot(), strict=True)]
    assert found(luma) == {"repeat": [5]}
    assert found(frames) == {}
