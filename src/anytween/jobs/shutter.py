"""Motion blur: each output frame is the mean of the light over the time that a shutter is open.

The exposure is centred on the frame's moment, and is sampled by *sub-frames*: so many that nothing
moves more than a pixel or two between them, and so only real frames where the picture is still.
A frame sees only the shot that its moment lies in. Where the exposure reaches past an end of that
shot, the shot's motion is extrapolated.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import groupby
from operator import itemgetter
from typing import cast

import cv2
import numpy as np

from anytween.analysis.frame_comparison import warp
from anytween.engines.base import EngineSpec, MotionSharer
from anytween.errors import InputError, OptionError, format_option
from anytween.frame import Frame
from anytween.jobs.intervals import MAX_RUN_ON_STEPS, FrameInterval
from anytween.jobs.light_sum import LightSum
from anytween.jobs.runner import HOLD, EngineRunner, Request, Target
from anytween.limits import MAX_PAUSE_FRAMES
from anytween.timeline import TimedFrame, VideoInfo
from anytween.timemap import OutputGrid

SPACING_PIXELS = 1.5  # the furthest that anything moves from one sub-frame to the next
MAX_SUBFRAMES = 32  # that are made for one output frame
# The sub-frames near one estimate of the motion share it. With fewer, a fast thing blurs in bands.
ESTIMATES_PER_EXPOSURE = 3
SAME_PLACE_PIXELS = 0.2  # a real frame serves for a sub-frame in which things lie this near
FLOW_AREA_PIXELS = 384 * 216  # at which motion is measured
MIN_FLOW_SIDE_PIXELS = 32
CHANGE_LEVELS = 6  # of 255: where less changes, the flow is noise
UNMATCHED_LEVELS = 48  # what differs by this much after warping has moved too far for the flow...
UNMATCHED_WIDTH_SHARE = 1 / 60  # ...and is taken to have crossed this much of the frame


@dataclass(frozen=True)
class Subframe:
    """What one sub-frame is for."""

    index: int  # of its output frame
    shot_start: Fraction  # in the source; a later shot's sub-frames replace an earlier one's
    seconds: Fraction  # of the exposure that it stands for


def check_blurrable(info: VideoInfo) -> None:
    """Raise OptionError for frames whose mean over time would be a false record."""
    if info.dataset or (info.measurement and info.measurement.labels):
        kind = "a dataset" if info.dataset else "labels"
        raise OptionError(f"{format_option('shutter')} blurs pictures, and cannot blur {kind}")


def expose(
    intervals: Iterable[FrameInterval],
    info: VideoInfo,
    runner: EngineRunner,
    grid: OutputGrid,
    exposure: Fraction,
) -> Iterator[TimedFrame]:
    """Yield the output's frames, each blurred over `exposure` of the time from one to the next."""
    if runner.engine.spec.shares_motion:
        shortest_steps = exposure * info.rate / (grid.rate * grid.timing.max_slow)
        estimates = math.ceil(ESTIMATES_PER_EXPOSURE / shortest_steps)
        engine = cast(MotionSharer, runner.engine).with_shared_motion(estimates)
        runner = replace(runner, engine=engine)
    purposes: deque[Subframe] = deque()  # of the frames that are planned and not yet read
    planner = _ExposurePlanner(runner.engine.spec, 1 / info.rate, grid, exposure, purposes)
    made = runner.run_plan(planner.plan(intervals), info.rate)
    pairs = ((purposes[0].index, purposes.popleft(), timed) for timed in made)
    for index, group in groupby(pairs, itemgetter(0)):
        shot_start, confidences = None, list[float]()
        for _, subframe, timed in group:
            if subframe.shot_start != shot_start:
                shot_start, light, confidences = subframe.shot_start, LightSum(info), []
            light.add(timed.frame, float(subframe.seconds))
            confidences += [] if timed.confidence is None else [timed.confidence]
        if (mean := light.compute_mean()) is not timed.frame:
            confidence = float(np.mean(confidences or 1))
            timed = replace(timed, frame=mean, made_by=runner.model, confidence=confidence)
        yield replace(timed, time=index / grid.rate, duration=1 / grid.rate)


