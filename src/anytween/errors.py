"""The errors that anytween raises, and how their messages name an option.

Each message is one line that gives the cause and the way out.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# torch and OpenCV raise no MemoryError, and on some devices no error of a type of its own.
_NO_MEMORY = re.compile(
    "OutOfMemoryError|out of memory|(can't allocate|not enough|Insufficient) memory|_ALLOC_FAILED"
    "|bad_alloc"
)


class AnytweenError(Exception):
    """The base of every error that the user can put right. Its message is one line.

    It is raised itself when an optional dependency is not installed.

    Example:
        >>> try:
        ...     anytween.open("in.mp4").retime(fps=60).save()
        ... except anytween.AnytweenError as error:
        ...     print(error)
    """


class InputError(AnytweenError):
    """The footage cannot be read, or does not suit the job."""


class OutputError(AnytweenError):
    """The result cannot be written where or how it was asked for."""


class OptionError(AnytweenError, ValueError):
    """A value is malformed or out of range."""


class ModelError(AnytweenError):
    """A model cannot be loaded, or cannot answer the request."""


class OutOfMemoryError(AnytweenError, MemoryError):
    """The machine or its GPU has too little memory for the job."""


# Takes an option's keyword and a value for it, which is None to name the option alone.
OptionStyle = Callable[[str, object], str]


def keyword_style(keyword: str, value: object) -> str:
    """Write an option as a Python caller types it: `fps`, or `model="default"`."""
    keyword = "fps" if keyword == "input_fps" else keyword  # of `open`, which has no other rate
    if value is None:
        return f"`{keyword}`"
    return f'`{keyword}="{value}"`' if isinstance(value, str) else f"`{keyword}={value}`"


def flag_style(keyword: str, value: object) -> str:
    """Write an option as it is typed on the command line: --fps, or --model default."""
    flag = {"start": "--from", "end": "--to"}.get(keyword, f"--{keyword.replace('_', '-')}")
    return flag if value is None or value is True else f"{flag} {value}"


_styles: list[OptionStyle] = [keyword_style]  # the last one is in use


def format_option(keyword: str, value: object = None) -> str:
    """Write an option, with or without a value, as the user of this front end knows it."""
    return _styles[-1](keyword, value)


@contextmanager
def use_option_style(style: OptionStyle) -> Iterator[None]:
    """Make `format_option` use `style`, on every thread. For a front end that owns the process."""
    _styles.append(style)
    try:
        yield
    finally:
        _styles.pop()


@contextmanager
def as_memory_error() -> Iterator[None]:
    """Convert any library's allocation failure, even one already wrapped, to OutOfMemoryError."""
    try:
        yield
    except OutOfMemoryError:
        raise
    except Exception as error:
        cause = error.__cause__ if isinstance(error, AnytweenError) else error
        text = "" if isinstance(cause, OSError) else f"{type(cause).__name__}: {cause}"
        if not (isinstance(cause, MemoryError) or _NO_MEMORY.search(text)):
            raise
        way_out = f"make the frames smaller with {format_option('size')}"
        if re.search("OutOfMemoryError|CUDA|CUBLAS|CUDNN|HIP|MPS", text):
            raise OutOfMemoryError(
                f"out of memory on the GPU; {way_out}, close other programs, or use"
                f" {format_option('device', 'cpu')}"
            ) from error
        raise OutOfMemoryError(f"out of memory; {way_out}") from error
