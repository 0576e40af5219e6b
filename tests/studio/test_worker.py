import threading

import pytest

from anytween.studio.worker import TaskProcess
from tests.studio.waiting import wait_until
from tests.studio.work import buggy, crashing, killed, stuck


def test_cancelling_needs_no_help_from_the_work(tmp_path):
    worker = TaskProcess(tmp_path)
    threading.Thread(target=worker.run, args=[stuck]).start()
    wait_until(lambda: worker.state.total)
    assert worker.state.warnings == ("This will take <b>long</b>.",)
    assert list(tmp_path.rglob("half.mp4"))
    worker.cancel()
    assert (worker.state.status, worker.state.error) == ("cancelled", "")
    assert not list(tmp_path.iterdir())


def test_work_that_is_cancelled_while_it_waits_never_starts(tmp_path):
    worker = TaskProcess(tmp_path)
    worker.cancel()
    worker.run(crashing)
    assert worker.state.status == "cancelled"


@pytest.mark.parametrize(
    ("work", "words"),
    [(crashing, "crashed (exit status 3)"), (buggy, "(KeyError: 'plane')"), (killed, "memory")],
)
def test_only_a_kill_is_put_down_to_memory(tmp_path, work, words):
    worker = TaskProcess(tmp_path)
    worker.run(work)
    assert worker.state.status == "failed"
    assert words in worker.state.error
    assert ("memory" in worker.state.error) == (work is killed)
