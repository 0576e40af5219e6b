import json
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

import anytween
from anytween.cli import display, main
from anytween.cli.app import build_app
from anytween.engines import loading
from tests.analysis.footage import shot
from tests.cli import faked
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
    monkeypatch.setattr(loading, "load_engine", lambda *_: blender)
    return (blender := Blender())


def test_a_job_closes_with_what_it_did(run, engine):
    assert run("repair in.npy --frames 4") == (
        0,
        "Wrote in-repaired.npy: 9 frames, 1 of them new, 160x96.\n",
        "Note: Rebuilt frame 4.\n",
    )


def test_inspect_as_text_and_as_json(run):
    status, text, errors = run("inspect in.npy")
    assert status == 0 and "Kept 1 repeated frame" in errors
    assert "Length:  9 frames, no clock\n" in text
    anytween.open("in.npy").save("in.mkv", lossless=True)
    assert "Stalls:  4\n" in run("inspect in.mkv")[1]
    assert json.loads(run("inspect in.mkv --json")[1])["stalls"] == [4]


def test_inspect_names_an_mp4_and_its_rotation(run, capfd):
    anytween.open("in.npy").save("in.mp4")
    facts = anytween.open("in.mp4").inspect()
    display.print_inspection(facts | {"rotation": 90}, headed=False)
    text = capfd.readouterr().out
    assert "Format:  mp4, h264" in text and "rotated 90" in text and facts["container"] == "mov"


@pytest.mark.parametrize("line", ["", "help"])
def test_no_arguments_give_the_help(run, line):
    status, text, _ = run(line)
    assert status == 0 and "retime" in text and "<bool>" not in text


@pytest.mark.parametrize("name", get_command(build_app()).commands)
def test_help_shows_no_python_types_and_its_examples_parse(run, name):
    status, text, _ = run(f"help {name}")
    assert status == 0 and text == run(f"{name} -h")[1] and not re.search(r"<\w+[>\[|]|{", text)
    examples = re.findall(rf"(?m)^ +anytween {name} (.+)", text)
    assert examples or name in ("demo", "studio")
    for example in examples:
        get_command(build_app()).commands[name].make_context(name, example.split())


def test_the_version(run):
    assert run("--version") == (0, f"anytween {version('anytween')}\n", "")
    assert anytween.__version__ == version("anytween")


def test_a_size_keeps_the_shape_or_notes_the_change(run, engine):
    anytween.open("in.npy").save("in.mp4")
    for number, (given, size, stretched) in enumerate(
        [
            ("in.npy --size 55", "55x33", False),
            ("in.mp4 --size 52", "52x32", False),
            ("in.npy --size -1x48 --batch", "80x48", False),
            ("in.npy --size 52x32", "52x32", False),
            ("in.npy --size 48x48", "48x48", True),
        ]
    ):
        _, text, errors = run(f"retime {given} --fps 1x -o out{number}")
        assert f" {size}" in text and ("--size 48 keeps its shape" in errors) == stretched


def test_a_note_that_samples_share_is_shown_once(capfd):
    samples = (anytween.Result(Path(name), (8, 8), 25, notes=["Both.", name]) for name in "ab")
    display.print_results(samples)
    assert capfd.readouterr().err == "Note: Both.\nNote: a\nNote: b\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("retiem in.npy", "No such command"),
        ("retime", "Missing argument"),
        ("retime in.npy --fsp 2x", "No such option"),
        ("retime in.npy --fps", "requires an argument"),
        ("retime in.npy --fps 2x --seed x", "--seed"),
        ("retime in.npy --fps 2x --seed -1", "--seed"),
        ("retime in.npy", "--fps, --slow, --speed or --shutter"),
        ("retime in.npy --fps fast", "--fps takes"),
        ("retime in.npy --fps 2x --size big", "--size takes"),
        ("generate --model sparks --size 32", "no input to give the shape"),
        ("retime in.npy --fps 2x --quality high", "'--quality': 'high' is not one of"),
        ("interpolate in.npy", "Did you mean 'retime'?"),
        ("slowmo in.npy", "Did you mean 'retime'?"),
        ("retime in.npy new.mp4 --fps 2x", "-o new.mp4"),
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
        ("extend in.npy --after 32400s", "the limit is"),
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
    code, _, errors = run("repair in.npy --frames 4 -o out.mp4 --report report.csv")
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


def test_a_video_job_imports_only_what_it_uses(run):
    assert run("retime in.npy --fps 2x -o in.mp4")[0] == 0
    script = """
import atexit, runpy, sys
atexit.register(lambda: print(*sys.modules))
runpy.run_module("tests.cli.faked", run_name="__main__")
"""
    line = "retime in.mp4 --fps 2x --quality fast -o out.mp4"
    command = [sys.executable, "-c", script, *line.split()]
    environment = faked.ENVIRONMENT | {"TTY_COMPATIBLE": "", "FORCE_COLOR": ""}
    words = subprocess.check_output(command, env=environment, text=True).split()
    unused = {"PIL", "dateutil", "huggingface_hub", "pydantic", "rich", "tifffile", "torch"}
    unused |= {"anytween.api.batch", "anytween.data", "anytween.evaluation", "anytween.training"}
    assert words[0] == "Wrote" and not unused & {*words}


def test_a_terminal_is_shown_the_time_left(monkeypatch, capfd):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with display.progress_bar() as progress:
        for done in range(4):
            progress("Making frames", done, 10)
    text = re.sub(r"\x1b\[[0-9;?]*\w", "", capfd.readouterr().err)
    assert re.search(r"Making frames .* 3/10 \d:\d\d:\d\d left", text)
