"""Reading stacks, which are NumPy .npy files and multi-page TIFFs, with their values untouched.

A stack is an array of (N, H, W) or (N, H, W, C) with no timestamps. It is read a frame at a time,
and never memory-mapped, since touching the map of a file that has shrunk kills the process.
"""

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
from anytween.limits import check_frame_count, check_frame_size
from anytween.media.display_metadata import drop_unusable_profile
from anytween.media.image_metadata import parse_tiff_display
from anytween.media.side_data import Orientation
from anytween.media.source import NOMINAL_RATE, Source
from anytween.progress import Note
from anytween.timeline import Calibration, DisplayMetadata, TimedFrame, VideoInfo

_BLOCK_BYTES = 2**27  # of frames that are gathered in one pass over an array in Fortran order
_READ_BYTES = 2**16  # in one read of such a pass

_OME_SIZE_ATTRIBUTE = re.compile(r"\bSize([TZC])=[\"']([0-9]{1,30})")
# ImageJ's entries for how one file is laid out and played, as opposed to what it measures
_IMAGEJ_LAYOUT_KEYS = {"images", "channels", "slices", "frames", "hyperstack", "loop", "fps"}
_MAX_OME_PLANES = 10_000_000  # tifffile lists them all, whether or not they are there

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # or it prints its warnings


@dataclass(frozen=True)
class _TiffLayout:
    """How a TIFF's pages divide into frames."""

    count: int
    shape: tuple[int, ...]  # of a frame, as stored
    channels_first: bool


@dataclass(frozen=True)
class _NpyFile:
    """The layout of a .npy file's values, and the reading of them."""

    path: Path
    shape: tuple[int, ...]  # (N, H, W) or (N, H, W, C)
    dtype: np.dtype[Any]
    fortran_order: bool
    header_bytes: int

    def read_frames(self) -> Iterator[Frame]:
        """Yield the frames, holding the file open until the last."""
        count, *frame_shape = self.shape
        size = math.prod(frame_shape)
        try:
            with self.path.open("rb") as file:
                if self.fortran_order:
                    arrays = self._read_fortran_order(file)
                else:  # each frame is one run of the file
                    runs = (self._read_values(file, index * size, size) for index in range(count))
                    arrays = (run.reshape(frame_shape) for run in runs)
                yield from (_array_to_frame(array, self.path) for array in arrays)
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error

    def _read_fortran_order(self, file: BinaryIO) -> Iterator[NDArray[Any]]:
        """Yield each frame's array, gathering a block of frames in each pass over the file.

        The file has a row for each sample of a frame, with that sample's value in every frame.
        """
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
        """Read `count` values from the flat index `start` on."""
        file.seek(self.header_bytes + start * self.dtype.itemsize)
        values = np.fromfile(file, self.dtype, count)
        if values.size < count:
            raise InputError(f"{self.path} is truncated: it ends before its last frame does")
        return values


def open_npy(path: Path) -> Source:
    """Open a .npy file of (N, H, W) or (N, H, W, C), or of one frame of (H, W)."""
    npy = _read_npy_header(path)
    check_stack_shape(npy.shape, path)
    source = _make_source(path, "npy", npy.shape[0], npy.read_frames)

    def read_with_note(note: Note) -> Iterator[TimedFrame]:
        note(f"The {npy.dtype.name} values of {path.name} are rounded to float64.")
        yield from source.frames(note)

    return replace(source, frames=read_with_note) if npy.dtype.itemsize > 8 else source


def open_tiff(path: Path) -> Source:
    """Open a TIFF as a stack, with its calibration and its ICC profile."""
    with _open_tiff_file(path) as file:
        count = _find_layout(file, path).count
    calibration = read_tiff_calibration(path)
    source = _make_source(path, "tiff", count, partial(read_tiff_frames, path))
    display = drop_unusable_profile(read_tiff_display(path), source.info.format)
    return replace(source, info=replace(source.info, calibration=calibration, display=display))


def check_stack_shape(shape: tuple[int, ...], name: object) -> None:
    """Raise InputError, naming `name`, if (N, H, W) or (N, H, W, C) is beyond the limits."""
    count, height, width, *channels = shape
    check_frame_size((width, height), name, *channels)
    check_frame_count(count, name)


def _make_source(
    path: Path, container: str, count: int, read: Callable[[], Iterator[Frame]]
) -> Source:
    """Return a source, at the nominal rate, of the `count` frames that `read()` yields."""

    def read_frames(note: Note) -> Iterator[TimedFrame]:
        for index, frame in enumerate(read()):
            yield TimedFrame(frame, index / NOMINAL_RATE, 1 / NOMINAL_RATE)

    first = next(read())
    info = VideoInfo(
        first.size, first.format, NOMINAL_RATE, count, has_timestamps=False, measured=True
    )
    return Source(path, info, read_frames, {"container": container, "channels": len(first.planes)})


def _array_to_frame(array: NDArray[Any], path: Path) -> Frame:
    """Convert an (H, W) or (H, W, C) array from the file at `path`, to native byte order."""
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


