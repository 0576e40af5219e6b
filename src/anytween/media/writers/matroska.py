"""Recording a pixel aspect in a finished Matroska or WebM file.

PyAV cannot pass one to the muxer, and FFV1, ProRes and VP9 do not carry one of their own. The
video's track entry is rewritten in place, in the room that FFmpeg leaves in it.
"""

import io
import zlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

# EBML element IDs
_SEGMENT, _TRACKS, _TRACK_ENTRY, _VIDEO = 0x18538067, 0x1654AE6B, 0xAE, 0xE0
_DISPLAY_WIDTH, _DISPLAY_HEIGHT, _DISPLAY_UNIT = 0x54B0, 0x54BA, 0x54B2
_CRC, _VOID = 0xBF, 0xEC
_UNIT_ASPECT_RATIO = 3
_CRC_ELEMENT_BYTES = 6


def record_pixel_aspect(path: Path, size: tuple[int, int], pixel_aspect: Fraction) -> None:
    """Give the first track, which is the video, the display size that `pixel_aspect` implies."""
    with path.open("r+b") as file:
        _seek_payload(file, _SEGMENT)
        length = _seek_payload(file, _TRACKS)
        start, tracks = file.tell(), file.read(length)
        checksummed = tracks[0] == _CRC
        entries = io.BytesIO(tracks[_CRC_ELEMENT_BYTES * checksummed :])
        entry = entries.read(_seek_payload(entries, _TRACK_ENTRY))
        fields = b""
        for element_id, payload, whole in _split_elements(entry):
            if element_id == _VIDEO:
                is_webm = path.suffix.lower() == ".webm"
                fields += _pack(_VIDEO, _add_display_size(payload, size, pixel_aspect, is_webm))
            elif element_id != _VOID:
                fields += whole
        tracks = _pack_padded(_TRACK_ENTRY, fields, entries.tell()) + entries.read()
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
    element_id, length = _read_vint(file), _read_vint(file)
    return int.from_bytes(element_id), int.from_bytes(length) - (1 << 7 * len(length))


def _read_vint(file: BinaryIO) -> bytes:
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
    void = _to_bytes(_VOID) + (spare - 1 - width | 1 << 7 * width).to_bytes(width)
    return _pack(element_id, payload) + void.ljust(spare, b"\0")


def _to_bytes(number: int) -> bytes:
    return number.to_bytes((number.bit_length() + 7) // 8 or 1)
