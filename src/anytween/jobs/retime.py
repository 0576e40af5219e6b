"""The retime job: a new frame rate, a new speed, or both, with or without motion blur.

Each output frame shows the moment of the source that a `TimeMap` gives for its time. Where a source
frame lies at that moment it passes through untouched, and elsewhere the engine interpolates.
`intervals` divides the source, and `plan` fills each interval: by interpolation, or at a break by
holding its frame or letting its motion run on. With a shutter, `shutter` plans instead.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np

from anytween.analysis.faults import RepeatsMode, find_faults
from anytween.engines.base import EngineSpec
from anytween.errors import InputError, OptionError, format_option
from anytween.frame import Frame
from anytween.jobs import shutter
from anytween.jobs.intervals import (
    MAX_GAP_STEPS,
    FrameInterval,
    close_loop,
    iter_intervals,
    snap_to_grid,
)
from anytween.jobs.part import FrameClock, Position, read_with_context
from anytween.jobs.runner import HOLD, EngineRunner, Request, Target, hold_frame
from anytween.jobs.stream import VideoStream, renumber, retime_edits
from anytween.limits import MAX_FRAMES_PER_INPUT_FRAME, MAX_PAUSE_FRAMES
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo, iter_with_lookahead
from anytween.timemap import OutputGrid, TimeMap, count_frames

SAME_TIME_STEPS = Fraction(1, 50)  # a target this close to a source frame is that frame
MAX_SNAP_STEPS = Fraction(1, 7)  # the most that a frame is moved, except at a multiple of its rate
MIN_NOTED_HOLD_FRAMES = 4  # a shorter hold does not look like a freeze


def make_timing(
    stream: VideoStream, speeds: Sequence[tuple[Position, Fraction]], note: Note
) -> TimeMap:
    """Return the ramp through speeds at places in the input. Raise OptionError unless they rise."""
    if len(speeds) == 1:
        return TimeMap.from_slow(1 / speeds[0][1])
    clock = FrameClock.from_stream(stream)
    keys = [(clock.find_time(place), speed) for place, speed in speeds]
    for (earlier, _), (later, _) in pairwise(speeds):
        if clock.find_time(later) <= clock.find_time(earlier):
            option = format_option("speed")
            raise OptionError(f"the times in {option} must rise, but {later} follows {earlier}")
    end = stream.end or (math.inf if clock.count is None else clock.get_time(clock.count))
    if keys[-1][0] <= 0 or keys[0][0] >= end:
        note("The ramp lies outside the clip, so the speed is constant; its times are the input's.")
    return TimeMap.from_speeds(keys)


def retime(
    stream: VideoStream,
    runner: EngineRunner,
    rate: Fraction,
    slow: Fraction | TimeMap,
    repeats: RepeatsMode = "auto",
    exposure: Fraction | None = None,
) -> VideoStream:
    """Return the same action at `rate` frames a second, `slow` times as long or along a ramp.

    `exposure` is the part of each output frame's time over which motion is blurred.
    """
    info, spec = stream.info, runner.engine.spec
    asked = slow if isinstance(slow, TimeMap) else TimeMap.from_slow(slow)
    timing = _fit_loop(asked, info, rate)
    _check_length(stream, rate * timing.max_slow, timing.max_slow)
    if exposure:
        shutter.check_blurrable(info)
    stop = None if stream.end is None else count_frames(timing.to_output(stream.end), rate)

    def make_frames(start: Fraction = Fraction(0)) -> Iterator[TimedFrame]:
        grid = OutputGrid(rate, timing, max(0, math.floor(start * rate)), stop)
        source_end = Fraction(0)

        def read_source() -> Iterator[TimedFrame]:
            nonlocal source_end
            from_time = grid.locate(grid.first - Fraction(exposure or 0, 2))
            for timed in stream.frames() if info.loops else read_with_context(stream, from_time):
                source_end = timed.time + timed.duration
                yield timed

        steady = _remove_jitter(read_source(), info, grid)
        flagged = find_faults(steady, info, repeats, runner.note, stream.end)
        intervals = iter_intervals(flagged, info, spec, runner.note, stream.end)
        intervals = close_loop(intervals, spec) if info.loops else intervals
        if exposure:
            made = shutter.expose(intervals, info, runner, grid, exposure)
        else:
            made = runner.run_plan(plan(intervals, info, spec, grid, runner.note), info.rate)
        for timed, later in iter_with_lookahead(made, 1):
            # At a lower rate, only the clip's end shows whether the last frame belongs.
            if later or info.dataset or timed.time * rate < grid.count_until(source_end):
                timed = replace(timed, stored_time=None)
                yield _erase_held(timed, runner.note) if info.dataset else timed

    count = stop or count_frames(timing.to_output(info.count / info.rate), rate)
    retimed = replace(info, rate=rate, count=count, constant_rate=True, jitter=Fraction(0))
    if info.calibration:
        if timing.slow is None:
            runner.note(
                "A ramp's frames are not evenly spaced, whatever the stack's interval says."
            )
        density = rate * (timing.slow or 1) / info.rate
        retimed = replace(retimed, calibration=info.calibration.scale_interval(density))
    edits = retime_edits(stream.edits, asked)
    return renumber(VideoStream(replace(retimed, cuts=None), make_frames, edits, make_frames))


def _fit_loop(timing: TimeMap, info: VideoInfo, rate: Fraction) -> TimeMap:
    """Make a loop last a whole number of frames, so that the step across its seam is like the rest.

    No picture moves by more than half a frame, so the sound is left as it is. A dataset's frames
    must match their dates.
    """
    if not (info.loops and info.constant_rate and info.count_known) or info.dataset:
        return timing
    duration = timing.to_output(info.count / info.rate)
    scale = count_frames(duration, rate) / (duration * rate)
    return replace(timing, outputs=tuple(output * scale for output in timing.outputs))


def _check_length(stream: VideoStream, frames_a_second: Fraction, slow: Fraction) -> None:
    """Refuse a single frame, and too many output frames for each second of the source."""
    info = stream.info
    if info.count < 2 and not (stream.end or info.first_number):
        raise InputError("the input has only one frame, and retiming needs at least two frames")
    multiplier = frames_a_second / info.rate
    if round(multiplier) > MAX_FRAMES_PER_INPUT_FRAME:
        example = format_option("fps", "4x")
        way_out = "slow it down less" if slow > 1 else f"give a multiple, such as {example}"
        raise OptionError(
            f"that would make {round(multiplier):,} frames for each one, and the limit is"
            f" {MAX_FRAMES_PER_INPUT_FRAME:,}; {way_out}"
        )


def _remove_jitter(
    frames: Iterator[TimedFrame], info: VideoInfo, grid: OutputGrid
) -> Iterator[TimedFrame]:
    """Move frames whose timestamps only jitter onto the output's moments, if those are even."""
    if not (info.jitter and grid.timing.slow):
        return frames
    spacing = 1 / (grid.rate * grid.timing.slow)
    # At a whole multiple all frames move alike. At other rates, moving some would add judder.
    is_multiple = (1 / (spacing * info.rate)).denominator == 1
    jitter = info.jitter if is_multiple else min(info.jitter, MAX_SNAP_STEPS)
    return snap_to_grid(frames, spacing, jitter / info.rate)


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


