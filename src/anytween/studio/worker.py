"""The studio's slow work, probing an upload and running a job, and the processes that it runs in.

Each piece of work gets a process of its own, so that cancelling is a kill and frees all its memory.
The process sends its whole `WorkerState` down a pipe at every change. It writes in a temporary
folder that goes when it ends, and moves each file out once it is whole. Nothing here imports
Gradio, which would add seconds to every start.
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

import cv2

import anytween
from anytween.errors import AnytweenError, as_memory_error, use_option_style
from anytween.progress import TOTAL_WARNING, Progress
from anytween.studio.form import JobRequest, Upload, label_style
from anytween.studio.preview import Preview, make_preview
from anytween.timeline import format_frames

# Takes the folder for its finished files, and yields a fuller `ClipInfo` as it learns more.
Work = Callable[[Path, Progress], Iterator["ClipInfo"]]

UPDATE_SECONDS = 0.2  # between updates of the page
_TEMP_DIR = "unfinished"
_CRASH_MESSAGE = "the work stopped without a reason; if memory ran out, choose a smaller size"


@dataclass(frozen=True)
class ClipInfo:
    """What the page shows of one clip."""

    name: str
    facts: tuple[str, ...] = ()  # short labels, such as "24 fps"
    notes: tuple[str, ...] = ()  # sentences
    preview: Preview | None = None
    download: Path | None = None
    command: str = ""


@dataclass(frozen=True)
class WorkerState:
    """How far a piece of work has got, and what it has found."""

    clip_info: ClipInfo | None = None
    stage: str = "Starting"
    done: int = 0
    total: int = 0
    warnings: tuple[str, ...] = ()
    running: bool = True
    cancelled: bool = False
    error: str = ""


def probe_upload(upload: Upload, folder: Path, progress: Progress) -> Iterator[ClipInfo]:
    """Yield an upload's preview, and then what `inspect` finds in it."""
    clip_info = ClipInfo(upload.name, preview=_write_preview(upload.path, folder, progress))
    yield clip_info
    report = anytween.open(upload.path).inspect(progress)
    facts = [f"{report['width']}x{report['height']}", _format_count(report["frames"])]
    if report["rate"]:
        facts += _format_timing(Fraction(report["rate"]), report["duration"])
    if not report["steady"]:
        facts.append("varying rate")
    facts.append(report.get("codec") or report["container"])
    facts.append(f"{report['depth']}-bit {report['colour']}")
    facts += dict.fromkeys(track["kind"] for track in report["tracks"])  # each kind once
    yield replace(clip_info, facts=tuple(facts), notes=(*_format_faults(report), *report["notes"]))


def run_job(request: JobRequest, folder: Path, progress: Progress) -> Iterator[ClipInfo]:
    """Yield a job's equivalent command, then its result to download, and then its preview."""
    with use_option_style(label_style(request.job)), as_memory_error():
        clip = request.build_clip()
        output = request.choose_output(clip, Path(tempfile.gettempdir()))
        clip_info = ClipInfo(output.name, command=request.format_command(output))
        yield clip_info
        result = clip.save(output, progress=progress, **request.save_keywords)
        path = output.rename(folder / output.name)
        counts = f"{_format_count(result.frames)}, {result.made:,} new"
        timing = _format_timing(result.rate, result.duration) if result.clocked else []
        facts = "{}x{}".format(*result.size), counts, *timing
        clip_info = replace(clip_info, facts=facts, notes=tuple(result.notes), download=path)
        yield clip_info
        yield replace(clip_info, preview=_write_preview(path, folder, progress))


def _write_preview(path: Path, folder: Path, progress: Progress) -> Preview:
    """Make a file's preview. If that is a copy, move it into `folder`."""
    copy = Path(tempfile.gettempdir(), "preview.mp4")
    preview = make_preview(path, copy, progress)
    if preview.path == path:
        return preview
    return replace(preview, path=copy.rename(folder / copy.name))


