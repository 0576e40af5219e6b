"""A new frame rate, or slow motion."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction

from anytween.analysis.faults import FrameFlags, Repeats, describe_replaced, find_faults
from anytween.engines.base import EngineSpec
from anytween.errors import InputError, OptionError, format_option
from anytween.jobs.runner import HOLD, EngineRunner, Request, Target, shift_frames
from anytween.jobs.shots import ContextFrame, Interval, intervals
from anytween.jobs.stream import VideoStream, slow_edits
from anytween.limits import MAX_FRAMES_PER_INPUT_FRAME, MAX_PAUSE_FRAMES
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo

PAUSE = 13  # usual steps; a longer one is a pause, and the picture waits instead of creeping
NEAR = Fraction(1, 50)  # of a step: a target this close to a known frame is that frame
NUDGE = Fraction(1, 7)  # of a step: the most that a frame moves, except at a multiple of its rate


def retime(
    reel: VideoStream,
    maker: EngineRunner,
    rate: Fraction,
    slow: Fraction,
    repeats: Repeats = "auto",
) -> VideoStream:
    """The same action at `rate` frames a second, lasting `slow` times as long."""
    density = rate * slow / reel.info.rate
    if reel.info.count < 2:
        raise InputError("the input has only one frame, and retiming needs at least two frames")
    if density > MAX_FRAMES_PER_INPUT_FRAME:
        raise OptionError(
            f"that would make {round(density):,} frames for each one, and the limit is {MAX_FRAMES_PER_INPUT_FRAME:,};"
            f" give a multiple, such as {format_option('fps', '4x')}"
        )

    def frames() -> Iterator[TimedFrame]:
        end = Fraction(0)

        def source() -> Iterator[TimedFrame]:
            nonlocal end
            for shown in reel.frames():
                end = shown.time + shown.duration
                yield shown

        # At a whole multiple all frames move alike. At other rates, moving some would add judder.
        jitter = reel.info.jitter if density.denominator == 1 else min(reel.info.jitter, NUDGE)
        reach = jitter / reel.info.rate
        known = _settled(source(), 1 / (rate * slow), reach) if reach else source()
        findings = find_faults(known, reel.info, repeats, maker.note)
        steps = plan(findings, reel.info, maker.engine.spec, rate, slow, maker.note)
        made = maker.run_plan(steps, reel.info.rate)
        last = next(made)  # held back: at a lower rate, only the clip's end shows if it belongs
        for shown in made:
            yield last
            last = shown
        if last.time * rate < frames_in(end * slow, rate):
            yield last

    count = frames_in(reel.info.count / reel.info.rate * slow, rate)
    video = replace(reel.info, rate=rate, count=count, constant_rate=True, jitter=Fraction(0))
    if video.calibration:
        video = replace(video, calibration=video.calibration.denser(density))
    return VideoStream(video, frames, slow_edits(reel.edits, slow))


def frames_in(duration: Fraction, rate: Fraction) -> int:
    """The count that comes nearest to `duration`."""
    return max(1, math.floor(duration * rate + Fraction(1, 2)))


def plan(
    findings: Iterable[FrameFlags],
    video: VideoInfo,
    needs: EngineSpec,
    rate: Fraction,
    slow: Fraction,
    note: Note,
) -> Iterator[TimedFrame | Request]:
    """Output frame k shows the moment k / (rate * slow) of the source."""
    pace, usual = 1 / (rate * slow), 1 / video.rate
    near = min(pace, usual) * NEAR
    index = 0
    opening: list[TimedFrame] = []
    keys = _paused(_keys(findings, note), usual)
    for interval in intervals(keys, needs.history, needs.context):
        first = interval.before[-1]
        end = first.time + first.duration
        stop = frames_in(end, 1 / pace)
        if interval.after:
            stop = math.ceil((end - near) / pace)
        elif video.loops and opening:
            interval = replace(interval, after=list(shift_frames(opening, end)), joined=True)
        if stop - index > MAX_PAUSE_FRAMES:
            raise InputError(
                f"the frame at {float(first.time):g} s would be held for {stop - index:,} frames,"
                f" and the limit is {MAX_PAUSE_FRAMES:,}; check the input's times"
            )
        if video.loops and len(opening) < needs.context:
            opening.append(first)
        if index < stop and abs(index * pace - first.time) <= near:
            yield replace(first, time=index / rate, duration=1 / rate)
            index += 1
        slots = (Target(k * pace, k / rate, 1 / rate) for k in range(index, stop))
        context = _context(interval, needs, usual, slow)
        if not context:
            yield from (TimedFrame(first.frame, slot.time, slot.duration, HOLD) for slot in slots)
        elif index < stop:
            yield Request(context, list(slots))
        index = max(index, stop)


def _settled(frames: Iterable[TimedFrame], pace: Fraction, reach: Fraction) -> Iterator[TimedFrame]:
    """Each frame that is within `reach` of a multiple of `pace`, moved there.

    A frame about halfway between two multiples moves the way that the one before it did, so that
    even steps stay even.
    """

    def settle(time: Fraction, lean: Fraction) -> Fraction:
        targets = (round((time + bias) / pace) * pace for bias in (lean, 0))
        return next((target for target in targets if abs(target - time) <= reach), time)

    end = None
    for shown in frames:
        start = settle(shown.time, Fraction(0)) if end is None else end
        end = settle(shown.time + shown.duration, (start - shown.time) / 2)
        if start < end:
            yield replace(shown, time=start, duration=end - start)


def _context(
    interval: Interval, needs: EngineSpec, usual: Fraction, slow: Fraction
) -> list[TimedFrame]:
    """What the interval's frames are made from; nothing if its first frame is to be held."""
    if interval.joined:
        return interval.before[-needs.context :] + interval.after
    # A shot's last frame stays for one step, as in the source. Slowed, that would be a freeze.
    runs_on = slow > 1 and len(interval.before) > 1 and interval.before[-1].duration <= 2 * usual
    return interval.before if runs_on else []


def _keys(findings: Iterable[FrameFlags], note: Note) -> Iterator[ContextFrame]:
    """The frames to work from, each lasting until the next, looking through repeats and holes."""
    held: ContextFrame | None = None
    apart, repeats = True, 0
    for finding in findings:
        shown, lost = finding.timed, finding.damage in ("missing", "undecodable")
        if lost:
            note("Missing or undecodable frames were filled in from the frames beside them.")
        repeats += finding.repeat
        if finding.repeat or lost:
            if held:
                duration = shown.time + shown.duration - held.shown.time
                held = replace(held, shown=replace(held.shown, duration=duration))
            continue
        if held:
            yield held
        elif shown.time:  # the clip opens with a hole
            yield ContextFrame(TimedFrame(shown.frame, Fraction(0), shown.time, HOLD), joined=False)
        alone = bool(finding.damage or finding.effect)
        held = ContextFrame(
            shown, not (apart or alone or finding.cut or finding.switch), finding.pause
        )
        apart = alone
    if not held:
        raise InputError("every frame of the input is missing or undecodable")
    if repeats:
        note(describe_replaced(repeats))
    yield held


def _paused(keys: Iterable[ContextFrame], usual: Fraction) -> Iterator[ContextFrame]:
    """Split each pause into a still, and one last step in which the action resumes."""
    for key in keys:
        shown = key.shown
        if shown.duration <= PAUSE * usual and not key.pause:
            yield key
            continue
        still = shown.duration - usual
        yield replace(key, shown=replace(shown, duration=still))
        yield ContextFrame(TimedFrame(shown.frame, shown.time + still, usual, HOLD), joined=False)