@dataclass
class _ExposurePlanner:
    """Plans the sub-frames in order, and lists what each is for in `purposes`."""

    spec: EngineSpec
    step: Fraction  # of the source, in seconds
    grid: OutputGrid
    exposure: Fraction
    purposes: deque[Subframe]

    def plan(self, intervals: Iterable[FrameInterval]) -> Iterator[TimedFrame | Request]:
        """Yield a real frame for each sub-frame that one will do for, and requests for others."""
        shot_start, is_opening = Fraction(0), True
        for interval in intervals:
            shot_start, speed = interval.start if is_opening else shot_start, 0.0
            context = interval.choose_context(self.spec, self.step, run_on=True)
            start, end, reach = interval.start, interval.end, MAX_RUN_ON_STEPS * self.step
            if context and is_opening:
                start -= reach
            if context and not interval.continuous:
                end = interval.start + reach
            indices = self._list_frames(interval, shot_start, start, end)
            if indices and context:  # a shot's last interval has the speed of the one before it
                ends = [interval.before[-1], *interval.after[:1]]
                speed = measure_speed(*(ends if interval.continuous else interval.before[-2:]))
            moments = self._iter_moments(indices, shot_start, start, end, speed)
            yield from _supply_frames(moments, interval, context, speed)
            is_opening = not interval.continuous

    def _list_frames(
        self, interval: FrameInterval, shot_start: Fraction, start: Fraction, end: Fraction
    ) -> range:
        """Return the output frames of this shot whose exposures overlap `start` to `end`."""
        grid, half = self.grid, self.exposure / 2
        first = max(grid.first, math.ceil(grid.find(shot_start)))
        first = max(first, math.floor(grid.find(start) - half) + 1)
        stop = math.ceil(grid.find(end) + half)
        if not interval.continuous:
            stop = min(stop, math.ceil(grid.find(interval.end)))
        stop = stop if grid.stop is None else min(stop, grid.stop)
        if stop - first > MAX_PAUSE_FRAMES:
            raise InputError(f"the frame at {float(start):g} s lasts too long; check its time")
        return range(first, stop)

    def _iter_moments(
        self, indices: range, shot_start: Fraction, start: Fraction, end: Fraction, speed: float
    ) -> Iterator[Fraction]:
        """Yield each sub-frame's source time, for things that move `speed` pixels a second."""
        for index in indices:
            opens, closes = (self.grid.locate(index + n * self.exposure / 2) for n in (-1, 1))
            first, seconds = max(opens, start), min(closes, end) - max(opens, start)
            most = MAX_SUBFRAMES * seconds / (closes - opens)
            count = max(1, min(math.ceil(speed * seconds / SPACING_PIXELS), round(most)))
            for number in range(count):
                self.purposes.append(Subframe(index, shot_start, seconds / count))
                # In a timelapse the real frames are already more than enough.
                yield first if most < 1 / 2 else first + seconds * (2 * number + 1) / (2 * count)


def _supply_frames(
    moments: Iterable[Fraction], interval: FrameInterval, context: list[TimedFrame], speed: float
) -> Iterator[TimedFrame | Request]:
    """Yield the frames at these source times: a real one where it will do, or else requests."""
    first = interval.before[-1]
    if not context:
        yield from (replace(first, made_by=HOLD) for _ in moments)
        return
    real = [first, *interval.after[:1]] if interval.continuous else [first]

    def choose(moment: Fraction) -> tuple[TimedFrame | None, bool]:
        nearest = min(real, key=lambda timed: abs(timed.time - moment))
        is_near = abs(nearest.time - moment) * speed <= SAME_PLACE_PIXELS
        return nearest if is_near else None, moment < first.time

    for (nearest, _), group in groupby(moments, choose):
        if nearest:
            yield from (nearest for _ in group)
        else:
            yield Request(context, [Target(moment, moment, Fraction(0)) for moment in group])


def measure_speed(earlier: TimedFrame, later: TimedFrame) -> float:
    """Return how fast the fastest thing moves between two frames, in pixels a second."""
    return _measure_distance(earlier.frame, later.frame) / float(later.time - earlier.time)


def _measure_distance(earlier: Frame, later: Frame) -> float:
    """Return how far the fastest thing moves between two frames, in pixels."""
    width, height = (
        max(MIN_FLOW_SIDE_PIXELS, n) for n in earlier.size_within_area(FLOW_AREA_PIXELS)
    )
    greys = np.array([frame.to_grey((width, height)) for frame in (earlier, later)])
    if earlier.format.depth > 8:  # whose range may be any
        low, high = np.percentile(greys, [0.1, 99.9])
        greys = (greys - low) / (high - low or greys.max() - low or 1)
    one, other = (255 * greys.clip(0, 1)).astype(np.uint8)
    has_changed = cv2.blur(cv2.absdiff(one, other), (2, 2)) > CHANGE_LEVELS
    if not has_changed.any():
        return 0.0
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(1)
    flow = np.asarray(solver.calc(one, other, np.zeros((height, width, 2), np.float32)), np.float32)
    lengths = np.linalg.norm(flow[has_changed] * np.divide(earlier.size, (width, height)), axis=1)
    is_unmatched = cv2.blur(cv2.absdiff(one, warp(other, flow)), (3, 3)).max() > UNMATCHED_LEVELS
    guess = UNMATCHED_WIDTH_SHARE * max(earlier.size) if is_unmatched else 0
    return max(float(np.percentile(lengths, 99)), guess)
