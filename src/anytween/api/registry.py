"""The registry of jobs, from which the command line and the studio build their interfaces.

A job is declared once, by putting `@register_job` on its function in `clip.py`. Its name, summary
and defaults come from the function, and the decorator adds what only a front end needs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import getdoc, signature
from typing import Any, TypeVar

from anytween.options import Option

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Job:
    """A job as the front ends see it."""

    function: Callable[..., Any]  # takes `inputs` clips and then keywords, and returns a clip
    inputs: int
    options: Mapping[str, Option]  # the job's own, by keyword
    examples: tuple[str, ...]  # command lines for --help, without the command's name

    @property
    def summary(self) -> str:
        """The first line of the function's docstring."""
        return (getdoc(self.function) or "").partition("\n")[0]

    def list_options(self) -> dict[str, tuple[Option, Any]]:
        """Map each of the job's own keywords to its `Option` and its default."""
        parameters = signature(self.function).parameters
        return {name: (option, parameters[name].default) for name, option in self.options.items()}


JOBS: dict[str, Job] = {}  # filled when `clip.py` is imported


def register_job(
    *examples: str, inputs: int = 1, **options: Option
) -> Callable[[Function], Function]:
    """Return a decorator that adds a function to `JOBS` and leaves it unchanged."""

    def register(function: Function) -> Function:
        JOBS[function.__name__] = Job(function, inputs, options, examples)
        return function

    return register
