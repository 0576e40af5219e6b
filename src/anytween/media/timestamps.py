"""Recovering a video's frame rate and exact frame times from its container's rounded timestamps.

`index_packets` reads every timestamp without decoding. `FrameTimes.fit` finds which of these holds:

- On a grid: only rounding keeps them off the multiples of 1 / rate, so they are snapped to those.
- Soft pulldown: frames last two or three of NTSC's fields. They are kept, and the rate is NTSC's.
- Jittered: they scatter around one grid. They are kept, and the rate is the grid's.
- Mostly regular: a few odd steps shift the grid. They are kept, and the rate is the usual step's.
- Variable: they are kept, and the rate is nominal.

A step is the time from one frame to the next, and a tick is one unit of the stream's time base.
"""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.container import InputContainer
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from anytween.interlacing import PULLDOWN_FIELD_RATE
from anytween.media import demux
from anytween.media.discontinuities import NO_TIMESTAMP
from anytween.media.source import NOMINAL_RATE

Ticks = NDArray[np.int64]
Floats = NDArray[np.float64]
NumberedFrames = Iterator[tuple[int, av.VideoFrame]]

_JITTER_STEPS = Fraction(1, 10)  # frames this near a grid, on either side, were meant for it
# How far a frame may move once odd steps have shifted the grid. It is over a quarter, so that every
# frame has a place at twice the rate.
_SHIFTED_JITTER_STEPS = Fraction(1, 3)
_USUAL_TOLERANCE_STEPS = 0.15  # a step this near to the median can be a usual one
_MIN_USUAL_FRACTION = 0.6  # of the steps, which must be usual for a clip to be mostly regular
_LOCAL_GRID_FRAMES = 30  # this many share a grid, even if the camera's clock drifts over minutes
_AVFMT_NOTIMESTAMPS = 0x80


@dataclass(frozen=True, eq=False)
class FrameTimes:
    """A video's frame rate, and when each frame starts, in seconds from the first."""

    rate: Fraction
    time_base: Fraction  # seconds in a unit of `edges`
    edges: Ticks  # each frame's start, then the last one's end
    jitter: Fraction = Fraction(0)  # in steps, as in `VideoInfo`

    @classmethod
    def fit(
        cls, pts: Ticks, last_duration: int, time_base: Fraction, declared: Sequence[Fraction] = ()
    ) -> Self:
        """Return the frame times that best explain some increasing timestamps.

        `last_duration` is the last frame's, in ticks, or 0 if it is unknown. `declared` has the
        frame rates that the file states, the most trusted first.
        """
        ticks = pts - pts[0]
        steps = np.diff(ticks) if len(ticks) > 1 else np.array([last_duration or 1])
        usual_step = int(np.quantile(steps, 0.5, method="lower"))
        near_usual = steps[np.abs(steps - usual_step) <= usual_step / 3]
        measured = len(near_usual) / (int(near_usual.sum()) * time_base)
        for rate in _propose_rates(declared, measured, time_base):
            edges = _snap_to_grid(ticks, last_duration, time_base, rate)
            if edges is not None and round(usual_step * time_base * rate) == 1:
                jitter = _JITTER_STEPS if _is_near_standard(rate) else Fraction(0)
                return cls(rate, 1 / rate, edges, jitter)
        edges = np.append(ticks, ticks[-1] + (last_duration or usual_step))
        if _has_soft_pulldown(steps, time_base):
            return cls(PULLDOWN_FIELD_RATE / 2, time_base, edges)
        if fit := _fit_off_grid(ticks * float(time_base), time_base, measured, declared):
            rate, jitter = fit
            return cls(rate, time_base, edges, jitter)
        close = (r for r in map(_snap_to_standard, declared) if abs(r / measured - 1) < 0.03)
        return cls(next(close, 1 / (usual_step * time_base)), time_base, edges)

    @property
    def count(self) -> int:
        """The number of frames."""
        return len(self.edges) - 1

    @property
    def constant_rate(self) -> bool:
        """Whether every frame lasts 1 / rate."""
        return self.time_base * self.rate == 1 and int(self.edges[-1]) == self.count

    @property
    def duration(self) -> Fraction:
        """When the last frame ends."""
        return self.get_time(self.count)

    def get_time(self, index: int) -> Fraction:
        """Return when a frame starts. Those beyond the last known one follow at `rate`."""
        known = min(index, self.count)
        return int(self.edges[known]) * self.time_base + (index - known) / self.rate

    def get_timing(self, index: int) -> tuple[Fraction, Fraction]:
        """Return a frame's start and its duration."""
        start = self.get_time(index)
        return start, self.get_time(index + 1) - start