def _read_npy_header(path: Path) -> _NpyFile:
    """Read a .npy file's header, and raise InputError unless it holds a whole stack of numbers."""
    try:
        with np.errstate(over="raise"):  # mapping checks the file's length, and reads no value
            array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, ArithmeticError, TypeError, SyntaxError, TokenError) as error:
        raise InputError(f"{path} is truncated, damaged or not plain numbers") from error
    if array.ndim not in (2, 3, 4) or not array.size:
        raise InputError(f"{path} has shape {array.shape}; it must be (N, H, W) or (N, H, W, C)")
    shape = (1, *array.shape) if array.ndim == 2 else array.shape
    return _NpyFile(path, shape, array.dtype, np.isfortran(array), array.offset)


def read_tiff_frames(path: Path, is_still: bool = False) -> Iterator[Frame]:
    """Yield a TIFF's frames upright, with their values as stored or looked up in its palette.

    With `is_still`, the planes of a page are colours, and more than one frame is an InputError.
    """
    with _open_tiff_file(path) as file:
        layout, first = _find_layout(file, path, is_still), file.pages.first
        if is_still and layout.count > 1:
            raise InputError(f"{path} is a stack of {layout.count} images; open it by itself")
        for array in _read_arrays(file, path, layout):
            array = np.moveaxis(array, 0, -1) if layout.channels_first else array
            if first.photometric == tifffile.PHOTOMETRIC.PALETTE and first.colormap is not None:
                colours = first.colormap.T >> (8 if first.colormap.max() > 255 else 0)
                if not file.is_imagej:  # whose colour tables are only for display
                    array = colours.astype(np.uint8)[array]
            yield _get_orientation(first).apply(_mark_alpha(_array_to_frame(array, path), first))


def read_tiff_display(path: Path) -> DisplayMetadata:
    """Read a TIFF's ICC profile, and the names of its metadata that no output keeps."""
    with _open_tiff_file(path) as file:
        return parse_tiff_display(file)


def read_tiff_calibration(path: Path) -> Calibration | None:
    """Read a TIFF's resolution and ImageJ's units, or return None if it states neither."""
    with _open_tiff_file(path) as file:
        page, axes = file.pages.first, file.series[0].axes
        resolution, unit = _get_resolution(page)
        if not (file.is_imagej or file.is_ome) and resolution == (1, 1):
            return None
        imagej = {
            key: value
            for key, value in (file.imagej_metadata or {}).items()
            if key.islower()
            and key not in _IMAGEJ_LAYOUT_KEYS
            and isinstance(value, str | int | float)
        }
        # What is read as frames is time, unless the file calls it depth.
        frame_axes = axes[1:] if len(axes) == 4 else "YX"
        axes = ("Z" if axes[0] == "Z" else "T") + ("YXS" if "S" in axes else frame_axes)
        size = page.imagewidth, page.imagelength
        if _get_orientation(page).transpose:
            size, resolution = size[::-1], resolution[::-1]
        imagej_axes = axes if file.is_imagej else ""
        return Calibration(size, resolution, unit, imagej_axes, imagej, file.is_ome)


@contextmanager
def _open_tiff_file(path: Path) -> Iterator[tifffile.TiffFile]:
    """Open a TIFF, and raise InputError for any failure while it is in use."""
    try:
        with tifffile.TiffFile(path) as file:
            yield file
    except InputError:
        raise
    except Exception as error:  # damage surfaces as whatever the parser or a codec tripped over
        raise InputError(f"{path} is truncated or damaged: {error}") from error


def _get_orientation(page: tifffile.TiffPage) -> Orientation:
    return Orientation.from_exif(page.tags.valueof("Orientation"))


def _get_resolution(page: tifffile.TiffPage) -> tuple[tuple[float, float], int]:
    """Return the pixels to a unit and TIFF's code for the unit. Invalid values count as none."""
    with suppress(ArithmeticError, LookupError, TypeError, ValueError):
        if all(0 < side < 2**32 for side in page.resolution):
            return page.resolution, tifffile.RESUNIT(page.resolutionunit)
    return (1, 1), tifffile.RESUNIT.NONE


