import threading

import pytest

from anytween.engines import executor
from anytween.engines.executor import Lazy, count_tasks_ahead, run_in_order


def test_results_come_back_in_order():
    assert list(run_in_order((lambda n=n: -n) for n in range(50))) == [-n for n in range(50)]


def test_a_long_request_is_taken_on_a_few_tasks_at_a_time():
    tasks = iter([lambda n=n: n for n in range(1000)])
    next(run_in_order(tasks))
    assert next(tasks)() == count_tasks_ahead() + 1


def test_every_core_gets_a_task_before_any_result_is_asked_for(monkeypatch):
    monkeypatch.setattr(executor, "count_threads", lambda: 12)
    together = threading.Barrier(13, timeout=30)
    results = run_in_order(iter([together.wait] * 12))
    assert {together.wait(), *results} == set(range(13))


def test_a_failure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(run_in_order((lambda n=n: 1 / n) for n in (1, 0)))


def test_a_shared_value_is_computed_once():
    shared, calls = Lazy(), []
    tasks = [lambda: shared.get(lambda: calls.append(1) or "value")] * 20
    assert set(run_in_order(iter(tasks))) == {"value"} and calls == [1]
