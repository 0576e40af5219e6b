"""Where one shot ends and the next begins."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from statistics import median

import numpy as np

from anytween.analysis.light import fades, flashes
from anytween.analysis.matching import framed, likeness, palette_shift
from anytween.analysis.steps import Step
from anytween.analysis.window import Entry, steps, windows

LOOK_AHEAD = 3  # enough to see the next drawing of animation on threes
LOOK_BEHIND = 12  # enough to see the motion before the longest stall that is mended
NEARBY = 3  # steps on each side that set the pace

NOISE = 4.0  # levels; a smaller change is never a cut
UNLIKE = 0.65  # likeness; smooth textures reach 0.58 by chance
# (1 - likeness) * palette shift. Within a shot it stays under 0.09 at four times the speed.
UNRELATED = 0.1
TUNED_LAG = 4  # over more frames than this, the bar rises in proportion...
LONGEST_LAG = 8  # ...up to here, beyond which it would hide true cuts

SPIKE = 3.0  # a jump cut changes this many times as much as the pace explains...
JUMP_UNLIKE = 0.75  # ...and leaves a likeness under this
HELD = 0.25  # a step this far below the pace does not move the picture on


def marked(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Mark the first frame of each new shot."""
    for past, entry, coming in windows(entries, LOOK_BEHIND, LOOK_AHEAD):
        if entry.step:
            entry.cut = _is_cut(entry.step, steps(reversed(past)), steps(coming), past)
        yield entry


def _is_cut(step: Step, before: list[Step], after: list[Step], past: list[Entry]) -> bool:
    """`before` and `after` run outwards from the step."""
    if step.peak <= NOISE * step.end.level:
        return False
    lag, spike = _lag_and_spike(step, before, after)
    shift = palette_shift(*(pair := framed(step.start, step.end)))
    bar = UNRELATED * np.clip(lag, TUNED_LAG, LONGEST_LAG) / TUNED_LAG
    if not spike and shift < bar:
        return False
    alike = likeness(*pair)
    if not ((spike and alike < JUMP_UNLIKE) or (alike < UNLIKE and (1 - alike) * shift > bar)):
        return False
    sides = [(earlier.thumbnail, step.start, step.end) for earlier in past[-2:-1]]
    sides += [(later.end, step.end, step.start) for later in after[:1]]
    return not any(fades(*side) or flashes(*side) for side in sides)


def _lag_and_spike(step: Step, before: list[Step], after: list[Step]) -> tuple[float, bool]:
    """How many frames' worth of action the step spans, and whether it changes far more still."""
    if not before and not after:
        return 1.0, False
    usual = median(other.seconds for other in before + after)
    lag = max(1.0, step.seconds / usual) if usual > 0 else 1.0
    busiest = max(other.peak for other in before + after)
    held = len(list(takewhile(lambda other: other.peak < HELD * busiest, before)))
    pace = max(other.mean for other in before[: held + NEARBY] + after)
    spike = step.mean > SPIKE * pace * (lag + held)
    return lag + (held if held < len(before) else 0), spike  # else it is a still shot, not a stall
