"""Writing TIFF stacks, with the input's calibration and its ImageJ, OME or GeoTIFF metadata.

A stack is described in its first page, which is completed once the frames have been counted.
"""

import json
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import tifffile

from anytween.axes import Axes
from anytween.errors import OutputError
from anytween.frame import Frame
from anytween.media.conform import WriteRequest, conform_to_images, find_axes
from anytween.media.image_metadata import (
    GDAL_METADATA_TAG,
    GEOTIFF_TAGS,
    KEPT_BY_IMAGEJ,
    KEPT_BY_TIFF,
    NODATA_TAG,
    PIXEL_SCALE_TAG,
    TIE_POINT_TAG,
    TRANSFORM_TAG,
)
from anytween.media.ome import build_ome_xml
from anytween.timeline import Calibration, TimedFrame, VideoInfo

_MAX_CLASSIC_TIFF_BYTES = 2**30  # well under its 4 GB, since the frame count is an estimate
_IMAGEJ_DTYPES = "uint8", "uint16", "int16", "float32"
_OME_DTYPES = (*_IMAGEJ_DTYPES, "int8", "int32", "uint32", "float64")
_SPARE_DESCRIPTION_BYTES = 256  # ImageJ's must stay in place, since offsets end at 4 GB
_PIXEL_IS_POINT = 1025, 0, 1, 2  # GeoTIFF's key for tie points that are the centres of pixels


def write_tiff(request: WriteRequest) -> None:
    """Write an uncompressed page for each frame, or for each of its slices and channels."""
    calibration = request.info.calibration
    is_ome = request.fmt.name == ".ome.tif" or bool(calibration and calibration.ome)
    is_imagej = not is_ome and bool(calibration and calibration.axes)
    info, frames = conform_to_tiff(request, is_imagej)
    first = next(frames)
    frames, axes = chain([first], frames), find_axes(info, first.frame)
    lengths = {"Z": axes.count("Z"), "C": axes.count("QC"), "S": axes.count("S")}
    if (
        is_imagej
        and info.format.dtype.name not in _IMAGEJ_DTYPES[: 1 if lengths["S"] > 1 else None]
    ):
        request.note("ImageJ's unit and frame interval cannot be recorded for this type of data.")
        is_imagej = False
    if is_ome and info.format.dtype.name not in _OME_DTYPES:
        raise OutputError(f"OME-TIFF cannot hold {info.format.dtype} values; .npy and .nc can")
    tags = build_tags(info, first.frame, is_imagej)
    if calibration and calibration.frame_axis == "S" and not is_ome and is_georeferenced(info):
        _write_bands(request, frames, tags)
        return
    is_interleaved = axes.names in ("TYX", "TYXS", "TSYX", "TYXC") or is_georeferenced(info)
    if is_interleaved and not (is_ome or is_imagej):
        lengths = {"Z": 1, "C": 1, "S": len(first.frame.planes)}
    else:
        tags |= {"photometric": "rgb" if lengths["S"] > 2 else "minisblack", "metadata": None}
        tags |= {"planarconfig": "contig" if lengths["S"] > 1 else None, "description": " "}
    pages = Axes(
        "T" + "".join(n for n in "ZCYXS" if lengths.get(n) != 1),
        tuple(n for n in lengths.values() if n > 1),
    )
    if is_imagej:  # which tifffile then ends as ImageJ does, with one page's header if it is large
        room = len(_describe_imagej(info, lengths, 2)) + _SPARE_DESCRIPTION_BYTES
        tags |= {"metadata": {"room": "." * room}, "description": None}
    total_bytes = info.count * sum(plane.nbytes for plane in first.frame.planes)
    is_big = not is_imagej and (not info.count_known or total_bytes > _MAX_CLASSIC_TIFF_BYTES)
    times = []
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),
        tifffile.TiffWriter(
            request.path, bigtiff=is_big, imagej=is_imagej, ome=False, byteorder="<"
        ) as file,
    ):
        for timed in frames:
            array = np.ascontiguousarray(pages.to_slice(np.array(timed.frame.planes)))
            file.write(array, contiguous=True, **tags)
            times.append(timed.time)
    if is_ome:
        description = build_ome_xml(info, lengths, times)
    elif is_imagej:
        description = _describe_imagej(info, lengths, len(times))
    elif is_interleaved:
        return
    else:
        description = json.dumps({"shape": [len(times), *array.shape], "axes": pages.names})
    tifffile.tiffcomment(request.path, description.encode())


def conform_to_tiff(
    request: WriteRequest, is_imagej: bool = False
) -> tuple[VideoInfo, Iterator[TimedFrame]]:
    """Do as `conform_to_images`, with no note on the metadata that `build_tags` keeps."""
    display = request.info.display
    dropped = display.dropped - KEPT_BY_TIFF - (KEPT_BY_IMAGEJ if is_imagej else set())
    info = replace(request.info, display=replace(display, dropped=dropped))
    return conform_to_images(replace(request, info=info))


def is_georeferenced(info: VideoInfo) -> bool:
    """Return whether the frames come from GeoTIFF."""
    return bool(info.calibration and any(tag[0] in GEOTIFF_TAGS for tag in info.calibration.tags))