@dataclass(frozen=True, eq=False)
class PacketIndex:
    """What a video's packets tell without decoding: its frames, their times and any truncation."""

    times: FrameTimes
    pts: Ticks | None  # of each frame, sorted; None if decoded frames can only be counted
    truncated: bool

    def number_frames(self, decoded: Iterator[av.VideoFrame | None]) -> NumberedFrames:
        """Pair decoded frames with their numbers, which skip the frames that were lost."""
        number = 0
        for av_frame in decoded:
            if av_frame is not None:
                if self.pts is not None and av_frame.pts is not None:
                    found = int(np.searchsorted(self.pts, av_frame.pts))
                    if found < len(self.pts) and self.pts[found] == av_frame.pts:
                        number = max(number, found)
                yield number, av_frame
                number += 1
            elif number and self.pts is None:  # without timestamps, a failure counts as one frame
                number += 1


def index_packets(
    container: InputContainer, stream: av.VideoStream, first_frames: list[av.VideoFrame]
) -> PacketIndex:
    """Read every packet's timestamps. `first_frames` are the first two decoded, or the only one."""
    table, ends_corrupt = array("q"), False
    for packet in demux.read_video_packets(demux.get_path(container)):
        ends_corrupt = packet.is_corrupt
        if not packet.is_discard and not _is_hidden(packet):
            table.extend(demux.get_timestamps(packet))
    pts, dts, durations = np.array(table, np.int64).reshape(-1, 3).T
    rates = (stream.guessed_rate, stream.average_rate, stream.base_rate)
    declared = [Fraction(rate.numerator, rate.denominator) for rate in rates if rate]
    time_base, first = Fraction(stream.time_base or 1), first_frames[0]
    has_pts = demux.has_presentation_times(container) and first.pts is not None
    ticks = pts if has_pts else dts
    if not _are_usable(ticks, dts, container):
        rate = declared[0] if declared else NOMINAL_RATE
        if container.format.name == "mpeg" and not first.interlaced_frame:
            rate = _correct_guessed_rate(rate, dts, time_base)
        if _has_soft_pulldown(durations, time_base):  # which frame has which is not known
            rate = _snap_to_standard(1 / (int(durations.sum()) * time_base) * len(durations))
        edges = np.arange(max(1, len(ticks)) + 1)
        return PacketIndex(FrameTimes(rate, 1 / rate, edges), None, ends_corrupt)
    # MP4 gives durations in decoding order, whichever frames they go with.
    last = -1 if container.format.name.startswith("mov") else ticks.argmax()
    ticks = np.sort(ticks)
    if has_pts:
        ticks = ticks[ticks >= min(first.pts or 0, ticks[-1])]  # it may start within a GOP
        if first.interlaced_frame and len(ticks) > 2 and first_frames[-1].pts == ticks[2]:
            ticks = ticks[::2]  # each field has a packet of its own
    times = FrameTimes.fit(_spread_duplicate_pts(ticks), int(durations[last]), time_base, declared)
    end = int(ticks[0]) * time_base + times.duration
    truncated = ends_corrupt or _is_truncated(container, stream, end, times.rate)
    return PacketIndex(times, ticks if has_pts else None, truncated)


def _has_soft_pulldown(steps: Ticks, time_base: Fraction) -> bool:
    """Tell whether many frames last three of NTSC's fields, and nearly all of the others two."""
    fields = steps * float(time_base * PULLDOWN_FIELD_RATE)
    twos, threes = (int(np.sum(np.abs(fields - count) < 0.1)) for count in (2, 3))
    return min(twos, threes) > max(2, len(steps) / 50) and twos + threes > 0.9 * len(steps)


def _is_hidden(packet: demux.Packet) -> bool:
    """Tell whether a packet is a VP8 reference frame that is never shown."""
    return packet.stream.codec_context.name == "vp8" and not memoryview(packet)[0] & 0x10


def _are_usable(ticks: Ticks, dts: Ticks, container: InputContainer) -> bool:
    """Tell whether every frame has a real timestamp, most are distinct, and they never restart."""
    if container.format.flags & _AVFMT_NOTIMESTAMPS or (ticks == NO_TIMESTAMP).any():
        return False
    # A chained Ogg file starts its clock again. MPEG's discontinuities are closed already.
    is_chained = container.format.name == "ogg" and (np.diff(dts[dts != NO_TIMESTAMP]) < 0).any()
    return not is_chained and 2 * len(set(ticks.tolist())) > len(ticks)


