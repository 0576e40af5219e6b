"""The jobs that the page offers, and the options of each."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from anytween import Clip, media
from anytween.api.clip import default_path, start_job
from anytween.api.registry import JOBS
from anytween.engines.loading import BUNDLED, ENGINES
from anytween.errors import OptionStyle, flag_style
from anytween.options import INPUT_OPTIONS, EngineOptions, Option, SaveOptions

# The jobs that the page offers, and the options of each.

Value = str | int | bool


@dataclass(frozen=True)
class Field:
    name: str  # the library's keyword, and the command line's option
    label: str
    jobs: tuple[str, ...]
    value: Value = ""  # at first
    hint: str = ""
    choices: tuple[str, ...] = ()
    implied: bool = False  # `value` is the library's default too, so a command can leave it out


def _build_fields(options: Mapping[str, tuple[Option, Any]], jobs: tuple[str, ...]) -> list[Field]:
    """Make a field for each of the library's options that has a label."""
    return [
        Field(
            name,
            option.label,
            jobs,
            option.prefill if default is None else default,
            option.hint,
            get_args(option.type),
            implied=default is not None and not option.hint,
        )
        for name, (option, default) in options.items()
        if option.label
    ]


_ALL = tuple(JOBS)
_ON_CLIPS = tuple(name for name, job in JOBS.items() if job.inputs)
_DIFFUSION = ENGINES["diffusion"].bundled
_MODEL, _QUALITY, *_OTHERS = _build_fields(EngineOptions.list_options(), _ALL)

OWN = [field for name, job in JOBS.items() for field in _build_fields(job.list_options(), (name,))]
COMMON = [
    replace(_MODEL, jobs=_ON_CLIPS, choices=BUNDLED),
    Field("model", "Diffusion model", ("generate",), _DIFFUSION[0], choices=_DIFFUSION),
    replace(_QUALITY, jobs=_ON_CLIPS),
    Field("suffix", "Format", _ALL, "auto", choices=("auto", *media.SUFFIXES), implied=True),
]
MORE = [
    *_build_fields({name: (option, None) for name, option in INPUT_OPTIONS.items()}, _ALL),
    *_OTHERS,
    *_build_fields(SaveOptions.list_options(), _ALL),
]
FIELDS = OWN + COMMON + MORE


def label_style(job: str | None) -> OptionStyle:
    """Return a style that names options by their labels on the page, where the job has them."""
    labels = {field.name: field.label for field in FIELDS if job in field.jobs}

    def style(keyword: str, value: object) -> str:
        if keyword not in labels:
            return f"the command line's {flag_style(keyword, value)}"
        label = f'"{labels[keyword]}"'
        return label if value is None or value is True else f"{label} {value}"

    return style


def chosen(job: str, values: tuple[Value | None, ...]) -> dict[str, Value]:
    """A job's options, from a value for each of `FIELDS`. Blanks and defaults are left out."""
    options = {}
    for field, given in zip(FIELDS, values, strict=True):
        value = given.strip() if isinstance(given, str) else given
        unsaid = value == "" or (field.implied and value == field.value)
        if job in field.jobs and value is not None and not unsaid:
            options[field.name] = value
    return options


# What the user asked for, as a call to the library and as a command.


@dataclass(frozen=True)
class Upload:
    path: Path  # our copy
    name: str  # of the user's own file


@dataclass(frozen=True)
class JobRequest:
    job: str
    uploads: tuple[Upload, ...]
    options: Mapping[str, Any]  # by the names of the form's fields

    def clip(self) -> Clip:
        keywords = {
            k: v for k, v in self.options.items() if k not in ("suffix", "lossless", "size")
        }
        paths = [upload.path for upload in self.uploads]
        return start_job(JOBS[self.job], paths, keywords, self.options.get("size"))

    def output(self, clip: Clip, folder: Path) -> Path:
        """A path in `folder`, named for the user's file and the job."""
        original = folder / self.uploads[0].name if self.uploads else None
        path = default_path(clip, original, SaveOptions(lossless="lossless" in self.options))
        return folder / path.with_suffix(self.options.get("suffix", path.suffix)).name

    def command(self, output: Path) -> str:
        """For a POSIX shell, in the folder that holds the user's files."""
        words = ["anytween", self.job, *(_operand(upload.name) for upload in self.uploads)]
        for name, value in self.options.items():
            option = f"--{name.replace('_', '-')}"
            if value is True:
                words.append(option)
            elif name != "suffix":
                text = str(value)
                words += [f"{option}={text}"] if text.startswith("-") else [option, text]
        return shlex.join([*words, "-o", _operand(output.name)])


def _operand(name: str) -> str:
    return f"./{name}" if name.startswith("-") else name
