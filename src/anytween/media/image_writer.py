"""Folders of images, TIFF stacks and NumPy arrays: outputs with no clock."""

import struct
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
import tifffile
from numpy.typing import NDArray

from anytween.conversion import is_numbers
from anytween.errors import OptionError, format_option
from anytween.files import FRAME_PREFIX
from anytween.frame import UNSPECIFIED, Frame
from anytween.media.conform import FOLDER as FOLDER
from anytween.media.conform import as_image, conform_frames, fit_display, with_square_pixels
from anytween.media.pixels import to_av
from anytween.options import SaveOptions
from anytween.progress import Note
from anytween.timeline import Calibration, TimedFrame, VideoInfo

_BEHIND = 4  # images being saved while the caller works
_CLASSIC_TIFF_BYTES = 2**30  # well under its 4 GB, since the count is an estimate
_IMAGEJ_TYPES = "uint8", "uint16", "int16", "float32"
_PNG_HEADER_BYTES = 33  # the signature and IHDR
_PNG_FORMATS = {
    "grey": (("gray", "ya8"), ("gray16be", "ya16be")),
    "rgb": (("rgb24", "rgba"), ("rgb48be", "rgba64be")),
}


def write_folder(
    path: Path, video: VideoInfo, frames: Iterable[TimedFrame], options: SaveOptions, note: Note
) -> None:
    """Numbered PNGs, or TIFFs for values that PNG cannot hold."""
    numbers = is_numbers(video.format)
    codec = (options.codec or ("tiff" if numbers else "png")).lower()
    if codec not in (("tiff",) if numbers else ("png", "tiff")):
        raise OptionError(
            f"{format_option('codec')} must be {'' if numbers else 'png or '}tiff for these images"
        )
    video, frames = fit_display(video, frames, FOLDER, options.lossless, note)
    profile = video.display.icc_profile
    pictures = _fitted(video, frames, FOLDER, options, note)
    path.mkdir()

    def save(index: int, frame: Frame) -> None:
        name = f"{FRAME_PREFIX}{index:06}"
        if codec == "png":
            (path / f"{name}.png").write_bytes(as_png(frame, profile))
        else:
            tifffile.imwrite(
                path / f"{name}.tif", _array(frame), iccprofile=profile, **_tiff_layout(frame)
            )

    with ThreadPoolExecutor(2) as pool:
        saving: deque[Future[None]] = deque()
        for index, frame in enumerate(pictures):
            saving.append(pool.submit(save, index, frame))
            if len(saving) > _BEHIND:
                saving.popleft().result()
        for job in saving:
            job.result()


def write_tiff(
    path: Path, video: VideoInfo, frames: Iterable[TimedFrame], options: SaveOptions, note: Note
) -> None:
    """One uncompressed page for each frame, or for each channel if ImageJ stored them so."""
    video, frames = fit_display(video, frames, ".tif", options.lossless, note)
    pictures = _fitted(video, frames, ".tif", options, note)
    frame = next(pictures)
    big = not video.count_known or video.count * _array(frame).nbytes > _CLASSIC_TIFF_BYTES
    layout, stated, axes = _tiff_layout(frame), video.calibration, _imagej_axes(video)
    paged = len(axes) == 4 and axes[1] != "Y"
    if paged:
        layout = {"photometric": "minisblack"}
    if axes:
        layout |= {"metadata": None, "description": "ImageJ="}  # completed once the count is known
    if stated:
        scaled = np.multiply(stated.resolution, frame.size) / stated.size
        across, down = np.minimum(scaled, 2**32 - 1)  # the most that the tag holds
        layout |= {"resolution": (across, down), "resolutionunit": stated.resolution_unit}
    count, shape = 0, _array(frame).shape
    with tifffile.TiffWriter(path, bigtiff=big) as file:
        for picture in chain([frame], pictures):
            array = np.stack(picture.planes) if paged else _array(picture)
            file.write(array, contiguous=True, iccprofile=video.display.icc_profile, **layout)
            count, shape = count + 1, array.shape
    if stated and axes:
        tifffile.tiffcomment(path, _imagej_description(stated, (count, *shape), frame.size))


