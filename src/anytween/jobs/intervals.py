"""Dividing a clip into the intervals between its usable frames, for `retime` to fill.

1. `snap_to_grid` moves frames whose timestamps only jitter onto the output's moments.
2. `_drop_repeats` leaves out repeats and missing frames, and marks where the action breaks.
3. `_split_pauses` makes a very long frame wait, instead of creeping towards the next.
4. `iter_intervals` gives each interval the unbroken run of frames on both sides of it.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import takewhile

from anytween.analysis.faults import FrameFlags, describe_replaced
from anytween.engines.base import EngineSpec
from anytween.errors import InputError
from anytween.jobs.runner import HOLD
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo, is_inside, iter_with_lookahead

MAX_GAP_STEPS = 13  # a frame that lasts longer is a pause
MAX_RUN_ON_STEPS = 2  # the longest last frame of a shot through which its motion is extrapolated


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

    @property
    def start(self) -> Fraction:
        return self.before[-1].time

    @property
    def end(self) -> Fraction:
        return self.start + self.before[-1].duration

    def choose_context(self, spec: EngineSpec, step: Fraction, run_on: bool) -> list[TimedFrame]:
        """Return the frames to make its new frames from, or none if its first is to be held.

        With `run_on`, the motion of a shot is extrapolated through the shot's last interval.
        """
        if self.continuous:
            return self.before[-spec.context_frames :] + self.after
        has_motion = len(self.before) > 1 and self.end - self.start <= MAX_RUN_ON_STEPS * step
        return self.before if run_on and has_motion else []


def iter_intervals(
    flagged: Iterable[FrameFlags],
    info: VideoInfo,
    spec: EngineSpec,
    note: Note,
    end: Fraction | None = None,
) -> Iterator[FrameInterval]:
    """Yield the interval after each usable frame, with as many frames as the engine can use.

    The frames may include the context of a part, which lies before 0 and from `end` on.
    """
    frames = _drop_repeats(flagged, end, note)
    frames = _break_at_outages(frames, info) if info.dataset else _split_pauses(frames, info)
    past: deque[TimedFrame] = deque(maxlen=spec.history_frames)
    for current, after in iter_with_lookahead(frames, spec.context_frames):
        if not current.continuous:
            past.clear()
        past.append(current.timed)
        after[1:] = takewhile(lambda later: later.continuous, after[1:])
        continuous = bool(after) and after[0].continuous
        yield FrameInterval(list(past), [later.timed for later in after], continuous)


def close_loop(intervals: Iterable[FrameInterval], spec: EngineSpec) -> Iterator[FrameInterval]:
    """Make the last interval of a clip lead to its first frames."""
    opening: Sequence[TimedFrame] = ()
    for interval in intervals:
        if opening and not interval.after:
            after = [replace(timed, time=timed.time + interval.end) for timed in opening]
            interval = replace(interval, after=after, continuous=True)
        elif not opening:
            opening = [interval.before[-1], *(interval.after if interval.continuous else ())]
            opening = opening[: spec.context_frames]
        yield interval


def snap_to_grid(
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


def _drop_repeats(
    flagged: Iterable[FrameFlags], end: Fraction | None, note: Note
) -> Iterator[ContextFrame]:
    """Yield the frames to work from. A repeat or a missing frame lengthens the one before it.

    A damaged frame or a flash is kept, with a break on both sides so that it is never blended.
    """
    pending: ContextFrame | None = None  # held back until its duration is known
    after_break, repeats, start = True, 0, None
    for flags in flagged:
        timed, is_missing = flags.timed, flags.damage in ("missing", "undecodable")
        start = timed.time if start is None else start
        if is_missing and is_inside(timed, end):
            note("Missing or undecodable frames were filled in from the frames beside them.")
        repeats += flags.repeat and is_inside(timed, end)
        if flags.repeat or is_missing:
            if pending:
                duration = timed.time + timed.duration - pending.timed.time
                pending = replace(pending, timed=replace(pending.timed, duration=duration))
            continue
        if pending:
            yield pending
        elif timed.time > start:  # the clip opens with missing frames, for which this stands in
            stand_in = TimedFrame(timed.frame, start, timed.time - start, HOLD)
            yield ContextFrame(stand_in, continuous=False)
        continuous = flags.is_usable and not (after_break or flags.cut or flags.switch)
        pending = ContextFrame(timed, continuous, flags.pause)
        after_break = not flags.is_usable
    if not pending:
        raise InputError("every frame of the input is missing or undecodable")
    if repeats:
        note(describe_replaced(repeats))
    yield pending


def _split_pauses(frames: Iterable[ContextFrame], info: VideoInfo) -> Iterator[ContextFrame]:
    """Split each pause into a still, and one last step in which the action resumes.

    Times given to pictures may slow a stretch of them down, so there a frame is judged against
    its neighbours too.
    """
    step, last = 1 / info.rate, Fraction(0)
    may_be_slowed = info.measured and info.format.colour in ("rgb", "yuv")
    for frame, later in iter_with_lookahead(frames, int(may_be_slowed)):
        timed = frame.timed
        usual = max(step, last, *(n.timed.duration for n in later)) if may_be_slowed else step
        last = timed.duration
        if timed.duration <= MAX_GAP_STEPS * usual and not frame.pause:
            yield frame
            continue
        wait = timed.duration - step
        yield replace(frame, timed=replace(timed, duration=wait))
        yield ContextFrame(TimedFrame(timed.frame, timed.time + wait, step, HOLD), continuous=False)


def _break_at_outages(frames: Iterable[ContextFrame], info: VideoInfo) -> Iterator[ContextFrame]:
    """Break the action after each very long frame. What a dataset measures does not wait."""
    is_outage = False
    for frame in frames:
        yield replace(frame, continuous=frame.continuous and not is_outage)
        is_outage = frame.timed.duration * info.rate > MAX_GAP_STEPS
