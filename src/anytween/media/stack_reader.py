"""Arrays of numbers as frames, with their values untouched."""

import logging
import math
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import cv2
import numpy as np
import tifffile
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from anytween.errors import InputError
from anytween.frame import Frame
from anytween.limits import check_frame, check_frame_count
from anytween.media.display_metadata import check_profile, read_tiff_display
from anytween.media.side_data import Orientation
from anytween.media.source import NOMINAL_RATE, Source
from anytween.progress import Note
from anytween.timeline import Calibration, DisplayMetadata, TimedFrame, VideoInfo

# Arrays of numbers as frames, with their values untouched.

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

    def frames(note: Note) -> Iterator[TimedFrame]:
        for index, frame in enumerate(read()):
            yield TimedFrame(frame, index / NOMINAL_RATE, 1 / NOMINAL_RATE)

    first = next(read())
    video = VideoInfo(
        first.size,
        first.format,
        NOMINAL_RATE,
        count,
        has_timestamps=False,
        calibration=calibration,
        measured=True,
    )
    return Source(path, video, frames, {"container": kind, "channels": len(first.planes)})


def open_npy(path: Path) -> Source:
    """A NumPy array of (N, H, W) or (N, H, W, C), or one picture of (H, W)."""
    stored = _read_header(path)
    check_shape(stored.shape, path)
    source = open_stack(path, "npy", stored.shape[0], stored.read_frames)

    def rounded_frames(note: Note) -> Iterator[TimedFrame]:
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


# The frames of a TIFF file, one at a time.

TIFF_HEADS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_OME_COUNT = re.compile(r"\bSize([TZC])=[\"']([0-9]{1,30})")
# ImageJ's entries for how one file is laid out and played, as opposed to what it measures
_IMAGEJ_LAYOUT = {"images", "channels", "slices", "frames", "hyperstack", "loop", "fps"}
_MOST_OME_PLANES = 10_000_000  # tifffile lists them all, whether or not they are there

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # or it prints what it works round


@dataclass(frozen=True)
class _Layout:
    count: int
    shape: tuple[int, ...]  # of a frame, as stored
    channels_first: bool


def open_tiff(path: Path) -> Source:
    """A TIFF stack, with its calibration and its profile."""
    read = partial(tiff_frames, path)
    source = open_stack(path, "tiff", tiff_count(path), read, tiff_calibration(path))
    display = check_profile(tiff_display(path), source.info.format)
    return replace(source, info=replace(source.info, display=display))


def tiff_display(path: Path) -> DisplayMetadata:
    """The file's ICC profile, and the names of the metadata that no output keeps."""
    with _opened(path) as file:
        return read_tiff_display(file)


def tiff_count(path: Path) -> int:
    """How many frames the file holds."""
    with _opened(path) as file:
        return _layout(file, path).count


def tiff_calibration(path: Path) -> Calibration | None:
    """None if the file says nothing of what it measures."""
    with _opened(path) as file:
        page, axes = file.pages.first, file.series[0].axes
        resolution, unit = _resolution(page)
        if not (file.is_imagej or file.is_ome) and resolution == (1, 1):
            return None
        imagej = {
            key: value
            for key, value in (file.imagej_metadata or {}).items()
            if key.islower() and key not in _IMAGEJ_LAYOUT and isinstance(value, str | int | float)
        }
        # What is read as frames is time, unless the file calls it depth.
        within = "YXS" if "S" in axes else axes[1:] if len(axes) == 4 else "YX"
        axes = ("Z" if axes[0] == "Z" else "T") + within
        size = page.imagewidth, page.imagelength
        if _orientation(page).transpose:
            size, resolution = size[::-1], resolution[::-1]
        return Calibration(size, resolution, unit, axes * file.is_imagej, imagej, file.is_ome)


def _orientation(page: tifffile.TiffPage) -> Orientation:
    return Orientation.from_exif(page.tags.valueof("Orientation"))


def _resolution(page: tifffile.TiffPage) -> tuple[tuple[float, float], int]:
    """Pixels to a unit, and the unit. Nonsense here is no reason to refuse the pictures."""
    with suppress(ArithmeticError, LookupError, TypeError, ValueError):
        if all(0 < side < 2**32 for side in page.resolution):
            return page.resolution, tifffile.RESUNIT(page.resolutionunit)
    return (1, 1), tifffile.RESUNIT.NONE


def tiff_frames(path: Path, still: bool = False) -> Iterator[Frame]:
    """The frames, with their values as stored. A `still` must have only one."""
    with _opened(path) as file:
        layout, first = _layout(file, path, still), file.pages.first
        if still and layout.count > 1:
            raise InputError(f"{path} is a stack of {layout.count} images; open it by itself")
        for array in _arrays(file, path, layout):
            array = np.moveaxis(array, 0, -1) if layout.channels_first else array
            if first.photometric == tifffile.PHOTOMETRIC.PALETTE and first.colormap is not None:
                colours = first.colormap.T >> (8 if first.colormap.max() > 255 else 0)
                if not file.is_imagej:  # whose colour tables only dress up measurements
                    array = colours.astype(np.uint8)[array]
            yield _orientation(first).upright(_labelled(as_frame(array, path), first))


@contextmanager
def _opened(path: Path) -> Iterator[tifffile.TiffFile]:
    try:
        with tifffile.TiffFile(path) as file:
            yield file
    except InputError:
        raise
    except Exception as error:  # damage surfaces as whatever the parser or a codec tripped over
        raise InputError(f"{path} is truncated or damaged: {error}") from error


