"""A filled-in form as a library call, and as the shell commands that lead to the same result."""

import os
import shlex
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from anytween import Clip
from anytween.api.create import start_job
from anytween.api.registry import JOBS
from anytween.api.save import choose_default_path
from anytween.engines.loading import resolve_model
from anytween.errors import flag_style
from anytween.files import get_suffix
from anytween.options import PART_OPTIONS, EngineOptions, SaveOptions


@dataclass(frozen=True)
class InputFile:
    """A file that a job can take: an upload, or the result of an earlier job."""

    path: Path  # in the server's folder
    name: str  # by which the user knows it
    step: "Step | None" = None  # which made it
    number: int = 0  # an upload's, which rises with each


@dataclass(frozen=True)
class JobRequest:
    """A filled-in form: the job, its inputs, and its options as `read_form` returns them."""

    job: str
    inputs: tuple[InputFile, ...]
    options: Mapping[str, Any]

    @property
    def save_keywords(self) -> dict[str, Any]:
        """The options that go to `Clip.save` and not to the job."""
        return {k: v for k, v in self.options.items() if k in SaveOptions.list_options()}

    def build_clip(self) -> Clip:
        """Open the inputs and put the job on them. No frame is made yet."""
        reading = {k: v for k, v in self.options.items() if k in ("size", *PART_OPTIONS)}
        others = "suffix", *reading, *self.save_keywords
        keywords = {k: v for k, v in self.options.items() if k not in others}
        return start_job(JOBS[self.job], [file.path for file in self.inputs], keywords, **reading)

    def choose_name(self, clip: Clip, taken: Collection[str]) -> str:
        """Return a name for the output that is not `taken`, after the input's and the job."""
        original = self.inputs[0].path.parent / self.inputs[0].name if self.inputs else None
        path = choose_default_path(clip, original, SaveOptions(**self.save_keywords))
        suffix = get_suffix(path)
        return make_unique(
            path.name.removesuffix(suffix) + self.options.get("suffix", suffix), taken
        )


@dataclass(frozen=True)
class Step:
    """One command of a chain: a job, and the name that it was given to write."""

    request: JobRequest
    output: str

    def iter_chain(self) -> Iterator["Step"]:
        """Yield the steps that made its inputs, and then itself. A shared one comes twice."""
        for file in self.request.inputs:
            if file.step:
                yield from file.step.iter_chain()
        yield self

    def list_uploads(self) -> list[InputFile]:
        """Return the uploads that its chain starts from, each once, the earliest first."""
        files = (file for step in self.iter_chain() for file in step.request.inputs)
        uploads = {file.path: file for file in files if not file.step}
        return sorted(uploads.values(), key=lambda file: file.number)


def format_chain(last: Step, program: list[str]) -> tuple[str, list[str]]:
    """Return a POSIX shell command that makes a step's output from the uploads, and notes on it.

    It is for a folder that holds the uploads, so those of one name must be renamed.
    """
    steps = {step.output: step for step in last.iter_chain()}.values()
    names = {file.path: file.name for step in steps for file in step.request.inputs if file.step}
    outputs, notes = {step.output for step in steps}, []
    for file in last.list_uploads():
        name = names[file.path] = make_unique(file.name, {*names.values(), *outputs})
        if name != file.name:
            notes.append(f"Two files are called {file.name}: save the later upload as {name}.")
    lines = (shlex.join([*program, *_list_arguments(step, names)]) for step in steps)
    return " &&\n".join(lines), notes


def _list_arguments(step: Step, names: Mapping[Path, str]) -> list[str]:
    """Return the words of a step's command that follow the program's name."""
    request = step.request
    words = [request.job, *(_escape_dash(names[file.path]) for file in request.inputs)]
    for keyword, value in request.options.items():
        if keyword == "model":  # a folder may have been named from where the studio was started
            value = resolve_model(EngineOptions(value)).model
        flag, text = flag_style(keyword, None), str(value)
        if value is True:
            words.append(flag)
        elif keyword != "suffix":
            words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return [*words, "-o", _escape_dash(step.output)]


def find_program() -> list[str]:
    """Return the words that start this installation of anytween in the user's shell."""
    own, on_path = (
        shutil.which("anytween", path=Path(sys.executable).parent),
        shutil.which("anytween"),
    )
    if own is None:
        return [sys.executable, "-m", "anytween"]
    return ["anytween"] if on_path and os.path.realpath(on_path) == os.path.realpath(own) else [own]


def make_unique(name: str, taken: Collection[str]) -> str:
    """Return a file's name, with "-2" or a higher number after its stem if it is `taken`."""
    suffix = get_suffix(Path(name))
    numbered = (f"{name.removesuffix(suffix)}-{number}{suffix}" for number in count(2))
    return name if name not in taken else next(each for each in numbered if each not in taken)


def _escape_dash(name: str) -> str:
    """Keep a file's name from being read as a flag."""
    return f"./{name}" if name.startswith("-") else name
