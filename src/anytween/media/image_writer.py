"""Writing image sequences and NumPy arrays, which have no frame rate, and encoding PNG."""

import io
import math
import os
import struct
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from anytween.axes import Axes
from anytween.conversion import is_array_only
from anytween.errors import OptionError, format_option
from anytween.files import FRAME_PREFIX
from anytween.frame import UNSPECIFIED, Frame
from anytween.media.conform import OutputFormat, WriteRequest, conform_to_images, find_axes
from anytween.media.pixels import encode_av_png, to_av
from anytween.media.stack_reader import RawArray
from anytween.patterns import Pattern, find_pattern
from anytween.progress import Note
from anytween.timeline import VideoInfo

_CENTIMETRE_UNIT = 3  # TIFF's ResolutionUnit
_MAX_PENDING_FRAMES = 4  # being saved while the caller works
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
    from anytween.media.tiff_writer import is_georeferenced

    codecs = ("tiff",) if is_array_only(request.info.format) else ("png", "tiff")
    codecs = codecs[::-1] if is_georeferenced(request.info) else codecs
    codec = (request.options.codec or codecs[0]).lower()
    if codec not in codecs:
        option = format_option("codec")
        raise OptionError(
            f"{option} must be {' or '.join(codecs)} for these images; a name such as"
            " shot.%04d.exr gives EXR or DPX"
        )
    request.path.mkdir()
    suffix, writer = (".png", write_pngs) if codec == "png" else (".tif", write_tiffs)
    writer(replace(request, path=request.path / f"{FRAME_PREFIX}%06d{suffix}"))


def write_pngs(request: WriteRequest) -> None:
    """Write a PNG for each frame."""
    target, frames = conform_to_images(request)
    profile = target.display.icc_profile
    write_images(request, (t.frame for t in frames), lambda frame: encode_png(frame, profile))


def write_tiffs(request: WriteRequest) -> None:
    """Write a TIFF for each frame."""
    import tifffile

    from anytween.media.tiff_writer import build_tags, conform_to_tiff

    target, frames = conform_to_tiff(request)

    def encode(frame: Frame) -> bytes:
        array, file = frame.to_array() if frame.planes[1:] else frame.planes[0], io.BytesIO()
        tifffile.imwrite(file, array, **build_tags(target, frame))
        return file.getvalue()

    write_images(request, (timed.frame for timed in frames), encode)


def write_images(
    request: WriteRequest, frames: Iterable[Frame], encode: Callable[[Frame], bytes]
) -> None:
    """Encode frames on other threads, as the files of the pattern that is the request's path."""
    pattern = cast(Pattern, find_pattern(request.path))

    def save_image(number: int, frame: Frame) -> None:
        pattern.get_path(number).write_bytes(encode(frame))

    with ThreadPoolExecutor(2) as pool:
        pending: deque[Future[None]] = deque()
        for number, frame in enumerate(frames, request.options.first_frame or 0):
            pending.append(pool.submit(save_image, number, frame))
            if len(pending) > _MAX_PENDING_FRAMES:
                pending.popleft().result()
        for future in pending:
            future.result()


def write_npy(request: WriteRequest) -> None:
    """Write an array with the input's axes. NumPy pads its header, so time can grow in place."""
    info, frames = conform_to_images(request)
    with request.path.open("wb") as file:
        for count, timed in enumerate(frames, 1):
            axes = find_axes(info, timed.frame)
            axes = Axes("TYX") if axes == Axes("TYXC", (1,)) else axes
            array = np.ascontiguousarray(axes.to_slice(np.array(timed.frame.planes)))
            file.seek(0)
            _write_npy_header(file, array, (count, *array.shape))
            offset = file.tell()
            file.seek(0, os.SEEK_END)
            file.write(array.data)
    if axes.time:  # move time to its place, which takes the count
        before, after = array.shape[: axes.time], array.shape[axes.time :]
        spool = request.path.rename(request.path.with_suffix(".raw"))
        raw = RawArray(spool, (count, math.prod(before), math.prod(after)), array.dtype, offset)
        with request.path.open("wb") as file:
            _write_npy_header(file, array, (*before, count, *after))
            file.writelines(row.tobytes() for row in raw.read_slices(1))


def _write_npy_header(file: BinaryIO, like: NDArray[Any], shape: tuple[int, ...]) -> None:
    header = np.lib.format.header_data_from_array_1_0(like)
    np.lib.format.write_array_header_1_0(file, header | {"shape": shape})


def note_lost_calibration(info: VideoInfo, fmt: OutputFormat, note: Note) -> None:
    """Note what an output does not record of an input's place in space and time."""
    calibration = info.calibration
    if info.dataset and fmt.holds_numbers and not fmt.holds_dataset:
        note(f"Coordinates and attributes are not recorded in {fmt.name}; they are in .nc.")
    if not calibration or fmt.holds_calibration:
        return
    has_imagej_units = "unit" in calibration.imagej or "finterval" in calibration.imagej
    if calibration.ome:
        note(f"The OME metadata is not recorded in {fmt.name}; it is in .ome.tif.")
    elif has_imagej_units or calibration.resolution_unit == _CENTIMETRE_UNIT:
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
