"""Reading TIFF stacks, with the axes and the metadata that ImageJ, OME and GDAL give them."""

import logging
import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray

from anytween.axes import MAX_UNNAMED_CHANNELS, Axes, name_axes
from anytween.errors import InputError
from anytween.frame import Frame
from anytween.media.display_metadata import drop_unusable_profile
from anytween.media.image_metadata import (
    GEOTIFF_TAGS,
    IMAGEJ_DISPLAY_KEYS,
    NODATA_TAG,
    parse_tiff_display,
)
from anytween.media.side_data import Orientation
from anytween.media.source import Source
from anytween.media.stack_reader import RawArray, check_stack_shape, make_source, to_native
from anytween.media.values import declare_fill
from anytween.timeline import Calibration, DisplayMetadata

_OME_SIZE_ATTRIBUTE = re.compile(r"\bSize([TZC])=[\"']([0-9]{1,30})")
# ImageJ's entries for how one file is laid out and played, as opposed to what it measures
_IMAGEJ_LAYOUT_KEYS = {"images", "channels", "slices", "frames", "hyperstack", "loop", "fps"}
_MAX_OME_PLANES = 10_000_000  # tifffile lists them all, whether or not they are there

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # or it prints its warnings


@dataclass(frozen=True)
class _TiffLayout:
    """How a TIFF's pages divide into frames."""

    shape: tuple[int, ...]
    axes: Axes
    stated: str  # the axes as tifffile reads them from the file
    is_appended: bool  # each page is a series of its own

    @property
    def count(self) -> int:
        return self.shape[self.axes.time]


def open_tiff(path: Path, names: str | None = None) -> Source:
    """Open a TIFF as a stack, with its calibration and its ICC profile. `names` are its axes."""
    with _open_tiff_file(path) as file:
        layout, notes = _find_layout(file, path, names), []
        if file.is_ome and len(file.series) > 1:
            notes.append(f"Only the first of the {len(file.series)} images in {path.name} is read.")
    if layout.stated[layout.axes.time] == "C" and not names:
        notes.append(f"{path.name} has no time axis, so its channels are taken for frames.")
    read = partial(read_tiff_frames, path, names)
    source = make_source(path, "tiff", layout.axes, layout.count, read, notes)
    display = drop_unusable_profile(read_tiff_display(path), source.info.format)
    calibration = read_tiff_calibration(path, names)
    info = replace(source.info, calibration=calibration, display=display)
    return apply_nodata_tag(replace(source, info=info), path)


def apply_nodata_tag(source: Source, path: Path) -> Source:
    """Return the source with the fill value that GDAL's tag in a TIFF declares, if there is one."""
    with _open_tiff_file(path) as file:
        text = file.pages.first.tags.valueof(NODATA_TAG)
        return declare_fill(source, float(text.replace(",", "."))) if text else source


def read_tiff_frames(
    path: Path, names: str | None = None, skip: int = 0, is_still: bool = False
) -> Iterator[Frame]:
    """Yield a TIFF's frames upright, with their values as stored or looked up in its palette.

    The first `skip` are not read. With `is_still`, the planes of a page are colours, and more than
    one frame is an InputError.
    """
    with _open_tiff_file(path) as file:
        layout, first = _find_layout(file, path, names, is_still), file.pages.first
        if is_still and layout.count > 1:
            raise InputError(f"{path} is a stack of {layout.count} images; open it by itself")
        has_palette = first.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej
        for array in _read_slices(file, path, layout, skip):
            frame = layout.axes.to_frame(to_native(array, path))
            if has_palette and first.colormap is not None:  # ImageJ's is only for display
                colours = first.colormap.T >> (8 if first.colormap.max() > 255 else 0)
                frame = Frame.from_array(colours.astype(np.uint8)[frame.planes[0]])
            if "S" in layout.axes.names:
                frame = _mark_alpha(frame, first)
            yield _get_orientation(first).apply(frame)


def read_tiff_display(path: Path) -> DisplayMetadata:
    """Read a TIFF's ICC profile, and the names of its metadata that no output keeps."""
    with _open_tiff_file(path) as file:
        return parse_tiff_display(file)


def read_tiff_calibration(
    path: Path, names: str | None = None, is_still: bool = False
) -> Calibration | None:
    """Read what a TIFF says of space and time, or return None if it says nothing."""
    with _open_tiff_file(path) as file:
        page, layout = file.pages.first, _find_layout(file, path, names, is_still)
        resolution, unit = _get_resolution(page)
        found = (page.tags[code] for code in GEOTIFF_TAGS if code in page.tags)
        tags = [(tag.code, int(tag.dtype), tag.count, tag.value) for tag in found]
        stated_time = layout.stated[layout.axes.time]
        if not (file.is_imagej or file.is_ome or tags) and resolution == (1, 1):
            return None
        metadata = file.imagej_metadata or {}
        imagej = {
            key: value
            for key, value in metadata.items()
            if key.islower()
            and key not in _IMAGEJ_LAYOUT_KEYS
            and isinstance(value, str | int | float)
        }
        if shown := {key: metadata[key] for key in IMAGEJ_DISPLAY_KEYS if key in metadata}:
            tags += [tag[:4] for tag in tifffile.imagej_metadata_tag(shown, "<")]
        # What is read as frames is time, unless the file calls it depth.
        is_named = stated_time == "S" or (stated_time == "Z" and not names)
        frame_axis = stated_time if is_named else "T"
        axes = frame_axis.replace("S", "T")
        axes += "".join(name for name in "ZCYXS" if name in layout.axes.names)
        size = page.imagewidth, page.imagelength
        if _get_orientation(page).transpose:
            size, resolution = size[::-1], resolution[::-1]
        imagej_axes, ome = axes if file.is_imagej else "", file.ome_metadata or ""
        return Calibration(
            size, resolution, unit, imagej_axes, imagej, ome, tuple(tags), frame_axis
        )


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


