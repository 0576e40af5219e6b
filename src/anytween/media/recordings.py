"""Finding the bytes at which MPEG recordings were joined.

FFmpeg lists a file's streams once, near its start. A later recording may use other PIDs or
codecs, so it has to be opened as a file of its own.
"""

import re
import zlib
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

_CHUNK_BYTES = 1 << 20
_TS_PACKET_BYTES = 188
# A transport packet in which a payload starts, with or without an adaptation field.
_PAYLOAD_START = re.compile(rb"\x47[\x40-\x5f].[\x10-\x1f\x30-\x3f]", re.DOTALL)
_PAT, _PMT = 0, 2  # table IDs
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
# An MPEG-2 or MPEG-1 pack header, followed by a system header.
_SYSTEM_PACK = re.compile(
    rb"\x00\x00\x01\xba(?:[\x40-\x7f].{9}\xff{0,7}|[\x20-\x2f].{7})\x00\x00\x01\xbb", re.DOTALL
)
_SCR_LEAP_TICKS = 90_000


def find_recordings(path: Path, demuxer: str) -> list[range]:
    """Split an "mpegts" or "mpeg" file into byte ranges whose streams stay the same."""
    starts = _find_table_changes(path) if demuxer == "mpegts" else _find_clock_resets(path)
    edges = sorted({0, *starts, path.stat().st_size})
    return [range(start, stop) for start, stop in pairwise(edges)]


def _find_table_changes(path: Path) -> Iterator[int]:
    """Yield the position of the PAT that announces each change of programs or streams."""
    tables: dict[tuple[int, bytes], bytes] = {}
    latest_pat = 0
    for position, _, packet in _search(path, _PAYLOAD_START):
        section = _read_table(packet)
        if section is None:
            continue
        table_id, program_number, body = section[0], section[3:5], section[8:-4]
        if table_id == _PAT:
            latest_pat, program_number = position, b""
        if tables.setdefault((table_id, program_number), body) != body:
            yield latest_pat
            pat = body if table_id == _PAT else tables.get((_PAT, b""), b"")
            tables = {(_PAT, b""): pat, (table_id, program_number): body}


def _read_table(packet: bytes) -> bytes | None:
    """Return the PAT or PMT in a transport packet, if it holds a whole and undamaged one."""
    has_adaptation_field = packet[3] & 0x20
    payload = packet[5 + int.from_bytes(packet[4:5]) :] if has_adaptation_field else packet[4:]
    section = payload[1 + int.from_bytes(payload[:1]) :]  # after the pointer field
    section = section[: 3 + (int.from_bytes(section[1:3]) & 0xFFF)]
    if len(section) < 12 or section[0] not in (_PAT, _PMT):
        return None
    # MPEG's CRC is zlib's with the bits of each byte in the opposite order.
    return section if zlib.crc32(section.translate(_REVERSED_BITS)) == 0xFFFFFFFF else None


def _find_clock_resets(path: Path) -> Iterator[int]:
    """Yield the position of each pack whose SCR starts again, or leaps as the streams change."""
    last_scr, last_header = -1, b""
    for position, length, data in _search(path, _SYSTEM_PACK):
        scr = _read_scr(data)
        header = data[length:][: 2 + int.from_bytes(data[length : length + 2])]
        changed = header != last_header and scr - last_scr > _SCR_LEAP_TICKS
        if last_header and (scr <= last_scr or changed):
            yield position
        last_scr, last_header = scr, header


def _read_scr(pack: bytes) -> int:
    """Return a pack header's system clock reference, in ticks of 90 kHz."""
    is_mpeg2 = pack[4] & 0x40
    bits = int.from_bytes(pack[4:9]) >> (3 if is_mpeg2 else 1)  # three fields, with marker bits
    return (bits >> 32 & 7) << 30 | (bits >> 16 & 0x7FFF) << 15 | bits & 0x7FFF


def _search(path: Path, pattern: re.Pattern[bytes]) -> Iterator[tuple[int, int, bytes]]:
    """Yield each match's position and length, and a transport packet's worth of bytes from it."""
    with path.open("rb") as file:
        for offset in range(0, path.stat().st_size, _CHUNK_BYTES):
            file.seek(offset)
            chunk = file.read(_CHUNK_BYTES + _TS_PACKET_BYTES)
            for match in pattern.finditer(chunk):
                start = match.start()
                if start < _CHUNK_BYTES:
                    yield offset + start, len(match[0]), chunk[start : start + _TS_PACKET_BYTES]
