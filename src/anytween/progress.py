"""How work tells the user about itself: notes, warnings and the progress callback."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import ParamSpec, TypeVar

Note = Callable[[str], None]  # takes one sentence for the user
Progress = Callable[[str, int, int], None]  # takes a stage's name, its frames done and its total
# Two special values of the total.
TOTAL_UNKNOWN = 0  # the input does not tell its length
TOTAL_WARNING = -1  # the stage's name is a sentence to show before a long wait

P = ParamSpec("P")
R = TypeVar("R")


class Reporter:
    """Collects the notes of one call, and forwards its progress to the caller's function."""

    def __init__(self, progress: Progress | None = None):
        self._callback = progress
        self.notes: dict[str, None] = {}  # an ordered set, since an input may be read many times

    def note(self, sentence: str) -> None:
        """Keep a sentence for the result."""
        self.notes[sentence] = None

    def warn(self, sentence: str) -> None:
        """Show a sentence now, before a long wait. With no callback it becomes a note."""
        if self._callback:
            self._callback(sentence, 0, TOTAL_WARNING)
        else:
            self.note(sentence)

    def progress(self, stage: str, done: int, total: int) -> None:
        """Report that `done` of a stage's `total` frames are finished."""
        if self._callback:
            self._callback(stage, done, total)


def pass_progress_errors(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function so that an exception from its `progress` callback propagates unchanged.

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

        class ProgressCallbackError(BaseException):
            """One class for each call, so that a nested call lets an outer one's pass."""

        def report(stage: str, done: int, total: int) -> None:
            try:
                progress(stage, done, total)
            except Exception as error:
                raise ProgressCallbackError(error) from None

        bound.arguments["progress"] = report
        try:
            return function(*bound.args, **bound.kwargs)
        except ProgressCallbackError as carrier:
            (original,) = carrier.args
        raise original  # outside the handler, so that its context stays its own

    return call
