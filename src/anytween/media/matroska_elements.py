"""Reading and writing the Matroska and WebM track metadata that PyAV gives no access to.

That is the crop, 360-degree projection, Dolby Vision record, HDR levels and pixel aspect. The file
is EBML: a tree of elements, each an ID, a size and a body. Writing happens after FFmpeg has closed
the file. The video's TrackEntry is rewritten in place, so that nothing else moves, and what it
gains is taken from padding or from a blank track name that `reserve_room` asked for.
"""

import io
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, NamedTuple

from anytween.media import side_data
from anytween.timeline import Projection, VideoInfo

WEBM_STEREO_MODES = ("left_right", "right_left", "top_bottom", "bottom_top")

# Element IDs, from RFC 9559.
_SEGMENT, _TRACKS, _TRACK_ENTRY, _NAME, _VIDEO = 0x18538067, 0x1654AE6B, 0xAE, 0x536E, 0xE0
_VOID, _CRC32 = 0xEC, 0xBF
_PIXEL_SIZE = 0xB0, 0xBA  # width, height
_PIXEL_CROP = 0x54CC, 0x54BB, 0x54DD, 0x54AA  # left, top, right, bottom
_DISPLAY_WIDTH, _DISPLAY_HEIGHT, _DISPLAY_UNIT = 0x54B0, 0x54BA, 0x54B2
_BLOCK_ADDITION_MAPPING, _ADDITION_TYPE, _ADDITION_DATA = 0x41E4, 0x41E7, 0x41ED
_PROJECTION, _PROJECTION_TYPE, _PROJECTION_PRIVATE = 0x7670, 0x7671, 0x7672
_PROJECTION_POSE = 0x7673, 0x7674, 0x7675  # yaw, pitch, roll
_COLOUR, _MASTERING_METADATA = 0x55B0, 0x55D0
_CONTENT_LIGHT = 0x55BC, 0x55BD  # MaxCLL, MaxFALL
_CHROMATICITIES = range(0x55D1, 0x55D9)
_LUMINANCE = 0x55DA, 0x55D9  # minimum, maximum

_PROJECTION_CODES = {b"equi": 1, b"cbmp": 2, b"mshp": 3}
_UNIT_ASPECT_RATIO = 3  # a value of DisplayUnit
_CRC32_ELEMENT_BYTES = 6
_SPARE_BYTES = 64  # reserved beyond the new elements, for size fields that grow and a display size


class _Element(NamedTuple):
    """One EBML element that has been read into memory."""

    id: int
    body: bytes
    raw: bytes  # the whole element as it is stored, with its ID and size


def read_header(path: Path, video_index: int) -> side_data.TrackHeader:
    """Read the header of a video track, which `video_index` counts among the video tracks only."""
    with path.open("rb") as file:
        tracks = file.read(_seek_tracks(file))
    entries = [element.body for element in _parse(tracks) if element.id == _TRACK_ENTRY]
    entry = [body for body in entries if _VIDEO in _parse_bodies(body)][video_index]
    video = _parse_bodies(_parse_bodies(entry)[_VIDEO])
    width, height, left, top, right, bottom = (
        int.from_bytes(video.get(element_id, b"")) for element_id in (*_PIXEL_SIZE, *_PIXEL_CROP)
    )
    crop = left, top, width - left - right, height - top - bottom
    mappings = [_parse_bodies(e.body) for e in _parse(entry) if e.id == _BLOCK_ADDITION_MAPPING]
    additions = {one.get(_ADDITION_TYPE): one.get(_ADDITION_DATA, b"") for one in mappings}
    dolby_records = (additions[box] for box in side_data.DOLBY_VISION_BOXES if box in additions)
    return side_data.TrackHeader(
        crop=crop if left or top or right or bottom else None,
        projection=_parse_projection(video.get(_PROJECTION, b"")),
        dolby_vision=next(dolby_records, b""),
        multiview=b"mvcC" in additions,
    )


