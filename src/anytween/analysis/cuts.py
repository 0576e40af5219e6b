"""Where one shot ends and the next begins."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from statistics import median

from anytween.analysis.light import fades, flashes
from anytween.analysis.matching import framed, layout, likeness, palette_shift
from anytween.analysis.steps import Step
from anytween.analysis.thumbnail import Thumbnail
from anytween.analysis.window import Entry, steps, windows
from anytween.frame import Frame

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


def marked(entries: Iterable[Entry]) -> Iterator[Entry]:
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


def _breaks(step: Step, before: list[Step], after: list[Step]) -> bool:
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


def _lag_and_spike(step: Step, before: list[Step], after: list[Step]) -> tuple[float, bool]:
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