def _layout(file: tifffile.TiffFile, path: Path, still: bool = False) -> _Layout:
    counts = dict(_OME_COUNT.findall(file.ome_metadata or "")[:3])
    if math.prod(map(int, counts.values())) > _MOST_OME_PLANES:
        raise InputError(f"{path} is damaged: it lists over {_MOST_OME_PLANES:,} images")
    series = file.series[0]
    shape, axes = tuple(series.shape), series.axes
    listed = (file.imagej_metadata or {}).get("images", 1)
    if listed > series.size // file.pages.first.size and listed > len(file.pages):
        raise InputError(f"{path} is truncated or damaged: it lacks some of its {listed:,} images")
    if len(file.series) > 1 and len(series.pages) == 1:  # pages appended one by one
        count = sum(not page.aspage().is_reduced for page in file.pages)
        shape, axes = (count, *shape), f"I{axes}"
    elif axes == "SYX" and file.is_shaped and not still:
        pass  # tifffile stores a stack of three or four frames as the planes of one image
    elif axes in ("YX", "YXS", "SYX") and len(shape) <= 3:
        shape, axes = (1, *shape), f"I{axes}"
    if len(shape) not in (3, 4):
        raise InputError(f"{path} has axes {axes} of {shape}; it must be (N, H, W) or (N, H, W, C)")
    channels_first = len(shape) == 4 and axes[1] in "CSZ"
    check_shape((shape[0], *shape[2:], shape[1]) if channels_first else shape, path)
    return _Layout(shape[0], shape[1:], channels_first)


def _arrays(file: tifffile.TiffFile, path: Path, layout: _Layout) -> Iterator[NDArray[Any]]:
    series, size = file.series[0], math.prod(layout.shape)
    if series.dataoffset is not None and series.size == layout.count * size:
        dtype = series.dtype.newbyteorder(file.byteorder)
        for index in range(layout.count):
            offset = series.dataoffset + index * size * dtype.itemsize
            if (array := np.fromfile(path, dtype, size, offset=offset)).size < size:
                raise _cut_short(path, index)
            yield array.reshape(layout.shape)
        return
    if size < file.pages.first.size:
        yield from _decoded(file.pages.first, path)
        return
    pages = (page.aspage() for page in file.pages)
    arrays = (_decoded(page, path) for page in pages if not page.is_reduced)
    for index in range(layout.count):
        if not (parts := list(islice(arrays, size // file.pages.first.size))):
            raise _cut_short(path, index)
        if sum(part.size for part in parts) != size or parts[0].dtype != series.dtype:
            raise InputError(f"frame {index} of {path} differs from the first in size or type")
        yield np.stack(parts).reshape(layout.shape)


def _cut_short(path: Path, frame: int) -> InputError:
    return InputError(f"{path} is truncated or damaged: it ends before frame {frame} does")


def _decoded(page: tifffile.TiffPage, path: Path) -> NDArray[Any]:
    if page.compression in tifffile.TIFF.DECOMPRESSORS and page.predictor in (1, 2):
        return page.asarray()
    # tifffile needs a large optional package for LZW and JPEG, which OpenCV has built in.
    read, arrays = cv2.imdecodemulti(_read_page(page), cv2.IMREAD_UNCHANGED)
    if not read or arrays[0].size != page.size:
        raise InputError(f"{path} is damaged, or its compression needs `pip install imagecodecs`")
    # OpenCV has turned the page upright; the callers expect it as it is stored.
    turn = _orientation(page)
    array = arrays[0][:: -1 if turn.flip_down else 1, :: -1 if turn.flip_across else 1]
    array = array.swapaxes(0, 1) if turn.transpose else array
    if array.ndim == 3:
        array = array[..., [2, 1, 0, 3][: array.shape[2]]]
    return np.moveaxis(array, -1, 0) if page.axes == "SYX" else array


def _read_page(page: tifffile.TiffPage) -> NDArray[np.uint8]:
    """A TIFF of this page alone: its parts at their own offsets, and zeros between them.

    The zeros take no memory. The file is not mapped, since that is a SIGBUS if it shrinks.
    """
    file, form = page.parent.filehandle, page.parent.tiff
    header_bytes = 2 * form.offsetsize  # it ends with the offset of the first page
    parts = [(0, header_bytes), (page.offset, form.tagnosize)]
    for tag in page.tags:
        parts += [(tag.offset, form.tagsize), (tag.valueoffset, tag.valuebytecount)]
    parts += zip(page.dataoffsets, page.databytecounts, strict=True)
    data = np.zeros(file.size, np.uint8)
    for offset, size in parts:
        file.seek(offset)
        data[offset : offset + size] = np.frombuffer(file.read(min(size, file.size)), np.uint8)
    data[form.offsetsize : header_bytes] = list(struct.pack(form.offsetformat, page.offset))
    return data


def _labelled(frame: Frame, page: tifffile.TiffPage) -> Frame:
    """Mark a last channel that the file calls alpha as such."""
    if page.extrasamples != (tifffile.EXTRASAMPLE.UNASSALPHA,) or len(frame.planes) not in (2, 4):
        return frame
    form = replace(frame.format, colour="grey" if len(frame.planes) == 2 else "rgb", alpha=True)
    return Frame(frame.planes, form)
