"""Which frames a video file holds and when, found without decoding them."""

from array import array
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from anytween.media.demuxing import (
    get_path,
    has_presentation_times,
    open_container,
    packets,
    read_video_packets,
)
from anytween.media.readers.clock import Clock, Ticks
from anytween.media.source import NOMINAL_RATE
from anytween.media.splices import UNSET

_NO_TIMESTAMPS = 0x80  # FFmpeg's AVFMT_NOTIMESTAMPS


@dataclass(frozen=True, eq=False)
class Schedule:
    """A video's clock, and how to find a decoded picture's place on it."""

    clock: Clock
    stamps: Ticks | None  # each frame's timestamp; None if pictures can only be counted
    truncated: bool

    def place(self, picture: av.VideoFrame, earliest: int) -> int:
        """The number of a picture that comes no sooner than frame `earliest`."""
        if self.stamps is None or picture.pts is None:
            return earliest
        index = int(np.searchsorted(self.stamps, picture.pts))
        known = index < len(self.stamps) and self.stamps[index] == picture.pts
        return max(index, earliest) if known else earliest


def scan(container: InputContainer, stream: av.VideoStream, first: list[av.VideoFrame]) -> Schedule:
    """Read every packet's timestamps. `first` is the video's first picture or two."""
    table, cut_short = array("q"), False
    for packet in read_video_packets(get_path(container)):
        cut_short = packet.is_corrupt
        if not packet.is_discard and not _is_hidden(packet):
            table.extend(UNSET if t is None else t for t in (packet.pts, packet.dts))
            table.append(packet.duration or 0)
    shown, decoded, lengths = np.array(table, np.int64).reshape(-1, 3).T
    rates = (stream.guessed_rate, stream.average_rate, stream.base_rate)
    declared = [Fraction(rate.numerator, rate.denominator) for rate in rates if rate]
    tick = Fraction(stream.time_base or 1)
    timed = has_presentation_times(container) and first[0].pts is not None
    stamps = shown if timed else decoded
    if container.format.flags & _NO_TIMESTAMPS or not _usable(stamps, decoded, container):
        rate = declared[0] if declared else NOMINAL_RATE
        if container.format.name == "mpeg" and not first[0].interlaced_frame:
            rate = _check_rate(rate, decoded, tick)
        return Schedule(Clock.regular(rate, max(1, len(stamps))), None, cut_short)
    # MP4 gives lengths in decoding order, whichever frames they go with.
    last = int(lengths[-1 if container.format.name.startswith("mov") else stamps.argmax()])
    stamps = np.sort(stamps)
    if timed:
        stamps = stamps[stamps >= min(first[0].pts or 0, stamps[-1])]  # it may start mid-group
        if first[0].interlaced_frame and len(stamps) > 2 and first[-1].pts == stamps[2]:
            stamps = stamps[::2]  # each field has a packet of its own
    clock = Clock.fit(_spread(stamps), last, tick, declared)
    end = int(stamps[0]) * tick + clock.time(clock.count)
    truncated = cut_short or _promises_more(container, stream, end, clock.rate)
    return Schedule(clock, stamps if timed else None, truncated)


def _check_rate(guessed: Fraction, decoded: Ticks, tick: Fraction) -> Fraction:
    """Return FFmpeg's guess, unless a discontinuity misled it and the DTS shows another rate."""
    timed = np.flatnonzero(decoded != UNSET)
    steps = np.diff(decoded[timed]) / np.diff(timed)
    if not len(steps) or np.median(steps) < 1:
        return guessed
    measured = 1 / (round(float(np.median(steps))) * tick)
    return guessed if 2 / 3 < guessed / measured < 3 / 2 else measured


def _is_hidden(packet: "av.Packet[Any]") -> bool:
    """VP8 keeps reference pictures that are never shown in packets of their own."""
    return packet.stream.codec_context.name == "vp8" and not memoryview(packet)[0] & 0x10


def _usable(stamps: Ticks, decoded: Ticks, container: InputContainer) -> bool:
    if not len(stamps) or (stamps == UNSET).any() or 2 * len(np.unique(stamps)) <= len(stamps):
        return False
    # A chained Ogg file starts its clock again. MPEG's discontinuities are closed already.
    chained = container.format.name == "ogg" and (np.diff(decoded[decoded != UNSET]) < 0).any()
    return not chained


def _spread(stamps: Ticks) -> Ticks:
    """Sorted timestamps, with repeated ones moved on so that each has a time of its own."""
    values, firsts = np.unique(stamps, return_index=True)
    order = np.arange(len(stamps))
    even = values[0] + np.rint(np.interp(order, firsts, values - values[0])).astype(np.int64)
    return np.asarray(np.maximum.accumulate(even - order) + order)


def _promises_more(
    container: InputContainer, stream: av.VideoStream, end: Fraction, rate: Fraction
) -> bool:
    """Whether the file says that it goes on beyond `end`, where the packets stop."""
    name, slack = container.format.name, max(2 / rate, Fraction(1, 10))
    if name.startswith("mov"):
        entries = stream.index_entries
        size = container.size or 0
        return bool(len(entries)) and entries[len(entries) - 1].pos >= size > 0
    if name == "gif":
        with Path(container.name).open("rb") as file:
            file.seek(max(0, (container.size or 0) - 256))
            return b"\0;" not in file.read()  # its closing bytes
    if name == "avi":
        return stream.frames * Fraction(stream.time_base or 0) > end + slack
    promised = Fraction(container.duration or 0, av.time_base) - slack
    if name.startswith(("matroska", "flv")) and promised > end:
        # The header has only the longest track's length, and that need not be the picture.
        with open_container(Path(container.name)) as again:
            return not any(
                ((packet.pts or 0) + (packet.duration or 0)) * packet.time_base >= promised
                for packet in packets(again, *again.streams)
            )
    return False
