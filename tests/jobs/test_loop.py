import re
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import anytween
from anytween.data.synthetic import render_meadow
from anytween.errors import InputError
from anytween.frame import Frame
from anytween.jobs.loop import find_loop_points, loop
from tests.analysis.footage import shot
from tests.jobs.fakes import RATE, fake_runner, gapless, made, moments, quick, ramp, stream_of
from tests.media.footage import ffmpeg, pan, sound, tone


@pytest.mark.slow
@quick
@given(st.integers(2, 40), st.booleans(), st.none() | st.integers(1, 12), st.integers(-1, 3))
def test_at_least_half_is_kept_in_order_with_its_sound(count, keep_all, new, miscount):
    stream = stream_of(ramp(range(count)))
    stream = replace(stream, info=replace(stream.info, count=max(2, count + miscount)))
    looped = loop(stream, fake_runner(), keep_all, new)
    frames = list(looped.frames())
    kept = [Fraction(t) for t in moments(frames[: len(frames) - len(made(frames))])]
    assert kept == list(range(int(kept[0]), int(kept[-1]) + 1))
    assert len(kept) == count if keep_all else 2 * len(kept) >= count
    assert new in (None, len(made(frames))) and gapless(frames) and looped.info.loops
    assert looped.edits[0].start == kept[0] / RATE
    assert sum(edit.end - edit.start for edit in looped.edits) == len(frames) / RATE


def test_one_frame_is_refused():
    with pytest.raises(InputError, match="two frames"):
        loop(stream_of(ramp([0])), fake_runner(), False, None)


@cache
def meadow_clip():
    return [render_meadow(t / 16, (256, 144)) for t in range(44)]


@pytest.mark.slow
@pytest.mark.parametrize("keep_all", [False, True])
@pytest.mark.parametrize("scene", ["meadow", "pan"])
def test_the_seam_neither_jumps_nor_freezes_nor_blurs(tmp_path, scene, keep_all):
    source = shot(40) if scene == "pan" else meadow_clip()
    np.save(tmp_path / "in.npy", source)
    result = anytween.open(tmp_path / "in.npy").loop(keep_all).save()
    assert result.path.name == "in-loop.npy"
    source, looped = np.mean(source, -1), np.load(result.path).mean(-1)
    usual = np.abs(np.diff(source, axis=0)).mean((1, 2))
    steps = np.abs(looped - np.roll(looped, 1, 0)).mean((1, 2))
    assert 0.5 * usual.min() < steps.min() and steps.max() < 1.25 * usual.max()
    detail = [np.abs(np.diff(frames)).mean((1, 2)).min() for frames in (looped, source)]
    assert detail[0] > 0.85 * detail[1]


def test_a_gif_loops_and_sound_fades_at_the_seam(tmp_path):
    source = ffmpeg(tmp_path / "in.mkv", f"{tone(1)} -c:v ffv1 -c:a flac", shot(25, size=(64, 48)))
    clip = anytween.open(source).loop(duration="4f")
    result = clip.save(tmp_path / "loop.mkv")
    first, last = map(int, re.search(r"frames (\d+)-(\d+)", result.notes[0]).groups())
    assert (result.frames, result.made) == (last - first + 5, 4)
    samples = sound(result.path)
    assert len(samples) == 48000 * result.frames // 25
    assert np.abs(np.diff(np.tile(samples, 2))).max() < 0.03
    with Image.open(clip.save(tmp_path / "loop.gif").path) as animation:
        assert (animation.info["loop"], animation.n_frames) == (0, result.frames)


@pytest.mark.parametrize(
    ("keep_all", "seconds", "new"), [(True, 2, 4), (True, 0.7, 4), (False, 1, 20)]
)
def test_sound_that_stops_inside_a_loop_does_not_click(tmp_path, keep_all, seconds, new):
    source = ffmpeg(tmp_path / "in.mkv", f"{tone(seconds)} -c:v ffv1 -c:a flac", pan(25))
    samples = sound(anytween.open(source).loop(keep_all, f"{new}f").save().path)
    assert np.abs(np.diff(np.tile(samples, 2))).max() < 0.03 and not samples[48000:].any()


POSES = [
    Frame.from_array(p) for p in np.random.default_rng(0).integers(0, 256, (400, 18, 32), "u1")
]


def points(poses, min_length):
    return find_loop_points((POSES[pose] for pose in poses), len(poses), min_length)


@quick
@given(st.integers(3, 12), st.integers(26, 300))
def test_a_cycle_loops_over_as_many_whole_periods_as_fit(period, count):
    start, end, read = points([number % period for number in range(count)], count // 2)
    assert read == count and (end - start) % period == 0 and end - start > count - 2 - period


def test_the_same_picture_moving_the_other_way_is_no_match():
    swing = [*range(9), *range(7, 0, -1), 0, 1, 2, 3, 20, 21, 22, 23]
    start, end, _ = points(swing, 12)
    assert end - start == 16


def test_a_long_clip_tries_only_so_many_starts(monkeypatch):
    monkeypatch.setattr("anytween.jobs.loop.MAX_START_FRAMES", 8)
    poses = np.arange(400)
    poses[74:77] = poses[349:352] = 0, 1, 2
    assert points(poses, 200) == (75, 350, 400)


@pytest.mark.parametrize(("max_bytes", "made"), [(10**8, 6), (0, 12)])
def test_a_seam_that_is_paced_is_not_made_again_unless_it_is_large(monkeypatch, max_bytes, made):
    monkeypatch.setattr("anytween.jobs.loop.MAX_KEPT_BYTES", max_bytes)
    runner, calls = fake_runner(), []
    make = runner.engine._frame
    runner.engine._frame = lambda *arguments: calls.append(1) or make(*arguments)
    values = [7, 8, 9, 10, 11, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0]
    looped = loop(stream_of(ramp(values)), runner, True, 6)
    assert moments(looped.frames()) == pytest.approx([*values, 1, 2, 3, 4, 5, 6])
    assert len(calls) == made
