"""The threads on which frames are made, one for each core, and values that they share."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice
from typing import Generic, TypeVar

from anytween.distributed import count_threads

T = TypeVar("T")


class Lazy(Generic[T]):
    """A value that the first thread to want it computes, while any others wait."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.value: T | None = None

    def get(self, compute: Callable[[], T]) -> T:
        """Return the value, calling `compute` if no thread has yet."""
        with self.lock:
            if self.value is None:
                self.value = compute()
            return self.value


def count_tasks_ahead() -> int:
    """Return how many tasks must be under way for no thread to be idle."""
    return count_threads() + 1


def run_in_order(tasks: Iterator[Callable[[], T]]) -> Iterator[T]:
    """Yield each task's result. The first few start at once, before any result is asked for."""
    pool = _get_pool(count_threads())
    started = deque(map(pool.submit, islice(tasks, count_tasks_ahead())))

    def results() -> Iterator[T]:
        while started:
            started.extend(map(pool.submit, islice(tasks, 1)))
            yield started.popleft().result()

    return results()


@cache
def _get_pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "anytween-engine")


if hasattr(os, "register_at_fork"):  # a forked process has none of the pool's threads
    os.register_at_fork(after_in_child=_get_pool.cache_clear)
