"""The elements in the video track entry of a Matroska or WebM file."""

import io
import struct
import zlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

from anytween.media.side_data import (
    DOLBY_VISION_BOXES,
    LARGEST_FIELD_BYTES,
    LightLevels,
    TrackHeader,
)
from anytween.timeline import Projection, VideoInfo

# The elements in the video track entry of a Matroska or WebM file.

WEBM_STEREO_MODES = ("left_right", "right_left", "top_bottom", "bottom_top")
_SEGMENT, _TRACKS, _TRACK_ENTRY, _NAME, _VIDEO = 0x18538067, 0x1654AE6B, 0xAE, 0x536E, 0xE0
_VOID, _CRC32 = 0xEC, 0xBF
_PIXEL_SIZE = 0xB0, 0xBA  # width, height
_PIXEL_CROP = 0x54CC, 0x54BB, 0x54DD, 0x54AA  # left, top, right, bottom
_BLOCK_ADDITION_MAPPING, _ADDITION_TYPE, _ADDITION_DATA = 0x41E4, 0x41E7, 0x41ED
_PROJECTION, _PROJECTION_TYPE, _PROJECTION_PRIVATE = 0x7670, 0x7671, 0x7672
_PROJECTION_POSE = 0x7673, 0x7674, 0x7675  # yaw, pitch, roll
_PROJECTION_TYPES = {b"equi": 1, b"cbmp": 2, b"mshp": 3}
_COLOUR, _MASTERING_METADATA = 0x55B0, 0x55D0
_CONTENT_LIGHT = 0x55BC, 0x55BD  # MaxCLL, MaxFALL
_CHROMATICITIES = range(0x55D1, 0x55D9)
_LUMINANCE = 0x55DA, 0x55D9  # minimum, maximum
_SPARE_BYTES = 64  # reserved for the longer size fields of the elements that are rewritten

Elements = list[tuple[int, bytes]]  # each an ID and a body


def read_header(path: Path, position: int) -> TrackHeader:
    """The header of the video track at `position` among the file's video tracks."""
    with path.open("rb") as file:
        tracks = _parse(file.read(_seek_tracks(file)))
    entries = [_parse(body) for key, body in tracks if key == _TRACK_ENTRY]
    entry = [entry for entry in entries if _VIDEO in dict(entry)][position]
    video = dict(_parse(dict(entry)[_VIDEO]))
    width, height, left, top, right, bottom = (
        int.from_bytes(video.get(key, b"")) for key in (*_PIXEL_SIZE, *_PIXEL_CROP)
    )
    crop = left, top, width - left - right, height - top - bottom
    mappings = [dict(_parse(body)) for key, body in entry if key == _BLOCK_ADDITION_MAPPING]
    additions = {one.get(_ADDITION_TYPE): one.get(_ADDITION_DATA, b"") for one in mappings}
    return TrackHeader(
        crop if left or top or right or bottom else None,
        _projection(dict(_parse(video.get(_PROJECTION, b"")))),
        next((additions[kind] for kind in DOLBY_VISION_BOXES if kind in additions), b""),
        multiview=b"mvcC" in additions,
    )


def build_elements(video: VideoInfo) -> bytes:
    """The children of `Video` for a projection and light levels. FFmpeg writes the stereo mode."""
    levels, elements = LightLevels.of(video), []
    if projection := video.display.projection:
        fields = [
            (_PROJECTION_TYPE, bytes([_PROJECTION_TYPES[projection.kind]])),
            (_PROJECTION_PRIVATE, projection.data),
            *zip(_PROJECTION_POSE, map(_float, projection.pose_degrees), strict=True),
        ]
        elements.append((_PROJECTION, _serialise(fields)))
    colour = list(zip(_CONTENT_LIGHT, (n.to_bytes(4) for n in levels.content_nits), strict=False))
    mastering = [
        *zip(_CHROMATICITIES, map(_float, levels.chromaticities), strict=False),
        *zip(_LUMINANCE, map(_float, levels.luminance_nits), strict=False),
    ]
    if mastering:
        colour.append((_MASTERING_METADATA, _serialise(mastering)))
    if colour:
        elements.append((_COLOUR, _serialise(colour)))
    return _serialise(elements)


def reserve_room(elements: bytes) -> dict[str, str]:
    """Stream metadata that gives the track a blank name, a little longer than the elements."""
    return {"title": " " * (len(elements) + _SPARE_BYTES)}


