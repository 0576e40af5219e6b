"""Work in a process of its own, which can be stopped at any moment and then holds no memory."""

import multiprocessing
import os
import re
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path

from anytween.errors import AnytweenError, memory_errors
from anytween.studio.work import Card
from anytween.timeline import WARNING, Progress

Work = Callable[[Path, Progress], Iterator[Card]]  # takes the folder for its files

PAUSE = 0.2  # seconds between reports
_UNFINISHED = "unfinished"
_DIED = "the work stopped without a reason; if memory ran out, choose a smaller size"


@dataclass(frozen=True)
class State:
    card: Card | None = None
    stage: str = "Starting"
    done: int = 0
    total: int = 0
    warnings: tuple[str, ...] = ()
    running: bool = True
    cancelled: bool = False
    error: str = ""


class Task:
    def __init__(self, work: Work, scratch: Path):
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        (self.folder / _UNFINISHED).mkdir()
        self._cancelled = False
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe(duplex=False)
        self._process = context.Process(target=_run, args=(work, self.folder, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def watch(self) -> Iterator[State]:
        """The state, a few times a second. The last one is not `running`."""
        state = State()
        with self._pipe as pipe:
            try:
                while state.running:
                    yield state
                    deadline = time.monotonic() + PAUSE
                    while state.running and pipe.poll(max(0, deadline - time.monotonic())):
                        state = pipe.recv()
                        if time.monotonic() > deadline:
                            break
            except (EOFError, OSError):
                error = "" if self._cancelled else _DIED
                state = replace(state, running=False, cancelled=self._cancelled, error=error)
            finally:
                self._end()
        yield state

    def cancel(self) -> None:
        self._cancelled = True
        self._end()

    def discard(self) -> None:
        """Cancel, and remove the finished files too."""
        self.cancel()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _end(self) -> None:
        self._process.kill()
        self._process.join()
        shutil.rmtree(self.folder / _UNFINISHED, ignore_errors=True)


def _run(work: Work, folder: Path, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the server's to handle
    tempfile.tempdir = str(folder / _UNFINISHED)
    state = State()

    def progress(stage: str, done: int, total: int) -> None:
        nonlocal state
        if total == WARNING:
            state = replace(state, warnings=(*state.warnings, stage))
        else:
            state = replace(state, stage=stage, done=done, total=total)
        pipe.send(state)

    try:
        with memory_errors():
            for card in work(folder, progress):
                notes = tuple(_without_folders(note, folder.parent) for note in card.notes)
                state = replace(state, card=replace(card, notes=notes))
                pipe.send(state)
    except (AnytweenError, OSError) as error:
        state = replace(state, error=_without_folders(str(error), folder.parent))
    pipe.send(replace(state, running=False))


def _without_folders(sentence: str, scratch: Path) -> str:
    """The user knows files by their names, and not by where we keep them."""
    slash = re.escape(os.sep)
    return re.sub(rf"{re.escape(str(scratch))}(?:{slash}\w+)*{slash}", "", sentence)
