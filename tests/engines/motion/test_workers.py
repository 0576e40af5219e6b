import gc
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from anytween.engines.motion.workers import Workers


def recorder():
    batches = []
    return Workers(lambda tasks: batches.append([*tasks]) or [-t for t in tasks], most=2), batches


def test_requests_that_are_asked_early_share_a_batch():
    workers, batches = recorder()
    asked = [workers.in_order(iter([task]), 4) for task in range(6)]
    assert [next(frames) for frames in asked] == [0, -1, -2, -3, -4, -5]
    assert sorted(batches) == [[0, 1, 2, 3], [4, 5]]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.integers(0, 30), max_size=6), st.integers(1, 8))
def test_every_task_is_made_once_and_comes_back_in_order(lengths, size):
    workers, batches = recorder()
    requests = [range(100 * n, 100 * n + length) for n, length in enumerate(lengths)]
    asked = [workers.in_order(iter(tasks), size) for tasks in requests]
    assert [list(frames) for frames in asked] == [[-t for t in tasks] for tasks in requests]
    assert sum(map(len, batches)) == sum(lengths) and all(len(b) <= size for b in batches)


def test_a_long_request_is_taken_on_a_few_tasks_at_a_time():
    workers, tasks = recorder()[0], iter(range(1000))
    next(workers.in_order(tasks, 2))
    assert next(tasks) == workers.busy_with(2) + 1


def test_an_abandoned_task_is_let_go_and_joins_no_later_batch():
    workers, batches = recorder()
    task = torch.ones(1)
    alive = weakref.ref(task)
    workers.in_order(iter([task]), 4)
    del task
    gc.collect()
    assert list(workers.in_order(iter([7]), 4)) == [-7]
    assert batches == [[7]] and alive() is None


def test_a_failure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(Workers(lambda tasks: [1 / task for task in tasks], most=2).in_order(iter([1, 0]), 2))
