"""The two things that take time: looking at a clip, and making one.

Each yields a fuller card as it learns more. Files are written in the temporary folder, and move to
`folder` when they are whole.
"""

import multiprocessing
import os
import re
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import anytween
from anytween.errors import AnytweenError, as_memory_error, use_option_style
from anytween.progress import WARNING, Progress
from anytween.studio.form import JobRequest, Upload, label_style
from anytween.studio.preview import Preview, preview
from anytween.timeline import format_frames

# The two things that take time: looking at a clip, and making one.
#
# Each yields a fuller card as it learns more. Files are written in the temporary folder, and move to
# `folder` when they are whole.


@dataclass(frozen=True)
class ClipInfo:
    """What the page says about one clip."""

    name: str
    facts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    preview: Preview | None = None
    download: Path | None = None
    command: str = ""


def probe_upload(upload: Upload, folder: Path, progress: Progress) -> Iterator[ClipInfo]:
    card = ClipInfo(upload.name, preview=_preview(upload.path, folder, progress))
    yield card
    found = anytween.open(upload.path).inspect(progress)
    pace = _pace(Fraction(found["rate"]), found["duration"]) if found["rate"] else []
    facts = [f"{found['width']}x{found['height']}", _frames(found["frames"]), *pace]
    facts += [] if found["steady"] else ["varying rate"]
    facts += [found.get("codec") or found["container"], f"{found['depth']}-bit {found['colour']}"]
    facts += dict.fromkeys(track["kind"] for track in found["tracks"])
    yield replace(card, facts=tuple(facts), notes=(*_faults(found), *found["notes"]))


def run_job(order: JobRequest, folder: Path, progress: Progress) -> Iterator[ClipInfo]:
    with use_option_style(label_style(order.job)):
        clip = order.clip()
        output = order.output(clip, Path(tempfile.gettempdir()))
        card = ClipInfo(output.name, command=order.command(output))
        yield card
        result = clip.save(output, lossless="lossless" in order.options, progress=progress)
        path = output.rename(folder / output.name)
        facts = ["{}x{}".format(*result.size), f"{_frames(result.frames)}, {result.made:,} new"]
        facts += _pace(result.rate, result.duration) if result.clocked else []
        card = replace(card, facts=tuple(facts), notes=tuple(result.notes), download=path)
        yield card
        yield replace(card, preview=_preview(path, folder, progress))


def _preview(path: Path, folder: Path, progress: Progress) -> Preview:
    spare = Path(tempfile.gettempdir(), "preview.mp4")
    shown = preview(path, spare, progress)
    return replace(shown, path=spare.rename(folder / spare.name)) if shown.path == spare else shown


def _faults(found: Mapping[str, Any]) -> list[str]:
    faults = {
        "Cuts at": found["cuts"],
        "Stalls at": found["stalls"],
        "Frames dropped after": [gap["after"] for gap in found["dropped"]],
        "Damage at": [entry["frame"] for entry in found["damaged"]],
    }
    sentences = [f"{kind} {format_frames(frames)}." for kind, frames in faults.items() if frames]
    return sentences or ["No cuts, stalls, dropped or damaged frames."]


def _frames(count: int) -> str:
    return "1 frame" if count == 1 else f"{count:,} frames"


def _pace(rate: Fraction, seconds: float) -> list[str]:
    return [f"{float(rate):.5g} fps", f"{seconds:.2f} s"]


# Work in a process of its own, which can be stopped at any moment and then holds no memory.

Work = Callable[[Path, Progress], Iterator[ClipInfo]]  # takes the folder for its files

PAUSE = 0.2  # seconds between reports
_UNFINISHED = "unfinished"
_DIED = "the work stopped without a reason; if memory ran out, choose a smaller size"


@dataclass(frozen=True)
class WorkerState:
    card: ClipInfo | None = None
    stage: str = "Starting"
    done: int = 0
    total: int = 0
    warnings: tuple[str, ...] = ()
    running: bool = True
    cancelled: bool = False
    error: str = ""


class WorkerProcess:
    def __init__(self, work: Work, scratch: Path):
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        (self.folder / _UNFINISHED).mkdir()
        self._cancelled = False
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe(duplex=False)
        self._process = context.Process(target=_run, args=(work, self.folder, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def watch(self) -> Iterator[WorkerState]:
        """The state, a few times a second. The last one is not `running`."""
        state = WorkerState()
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
    state = WorkerState()

    def progress(stage: str, done: int, total: int) -> None:
        nonlocal state
        if total == WARNING:
            state = replace(state, warnings=(*state.warnings, stage))
        else:
            state = replace(state, stage=stage, done=done, total=total)
        pipe.send(state)

    try:
        with use_option_style(label_style(None)), as_memory_error():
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


# What one browser tab has uploaded and started.


@dataclass
class Session:
    scratch: Path
    uploads: dict[str, Upload] = field(default_factory=dict)  # both by the place on the page
    tasks: dict[str, WorkerProcess] = field(default_factory=dict)

    def start(self, place: str, work: Work) -> Iterator[WorkerState]:
        """Replace what is at `place`. The states end early if this work is replaced in its turn."""
        self.clear(place)
        self.tasks[place] = task = WorkerProcess(work, self.scratch)
        return (state for state in task.watch() if self.tasks.get(place) is task)

    def clear(self, place: str) -> None:
        if task := self.tasks.pop(place, None):
            task.discard()

    def cancel(self, *places: str) -> None:
        for task in filter(None, map(self.tasks.get, places)):
            task.cancel()
