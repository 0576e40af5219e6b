"""Making several frames at once, which on small tensors beats sharing out each operation."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import islice

import torch

from anytween.frame import Frame

MOST_WORKERS = 4  # each holds a frame's worth of activations


def in_order(tasks: Iterator[Callable[[], Frame]], device: torch.device) -> Iterator[Frame]:
    """Each task's frame. The first few start at once, before any is asked for."""
    pool, workers = _pool(device.type)
    running: deque[Future[Frame]] = deque(pool.submit(_run, t) for t in islice(tasks, workers + 1))

    def results() -> Iterator[Frame]:
        while running:
            frame = running.popleft().result()
            running.extend(pool.submit(_run, task) for task in islice(tasks, 1))
            yield frame

    return results()


def _run(task: Callable[[], Frame]) -> Frame:
    with torch.inference_mode():
        return task()


@cache
def _pool(kind: str) -> tuple[ThreadPoolExecutor, int]:
    threads = torch.get_num_threads()
    workers = 1 if kind == "mps" else min(threads, MOST_WORKERS)  # Metal takes one caller at a time

    def start() -> None:
        torch.get_num_threads()  # or torch would apply its default on this thread's first operation
        torch.set_num_threads(threads // workers)

    return ThreadPoolExecutor(workers, "anytween-engine", start), workers
