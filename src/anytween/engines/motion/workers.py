"""A thread pool that makes whole batches of frames in parallel, and returns them in order."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import islice
from typing import Generic, TypeVar

import torch

from anytween.frame import Frame

T = TypeVar("T")
_THREAD_COUNT_LOCK = threading.Lock()


class Once(Generic[T]):
    """A value that the first thread to want it computes, while any others wait."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.value: T | None = None

    def get(self, compute: Callable[[], T]) -> T:
        with self.lock:
            if self.value is None:
                self.value = compute()
            return self.value


class _Batch(Generic[T]):
    def __init__(self) -> None:
        self.tasks: list[T] = []
        self.frames: Future[list[Frame]] | None = None


class Workers(Generic[T]):
    """Tasks that one thread gives in a row share a batch, even if several requests give them.

    A batch starts when it is full or one of its frames is wanted. So the batches depend only on the
    order of the calls, and a job gives the same frames each time.
    """

    def __init__(self, make: Callable[[list[T]], list[Frame]], most: int):
        self._make, self._local = make, threading.local()
        self._count = min(torch.get_num_threads(), most)
        self._pool = _pool(self._count)

    def busy_with(self, size: int) -> int:
        """The number of tasks that leaves no worker idle, in batches of `size`."""
        return (self._count + 1) * size

    def in_order(self, tasks: Iterator[T], size: int) -> Iterator[Frame]:
        """Each task's frame. The first few are taken on at once, before any is asked for."""
        taken = deque(self._take(task, size) for task in islice(tasks, self.busy_with(size)))

        def results() -> Iterator[Frame]:
            while taken:
                batch, index = taken.popleft()
                frame = self._started(batch).result()[index]
                taken.extend(self._take(task, size) for task in islice(tasks, 1))
                yield frame

        return results()

    def _take(self, task: T, size: int) -> tuple[_Batch[T], int]:
        batch = self._local.open() if hasattr(self._local, "open") else None
        if batch is None or batch.frames:
            batch = _Batch[T]()
            self._local.open = weakref.ref(batch)  # an abandoned job's tasks go with it
        batch.tasks.append(task)
        if len(batch.tasks) >= size:
            self._started(batch)
        return batch, len(batch.tasks) - 1

    def _started(self, batch: _Batch[T]) -> Future[list[Frame]]:
        batch.frames = batch.frames or self._pool.submit(self._run, batch.tasks)
        return batch.frames

    def _run(self, tasks: list[T]) -> list[Frame]:
        with torch.inference_mode():
            return self._make(tasks)


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    threads = max(1, torch.get_num_threads() // workers)
    return ThreadPoolExecutor(workers, "anytween-engine", _limit_own_threads, (threads,))


def _limit_own_threads(count: int) -> None:
    """Set torch's thread count for the calling thread alone, which must be new.

    `torch.set_num_threads` sets the caller's count, and also the default of every thread that
    starts later. So a short-lived thread puts that default back.
    """
    with _THREAD_COUNT_LOCK:
        default = torch.get_num_threads()  # a thread's first call applies the default, once
        torch.set_num_threads(count)
        restorer = threading.Thread(target=torch.set_num_threads, args=(default,))
        restorer.start()
        restorer.join()


if hasattr(os, "register_at_fork"):  # a forked process has none of the pool's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(
        before=_THREAD_COUNT_LOCK.acquire,
        after_in_parent=_THREAD_COUNT_LOCK.release,
        after_in_child=_THREAD_COUNT_LOCK.release,
    )
