"""Closing the timestamp discontinuities of MPEG transport and program streams.

The picture is split into segments wherever its clock leaps, and each segment is shifted to follow
the one before. Every other packet takes the shift of the segment that it belongs to, so that all
tracks stay together. Times are in ticks of 90 kHz, and positions in bytes.
"""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

TICK_SECONDS = Fraction(1, 90_000)
UNSET = np.iinfo(np.int64).min
PACKET = np.dtype([(name, np.int64) for name in ("position", "pts", "dts", "duration", "key")])
Table = NDArray[np.void]  # of PACKET, in the order of the file
_WRAP_TICKS = 2**33
_LEAP_TICKS = 90_000  # a longer gap in both picture and sound is a discontinuity
_SILENT_LEAP_TICKS = 900_000  # the same, where there is no sound to tell it from a pause
_LEAP_STEPS = 10  # and it must be this many usual steps, so that a time-lapse has none
_CONTIGUOUS_TICKS = 4500  # how far a packet may start from the end of the one before
_REORDERED_FRAMES = 16


@dataclass(frozen=True)
class Segment:
    """A run of picture packets on one clock."""

    packets: range  # their numbers
    position: int  # where it starts in the file
    shift: int  # added to its timestamps
    start: int  # when its first picture is shown, once shifted
    end: int


@dataclass(frozen=True, eq=False)
class Splices:
    """A file's segments, and the picture's DTS at each position."""

    segments: Sequence[Segment]
    positions: NDArray[np.int64]
    times: NDArray[np.int64]
    repaired_pts: Mapping[int, int]  # by packet number, and not yet shifted

    @property
    def leaps(self) -> list[Segment]:
        """The segments whose clock does not carry on from the one before."""
        return [
            later
            for earlier, later in pairwise(self.segments)
            if abs(_unwrap(later.shift - earlier.shift)) > _CONTIGUOUS_TICKS
        ]

    def get_picture_shift(self, number: int) -> int:
        """Return the shift of the picture packet with this number."""
        index = bisect_right(self.segments, number, key=lambda segment: segment.packets.start)
        return self.segments[index - 1].shift


class Follower:
    """Assigns the packets of one sound or subtitle stream to segments, in the order of the file.

    A muxer may write a stream ahead of the picture or behind it, so a packet near a splice can
    belong to the segment on the other side.
    """

    def __init__(self, splices: Splices, recording: range) -> None:
        self._splices = splices
        self._index = self._find_segment(recording.start)
        self._last_index = self._find_segment(recording.stop - 1)
        self._expected: int | None = None
        self._shift = 0

    def place(self, position: int, pts: int, duration: int) -> tuple[Segment, int]:
        """Return the next packet's segment, and its PTS on the closed clock."""
        here = self._find_segment(position)
        contiguous = self._expected is not None and abs(pts - self._expected) <= _CONTIGUOUS_TICKS
        has_ended = pts + self._shift >= self._splices.segments[self._index].end
        if not contiguous or (here > self._index and has_ended):
            last = min(here if contiguous else here + 1, self._last_index)
            candidates = range(min(max(self._index, here - 1), last), last + 1)
            if not contiguous and self._index < last and self._continues_in_next(pts):
                candidates = range(self._index + 1, self._index + 2)
            self._index = min(candidates, key=lambda index: self._cost(index, position, pts))
            # FFmpeg undoes the wrap at 33 bits in a way that depends on where it began to read.
            ahead = pts - self._get_picture_time(self._index, position)
            self._shift = self._splices.segments[self._index].shift + _unwrap(ahead) - ahead
        self._expected = pts + duration
        return self._splices.segments[self._index], pts + self._shift

    def _continues_in_next(self, pts: int) -> bool:
        """Tell whether the stream has leapt just as far as the picture does at its next splice."""
        if self._expected is None:
            return False
        gap = pts + self._splices.segments[self._index + 1].shift - self._expected - self._shift
        return abs(_unwrap(gap)) <= _CONTIGUOUS_TICKS

    def _find_segment(self, position: int) -> int:
        return bisect_right(self._splices.segments, position, key=lambda one: one.position) - 1

    def _get_picture_time(self, index: int, position: int) -> int:
        """Return the DTS of the segment's picture packet that is nearest to a position."""
        numbers = self._splices.segments[index].packets
        number = int(np.searchsorted(self._splices.positions, position, "right")) - 1
        return int(self._splices.times[min(max(number, numbers.start), numbers.stop - 1)])

    def _cost(self, index: int, position: int, pts: int) -> int:
        """Add how far a packet is from a segment's clock to how far it is outside the segment."""
        segments, here = self._splices.segments, self._find_segment(position)
        time = self._get_picture_time(index, position)
        time_here = self._get_picture_time(here, position)
        outside = abs(time + segments[index].shift - time_here - segments[here].shift)
        return abs(_unwrap(pts - time)) + outside