def _correct_guessed_rate(guessed: Fraction, dts: Ticks, time_base: Fraction) -> Fraction:
    """Return FFmpeg's guess, unless a discontinuity misled it and the DTS shows another rate."""
    timed = np.flatnonzero(dts != NO_TIMESTAMP)
    steps = np.diff(dts[timed]) / np.diff(timed)
    if not len(steps) or np.median(steps) < 1:
        return guessed
    measured = 1 / (round(float(np.median(steps))) * time_base)
    return guessed if 2 / 3 < guessed / measured < 3 / 2 else measured


def _spread_duplicate_pts(ticks: Ticks) -> Ticks:
    """Make sorted timestamps strictly increasing, by spreading equal ones up to the next value."""
    values, firsts = np.unique(ticks, return_index=True)
    numbers = np.arange(len(ticks))
    spread = values[0] + np.rint(np.interp(numbers, firsts, values - values[0])).astype(np.int64)
    return np.asarray(np.maximum.accumulate(spread - numbers) + numbers)


def _is_truncated(
    container: InputContainer, stream: av.VideoStream, end: Fraction, rate: Fraction
) -> bool:
    """Tell whether the file says that it goes on beyond `end`, the second when its packets stop."""
    demuxer, file_bytes = container.format.name, container.size or 0
    tolerance = max(2 / rate, Fraction(1, 10))
    if demuxer.startswith("mov"):
        entries = stream.index_entries
        return bool(len(entries)) and entries[len(entries) - 1].pos >= file_bytes > 0
    if demuxer == "gif":
        with Path(container.name).open("rb") as file:
            file.seek(max(0, file_bytes - 256))
            return b"\0;" not in file.read()  # its trailer
    if demuxer == "avi":
        return stream.frames * Fraction(stream.time_base or 0) > end + tolerance
    declared_end = Fraction(container.duration or 0, av.time_base) - tolerance
    if demuxer.startswith(("matroska", "flv")) and declared_end > end:
        # The header has only the longest track's duration, and that need not be the video.
        with demux.open_container(Path(container.name)) as reopened:
            return not any(
                ((packet.pts or 0) + (packet.duration or 0)) * packet.time_base >= declared_end
                for packet in demux.read_packets(reopened, *reopened.streams)
            )
    return False


def _propose_rates(
    declared: Sequence[Fraction], measured: Fraction, time_base: Fraction
) -> Iterator[Fraction]:
    """Yield the frame rates whose grids are worth trying, the most trusted first."""
    for rate in declared:
        if (1 / (rate * time_base)).denominator != 1:  # a step of whole ticks was not rounded
            if _is_near_standard(rate) and round(rate, 2) != rate:  # an average of rounded times
                yield from sorted(_list_standard_rates(rate), key=lambda one: abs(one - rate))
            yield _snap_to_standard(rate)
        yield rate
    if (1 / (measured * time_base)).denominator == 1:
        yield measured
    yield from _list_standard_rates(measured)
    yield measured.limit_denominator(1001)


def _snap_to_grid(
    ticks: Ticks, last_duration: int, time_base: Fraction, rate: Fraction
) -> Ticks | None:
    """Return the frames' edges in steps of 1 / rate, or None if rounding cannot explain them."""
    positions = ticks * float(time_base * rate)
    grid = np.rint(positions).astype(np.int64)
    tolerance = min(float(max(time_base, Fraction(1, 1000)) * rate), 0.25)
    is_on_grid = np.ptp(positions - grid) <= tolerance * 1.001 and (np.diff(grid) > 0).all()
    last_steps = last_duration * time_base * rate  # muxers are careless unless it is a real pause
    ends_on_grid = last_steps < 1.5 or abs(last_steps - round(last_steps)) <= tolerance
    if not (is_on_grid and ends_on_grid):
        return None
    return np.append(grid, grid[-1] + max(1, round(last_steps)))


def _fit_off_grid(
    seconds: Floats, time_base: Fraction, measured: Fraction, declared: Sequence[Fraction]
) -> tuple[Fraction, Fraction] | None:
    """Return the rate and jitter of jittered or mostly regular times, or None for variable ones."""
    jittered = _fit_jittered(seconds, measured, declared)
    usual = _fit_usual_steps(seconds, time_base)
    if usual is None:
        return jittered
    rate, margin, has_odd_steps = usual
    if jittered and (not has_odd_steps or abs(jittered[0] - rate) <= margin):
        return jittered
    standards = _list_standard_rates(rate)
    if plausible := [one for one in standards if abs(one - rate) <= margin]:
        best = next((one for one in plausible if one in declared), plausible[0])
    elif _is_near_standard(rate):
        best = min(standards, key=lambda one: abs(one - rate))
    else:
        best = rate.limit_denominator(1001)
    return best, _SHIFTED_JITTER_STEPS


