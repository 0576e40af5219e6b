"""Where one shot ends and the next begins."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from anytween.analysis.window import Entry, windows

LOOK_AHEAD = 3


def marked(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Mark the first frame of each new shot."""
    for past, entry, coming in windows(entries, 4, LOOK_AHEAD):
        if past and not entry.damage:
            around = [*pairwise(past), *pairwise([entry, *coming])]
            usual = float(np.median([_unlike(a, b) for a, b in around])) if around else 0.3
            entry.cut = _unlike(past[-1], entry) > max(0.5, usual + 0.35)
        yield entry


def _unlike(a: Entry, b: Entry) -> float:
    if not (a.thumbnail.contrast and b.thumbnail.contrast):
        return 0.0
    first, second = (e.thumbnail.grey[::2, ::2].ravel() for e in (a, b))
    return 1 - float(np.corrcoef(first, second)[0, 1])
