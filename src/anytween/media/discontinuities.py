"""Finding and closing the timestamp discontinuities of MPEG transport and program streams.

Such files are often several recordings with their bytes appended. `find_recordings` splits a file
where its streams change, since FFmpeg lists streams only once, near the start, and so a later
recording has to be opened as a file of its own.

`find_splices` then splits the video into segments wherever its DTS jumps, and shifts each segment
to follow the one before. A `SegmentTracker` gives every audio or subtitle packet the shift of the
segment that it belongs to, so that all tracks stay in sync.

Times are in ticks of 90 kHz, and positions in bytes from the start of the file.
"""

import re
import zlib
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

TICK_SECONDS = Fraction(1, 90_000)
NO_TIMESTAMP = np.iinfo(np.int64).min  # FFmpeg's AV_NOPTS_VALUE
PACKET_DTYPE = np.dtype([(name, "i8") for name in ("position", "pts", "dts", "duration", "key")])
PacketTable = NDArray[np.void]  # of PACKET_DTYPE, in the order of the file

_WRAP_TICKS = 2**33
_MAX_GAP_TICKS = 90_000  # a longer gap in both video and audio is a discontinuity
_MAX_SILENT_GAP_TICKS = 900_000  # the same, where there is no audio to tell it from a pause
_MAX_GAP_STEPS = 10  # it must also exceed this many usual steps, so that a time-lapse has none
_CONTIGUOUS_TICKS = 4500  # how far a packet may start from the end of the one before
_MAX_REORDERED_FRAMES = 16
_MAX_SCR_GAP_TICKS = 90_000

_CHUNK_BYTES = 1 << 20
_TS_PACKET_BYTES = 188
_PAT, _PMT = 0, 2  # table IDs
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
# A transport packet in which a payload starts, with or without an adaptation field.
_PAYLOAD_START = re.compile(rb"\x47[\x40-\x5f].[\x10-\x1f\x30-\x3f]", re.DOTALL)
# An MPEG-2 or MPEG-1 pack header, followed by a system header.
_SYSTEM_PACK = re.compile(
    rb"\x00\x00\x01\xba(?:[\x40-\x7f].{9}\xff{0,7}|[\x20-\x2f].{7})\x00\x00\x01\xbb", re.DOTALL
)


@dataclass(frozen=True)
class Segment:
    """A run of video packets with no discontinuity among them."""

    packets: range  # their numbers
    position: int  # where it starts in the file
    shift: int  # added to its timestamps
    start: int  # the PTS of its first frame, once shifted
    end: int  # when its last frame ends, once shifted


@dataclass(frozen=True, eq=False)
class Splices:
    """How a file's video divides into segments, and what joins them into one timeline."""

    segments: Sequence[Segment]
    positions: NDArray[np.int64]  # of each video packet
    dts: NDArray[np.int64]  # of each video packet, or of the last one before it that has one
    repaired_pts: Mapping[int, int]  # by packet number, and not yet shifted

    @property
    def discontinuities(self) -> list[Segment]:
        """The segments whose timestamps do not carry on from the one before."""
        return [
            later
            for earlier, later in pairwise(self.segments)
            if abs(_unwrap(later.shift - earlier.shift)) > _CONTIGUOUS_TICKS
        ]

    def get_video_shift(self, number: int) -> int:
        """Return the ticks to add to the timestamps of the video packet with this number."""
        index = bisect_right(self.segments, number, key=lambda segment: segment.packets.start)
        return self.segments[index - 1].shift

    def find_packet(self, ticks: int) -> int:
        """Return the number of the last video packet whose shifted DTS is no later, or else 0."""
        numbers = range(len(self.dts))
        after = bisect_right(numbers, ticks, key=lambda n: self.dts[n] + self.get_video_shift(n))
        return max(0, after - 1)

    def shift_near(self, number: int, pts: int) -> int:
        """Shift a timestamp of any stream, which is stored near that video packet."""
        dts = int(self.dts[number])
        return dts + self.get_video_shift(number) + _unwrap(pts - dts)


