"""Worker processes for small frames, on which threads mostly wait for Python's global lock.

A worker is a fork of this process, so it starts at once, with the network loaded. Forking is safe
only in a program that knows all of its threads, so it is off until the command line allows it.
Each worker takes a run of neighbouring gaps, which share their frames and their optical flow.
"""

import os
import queue
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from anytween.distributed import count_threads
from anytween.errors import OutOfMemoryError
from anytween.frame import Frame

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

# Makes a request's frames in a worker, from its context and the rest of its arguments.
Serve = Callable[..., list[Frame]]

MAX_PIXELS = 960 * 540  # in a frame. Larger ones keep threads busy, and those share their memory.
MAX_WORKERS = 16
MAX_TARGETS = 16  # of one request, whose frames come back together
RUN_FRAMES = 8  # that a worker is given in a row, before the next one has its turn


@dataclass
class ForkState:
    """Whether this process may fork, and the workers that it has forked, for which network."""

    is_allowed: bool = False
    network: object = None
    workers: "WorkerPool | None" = None


_STATE = ForkState()


def allow_forking() -> None:
    """Let the engine fork workers, on Linux. Other systems' libraries do not survive a fork."""
    _STATE.is_allowed = sys.platform == "linux"


def find_workers(
    network: object, size: tuple[int, int], serve: Serve | None = None
) -> "WorkerPool | None":
    """Return the workers that run `network` on frames of this size, or None to use threads.

    With `serve`, they are forked if there are none yet and no other thread could be at work.
    """
    if not _STATE.is_allowed or size[0] * size[1] > MAX_PIXELS or count_threads() == 1:
        return None
    is_alone = sum(not thread.daemon for thread in threading.enumerate()) == 1
    if serve and is_alone and _STATE.network is None:
        _STATE.network = network
        try:
            _STATE.workers = WorkerPool(serve, min(count_threads(), MAX_WORKERS))
        except OSError:  # the system allows no more processes, and threads will do
            return None
    return _STATE.workers if _STATE.network is network else None


class WorkerPool:
    """Processes that take turns at runs of requests. They end when this one does."""

    def __init__(self, serve: Serve, count: int):
        self._workers = deque(Worker(serve) for _ in range(count))
        self._run_frames = 0
        self.prefetch = (count + 1) * RUN_FRAMES  # frames to request early, so that none is idle

    def submit(self, context: Sequence[Frame], count: int, *arguments: Any) -> Iterator[Frame]:
        """Start a request for `count` frames, and return an iterator that waits for them."""
        if self._run_frames >= RUN_FRAMES:
            self._workers.rotate()
            self._run_frames = 0
        self._run_frames += count
        return self._workers[0].submit(context, arguments)


class Worker:
    """One forked process, which answers requests in the order in which they are sent."""

    def __init__(self, serve: Serve):
        from multiprocessing.connection import Pipe

        self._connection, theirs = Pipe()
        self._context: list[Frame] = []  # of the last request, which the process has kept
        self._answers: deque[list[Any]] = deque()  # an empty list for each that is still to come
        with warnings.catch_warnings(action="ignore"):  # of the decoder's threads, unused there
            if os.fork() == 0:
                _run_worker(theirs, serve)
        theirs.close()

    def submit(self, context: Sequence[Frame], arguments: tuple[Any, ...]) -> Iterator[Frame]:
        """Send a request. A frame that the last one had too goes as its index in that."""
        sent = [self._context.index(one) if one in self._context else one for one in context]
        self._context = list(context)
        self._talk(self._connection.send, (sent, arguments))
        self._answers.append([])
        return self._wait_for(self._answers[-1])

    def _wait_for(self, answer: list[Any]) -> Iterator[Frame]:
        while not answer:
            self._answers.popleft().append(self._talk(self._connection.recv))
        if isinstance(answer[0], Exception):
            raise answer[0]
        yield from answer[0]

    def _talk(self, action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except (EOFError, OSError) as error:
            _STATE.workers = None  # so that the rest of a batch goes on, with threads
            message = "a worker process was killed, perhaps for lack of memory"
            raise OutOfMemoryError(message) from error


def _run_worker(connection: "Connection", serve: Serve) -> NoReturn:
    """Answer requests until the parent is gone. Two threads keep the pipe from blocking either."""
    try:
        # The parent answers signals, and its files, locks and pipes must close when it ends.
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            signal.signal(number, signal.SIG_IGN)
        os.closerange(0, connection.fileno())
        os.closerange(connection.fileno() + 1, 2**31 - 1)
        requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for ends in (connection.recv, requests.put), (answers.get, connection.send):
            threading.Thread(target=_relay, args=ends, daemon=True).start()
        context: list[Frame] = []
        while True:
            sent, arguments = requests.get()
            context = [context[one] if isinstance(one, int) else one for one in sent]
            try:
                answers.put(serve(context, *arguments))
            except Exception as error:
                answers.put(error)
    finally:
        os._exit(1)  # with none of the parent's tidying up


def _relay(take: Callable[[], Any], give: Callable[[Any], None]) -> None:
    """Pass messages on, and end the process when the pipe closes."""
    try:
        while True:
            give(take())
    finally:
        os._exit(0)
