from anytween.studio.page import render_panel
from anytween.studio.worker import WorkerProcess
from tests.studio.work import crashing, stuck


def test_cancelling_needs_no_help_from_the_work(tmp_path):
    worker = WorkerProcess(stuck, tmp_path)
    states = worker.watch()
    html = render_panel("Result", next(state for state in states if state.total))
    assert "This will take &lt;b&gt;long&lt;/b&gt;." in html
    assert "Making frames: 1 of 4" in html
    assert list(tmp_path.rglob("half.mp4"))
    worker.cancel()
    *_, last = states
    assert (last.running, last.cancelled, last.error) == (False, True, "")
    assert not list(worker.folder.iterdir())


def test_a_crash_ends_in_an_error(tmp_path):
    *_, last = WorkerProcess(crashing, tmp_path).watch()
    assert not last.running
    assert "stopped without a reason" in last.error