class SegmentTracker:
    """Assigns the packets of one audio or subtitle stream to segments, in the order of the file.

    A muxer may write a stream ahead of the video or behind it, so a packet near a splice can
    belong to the segment on the other side. It is judged by its timestamp as well as its position.
    """

    def __init__(self, splices: Splices, recording: range) -> None:
        self._splices = splices
        self._index = self._find_segment(recording.start)  # of the current segment
        self._last_index = self._find_segment(recording.stop - 1)
        self._expected_pts: int | None = None  # where the previous packet ended
        self._shift = 0

    def place(self, position: int, pts: int, duration: int) -> tuple[Segment, int]:
        """Return the segment that the stream's next packet belongs to, and its shifted PTS."""
        segments, expected = self._splices.segments, self._expected_pts
        stored_in = self._find_segment(position)
        is_contiguous = expected is not None and abs(pts - expected) <= _CONTIGUOUS_TICKS
        has_ended = pts + self._shift >= segments[self._index].end
        if not is_contiguous or (stored_in > self._index and has_ended):
            last = min(stored_in if is_contiguous else stored_in + 1, self._last_index)
            if not is_contiguous and self._index < last and self._is_continued_in_next(pts):
                self._index += 1
            else:
                candidates = range(min(max(self._index, stored_in - 1), last), last + 1)
                self._index = min(candidates, key=lambda i: self._measure_error(i, position, pts))
            # FFmpeg undoes the wrap at 33 bits in a way that depends on where it began to read.
            ahead = pts - self._get_video_dts(self._index, position)
            self._shift = segments[self._index].shift + _unwrap(ahead) - ahead
        self._expected_pts = pts + duration
        return segments[self._index], pts + self._shift

    def _is_continued_in_next(self, pts: int) -> bool:
        """Tell whether the stream has jumped just as far as the video does at its next splice."""
        if self._expected_pts is None:
            return False
        next_shift = self._splices.segments[self._index + 1].shift
        gap = pts + next_shift - self._expected_pts - self._shift
        return abs(_unwrap(gap)) <= _CONTIGUOUS_TICKS

    def _find_segment(self, position: int) -> int:
        """Return the index of the segment whose bytes include a position."""
        return bisect_right(self._splices.segments, position, key=lambda one: one.position) - 1

    def _get_video_dts(self, index: int, position: int) -> int:
        """Return the DTS of the segment's video packet that is nearest to a position."""
        numbers = self._splices.segments[index].packets
        number = int(np.searchsorted(self._splices.positions, position, "right")) - 1
        return int(self._splices.dts[min(max(number, numbers.start), numbers.stop - 1)])

    def _measure_error(self, index: int, position: int, pts: int) -> int:
        """Return a packet's distance from a segment's DTS, plus how far outside it it is stored."""
        segments, stored_in = self._splices.segments, self._find_segment(position)
        dts = self._get_video_dts(index, position)
        stored_at = self._get_video_dts(stored_in, position) + segments[stored_in].shift
        return abs(_unwrap(pts - dts)) + abs(dts + segments[index].shift - stored_at)


