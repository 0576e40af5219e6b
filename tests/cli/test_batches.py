import errno
import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from anytween.api.batch_records import RECORDS_FOLDER
from anytween.cli import main
from anytween.engines import loading
from tests.cli import faked
from tests.media.footage import pan

BATCH = "retime a.npy b.npy c.npy --fps 2x -o out"
OUTPUTS = ["a-2x.npy", "b-2x.npy", "c-2x.npy"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Runs a command beside three clips, of which b.npy is the largest."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "load_engine", lambda *_: faked.Stalling())
    for name, frames in {"a": pan(4), "b": pan(24, 80), "c": pan(4)}.items():
        np.save(name, frames)

    def command(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, *capfd.readouterr()

    return command


def start(line, env=None, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = faked.ENVIRONMENT | (env or {})
    return subprocess.Popen([*faked.COMMAND, *line.split()], env=environment, **pipes, **options)


def visible():
    return sorted(path.name for path in Path("out").glob("[!.]*"))


def assert_a_rerun_completes(run, count):
    status, text, errors = run(BATCH)
    assert (status, errors) == (0, "") and text.endswith(count)
    assert sorted(path.name for path in Path("out").iterdir()) == [RECORDS_FOLDER, *OUTPUTS]
    assert [len(np.load(Path("out", name))) for name in OUTPUTS] == [8, 48, 8]


def test_a_line_for_each_input_and_a_count(run):
    Path("b.npy").write_bytes(b"")
    status, text, errors = run(BATCH + " --batch")
    assert (status, errors) == (1, "anytween: b.npy is empty\n")
    assert text.startswith(f"Wrote {Path('out/a-2x.npy')}: 8 frames")
    assert text.endswith("\n2 done, 0 skipped, 1 failed.\n")
    status, text, _ = run(BATCH.replace("b.npy ", ""))
    assert status == 0 and "Skipped c.npy: finished already.\n0 done, 2 skipped" in text


@pytest.mark.parametrize("job", ["repair", "extend --after 1f", "loop --keep-all --duration 2f"])
def test_the_other_jobs(run, job):
    assert run(f"{job} a.npy c.npy -o out")[0] == 0 and len(visible()) == 2


def test_one_input_is_a_batch_only_when_asked_or_in_the_folder_of_one(run):
    status, _, errors = run("retime a.npy --fps 2x -o frames/")
    assert status == 0 and "--batch" in errors and len([*Path("frames").glob("*.png")]) == 8
    run("retime a.npy --fps 2x -o out --batch")
    run("retime c.npy --fps 2x -o out")
    assert visible() == ["a-2x.npy", "c-2x.npy"]


def test_gif_loops_of_one_clip_or_many(run):
    for inputs in "a.npy", "a.npy c.npy":
        status, text, _ = run(f"loop {inputs} --keep-all --duration 2f --format gif -o out")
    assert status == 0 and text.endswith("1 done, 1 skipped, 0 failed.\n")
    assert visible() == ["a-loop.gif", "c-loop.gif"]
    assert Path("out/c-loop.gif").read_bytes().startswith(b"GIF89a")


def test_a_report_is_refused(run):
    status, _, errors = run(BATCH + " --report frames.csv")
    assert status == 1 and "names one file" in errors and not Path("out").exists()


def test_inspecting_several(run):
    status, text, errors = run("inspect a.npy absent.mp4 b.npy")
    assert (status, errors) == (1, "anytween: absent.mp4 was not found\n")
    assert text.startswith("File:    a.npy\n") and "\n\nFile:    b.npy\n" in text
    found = json.loads(run("inspect a.npy absent.mp4 --json")[1])
    assert found[0]["frames"] == 4 and "not found" in found[1]["error"]


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_midway(run, name):
    number = getattr(signal, name)
    usual = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with start(BATCH, {"STALL": "80"}, **usual) as process:
        assert "stalled\n" in process.stdout
        process.send_signal(number)
        errors = process.communicate()[1]
    assert process.returncode == (-number if name == "SIGKILL" else 128 + number)
    assert errors.count("\n") == 2 * (name != "SIGKILL") and visible() == OUTPUTS[:1]
    assert ("The same command resumes" in errors) == (name != "SIGKILL")
    assert_a_rerun_completes(run, "2 done, 1 skipped, 0 failed.\n")


@posix
def test_a_full_disk_midway_leaves_the_old_output_whole(run):
    import resource

    run(BATCH + " --seed 1")
    old = Path("out/b-2x.npy").read_bytes()
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000,) * 2)}
    with start(BATCH, {"PYTHONDONTWRITEBYTECODE": "1"}, **limit) as process:
        text, errors = process.communicate()
    assert process.returncode == 1 and text.endswith("2 done, 0 skipped, 1 failed.\n")
    assert "anytween: b.npy: cannot write out/b-2x.npy: File too large\n" in errors
    assert "Traceback" not in errors and Path("out/b-2x.npy").read_bytes() == old
    status, text, _ = run(BATCH)
    assert status == 0 and text.endswith("1 done, 2 skipped, 0 failed.\n")


@pytest.mark.parametrize(
    ("method", "code"), [("mkdir", errno.EACCES), ("write_text", errno.ENOSPC)]
)
def test_a_folder_or_a_record_that_cannot_be_written_midway(run, monkeypatch, method, code):
    usual = getattr(Path, method)

    def refuse(path, *args, **options):
        if Path("out/a-2x.npy").exists():
            raise OSError(code, os.strerror(code))
        return usual(path, *args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, method, refuse)
        status, text, errors = run(BATCH)
    assert status == 1 and text.endswith("1 done, 0 skipped, 2 failed.\n")
    assert errors.count("\n") == errors.count(os.strerror(code)) == 2 and visible() == OUTPUTS[:1]
    assert_a_rerun_completes(run, "2 done, 1 skipped, 0 failed.\n")
