"""Frames that show the last picture again while the action goes on."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

import numpy as np

from anytween.analysis.steps import Step
from anytween.analysis.window import Entry, steps, windows

LONGEST_HOLD = 7  # repeats in a row; a longer freeze is only reported
LONGEST_CADENCE = 5  # repeats of every picture: 10 a second, shown at 60
LOOK_AHEAD = LONGEST_HOLD + 1  # the step that ends a hold, and one more to compare it with
LOOK_BEHIND = LONGEST_CADENCE + 2  # the hold before this one, and a step on each side of it

NOISE = 2.0  # levels; a codec makes steps this large, with holds between, in a still scene

# A held frame's change, as a share of the motion on both sides of it.
CLEAR = 0.18  # in the busiest block; real motion dips to 0.24
NOISY = 0.45  # in the busiest block and the busiest pixel, where codec noise rivals the motion...
WHERE_MOVING = 0.2  # ...if this holds in the blocks that move, and a jump follows

JUMP = 1.2  # times the pace; no higher, as change levels off in fast motion and in fine texture
# The change across a hold and the steps on both sides of it, in steps.
TURN = 0.8  # less, and something has stopped only to go back
ONWARD = 1.7  # what a noisy hold must show; three steps are hidden in it


def marked(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Mark repeats, and the frame that ends a freeze too long to see across."""
    frozen = 0
    motion: list[Step] = []  # what was going on before the freeze in progress, if there is one
    for past, entry, coming in windows(entries, LOOK_BEHIND, LOOK_AHEAD):
        ahead = [later for later in (entry, *coming) if later.step]
        before, onward = steps(reversed(past)), steps(ahead)
        if entry.cut:
            motion = []
        elif entry.step and motion and _quiet([entry.step], motion, CLEAR):
            frozen += 1
        elif entry.step and motion:
            entry.frozen_for = frozen if _jumps(entry.step, motion[:1] + onward[1:2]) else 0
            motion = []
        elif entry.step and not entry.repeat:
            for repeat in ahead[: _hold(before, onward)]:
                repeat.repeat = True
            recent = _moving(before)
            if len(onward) > LONGEST_HOLD and _quiet(onward[: LONGEST_HOLD + 1], recent, CLEAR):
                frozen, motion = 1, recent
        yield entry


def _hold(before: list[Step], onward: list[Step]) -> int:
    """How many of the onward steps, from the first, are repeats."""
    quiet = takewhile(lambda step: not before or _quiet([step], before[:1], NOISY), onward)
    counts = range(min(len(list(quiet)), LONGEST_HOLD), 0, -1)
    return next((n for n in counts if _repeats(before, onward[:n], onward[n:])), 0)


def _repeats(before: list[Step], still: list[Step], after: list[Step]) -> bool:
    """`before` and `after` run outwards from the hold, and stop at the ends of the shot."""
    sides = [before[0], after[0]] if before and after else _moving(before or after)
    if len(sides) < 2 or not _quiet(still, sides, NOISY):
        return False
    pace = before[:1] + _moving(after, before[:1])[1:]
    jump = bool(after) and _jumps(after[0], pace)
    across = np.inf
    if before and after:
        across = Step(before[0].start, after[0].end, 0).peak / min(side.peak for side in sides)
    if not _quiet(still, sides, CLEAR):
        return jump and across > ONWARD and _still_where_moving(still, sides)
    # Nothing real stops for just one frame, or after every frame, so those need no jump.
    beside = max(_held(before), _held(after))
    cadence = beside > 0 and len(still) <= min(beside + 1, LONGEST_CADENCE)
    return across > TURN and (jump or cadence or len(still) == 1)


def _quiet(still: list[Step], motion: list[Step], share: float) -> bool:
    """Whether there is real motion, and the still steps are under that share of it."""
    return bool(motion) and all(
        moving.peak > NOISE * moving.end.level
        and step.peak < share * moving.peak * moving.share(step.seconds)
        and step.pixels.max() < NOISY * moving.pixels.max()
        for moving in motion
        for step in still
    )


def _held(outward: list[Step], motion: list[Step] | None = None) -> int:
    """The length of the hold beyond the first step, or 0 if no motion is seen beyond it."""
    rest = outward[1:]
    motion = motion or sorted(rest, key=lambda step: step.peak)[-1:]
    count = len(list(takewhile(lambda step: _quiet([step], motion, CLEAR), rest)))
    return count if count < len(rest) else 0


def _moving(outward: list[Step], motion: list[Step] | None = None) -> list[Step]:
    """The first step, and the next one that is not part of a hold."""
    return outward[:1] + outward[1 + _held(outward, motion) :][:1]


def _jumps(step: Step, pace: list[Step]) -> bool:
    return all(step.mean * step.share(usual.seconds) > JUMP * usual.mean for usual in pace)


def _still_where_moving(still: list[Step], sides: list[Step]) -> bool:
    """Codec noise is everywhere, so look only where there is motion on both sides."""
    first, second = (side.blocks.astype(np.float64) ** 2 for side in sides)
    weight = np.minimum(first, second)
    motion = ((weight * first).sum() * (weight * second).sum()) ** 0.5
    return all(
        (weight * step.blocks * step.blocks).sum() < WHERE_MOVING**2 * motion for step in still
    )
