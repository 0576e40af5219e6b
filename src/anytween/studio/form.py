"""The studio's form: its fields, and a filled-in form as a library call and as a shell command.

The fields are built from the job registry and the options' declarations: any option that has a
label appears on the page. Nothing here imports Gradio, since the worker processes use it too.
"""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from anytween import Clip, media
from anytween.api.create import start_job
from anytween.api.registry import JOBS
from anytween.api.save import choose_default_path
from anytween.engines.loading import BUNDLED, ENGINES
from anytween.errors import OptionStyle, flag_style
from anytween.options import AUTO_MODEL, INPUT_OPTIONS, EngineOptions, Option, SaveOptions

FieldValue = str | int | bool

_ALL_JOBS = tuple(JOBS)
_INPUT_JOBS = tuple(name for name, job in JOBS.items() if job.inputs)
_DIFFUSION_MODELS = ENGINES["diffusion"].bundled


@dataclass(frozen=True)
class FormField:
    """One control on the page. Its choices, or else the type of `initial`, decide the widget."""

    keyword: str  # the library's, except for "suffix", which only names the output
    label: str
    jobs: tuple[str, ...]  # that show it
    initial: FieldValue = ""
    placeholder: str = ""
    choices: tuple[str, ...] = ()
    omit_initial: bool = False  # `initial` is the default, and not worth spelling out in a command


def _build_fields(
    options: Mapping[str, tuple[Option, Any]], jobs: tuple[str, ...]
) -> dict[str, FormField]:
    """Make a field for each option that has a label, from a result of `list_options`."""
    return {
        keyword: FormField(
            keyword,
            option.label,
            jobs,
            initial=option.prefill if default is None else default,
            placeholder=option.hint,
            choices=get_args(option.type),
            omit_initial=default is not None and not option.hint,
        )
        for keyword, (option, default) in options.items()
        if option.label
    }


_shared = _build_fields(
    {keyword: (option, None) for keyword, option in INPUT_OPTIONS.items()}
    | EngineOptions.list_options()
    | SaveOptions.list_options(),
    _ALL_JOBS,
)
# The form's three groups, from top to bottom. The last is folded away under "More options".
JOB_FIELDS = [
    field for name, job in JOBS.items() for field in _build_fields(job.options, (name,)).values()
]
MAIN_FIELDS = [
    replace(_shared.pop("model"), jobs=_INPUT_JOBS, choices=(AUTO_MODEL, *BUNDLED)),
    FormField(
        "model", "Diffusion model", ("generate",), _DIFFUSION_MODELS[0], choices=_DIFFUSION_MODELS
    ),
    replace(_shared.pop("quality"), jobs=_INPUT_JOBS),
    FormField(
        "suffix", "Format", _ALL_JOBS, "auto", choices=("auto", *media.SUFFIXES), omit_initial=True
    ),
]
MORE_FIELDS = list(_shared.values())
FIELDS = JOB_FIELDS + MAIN_FIELDS + MORE_FIELDS


def read_form(job: str, values: tuple[FieldValue | None, ...]) -> dict[str, FieldValue]:
    """Return a job's options, given a value for each of `FIELDS`, without blanks and defaults."""
    options = {}
    for field, raw in zip(FIELDS, values, strict=True):
        value = raw.strip() if isinstance(raw, str) else raw
        is_omitted = value == "" or (field.omit_initial and value == field.initial)
        if job in field.jobs and value is not None and not is_omitted:
            options[field.keyword] = value
    return options


def label_style(job: str | None) -> OptionStyle:
    """Return a style for `format_option` that names an option by its label on this job's form.

    An option that the form lacks is named by its flag, as one that needs the command line.
    """
    labels = {field.keyword: field.label for field in FIELDS if job in field.jobs}

    def style(keyword: str, value: object) -> str:
        if keyword not in labels:
            return f"the command line's {flag_style(keyword, value)}"
        label = f'"{labels[keyword]}"'
        return label if value is None or value is True else f"{label} {value}"

    return style


@dataclass(frozen=True)
class Upload:
    """A file that was dropped on the page."""

    path: Path  # the server's copy
    name: str  # of the user's own file


@dataclass(frozen=True)
class JobRequest:
    """A filled-in form: the job, its inputs, and its options as `read_form` returns them."""

    job: str
    uploads: tuple[Upload, ...]
    options: Mapping[str, Any]

    @property
    def save_keywords(self) -> dict[str, Any]:
        """The options that go to `Clip.save` and not to the job."""
        return {k: v for k, v in self.options.items() if k in SaveOptions.list_options()}

    def build_clip(self) -> Clip:
        """Open the uploads and put the job on them. No frame is made yet."""
        others = "suffix", "size", *self.save_keywords
        keywords = {k: v for k, v in self.options.items() if k not in others}
        paths = [upload.path for upload in self.uploads]
        return start_job(JOBS[self.job], paths, keywords, self.options.get("size"))

    def choose_output(self, clip: Clip, folder: Path) -> Path:
        """Return a path in `folder`, named for the user's file and the job."""
        original = folder / self.uploads[0].name if self.uploads else None
        path = choose_default_path(clip, original, SaveOptions(**self.save_keywords))
        return folder / path.with_suffix(self.options.get("suffix", path.suffix)).name

    def format_command(self, output: Path) -> str:
        """Return the same job as a POSIX shell command, for the folder of the user's files."""
        words = ["anytween", self.job, *(_escape_dash(upload.name) for upload in self.uploads)]
        for keyword, value in self.options.items():
            flag, text = flag_style(keyword, None), str(value)
            if value is True:
                words.append(flag)
            elif keyword != "suffix":
                words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
        return shlex.join([*words, "-o", _escape_dash(output.name)])


def _escape_dash(name: str) -> str:
    """Keep a file's name from being read as a flag."""
    return f"./{name}" if name.startswith("-") else name
