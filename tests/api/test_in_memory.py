"""Jobs on frames in memory, and times that are given as values."""

import base64
import io
import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import anytween
from anytween import InputError, OptionError, OutputError
from anytween.api.time_list import LIST_NAME, read_list
from tests.analysis.footage import shot
from tests.jobs.fakes import quick
from tests.measured import MINUTE, START, draw_spots, rmse

SPOTS = draw_spots(5)


def test_an_array_gives_what_its_file_gives(tmp_path):
    np.save(tmp_path / "in.npy", SPOTS[:3])
    anytween.open(tmp_path / "in.npy").retime("2x").save(tmp_path / "out.npy")
    clip = anytween.open(SPOTS[:3]).retime("2x")
    assert np.array_equal(clip.to_array(), np.load(tmp_path / "out.npy"))
    assert np.array_equal(list(clip), clip.to_array())
    assert repr(clip) == "<Clip the array: 3 frames of 64x48; 2x>"
    with pytest.raises(OutputError, match="no name"):
        clip.save()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tensor_comes_back_as_one(dtype):
    tensor = torch.tensor(SPOTS[::2, None], dtype=dtype, requires_grad=True)
    made = anytween.open(tensor, axes="NCHW").retime("2x").to_array()
    assert made.dtype == dtype and torch.equal(made[::2], tensor)
    assert rmse(made[1, 0].float(), SPOTS[1]) < 0.03


def test_video_comes_as_rgb_and_fps_sets_the_rate(tmp_path):
    frames = shot(4)
    assert anytween.open(frames, fps=8).save(tmp_path / "in.mp4").duration == 0.5
    clip = anytween.open(tmp_path / "in.mp4", fps=2)
    assert np.abs(clip.to_array().astype(int) - frames).mean() < 8
    assert clip.save(tmp_path / "slow.mp4").duration == 2
    for keyword, value in ("axes", "TYX"), ("nodata", 0), ("variable", "a"), ("labels", True):
        with pytest.raises(OptionError, match=f"`{keyword}` is for"):
            anytween.open(tmp_path / "in.mp4", **{keyword: value})


def test_a_notebook_plays_measurements_and_shows_errors():
    page = anytween.open(1e-5 * SPOTS)._repr_html_()
    with Image.open(io.BytesIO(base64.b64decode(re.search('base64,([^"]+)', page)[1]))) as image:
        assert image.n_frames == 5 and np.ptp(image.convert("L")) > 100
    assert "only one frame" in anytween.open(SPOTS[:1]).retime("2x")._repr_html_()


def test_booleans_stay_booleans_and_are_saved_as_bytes(tmp_path):
    clip = anytween.open(SPOTS[::2] > 0.5).retime("2x")
    saved = np.load(clip.save(tmp_path / "out.npy").path)
    assert clip.to_array().dtype == bool and saved.dtype == np.uint8
    assert np.array_equal(saved, clip.to_array()) and (saved[1] == (SPOTS[1] > 0.5)).mean() > 0.97


def test_dates_are_a_clock():
    dates = START + 5 * MINUTE * np.array([0, 1, 3, 4])
    made = anytween.open(SPOTS[[0, 1, 3, 4]], times=dates).repair().to_array()
    assert rmse(made, SPOTS) < 0.02
    asked = anytween.synthesize(SPOTS[[0, 1, 3, 4]], dates, ["2024-05-01T12:10"], step=5 * MINUTE)
    assert np.array_equal(asked[0], made[2])


@quick
@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=8), st.integers(0, 6))
def test_every_kind_of_time_counts_the_same_seconds(steps, kind):
    seconds = np.cumsum([0, *steps]).tolist()
    dates = [datetime(2024, 3, 30, tzinfo=UTC) + timedelta(seconds=second) for second in seconds]
    times = [
        seconds,
        np.array(seconds, "m8[s]"),
        START + np.array(seconds, "m8[s]"),
        list(START + np.array(seconds, "m8[s]")),
        [date.astimezone(ZoneInfo("Europe/Berlin")) for date in dates],
        [date.isoformat() for date in dates],
        [Fraction(second) + 7 for second in seconds],
    ][kind]
    assert read_list(times, LIST_NAME).seconds == seconds


@pytest.mark.parametrize(
    ("times", "words"),
    [
        ([0, 1, 2], "has 3 times, but there are 5"),
        ([0, 1, 1, 2, 3], "frame 2 is not later"),
        ([0, 1, np.nan, 3, 4], "none missing"),
        (np.array([0, 1, "NaT", 3, 4], "M8[s]"), "none missing"),
        ([0, 1, 2, 3, datetime(2024, 1, 1)], "mixes kinds"),
    ],
)
def test_bad_times(times, words):
    with pytest.raises(InputError, match=words):
        anytween.open(SPOTS, times=times).to_array()
