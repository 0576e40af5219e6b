import os
import tempfile
import time
from pathlib import Path

from anytween.progress import WARNING
from anytween.studio import page
from anytween.studio.worker import WorkerProcess


def stuck(folder, progress):
    """Half writes a file, and then never asks whether to go on."""
    Path(tempfile.gettempdir(), "half.mp4").touch()
    progress("This will take <b>long</b>.", 0, WARNING)
    progress("Making frames", 1, 4)
    time.sleep(600)


def crashing(folder, progress):
    os._exit(1)


def test_cancelling_needs_no_help_from_the_work(tmp_path):
    task = WorkerProcess(stuck, tmp_path)
    states = task.watch()
    html = page.panel("Result", next(state for state in states if state.total))
    assert "This will take &lt;b&gt;long&lt;/b&gt;." in html
    assert "Making frames: 1 of 4" in html
    assert list(tmp_path.rglob("half.mp4"))
    task.cancel()
    *_, last = states
    assert (last.running, last.cancelled, last.error) == (False, True, "")
    assert not list(task.folder.iterdir())


def test_a_crash_ends_in_an_error(tmp_path):
    *_, last = WorkerProcess(crashing, tmp_path).watch()
    assert not last.running
    assert "stopped without a reason" in last.error
