"""Letting an exception from the caller's progress function reach the caller unchanged."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def pass_progress_errors(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a public function that has a `progress` parameter.

    Progress is reported from inside the code that reads and writes files, which would take an
    OSError for a fault of the file, and from a batch, which would record any exception as its
    input's. So the exception travels out as a BaseException, which they only tidy up after.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            bound = signature(function).bind(*args, **kwargs)
        except TypeError:
            return function(*args, **kwargs)  # which says what is wrong with its arguments
        if (progress := bound.arguments.get("progress")) is None:
            return function(*args, **kwargs)

        class Carrier(BaseException):
            """One class for each call, so that a nested call lets an outer one's pass."""

        def report(stage: str, done: int, total: int) -> None:
            try:
                progress(stage, done, total)
            except Exception as error:
                raise Carrier(error) from None

        bound.arguments["progress"] = report
        try:
            return function(*bound.args, **bound.kwargs)
        except Carrier as carrier:
            (original,) = carrier.args
        raise original  # outside the handler, so that its context stays its own

    return call
