"""With no model named, long gaps go to the model that passes a trial on the clip."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anytween
from anytween.api.run_context import RunContext
from anytween.engines import loading
from anytween.engines.diffusion.footage import bank
from anytween.engines.loading import load_engine
from anytween.errors import ModelError, OptionError
from anytween.jobs.repair import repair
from anytween.jobs.runner import _snap_to_steps
from anytween.jobs.stream import VideoStream
from anytween.jobs.trial import backtest
from anytween.options import EngineOptions
from anytween.progress import TOTAL_WARNING, Reporter
from tests.engines.diffusion.scenes import stream, texture, walker
from tests.jobs.fakes import RATE, Blender, fake_runner, quick, stream_of


@pytest.fixture(autouse=True)
def real_footage(fake_engine, monkeypatch, tmp_path):
    """Keep the fake in place of the default model, whose answers can be worked out by hand."""

    def load(options, reporter):
        return load_engine(options, reporter) if options.model == "footage" else Blender()

    monkeypatch.setattr(loading, "load_engine", load)
    monkeypatch.setattr(bank, "CELLS", 24)
    monkeypatch.chdir(tmp_path)


def video(frames):
    np.save("in.npy", frames)
    return anytween.open(anytween.open("in.npy").save("in.mkv", lossless=True).path)


def run(clip, **options):
    """The models that made frames, and the notes."""
    notes = clip.save("out.npy", report="out.csv", overwrite=True, **options).notes
    with open("out.csv") as file:  # noqa: PTH123
        return {row["model"] for row in csv.DictReader(file)} - {""}, " ".join(notes)


@pytest.mark.parametrize(
    "job",
    [
        lambda clip, n, **model: clip.extend(f"{n}f", f"{n}f", **model),
        lambda clip, n, **model: clip.loop(True, f"{n}f", **model),
        lambda clip, n, **model: clip.repair(range(14, 14 + n), **model),
    ],
)
def test_only_long_gaps_of_video_with_no_model_named_go_to_footage(job):
    clip = video(stream(44))
    models, notes = run(job(clip, 16))
    assert models == {"footage"} and "The model footage made" in notes
    assert "no record or forecast" in notes and "avoids it" in notes
    assert run(job(clip, 12))[0] == {"default"}
    assert "footage" not in run(job(clip, 16, model="default"))[0]
    assert "footage" not in run(job(anytween.open("in.npy"), 16))[0]


def test_the_default_model_is_kept_where_it_passes():
    brightening = 60 + 15 * texture(0) + 2 * np.arange(30)[:, None, None]
    models, notes = run(video(brightening.round().astype(np.uint8)).extend("14f"))
    assert models == {"default"} and "The model default made" in notes


def test_a_clip_that_suits_neither_is_warned_of_before_the_work():
    events, clip = [], video(walker(30))
    run(clip.extend("30f"), progress=lambda *event: events.append(event))
    (warned,) = [i for i, (_, _, total) in enumerate(events) if total == TOTAL_WARNING]
    assert events[warned][0].startswith("Neither model will make the frames after the clip look")
    assert max(done for stage, done, _ in events[:warned] if stage == "Making frames") <= 30
    models, notes = run(clip.repair(range(13, 28)))
    assert not models and "Neither model suits frames 13-27" in notes


def test_samples_take_footage_unless_a_model_is_named():
    clip = video(stream(20))
    one, other = (np.load(r.path) for r in clip.extend("6f", samples=2).save_all("out.npy"))
    assert np.array_equal(one[:20], other[:20]) and not np.array_equal(one, other)
    with pytest.raises(ModelError, match=r"makes only one prediction.*footage"):
        clip.loop(samples=2, model="default").save_all("loop.npy")


def test_a_small_part_that_goes_badly_wrong_fails_the_backtest():
    frames = 5 * texture(0) + np.arange(12.0)[:, None, None] * 2 * texture(1)
    frames[-3:, 20:36, 20:36] += 30 * texture(2, 16, 16, 0.7)
    shot = list(stream_of(frames).frames())[::-1]
    assert backtest(fake_runner(), shot, 6, RATE, local=False) == (6, 6)
    assert backtest(fake_runner(), shot, 6, RATE, local=True) == (3, 6)


@quick
@given(st.lists(st.floats(0.1, 2.4), min_size=2, max_size=20), st.data())
def test_uneven_frames_are_put_on_whole_steps_beside_the_gap(intervals, data):
    moments = np.cumsum(intervals).tolist()
    length = data.draw(st.integers(1, len(moments) - 1))
    split = data.draw(st.integers(0, len(moments) - length))
    times, at = _snap_to_steps(
        moments[:split] + moments[split + length :], moments[split:][:length]
    )
    steps = np.diff(times[:split] + at + times[split:])
    assert set(steps) <= {1, 2} and set(steps[max(0, split - 1) : split + length]) == {1}


@pytest.mark.parametrize("edge", ["after", "before"])
@pytest.mark.parametrize("ending", ["black", "white", "freeze", "short freeze"])
def test_a_clip_that_fades_or_freezes_is_not_revived(ending, edge):
    frames = stream(44).astype(float)
    if "freeze" in ending:
        held = 5 if "short" in ending else 16
        frames[-held:] = frames[-held - 1]
    else:
        level = 255 * (ending == "white")
        frames[-12:] = level + (frames[-12:] - level) * np.linspace(1, 0.1, 12)[:, None, None]
    clip = video(frames[:: 1 if edge == "after" else -1].astype(np.uint8))
    models, notes = run(clip.extend(**{edge: "40f"}))
    assert "footage" not in models and "still or faded" in notes


def test_deep_grey_video_may_be_measurements():
    assert run(video(stream(30).astype(np.uint16) * 257).extend("30f"))[0] == {"default"}


def test_a_plain_repair_invents_no_long_gap():
    context, notes = RunContext(Reporter()), []
    source = video(stream(60)).build(context)
    frames = [replace(t, broken=20 <= n < 36) for n, t in enumerate(source.frames())]
    runner = replace(context.create_runner(EngineOptions(), source.info), note=notes.append)
    mended = repair(VideoStream(source.info, lambda: iter(frames), []), runner, None)
    assert not any(timed.made_by for timed in mended.frames())
    assert "too long" in notes[-2] and "footage" in notes[-1]


@pytest.mark.parametrize("frames", [range(8), range(36, 44)])
def test_named_frames_at_an_end_are_tried_when_too_many_for_the_default_model(frames):
    assert run(video(stream(44)).repair(frames))[0] == {"footage"}


def test_a_take_at_another_rate_is_retimed_by_the_default_model():
    first = video(stream(20))
    other = anytween.open(first.retime(fps="1.25x").save("other.mkv", lossless=True).path)
    models, notes = run(anytween.bridge(first, other, "8f", model="footage"))
    assert models == {"default", "footage"} and "default retimed it" in notes


@pytest.mark.parametrize("count", [12, 13, 20])
def test_a_loop_keeps_the_frames_that_footage_needs(count):
    assert len(list(video(stream(count)).loop(duration="6f", samples=2).save_all("out.npy"))) == 2


def test_messages_lead_somewhere(monkeypatch):
    clip = video(stream(8))
    assert "footage was not tried" in run(clip.extend("16f"))[1]
    with pytest.raises(ModelError, match=r"and no .*samples"):
        clip.extend("4f", samples=2).save_all("several.npy")
    monkeypatch.setattr(loading, "load_engine", load_engine)
    with pytest.raises(OptionError, match=r"such as .*footage"):
        run(clip.extend("4f", sampler="fifo"))


def test_the_real_default_model_passes_on_a_pan_and_fails_on_water(monkeypatch):
    monkeypatch.setattr(loading, "load_engine", load_engine)
    scene = (128 + 30 * texture(0, 64, 160, 3)).clip(0, 255).astype(np.uint8)
    pan = video(np.array([scene[:, n : n + 96] for n in range(40)]))
    assert "The model default made frames 13-25: it passed" in run(pan.repair(range(13, 26)))[1]
    Path("in.mkv").unlink()
    assert run(video(stream(24)).extend("13f"))[0] == {"footage"}
