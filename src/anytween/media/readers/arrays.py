"""Arrays of numbers as frames, with their values untouched."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anytween.errors import InputError
from anytween.frame import Frame
from anytween.limits import check_frame, check_frame_count
from anytween.media.source import NOMINAL_RATE, Source
from anytween.timeline import Calibration, Note, Shown, Video


def as_frame(array: NDArray[Any], path: Path) -> Frame:
    """One (H, W) or (H, W, C) array from the file at `path`, in this machine's byte order."""
    if array.dtype.kind not in "buif":
        raise InputError(f"{path} holds {array.dtype}, not real numbers")
    dtype = np.dtype(np.uint8) if array.dtype.kind == "b" else array.dtype.newbyteorder("=")
    return Frame.from_array(array.astype(dtype, copy=False))


def check_shape(shape: tuple[int, ...], source: object) -> None:
    """Refuse (N, H, W) or (N, H, W, C) beyond the limits."""
    count, height, width, *channels = shape
    check_frame((width, height), source, *channels)
    check_frame_count(count, source)


def open_stack(
    path: Path,
    kind: str,
    count: int,
    read: Callable[[], Iterator[Frame]],
    calibration: Calibration | None = None,
) -> Source:
    """A source over `count` frames that have no clock."""

    def frames(note: Note) -> Iterator[Shown]:
        for index, frame in enumerate(read()):
            yield Shown(frame, index / NOMINAL_RATE, 1 / NOMINAL_RATE)

    first = next(read())
    video = Video(
        first.size,
        first.format,
        NOMINAL_RATE,
        count,
        clocked=False,
        calibration=calibration,
        measured=True,
    )
    return Source(path, video, frames, {"container": kind, "channels": len(first.planes)})


def open_npy(path: Path) -> Source:
    """A NumPy array of (N, H, W) or (N, H, W, C), or one picture of (H, W)."""

    def mapped() -> NDArray[Any]:
        try:
            with np.errstate(over="raise"):
                array = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        except (ValueError, EOFError, ArithmeticError, TypeError, SyntaxError, TokenError) as error:
            raise InputError(f"{path} is truncated, damaged or not plain numbers") from error
        if array.ndim not in (2, 3, 4) or not array.size:
            raise InputError(
                f"{path} has shape {array.shape}; it must be (N, H, W) or (N, H, W, C)"
            )
        return array[None] if array.ndim == 2 else array

    check_shape(shape := mapped().shape, path)
    count = shape[0]
    # A mapping for each frame, so that the pages already read do not stay in memory.
    return open_stack(
        path, "npy", count, lambda: (as_frame(mapped()[n], path) for n in range(count))
    )
