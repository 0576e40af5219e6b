"""One image file as a frame."""

import io
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import av
from PIL import Image, ImageCms

from anytween.conversion import convert
from anytween.errors import InputError
from anytween.frame import Frame
from anytween.limits import DECODER_LIMIT, check_frame
from anytween.media.pixels import from_av
from anytween.media.profiles import cmyk_to_srgb
from anytween.media.readers.claims import check_claim
from anytween.media.readers.image_display import read_image_display
from anytween.media.readers.orientation import Orientation
from anytween.media.readers.tiff import TIFF_HEADS, tiff_display, tiff_frames
from anytween.timeline import Display

# FFmpeg's decoders, since they keep 16 bits, floats and JPEG's own YUV.
_BY_HEAD = {b"\x89PNG": "png", b"\xff\xd8\xff": "mjpeg", b"v/1\x01": "exr", b"RIFF": "webp"}
_BY_SUFFIX = {".jp2": "jpeg2000", ".tga": "targa", ".jpg": "mjpeg", ".jpeg": "mjpeg"}


def read_still(path: Path) -> Frame:
    """Decode an image, upright."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    suffix = path.suffix.lower()
    if data.startswith(TIFF_HEADS):
        return next(tiff_frames(path, still=True))
    name = next((name for head, name in _BY_HEAD.items() if data.startswith(head)), None)
    try:
        decoder = av.Codec(name or _BY_SUFFIX.get(suffix, suffix[1:]), "r").create("video")
        decoder.options = {"err_detect": "explode", **DECODER_LIMIT}
        decoder.thread_count = 1
        picture = (decoder.decode(av.Packet(data)) or decoder.decode(None))[0]
    except (av.FFmpegError, ValueError, IndexError) as error:
        check_claim(path, None)
        raise broken_image(path) from error
    check_frame((picture.width, picture.height), path)
    frame = from_av(picture)
    if name == "mjpeg" and frame.format.alpha:  # CMYK comes with an alpha plane that means nothing
        frame = _read_profiled_cmyk(data) or convert(frame, replace(frame.format, alpha=False))
    return Orientation.of(picture).upright(frame)


def read_still_display(path: Path) -> Display:
    """An image's profile and other metadata, from its header alone."""
    try:
        with path.open("rb") as file:
            is_tiff = file.read(4) in TIFF_HEADS
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return tiff_display(path) if is_tiff else read_image_display(path)


def _read_profiled_cmyk(jpeg: bytes) -> Frame | None:
    """A CMYK JPEG in sRGB, or None if it has no sound profile to convert it by."""
    with suppress(OSError, ImageCms.PyCMSError), Image.open(io.BytesIO(jpeg)) as image:
        if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
            return cmyk_to_srgb(image, profile)
    return None


def broken_image(path: Path) -> InputError:
    """The error for an image that cannot be decoded."""
    return InputError(f"{path} is truncated, damaged or not an image")
