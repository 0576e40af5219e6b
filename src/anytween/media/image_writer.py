"""Writing folders of images, TIFF stacks and NumPy arrays.

These outputs have no frame rate. They alone hold measurements, whose values are left untouched, and
a TIFF stack also keeps the calibration of a TIFF input.
"""

import os
import struct
import zlib
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anytween.conversion import is_array_only
from anytween.errors import OptionError, format_option
from anytween.files import FRAME_PREFIX
from anytween.frame import UNSPECIFIED, Frame
from anytween.media.conform import OutputFormat, WriteRequest, conform_to_images
from anytween.media.pixels import encode_av_png, to_av
from anytween.progress import Note
from anytween.timeline import Calibration, VideoInfo

_CENTIMETRE_UNIT = 3  # TIFF's ResolutionUnit
_MAX_PENDING_FRAMES = 4  # being saved while the caller works
_MAX_CLASSIC_TIFF_BYTES = 2**30  # well under its 4 GB, since the frame count is an estimate
_IMAGEJ_DTYPES = "uint8", "uint16", "int16", "float32"
_PNG_HEADER_BYTES = 33  # the signature and IHDR
# By colour model and depth: without alpha, and with it.
_PNG_PIX_FMTS = {
    ("grey", 8): ("gray", "ya8"),
    ("grey", 16): ("gray16be", "ya16be"),
    ("rgb", 8): ("rgb24", "rgba"),
    ("rgb", 16): ("rgb48be", "rgba64be"),
}


def write_folder(request: WriteRequest) -> None:
    """Write numbered PNGs, or TIFFs if they are asked for or PNG cannot hold the values."""
    import tifffile

    codecs = ("tiff",) if is_array_only(request.info.format) else ("png", "tiff")
    codec = (request.options.codec or codecs[0]).lower()
    if codec not in codecs:
        option = format_option("codec")
        raise OptionError(f"{option} must be {' or '.join(codecs)} for these images")
    target, frames = conform_to_images(request)
    profile = target.display.icc_profile
    request.path.mkdir()

    def save_image(index: int, frame: Frame) -> None:
        stem = request.path / f"{FRAME_PREFIX}{index:06}"
        if codec == "png":
            stem.with_suffix(".png").write_bytes(encode_png(frame, profile))
        else:
            tags = _build_tiff_tags(frame)
            tifffile.imwrite(stem.with_suffix(".tif"), _to_array(frame), iccprofile=profile, **tags)

    with ThreadPoolExecutor(2) as pool:
        pending: deque[Future[None]] = deque()
        for index, timed in enumerate(frames):
            pending.append(pool.submit(save_image, index, timed.frame))
            if len(pending) > _MAX_PENDING_FRAMES:
                pending.popleft().result()
        for future in pending:
            future.result()


def write_tiff(request: WriteRequest) -> None:
    """Write one uncompressed page for each frame, or for each channel if ImageJ stored them so."""
    import tifffile

    info = request.info
    calibration, axes = info.calibration, _find_imagej_axes(info)
    target, frames = conform_to_images(request)
    first = next(frames)
    total_bytes = info.count * _to_array(first.frame).nbytes
    is_big = not info.count_known or total_bytes > _MAX_CLASSIC_TIFF_BYTES
    has_channel_pages = len(axes) == 4 and axes[1] != "Y"
    tags = {"photometric": "minisblack"} if has_channel_pages else _build_tiff_tags(first.frame)
    if axes:
        tags |= {"metadata": None, "description": "ImageJ="}  # completed once the count is known
    if calibration:
        scaled = np.multiply(calibration.resolution, target.size) / calibration.size
        across, down = np.minimum(scaled, 2**32 - 1)  # the most that the tag holds
        tags |= {"resolution": (across, down), "resolutionunit": calibration.resolution_unit}
    count = 0
    with tifffile.TiffWriter(request.path, bigtiff=is_big) as file:
        for timed in chain([first], frames):
            array = np.stack(timed.frame.planes) if has_channel_pages else _to_array(timed.frame)
            file.write(array, contiguous=True, iccprofile=target.display.icc_profile, **tags)
            count += 1
    if calibration and axes:
        description = _build_imagej_description(calibration, (count, *array.shape), target.size)
        tifffile.tiffcomment(request.path, description)