def plan(
    intervals: Iterable[FrameInterval],
    info: VideoInfo,
    spec: EngineSpec,
    grid: OutputGrid,
    note: Note,
) -> Iterator[TimedFrame | Request]:
    """Yield the output in order: source frames, held frames, and requests for the rest."""
    step, rate = 1 / info.rate, grid.rate
    index = grid.first  # of the next output frame
    freezes: list[range] = []

    def find_tolerance(time: Fraction) -> Fraction:
        return min(grid.locate(grid.find(time) + 1) - time, step) * SAME_TIME_STEPS

    for interval in intervals:
        first, start, end = interval.before[-1], interval.start, interval.end
        stop = grid.count_until(end)  # the first output frame after the interval
        if interval.after:
            stop = math.ceil(grid.find(end - find_tolerance(end)))
        elif info.dataset:  # it ends with its last frame's date
            stop = math.floor(grid.find(start + find_tolerance(start))) + 1
        stop = stop if grid.stop is None else min(stop, grid.stop)
        if stop <= index:
            continue
        if stop - index > MAX_PAUSE_FRAMES:
            raise InputError(
                f"the frame at {float(start):g} s would be held for {stop - index:,} frames,"
                f" and the limit is {MAX_PAUSE_FRAMES:,}; check the input's times"
            )
        if abs(grid.locate(index) - start) <= find_tolerance(start):
            yield replace(first, time=index / rate, duration=1 / rate)
            index += 1
        targets = (Target(grid.locate(k), k / rate, 1 / rate) for k in range(index, stop))
        # A shot's last frame stays for one step, as in the source. In slow motion that would be a
        # freeze, and at the end of the clip a stumble, so there the motion runs on.
        is_slowed = grid.find(end) - grid.find(start) > (end - start) * rate
        is_last = not interval.after or stop == grid.stop
        context = interval.choose_context(spec, step, run_on=is_slowed or is_last)
        if not context:
            is_timed_pause = (
                info.measured and not info.dataset and end - start >= MAX_GAP_STEPS * step
            )
            if (is_slowed or is_timed_pause) and stop - index >= MIN_NOTED_HOLD_FRAMES:
                freezes.append(range(index, stop))
            yield from hold_frame(first.frame, targets)
        elif index < stop:
            yield Request(context, list(targets))
        index = stop
    if freezes:
        note(_describe_freezes(freezes))


def _describe_freezes(freezes: Sequence[range]) -> str:
    """Return the note on the runs of output frames in which the picture stands still."""
    longest = max(freezes, key=len)
    others = f", the longest of {len(freezes):,} such stretches" if len(freezes) > 1 else ""
    return (
        f"The picture stands still in output frames {longest[0]}-{longest[-1]}{others}: the input"
        " pauses, flashes or switches there, so it has no motion to follow."
    )
