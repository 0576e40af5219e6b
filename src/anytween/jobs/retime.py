"""The retime job: a new frame rate, slow motion, or both.

Output frame k shows the source at k / (rate * slow) seconds. Where a source frame lies at that
moment it passes through untouched, and elsewhere the engine interpolates. The stages are:

1. `_snap_to_grid` moves frames whose timestamps only jitter onto the output's moments.
2. `_drop_repeats` leaves out repeats and missing frames, and marks where the action breaks.
3. `_split_pauses` makes a very long frame wait, instead of creeping towards the next.
4. `plan` fills the interval after each frame: by interpolation, or at a break by holding it.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import takewhile

import numpy as np

from anytween.analysis.faults import FrameFlags, RepeatsMode, describe_replaced, find_faults
from anytween.engines.base import EngineSpec
from anytween.errors import InputError, OptionError, format_option
from anytween.frame import Frame
from anytween.jobs.part import Position
from anytween.jobs.runner import HOLD, EngineRunner, Request, Target, hold_frame
from anytween.jobs.stream import VideoStream, shift_frames, slow_edits
from anytween.limits import MAX_FRAMES_PER_INPUT_FRAME, MAX_PAUSE_FRAMES
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo, iter_with_lookahead

MAX_GAP_STEPS = 13  # a frame that lasts longer is a pause
SAME_TIME_STEPS = Fraction(1, 50)  # a target this close to a source frame is that frame
MAX_SNAP_STEPS = Fraction(1, 7)  # the most that a frame is moved, except at a multiple of its rate


@dataclass(frozen=True)
class ContextFrame:
    """A source frame that the engine may be given. It lasts until the next such frame."""

    timed: TimedFrame
    continuous: bool  # the action runs on from the one before, with no cut, switch or flash
    pause: bool = False  # the action waits while it is shown


@dataclass(frozen=True)
class FrameInterval:
    """The time from one context frame to the next, and the unbroken run of frames on each side."""

    before: list[TimedFrame]  # ends with the frame that opens the interval
    after: list[TimedFrame]  # starts with the frame that closes it; empty at the end of the clip
    continuous: bool  # the action runs on across it


def make_timing(stream: VideoStream, speeds: Sequence[tuple[Position, Fraction]]) -> Fraction:
    """Return the timing for these speeds."""
    return 1 / speeds[0][1]


def retime(
    stream: VideoStream,
    runner: EngineRunner,
    rate: Fraction,
    slow: Fraction,
    repeats: RepeatsMode = "auto",
    exposure: Fraction | None = None,
) -> VideoStream:
    """Return the same action at `rate` frames a second, lasting `slow` times as long."""
    info = stream.info
    multiplier = rate * slow / info.rate  # output frames for each source frame
    if info.count < 2:
        raise InputError("the input has only one frame, and retiming needs at least two frames")
    if multiplier > MAX_FRAMES_PER_INPUT_FRAME:
        example = format_option("fps", "4x")
        raise OptionError(
            f"that would make {round(multiplier):,} frames for each one, and the limit is"
            f" {MAX_FRAMES_PER_INPUT_FRAME:,}; give a multiple, such as {example}"
        )
    # At a whole multiple all frames move alike. At other rates, moving some would add judder.
    jitter = info.jitter if multiplier.denominator == 1 else min(info.jitter, MAX_SNAP_STEPS)

    def frames() -> Iterator[TimedFrame]:
        source_end = Fraction(0)

        def read_source() -> Iterator[TimedFrame]:
            nonlocal source_end
            for timed in stream.frames():
                source_end = timed.time + timed.duration
                yield timed

        source = read_source()
        if jitter:
            source = _snap_to_grid(source, 1 / (rate * slow), jitter / info.rate)
        flagged = find_faults(source, info, repeats, runner.note)
        items = plan(flagged, info, runner.engine.spec, rate, slow, runner.note)
        for timed, later in iter_with_lookahead(runner.run_plan(items, info.rate), 1):
            # At a lower rate, only the clip's end shows whether the last frame belongs.
            if later or info.dataset or timed.time * rate < count_frames(source_end * slow, rate):
                yield _erase_held(timed, runner.note) if info.dataset else timed

    count = count_frames(info.count / info.rate * slow, rate)
    retimed = replace(
        info, rate=rate, count=count, constant_rate=True, jitter=Fraction(0), nominal_rate=None
    )
    if info.calibration:
        retimed = replace(retimed, calibration=info.calibration.scale_interval(multiplier))
    return VideoStream(retimed, frames, slow_edits(stream.edits, slow))


def _erase_held(timed: TimedFrame, note: Note) -> TimedFrame:
    """Turn a held frame of a dataset into no data, since its date would make it a false record."""
    if timed.made_by != HOLD:
        return timed
    fmt = timed.frame.format
    if fmt.dtype.kind != "f":
        note(f"A long gap holds the frame before it; {format_option('nodata')} would mark it.")
        return timed
    planes = tuple(np.full_like(plane, np.nan) for plane in timed.frame.planes)
    return replace(timed, frame=Frame(planes, fmt))


def count_frames(duration: Fraction, rate: Fraction) -> int:
    """Return the number of frames, at least 1, that comes nearest to `duration` seconds."""
    return max(1, math.floor(duration * rate + Fraction(1, 2)))


def plan(
    flagged: Iterable[FrameFlags],
    info: VideoInfo,
    spec: EngineSpec,
    rate: Fraction,
    slow: Fraction,
    note: Note,
) -> Iterator[TimedFrame | Request]:
    """Yield the output in order: source frames, held frames, and requests for the rest."""
    spacing, step = 1 / (rate * slow), 1 / info.rate  # of output and source frames, in source time
    tolerance = min(spacing, step) * SAME_TIME_STEPS
    index = 0  # of the next output frame
    opening: list[TimedFrame] = []  # the first frames of a clip that loops, which follow its last
    mark_waits = _break_at_outages if info.dataset else _split_pauses
    for interval in _iter_intervals(mark_waits(_drop_repeats(flagged, note), step), spec):
        first = interval.before[-1]
        end = first.time + first.duration
        stop = count_frames(end, 1 / spacing)  # the first output frame after the interval
        if interval.after:
            stop = math.ceil((end - tolerance) / spacing)
        elif info.dataset and not opening:  # it ends with its last frame's date
            stop = math.floor((first.time + tolerance) / spacing) + 1
        elif opening:
            interval = replace(interval, after=list(shift_frames(opening, end)), continuous=True)
        if stop - index > MAX_PAUSE_FRAMES:
            raise InputError(
                f"the frame at {float(first.time):g} s would be held for {stop - index:,} frames,"
                f" and the limit is {MAX_PAUSE_FRAMES:,}; check the input's times"
            )
        if info.loops and len(opening) < spec.context_frames:
            opening.append(first)
        if index < stop and abs(index * spacing - first.time) <= tolerance:
            yield replace(first, time=index / rate, duration=1 / rate)
            index += 1
        targets = (Target(k * spacing, k / rate, 1 / rate) for k in range(index, stop))
        context = _choose_context(interval, spec, step, slow)
        if not context:
            yield from hold_frame(first.frame, targets)
        elif index < stop:
            yield Request(context, list(targets))
        index = max(index, stop)


def _choose_context(
    interval: FrameInterval, spec: EngineSpec, step: Fraction, slow: Fraction
) -> list[TimedFrame]:
    """Return the frames to make an interval's new frames from, or none to hold its first frame."""
    if interval.continuous:
        return interval.before[-spec.context_frames :] + interval.after
    # A shot's last frame stays for one step, as in the source. In slow motion that would be a
    # freeze, so the motion is extrapolated.
    extrapolate = slow > 1 and len(interval.before) > 1 and interval.before[-1].duration <= 2 * step
    return interval.before if extrapolate else []