def _fit_usual_steps(seconds: Floats, time_base: Fraction) -> tuple[Fraction, float, bool] | None:
    """Fit one rate by least squares to the runs of usual steps, each with a phase of its own.

    Returns the rate, its margin of error and whether any step is odd, or None if too many are.
    """
    steps = np.diff(seconds)
    if len(steps) < 3:
        return None
    median = np.quantile(steps, 0.5, method="lower")
    deviations, rounding = np.abs(steps - median), 1.001 * min(float(time_base), 0.002)
    tolerance = max(_USUAL_TOLERANCE_STEPS * median, rounding)
    if np.mean(deviations <= tolerance) < _MIN_USUAL_FRACTION:
        return None
    # Where the times are precise, a step that is only slightly long is odd too.
    scatter = 4 * np.median(deviations[deviations <= tolerance])
    is_usual = deviations <= max(min(scatter, 2 * tolerance), rounding)
    runs = np.append(0, np.cumsum(~is_usual))  # the run that each frame is in

    def subtract_run_means(values: Floats) -> Floats:
        return np.asarray(values - (np.bincount(runs, values) / np.bincount(runs))[runs])

    numbers = subtract_run_means(np.arange(len(seconds), dtype=np.float64))
    offsets = subtract_run_means(seconds)
    step = numbers @ offsets / (numbers @ numbers)
    variance = np.sum((offsets - step * numbers) ** 2) / max(1, is_usual.sum() - 1)
    step_error = np.sqrt(max(variance, rounding**2 / 12) / (numbers @ numbers))
    return Fraction(1 / float(step)), float(4 * step_error / step**2), not is_usual.all()


def _fit_jittered(
    seconds: Floats, measured: Fraction, declared: Sequence[Fraction]
) -> tuple[Fraction, Fraction] | None:
    """Return the rate of one grid that all times lie near and their jitter, or None if none is."""
    steps = np.rint(np.diff(seconds) * float(measured))
    if len(steps) < 2 or steps.min() < 1:
        return None
    grid, max_spread = np.append(0, np.cumsum(steps)), 2.001 * float(_JITTER_STEPS)
    regression = Fraction(float(np.var(grid) / np.cov(grid, seconds, bias=True)[0, 1]))

    def measure_errors(rate: Fraction) -> Floats:
        return np.asarray(seconds * float(rate) - grid)

    def measure_misfit(rate: Fraction) -> float:
        # A few frames cannot tell 30 from 29.97, so there a declared rate is preferred.
        penalty = 1 if rate in declared else 1 + 2 / len(seconds)
        return float(np.ptp(measure_errors(rate))) * penalty

    standard = min(_list_standard_rates(regression), key=measure_misfit)
    for rate in (standard, *(round(regression, digits) for digits in range(1, 6))):
        errors = measure_errors(rate)
        if np.ptp(errors) <= max_spread:
            farthest = Fraction(float(np.abs(errors).max()))  # from the first frame's grid
            return rate, max(_JITTER_STEPS, round(farthest, 2) + Fraction(1, 100))
    windows = sliding_window_view(measure_errors(regression), min(_LOCAL_GRID_FRAMES, len(seconds)))
    is_drifting = _is_near_standard(regression) and np.ptp(windows, axis=1).max() <= max_spread
    return (standard, _JITTER_STEPS) if is_drifting else None


def _list_standard_rates(rate: Fraction) -> tuple[Fraction, Fraction]:
    """Return the nearest whole frame rate and its NTSC variant, such as 30 and 30000/1001."""
    whole = max(1, round(rate))
    return Fraction(whole), Fraction(whole * 1000, 1001)


def _is_near_standard(rate: Fraction) -> bool:
    """Tell whether a rate is just off a standard one, as a camera's 30.02 is."""
    return 0 < min(abs(rate / standard - 1) for standard in _list_standard_rates(rate)) < 0.005


def _snap_to_standard(rate: Fraction) -> Fraction:
    """Return the whole or NTSC rate that `rate` is a rounding of, or else `rate` itself."""
    for standard in (Fraction(round(rate)), Fraction(round(rate * 1.001) * 1000, 1001)):
        if abs(standard / rate - 1) < 1e-4:
            return standard
    return rate
