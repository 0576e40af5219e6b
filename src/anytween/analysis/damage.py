"""Frames that hold no usable picture."""

from collections.abc import Iterable, Iterator

import numpy as np

from anytween.analysis.window import Entry, windows
from anytween.timeline import Shown

LOOK_AHEAD = 4


def declared(shown: Shown) -> str | None:
    """The damage that a frame shows by itself, without its neighbours."""
    if shown.broken:
        return "undecodable"
    planes = shown.frame.planes
    if all(np.isnan(p[0, 0]) for p in planes) and all(np.isnan(p).all() for p in planes):
        return "missing"
    return None


def marked(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Mark solid frames."""
    for past, entry, coming in windows(entries, 1, LOOK_AHEAD):
        sides = [side.thumbnail.contrast for side in past + coming[:1]]
        if not entry.damage and sides and entry.thumbnail.contrast < 0.03 * min(sides):
            steps = [e.thumbnail.contrast for e in coming[:2]]
            if len(steps) < 2 or steps[0] > 0.8 * steps[1]:
                entry.damage = "solid"
        yield entry