def find_splices(
    video: PacketTable,
    audio: PacketTable,
    recordings: Sequence[range],
    new_streams: Collection[int] = (),
) -> Splices:
    """Split the video into segments at its discontinuities, and lay them end to end.

    At least one video packet must have a DTS. `recordings` are byte ranges, and `new_streams` has
    the numbers of the packets at which another video stream takes over.
    """
    timed = np.flatnonzero(video["dts"] != NO_TIMESTAMP)
    latest_timed = np.maximum(np.searchsorted(timed, np.arange(len(video)), "right") - 1, 0)
    dts, positions = video["dts"][timed[latest_timed]], video["position"].copy()
    steps, usual_step = np.diff(dts), _measure_step(video, 0)
    max_gap = _MAX_GAP_TICKS if len(audio) else _MAX_SILENT_GAP_TICKS
    max_gap = max(max_gap, _MAX_GAP_STEPS * usual_step)
    jumps = [
        int(number) + 1
        for number in np.flatnonzero((steps < 0) | (steps > max_gap))
        if not _has_audio_between(audio, positions[number:][:2], dts[number:][:2])
    ]
    segments: list[Segment] = []
    shift, position, earlier, repaired_pts = 0, 0, video[:0], {}
    for first, stop in pairwise(sorted({0, *jumps, *new_streams, len(video)})):
        table = video[first:stop].copy()
        if stop < len(video) and (number := _find_guessed_pts(table)) is not None:
            pts = int(dts[stop - 1]) + _measure_step(table, usual_step)
            table["pts"][number] = repaired_pts[first + number] = pts
        start, end = _measure_extent(table, int(dts[first]), usual_step)
        if segments:
            step = _measure_step(earlier, usual_step)
            offset = int(dts[first - 1]) + step - int(dts[first])
            if table["key"][0] or _has_collision(earlier, table, offset, step):
                shift = max(segment.end for segment in segments[-_MAX_REORDERED_FRAMES:]) - start
            else:  # within a group of pictures, only a DTS that carries on keeps their order
                shift += offset
            joins = (one.start for one in recordings if one.start > positions[first - 1])
            position = min(int(positions[first]), next(joins, int(positions[first])))
        segments.append(Segment(range(first, stop), position, shift, start + shift, end + shift))
        earlier = table
    return Splices(segments, positions, dts, repaired_pts)


