"""Exact frame times from a container's rounded timestamps."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from anytween.media.demux import (
    get_path,
    has_presentation_times,
    open_container,
    packets,
    read_video_packets,
)
from anytween.media.discontinuities import UNSET
from anytween.media.source import NOMINAL_RATE

# Exact frame times from a container's rounded timestamps.

Ticks = NDArray[np.int64]
JITTER = Fraction(1, 10)  # of a step: frames this near a grid, on either side, were meant for it
# Of a step: how far a frame may move once uneven steps have shifted the grid. It is over a quarter,
# so that every frame has a place at twice the rate.
SHIFTED_JITTER = Fraction(1, 3)
_USUAL_TOLERANCE = 0.15  # of the median step: a step this near to it can be a usual one
_USUAL_SHARE = 0.6  # of the steps, which must be usual for a clip to be mostly regular
_STRETCH = 30  # frames that share a grid, even if the clock wanders over minutes


@dataclass(frozen=True, eq=False)
class Clock:
    """When each frame starts. Frames beyond the last known one follow at the usual rate."""

    rate: Fraction
    unit: Fraction  # seconds
    edges: Ticks  # in units: each frame's start, then the last one's end
    jitter: Fraction = Fraction(0)  # as in `Video`

    @classmethod
    def regular(cls, rate: Fraction, count: int) -> "Clock":
        """`count` frames at a constant rate."""
        return cls(rate, 1 / rate, np.arange(count + 1))

    @classmethod
    def fit(
        cls, stamps: Ticks, last: int, tick: Fraction, declared: Sequence[Fraction] = ()
    ) -> "Clock":
        """From increasing timestamps and the last frame's length (0 if unknown), in ticks.

        Times go on the grid of a frame rate if rounding is all that keeps them off it. Times that
        jitter around a grid stay as they are, and the rate is that grid's. So do the times of a
        mostly regular clip, whose rate is that of its usual step.
        """
        ticks = stamps - stamps[0]
        steps = np.diff(ticks) if len(ticks) > 1 else np.array([last or 1])
        usual = int(np.sort(steps)[(len(steps) - 1) // 2])
        near = steps[np.abs(steps - usual) <= usual / 3]
        measured = len(near) / (int(near.sum()) * tick)
        for rate in _candidates(declared, measured, tick):
            position = ticks * float(tick * rate)
            slots = np.rint(position).astype(np.int64)
            slack = min(float(max(tick, Fraction(1, 1000)) * rate), 0.25)
            on_grid = np.ptp(position - slots) <= slack * 1.001 and (np.diff(slots) > 0).all()
            held = last * tick * rate  # muxers are careless about it, unless it is a real pause
            on_grid &= held < 1.5 or abs(held - round(held)) <= slack
            if on_grid and round(usual * tick * rate) == 1:
                edges = np.append(slots, slots[-1] + max(1, round(held)))
                return cls(rate, 1 / rate, edges, JITTER if _is_slightly_off(rate) else Fraction(0))
        close = (rate for rate in map(_standard, declared) if abs(rate / measured - 1) < 0.03)
        rate, jitter = _fit_uneven(ticks * float(tick), tick, measured, declared) or (
            next(close, 1 / (usual * tick)),
            Fraction(0),
        )
        return cls(rate, tick, np.append(ticks, ticks[-1] + (last or usual)), jitter)

    @property
    def count(self) -> int:
        """How many frames there are."""
        return len(self.edges) - 1

    @property
    def steady(self) -> bool:
        """Whether every frame lasts 1 / rate."""
        return self.unit * self.rate == 1 and int(self.edges[-1]) == self.count

    def time(self, index: int) -> Fraction:
        """When a frame starts."""
        known = min(index, self.count)
        return int(self.edges[known]) * self.unit + (index - known) / self.rate

    def slot(self, index: int) -> tuple[Fraction, Fraction]:
        """A frame's start and duration."""
        start = self.time(index)
        return start, self.time(index + 1) - start


def _candidates(
    declared: Sequence[Fraction], measured: Fraction, tick: Fraction
) -> Iterator[Fraction]:
    """Rates to try, the most trusted first."""
    for rate in declared:
        if (1 / (rate * tick)).denominator != 1:  # whole ticks cannot be a rounded rate
            if _is_slightly_off(rate) and round(rate, 2) != rate:  # an average of rounded times
                yield from sorted(_whole_and_ntsc(rate), key=lambda one: abs(one - rate))
            yield _standard(rate)
        yield rate
    if (1 / (measured * tick)).denominator == 1:
        yield measured
    yield from (*_whole_and_ntsc(measured), measured.limit_denominator(1001))