def _find_layout(
    file: tifffile.TiffFile, path: Path, names: str | None, is_still: bool = False
) -> _TiffLayout:
    """Work out a TIFF's frames from its axes. Raises InputError if they are no usable stack."""
    counts = dict(_OME_SIZE_ATTRIBUTE.findall(file.ome_metadata or "")[:3])
    if math.prod(map(int, counts.values())) > _MAX_OME_PLANES:
        raise InputError(f"{path} is damaged: it lists over {_MAX_OME_PLANES:,} images")
    series = file.series[0]
    shape, stated = tuple(series.shape), series.axes
    listed = (file.imagej_metadata or {}).get("images", 1)
    if listed > series.size // file.pages.first.size and listed > len(file.pages):
        raise InputError(f"{path} is truncated or damaged: it lacks some of its {listed:,} images")
    is_appended = len(file.series) > 1 and len(series.pages) == 1 and not file.is_ome
    if is_appended:
        count = sum(not page.aspage().is_reduced for page in file.pages)
        shape, stated = (count, *shape), f"I{stated}"
    elif stated == "SYX" and file.is_shaped and not is_still:
        pass  # tifffile stores a stack of three or four frames as the planes of one image
    elif stated in ("YX", "YXS", "SYX") and len(shape) != len(names or ""):
        shape, stated = (1, *shape), f"I{stated}"
    is_alpha = file.pages.first.extrasamples == (tifffile.EXTRASAMPLE.UNASSALPHA,)
    is_picture = is_alpha or file.pages.first.photometric != tifffile.PHOTOMETRIC.MINISBLACK
    names = names or _name_axes(stated, shape, series.dtype, is_picture, path)
    axes = Axes.from_shape(names, shape, path)
    check_stack_shape(axes, shape, path)
    return _TiffLayout(shape, axes, stated, is_appended)


def _name_axes(
    stated: str, shape: tuple[int, ...], dtype: np.dtype[Any], is_picture: bool, path: Path
) -> str:
    """Turn tifffile's axes into ours. With no time axis, the first other one takes its place."""
    names = ["Q" if name not in "TZCSYX" else name for name in stated]
    unknown = [n for n, name in enumerate(names) if name == "Q" and shape[n] > 1]
    is_narrow = stated == "QQYX" and shape[3] <= MAX_UNNAMED_CHANNELS  # (N, H, W, C), as pages
    if not {"Y", "X"} <= {*names} or is_narrow or (len(unknown) > 1 and "T" not in names):
        return name_axes(shape, dtype, path)
    if "T" not in names:
        names[unknown[0] if unknown else next(n for n, a in enumerate(names) if a not in "YX")] = (
            "T"
        )
    if "S" in names and not (is_picture and shape[names.index("S")] <= MAX_UNNAMED_CHANNELS):
        names[names.index("S")] = "Q" if "C" in names else "C"
    return "".join(names)


def _read_slices(
    file: tifffile.TiffFile, path: Path, layout: _TiffLayout, skip: int
) -> Iterator[NDArray[Any]]:
    """Yield the stack's slice at each time from `skip` on, as it is stored."""
    series, shape, time = file.series[0], layout.shape, layout.axes.time
    if series.dataoffset is not None and series.size == math.prod(shape):  # contiguous
        dtype = series.dtype.newbyteorder(file.byteorder)
        yield from RawArray(path, shape, dtype, series.dataoffset).read_slices(time, skip)
        return
    page_size = file.pages.first.size
    appended = [
        n
        for n, p in enumerate(file.pages if layout.is_appended else ())
        if not p.aspage().is_reduced
    ]
    split = next(n for n in range(len(shape) + 1) if math.prod(shape[n:]) <= page_size)
    numbers = np.arange(math.prod(shape[:split])).reshape(shape[:split])  # of the pages

    @lru_cache(1)
    def read_page(number: int, index: int | None) -> NDArray[Any]:
        page = None
        if number < len(appended or series):
            page = file.pages[appended[number]] if appended else series[number]
        if page is None:
            raise InputError(f"{path} is truncated or damaged: it lacks its image {number}")
        array = _decode_page(page.aspage(), path)
        if array.size != page_size or array.dtype != series.dtype:
            raise InputError(f"frame {index} of {path} differs from the first in size or type")
        return array.reshape(shape[split:])

    for index in range(skip, layout.count):
        if time < split:
            parts = [read_page(int(n), index) for n in numbers.take(index, time).flat]
        else:  # the frames are the planes of a page
            parts = [read_page(int(n), None).take(index, time - split) for n in numbers.flat]
        yield np.stack(parts).reshape(shape[:time] + shape[time + 1 :])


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
