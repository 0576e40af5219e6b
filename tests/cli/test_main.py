import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from anytween.cli import display, main
from anytween.engines import models
from tests.analysis.footage import shot
from tests.jobs.fakes import Blender


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Runs a command beside in.npy, which stalls at frame 4. Gives status, output and errors."""
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    np.save("in.npy", shot(9)[[0, 1, 2, 3, 3, 5, 6, 7, 8]])

    def command(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split(" ") if line else [])
        return stop.value.code, *capfd.readouterr()

    return command


@pytest.fixture
def engine(monkeypatch):
    monkeypatch.setattr(models, "load_engine", lambda *_: blender)
    return (blender := Blender())


def test_a_job_closes_with_what_it_did(run, engine):
    assert run("repair in.npy") == (
        0,
        "Wrote in-repaired.npy: 9 frames, 1 of them new, 160x96 at 25 fps, 0.36 s.\n",
        "Note: Rebuilt frame 4.\n",
    )


def test_inspect_as_text_and_as_json(run):
    status, text, errors = run("inspect in.npy")
    assert (status, errors) == (0, "")
    assert "Length:  9 frames, no clock\n" in text and "Stalls:  4\n" in text
    assert json.loads(run("inspect in.npy --json")[1])["stalls"] == [4]


def test_no_arguments_give_the_help(run):
    status, text, _ = run("")
    assert status == 0 and "retime" in text


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("retiem in.npy", "No such command"),
        ("retime", "Missing argument"),
        ("retime in.npy --fsp 2x", "No such option"),
        ("retime in.npy --fps", "requires an argument"),
        ("retime in.npy --fps 2x --seed x", "--seed"),
        ("retime in.npy --fps 2x --seed -1", "--seed"),
        ("retime in.npy", "--fps, --slow or both"),
        ("retime in.npy --fps fast", "--fps takes"),
        ("retime in.npy --fps 2x --size 12", "--size takes"),
        ("retime in.npy --fps 2x --model nothing", "model not found"),
        ("retime in.npy --fps 2x --model " + "x" * 300, "too long"),
        ("retime in.npy --fps 2x --device tpu", "unknown device"),
        ("retime in.npy --fps 2x -o out.xyz", "cannot write .xyz"),
        ("retime in.npy --fps 2x -o in.npy --overwrite", "is an input"),
        ("retime in.npy --fps 2x -o out.mp4 --crf nan", "--crf"),
        ("retime in.npy --fps 2x --times absent.txt", "cannot read absent.txt"),
        ("retime in.npy --fps 2x --times in.npy", "not UTF-8"),
        ("retime [red]two\nlines.mp4 --fps 2x", "[red]two\\nlines.mp4 was not found"),
        ("repair in.npy --frames 9", "no frame 9"),
        ("extend in.npy --after 3", "with a unit"),
        ("extend in.npy --after 9h", "the limit is"),
        ("extend in.npy --after 1f --samples 0", "--samples must be"),
        ("extend in.npy --after 1f --samples 2", "leave out --samples, or give --model"),
        ("inspect .", "holds no images"),
        ("train in.npy", "Missing option"),
    ],
    ids=lambda text: text[:45],
)
def test_a_mistake_is_one_line(run, line, words):
    status, text, errors = run(line)
    assert status in (1, 2) and not text
    assert re.fullmatch(r"anytween: .+\n", errors) and words in errors
    assert [path.name for path in Path().iterdir()] == ["in.npy"]


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (MemoryError(), 1, "out of memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), 1, "out of memory"),
    ],
)
def test_a_stop_midway_is_one_line_and_leaves_nothing(run, engine, error, status, words):
    def fail(*_):
        raise error

    engine.synthesize = fail
    code, _, errors = run("repair in.npy -o out.mp4 --report report.csv")
    assert code == status and re.fullmatch(f"anytween: {words}.*\n", errors)
    assert [path.name for path in Path().iterdir()] == ["in.npy"]


def test_help_and_inspect_do_not_import_torch(run):
    script = """
import contextlib, sys
from anytween.cli import main
for args in ["--help"], ["retime", "--help"], ["inspect", "in.npy"]:
    with contextlib.suppress(SystemExit):
        main(args)
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8")
    assert done.returncode == 0 and "Stalls:" in done.stdout, done.stderr


def test_a_terminal_is_shown_the_time_left(monkeypatch, capfd):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with display.progress_bar() as progress:
        for done in range(4):
            progress("Making frames", done, 10)
    text = re.sub(r"\x1b\[[0-9;?]*\w", "", capfd.readouterr().err)
    assert re.search(r"Making frames .* 3/10 \d:\d\d:\d\d left", text)
