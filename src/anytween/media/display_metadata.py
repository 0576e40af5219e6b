"""Reading how a video or an image is to be shown: its ICC profile, projection and stereo mode.

Each reader returns a `DisplayMetadata`. That also names the input's metadata that no output can
keep, such as EXIF or closed captions, so that the user is told of the loss.
"""

import re
import struct
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import numpy as np
import tifffile
from PIL import ExifTags, Image

from anytween.errors import InputError
from anytween.frame import PixelFormat
from anytween.media import matroska_elements, mp4_boxes
from anytween.media.icc import SRGB_CHROMATICITIES, build_profile, get_colour_space, is_usable
from anytween.media.side_data import TrackHeader, read_icc_profile
from anytween.timeline import DisplayMetadata, Projection

_TAG = ExifTags.Base
# EXIF that only describes the pixels, which is applied or is not worth a note.
_STRUCTURAL_EXIF = {
    *(_TAG.Orientation, _TAG.XResolution, _TAG.YResolution, _TAG.ResolutionUnit),
    *(_TAG.YCbCrPositioning, _TAG.ImageWidth, _TAG.ImageLength),
}
# These tables give the user's name for each kind of metadata that no output keeps.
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
_PHOTO_SPHERE_FIELD = re.compile(rb"GPano:(\w+)(?:=[\"']|>)\s*(\w+)")

_SECOND_EYE = "the second eye of the stereo video (MV-HEVC or MVC)"
_DOLBY_VISION = "Dolby Vision metadata"
# PyAV knows the newer types of side data only by FFmpeg's numbers.
_DROPPED_SIDE_DATA = {
    "A53_CC": "embedded closed captions",
    "AFD": "the active format description (AFD)",
    "DOVI_RPU_BUFFER": _DOLBY_VISION,
    "DOVI_METADATA": _DOLBY_VISION,
    "DYNAMIC_HDR_PLUS": "HDR10+ dynamic metadata",
    "DYNAMIC_HDR_VIVID": "HDR Vivid dynamic metadata",
    **dict.fromkeys(("LCEVC", "UNKNOWN_28"), "the LCEVC enhancement layer"),
    **dict.fromkeys(("VIEW_ID", "UNKNOWN_29"), _SECOND_EYE),
}
# Stereo modes by AVStereo3DType: with the left eye first, and inverted.
_STEREO_MODES = {
    1: ("left_right", "right_left"),
    2: ("top_bottom", "bottom_top"),
    4: ("checkerboard_lr", "checkerboard_rl"),
    5: ("left_right", "right_left"),
    6: ("row_interleaved_lr", "row_interleaved_rl"),
    7: ("col_interleaved_lr", "col_interleaved_rl"),
}
_ANAGLYPHS = "anaglyph_cyan_red", "anaglyph_green_magenta"
_FRAME_SEQUENCE = 3  # also an AVStereo3DType
# AVSphericalProjection
_EQUIRECTANGULAR, _CUBEMAP, _TILE, _HALF_EQUIRECTANGULAR, _RECTILINEAR = range(5)


def read_video_display(
    path: Path,
    stream: av.VideoStream,
    header: TrackHeader,
    av_frame: av.VideoFrame,
    side_data: Mapping[str, bytes],
) -> DisplayMetadata:
    """Combine a video's track header and stream tags with the side data of its first frames."""
    if stream.container.format.name in ("apng", "gif"):
        return read_image_display(path)
    tags = {key.lower(): value for key, value in stream.metadata.items()}
    dropped = [name for kind, name in _DROPPED_SIDE_DATA.items() if kind in side_data]
    if header.dolby_vision:
        dropped.append(_DOLBY_VISION)
    if header.multiview:
        dropped.append(_SECOND_EYE)
    if side_data.keys() & {"EXIF", "UNKNOWN_31"}:
        dropped.append("EXIF")

    stereo = tags["stereo_mode"] if tags.get("stereo_mode") in _ANAGLYPHS else None
    if packing := side_data.get("STEREO3D"):
        kind, flags = struct.unpack_from("2i", packing)
        if kind in _STEREO_MODES:
            stereo = _STEREO_MODES[kind][flags & 1]
        elif kind == _FRAME_SEQUENCE and not header.multiview:
            dropped.append("the frame-sequential stereo layout")

    projection = header.projection
    if not projection and (mapping := side_data.get("SPHERICAL")):
        projection = _parse_spherical_mapping(mapping)
        if not projection and struct.unpack_from("i", mapping) != (_RECTILINEAR,):
            dropped.append("the fisheye or immersive projection")
    if not projection and "equirectangular" in tags.get("spherical-video", ""):
        projection = Projection()

    return DisplayMetadata(read_icc_profile(av_frame), projection, stereo, frozenset(dropped))


