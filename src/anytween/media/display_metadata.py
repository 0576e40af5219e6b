"""Reading how a video is to be shown: its ICC profile, projection and stereo mode.

The result is a `DisplayMetadata`. That also names the input's metadata that no output can
keep, such as EXIF or closed captions, so that the user is told of the loss.
"""

import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import av

from anytween.errors import InputError
from anytween.frame import PixelFormat
from anytween.media import matroska_elements, mp4_boxes
from anytween.media.icc import get_colour_space, is_usable
from anytween.media.side_data import TrackHeader, read_icc_profile
from anytween.timeline import DisplayMetadata, Projection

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
    stream: av.VideoStream,
    header: TrackHeader,
    av_frame: av.VideoFrame,
    side_data: Mapping[str, bytes],
) -> DisplayMetadata:
    """Combine a video's track header and stream tags with the side data of its first frames."""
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