def note_calibration(video: VideoInfo, suffix: str, note: Note) -> None:
    """Say what an output does not record of the input's calibration."""
    if not (stated := video.calibration):
        return
    if stated.ome:
        note("The OME metadata, with any pixel size and frame interval, is not kept.")
    in_imagej = bool({"unit", "finterval"} & stated.imagej.keys())
    if suffix in (".tif", ".tiff"):
        if in_imagej and not _imagej_axes(video):
            note("ImageJ's unit and frame interval cannot be recorded for this type of data.")
    elif in_imagej or (stated.resolution_unit == tifffile.RESUNIT.CENTIMETER and not stated.ome):
        note(f"The TIFF's calibration is not recorded in {suffix or FOLDER}; it is in .tif.")


def write_npy(
    path: Path, video: VideoInfo, frames: Iterable[TimedFrame], options: SaveOptions, note: Note
) -> None:
    """(N, H, W) or (N, H, W, C). NumPy pads its header so that N can be rewritten in place."""
    video, frames = fit_display(video, frames, ".npy", options.lossless, note)
    pictures = _fitted(video, frames, ".npy", options, note)
    with path.open("wb") as file:
        for count, frame in enumerate(pictures, 1):
            array = _array(frame)
            header = np.lib.format.header_data_from_array_1_0(array)
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header | {"shape": (count, *array.shape)})
            file.seek(0, 2)
            file.write(array.data)


def as_png(frame: Frame, profile: bytes | None = None) -> bytes:
    """A grey or RGB frame of 8 or 16 bits as a PNG file, with any ICC profile."""
    form = frame.format
    if profile:  # the chunks for colour tags would overrule it
        frame = Frame(frame.planes, replace(form, primaries=UNSPECIFIED, transfer=UNSPECIFIED))
    name = _PNG_FORMATS[form.colour][form.depth > 8][form.alpha]
    encoder = av.Codec("png", "w").create("video")
    encoder.width, encoder.height = frame.size
    encoder.pix_fmt, encoder.time_base, encoder.thread_count = name, Fraction(1), 1
    encoder.options = {"compression_level": "3", "pred": "paeth"}
    png = b"".join(map(bytes, encoder.encode(to_av(frame, name)) + encoder.encode(None)))
    if not profile:
        return png
    chunk = png_chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(profile))
    return png[:_PNG_HEADER_BYTES] + chunk + png[_PNG_HEADER_BYTES:]


def png_chunk(name: bytes, data: bytes) -> bytes:
    """A PNG chunk, with its length and checksum."""
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def _fitted(
    video: VideoInfo, frames: Iterable[TimedFrame], holder: str, options: SaveOptions, note: Note
) -> Iterator[Frame]:
    target = with_square_pixels(video, resize=not options.lossless)
    if not is_numbers(video.format):
        target = replace(target, format=as_image(video.format))
    frames = conform_frames(frames, video, target, holder, options.lossless, note)

    def pictures() -> Iterator[Frame]:
        uneven = False
        for shown in frames:
            uneven |= shown.duration * video.rate != 1
            yield shown.frame
        if video.has_timestamps and uneven:
            note(f"The uneven frame times are not recorded in {holder}; they are in .mkv.")

    return pictures()


def _array(frame: Frame) -> NDArray[Any]:
    return np.ascontiguousarray(frame.planes[0] if len(frame.planes) == 1 else frame.to_array())


def _imagej_axes(video: VideoInfo) -> str:
    """The input's, if it was ImageJ's and of a type that ImageJ has."""
    form = video.format
    axes = video.calibration.axes if video.calibration else ""
    fits = form.dtype == np.uint8 if axes.endswith("S") else form.dtype.name in _IMAGEJ_TYPES
    return axes if fits else ""


def _imagej_description(stated: Calibration, shape: tuple[int, ...], size: tuple[int, int]) -> str:
    entries: dict[str, Any] = dict(stated.imagej)
    for key, new, old in zip(("xorigin", "yorigin"), size, stated.size, strict=True):
        if isinstance(entries.get(key), int | float):
            entries[key] *= new / old
    reserved = {"shape", "axes", "rgb", "colormaped", "colormapped"}
    entries = {key: value for key, value in entries.items() if key not in reserved}
    text = tifffile.imagej_description(shape, axes=stated.axes, **entries)
    return "".join(c if c.isascii() else f"\\u{ord(c):04X}" for c in text)  # as ImageJ writes them


def _tiff_layout(frame: Frame) -> dict[str, Any]:
    layout: dict[str, Any] = {
        "photometric": "rgb" if frame.format.colour == "rgb" else "minisblack"
    }
    if len(frame.planes) > 1:
        layout["planarconfig"] = "contig"
    if frame.format.alpha:
        layout["extrasamples"] = ["unassalpha"]
    return layout