def _snap_to_grid(
    frames: Iterable[TimedFrame], spacing: Fraction, max_shift: Fraction
) -> Iterator[TimedFrame]:
    """Move each frame to a multiple of `spacing` seconds, if there is one within `max_shift`.

    A frame about halfway between two multiples moves the way that the one before it did, so that
    even steps stay even. A frame that is left with no duration is dropped.
    """

    def snap(time: Fraction, bias: Fraction) -> Fraction:
        candidates = (round(near / spacing) * spacing for near in (time + bias, time))
        return next((snapped for snapped in candidates if abs(snapped - time) <= max_shift), time)

    end = None
    for timed in frames:
        start = snap(timed.time, Fraction(0)) if end is None else end
        end = snap(timed.time + timed.duration, (start - timed.time) / 2)
        if start < end:
            yield replace(timed, time=start, duration=end - start)


def _drop_repeats(flagged: Iterable[FrameFlags], note: Note) -> Iterator[ContextFrame]:
    """Yield the frames to work from. A repeat or a missing frame lengthens the one before it.

    A damaged frame or a flash is kept, with a break on both sides so that it is never blended.
    """
    pending: ContextFrame | None = None  # held back until its duration is known
    after_break, repeats = True, 0
    for flags in flagged:
        timed, is_missing = flags.timed, flags.damage in ("missing", "undecodable")
        if is_missing:
            note("Missing or undecodable frames were filled in from the frames beside them.")
        repeats += flags.repeat
        if flags.repeat or is_missing:
            if pending:
                duration = timed.time + timed.duration - pending.timed.time
                pending = replace(pending, timed=replace(pending.timed, duration=duration))
            continue
        if pending:
            yield pending
        elif timed.time:  # the clip opens with missing frames, for which this one stands in
            stand_in = TimedFrame(timed.frame, Fraction(0), timed.time, HOLD)
            yield ContextFrame(stand_in, continuous=False)
        continuous = flags.is_usable and not (after_break or flags.cut or flags.switch)
        pending = ContextFrame(timed, continuous, flags.pause)
        after_break = not flags.is_usable
    if not pending:
        raise InputError("every frame of the input is missing or undecodable")
    if repeats:
        note(describe_replaced(repeats))
    yield pending


