"""ICC profiles: building them from colour tags, and converting frames between them.

A profile is passed as its bytes, and None stands for sRGB. LittleCMS does the conversions, through
Pillow. That takes only 8-bit images, so deeper frames go through a 3D lookup table made with it.
"""

import io
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.conversion import HDR_TRANSFERS, convert, is_array_only, is_measured
from anytween.frame import Frame, PixelFormat
from anytween.timeline import VideoInfo

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsProfile, ImageCmsTransform

# Chromaticities are the x and y of white, red, green and blue, in the order of PNG's cHRM chunk.
SRGB_CHROMATICITIES = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_P3_PRIMARIES = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
WIDE_GAMUTS = {  # by H.273 primaries: BT.2020, DCI-P3 and Display P3
    9: (0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3_PRIMARIES),
    12: (0.3127, 0.329, *_P3_PRIMARIES),
}
_GAMMAS = {8: 1.0, 17: 2.6}  # by H.273 transfer; the other SDR ones are shown much like sRGB
_D50_XYZ = np.array([0.9642, 1, 0.8249])
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
# The 8-bit levels at which a conversion is tabulated, closer together where curves are steep.
_LUT_LEVELS = np.array([*range(15), *range(15, 256, 4)], np.uint8)


def get_colour_space(profile: bytes) -> str:
    """Return the kind of samples that a profile describes, such as "RGB", "GRAY" or "CMYK"."""
    return profile[16:20].decode("latin-1").strip()


def is_usable(profile: bytes, fmt: PixelFormat) -> bool:
    """Tell whether a profile is undamaged and can describe frames of this format."""
    from PIL import ImageCms

    if is_measured(fmt) or fmt.transfer in HDR_TRANSFERS:
        return False
    if get_colour_space(profile) != ("GRAY" if fmt.colour == "grey" else "RGB"):
        return False
    try:
        _build_transform(profile, None)
    except (OSError, ImageCms.PyCMSError):
        return False
    return True


def get_effective_profile(info: VideoInfo) -> bytes | None:
    """Return the video's own profile, or one built from its colour tags if far from sRGB.

    None means that it can be shown as sRGB, or that it is HDR or data, which no profile describes.
    """
    fmt = info.format
    if info.display.icc_profile or is_array_only(fmt) or fmt.transfer in HDR_TRANSFERS:
        return info.display.icc_profile
    if fmt.colour == "grey" or not (fmt.primaries in WIDE_GAMUTS or fmt.transfer in _GAMMAS):
        return None
    chromaticities = WIDE_GAMUTS.get(fmt.primaries, SRGB_CHROMATICITIES)
    return build_profile(chromaticities, _GAMMAS.get(fmt.transfer))


def measure_gamut(profile: bytes | None) -> float:
    """Return the volume in XYZ that an RGB profile spans, or 0 if it lists no primaries."""
    tags = _load(profile).profile
    colorants = [tags.red_colorant, tags.green_colorant, tags.blue_colorant]
    primaries = [colorant[0] for colorant in colorants if colorant]
    return abs(float(np.linalg.det(primaries))) if len(primaries) == 3 else 0.0


@lru_cache(16)
def are_equivalent(one: bytes | None, other: bytes | None) -> bool:
    """Tell whether two profiles show every colour alike, as the many versions of sRGB do."""
    if one == other:
        return True
    difference = _build_lut(one, None) - _build_lut(other, None)
    return bool(np.abs(difference).mean() < 0.5 and np.abs(difference).max() <= 8)


def convert_profile(frame: Frame, source: bytes | None, target: bytes | None) -> Frame:
    """Convert a frame's colours from one profile to another. Its format and alpha are kept."""
    if are_equivalent(source, target):
        return frame
    fmt = frame.format
    rgb = replace(fmt, colour="rgb", subsampling=(1, 1), full_range=True)
    if fmt.depth > 8:
        rgb = replace(rgb, dtype=np.dtype(np.float32), depth=32)
    planes = convert(frame, rgb).planes
    pixels = np.stack(planes[:3], axis=-1)
    if fmt.depth > 8:  # Pillow converts only 8-bit images
        pixels = _apply_lut(_build_lut(source, target), pixels * 255) / 255
    else:
        pixels = _convert_pixels(pixels, source, target)
    return convert(Frame((*np.moveaxis(pixels, 2, 0), *planes[3:]), rgb), fmt)


def decode_cmyk(jpeg: bytes) -> Frame | None:
    """Decode a CMYK JPEG to sRGB, or return None if it has no valid profile to convert it by."""
    from PIL import Image, ImageCms

    with suppress(OSError, ImageCms.PyCMSError), Image.open(io.BytesIO(jpeg)) as image:
        if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
            transform = ImageCms.buildTransform(_load(profile), _load(None), "CMYK", "RGB")
            return Frame.from_array(np.asarray(transform.apply(image)))
    return None


