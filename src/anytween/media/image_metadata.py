"""Reading the display metadata of images and TIFFs, as `display_metadata` does for video."""

import re
import struct
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import ExifTags, Image

from anytween.media.display_metadata import has_png_chunk
from anytween.media.icc import SRGB_CHROMATICITIES, build_profile
from anytween.timeline import DisplayMetadata, Projection

_TAG = ExifTags.Base
# EXIF that only describes the pixels, which is applied or is not worth a note.
_STRUCTURAL_EXIF = {
    *(_TAG.Orientation, _TAG.XResolution, _TAG.YResolution, _TAG.ResolutionUnit),
    *(_TAG.YCbCrPositioning, _TAG.ImageWidth, _TAG.ImageLength),
}
PIXEL_SCALE_TAG, TIE_POINT_TAG, TRANSFORM_TAG = 33550, 33922, 34264
GDAL_METADATA_TAG, NODATA_TAG = 42112, 42113
_GEOREFERENCE_TAGS = PIXEL_SCALE_TAG, TIE_POINT_TAG, TRANSFORM_TAG, 34735, 34736, 34737
GEOTIFF_TAGS = *_GEOREFERENCE_TAGS, GDAL_METADATA_TAG
# These tables give the user's name for each kind of metadata that an output may lose.
_DROPPED_TIFF_TAGS = {
    **dict.fromkeys((_TAG.ExifOffset, _TAG.GPSInfo, _TAG.Make, _TAG.Model), "EXIF"),
    **dict.fromkeys(_GEOREFERENCE_TAGS, "GeoTIFF tags (the georeferencing)"),
    50844: "rational polynomial coefficients",
    GDAL_METADATA_TAG: "GDAL metadata",
    NODATA_TAG: "GDAL's no-data value",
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
IMAGEJ_DISPLAY_KEYS = "LUTs", "Ranges", "Info", "Properties"  # which hold for any frame
KEPT_BY_IMAGEJ = {_DROPPED_IMAGEJ[key] for key in IMAGEJ_DISPLAY_KEYS}
KEPT_BY_TIFF = {_DROPPED_TIFF_TAGS[code] for code in (*GEOTIFF_TAGS, NODATA_TAG)}
_PHOTO_SPHERE_FIELD = re.compile(rb"GPano:(\w+)(?:=[\"']|>)\s*(\w+)")


def read_image_display(path: Path) -> DisplayMetadata:
    """Read the header of a PNG, JPEG, WebP or GIF. A damaged or other one gives no metadata."""
    errors = OSError, SyntaxError, ValueError, struct.error, Image.DecompressionBombError
    with (
        suppress(*errors),
        warnings.catch_warnings(action="ignore"),
        Image.open(path, formats=("PNG", "JPEG", "WEBP", "GIF")) as image,
    ):
        info, exif = image.info, Image.Exif()
        exif.load(info.get("exif", b""))
        presence = {
            "EXIF": exif.keys() - _STRUCTURAL_EXIF,
            "XMP": info.get("xmp"),
            "IPTC": 0x0404 in info.get("photoshop", ()),
            "the JPEG's further images (an HDR gain map, depth or a second eye)": "mp" in info,
        }
        profile = info.get("icc_profile")
        # A PNG's H.273 colour tags, in cICP, overrule its gAMA and cHRM chunks.
        if not profile and image.format == "PNG" and not has_png_chunk(path, b"cICP"):
            profile = _build_png_profile(info, is_grey=Image.getmodebase(image.mode) == "L")
        return DisplayMetadata(
            profile,
            _parse_photo_sphere(info.get("xmp", b"")),
            dropped=frozenset(name for name, is_present in presence.items() if is_present),
        )
    return DisplayMetadata()


def parse_tiff_display(file: tifffile.TiffFile) -> DisplayMetadata:
    """Return the display metadata in the tags of a TIFF's first page."""
    page = file.pages.first
    dropped = {name for code, name in _DROPPED_TIFF_TAGS.items() if code in page.tags}
    imagej = file.imagej_metadata or {}
    dropped |= {name for key, name in _DROPPED_IMAGEJ.items() if key in imagej}
    if file.is_imagej and _TAG.ColorMap in page.tags:
        dropped.add("the TIFF's colour table (LUT)")
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and page.bitspersample > 1:
        dropped.add("the TIFF's inverted grey scale (zero is white)")
    profile = page.tags.valueof(_TAG.InterColorProfile)
    profile = profile if isinstance(profile, bytes) else None
    return DisplayMetadata(profile, dropped=frozenset(dropped))


def _build_png_profile(info: dict[Any, Any], is_grey: bool) -> bytes | None:
    """Build a profile for a PNG's gAMA and cHRM chunks, or return None if they mean sRGB."""
    gamma = 1 / info["gamma"] if 0.1 <= info.get("gamma", 0) <= 10 else None
    xy = info.get("chromaticity", ())  # four points, with white first
    is_plausible = len(xy) == 8 and xy[1] > 0.1 and all(0 <= value <= 1 for value in xy)
    chromaticities = xy if is_plausible and not is_grey else SRGB_CHROMATICITIES
    has_srgb_gamut = np.allclose(chromaticities, SRGB_CHROMATICITIES, atol=0.005)
    if "srgb" in info or (has_srgb_gamut and (gamma is None or abs(gamma - 2.2) < 0.05)):
        return None
    return build_profile(None if is_grey else chromaticities, gamma)


def _parse_photo_sphere(xmp: bytes) -> Projection | None:
    """Return the projection of a 360-degree photo from its XMP, or None for any other image."""
    fields = dict(_PHOTO_SPHERE_FIELD.findall(xmp))
    if fields.get(b"ProjectionType") != b"equirectangular":
        return None
    bounds = []  # the margins that are missing at the top, bottom, left and right, in 0.32 format
    for offset, side in ((b"Top", b"Height"), (b"Left", b"Width")):
        full = int(fields.get(b"FullPano%sPixels" % side, 1)) or 1
        before = int(fields.get(b"CroppedArea%sPixels" % offset, 0))
        after = full - before - int(fields.get(b"CroppedAreaImage%sPixels" % side, full))
        bounds += [min(max(0, margin * 2**32 // full), 2**32 - 1) for margin in (before, after)]
    return Projection(b"equi", struct.pack(">4x4I", *bounds))
