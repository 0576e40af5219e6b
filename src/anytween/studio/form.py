"""The studio's form: each job's fields, reading them, and naming them in messages.

The fields are built from the job registry and the options' declarations: any option that has a
label appears on the page.
"""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, get_args

from anytween import media
from anytween.api import create  # noqa: F401 (importing it registers the jobs)
from anytween.api.registry import JOBS, Job
from anytween.engines.loading import BUNDLED, ENGINES
from anytween.errors import OptionError, OptionStyle, flag_style
from anytween.options import (
    AUTO_MODEL,
    INPUT_OPTIONS,
    PART_OPTIONS,
    SAMPLER_NAMES,
    DeclaredOptions,
    EngineOptions,
    SaveOptions,
)

FieldValue = str | int | float | bool
Section = Literal["part", "job", "main", "more"]  # of the form, from top to bottom

_FOLDED_JOB_OPTIONS = "cuts", "repeats", "looping"
_FILE_SUFFIXES = tuple(suffix for suffix in media.SUFFIXES if suffix != ".zarr")  # not a folder


@dataclass(frozen=True)
class FormField:
    """One control on the page. Left blank, or at its first choice, it gives no option."""

    keyword: str  # the library's, except for "suffix", which only names the output
    label: str
    section: Section
    help: str = ""
    kind: Literal["text", "int", "float", "switch", "choice"] = "text"
    placeholder: str = ""
    choices: tuple[str, ...] = ()  # for text, these are only suggestions
    fallback: str = ""  # is given in place of a blank, where the library's default will not do


def _build_fields(options: DeclaredOptions, section: Section) -> dict[str, FormField]:
    """Make a field for each option that has a label."""
    fields = {}
    for keyword, (option, default) in options.items():
        placeholder = option.hint or ("" if default is None else str(default))
        field = FormField(keyword, option.label, section, option.help, placeholder=placeholder)
        if choices := get_args(option.type):
            others = (choice for choice in choices if choice != default)
            field = replace(field, kind="choice", choices=(default, *others))
        elif option.metavar is None:
            field = replace(field, kind="switch")
        elif option.type in (int, float):
            field = replace(field, kind=option.type.__name__)
        if option.label:
            fields[keyword] = field
    return fields


def _build_form(job: Job) -> dict[str, FormField]:
    """Return a job's fields by their keywords, in the order of the page."""
    part = {name: (option, None) for name, option in PART_OPTIONS.items() if job.inputs == 1}
    shared: DeclaredOptions = {name: (option, None) for name, option in INPUT_OPTIONS.items()}
    shared |= EngineOptions.list_options() | SaveOptions.list_options()
    fields = _build_fields(part, "part") | _build_fields(job.options, "job")
    fields |= _build_fields(shared, "more")

    def change(keyword: str, **changes: object) -> None:
        fields[keyword] = replace(fields.pop(keyword), **changes)  # type: ignore[arg-type]

    for keyword in [keyword for keyword in _FOLDED_JOB_OPTIONS if keyword in fields]:
        change(keyword, section="more")
    change("sampler", kind="choice", choices=("auto", *SAMPLER_NAMES))
    change("model", section="main", choices=(AUTO_MODEL, *BUNDLED))
    change("quality", section="main")
    if not job.inputs:
        models = ENGINES["diffusion"].bundled
        change("model", choices=models, placeholder=models[0], fallback=models[0], help="")
        change("prompt", section="job", placeholder="")
        change(
            "size", placeholder="the model's own", help="WIDTHxHEIGHT, if the model has a choice."
        )
        del fields["quality"]
    suffixes = "auto", *_FILE_SUFFIXES
    fields["suffix"] = FormField("suffix", "Format", "main", kind="choice", choices=suffixes)
    return fields


FORMS = {name: _build_form(job) for name, job in JOBS.items()}


def read_form(job: str, values: Mapping[str, object]) -> dict[str, FieldValue]:
    """Return a job's options, given its fields' text, without blanks and first choices.

    Raises OptionError for what is not a number or a choice, where the field needs one.
    """
    options: dict[str, FieldValue] = {}
    for keyword, field in FORMS[job].items():
        text = str(values.get(keyword) or "").strip() or field.fallback
        if not text or (field.kind == "choice" and text == field.choices[0]):
            continue
        if field.kind == "choice" and text not in field.choices:
            raise OptionError(f'"{field.label}" takes one of {", ".join(field.choices)}')
        try:
            parse = {"int": int, "float": float, "switch": bool}.get(field.kind, str)
            options[keyword] = parse(text)
        except ValueError:
            number = "a whole number" if field.kind == "int" else "a number"
            raise OptionError(f'"{field.label}" takes {number}, not {reprlib.repr(text)}') from None
    return options


def label_style(job: str | None) -> OptionStyle:
    """Return a style for `format_option` that names an option by its label on this job's form.

    An option of another job is named with that job. One that no form has needs the command line.
    """

    def style(keyword: str, value: object) -> str:
        owner = next((name for name in (job, *FORMS) if name and keyword in FORMS[name]), None)
        if owner is None:
            flag = f"the command line's {flag_style(keyword, value)}"
            return "the viewer" if keyword == "report" else flag
        label = f'"{FORMS[owner][keyword].label}"'
        label = label if job in (owner, None) else f"{owner}'s {label}"
        return label if value is None or value is True else f"{label} {value}"

    return style


def find_field(job: str, message: str) -> str:
    """Return the keyword of the first of a job's fields that a message names, or "" if none."""
    places = {name: message.find(f'"{field.label}"') for name, field in FORMS[job].items()}
    return min((name for name in places if places[name] >= 0), key=places.__getitem__, default="")
