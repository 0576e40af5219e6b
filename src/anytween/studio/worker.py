"""Running one piece of the studio's work in a process of its own.

Cancelling is then a kill, which frees all its memory, and a decoder that crashes takes nothing else
with it. The process sends its whole `TaskState` down a pipe at every change.
"""

import multiprocessing
import os
import re
import shutil
import signal
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Literal

import cv2

from anytween.errors import AnytweenError, ModelError, as_memory_error, use_option_style
from anytween.progress import TOTAL_WARNING, Progress
from anytween.studio.form import find_field, label_style
from anytween.studio.work import Clips

Work = Callable[[Path, Progress], Iterator[Clips]]  # takes the folder for its finished files

_TEMP_DIR = "unfinished"


@dataclass(frozen=True)
class TaskState:
    """How far a piece of work has got, and what it has made."""

    status: Literal["waiting", "running", "done", "failed", "cancelled"] = "waiting"
    clips: Clips = ()
    stage: str = "Waiting"
    done: int = 0
    total: int = 0
    warnings: tuple[str, ...] = ()
    error: str = ""
    field: str = ""  # the keyword of the form's field that the error is about

    @property
    def is_over(self) -> bool:
        """Whether the work has ended, in whatever way."""
        return self.status not in ("waiting", "running")


class TaskProcess:
    """One piece of work, whose `state` any thread may read.

    Its finished files go in `folder`. Messages name options as the form of `job` does.
    """

    def __init__(self, folder: Path, job: str | None = None):
        self.folder, self.job, self.state = folder, job, TaskState()
        self._process: BaseProcess | None = None
        self._is_cancelled = False
        self._lock = threading.Lock()  # keeps a cancellation from slipping in as the work starts
        self._ended = threading.Event()

    def run(self, work: Work) -> None:
        """Do the work in a new process, unless it has been cancelled, and return when that ends."""
        context, last = multiprocessing.get_context("spawn"), replace(self.state, status="running")
        try:
            with self._lock:
                if self._is_cancelled:
                    return
                (self.folder / _TEMP_DIR).mkdir()
                pipe, child_pipe = context.Pipe(duplex=False)
                with child_pipe:
                    arguments = work, self.folder, self.job, child_pipe
                    process = context.Process(target=_run_in_child, args=arguments, daemon=True)
                    process.start()
                self._process, last = process, replace(last, stage="Starting")
        except OSError as error:
            self._end(replace(last, status="failed", error=f"cannot start: {error.strerror}"))
            return
        with pipe, suppress(EOFError, OSError):
            while not last.is_over:
                self.state = last
                last = pipe.recv()
        if last.is_over:
            process.kill()  # it has nothing left to do but unload its libraries
        process.join()
        if not last.is_over and self._is_cancelled:
            last = replace(last, status="cancelled")
        elif not last.is_over:
            last = replace(last, status="failed", error=_describe_crash(process.exitcode or 0))
        self._end(last)

    def cancel(self) -> None:
        """Stop the work at once, and wait until its unfinished files are gone."""
        with self._lock:
            self._is_cancelled = True
            if self._process:
                self._process.kill()
            elif not self.state.is_over:
                self._end(replace(self.state, status="cancelled"))
        self._ended.wait()

    def _end(self, state: TaskState) -> None:
        shutil.rmtree(self.folder / _TEMP_DIR, ignore_errors=True)
        self.state = state
        self._ended.set()


def _describe_crash(exit_code: int) -> str:
    """Say why a process ended with no word. Only an outside kill points to memory."""
    if hasattr(signal, "SIGKILL") and exit_code == -signal.SIGKILL:
        return "the system killed the work, as it does when memory runs out; try a smaller size"
    cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
    return f"the work crashed ({cause}); the studio's terminal may say more"


def _run_in_child(work: Work, folder: Path, job: str | None, pipe: Connection) -> None:
    """Do the work, sending each new state. The last has any error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the server's to handle
    cv2.setNumThreads(1)  # the motion engine has a worker on every core
    tempfile.tempdir = str(folder / _TEMP_DIR)
    state, lock = TaskState("running", stage="Starting"), threading.Lock()

    def send(**changes: object) -> None:
        nonlocal state
        with lock:  # an encoder's thread may report progress too
            state = replace(state, **changes)  # type: ignore[arg-type]
            pipe.send(state)

    def progress(stage: str, done: int, total: int) -> None:
        if total == TOTAL_WARNING:
            send(warnings=(*state.warnings, _strip_folders(stage, folder)))
        else:
            send(stage=stage, done=done, total=total)

    try:
        with use_option_style(label_style(job)), as_memory_error():
            for clips in work(folder, progress):
                notes = (tuple(_strip_folders(note, folder) for note in c.notes) for c in clips)
                send(clips=tuple(replace(c, notes=n) for c, n in zip(clips, notes, strict=True)))
    except (AnytweenError, OSError) as error:
        message = _strip_folders(str(error), folder)
        field = job and (find_field(job, message) or ("model" if type(error) is ModelError else ""))
        send(status="failed", error=message, field=field or "")
    except Exception as error:
        traceback.print_exc()
        cause = _strip_folders(f"{type(error).__name__}: {error}", folder)
        send(status="failed", error=f"a bug in anytween ({cause}); its terminal has the details")
    else:
        send(status="done")


def _strip_folders(sentence: str, folder: Path) -> str:
    """Shorten each path in `folder` or beside it to the file's name, which the user knows."""
    slash = re.escape(os.sep)
    return re.sub(rf"{re.escape(str(folder.parent))}(?:{slash}\w+)*{slash}", "", sentence)