def _fit_uneven(
    times: NDArray[np.float64], tick: Fraction, measured: Fraction, declared: Sequence[Fraction]
) -> tuple[Fraction, Fraction] | None:
    """Return the rate and jitter of times that are off any exact grid, or None if it varies."""
    on_one_grid = _jittered(times, measured, declared)
    usual = _measure_usual_rate(times, tick)
    if usual is None:
        return on_one_grid
    rate, margin, has_odd_steps = usual
    if on_one_grid and (not has_odd_steps or abs(on_one_grid[0] - rate) <= margin):
        return on_one_grid
    standards = _whole_and_ntsc(rate)
    plausible = [one for one in standards if abs(one - rate) <= margin]
    if plausible:
        return next((one for one in plausible if one in declared), plausible[0]), SHIFTED_JITTER
    if _is_slightly_off(rate):
        return min(standards, key=lambda one: abs(one - rate)), SHIFTED_JITTER
    return rate.limit_denominator(1001), SHIFTED_JITTER


def _measure_usual_rate(
    times: NDArray[np.float64], tick: Fraction
) -> tuple[Fraction, float, bool] | None:
    """Fit a rate to the runs of usual steps, each with a phase of its own.

    Returns the rate, its margin of error and whether any step is unusual, or None if too many are.
    """
    steps = np.diff(times)
    if len(steps) < 3:
        return None
    median = np.sort(steps)[(len(steps) - 1) // 2]
    deviations, rounding = np.abs(steps - median), 1.001 * min(float(tick), 0.002)
    widest = max(_USUAL_TOLERANCE * median, rounding)
    if np.mean(deviations <= widest) < _USUAL_SHARE:
        return None
    # Where the clock is precise, a step that is only slightly long is no usual one either.
    jitter = 4 * np.median(deviations[deviations <= widest])
    is_usual = deviations <= max(min(jitter, 2 * widest), rounding)
    runs = np.append(0, np.cumsum(~is_usual))

    def centre(values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(values - (np.bincount(runs, values) / np.bincount(runs))[runs])

    numbers, offsets = centre(np.arange(len(times), dtype=np.float64)), centre(times)
    step = numbers @ offsets / (numbers @ numbers)
    variance = np.sum((offsets - step * numbers) ** 2) / max(1, is_usual.sum() - 1)
    step_error = np.sqrt(max(variance, rounding**2 / 12) / (numbers @ numbers))
    return Fraction(1 / float(step)), float(4 * step_error / step**2), not is_usual.all()


def _jittered(
    times: NDArray[np.float64], measured: Fraction, declared: Sequence[Fraction]
) -> tuple[Fraction, Fraction] | None:
    """The rate that fits the times best and their jitter, or None if the rate really varies."""
    steps = np.rint(np.diff(times) * float(measured))
    if len(steps) < 2 or steps.min() < 1:
        return None
    slots, spread = np.append(0, np.cumsum(steps)), 2.001 * float(JITTER)
    fitted = Fraction(float(np.var(slots) / np.cov(slots, times, bias=True)[0, 1]))

    def errors(rate: Fraction) -> NDArray[np.float64]:
        return np.asarray(times * float(rate) - slots)

    def misfit(rate: Fraction) -> float:
        """A few frames cannot tell 30 from 29.97, so there the file's own word counts."""
        return float(np.ptp(errors(rate))) * (1 if rate in declared else 1 + 2 / len(times))

    standard = min(_whole_and_ntsc(fitted), key=misfit)
    for rate in (standard, *(round(fitted, digits) for digits in range(1, 6))):
        if np.ptp(errors(rate)) <= spread:
            farthest = Fraction(float(np.abs(errors(rate)).max()))  # from the first frame's grid
            return rate, max(JITTER, round(farthest, 2) + Fraction(1, 100))
    stretches = np.lib.stride_tricks.sliding_window_view(errors(fitted), min(_STRETCH, len(times)))
    wanders = _is_slightly_off(fitted) and np.ptp(stretches, axis=1).max() <= spread
    return (standard, JITTER) if wanders else None


def _whole_and_ntsc(rate: Fraction) -> tuple[Fraction, Fraction]:
    whole = max(1, round(rate))
    return Fraction(whole), Fraction(whole * 1000, 1001)


def _is_slightly_off(rate: Fraction) -> bool:
    """Whether it is a camera's attempt at a standard rate, such as 30.02."""
    return 0 < min(abs(rate / standard - 1) for standard in _whole_and_ntsc(rate)) < 0.005


def _standard(rate: Fraction) -> Fraction:
    """The whole or NTSC rate that `rate` approximates, if there is one."""
    for standard in (Fraction(round(rate)), Fraction(round(rate * 1.001) * 1000, 1001)):
        if abs(standard / rate - 1) < 1e-4:
            return standard
    return rate


# Which frames a video file holds and when, found without decoding them.

_NO_TIMESTAMPS = 0x80  # FFmpeg's AVFMT_NOTIMESTAMPS


@dataclass(frozen=True, eq=False)
class PacketIndex:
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


def index_packets(
    container: InputContainer, stream: av.VideoStream, first: list[av.VideoFrame]
) -> PacketIndex:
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
        return PacketIndex(Clock.regular(rate, max(1, len(stamps))), None, cut_short)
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
    return PacketIndex(clock, stamps if timed else None, truncated)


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
