"""What a video file says about how its pictures are to be shown."""

import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import av

from anytween.errors import InputError
from anytween.frame import Format
from anytween.media.headers import matroska, mp4
from anytween.media.headers.track import TrackHeader
from anytween.media.readers.image_display import check_profile, read_image_display
from anytween.media.side_data import read_icc_profile
from anytween.timeline import Display, Projection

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
            return mp4.read_header(path, stream.id, size)
        if demuxer == "matroska":
            return matroska.read_header(path, stream.container.streams.video.index(stream))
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
    form: Format,
) -> Display:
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

    display = Display(read_icc_profile(picture), projection, stereo)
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