def insert_elements(path: Path, elements: bytes) -> None:
    """Merge elements into the first track's `Video`, in place of the room that was reserved."""
    with path.open("r+b") as file:
        length = _seek_tracks(file)
        start, tracks = file.tell(), file.read(length)
        stream = io.BytesIO(tracks)
        size = next(size for key, size in _walk(stream, length) if key == _TRACK_ENTRY)
        before, entry, after = tracks[: stream.tell()], stream.read(size), stream.read()
        kept = b"".join(
            _serialise([(_VIDEO, _merge(body, elements))]) if key == _VIDEO else whole
            for key, body, whole in _split(entry)
            if key != _NAME
        )
        padding = size - len(kept) - len(_serialise([(_VOID, b"")]))
        tracks = before + kept + _serialise([(_VOID, bytes(padding))]) + after
        if tracks[0] == _CRC32:
            tracks = tracks[:2] + zlib.crc32(tracks[6:]).to_bytes(4, "little") + tracks[6:]
        file.seek(start)
        file.write(tracks)


def _merge(video: bytes, additions: bytes) -> bytes:
    """The body of `Video` with more elements. Those that it has already gain their children."""
    added, merged = dict(_parse(additions)), b""
    for key, body, whole in _split(video):
        merged += _serialise([(key, body + added.pop(key))]) if key in added else whole
    return merged + _serialise(list(added.items()))


def _projection(fields: dict[int, bytes]) -> Projection | None:
    number = int.from_bytes(fields.get(_PROJECTION_TYPE, b""))
    kind = next((kind for kind, code in _PROJECTION_TYPES.items() if code == number), None)
    if kind is None:
        return None
    angles = (fields.get(key) or bytes(4) for key in _PROJECTION_POSE)
    yaw, pitch, roll = (struct.unpack(">f" if len(a) == 4 else ">d", a)[0] for a in angles)
    if not all(abs(angle) <= 360 for angle in (yaw, pitch, roll)):
        yaw = pitch = roll = 0.0
    return Projection(kind, fields.get(_PROJECTION_PRIVATE) or bytes(20), (yaw, pitch, roll))


def _seek_tracks(file: BinaryIO) -> int:
    """Move to the body of `Tracks`, and return its length."""
    end = file.seek(0, io.SEEK_END)
    file.seek(0)
    next(size for key, size in _walk(file, end) if key == _SEGMENT)
    return min(next(size for key, size in _walk(file, end) if key == _TRACKS), LARGEST_FIELD_BYTES)


def _walk(file: BinaryIO, end: int) -> Iterator[tuple[int, int]]:
    """The ID and size of each element from here on. At each, the file stands at its body."""
    while file.tell() < end:
        key, size = _read_vint(file), _read_vint(file)
        size ^= 1 << (size.bit_length() - 1)  # the bit that marks its length
        body = file.tell()
        yield key, min(size, end - body)
        file.seek(min(body + size, end))


def _read_vint(file: BinaryIO) -> int:
    first = file.read(1)
    if first in (b"", b"\0"):
        raise ValueError("not a variable-length integer")
    return int.from_bytes(first + file.read(8 - first[0].bit_length()))