def _parse_projection(body: bytes) -> Projection | None:
    """Parse a Projection element, or return None if the video is flat."""
    fields = _parse_bodies(body)
    code = int.from_bytes(fields.get(_PROJECTION_TYPE, b""))
    kind = next((kind for kind, known in _PROJECTION_CODES.items() if known == code), None)
    if kind is None:
        return None
    angles = (fields.get(element_id) or bytes(4) for element_id in _PROJECTION_POSE)
    yaw, pitch, roll = (struct.unpack(">f" if len(a) == 4 else ">d", a)[0] for a in angles)
    if not all(abs(angle) <= 360 for angle in (yaw, pitch, roll)):
        yaw = pitch = roll = 0.0
    return Projection(kind, fields.get(_PROJECTION_PRIVATE) or bytes(20), (yaw, pitch, roll))


def pack_metadata(info: VideoInfo) -> bytes:
    """Return the children of Video for a projection and HDR levels, or b"" if there are none.

    FFmpeg writes the stereo mode itself.
    """
    levels, elements = side_data.LightLevels.from_info(info), b""
    if projection := info.display.projection:
        fields = _pack(_PROJECTION_TYPE, _encode_uint(_PROJECTION_CODES[projection.kind]))
        fields += _pack(_PROJECTION_PRIVATE, projection.data)
        fields += _pack_floats(_PROJECTION_POSE, projection.pose_degrees)
        elements += _pack(_PROJECTION, fields)
    colour = _pack_uints(zip(_CONTENT_LIGHT, levels.content_nits, strict=False))
    mastering = _pack_floats(_CHROMATICITIES, levels.chromaticities)
    mastering += _pack_floats(_LUMINANCE, levels.luminance_nits)
    if mastering:
        colour += _pack(_MASTERING_METADATA, mastering)
    if colour:
        elements += _pack(_COLOUR, colour)
    return elements


def reserve_room(elements: bytes) -> dict[str, str]:
    """Return stream tags that give the track a blank name, for `insert_metadata` to use up."""
    return {"title": " " * (len(elements) + _SPARE_BYTES)}


def insert_metadata(path: Path, elements: bytes) -> None:
    """Add the result of `pack_metadata` to a finished file, in place of the track's blank name.

    An element that is there already, as Colour may be, gains the children of the new one.
    """

    def merge(video: bytes) -> bytes:
        added, merged = _parse_bodies(elements), b""
        for old in _parse(video):
            merged += _pack(old.id, old.body + added.pop(old.id)) if old.id in added else old.raw
        return merged + b"".join(_pack(element_id, body) for element_id, body in added.items())

    _rewrite_video(path, merge, discard=(_VOID, _NAME))


def record_pixel_aspect(path: Path, size: tuple[int, int], pixel_aspect: Fraction) -> None:
    """Give a finished file the display size that `pixel_aspect` implies for frames of `size`.

    PyAV cannot pass a pixel aspect to the muxer, and FFV1, ProRes and VP9 carry none of their own.
    The few bytes that it takes are always there, as padding that FFmpeg leaves.
    """

    def set_display_size(video: bytes) -> bytes:
        old = _parse_bodies(video)  # the muxer sets a display size for stereo video
        width = int.from_bytes(old.get(_DISPLAY_WIDTH, _encode_uint(size[0]))) * pixel_aspect
        height = int.from_bytes(old.get(_DISPLAY_HEIGHT, _encode_uint(size[1])))
        if path.suffix.lower() == ".webm":  # its only unit is the pixel
            display = {_DISPLAY_WIDTH: max(1, round(width))}
            if height != size[1]:  # which is the default
                display[_DISPLAY_HEIGHT] = height
        else:
            ratio = (width / height).limit_denominator(2**16)
            display = {_DISPLAY_WIDTH: ratio.numerator, _DISPLAY_HEIGHT: ratio.denominator}
            display[_DISPLAY_UNIT] = _UNIT_ASPECT_RATIO
        replaced = _DISPLAY_WIDTH, _DISPLAY_HEIGHT, _DISPLAY_UNIT
        kept = b"".join(element.raw for element in _parse(video) if element.id not in replaced)
        return kept + _pack_uints(display.items())

    _rewrite_video(path, set_display_size, discard=(_VOID,))


