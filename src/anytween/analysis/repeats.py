"""Frames that show the last picture again while the action goes on."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from anytween.analysis.window import Entry, windows

LOOK_AHEAD = 9


def marked(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Mark frames that change far less than those on both sides."""
    for past, entry, coming in windows(entries, 4, LOOK_AHEAD):
        if past and not entry.damage:
            before, after = _largest(past), _largest([entry, *coming[:3]])
            sides = [side for side in (before, after) if side is not None]
            step = entry.thumbnail.change(past[-1].thumbnail).max()
            entry.repeat = bool(sides and step < 0.15 * min(sides))
        yield entry


def _largest(run: list[Entry]) -> float | None:
    steps = (float(a.thumbnail.change(b.thumbnail).max()) for a, b in pairwise(run))
    return max(steps, default=None)
