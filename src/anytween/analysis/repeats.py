"""Frames that show the last picture again while the action goes on.

Lists of steps run outwards from the frame or hold in question, and stop at the ends of its shot.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from operator import attrgetter

import numpy as np

from anytween.analysis.thumbnail import FrameDiff, ScanEntry, Thumbnail, steps, windows

LONGEST_HOLD = 7  # repeats in a row; a longer freeze is only reported
LONGEST_CADENCE = 5  # repeats of every picture: 10 a second, shown at 60
LOOK_AHEAD = LONGEST_HOLD + 1  # the step that ends a hold, and one more to compare it with
LOOK_BEHIND = LONGEST_CADENCE + 2  # the hold before this one, and a step on each side of it

# What x264 does up to CRF 28, in levels.
NOISE = 2.0  # steps in the busiest block of a still scene, often with exact holds between them
REFRESH = 6.0  # change in the busiest block of a held frame...
REFRESH_SHARE = 0.15  # ...or this share of the contrast, where units are unknown
SPECKS = 8.0  # usual change in its busiest pixel
SPIKY = 5.0  # that pixel can reach this many times the block's limit; a cursor goes beyond

# A held frame's change, as a share of the motion on both sides of it.
CLEAR = 0.18  # in the busiest block and pixel; real motion dips to 0.24
NOISY = 0.5  # the same, where codec noise rivals the motion, provided...
WHERE_MOVING = 0.25  # ...that this holds in the blocks that move, and that a jump follows
ONE_SIDED = 0.6  # tightens those at a shot's ends, where motion may simply start or stop

# A jump is this many times the steps on both sides, by any one measure.
JUMP = 1.25  # mean change; no higher, as it levels off in fast motion and in fine texture
PEAK_JUMP = 1.5  # change in the busiest block, for small movers in noise
LEVELLED = 1.03  # mean change in very fast motion, where it is enough that...
TRAVEL_JUMP = 1.6  # ...the distance moved is this many times as far...
SLIP = 0.3  # ...plus the flow's own error, in coarse pixels

# The change across a hold and the steps on both sides of it, in steps.
TURN = 0.6  # less, and something has stopped only to go back: a swing, a blink, a flash
ONWARD = 1.6  # what a noisy hold must show, with at least three steps hidden in it


def detect_repeats(entries: Iterable[ScanEntry]) -> Iterator[ScanEntry]:
    """Mark repeats, and the frame that ends a freeze too long to see across."""
    frozen = 0
    motion: list[FrameDiff] = []  # what was going on before the freeze in progress, if there is one
    for past, entry, coming in windows(entries, LOOK_BEHIND, LOOK_AHEAD):
        ahead = [later for later in (entry, *coming) if later.step]
        before, onward = steps(reversed(past)), steps(ahead)
        if entry.cut:
            motion = []
        elif entry.step and motion and _quiet([entry.step], motion, NOISY):
            frozen += 1
        elif entry.step and motion:
            entry.frozen_for = frozen if jumps(entry.step, motion[:1] + onward[1:2]) else 0
            motion = []
        elif entry.step and not entry.repeat:
            for repeat in ahead[: _count(before, onward)]:
                repeat.repeat = True
            recent = _moving(before)
            if len(onward) > LONGEST_HOLD and _quiet(onward[: LONGEST_HOLD + 1], recent, CLEAR):
                frozen, motion = 1, recent
                entry.freezes = True
        yield entry


def _count(before: list[FrameDiff], onward: list[FrameDiff]) -> int:
    """How many of the onward steps, from the first, are repeats."""
    quiet = takewhile(lambda step: not before or _quiet([step], before[:1], NOISY), onward)
    counts = range(min(len(list(quiet)), LONGEST_HOLD), 0, -1)
    return next((n for n in counts if _repeats(before, onward[:n], onward[n:])), 0)


def _repeats(before: list[FrameDiff], still: list[FrameDiff], after: list[FrameDiff]) -> bool:
    pace = before[:1] + _moving(after, before[:1])[1:]
    if before and after:
        sides = [before[0], after[0]]
        if not _quiet(still, sides, NOISY):
            return False
        across = FrameDiff(before[0].start, after[0].end, 0).peak / min(side.peak for side in sides)
        if not _quiet(still, sides, CLEAR):
            return across > ONWARD and _still_where_moving(still, sides) and jumps(after[0], pace)
        if across < TURN:
            return False
    else:
        sides = _moving(before or after)
        if not (_quiet(still, sides[:1], CLEAR, ONE_SIDED) and _quiet(still, sides[1:], CLEAR)):
            return False
    # Nothing real stops for just one frame, or after every frame, so those need no jump.
    beside = max(_held(before), _held(after))
    if len(still) <= min(beside + 1, LONGEST_CADENCE):
        return True
    return bool(after) and jumps(after[0], pace)


def _quiet(
    still: list[FrameDiff], motion: list[FrameDiff], share: float, slack: float = 1.0
) -> bool:
    """Whether the motion is real, and the still steps are mere noise and under a share of it."""
    return bool(motion) and all(
        moving.peak > NOISE * moving.end.level
        and step.peak < slack * share * moving.peak * moving.share(step.seconds)
        and max(step.peak, step.sharpest / SPIKY) <= slack * _refresh(step.end)
        and step.sharpest < share * moving.sharpest + SPECKS * step.end.level
        for moving in motion
        for step in still
    )


def _refresh(picture: Thumbnail) -> float:
    return max(REFRESH * picture.level * picture.grain, REFRESH_SHARE * picture.contrast)


def _held(outward: list[FrameDiff], motion: list[FrameDiff] | None = None) -> int:
    """The length of the hold beyond the first step, or 0 if no motion is seen beyond that."""
    rest = outward[1:]
    motion = motion or sorted(rest, key=lambda step: step.peak)[-1:]
    count = len(list(takewhile(lambda step: _quiet([step], motion, CLEAR), rest)))
    return count if count < len(rest) else 0


def _moving(outward: list[FrameDiff], motion: list[FrameDiff] | None = None) -> list[FrameDiff]:
    """The first step, and the next one that is not part of a hold."""
    return outward[:1] + outward[1 + _held(outward, motion) :][:1]


def jumps(step: FrameDiff, pace: list[FrameDiff]) -> bool:
    """Whether the step moves clearly further than each of the steps that set the pace."""

    def exceeds(measure: Callable[[FrameDiff], float], ratio: float, margin: float = 0.0) -> bool:
        return all(
            step.share(usual.seconds) * measure(step) > ratio * measure(usual) + margin
            for usual in pace
        )

    mean, peak, travel = map(attrgetter, ("mean", "peak", "travel"))
    if exceeds(mean, JUMP) or exceeds(peak, PEAK_JUMP):
        return True
    return exceeds(mean, LEVELLED) and exceeds(travel, TRAVEL_JUMP, SLIP)


def _still_where_moving(still: list[FrameDiff], sides: list[FrameDiff]) -> bool:
    """Codec noise is everywhere, so look only where there is motion on both sides."""
    weight = np.minimum(sides[0].blocks, sides[1].blocks).astype(np.float64)
    first, second, *held = (np.linalg.norm(weight * step.blocks) for step in sides + still)
    return bool(max(held) < WHERE_MOVING * np.sqrt(first * second))
