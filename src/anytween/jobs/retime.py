"""A new frame rate, or slow motion."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction

from anytween.analysis.review import Repeats, describe_replaced, review
from anytween.analysis.survey import Finding
from anytween.engines.contract import Needs
from anytween.errors import InputError, OptionError
from anytween.jobs.reel import Reel, slowed
from anytween.jobs.requests import HOLD, Maker, Request, Slot, delayed
from anytween.jobs.shots import Interval, Key, intervals
from anytween.limits import DENSEST, LONGEST_PAUSE
from anytween.timeline import Note, Shown, Video

PAUSE = 13  # usual steps; a longer one is a pause, and the picture waits instead of creeping
NEAR = Fraction(1, 50)  # of a step: a target this close to a known frame is that frame
NUDGE = Fraction(1, 7)  # of a step: the most that a frame moves, except at a multiple of its rate


def retime(
    reel: Reel, maker: Maker, rate: Fraction, slow: Fraction, repeats: Repeats = "auto"
) -> Reel:
    """The same action at `rate` frames a second, lasting `slow` times as long."""
    density = rate * slow / reel.video.rate
    if reel.video.count < 2:
        raise InputError("the input has only one frame, and retiming needs at least two frames")
    if density > DENSEST:
        raise OptionError(
            f"that would make {round(density):,} frames for each one, and the limit is {DENSEST:,};"
            " give a multiple, such as --fps 4x"
        )

    def frames() -> Iterator[Shown]:
        end = Fraction(0)

        def source() -> Iterator[Shown]:
            nonlocal end
            for shown in reel.frames():
                end = shown.time + shown.duration
                yield shown

        # At a whole multiple all frames move alike. At other rates, moving some would add judder.
        jitter = reel.video.jitter if density.denominator == 1 else min(reel.video.jitter, NUDGE)
        reach = jitter / reel.video.rate
        known = _settled(source(), 1 / (rate * slow), reach) if reach else source()
        findings = review(known, reel.video, repeats, maker.note)
        steps = plan(findings, reel.video, maker.engine.needs, rate, slow, maker.note)
        made = maker.answer(steps, reel.video.rate)
        last = next(made)  # held back: at a lower rate, only the clip's end shows if it belongs
        for shown in made:
            yield last
            last = shown
        if last.time * rate < frames_in(end * slow, rate):
            yield last

    count = frames_in(reel.video.count / reel.video.rate * slow, rate)
    video = replace(reel.video, rate=rate, count=count, steady=True, jitter=Fraction(0))
    if video.calibration:
        video = replace(video, calibration=video.calibration.denser(density))
    return Reel(video, frames, slowed(reel.edits, slow))


def frames_in(duration: Fraction, rate: Fraction) -> int:
    """The count that comes nearest to `duration`."""
    return max(1, math.floor(duration * rate + Fraction(1, 2)))


def plan(
    findings: Iterable[Finding],
    video: Video,
    needs: Needs,
    rate: Fraction,
    slow: Fraction,
    note: Note,
) -> Iterator[Shown | Request]:
    """Output frame k shows the moment k / (rate * slow) of the source."""
    pace, usual = 1 / (rate * slow), 1 / video.rate
    near = min(pace, usual) * NEAR
    index = 0
    opening: list[Shown] = []
    keys = _paused(_keys(findings, note), usual)
    for interval in intervals(keys, needs.history, needs.context):
        first = interval.before[-1]
        end = first.time + first.duration
        stop = frames_in(end, 1 / pace)
        if interval.after:
            stop = math.ceil((end - near) / pace)
        elif video.loops and opening:
            interval = replace(interval, after=list(delayed(opening, end)), joined=True)
        if stop - index > LONGEST_PAUSE:
            raise InputError(
                f"the frame at {float(first.time):g} s would be held for {stop - index:,} frames,"
                f" and the limit is {LONGEST_PAUSE:,}; check the input's times"
            )
        if video.loops and len(opening) < needs.context:
            opening.append(first)
        if index < stop and abs(index * pace - first.time) <= near:
            yield replace(first, time=index / rate, duration=1 / rate)
            index += 1
        slots = (Slot(k * pace, k / rate, 1 / rate) for k in range(index, stop))
        context = _context(interval, needs, usual, slow)
        if not context:
            yield from (Shown(first.frame, slot.time, slot.duration, HOLD) for slot in slots)
        elif index < stop:
            yield Request(context, list(slots))
        index = max(index, stop)


def _settled(frames: Iterable[Shown], pace: Fraction, reach: Fraction) -> Iterator[Shown]:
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


def _context(interval: Interval, needs: Needs, usual: Fraction, slow: Fraction) -> list[Shown]:
    """What the interval's frames are made from; nothing if its first frame is to be held."""
    if interval.joined:
        return interval.before[-needs.context :] + interval.after
    # A shot's last frame stays for one step, as in the source. Slowed, that would be a freeze.
    runs_on = slow > 1 and len(interval.before) > 1 and interval.before[-1].duration <= 2 * usual
    return interval.before if runs_on else []


def _keys(findings: Iterable[Finding], note: Note) -> Iterator[Key]:
    """The frames to work from, each lasting until the next, looking through repeats and holes."""
    held: Key | None = None
    apart, repeats = True, 0
    for finding in findings:
        shown, lost = finding.shown, finding.damage in ("missing", "undecodable")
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
            yield Key(Shown(shown.frame, Fraction(0), shown.time, HOLD), joined=False)
        alone = bool(finding.damage or finding.effect)
        held = Key(shown, not (apart or alone or finding.cut or finding.switch), finding.pause)
        apart = alone
    if not held:
        raise InputError("every frame of the input is missing or undecodable")
    if repeats:
        note(describe_replaced(repeats))
    yield held


def _paused(keys: Iterable[Key], usual: Fraction) -> Iterator[Key]:
    """Split each pause into a still, and one last step in which the action resumes."""
    for key in keys:
        shown = key.shown
        if shown.duration <= PAUSE * usual and not key.pause:
            yield key
            continue
        still = shown.duration - usual
        yield replace(key, shown=replace(shown, duration=still))
        yield Key(Shown(shown.frame, shown.time + still, usual, HOLD), joined=False)
