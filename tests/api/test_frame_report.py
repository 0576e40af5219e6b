"""Each new frame's confidence, on its way from the engine to the report and the notes."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import anytween
from anytween.engines import loading
from tests.analysis.footage import shot
from tests.jobs.fakes import Blender, Doubter

JOBS = {
    "retime": lambda clip: clip.retime("2x"),
    "repair": lambda clip: clip.repair("4-5"),
    "extend": lambda clip: clip.extend("2f", "2f"),
    "loop": lambda clip: clip.loop(keep_all=True, duration="3f"),
    "bridge": lambda clip: anytween.bridge(clip, clip, "3f"),
    "chain": lambda clip: clip.repair("4-5").extend("2f"),
}


@pytest.fixture
def use(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", shot(16, speed=1, size=(48, 32)))
    return lambda engine: monkeypatch.setattr(loading, "load_engine", lambda *_: engine)


def list_doubts(result):
    return [note for note in result.notes if note.startswith("Confidence")]


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("output", ["out.mp4", "out.gif", "out.npy"])
def test_only_made_frames_have_a_confidence(use, job, output):
    use(Doubter())
    result = JOBS[job](anytween.open("in.npy")).save(output, report="report.json")
    rows = json.loads(Path("report.json").read_text())
    assert [row["confidence"] for row in rows if row["kind"] == "made"] == [0.9] * result.made
    assert {row["confidence"] for row in rows if row["kind"] != "made"} == {None}
    assert result.made and not list_doubts(result)


@pytest.mark.parametrize(("engine", "cell"), [(Doubter(0.876), "0.88"), (Blender(), "")])
def test_the_table_has_confidence_last(use, engine, cell):
    use(engine)
    anytween.open("in.npy").retime("2x").save("out.npy", report="report.csv")
    header, real, made, *_ = csv.reader(Path("report.csv").read_text().splitlines())
    assert header == ["frame", "time", "kind", "model", "confidence"]
    assert (real[2:], made[2:]) == (["real", "", ""], ["made", "default", cell])


def test_one_note_names_the_worst_stretch(use):
    use(Doubter(0.1, 0.9, 0.9, 0.9, 0.3, 0.2, 0.6, 0.4, 0.9, 0.9, 0.9, 0.45))
    (note,) = list_doubts(anytween.open("in.npy").retime(50).save("out.mp4"))
    assert "0.20 in output frames 9-15 (0.18 to 0.30 s), the worst of 3 such" in note
    assert '`quality="best"`' in note


def test_a_confidence_that_is_reported_as_half_is_not_poor(use):
    use(Doubter(0.499))
    assert not list_doubts(anytween.open("in.npy").retime("2x").save("out.npy"))


@pytest.mark.parametrize(
    ("times", "place"), [(None, "frame 3."), ("times.txt", "frame 3 (115.0).")]
)
def test_a_stack_has_times_only_from_a_time_file(use, times, place):
    use(Doubter(0.9, 0.3))
    Path("times.txt").write_text("\n".join(str(100 + 10 * n) for n in range(16)))
    (note,) = list_doubts(anytween.open("in.npy", times=times).retime("2x").save("out.npy"))
    assert place in note