def _find_layout(file: tifffile.TiffFile, path: Path, is_still: bool = False) -> _TiffLayout:
    """Work out a TIFF's frames from its axes. Raises InputError if they are no usable stack."""
    counts = dict(_OME_SIZE_ATTRIBUTE.findall(file.ome_metadata or "")[:3])
    if math.prod(map(int, counts.values())) > _MAX_OME_PLANES:
        raise InputError(f"{path} is damaged: it lists over {_MAX_OME_PLANES:,} images")
    series = file.series[0]
    shape, axes = tuple(series.shape), series.axes
    listed = (file.imagej_metadata or {}).get("images", 1)
    if listed > series.size // file.pages.first.size and listed > len(file.pages):
        raise InputError(f"{path} is truncated or damaged: it lacks some of its {listed:,} images")
    if len(file.series) > 1 and len(series.pages) == 1:  # pages appended one by one
        count = sum(not page.aspage().is_reduced for page in file.pages)
        shape, axes = (count, *shape), f"I{axes}"
    elif axes == "SYX" and file.is_shaped and not is_still:
        pass  # tifffile stores a stack of three or four frames as the planes of one image
    elif axes in ("YX", "YXS", "SYX") and len(shape) <= 3:
        shape, axes = (1, *shape), f"I{axes}"
    if len(shape) not in (3, 4):
        raise InputError(f"{path} has axes {axes} of {shape}; it must be (N, H, W) or (N, H, W, C)")
    channels_first = len(shape) == 4 and axes[1] in "CSZ"
    check_stack_shape((shape[0], *shape[2:], shape[1]) if channels_first else shape, path)
    return _TiffLayout(shape[0], shape[1:], channels_first)


def _read_arrays(
    file: tifffile.TiffFile, path: Path, layout: _TiffLayout
) -> Iterator[NDArray[Any]]:
    """Yield each frame as it is stored, in the shape `layout.shape`."""
    series, size = file.series[0], math.prod(layout.shape)
    if series.dataoffset is not None and series.size == layout.count * size:  # contiguous
        dtype = series.dtype.newbyteorder(file.byteorder)
        for index in range(layout.count):
            offset = series.dataoffset + index * size * dtype.itemsize
            if (array := np.fromfile(path, dtype, size, offset=offset)).size < size:
                raise _make_truncation_error(path, index)
            yield array.reshape(layout.shape)
        return
    if size < file.pages.first.size:  # the frames are the planes of one page
        yield from _decode_page(file.pages.first, path)
        return
    pages = (page.aspage() for page in file.pages)
    arrays = (_decode_page(page, path) for page in pages if not page.is_reduced)
    for index in range(layout.count):
        parts = list(islice(arrays, size // file.pages.first.size))
        if not parts:
            raise _make_truncation_error(path, index)
        if sum(part.size for part in parts) != size or parts[0].dtype != series.dtype:
            raise InputError(f"frame {index} of {path} differs from the first in size or type")
        yield np.stack(parts).reshape(layout.shape)


def _make_truncation_error(path: Path, number: int) -> InputError:
    return InputError(f"{path} is truncated or damaged: it ends before frame {number} does")


def _decode_page(page: tifffile.TiffPage, path: Path) -> NDArray[Any]:
    """Decompress one page, in the orientation and order of axes that it is stored in."""
    if page.compression in tifffile.TIFF.DECOMPRESSORS and page.predictor in (1, 2):
        return page.asarray()
    # tifffile needs a large optional package for LZW and JPEG, which OpenCV has built in.
    ok, arrays = cv2.imdecodemulti(_isolate_page(page), cv2.IMREAD_UNCHANGED)
    if not ok or arrays[0].size != page.size:
        raise InputError(f"{path} is damaged, or its compression needs `pip install imagecodecs`")
    # OpenCV has turned the page upright; the callers expect it as it is stored.
    orientation = _get_orientation(page)
    array = arrays[0][:: -1 if orientation.vflip else 1, :: -1 if orientation.hflip else 1]
    array = array.swapaxes(0, 1) if orientation.transpose else array
    if array.ndim == 3:  # BGR or BGRA
        array = array[..., [2, 1, 0, 3][: array.shape[2]]]
    return np.moveaxis(array, -1, 0) if page.axes == "SYX" else array


def _isolate_page(page: tifffile.TiffPage) -> NDArray[np.uint8]:
    """Return a TIFF of this page alone: its parts at their own offsets, and zeros between them.

    The zeros take no memory, so this costs one page however long the stack is.
    """
    file, tiff = page.parent.filehandle, page.parent.tiff
    header_bytes = 2 * tiff.offsetsize  # it ends with the offset of the first page
    parts = [(0, header_bytes), (page.offset, tiff.tagnosize)]
    for tag in page.tags:
        parts += [(tag.offset, tiff.tagsize), (tag.valueoffset, tag.valuebytecount)]
    parts += zip(page.dataoffsets, page.databytecounts, strict=True)
    data = np.zeros(file.size, np.uint8)
    for offset, size in parts:
        file.seek(offset)
        data[offset : offset + size] = np.frombuffer(file.read(min(size, file.size)), np.uint8)
    data[tiff.offsetsize : header_bytes] = list(struct.pack(tiff.offsetformat, page.offset))
    return data


def _mark_alpha(frame: Frame, page: tifffile.TiffPage) -> Frame:
    """Mark a frame's last plane as alpha, if the page says that it is."""
    if page.extrasamples != (tifffile.EXTRASAMPLE.UNASSALPHA,) or len(frame.planes) not in (2, 4):
        return frame
    fmt = replace(frame.format, colour="grey" if len(frame.planes) == 2 else "rgb", alpha=True)
    return Frame(frame.planes, fmt)
