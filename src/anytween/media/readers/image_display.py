"""What an image file says about how it is to be shown, and the metadata that no output keeps."""

import re
import struct
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import ExifTags, Image

from anytween.frame import Format
from anytween.media.profiles import SRGB_CHROMATICITIES, build_profile, colour_space, is_usable
from anytween.timeline import Display, Projection

_TAG = ExifTags.Base
# EXIF that only describes the pixels, which is applied or is not worth a note.
_STRUCTURAL_EXIF = {
    *(_TAG.Orientation, _TAG.XResolution, _TAG.YResolution, _TAG.ResolutionUnit),
    *(_TAG.YCbCrPositioning, _TAG.ImageWidth, _TAG.ImageLength),
}
_DROPPED_TIFF_TAGS = {
    **dict.fromkeys((_TAG.ExifOffset, _TAG.GPSInfo, _TAG.Make, _TAG.Model), "EXIF"),
    **dict.fromkeys((33550, 33922, 34264, 34735, 50844), "GeoTIFF tags (the georeferencing)"),
    42112: "GDAL metadata",
    42113: "GDAL's no-data value",
    700: "XMP",
    33723: "IPTC",
}
_DROPPED_IMAGEJ = {
    "Labels": "ImageJ's labels",
    "LUTs": "ImageJ's colour tables (LUTs)",
    "Ranges": "ImageJ's display ranges",
    "Overlays": "ImageJ's overlays",
    "ROI": "ImageJ's selection (ROI)",
    "Info": "ImageJ's image info",
    "Properties": "ImageJ's properties",
}
_PANORAMA_FIELD = re.compile(rb"GPano:(\w+)(?:=[\"']|>)\s*(\w+)")


def read_image_display(path: Path) -> Display:
    """Read from the header of a PNG, JPEG, WebP or GIF. A damaged header says nothing."""
    faults = OSError, SyntaxError, ValueError, struct.error, Image.DecompressionBombError
    with (
        suppress(*faults),
        warnings.catch_warnings(action="ignore"),
        Image.open(path, formats=("PNG", "JPEG", "WEBP", "GIF")) as image,
    ):
        info, exif = image.info, Image.Exif()
        exif.load(info.get("exif", b""))
        found = {
            "EXIF": exif.keys() - _STRUCTURAL_EXIF,
            "XMP": info.get("xmp"),
            "IPTC": 0x0404 in info.get("photoshop", ()),
            "the JPEG's further images (an HDR gain map, depth or a second eye)": "mp" in info,
        }
        profile = info.get("icc_profile")
        if not profile and image.format == "PNG" and not _has_cicp(path):
            profile = _png_profile(info, grey=Image.getmodebase(image.mode) == "L")
        return Display(
            profile,
            _panorama(info.get("xmp", b"")),
            dropped=frozenset(name for name, present in found.items() if present),
        )
    return Display()


def read_tiff_display(file: tifffile.TiffFile) -> Display:
    """Read from the tags of a TIFF's first page."""
    page = file.pages.first
    dropped = {name for code, name in _DROPPED_TIFF_TAGS.items() if code in page.tags}
    dropped |= {
        name for key, name in _DROPPED_IMAGEJ.items() if key in (file.imagej_metadata or {})
    }
    if file.is_imagej and _TAG.ColorMap in page.tags:
        dropped.add(_DROPPED_IMAGEJ["LUTs"])
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and page.bitspersample > 1:
        dropped.add("the TIFF's inverted grey scale (zero is white)")
    profile = page.tags.valueof(_TAG.InterColorProfile)
    return Display(profile if isinstance(profile, bytes) else None, dropped=frozenset(dropped))


def check_profile(display: Display, form: Format) -> Display:
    """Drop a profile that is damaged or is not for such frames, as viewers do."""
    profile = display.icc_profile
    if profile is None or is_usable(profile, form):
        return display
    if colour_space(profile) == "CMYK" and form.colour == "rgb":  # applied in decoding
        return replace(display, icc_profile=None)
    dropped = display.dropped | {"an ICC profile that is damaged or does not fit the picture"}
    return replace(display, icc_profile=None, dropped=dropped)


def _has_cicp(path: Path) -> bool:
    """Whether a PNG has H.273 colour tags, which overrule its gAMA and cHRM chunks."""
    with path.open("rb") as file:
        file.seek(8)
        while len(header := file.read(8)) == 8 and header[4:] not in (b"cICP", b"IDAT"):
            file.seek(int.from_bytes(header[:4]) + 4, 1)
    return header[4:] == b"cICP"


def _png_profile(info: dict[Any, Any], grey: bool) -> bytes | None:
    """A profile for a PNG's gAMA and cHRM chunks, unless they only approximate sRGB."""
    gamma = 1 / info["gamma"] if 0.1 <= info.get("gamma", 0) <= 10 else None
    chromaticities = info.get("chromaticity", SRGB_CHROMATICITIES)
    if grey or not _are_plausible(chromaticities):
        chromaticities = SRGB_CHROMATICITIES
    usual = np.allclose(chromaticities, SRGB_CHROMATICITIES, atol=0.005)
    if "srgb" in info or (usual and (gamma is None or abs(gamma - 2.2) < 0.05)):
        return None
    return build_profile(None if grey else chromaticities, gamma)


def _are_plausible(chromaticities: Iterable[float]) -> bool:
    values = list(chromaticities)
    return len(values) == 8 and values[1] > 0.1 and all(0 <= value <= 1 for value in values)


def _panorama(xmp: bytes) -> Projection | None:
    """The projection of a 360-degree photo, from its Photo Sphere XMP."""
    fields = dict(_PANORAMA_FIELD.findall(xmp))
    if fields.get(b"ProjectionType") != b"equirectangular":
        return None
    bounds = []
    for offset, side in ((b"Top", b"Height"), (b"Left", b"Width")):
        whole = int(fields.get(b"FullPano%sPixels" % side, 1)) or 1
        before = int(fields.get(b"CroppedArea%sPixels" % offset, 0))
        after = whole - before - int(fields.get(b"CroppedAreaImage%sPixels" % side, whole))
        bounds += [min(max(0, margin * 2**32 // whole), 2**32 - 1) for margin in (before, after)]
    return Projection(b"equi", struct.pack(">4x4I", *bounds))