def build_tags(info: VideoInfo, frame: Frame, is_imagej: bool = False) -> dict[str, Any]:
    """Return tifffile's keywords for a page that has all of a frame's channels."""
    is_rgb = frame.format.colour == "rgb" and find_axes(info, frame).count("S") > 1
    tags: dict[str, Any] = {"photometric": "rgb" if is_rgb else "minisblack"}
    tags["iccprofile"] = info.display.icc_profile
    if len(frame.planes) > 1:
        tags["planarconfig"] = "contig"
    if frame.format.alpha:
        tags["extrasamples"] = ["unassalpha"]
    copied = {}
    if calibration := info.calibration:
        scaled = np.multiply(calibration.resolution, info.size) / calibration.size
        across, down = np.minimum(scaled, 2**32 - 1)  # the most that the tag holds
        tags |= {"resolution": (across, down), "resolutionunit": calibration.resolution_unit}
        copied = {tag[0]: tag for tag in _fit_georeference(calibration, info.size)}
        copied = {n: tag for n, tag in copied.items() if is_imagej or n in GEOTIFF_TAGS}
    if info.encoding and info.encoding.fills:
        copied[NODATA_TAG] = NODATA_TAG, 2, 0, repr(info.encoding.fills[0]).removesuffix(".0")
    elif info.measurement and info.measurement.declares_nodata:
        copied[NODATA_TAG] = NODATA_TAG, 2, 0, "nan"
    else:
        copied.pop(NODATA_TAG, None)
    tags["extratags"] = [
        (code, kind, count, value.encode() if isinstance(value, str) else value, True)
        for code, kind, count, value in copied.values()
    ]
    return tags


def _fit_georeference(calibration: Calibration, size: tuple[int, int]) -> Iterator[tuple[Any, ...]]:
    """Yield the tags to copy, with GeoTIFF's fitted to frames of `size`."""
    zoom = np.append(np.divide(size, calibration.size), 1)
    keys = next((tag[3] for tag in calibration.tags if tag[0] == 34735), ())
    is_point = _PIXEL_IS_POINT in zip(*[iter(keys)] * 4, strict=False)
    shift = (zoom - 1) / 2 * is_point  # a new raster position is the old one * zoom + shift
    for code, kind, count, value in calibration.tags:
        if code == PIXEL_SCALE_TAG:
            value = tuple(np.divide(value, zoom[:count]))
        elif code == TIE_POINT_TAG:
            points = np.reshape(value, (-1, 6))
            value = tuple(np.hstack([points[:, :3] * zoom + shift, points[:, 3:]]).flat)
        elif code == TRANSFORM_TAG:
            to_new = np.diag([*zoom, 1])
            to_new[:3, 3] = shift
            value = tuple((np.reshape(value, (4, 4)) @ np.linalg.inv(to_new)).flat)
        elif code == GDAL_METADATA_TAG:  # statistics, and what names a band that was a time
            stale = r'name="STATISTICS_' + '|role="description"' * (calibration.frame_axis == "S")
            value = re.sub(rf"\s*<Item[^>]*(?:{stale})[^>]*>[^<]*</Item>", "", value)
        yield code, kind, count, value


def _write_bands(request: WriteRequest, frames: Iterator[TimedFrame], tags: dict[str, Any]) -> None:
    """Write the frames as the bands of one image. They wait on disk until they are counted."""
    spool = request.path.with_suffix(".raw")
    with spool.open("wb") as file:
        for timed in frames:
            file.write((plane := timed.frame.planes[0]).tobytes())
    count = spool.stat().st_size // plane.nbytes
    tags = tags | {"planarconfig": "separate", "rowsperstrip": len(plane), "metadata": None}
    with spool.open("rb") as file:
        tifffile.imwrite(
            request.path,
            (file.read(plane.nbytes) for _ in range(count)),
            shape=(count, *plane.shape),
            dtype=plane.dtype,
            bigtiff=count * plane.nbytes > _MAX_CLASSIC_TIFF_BYTES,
            **tags,
        )


def _describe_imagej(info: VideoInfo, lengths: Mapping[str, int], count: int) -> str:
    """Return ImageJ's ImageDescription tag for `count` frames."""
    calibration = info.calibration
    assert calibration
    entries: dict[str, Any] = dict(calibration.imagej)
    for key, new, old in zip(("xorigin", "yorigin"), info.size, calibration.size, strict=True):
        if isinstance(entries.get(key), int | float):
            entries[key] *= new / old
    reserved = {"shape", "axes", "rgb", "colormaped", "colormapped"}  # tifffile's own parameters
    entries = {key: value for key, value in entries.items() if key not in reserved}
    along = (1, count) if calibration.frame_axis == "Z" else (count, lengths["Z"])
    shape = *along, lengths["C"], *info.size[::-1], lengths["S"]
    text = tifffile.imagej_description(shape, axes="TZCYXS", **entries)
    return "".join(c if c.isascii() else f"\\u{ord(c):04X}" for c in text)  # as ImageJ writes them
