"""`Result` and the report agree with the file that was written."""

import json
from collections import Counter
from fractions import Fraction
from itertools import accumulate

import numpy as np
import pytest
from PIL import Image, ImageSequence

import anytween
from anytween.engines import loading
from tests.jobs.fakes import Blender
from tests.media import footage

SUFFIXES = [".mp4", ".mov", ".mkv", ".webm", ".gif", ".png", ".webp", ".y4m", ".tif", ".npy", ""]
UNEVEN = [Fraction(ms, 1000) for ms in (40, 40, 130, 20, 40, 300)]


@pytest.fixture(autouse=True)
def blender(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "load_engine", lambda *_: Blender())


def open_clip(tmp_path, count=6, **facts):
    footage.save(tmp_path / "in.mp4", footage.as_frames(footage.pan(count)), **facts)
    return anytween.open("in.mp4")


def read_report(tmp_path):
    return json.loads((tmp_path / "report.json").read_text())


def read_delays(path):
    """Each frame's delay in seconds, according to Pillow."""
    with Image.open(path) as image:
        delays_ms = [frame.copy().info["duration"] for frame in ImageSequence.Iterator(image)]
    return [Fraction(round(delay), 1000) for delay in delays_ms]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_field_matches_the_file(tmp_path, suffix):
    clip = open_clip(tmp_path, pixel_aspect=Fraction(4, 3)).retime(fps=50)
    result = clip.save(f"out{suffix}", report="report.json")
    source, frames, _ = footage.read(result.path)
    assert (result.size, result.frames) == (source.info.size, len(frames))
    assert result.size[0] == (64 if suffix in (".mp4", ".mov", ".mkv", ".y4m") else 86)
    assert (result.rate, result.duration) == (50, 0.24)
    if source.info.has_timestamps:
        assert (source.info.rate, sum(timed.duration for timed in frames)) == (50, Fraction(6, 25))
    assert len(read_report(tmp_path)) == len(frames)


@pytest.mark.parametrize("suffix", [".gif", ".webp"])
@pytest.mark.parametrize("fps", [24, 30, 60, 100, 120, "30000/1001"])
def test_an_animation_reports_its_own_delays(tmp_path, suffix, fps):
    result = open_clip(tmp_path, 7).retime(fps=fps).save(f"out{suffix}", report="report.json")
    delays = read_delays(result.path)
    assert (result.frames, result.duration) == (len(delays), float(sum(delays)))
    if suffix == ".webp" and Fraction(fps) <= 90:  # rounded by under a millisecond, as Matroska is
        assert result.rate == Fraction(fps)
    else:
        assert result.rate == len(delays) / sum(delays)
    starts = [float(start) for start in accumulate(delays[:-1], initial=0)]
    assert [row["time"] for row in read_report(tmp_path)] == starts


def test_an_uneven_clip_that_loses_frames_reports_the_rate_that_is_left(tmp_path):
    durations = [Fraction(ms, 1000) for ms in (10, 10, 10, 10, 10, 10, 20)]
    result = open_clip(tmp_path, 7, rate=Fraction(100), durations=durations).save("out.gif")
    assert (result.rate, read_delays(result.path)) == (50, [Fraction(1, 50)] * 4)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".gif", ".png", ".webp", ".y4m"])
def test_uneven_times_are_reported_as_they_were_written(tmp_path, suffix):
    result = open_clip(tmp_path, durations=UNEVEN).save(f"out{suffix}", report="report.json")
    source, frames, _ = footage.read(result.path)
    assert result.rate == source.info.rate
    assert result.duration == float(sum(timed.duration for timed in frames))
    assert [row["time"] for row in read_report(tmp_path)] == [float(timed.time) for timed in frames]


def test_a_delay_longer_than_a_gif_holds_is_reported_as_cut(tmp_path):
    clip = open_clip(tmp_path, 3, durations=[Fraction(1, 25), Fraction(700), Fraction(1, 25)])
    result = clip.save("out.gif")
    assert result.duration == float(sum(read_delays(result.path))) == 655.43


def test_held_copies_are_not_new(tmp_path):
    np.save("in.npy", footage.pan(4))
    result = anytween.open("in.npy").retime("3x", cuts=[3]).save("out.npy", report="report.json")
    written, report = np.load("out.npy"), read_report(tmp_path)
    assert result.made == 4 == len(np.unique(written, axis=0)) - 4
    assert Counter(row["kind"] for row in report) == {"real": 4, "made": 4, "held": 4}
    assert [row["model"] for row in report[-2:]] == ["hold", "hold"]
