"""What an image file says about how it is to be shown, and the metadata that no output keeps."""

import re
import struct
import warnings
from collections.abc import Iterable, Mapping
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
from anytween.media.icc import SRGB_CHROMATICITIES, build_profile, colour_space, is_usable
from anytween.media.side_data import TrackHeader, read_icc_profile
from anytween.timeline import DisplayMetadata, Projection

# What an image file says about how it is to be shown, and the metadata that no output keeps.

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


def read_image_display(path: Path) -> DisplayMetadata:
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
        return DisplayMetadata(
            profile,
            _panorama(info.get("xmp", b"")),
            dropped=frozenset(name for name, present in found.items() if present),
        )
    return DisplayMetadata()


def read_tiff_display(file: tifffile.TiffFile) -> DisplayMetadata:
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
    return DisplayMetadata(
        profile if isinstance(profile, bytes) else None, dropped=frozenset(dropped)
    )


def check_profile(display: DisplayMetadata, form: PixelFormat) -> DisplayMetadata:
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


# What a video file says about how its pictures are to be shown.

_SECOND_EYE = "the second eye of the stereo video (MV-HEVC or MVC)"
_DOLBY_VISION = "Dolby Vision metadata"
# Side data that no output keeps. PyAV knows the newer types only by FFmpeg's numbers.
_DROPPED = {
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
_FRAME_SEQUENCE = 3
# AVSphericalProjection
_EQUIRECTANGULAR, _CUBEMAP, _TILE, _HALF_EQUIRECTANGULAR, _RECTILINEAR = range(5)


def read_track_header(path: Path, stream: av.VideoStream, size: tuple[int, int]) -> TrackHeader:
    """The stream's header. One that is damaged says nothing, since the pictures may be sound."""
    demuxer = stream.container.format.name.split(",")[0]
    with suppress(ArithmeticError, LookupError, StopIteration, ValueError, struct.error):
        if demuxer == "mov":
            return mp4_boxes.read_header(path, stream.id, size)
        if demuxer == "matroska":
            return matroska_elements.read_header(path, stream.container.streams.video.index(stream))
    return TrackHeader()


def refuse_dolby_vision(path: Path, header: TrackHeader, side_data: Mapping[str, bytes]) -> None:
    """Refuse the profiles whose base layer has no ordinary colours."""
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


def read_movie_display(
    path: Path,
    stream: av.VideoStream,
    header: TrackHeader,
    picture: av.VideoFrame,
    side_data: Mapping[str, bytes],
    form: PixelFormat,
) -> DisplayMetadata:
    """Combine the container's header with the side data of the first pictures."""
    if stream.container.format.name in ("apng", "gif"):
        return check_profile(read_image_display(path), form)
    tags = {key.lower(): value for key, value in stream.metadata.items()}
    dropped = [name for kind, name in _DROPPED.items() if kind in side_data]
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
        projection = _projection(mapping)
        if not projection and struct.unpack_from("i", mapping) != (_RECTILINEAR,):
            dropped.append("the fisheye or immersive projection")
    if not projection and "equirectangular" in tags.get("spherical-video", ""):
        projection = Projection()

    display = DisplayMetadata(read_icc_profile(picture), projection, stereo)
    return check_profile(replace(display, dropped=frozenset(dropped)), form)


def _projection(mapping: bytes) -> Projection | None:
    """From an AVSphericalMapping, which FFmpeg also makes of Apple's boxes and the older XML."""
    kind, yaw, pitch, roll, left, top, right, bottom, padding = struct.unpack_from("4i5I", mapping)
    pose = yaw / 65536, pitch / 65536, roll / 65536
    if kind == _CUBEMAP:
        return Projection(b"cbmp", struct.pack(">8xI", padding), pose)
    if kind == _HALF_EQUIRECTANGULAR:
        left = right = 2**30  # a quarter of the circle is missing on each side
    elif kind not in (_EQUIRECTANGULAR, _TILE):
        return None
    return Projection(b"equi", struct.pack(">4x4I", top, bottom, left, right), pose)