def read_track_header(path: Path, stream: av.VideoStream, size: tuple[int, int]) -> TrackHeader:
    """Read the header of an MP4 or Matroska video track, whose frames are decoded at `size`.

    It is empty for another container, and also if it is damaged, since the frames may not be.
    """
    demuxer = stream.container.format.name.split(",")[0]
    with suppress(ArithmeticError, LookupError, StopIteration, ValueError, struct.error):
        if demuxer == "mov":
            return mp4_boxes.read_header(path, stream.id, size)
        if demuxer == "matroska":
            return matroska_elements.read_header(path, stream.container.streams.video.index(stream))
    return TrackHeader()


def check_dolby_vision(path: Path, header: TrackHeader, side_data: Mapping[str, bytes]) -> None:
    """Raise InputError for the Dolby Vision profiles whose base layer has no ordinary colours."""
    profile = None
    if len(record := header.dolby_vision) >= 5:
        number, compatibility = record[2] >> 1, record[4] >> 4
        if number == 5 or (number in (10, 20) and compatibility == 0):
            profile = number
    elif metadata := side_data.get("DOVI_METADATA"):
        # AVDOVIMetadata starts with the offset of its AVDOVIRpuDataHeader.
        (offset,) = struct.unpack_from("N", metadata)
        rpu_profile, full_range = struct.unpack_from("4xB5xB", metadata, offset)
        profile = 5 if rpu_profile == 0 and full_range else None
    if profile:
        raise InputError(
            f"{path} is Dolby Vision profile {profile}, which plays purple and green without its"
            " metadata; convert it to HDR10 first"
        )


def _parse_spherical_mapping(mapping: bytes) -> Projection | None:
    """Convert an AVSphericalMapping, or return None if no output can hold its projection.

    FFmpeg makes one of Apple's boxes and of the older XML too, which `TrackHeader` does not cover.
    """
    kind, yaw, pitch, roll, left, top, right, bottom, padding = struct.unpack_from("4i5I", mapping)
    pose = yaw / 65536, pitch / 65536, roll / 65536
    if kind == _CUBEMAP:
        return Projection(b"cbmp", struct.pack(">8xI", padding), pose)
    if kind == _HALF_EQUIRECTANGULAR:
        left = right = 2**30  # a quarter of the circle is missing on each side
    elif kind not in (_EQUIRECTANGULAR, _TILE):
        return None
    return Projection(b"equi", struct.pack(">4x4I", top, bottom, left, right), pose)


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
        dropped.add(_DROPPED_IMAGEJ["LUTs"])
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and page.bitspersample > 1:
        dropped.add("the TIFF's inverted grey scale (zero is white)")
    profile = page.tags.valueof(_TAG.InterColorProfile)
    profile = profile if isinstance(profile, bytes) else None
    return DisplayMetadata(profile, dropped=frozenset(dropped))


def drop_unusable_profile(display: DisplayMetadata, fmt: PixelFormat) -> DisplayMetadata:
    """Remove an ICC profile that is damaged or is not for frames of this format, as viewers do."""
    profile = display.icc_profile
    if profile is None or is_usable(profile, fmt):
        return display
    if get_colour_space(profile) == "CMYK" and fmt.colour == "rgb":  # applied in decoding
        return replace(display, icc_profile=None)
    dropped = display.dropped | {"an ICC profile that is damaged or does not fit the picture"}
    return replace(display, icc_profile=None, dropped=dropped)


def has_png_chunk(path: Path, kind: bytes) -> bool:
    """Tell whether a PNG has a chunk of this type before its image data."""
    with path.open("rb") as file:
        file.seek(8)
        while len(header := file.read(8)) == 8 and header[4:] not in (kind, b"IDAT"):
            file.seek(int.from_bytes(header[:4]) + 4, 1)
    return header[4:] == kind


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