def _format_faults(report: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each kind of fault in a report of `inspect`."""
    faults = {
        "Cuts at": report["cuts"],
        "Stalls at": report["stalls"],
        "Frames dropped after": [gap["after"] for gap in report["dropped"]],
        "Damage at": [entry["frame"] for entry in report["damaged"]],
    }
    sentences = [f"{kind} {format_frames(frames)}." for kind, frames in faults.items() if frames]
    return sentences or ["No cuts, stalls, dropped or damaged frames."]


def _format_count(frames: int) -> str:
    return "1 frame" if frames == 1 else f"{frames:,} frames"


def _format_timing(rate: Fraction, seconds: float) -> list[str]:
    return [f"{float(rate):.5g} fps", f"{seconds:.2f} s"]


class WorkerProcess:
    """Starts one piece of work in a new process, with a folder of its own under `scratch`."""

    def __init__(self, work: Work, scratch: Path):
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        (self.folder / _TEMP_DIR).mkdir()
        self._cancelled = False
        context = multiprocessing.get_context("spawn")
        self._pipe, child_pipe = context.Pipe(duplex=False)
        arguments = work, self.folder, child_pipe
        self._process = context.Process(target=_run_in_child, args=arguments, daemon=True)
        self._process.start()
        child_pipe.close()

    def watch(self) -> Iterator[WorkerState]:
        """Yield the latest state every `UPDATE_SECONDS`. The last one is not `running`."""
        state = WorkerState()
        with self._pipe as pipe:
            try:
                while state.running:
                    yield state
                    deadline = time.monotonic() + UPDATE_SECONDS
                    while state.running and (wait := deadline - time.monotonic()) > 0:
                        if pipe.poll(wait):
                            state = pipe.recv()
            except (EOFError, OSError):
                error = "" if self._cancelled else _CRASH_MESSAGE
                state = replace(state, running=False, cancelled=self._cancelled, error=error)
            finally:
                self._kill()
        yield state

    def cancel(self) -> None:
        """Stop the work at once, and remove its unfinished files."""
        self._cancelled = True
        self._kill()

    def discard(self) -> None:
        """Cancel, and remove the finished files too."""
        self.cancel()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _kill(self) -> None:
        self._process.kill()
        self._process.join()
        shutil.rmtree(self.folder / _TEMP_DIR, ignore_errors=True)


def _run_in_child(work: Work, folder: Path, pipe: Connection) -> None:
    """Do the work, sending each new state. An error that the user can put right ends up in it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the server's to handle
    cv2.setNumThreads(1)  # the motion engine has a worker on every core
    tempfile.tempdir = str(folder / _TEMP_DIR)
    state = WorkerState()

    def progress(stage: str, done: int, total: int) -> None:
        nonlocal state
        if total == TOTAL_WARNING:
            state = replace(state, warnings=(*state.warnings, stage))
        else:
            state = replace(state, stage=stage, done=done, total=total)
        pipe.send(state)

    try:
        with use_option_style(label_style(None)), as_memory_error():
            for clip_info in work(folder, progress):
                notes = tuple(_strip_folders(note, folder.parent) for note in clip_info.notes)
                state = replace(state, clip_info=replace(clip_info, notes=notes))
                pipe.send(state)
    except (AnytweenError, OSError) as error:
        state = replace(state, error=_strip_folders(str(error), folder.parent))
    pipe.send(replace(state, running=False))


def _strip_folders(sentence: str, scratch: Path) -> str:
    """Shorten each path under `scratch` to the file's name, which is all that the user knows."""
    slash = re.escape(os.sep)
    return re.sub(rf"{re.escape(str(scratch))}(?:{slash}\w+)*{slash}", "", sentence)


@dataclass
class Session:
    """One browser tab's uploads and workers, each under the title of its panel on the page."""

    scratch: Path
    uploads: dict[str, Upload] = field(default_factory=dict)
    workers: dict[str, WorkerProcess] = field(default_factory=dict)

    def start(self, panel: str, work: Work) -> Iterator[WorkerState]:
        """Replace a panel's work, and return its states. They cease if it is replaced in turn."""
        self.clear(panel)
        self.workers[panel] = worker = WorkerProcess(work, self.scratch)
        return (state for state in worker.watch() if self.workers.get(panel) is worker)

    def clear(self, panel: str) -> None:
        """Stop a panel's work, and remove its files."""
        if worker := self.workers.pop(panel, None):
            worker.discard()

    def cancel(self, *panels: str) -> None:
        """Stop these panels' work, and keep what is finished."""
        for worker in filter(None, map(self.workers.get, panels)):
            worker.cancel()
