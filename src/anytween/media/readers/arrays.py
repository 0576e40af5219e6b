"""Arrays of numbers as frames, with their values untouched."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from anytween.errors import InputError
from anytween.frame import Frame
from anytween.limits import check_frame, check_frame_count
from anytween.media.source import NOMINAL_RATE, Source
from anytween.timeline import Calibration, Note, Shown, Video

_BLOCK_BYTES = 2**27  # of frames that are gathered in one pass over an array in Fortran order
_READ_BYTES = 2**16  # in one read of such a pass


def as_frame(array: NDArray[Any], path: Path) -> Frame:
    """One (H, W) or (H, W, C) array from the file at `path`, in this machine's byte order."""
    if array.dtype.kind not in "buif":
        raise InputError(f"{path} holds {array.dtype}, not real numbers")
    dtype = np.dtype(np.uint8) if array.dtype.kind == "b" else array.dtype.newbyteorder("=")
    if dtype.type is np.longdouble:  # which neither torch nor an image format has
        dtype = np.dtype(np.float64)
    try:
        with np.errstate(over="raise"):
            return Frame.from_array(array.astype(dtype, copy=False))
    except FloatingPointError as error:
        raise InputError(f"{path} holds values that are too large for {dtype}") from error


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
    stored = _read_header(path)
    check_shape(stored.shape, path)
    source = open_stack(path, "npy", stored.shape[0], stored.read_frames)

    def rounded_frames(note: Note) -> Iterator[Shown]:
        note(f"The {stored.dtype.name} values of {path.name} are rounded to float64.")
        yield from source.frames(note)

    return replace(source, frames=rounded_frames) if stored.dtype.itemsize > 8 else source


@dataclass(frozen=True)
class _StoredArray:
    """The values of a .npy file.

    They are read and never mapped, since touching the map of a file that has shrunk is a SIGBUS.
    """

    path: Path
    shape: tuple[int, ...]  # (N, H, W) or (N, H, W, C)
    dtype: np.dtype[Any]
    fortran_order: bool
    header_bytes: int

    def read_frames(self) -> Iterator[Frame]:
        read = self._read_fortran_order if self.fortran_order else self._read_c_order
        try:
            with self.path.open("rb") as file:
                yield from (as_frame(array, self.path) for array in read(file))
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error

    def _read_c_order(self, file: BinaryIO) -> Iterator[NDArray[Any]]:
        count, *frame_shape = self.shape
        size = math.prod(frame_shape)
        for index in range(count):
            yield self._read_values(file, index * size, size).reshape(frame_shape)

    def _read_fortran_order(self, file: BinaryIO) -> Iterator[NDArray[Any]]:
        """The file has a row for each sample of a frame, with its value in every frame."""
        count, *frame_shape = self.shape
        rows = math.prod(frame_shape)
        block_frames = max(1, _BLOCK_BYTES // (rows * self.dtype.itemsize))
        rows_per_read = max(1, _READ_BYTES // (count * self.dtype.itemsize))
        for first in range(0, count, block_frames):
            width = min(block_frames, count - first)
            block = np.empty((rows, width), self.dtype)
            for row in range(0, rows, rows_per_read):
                height = min(rows_per_read, rows - row)
                values = self._read_values(file, row * count + first, (height - 1) * count + width)
                block[row : row + height] = sliding_window_view(values, width)[::count]
            for column in block.T:
                yield column.reshape(frame_shape, order="F").copy()

    def _read_values(self, file: BinaryIO, start: int, count: int) -> NDArray[Any]:
        file.seek(self.header_bytes + start * self.dtype.itemsize)
        values = np.fromfile(file, self.dtype, count)
        if values.size < count:
            raise InputError(f"{self.path} is truncated: it ends before its last frame does")
        return values


def _read_header(path: Path) -> _StoredArray:
    try:
        with np.errstate(over="raise"):  # mapping checks the file's length, and reads no value
            array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, ArithmeticError, TypeError, SyntaxError, TokenError) as error:
        raise InputError(f"{path} is truncated, damaged or not plain numbers") from error
    if array.ndim not in (2, 3, 4) or not array.size:
        raise InputError(f"{path} has shape {array.shape}; it must be (N, H, W) or (N, H, W, C)")
    shape = (1, *array.shape) if array.ndim == 2 else array.shape
    return _StoredArray(path, shape, array.dtype, np.isfortran(array), array.offset)
