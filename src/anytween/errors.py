"""The errors that anytween raises. Each message is one line that names the cause."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

# torch and OpenCV raise no MemoryError, and on some devices no error of a type of its own.
_NO_MEMORY = re.compile(
    "OutOfMemoryError|out of memory|(can't allocate|not enough|Insufficient) memory|_ALLOC_FAILED"
    "|bad_alloc"
)


class AnytweenError(Exception):
    """Anything that the user can put right."""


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


@contextmanager
def memory_errors() -> Iterator[None]:
    """Raise OutOfMemoryError for any library's lack of memory, even one taken for damage."""
    try:
        yield
    except OutOfMemoryError:
        raise
    except Exception as error:
        cause = error.__cause__ if isinstance(error, AnytweenError) else error
        said = "" if isinstance(cause, OSError) else f"{type(cause).__name__}: {cause}"
        if not (isinstance(cause, MemoryError) or _NO_MEMORY.search(said)):
            raise
        way_out = "make the frames smaller with --size"
        if re.search("OutOfMemoryError|CUDA|CUBLAS|CUDNN|HIP|MPS", said):
            raise OutOfMemoryError(
                f"out of memory on the GPU; {way_out}, close other programs, or use --device cpu"
            ) from error
        raise OutOfMemoryError(f"out of memory; {way_out}") from error
