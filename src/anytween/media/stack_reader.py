"""Reading stacks, which are arrays of frames with no timestamps: .npy files, and what all share.

A stack is read a frame at a time, and never memory-mapped, since touching the map of a file that
has shrunk kills the process.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from anytween.axes import Axes, name_axes
from anytween.errors import InputError
from anytween.frame import Frame
from anytween.limits import check_frame_count, check_frame_size
from anytween.media.source import NOMINAL_RATE, Source
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo

_BLOCK_BYTES = 2**27  # of slices that are gathered in one pass, if they are finely interleaved
_READ_BYTES = 2**16  # in one read of such a pass


@dataclass(frozen=True)
class RawArray:
    """An uncompressed array in a file, and the reading of it."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int = 0  # bytes before its first value
    fortran_order: bool = False

    def read_slices(self, axis: int, skip: int = 0) -> Iterator[NDArray[Any]]:
        """Yield the array at each index along `axis` from `skip` on, holding the file open."""
        if self.fortran_order:
            transposed = replace(self, shape=self.shape[::-1], fortran_order=False)
            parts = transposed.read_slices(len(self.shape) - 1 - axis, skip)
            yield from (part.T for part in parts)
            return
        try:
            with self.path.open("rb") as file:
                for values in self._gather(file, axis, skip):
                    yield values.reshape(self.shape[:axis] + self.shape[axis + 1 :])
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error

    def _gather(self, file: BinaryIO, axis: int, skip: int) -> Iterator[NDArray[Any]]:
        """Yield each slice's values. The file is `rows` rows, each with a run for every slice."""
        rows, count = math.prod(self.shape[:axis]), self.shape[axis]
        run, itemsize = math.prod(self.shape[axis + 1 :]), self.dtype.itemsize
        if rows == 1 or run * itemsize >= _READ_BYTES:
            for index in range(skip, count):
                runs = [self._read(file, (row * count + index) * run, run) for row in range(rows)]
                yield np.array(runs) if runs[1:] else runs[0]
            return
        block_slices = max(1, _BLOCK_BYTES // (rows * run * itemsize))
        rows_per_read = max(1, _READ_BYTES // (count * run * itemsize))
        for first in range(skip, count, block_slices):
            width = min(block_slices, count - first)
            block = np.empty((rows, width * run), self.dtype)
            for row in range(0, rows, rows_per_read):
                height = min(rows_per_read, rows - row)
                start, length = row * count + first, (height - 1) * count + width
                values = self._read(file, start * run, length * run)
                block[row : row + height] = sliding_window_view(values, width * run)[:: count * run]
            yield from (block[:, n * run : (n + 1) * run].copy() for n in range(width))

    def _read(self, file: BinaryIO, start: int, count: int) -> NDArray[Any]:
        """Read `count` values from the flat index `start` on."""
        file.seek(self.offset + start * self.dtype.itemsize)
        values = np.fromfile(file, self.dtype, count)
        if values.size < count:
            raise InputError(f"{self.path} is truncated or damaged: it ends early")
        return values


def open_npy(path: Path, names: str | None = None) -> Source:
    """Open a .npy file whose axes are `names`, or else (N, H, W, C), (N, H, W) or (H, W)."""
    try:
        with np.errstate(over="raise"):  # mapping checks the file's length, and reads no value
            mapped = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, ArithmeticError, TypeError, SyntaxError, TokenError) as error:
        raise InputError(f"{path} is truncated, damaged or not plain numbers") from error
    shape = (1, *mapped.shape) if mapped.ndim == 2 and not names else mapped.shape
    raw = RawArray(path, shape, mapped.dtype, mapped.offset, np.isfortran(mapped))
    axes = Axes.from_shape(names or name_axes(shape, raw.dtype, path), shape, path)
    check_stack_shape(axes, shape, path)

    def read(skip: int) -> Iterator[Frame]:
        return (axes.to_frame(to_native(part, path)) for part in raw.read_slices(axes.time, skip))

    rounded = f"The {raw.dtype.name} values of {path.name} are rounded to float64."
    notes = [rounded] if raw.dtype.itemsize > 8 else []
    return make_source(path, "npy", axes, shape[axes.time], read, notes)


def check_stack_shape(axes: Axes, shape: Sequence[int], source: object) -> None:
    """Raise InputError, which cites `source`, if a stack is empty or beyond the limits."""
    if 0 in shape:
        raise InputError(f"{source} has shape {tuple(shape)}, and must be at least 1 on each axis")
    width, height, count = (shape[axes.names.index(name)] for name in "XYT")
    check_frame_size((width, height), source, math.prod(axes.lengths))
    check_frame_count(count, source)


def make_source(
    path: Path,
    container: str,
    axes: Axes,
    count: int,
    read: Callable[[int], Iterator[Frame]],
    notes: Sequence[str] = (),
) -> Source:
    """Return a source, at the nominal rate, of `count` frames. `read(n)` yields them from n."""

    def read_frames(note: Note, start: Fraction = Fraction(0)) -> Iterator[TimedFrame]:
        for sentence in notes:
            note(sentence)
        skip = min(max(0, math.floor(start * NOMINAL_RATE)), count - 1)
        for index, frame in enumerate(read(skip), skip):
            yield TimedFrame(frame, index / NOMINAL_RATE, 1 / NOMINAL_RATE)

    first = next(read(0))
    if len(first.planes) != math.prod(axes.lengths):  # a palette has been looked up
        axes = Axes("TYXS", (len(first.planes),))
    info = VideoInfo(first.size, first.format, NOMINAL_RATE, count, has_timestamps=False)
    facts = {"container": container, "channels": len(first.planes), "axes": axes.names}
    return Source(
        path, replace(info, measured=True, axes=axes), read_frames, facts, seek=read_frames
    )


def to_native(array: NDArray[Any], source: object) -> NDArray[Any]:
    """Return real numbers in native byte order, with no type that torch or a TIFF lacks."""
    if array.dtype.kind not in "buif":
        raise InputError(f"{source} holds {array.dtype}, not real numbers")
    dtype = np.dtype(np.uint8) if array.dtype.kind == "b" else array.dtype.newbyteorder("=")
    if dtype.type is np.longdouble:
        dtype = np.dtype(np.float64)
    try:
        with np.errstate(over="raise"):
            return array.astype(dtype, copy=False)
    except FloatingPointError as error:
        raise InputError(f"{source} holds values that are too large for {dtype}") from error