def find_splices(
    pictures: Table, sounds: Table, recordings: Sequence[range], new_streams: Collection[int] = ()
) -> Splices:
    """Split the picture into segments, and lay them end to end.

    At least one picture packet must have a DTS. `new_streams` has the numbers of the packets
    at which another video stream takes over.
    """
    timed = np.flatnonzero(pictures["dts"] != UNSET)
    latest_timed = np.maximum(np.searchsorted(timed, np.arange(len(pictures)), "right") - 1, 0)
    times, positions = pictures["dts"][timed[latest_timed]], pictures["position"].copy()
    steps = np.diff(times)
    usual_step = _measure_step(pictures, 0)
    longest = max(_LEAP_TICKS if len(sounds) else _SILENT_LEAP_TICKS, _LEAP_STEPS * usual_step)
    leaps = [
        int(number) + 1
        for number in np.flatnonzero((steps < 0) | (steps > longest))
        if not _has_sound_between(sounds, positions[number:][:2], times[number:][:2])
    ]
    segments: list[Segment] = []
    shift, earlier, repaired_pts = 0, pictures[:0], {}
    for first, stop in pairwise(sorted({0, *leaps, *new_streams, len(pictures)})):
        table = pictures[first:stop].copy()
        if stop < len(pictures) and (number := _find_guessed_pts(table)) is not None:
            pts = int(times[stop - 1]) + _measure_step(table, usual_step)
            table["pts"][number] = repaired_pts[first + number] = pts
        start, end = _measure_extent(table, int(times[first]), usual_step)
        position = 0
        if segments:
            previous = segments[-1]
            # A leap within a group of pictures keeps their order only if the DTS carries on.
            step = _measure_step(earlier, usual_step)
            offset = int(times[first - 1]) + step - int(times[first])
            interleaves = not table["key"][0] and not _collides(earlier, table, offset, step)
            reached = max(segment.end for segment in segments[-_REORDERED_FRAMES:])
            shift = previous.shift + offset if interleaves else reached - start
            joins = (one.start for one in recordings if one.start > positions[first - 1])
            position = min(int(positions[first]), next(joins, int(positions[first])))
        segments.append(Segment(range(first, stop), position, shift, start + shift, end + shift))
        earlier = table
    return Splices(segments, positions, times, repaired_pts)


def _unwrap(difference: int) -> int:
    """Return the difference nearest to zero that 33 bits cannot tell from this one."""
    return (difference + _WRAP_TICKS // 2) % _WRAP_TICKS - _WRAP_TICKS // 2


def _measure_step(table: Table, default: int) -> int:
    """Return the usual time from one picture packet to the next."""
    timed = np.flatnonzero(table["dts"] != UNSET)
    steps = np.diff(table["dts"][timed]) // np.diff(timed)
    steps = np.sort(steps[steps > 0])
    return int(steps[(len(steps) - 1) // 2]) if len(steps) else default or int(table["duration"][0])


def _find_guessed_pts(table: Table) -> int | None:
    """Return the number of a segment's last reference picture, if it has no PTS of its own.

    It then shares the position of the packet before, and FFmpeg has given it the DTS of the next
    reference picture, which is on another clock.
    """
    reordered = np.flatnonzero(table["pts"] != table["dts"])
    number = int(reordered[-1]) if len(reordered) else 0
    guessed = number > 0 and table["position"][number] == table["position"][number - 1]
    return number if guessed and table["dts"][number] != UNSET else None


def _measure_extent(table: Table, first_dts: int, usual_step: int) -> tuple[int, int]:
    """Return when a segment's first picture is shown, and when its last one ends."""
    step = _measure_step(table, usual_step)
    shown = table["pts"][table["pts"] != UNSET]
    if not len(shown):
        return first_dts, first_dts + len(table) * step
    start, end = int(shown.min()), int(shown.max()) + step
    if len(shown) < len(table):  # a program stream need not time every picture
        end = max(end, start + len(table) * step)
    return start, end


def _has_sound_between(
    sounds: Table, positions: NDArray[np.int64], times: NDArray[np.int64]
) -> bool:
    """Tell whether sound plays on through the middle of the gap between two picture packets."""
    margin = (times[1] - times[0]) // 3
    stored_between = (sounds["position"] >= positions[0]) & (sounds["position"] <= positions[1])
    heard_between = (sounds["pts"] > times[0] + margin) & (sounds["pts"] < times[1] - margin)
    return bool((stored_between & heard_between).any())


def _collides(earlier: Table, later: Table, offset: int, step: int) -> bool:
    """Tell whether moving `later` by `offset` would show two pictures at once."""
    before, after = earlier["pts"][-_REORDERED_FRAMES:], later["pts"][:_REORDERED_FRAMES]
    distances = before[before != UNSET, None] - (after[after != UNSET] + offset)
    return bool((np.abs(distances) < step / 2).any())
