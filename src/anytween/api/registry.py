"""The registry of jobs, from which the command line and the studio build their interfaces.

A job is declared once, by putting `@register_job` on its public function. Its name, summary
and defaults come from the function, and the decorator adds what only a front end needs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import getdoc
from typing import Any, TypeVar

from anytween.options import DeclaredOptions, Option, pair_with_defaults

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Job:
    """A job as the front ends see it."""

    function: Callable[..., Any]  # takes `inputs` clips and then keywords, and returns a clip
    inputs: int
    options: DeclaredOptions  # the job's own
    examples: tuple[str, ...]  # command lines for --help, without the command's name
    summary: str  # the first line of the function's docstring


JOBS: dict[str, Job] = {}  # filled when `clip.py` and `create.py` are imported


def register_job(
    *examples: str, options: Mapping[str, Option], inputs: int = 1
) -> Callable[[Function], Function]:
    """Return a decorator that adds a function to `JOBS` and leaves it unchanged."""

    def register(function: Function) -> Function:
        declared = pair_with_defaults(function, options)
        summary = (getdoc(function) or "").partition("\n")[0]
        JOBS[function.__name__] = Job(function, inputs, declared, examples, summary)
        return function

    return register