def _rewrite_video(path: Path, edit: Callable[[bytes], bytes], discard: tuple[int, ...]) -> None:
    """Replace the body of the first track's Video element with what `edit` makes of it.

    Tracks keeps its length and a valid checksum. The room comes from its padding, from the entry's
    oversized size field, and from the entry's children whose IDs are in `discard`.
    """
    with path.open("r+b") as file:
        length = _seek_tracks(file)
        start, children = file.tell(), _parse(file.read(length))
        has_crc = children[0].id == _CRC32
        entry, *others = (child for child in children if child.id not in (_CRC32, _VOID))
        fields = b"".join(
            _pack(_VIDEO, edit(field.body)) if field.id == _VIDEO else field.raw
            for field in _parse(entry.body)
            if field.id not in discard
        )
        rest = b"".join(other.raw for other in others)
        room = length - len(rest) - (_CRC32_ELEMENT_BYTES if has_crc else 0)
        tracks = _pack_padded(_TRACK_ENTRY, fields, room) + rest
        if has_crc:
            tracks = _pack(_CRC32, zlib.crc32(tracks).to_bytes(4, "little")) + tracks
        file.seek(start)
        file.write(tracks)


def _seek_tracks(file: BinaryIO) -> int:
    """Move to the body of the Tracks element, and return its length."""
    end = file.seek(0, io.SEEK_END)
    file.seek(0)
    for wanted in (_SEGMENT, _TRACKS):
        length = next(size for element_id, size in _walk(file, end) if element_id == wanted)
    return min(length, side_data.MAX_HEADER_FIELD_BYTES)


def _walk(file: BinaryIO, end: int) -> Iterator[tuple[int, int]]:
    """Yield the ID and size of each element up to `end`, with the file positioned at its body."""
    while file.tell() < end:
        element_id, size = _read_vint(file), _read_vint(file)
        size ^= 1 << (size.bit_length() - 1)  # only an ID keeps the bit that marks its length
        body_start = file.tell()
        yield element_id, min(size, end - body_start)
        file.seek(min(body_start + size, end))


def _read_vint(file: BinaryIO) -> int:
    """Read a variable-length integer, whose leading zero bits count the bytes that follow."""
    first = file.read(1)
    if first in (b"", b"\0"):
        raise ValueError("not a variable-length integer")
    return int.from_bytes(first + file.read(8 - first[0].bit_length()))


def _parse(data: bytes) -> list[_Element]:
    """Split the body of an element into its children."""
    file, start, elements = io.BytesIO(data), 0, []
    for element_id, size in _walk(file, len(data)):
        body = file.read(size)
        elements.append(_Element(element_id, body, data[start : file.tell()]))
        start = file.tell()
    return elements


def _parse_bodies(data: bytes) -> dict[int, bytes]:
    """Return the bodies of an element's children by ID. Of a repeated ID, the last is kept."""
    return {element.id: element.body for element in _parse(data)}


def _pack(element_id: int, body: bytes, extra_size_bytes: int = 0) -> bytes:
    """Encode an element, with the shortest size field unless `extra_size_bytes` widens it."""
    width = ((len(body) + 1).bit_length() + 6) // 7 + extra_size_bytes  # all ones means "unknown"
    return _encode_uint(element_id) + (len(body) | 1 << 7 * width).to_bytes(width) + body


def _pack_padded(element_id: int, body: bytes, total_bytes: int) -> bytes:
    """Encode an element, followed by a Void element that makes it `total_bytes` long in all."""
    spare = total_bytes - len(_pack(element_id, body))
    if spare in (0, 1):  # a Void element takes two bytes at least
        return _pack(element_id, body, extra_size_bytes=spare)
    width = min(spare - 1, 8)  # of the Void's size field
    void = _encode_uint(_VOID) + (spare - 1 - width | 1 << 7 * width).to_bytes(width)
    return _pack(element_id, body) + void.ljust(spare, b"\0")


def _pack_uints(fields: Iterable[tuple[int, int]]) -> bytes:
    """Encode an element for each pair of an ID and an unsigned integer."""
    return b"".join(_pack(element_id, _encode_uint(value)) for element_id, value in fields)


def _pack_floats(element_ids: Iterable[int], values: Iterable[float]) -> bytes:
    """Encode an element for each value, of which there may be none."""
    fields = zip(element_ids, values, strict=False)
    return b"".join(_pack(element_id, struct.pack(">d", value)) for element_id, value in fields)


def _encode_uint(number: int) -> bytes:
    return number.to_bytes((number.bit_length() + 7) // 8 or 1)