def write_npy(request: WriteRequest) -> None:
    """Write an (N, H, W) or (N, H, W, C) array. NumPy pads its header, so N can grow in place."""
    _, frames = conform_to_images(request)
    with request.path.open("wb") as file:
        for count, timed in enumerate(frames, 1):
            array = _to_array(timed.frame)
            header = np.lib.format.header_data_from_array_1_0(array)
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header | {"shape": (count, *array.shape)})
            file.seek(0, os.SEEK_END)
            file.write(array.data)


def note_lost_calibration(info: VideoInfo, fmt: OutputFormat, note: Note) -> None:
    """Note what an output does not record of a TIFF input's calibration."""
    calibration = info.calibration
    if not calibration:
        return
    if calibration.ome:
        note("The OME metadata, with any pixel size and frame interval, is not kept.")
    has_imagej_units = "unit" in calibration.imagej or "finterval" in calibration.imagej
    is_metric = calibration.resolution_unit == _CENTIMETRE_UNIT
    if fmt.holds_calibration:
        if has_imagej_units and not _find_imagej_axes(info):
            note("ImageJ's unit and frame interval cannot be recorded for this type of data.")
    elif has_imagej_units or (is_metric and not calibration.ome):
        note(f"The TIFF's calibration is not recorded in {fmt.name}; it is in .tif.")


def encode_png(frame: Frame, profile: bytes | None = None) -> bytes:
    """Return a grey or RGB frame of 8 or 16 bits as a PNG file, with any ICC profile."""
    if profile:  # the chunks for colour tags would overrule it
        untagged = replace(frame.format, primaries=UNSPECIFIED, transfer=UNSPECIFIED)
        frame = Frame(frame.planes, untagged)
    pix_fmt = _PNG_PIX_FMTS[frame.format.colour, frame.format.depth][frame.format.alpha]
    png = encode_av_png(to_av(frame, pix_fmt))
    if not profile:
        return png
    chunk = pack_png_chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(profile))
    return png[:_PNG_HEADER_BYTES] + chunk + png[_PNG_HEADER_BYTES:]


def pack_png_chunk(name: bytes, data: bytes) -> bytes:
    """Return a PNG chunk, with its length and checksum."""
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def _to_array(frame: Frame) -> NDArray[Any]:
    """Return a frame as a contiguous (H, W, C) array, or (H, W) if it has one channel."""
    return np.ascontiguousarray(frame.planes[0] if len(frame.planes) == 1 else frame.to_array())


def _build_tiff_tags(frame: Frame) -> dict[str, Any]:
    """Return the keywords that tell tifffile what a frame's channels are."""
    tags: dict[str, Any] = {"photometric": "rgb" if frame.format.colour == "rgb" else "minisblack"}
    if len(frame.planes) > 1:
        tags["planarconfig"] = "contig"
    if frame.format.alpha:
        tags["extrasamples"] = ["unassalpha"]
    return tags


def _find_imagej_axes(info: VideoInfo) -> str:
    """Return an ImageJ input's axes, such as "TYX", or "" if ImageJ cannot hold the output."""
    axes = info.calibration.axes if info.calibration else ""
    dtypes = ("uint8",) if axes.endswith("S") else _IMAGEJ_DTYPES  # S is RGB samples
    return axes if info.format.dtype.name in dtypes else ""


def _build_imagej_description(
    calibration: Calibration, shape: tuple[int, ...], size: tuple[int, int]
) -> str:
    """Return ImageJ's ImageDescription tag for a stack of `shape`, whose frames have `size`."""
    import tifffile

    entries: dict[str, Any] = dict(calibration.imagej)
    for key, new, old in zip(("xorigin", "yorigin"), size, calibration.size, strict=True):
        if isinstance(entries.get(key), int | float):
            entries[key] *= new / old
    reserved = {"shape", "axes", "rgb", "colormaped", "colormapped"}  # tifffile's own parameters
    entries = {key: value for key, value in entries.items() if key not in reserved}
    text = tifffile.imagej_description(shape, axes=calibration.axes, **entries)
    return "".join(c if c.isascii() else f"\\u{ord(c):04X}" for c in text)  # as ImageJ writes them