def _split(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """The ID, body and complete bytes of each element."""
    stream, start = io.BytesIO(data), 0
    for key, size in _walk(stream, len(data)):
        body = stream.read(size)
        yield key, body, data[start : stream.tell()]
        start = stream.tell()


def _parse(data: bytes) -> Elements:
    return [(key, body) for key, body, _ in _split(data)]


def _serialise(elements: Elements) -> bytes:
    """Every size is written in four bytes."""
    return b"".join(
        key.to_bytes((key.bit_length() + 7) // 8) + (1 << 28 | len(body)).to_bytes(4) + body
        for key, body in elements
    )


def _float(value: float) -> bytes:
    return struct.pack(">d", value)


# Recording a pixel aspect in a finished Matroska or WebM file.
#
# PyAV cannot pass one to the muxer, and FFV1, ProRes and VP9 do not carry one of their own. The
# video's track entry is rewritten in place, in the room that FFmpeg leaves in it.

# EBML element IDs
_SEGMENT_ID, _TRACKS_ID, _TRACK_ENTRY_ID, _VIDEO_ID = 0x18538067, 0x1654AE6B, 0xAE, 0xE0
_DISPLAY_WIDTH, _DISPLAY_HEIGHT, _DISPLAY_UNIT = 0x54B0, 0x54BA, 0x54B2
_CRC, _VOID_ID = 0xBF, 0xEC
_UNIT_ASPECT_RATIO = 3
_CRC_ELEMENT_BYTES = 6


def record_pixel_aspect(path: Path, size: tuple[int, int], pixel_aspect: Fraction) -> None:
    """Give the first track, which is the video, the display size that `pixel_aspect` implies."""
    with path.open("r+b") as file:
        _seek_payload(file, _SEGMENT_ID)
        length = _seek_payload(file, _TRACKS_ID)
        start, tracks = file.tell(), file.read(length)
        checksummed = tracks[0] == _CRC
        entries = io.BytesIO(tracks[_CRC_ELEMENT_BYTES * checksummed :])
        entry = entries.read(_seek_payload(entries, _TRACK_ENTRY_ID))
        fields = b""
        for element_id, payload, whole in _split_elements(entry):
            if element_id == _VIDEO_ID:
                is_webm = path.suffix.lower() == ".webm"
                fields += _pack(_VIDEO_ID, _add_display_size(payload, size, pixel_aspect, is_webm))
            elif element_id != _VOID_ID:
                fields += whole
        tracks = _pack_padded(_TRACK_ENTRY_ID, fields, entries.tell()) + entries.read()
        if checksummed:
            tracks = _pack(_CRC, zlib.crc32(tracks).to_bytes(4, "little")) + tracks
        file.seek(start)
        file.write(tracks)


def _add_display_size(
    video: bytes, size: tuple[int, int], pixel_aspect: Fraction, is_webm: bool
) -> bytes:
    """The payload of a Video element, with its display width scaled by `pixel_aspect`."""
    display = {_DISPLAY_WIDTH: size[0], _DISPLAY_HEIGHT: size[1], _DISPLAY_UNIT: 0}
    others = b""
    for element_id, payload, whole in _split_elements(video):
        if element_id in display:  # the muxer sets these for stereo video
            display[element_id] = int.from_bytes(payload)
        else:
            others += whole
    width, height = display[_DISPLAY_WIDTH] * pixel_aspect, display[_DISPLAY_HEIGHT]
    if is_webm:  # its only unit is the pixel, and the height defaults to the picture's
        display = {_DISPLAY_WIDTH: max(1, round(width))}
        display |= {_DISPLAY_HEIGHT: height} if height != size[1] else {}
    else:
        shape = (width / height).limit_denominator(2**16)
        display = {
            _DISPLAY_WIDTH: shape.numerator,
            _DISPLAY_HEIGHT: shape.denominator,
            _DISPLAY_UNIT: _UNIT_ASPECT_RATIO,
        }
    return others + b"".join(_pack(key, _to_bytes(value)) for key, value in display.items())


def _read_header(file: BinaryIO) -> tuple[int, int]:
    """Read an element's ID and the length of its payload."""
    element_id, length = _read_file_vint(file), _read_file_vint(file)
    return int.from_bytes(element_id), int.from_bytes(length) - (1 << 7 * len(length))


def _read_file_vint(file: BinaryIO) -> bytes:
    """Read a variable-length integer, whose leading zeros count the bytes that follow."""
    first = file.read(1)
    return first + file.read(8 - first[0].bit_length())


def _seek_payload(file: BinaryIO, wanted_id: int) -> int:
    """Skip elements up to the payload of the wanted one, and return its length."""
    while True:
        element_id, length = _read_header(file)
        if element_id == wanted_id:
            return length
        file.seek(length, io.SEEK_CUR)


def _split_elements(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield each element's ID, its payload, and the whole element with its header."""
    file = io.BytesIO(data)
    while (start := file.tell()) < len(data):
        element_id, length = _read_header(file)
        payload = file.read(length)
        yield element_id, payload, data[start : file.tell()]


def _pack(element_id: int, payload: bytes, extra_length_bytes: int = 0) -> bytes:
    """An element, with the shortest length field unless `extra_length_bytes` widens it."""
    width = ((len(payload) + 1).bit_length() + 6) // 7 + extra_length_bytes
    return _to_bytes(element_id) + (len(payload) | 1 << 7 * width).to_bytes(width) + payload


def _pack_padded(element_id: int, payload: bytes, total_bytes: int) -> bytes:
    """An element followed by padding, `total_bytes` long in all."""
    spare = total_bytes - len(_pack(element_id, payload))
    if spare in (0, 1):  # a Void element takes two bytes at least
        return _pack(element_id, payload, extra_length_bytes=spare)
    width = min(spare - 1, 8)  # of the Void's length field
    void = _to_bytes(_VOID_ID) + (spare - 1 - width | 1 << 7 * width).to_bytes(width)
    return _pack(element_id, payload) + void.ljust(spare, b"\0")


def _to_bytes(number: int) -> bytes:
    return number.to_bytes((number.bit_length() + 7) // 8 or 1)