def _split_pauses(frames: Iterable[ContextFrame], step: Fraction) -> Iterator[ContextFrame]:
    """Split each pause into a still, and one last step in which the action resumes."""
    for frame in frames:
        timed = frame.timed
        if timed.duration <= MAX_GAP_STEPS * step and not frame.pause:
            yield frame
            continue
        wait = timed.duration - step
        yield replace(frame, timed=replace(timed, duration=wait))
        yield ContextFrame(TimedFrame(timed.frame, timed.time + wait, step, HOLD), continuous=False)


def _break_at_outages(frames: Iterable[ContextFrame], step: Fraction) -> Iterator[ContextFrame]:
    """Break the action after each very long frame. What a dataset measures does not wait."""
    is_outage = False
    for frame in frames:
        yield replace(frame, continuous=frame.continuous and not is_outage)
        is_outage = frame.timed.duration > MAX_GAP_STEPS * step


def _iter_intervals(frames: Iterable[ContextFrame], spec: EngineSpec) -> Iterator[FrameInterval]:
    """Yield the interval after each frame, with as many frames around it as the engine can use."""
    past: deque[TimedFrame] = deque(maxlen=spec.history_frames)
    for current, after in iter_with_lookahead(frames, spec.context_frames):
        if not current.continuous:
            past.clear()
        past.append(current.timed)
        after[1:] = takewhile(lambda later: later.continuous, after[1:])
        continuous = bool(after) and after[0].continuous
        yield FrameInterval(list(past), [later.timed for later in after], continuous)
