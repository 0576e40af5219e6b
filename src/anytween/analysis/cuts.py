"""Changes of light that are part of the footage: fades, dissolves and flashes.

Each test is of the step from `near` to `far`. The `outer` pictures run away from it, beyond `near`.
"""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from statistics import median

import numpy as np

from anytween.analysis.thumbnail import (
    FrameDiff,
    ScanEntry,
    Thumbnail,
    centred,
    correlation,
    framed,
    layout,
    likeness,
    palette_shift,
    steps,
    windows,
)
from anytween.frame import Frame

# Changes of light that are part of the footage: fades, dissolves and flashes.
#
# Each test is of the step from `near` to `far`. The `outer` pictures run away from it, beyond `near`.

TREND = 0.3  # correlation of successive changes; motion and cuts make it zero or negative
EASING = 0.25  # one step of a fade is at least this share of the next, whatever its curve
BLOWN = 0.1  # a picture is overexposed if its median is this near the top of the range seen
DECAY = 0.15  # a flash loses at least this share of its light...
LONGEST_FLASH = 3  # ...within this many frames


def fades(outer: list[Thumbnail], near: Thumbnail, far: Thumbnail) -> bool:
    """Whether the step carries on the change that led to it."""
    if not outer:
        return False
    if far.blank_beside(near) and outer[0].contrast > (1 + EASING) * near.contrast:
        return True  # contrast drains away, which shows through any motion
    lead, change = centred(near.coarse - outer[0].coarse), centred(far.coarse - near.coarse)
    comparable = np.abs(lead).mean() > EASING * np.abs(change).mean()
    return bool(comparable) and correlation(lead, change) > TREND


def flashes(outer: list[Thumbnail], near: Thumbnail, far: Thumbnail) -> bool:
    """Whether `near` is overexposed, and brighter than the pictures on both sides of it."""
    bright, normal = near.coarse[0], far.coarse[0]
    top, rise = bright.max(), bright.mean() - normal.mean()
    if top - np.median(bright) > BLOWN * (top - normal.min()) or rise <= far.contrast:
        return False
    falls = (bright.mean() - other.coarse[0].mean() for other in outer[:LONGEST_FLASH])
    return any(fall > DECAY * rise for fall in falls)


# Where one shot ends and the next begins.

LOOK_AHEAD = 3  # enough to see the next drawing of animation on threes
LOOK_BEHIND = 12  # enough to see the motion before the longest stall that is mended
NEARBY = 3  # moving steps before this one that set the pace

NOISE = 4.0  # levels; a smaller change is never a cut
UNLIKE = 0.65  # likeness; smooth textures reach 0.58 by chance
# Palette shift * (1 - likeness) * (1 - layout). At four times their speed, real shots stay under
# 0.065, and different shots of one street still give 0.095.
UNRELATED = 0.075
TUNED_LAG = 4  # over more frames than this, that bar rises in proportion...
LONGEST_LAG = 8  # ...up to here, beyond which it would hide true cuts

SPIKE = 3.0  # a jump cut changes this many times as much as the pace explains...
JUMP_UNLIKE = 0.75  # ...and leaves a likeness under this
HELD = 0.25  # a step this far below the busiest does not move the picture on


def detect_cuts(entries: Iterable[ScanEntry]) -> Iterator[ScanEntry]:
    """Mark the first frame of each new shot."""
    for past, entry, coming in windows(entries, LOOK_BEHIND, LOOK_AHEAD):
        step, after = entry.step, steps(coming)
        if step and not entry.cut and _breaks(step, steps(reversed(past)), after):
            earlier = [other.thumbnail for other in reversed(past[:-1])]
            later = [other.end for other in after]
            sides = (earlier, step.start, step.end), (later, step.end, step.start)
            entry.cut = not any(fades(*side) or flashes(*side) for side in sides)
        yield entry


def unrelated(first: Frame, second: Frame) -> bool:
    """Whether the pictures differ in colours, in detail and in layout, as different shots do."""
    thumbnail = Thumbnail.of(first)
    pair = framed(thumbnail, Thumbnail.of(second, thumbnail))
    alike = likeness(*pair)
    return alike < UNLIKE and palette_shift(*pair) * (1 - alike) * (1 - layout(*pair)) > UNRELATED


def _breaks(step: FrameDiff, before: list[FrameDiff], after: list[FrameDiff]) -> bool:
    """Whether motion cannot explain the step. `before` and `after` run outwards from it."""
    if step.peak <= NOISE * step.end.level:
        return False
    lag, spike = _lag_and_spike(step, before, after)
    if step.start.blank_beside(step.end) and step.end.blank_beside(step.start):
        return spike  # plain colours have nothing to match
    pair = framed(step.start, step.end)
    shift = palette_shift(*pair)
    bar = UNRELATED * min(max(lag, TUNED_LAG), LONGEST_LAG) / TUNED_LAG
    if not spike and shift < bar:
        return False  # nearly every step, before the cost of matching motion
    alike = likeness(*pair)
    if spike and alike < JUMP_UNLIKE:
        return True
    return alike < UNLIKE and shift * (1 - alike) * (1 - layout(*pair)) > bar


def _lag_and_spike(
    step: FrameDiff, before: list[FrameDiff], after: list[FrameDiff]
) -> tuple[float, bool]:
    """How many frames' worth of action the step spans, and whether it changes far more still."""
    if len(before + after) < 2:  # too few to give a pace
        return 1.0, False
    usual = median(other.seconds for other in before + after)
    lag = max(1.0, step.seconds / usual) if usual > 0 else 1.0
    busiest = max(other.peak for other in before + after)
    held = len(list(takewhile(lambda other: other.peak < HELD * busiest, before)))
    pace = max(other.mean for other in before[: held + NEARBY] + after)
    spike = step.mean > SPIKE * pace * (lag + held)
    return lag + (held if held < len(before) else 0), spike  # else it is a still shot, not a stall
