from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest

from anytween.analysis import cuts, damage
from anytween.analysis.faults import LOOK_AHEAD_FRAMES, find_faults, scan
from anytween.frame import Frame, PixelFormat
from anytween.timeline import VideoInfo
from benchmarks.detection import decode, timeline
from tests.analysis.footage import flags, found, shot, timed

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs the shared footage")

EVENTS = {"repeat": [3], "cut": [7], "solid": [10]}


def eventful():
    pictures = np.concatenate([shot(7), shot(7, seed=1)])
    pictures[3], pictures[10] = pictures[2], 0
    return pictures


def test_flags_stream_in_order_with_bounded_look_ahead():
    frames, read = timed(shot(40)), []
    flagged = scan(read.append(frame) or frame for frame in frames)
    for index, frame_flags in enumerate(flagged):
        assert frame_flags.timed is frames[index]
        assert len(read) <= index + 1 + LOOK_AHEAD_FRAMES
    assert index == 39
    assert LOOK_AHEAD_FRAMES <= 16


def test_shortest_clips():
    assert list(scan([])) == []
    assert found(shot(1)) == found(shot(2)) == found(shot(2, speed=0)) == {}


@pytest.mark.parametrize("size", [(16, 16), (97, 65), (16, 400), (2000, 16), (7680, 1000)])
def test_any_size(size):
    grey = eventful()[..., 0]
    assert found(cv2.resize(p, size, interpolation=cv2.INTER_NEAREST) for p in grey) == EVENTS


def test_size_may_change():
    assert found([*shot()[:6], *(cv2.resize(p, (200, 200)) for p in shot()[6:])]) == {}


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        ("u2", 16, 0),
        ("u2", 1, 30000),
        ("i2", 4, -500),
        ("f2", 1 / 255, 0),
        ("f4", 1e-25, 0),
        ("f4", 1e25, 0),
        ("f8", 0.1, 101325),
    ],
)
@pytest.mark.parametrize("channels", [[0], [0, 1, 2, 0, 1]])
@pytest.mark.filterwarnings("error")
def test_any_units(dtype, gain, offset, channels):
    assert found((eventful()[..., channels] * float(gain) + offset).astype(dtype)) == EVENTS


def test_picture_held_in_alpha():
    black, fmt = (
        np.zeros((96, 160), np.uint8),
        PixelFormat("rgb", np.dtype(np.uint8), 8, alpha=True),
    )
    assert found(Frame((black, black, black, p[..., 0]), fmt) for p in eventful()) == EVENTS


@pytest.mark.slow
@needs_data
def test_real_cuts():
    assert flags(timeline(decode(DATA / "whole/bikes.mp4"))) == {"cut": [30, 76, 137, 187, 242]}


@pytest.mark.slow
@needs_data
def test_real_conversion_from_24_to_25_a_second():
    pictures = decode(DATA / "whole/bigbuckbunny.mp4")
    assert flags(timeline(pictures)) == {"repeat": [7, 32, 57, 82, 107]}


@pytest.mark.slow
@needs_data
@pytest.mark.parametrize("name", ["val/davis_drift-straight", "train/tos_face", "extra/fireworks"])
def test_real_fast_motion_is_nothing(name):
    pictures = decode(DATA / f"{name}.mp4")
    assert [flags(timeline(pictures[::step])) for step in (1, 2, 4)] == [{}, {}, {}]


def test_steady_motion_is_judged_with_few_frames_read_ahead():
    frames, read = timed(shot(40)), []
    info = VideoInfo(frames[0].frame.size, frames[0].frame.format, Fraction(24), len(frames))
    flagged = find_faults((read.append(frame) or frame for frame in frames), info)
    ahead = [len(read) - number for number, _ in enumerate(flagged, 1)]
    assert max(ahead[15:]) == damage.LOOK_AHEAD_FRAMES + cuts.LOOK_AHEAD_FRAMES + 1
