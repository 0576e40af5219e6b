"""Signals, full disks and a lack of memory in the middle of a job."""

import errno
import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import anytween
from anytween import OutOfMemoryError, OutputError
from anytween.engines import loading, normalization
from tests.engines.npvp import tiny
from tests.jobs.fakes import Blender

JOB = "retime in.npy --fps 2x"
OUTPUTS = "out.mp4", "out.gif", "out.tif", "out"
INTERRUPTED = 130, "anytween: interrupted\n"


@pytest.fixture
def save(desk, monkeypatch):
    monkeypatch.setattr(loading, "load_engine", lambda *_: Blender())
    return lambda *path, **options: anytween.open("in.npy").retime("3x").save(*path, **options)


@pytest.mark.parametrize(
    ("output", "earlier", "signals", "ending"),
    [
        ("out.mp4", True, ["SIGINT"], INTERRUPTED),
        ("out.gif", False, ["SIGINT"] * 50, INTERRUPTED),
        ("out", True, ["SIGINT"] * 2, INTERRUPTED),
        ("out", False, ["SIGTERM"], (143, "anytween: terminated\n")),
        ("out.tif", True, ["SIGHUP"], (129, "anytween: terminated\n")),
    ],
)
def test_a_signal_leaves_all_as_it_was(desk, save, output, earlier, signals, ending):
    if earlier:
        save(output, report="report.csv")
    before = desk.contents()
    child = desk.start(f"{JOB} -o {output} --report report.csv" + " --overwrite" * earlier)
    assert desk.contents() != before
    assert desk.end(child, *(getattr(signal, name) for name in signals)) == ending
    assert desk.contents() == before


@pytest.mark.parametrize("point", ["import", "finaliser"])
def test_ctrl_c_where_python_would_change_or_drop_it(desk, point):
    assert desk.end(desk.start(JOB, point), signal.SIGINT) == INTERRUPTED
    assert sorted(desk.contents()) == ["in.npy", "temp"]


def test_ctrl_c_again_ends_a_run_that_is_stuck_in_tidying_up(desk):
    child = desk.start(JOB, "stuck")
    while child.returncode is None:
        child.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            child.wait(0.2)
    assert desk.end(child) == INTERRUPTED


@pytest.mark.parametrize("output", OUTPUTS)
def test_the_next_run_clears_a_killed_ones_files_and_no_others(desk, save, output):
    save(output, report="report.csv")
    for name in (".out.1a2b3c4d.part.mp4", ".anytween-notes.lock", "temp/tmp1a2b3c4d"):
        Path(name).write_text("the user's")
    before = desk.contents()
    child = desk.start(f"{JOB} -o {output} --report report.csv --overwrite")
    left = desk.contents().keys() - before.keys()
    save(output, report="report.csv", overwrite=True)
    assert left and left <= desk.contents().keys()  # since it is alive
    before = {name: data for name, data in desk.contents().items() if name in before}
    desk.end(child, signal.SIGKILL)
    assert before.items() < desk.contents().items()
    assert all(name.startswith(".") for name in desk.contents().keys() - before.keys())
    save("other.npy").path.unlink()
    assert desk.contents() == before


@pytest.mark.parametrize("output", [*OUTPUTS, "out.npy"])
def test_a_full_disk(desk, save, output):
    save(output, report="report.csv")
    before, line = desk.contents(), f"{JOB} -o {output} --report report.csv --overwrite"
    status, errors = desk.end(desk.start(line, "never", LARGEST_FILE="1500"))
    assert status == 1 and re.fullmatch(f"anytween: cannot write {output}: .+\n", errors)
    assert desk.contents() == before


def test_a_full_temporary_folder_is_named(desk, monkeypatch):
    shelf = Mock(write=Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    opened = Mock(__enter__=lambda _: shelf, __exit__=lambda *_: None)
    monkeypatch.setattr(normalization, "TemporaryFile", lambda: opened)
    model = tiny.model(Path("model"), channels=3, length=2)  # whose past is made backwards
    before = desk.contents()
    with pytest.raises(OutputError, match=r"temporary folder .*No space left"):
        anytween.open("in.npy").extend(before="2f", model=model).save()
    assert desk.contents() == before


@pytest.mark.skipif(os.name != "posix", reason="Windows names the file, and deletes it itself")
def test_frames_that_wait_on_disk_leave_nothing_for_a_kill_to_strand(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    frames = normalization.reorder((n, torch.tensor([n])) for n in (2, 1, 0))
    assert next(frames) == 0 and not any(tmp_path.iterdir())
    assert list(frames) == [1, 2]


@pytest.mark.parametrize("options", [{"path": "locked/out.mp4"}, {"report": "locked/r.csv"}])
def test_a_folder_that_cannot_be_written_is_refused_before_any_work(save, monkeypatch, options):
    Path("locked").mkdir()
    make, progress = os.mkdir, Mock()

    def mkdir(path, *mode):
        if Path(path).parent.name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied")
        make(path, *mode)

    monkeypatch.setattr(os, "mkdir", mkdir)
    with pytest.raises(OutputError, match=r"cannot write locked.*Permission denied"):
        save(**options, progress=progress)
    assert not progress.called and not any(Path("locked").iterdir())


@pytest.mark.parametrize("failing", ["torch.from_numpy", "torch.nn.Module.to"])
def test_a_gpu_out_of_memory_in_a_worker_or_while_loading(desk, monkeypatch, capfd, failing):
    loading._load_model.cache_clear()
    monkeypatch.setattr(loading, "EXPORT_DEVICES", ())  # as for a GPU, torch runs the network
    before, clip = desk.contents(), anytween.open("in.npy").retime("2x")
    with monkeypatch.context() as patch:
        patch.setattr(failing, Mock(side_effect=torch.OutOfMemoryError("Tried to allocate\n2 GiB")))
        for call in (
            lambda: clip.save("out.mp4", report="report.csv"),
            lambda: anytween.synthesize(np.load("in.npy")[:2], [0, 1], [0.5]),
        ):
            with pytest.raises(OutOfMemoryError, match=r'^out of memory on the GPU.*"cpu"`$'):
                call()
    assert desk.contents() == before and capfd.readouterr() == ("", "")
    assert anytween.synthesize(np.load("in.npy")[:2], [0, 1], [0.5]).any()
