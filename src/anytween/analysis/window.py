"""Frames under review, and the sliding window through which each pass sees them."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

from anytween.analysis.thumbnail import Thumbnail


@dataclass(eq=False)
class Entry:
    """What is known of a frame so far. It holds no full-size picture, so is cheap to keep."""

    thumbnail: Thumbnail
    time: Fraction
    damage: str | None = None
    cut: bool = False
    repeat: bool = False
    frozen_for: int = 0


def windows(
    entries: Iterable[Entry], behind: int, ahead: int
) -> Iterator[tuple[list[Entry], Entry, list[Entry]]]:
    """Each entry, with the last `behind` good ones and the good ones among the next `ahead`."""
    source = iter(entries)
    past: deque[Entry] = deque(maxlen=behind)
    coming = deque(islice(source, ahead + 1))
    while coming:
        entry = coming.popleft()
        yield list(past), entry, [later for later in coming if not later.damage]
        if not entry.damage:
            past.append(entry)
        coming.extend(islice(source, 1))
