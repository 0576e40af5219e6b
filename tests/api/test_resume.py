"""A long retime that is stopped goes on from its finished segments."""

import gc
from itertools import count

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anytween
from anytween.api import resume
from anytween.api.segments import OutputSegment
from anytween.distributed import ProcessGroup
from tests.jobs.fakes import quick
from tests.media.footage import colours, ffmpeg, pan, read, sound, tone, with_alpha


@pytest.fixture
def clip(tmp_path, monkeypatch):
    """Thirty frames with sound, of which each output frame seems to take two seconds."""
    monkeypatch.setattr(resume, "monotonic", count(step=2).__next__)
    path = ffmpeg(tmp_path / "in.mkv", f"{tone(1.2)} -c:v ffv1 -c:a flac", pan(30))
    return anytween.open(path)


def stop_at(frame, shown=None):
    def progress(stage, done, total):
        if total == -1 and shown is not None:
            shown.append(stage)
        if stage == "Making frames" and done >= frame:
            raise KeyboardInterrupt

    return progress


def save_counting(job, path, **options):
    """Save, and return the result with how many frames were made and not read back."""
    stages = {}
    result = job.save(path, progress=lambda stage, done, _: stages.update({done: stage}), **options)
    return result, sum(stages[n + 1] == "Making frames" for n in range(result.frames))


def list_hidden(folder):
    return [*folder.glob(".*")]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("out.mp4", {}),
        ("out.mkv", {"lossless": True}),
        ("out.mov", {"codec": "hevc"}),
        ("out.%04d.png", {}),
        ("out.npy", {}),
    ],
)
def test_a_stopped_job_goes_on_and_gives_the_same_output(
    clip, tmp_path, monkeypatch, name, options
):
    job, path, shown = clip.retime(speed="0s=1,1s=1/4", quality="fast"), tmp_path / name, []
    with pytest.raises(KeyboardInterrupt):
        job.save(path, progress=stop_at(40, shown), **options)
    assert not [*tmp_path.glob("out*")] and str(list_hidden(tmp_path)[0]) in shown[0]
    result, made = save_counting(job, path, report=tmp_path / "resumed.csv", **options)
    assert made - (result.frames - 40) in range(1, 16)  # under 30 seconds of work were lost
    assert "Went on from a stopped run" in result.notes[0] and not list_hidden(tmp_path)

    monkeypatch.setattr(resume, "monotonic", lambda: 0)
    whole = job.save(tmp_path / f"whole-{name}", report=tmp_path / "whole.csv", **options)
    assert (result.frames, result.made, result.duration) == (
        whole.frames,
        whole.made,
        whole.duration,
    )
    assert (tmp_path / "resumed.csv").read_text() == (tmp_path / "whole.csv").read_text()
    (_, ours, notes), (_, theirs, _) = read(path), read(whole.path)
    assert [timed.time for timed in ours] == [timed.time for timed in theirs] and not notes
    errors = abs(colours(ours) - colours(theirs)).mean((1, 2, 3))
    assert errors.max() <= (3 if name in ("out.mp4", "out.mov") else 0)
    if name.startswith("out.m"):
        assert np.array_equal(sound(path), sound(whole.path))


@pytest.mark.parametrize("codec", ["h264", "av1", "vp9"])
def test_segments_of_one_frame_join_up_and_keep_their_alpha(tmp_path, monkeypatch, codec):
    monkeypatch.setattr(resume, "monotonic", count(step=20).__next__)
    frames = with_alpha(pan(4)) if codec == "vp9" else pan(4, 64, 64)
    source = ffmpeg(tmp_path / "rgba.mkv", "-c:v ffv1", frames)
    job, path = (
        anytween.open(source).retime("1x"),
        tmp_path / f"out.{'webm' if codec == 'vp9' else 'mp4'}",
    )
    with pytest.raises(KeyboardInterrupt):
        job.save(path, codec=codec, progress=stop_at(3))
    job.save(path, codec=codec)
    assert abs(anytween.open(path).to_array() - frames.astype(int)).mean((1, 2)).max() < 4


def test_other_settings_start_afresh_and_cost_no_finished_work(clip, tmp_path):
    path = tmp_path / "out.mp4"
    for fps in "2x", "3x":
        with pytest.raises(KeyboardInterrupt):
            clip.retime(fps, quality="fast").save(path, progress=stop_at(30))
    assert len(list_hidden(tmp_path)) == 2
    assert save_counting(clip.retime("2x", quality="fast"), path)[1] < 50
    assert not list_hidden(tmp_path)


@pytest.mark.parametrize("change", ["input", "rate", "crf", "segment"])
def test_segments_are_not_used_after_a_change(clip, tmp_path, change):
    path, source = tmp_path / "out.mp4", tmp_path / "in.mkv"
    with pytest.raises(KeyboardInterrupt):
        clip.retime("1x").save(path, progress=stop_at(25))
    if change == "input":
        source.write_bytes(ffmpeg(tmp_path / "new.mkv", "-c:v ffv1", pan(30)[::-1]).read_bytes())
    for file in tmp_path.glob(".*/*.zip") if change == "segment" else ():
        file.write_bytes(file.read_bytes().replace(b"x264", b"x265"))
    job = anytween.open(source, fps=50 if change == "rate" else None).retime("1x")
    assert save_counting(job, path, crf=20 if change == "crf" else None)[1] == 30
    with av.open(path) as container:
        assert len([*container.decode(video=0)]) == 30


def test_a_short_job_stores_nothing(clip, tmp_path, monkeypatch):
    monkeypatch.setattr(resume, "monotonic", lambda: 0)
    seen = []
    clip.retime("1x").save(
        tmp_path / "out.mp4", progress=lambda *_: seen.extend(tmp_path.glob(".*"))
    )
    assert seen and not any(path.suffix == ".resume" for path in seen)


@quick
@given(st.sets(st.integers(0, 40), min_size=1, max_size=7), st.integers(1, 60), st.integers(1, 9))
def test_the_processes_share_the_missing_frames_evenly(edges, frames, processes):
    edges = [*sorted(edges), None]
    gaps = [OutputSegment(*pair) for pair in zip(edges[::2], edges[1::2], strict=False)]
    gaps += [] if gaps[-1].stop is None else [OutputSegment(41, None)]
    group, shares = ProcessGroup(), []
    for rank in range(processes):
        group.rank, group.world_size = rank, processes
        shares.append([*resume._choose_share(gaps, frames, group)])

    def list_frames(segments):
        return [
            n for one in segments for n in range(one.first, one.stop or max(frames, one.first + 1))
        ]

    assert [n for share in shares for n in list_frames(share)] == list_frames(gaps)
    assert np.ptp([len(list_frames(share)) for share in shares]) <= 1
    assert sum(one.stop is None for share in shares for one in share) == 1


def test_each_segments_encoder_is_freed_without_the_garbage_collector(clip, tmp_path):
    def count_encoders(*_):
        kinds = (type(each) for each in gc.get_objects())
        alive.append(sum(kind is av.VideoCodecContext for kind in kinds))

    alive = []
    gc.collect()
    gc.disable()
    try:
        count_encoders()
        clip.retime("2x").save(tmp_path / "out.mp4")
        count_encoders()
    finally:
        gc.enable()
    assert alive[1] - alive[0] <= 2
