"""Finding a cadence: repeats at a regular beat, which store a low frame rate at a higher one.

Each stored frame fills one *slot* of the file's clock. A cadence says which slots repeat the
picture before them. It is found on the fly, from the frames within `REACH_FRAMES` in the same shot,
so it may change at a cut, and the answer does not depend on where reading began.

Stalls are repeats too, but they come at random, and the picture jumps afterwards to catch up. They
are left to `repeats`, as are animation's holds, whose drawings are at their true times already.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from typing import Literal, Self

from anytween.analysis import repeats
from anytween.analysis.frame_comparison import FrameDiff, Thumbnail
from anytween.analysis.neighbours import Neighbours
from anytween.analysis.twos import has_held_figure
from anytween.interlacing import PULLDOWN_FIELD_RATE
from anytween.timeline import TimedFrame

# Pictures and slots in one cycle. In order: 24 frames a second in 30, 25 in 30, 24 in 60, 30 in 60,
# 30 in 50, 20 in 30, 18 in 24, 25 in 60, and 24 in 50. Where two fit alike, the first is taken.
CYCLES = ((4, 5), (5, 6), (2, 5), (1, 2), (3, 5), (2, 3), (3, 4), (5, 12), (12, 25))
MIN_PICTURE_RATE = 11  # anything slower is a slide show or a drawing
MAX_ANIMATION_RATE = 31  # up to this rate, a picture that comes twice is a drawing on twos
MAX_RUN_FRAMES = 6  # in any cadence, so many frames in a row include a repeat
MIN_EVIDENCE_FRAMES = 15  # three cycles of pulldown; random stalls seldom keep a beat so long
REACH_FRAMES = 18
LOOK_BEHIND_FRAMES = REACH_FRAMES + 3  # the furthest frame is judged by its own neighbours
KEYFRAME_NOISE_FACTOR = 2.0  # a repeat that is coded afresh changes more than other repeats...
KEYFRAME_SHARE = 0.25  # ...but its pixels still change far less than those that move
UNCLEAR_SHARE = 0.75  # of the last motion: a faint change that dips this far may be either
CUT_RATIO = 2.0  # of a change to all those around it...
MIN_CUT_LEVELS = 8.0  # ...if its mean is this large, as a keyframe's is not
STEP_TOLERANCE = 0.25  # of a slot or a field, for timestamps that are rounded

# What a frame does: repeat amid motion, or the same with a jump after it; move; show no clear
# change; or end the evidence, as a cut and a step of another length do.
Role = Literal["repeat", "stall", "motion", "still", "break"]


@dataclass(frozen=True)
class Cadence:
    """A cycle of `slots` that shows `pictures`. The file's first slot is number `phase` in it."""

    pictures: int
    slots: int
    phase: int
    slot_rate: Fraction
    is_soft: bool = False  # the slots are fields, and the repeats are not stored

    @property
    def rate(self) -> Fraction:
        """Pictures a second."""
        return self.slot_rate * self.pictures / self.slots

    def is_repeat(self, slot: int) -> bool:
        """Return whether a slot shows the same picture as the one before."""
        return (slot + self.phase) * self.pictures % self.slots >= self.pictures

    def get_time(self, slot: int) -> Fraction:
        """Return the time of a slot's picture on an even clock.

        Whatever the phase, the clock ticks at time 0, so that all shots share it and an output at
        `rate` meets every picture. No picture moves by more than about a slot.
        """
        number, first = ((at + self.phase) * self.pictures // self.slots for at in (slot, 0))
        return (number - first) / self.rate


@dataclass(frozen=True)
class Beat:
    """What a frame is in the rhythm of those around it.

    Attributes:
        time: Its true time.
        cadence: The one that it is part of, if any.
        is_repeat: It is no new moment. Without a cadence, it repeats a figure drawn on twos.
    """

    time: Fraction
    cadence: Cadence | None = None
    is_repeat: bool = False


@dataclass(eq=False)
class BeatMeasure:
    """A frame's timing and its change from the frame before. Its role is filled in on demand."""

    time: Fraction
    duration: Fraction
    thumbnail: Thumbnail
    diff: FrameDiff | None
    role: Role | None = None

    @classmethod
    def from_frame(cls, timed: TimedFrame, previous: Self | None) -> Self:
        """Measure a frame, given the measure of the one before."""
        thumbnail = Thumbnail.from_frame(timed.frame, previous.thumbnail if previous else None)
        thumbnail.keep_for(timed.frame)
        diff = None
        if previous and not timed.broken:
            diff = FrameDiff(previous.thumbnail, thumbnail, float(previous.duration))
        return cls(timed.time, timed.duration, thumbnail, diff)


BeatWindow = Neighbours[TimedFrame, BeatMeasure]


def find_beats(frames: Iterable[TimedFrame], rate: Fraction) -> Iterator[tuple[TimedFrame, Beat]]:
    """Yield each frame with its beat. `rate` is the file's, in slots a second."""
    window, cadences = Neighbours(frames, BeatMeasure.from_frame, LOOK_BEHIND_FRAMES), []
    if rate > MIN_PICTURE_RATE:
        cadences = _list_cadences(rate)

    def get_diff(offset: int) -> FrameDiff | None:
        measure = window.get(offset)
        return measure.diff if measure and _get_role(window, offset) != "break" else None

    for timed, measure in window:
        slot = math.floor(timed.time * rate + STEP_TOLERANCE)
        if beat := _find_soft_pulldown(window, measure):
            yield timed, beat
        elif _lasts(measure, 1 / rate) and (cadence := _choose(window, cadences, slot)):
            is_repeat = cadence.is_repeat(slot) and _get_role(window, 0) != "break"
            yield timed, Beat(cadence.get_time(slot), cadence, is_repeat)
        else:
            yield (
                timed,
                Beat(timed.time, None, rate < MAX_ANIMATION_RATE and has_held_figure(get_diff)),
            )


@cache
def _list_cadences(rate: Fraction) -> list[Cadence]:
    """List every phase of each cycle that makes sense in a file of this rate."""
    cycles = [Cadence(pictures, slots, 0, rate) for pictures, slots in CYCLES]
    return [
        replace(cycle, phase=phase)
        for cycle in cycles
        if cycle.rate > MIN_PICTURE_RATE
        and (rate > MAX_ANIMATION_RATE or not 0.4 < cycle.pictures / cycle.slots <= 0.5)
        for phase in range(cycle.slots)
    ]


def _lasts(measure: BeatMeasure, seconds: Fraction, unit: Fraction | None = None) -> bool:
    """Return whether a frame lasts `seconds`, to within a share of `unit` or else of that time."""
    return abs(float(measure.duration) - float(seconds)) < STEP_TOLERANCE * float(unit or seconds)


def _find_soft_pulldown(window: BeatWindow, measure: BeatMeasure) -> Beat | None:
    """Return the beat of a film frame that is stored once, and flagged to last 2 or 3 fields."""

    def count_fields(offset: int) -> int | None:
        other, field = window.get(offset), 1 / PULLDOWN_FIELD_RATE
        return next((n for n in (2, 3) if other and _lasts(other, n * field, field / 3)), None)

    if not (fields := count_fields(0)):
        return None
    for side in (-1, 1):
        if all(count_fields(side * n) == (5 - fields if n % 2 else fields) for n in range(1, 5)):
            slot = round(measure.time * PULLDOWN_FIELD_RATE)
            phase = ((0 if fields == 3 else 3) - slot) % 5
            cadence = Cadence(2, 5, phase, PULLDOWN_FIELD_RATE, is_soft=True)
            return Beat(cadence.get_time(slot), cadence)
    return None


def _choose(window: BeatWindow, cadences: list[Cadence], slot: int) -> Cadence | None:
    """Return the cadence that best explains the repeats around the current frame, if any does."""
    if not cadences or not _may_have_cadence(window):
        return None
    best, best_score = None, 0
    for cadence in cadences:
        score = _score(window, cadence, slot)
        needed = MIN_EVIDENCE_FRAMES * (1 - cadence.pictures / cadence.slots)
        if score > best_score and score >= round(needed + 0.01):
            best, best_score = cadence, score
    return best


def _may_have_cadence(window: BeatWindow) -> bool:
    """Rule out steady motion and long stills from the past alone, so that nothing is read ahead."""
    recent = {_get_role(window, offset) for offset in range(-MAX_RUN_FRAMES, 1)}
    if recent == {"still"}:
        return any(_get_role(window, offset) == "repeat" for offset in range(-REACH_FRAMES, 0))
    return recent != {"motion"}


def _score(window: BeatWindow, cadence: Cadence, slot: int) -> int:
    """Count the repeats that a cadence foretells less twice the others, or 0 for stalls.

    The count runs both ways from the current frame, to a break or to motion in place of a repeat.
    """
    score = stalls = 0
    for offsets in (range(0, -REACH_FRAMES - 1, -1), range(1, REACH_FRAMES + 1)):
        for offset in offsets:
            role, is_due = _get_role(window, offset), cadence.is_repeat(slot + offset)
            if role == "motion" and is_due and offset == 0:
                return 0
            if role == "break" or (role == "motion" and is_due):
                break
            if role in ("repeat", "stall"):
                score += 1 if is_due else -2
                stalls += role == "stall"
    return score if 2 * stalls < score else 0


def _get_role(window: BeatWindow, offset: int) -> Role:
    """Return the role of the frame `offset` after the current one. Beyond either end is a break."""
    measure = window.get(offset)
    if measure and not measure.role:
        measure.role = _judge_role(window, offset, measure)
    return measure.role if measure and measure.role else "break"


def _is_repeat(diff: FrameDiff, motion: list[FrameDiff]) -> bool:
    """Return whether a change is only codec noise beside `motion`. The beat confirms it."""
    is_keyframe = repeats.is_hold([diff], motion, KEYFRAME_SHARE, KEYFRAME_NOISE_FACTOR)
    return is_keyframe or repeats.is_hold([diff], motion, repeats.NOISY_HOLD_SHARE)


def _judge_role(window: BeatWindow, offset: int, measure: BeatMeasure) -> Role:
    """Judge a frame's change against those around it, reading ahead only if it stands out."""

    def list_diffs(side: int, count: int, start: int = 0) -> list[FrameDiff]:
        offsets = (offset + start + side * n for n in range(1, count + 1))
        return [other.diff for other in window.collect(offsets) if other.diff]

    def find_motion(side: int, start: int = 0) -> list[FrameDiff]:
        """Return the largest of the nearest changes, which no cadence makes all repeats."""
        return sorted(list_diffs(side, 2, start), key=lambda other: other.block_max)[-1:]

    diff = measure.diff
    if not diff or abs(float(measure.duration) / diff.seconds - 1) > STEP_TOLERANCE:
        return "break"
    before = find_motion(-1)
    if not before or _is_repeat(diff, before):
        after = find_motion(1)
        if _is_repeat(diff, before + after):
            following, usual = list_diffs(1, 1), before + find_motion(1, 1)
            is_stall = following and len(usual) > 1 and repeats.is_jump(following[0], usual)
            return "stall" if is_stall else "repeat"
    if repeats.is_still(diff, []) and diff.block_max <= repeats.STILL_NOISE_LEVELS * diff.end.level:
        return "still"
    if repeats.is_hold([diff], before, UNCLEAR_SHARE):
        return "still"
    if diff.mean < MIN_CUT_LEVELS * diff.end.level:
        return "motion"
    nearby = (other for side in (-1, 1) for other in list_diffs(side, 3))
    return "break" if all(diff.mean > CUT_RATIO * other.mean for other in nearby) else "motion"