def build_profile(chromaticities: Sequence[float] | None, gamma: float | None) -> bytes:
    """Build an ICC version 2 display profile.

    `chromaticities` are in the order of `SRGB_CHROMATICITIES`, or None for a grey profile. With no
    `gamma` it has sRGB's transfer curve.
    """

    def pack_xyz(values: NDArray[np.float64]) -> bytes:
        return b"XYZ " + bytes(4) + np.rint(values * 65536).astype(">i4").tobytes()

    levels = np.linspace(0, 1, 1024)
    srgb = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    entries = np.rint(srgb * 65535 if gamma is None else [gamma * 256]).astype(">u2")
    curve = b"curv" + struct.pack(">4xI", len(entries)) + entries.tobytes()
    tags = {
        b"desc": b"desc" + struct.pack(">4xI12s78x", 12, b"Colour tags"),
        b"cprt": b"text" + bytes(4) + b"No copyright\0",
        b"wtpt": pack_xyz(_D50_XYZ),
    }
    if chromaticities is None:
        tags[b"kTRC"] = curve
    else:
        colorants = _compute_colorants(chromaticities)
        for channel, colorant in zip((b"r", b"g", b"b"), colorants, strict=True):
            tags |= {channel + b"XYZ": pack_xyz(colorant), channel + b"TRC": curve}
    start, table, body = 132 + 12 * len(tags), b"", b""  # the body follows the header and table
    for name, value in tags.items():
        table += struct.pack(">4s2I", name, start + len(body), len(value))
        body += value + bytes(-len(value) % 4)
    space = b"GRAY" if chromaticities is None else b"RGB "
    header = struct.pack(">I4xI", start + len(body), 0x02100000) + b"mntr" + space + b"XYZ "
    header += struct.pack(">3H6x4s28x", 2000, 1, 1, b"acsp") + pack_xyz(_D50_XYZ)[8:]
    return header.ljust(128, b"\0") + len(tags).to_bytes(4) + table + body


def _compute_colorants(chromaticities: Sequence[float]) -> NDArray[np.float64]:
    """Return the XYZ of full red, green and blue as rows, adapted to D50 by Bradford's method."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    points = np.stack([x, y, 1 - x - y])
    white, primaries = points[:, 0] / y[0], points[:, 1:]
    to_xyz = primaries * np.linalg.solve(primaries, white)
    gains = np.diag((_BRADFORD @ _D50_XYZ) / (_BRADFORD @ white))
    return np.asarray(np.linalg.inv(_BRADFORD) @ gains @ _BRADFORD @ to_xyz).T


def _load(profile: bytes | None) -> "ImageCmsProfile":
    """Parse a profile, or create sRGB's for None."""
    from PIL import ImageCms

    source = io.BytesIO(profile) if profile else ImageCms.createProfile("sRGB")
    return ImageCms.ImageCmsProfile(source)


@lru_cache(16)
def _build_transform(source: bytes | None, target: bytes | None) -> "ImageCmsTransform":
    """Build LittleCMS's 8-bit transform between two profiles, each either RGB or grey."""
    from PIL import ImageCms

    source_mode, target_mode = (
        "L" if profile and get_colour_space(profile) == "GRAY" else "RGB"
        for profile in (source, target)
    )
    # LittleCMS's shortcut for grey input is several levels out in the shadows.
    flags = ImageCms.Flags.NOOPTIMIZE if source_mode == "L" else ImageCms.Flags.NONE
    flags |= ImageCms.Flags.NOCACHE
    return ImageCms.buildTransform(
        _load(source), _load(target), source_mode, target_mode, flags=flags
    )


def _convert_pixels(
    pixels: NDArray[np.uint8], source: bytes | None, target: bytes | None
) -> NDArray[np.uint8]:
    """Convert (H, W, 3) 8-bit pixels from one profile to another."""
    from PIL import Image

    transform = _build_transform(source, target)
    image = Image.fromarray(pixels).convert(transform.input_mode)
    return np.asarray(transform.apply(image).convert("RGB"))


@lru_cache(4)
def _build_lut(source: bytes | None, target: bytes | None) -> NDArray[np.float32]:
    """Tabulate a conversion at N `_LUT_LEVELS`, as (N * N, N, 3): by red and green, then blue."""
    grid = np.stack(np.meshgrid(*[_LUT_LEVELS] * 3, indexing="ij"), axis=-1)
    return _convert_pixels(grid.reshape(-1, len(_LUT_LEVELS), 3), source, target).astype(np.float32)


def _apply_lut(lut: NDArray[np.float32], pixels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Look up (H, W, 3) pixels from 0 to 255 trilinearly, so that gradients stay smooth."""
    count = len(_LUT_LEVELS)
    red, green, blue = (
        np.interp(np.nan_to_num(channel), _LUT_LEVELS, np.arange(count)).astype(np.float32)
        for channel in np.moveaxis(pixels, 2, 0)
    )
    below = np.minimum(np.floor(red), count - 2)
    lower, upper = (
        cv2.remap(lut, blue, plane * count + green, cv2.INTER_LINEAR)
        for plane in (below, below + 1)
    )
    return np.asarray(lower + (upper - lower) * (red - below)[..., None], np.float32)