def _unwrap(difference: int) -> int:
    """Return the difference nearest to zero that 33 bits cannot tell from this one."""
    return (difference + _WRAP_TICKS // 2) % _WRAP_TICKS - _WRAP_TICKS // 2


def _measure_step(table: PacketTable, default: int) -> int:
    """Return the median DTS step; failing that `default`, or if it is 0 a packet's duration."""
    timed = np.flatnonzero(table["dts"] != NO_TIMESTAMP)
    steps = np.diff(table["dts"][timed]) // np.diff(timed)
    steps = np.sort(steps[steps > 0])
    return int(steps[(len(steps) - 1) // 2]) if len(steps) else default or int(table["duration"][0])


def _find_guessed_pts(table: PacketTable) -> int | None:
    """Return the number of a segment's last reference frame, if it has no PTS of its own.

    It then shares the position of the packet before, and FFmpeg has given it the DTS of the next
    reference frame, which lies beyond the discontinuity.
    """
    reordered = np.flatnonzero(table["pts"] != table["dts"])
    number = int(reordered[-1]) if len(reordered) else 0
    is_guessed = number > 0 and table["position"][number] == table["position"][number - 1]
    return number if is_guessed and table["dts"][number] != NO_TIMESTAMP else None


def _measure_extent(table: PacketTable, first_dts: int, usual_step: int) -> tuple[int, int]:
    """Return when a segment's first frame starts and its last one ends, before any shift."""
    step = _measure_step(table, usual_step)
    pts = table["pts"][table["pts"] != NO_TIMESTAMP]
    if not len(pts):
        return first_dts, first_dts + len(table) * step
    start, end = int(pts.min()), int(pts.max()) + step
    if len(pts) < len(table):  # a program stream need not give every frame a PTS
        end = max(end, start + len(table) * step)
    return start, end


def _has_audio_between(
    audio: PacketTable, positions: NDArray[np.int64], dts: NDArray[np.int64]
) -> bool:
    """Tell whether audio plays on through the middle of the gap between two video packets."""
    margin = (dts[1] - dts[0]) // 3
    stored_between = (audio["position"] >= positions[0]) & (audio["position"] <= positions[1])
    played_between = (audio["pts"] > dts[0] + margin) & (audio["pts"] < dts[1] - margin)
    return bool((stored_between & played_between).any())


def _has_collision(earlier: PacketTable, later: PacketTable, offset: int, step: int) -> bool:
    """Tell whether moving `later` by `offset` would show two frames at once."""
    before, after = earlier["pts"][-_MAX_REORDERED_FRAMES:], later["pts"][:_MAX_REORDERED_FRAMES]
    distances = before[before != NO_TIMESTAMP, None] - (after[after != NO_TIMESTAMP] + offset)
    return bool((np.abs(distances) < step / 2).any())


def find_recordings(path: Path, demuxer: str) -> list[range]:
    """Split an "mpegts" or "mpeg" file into byte ranges within which its streams stay the same."""
    starts = _find_table_changes(path) if demuxer == "mpegts" else _find_scr_resets(path)
    edges = sorted({0, *starts, path.stat().st_size})
    return [range(start, stop) for start, stop in pairwise(edges)]


def _find_table_changes(path: Path) -> Iterator[int]:
    """Yield the position of each PAT that announces a change of programs or streams."""
    tables: dict[tuple[int, bytes], bytes] = {}  # by table ID and program number
    latest_pat = 0
    for position, _, packet in _search_file(path, _PAYLOAD_START):
        section = _parse_section(packet)
        if section is None:
            continue
        table_id, program_number, body = section[0], section[3:5], section[8:-4]
        if table_id == _PAT:
            latest_pat, program_number = position, b""
        if tables.setdefault((table_id, program_number), body) != body:
            yield latest_pat
            pat = body if table_id == _PAT else tables.get((_PAT, b""), b"")
            tables = {(_PAT, b""): pat, (table_id, program_number): body}


def _parse_section(packet: bytes) -> bytes | None:
    """Return the PAT or PMT in a transport packet, if it holds a whole and undamaged one."""
    has_adaptation_field = packet[3] & 0x20
    payload = packet[5 + int.from_bytes(packet[4:5]) :] if has_adaptation_field else packet[4:]
    section = payload[1 + int.from_bytes(payload[:1]) :]  # after the pointer field
    section = section[: 3 + (int.from_bytes(section[1:3]) & 0xFFF)]
    if len(section) < 12 or section[0] not in (_PAT, _PMT):
        return None
    # MPEG's CRC is zlib's with the bits of each byte in the opposite order.
    return section if zlib.crc32(section.translate(_REVERSED_BITS)) == 0xFFFFFFFF else None


def _find_scr_resets(path: Path) -> Iterator[int]:
    """Yield the position of each pack whose SCR starts again, or jumps as the streams change."""
    last_scr, last_header = -1, b""
    for position, length, data in _search_file(path, _SYSTEM_PACK):
        scr = _parse_scr(data)
        header = data[length:][: 2 + int.from_bytes(data[length : length + 2])]  # lists the streams
        has_changed = header != last_header and scr - last_scr > _MAX_SCR_GAP_TICKS
        if last_header and (scr <= last_scr or has_changed):
            yield position
        last_scr, last_header = scr, header


def _parse_scr(pack: bytes) -> int:
    """Return the system clock reference (SCR) in a program stream's pack header."""
    is_mpeg2 = pack[4] & 0x40
    bits = int.from_bytes(pack[4:9]) >> (3 if is_mpeg2 else 1)  # three fields, with marker bits
    return (bits >> 32 & 7) << 30 | (bits >> 16 & 0x7FFF) << 15 | bits & 0x7FFF


def _search_file(path: Path, pattern: re.Pattern[bytes]) -> Iterator[tuple[int, int, bytes]]:
    """Yield each match's position and length, and a transport packet's worth of bytes from it."""
    with path.open("rb") as file:
        for offset in range(0, path.stat().st_size, _CHUNK_BYTES):
            file.seek(offset)
            chunk = file.read(_CHUNK_BYTES + _TS_PACKET_BYTES)
            for match in pattern.finditer(chunk):
                start = match.start()
                if start < _CHUNK_BYTES:
                    yield offset + start, len(match[0]), chunk[start : start + _TS_PACKET_BYTES]
