"""The studio's uploads, jobs and results, which belong to the server and not to any page."""

import os
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

from anytween.errors import InputError
from anytween.studio.request import InputFile, JobRequest
from anytween.studio.work import ClipInfo, probe_upload, run_job
from anytween.studio.worker import TaskProcess

MAX_PROBES = 2  # uploads that are described at once; jobs take every core, and so run in turn
# A terminal obeys a control character in a pasted command, even between quotes.
_UNSAFE_IN_NAME = re.compile(r"[\x00-\x1f\x7f/]" + (r'|[\\<>:"|?*]' if os.name == "nt" else ""))


@dataclass(frozen=True)
class Task:
    """An upload or a job, with the worker that holds its state and its clips."""

    number: int
    title: str  # the upload's name, or the job's
    worker: TaskProcess
    upload: InputFile | None = None
    inputs: tuple[str, ...] = ()  # a job's, by their ids
    is_preview: bool = False
    request: JobRequest | None = None

    @property
    def clips(self) -> dict[str, ClipInfo]:
        """Its clips by their ids: a job's samples once they are written, or the upload."""
        clips = self.worker.state.clips or ((ClipInfo(self.upload),) if self.upload else ())
        return {f"{self.number}-{sample}": clip for sample, clip in enumerate(clips)}

    @property
    def is_void(self) -> bool:
        """Whether it is a job that failed or was cancelled before it had made anything."""
        return self.worker.state.is_over and not self.clips


class Workspace:
    """The tasks, oldest first, each with a folder of its own under `folder`."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.tasks: dict[int, Task] = {}
        self._numbers = count(1)
        self._jobs, self._probes = ThreadPoolExecutor(1), ThreadPoolExecutor(MAX_PROBES)

    def get_clip(self, clip_id: str) -> ClipInfo:
        """Return a clip by its id. Raise InputError if there is none."""
        for task in [*self.tasks.values()]:
            if clip := task.clips.get(clip_id):
                return clip
        raise InputError("that clip is no longer in the list")

    @contextmanager
    def receive_upload(self, name: str) -> Iterator[tuple[int, Path]]:
        """Yield a new task's number and the path for its file, which is probed once it is there."""
        name = _UNSAFE_IN_NAME.sub("_", name)
        name = name if name.strip(".") else "upload"
        number, folder = self._make_folder()
        upload = InputFile(folder / "upload" / name, name, number=number)
        try:
            upload.path.parent.mkdir()
            yield number, upload.path
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        self.tasks[number] = task = Task(number, name, TaskProcess(folder), upload)
        self._probes.submit(task.worker.run, partial(probe_upload, upload))

    def start_job(
        self, job: str, inputs: tuple[str, ...], options: dict[str, object], is_preview: bool
    ) -> int:
        """Queue a job on some clips, and return its number. Void jobs leave the list.

        If the same job has not made its result yet, as after a double click, that one stands.
        """
        request = JobRequest(job, tuple(self.get_clip(each).file for each in inputs), options)
        for old in [*self.tasks.values()]:
            if old.is_void:
                self.remove(old.number)
            elif (old.request, old.is_preview) == (request, is_preview) and not old.clips:
                return old.number
        number, folder = self._make_folder()
        worker = TaskProcess(folder, job)
        self.tasks[number] = Task(number, job, worker, None, inputs, is_preview, request)
        self._jobs.submit(
            lambda: worker.run(partial(run_job, request, self._list_names(), is_preview))
        )
        return number

    def remove(self, number: int) -> None:
        """Stop a task, and delete its folder. Raise InputError if another task takes its clips."""
        if task := self.tasks.get(number):
            others = (other for other in [*self.tasks.values()] if not other.is_void)
            if any(task.clips.keys() & other.inputs for other in others):
                raise InputError("remove what was made from this clip first")
            task.worker.cancel()
            self.tasks.pop(number, None)
            shutil.rmtree(task.worker.folder, ignore_errors=True)

    def close(self) -> None:
        """Stop all work. The newest goes first, so that no job starts as another ends."""
        for task in reversed([*self.tasks.values()]):
            task.worker.cancel()
        self._jobs.shutdown()
        self._probes.shutdown()

    def _make_folder(self) -> tuple[int, Path]:
        number = next(self._numbers)
        (folder := self.folder / str(number)).mkdir()
        return number, folder

    def _list_names(self) -> set[str]:
        """Return the names that a new output must not have: the clips', and their commands'."""
        files = [clip.file for task in [*self.tasks.values()] for clip in task.clips.values()]
        return {file.name for file in files} | {file.step.output for file in files if file.step}
