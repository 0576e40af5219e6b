"""Frames under review, and the sliding window through which each pass sees them."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

from anytween.analysis.steps import Step
from anytween.analysis.thumbnail import Thumbnail


@dataclass(eq=False)
class Entry:
    """What is known of a frame so far. It holds no full-size picture, so is cheap to keep."""

    thumbnail: Thumbnail
    time: Fraction
    damage: str | None = None
    step: Step | None = None  # from the last good frame, if there is one and this one is good
    cut: bool = False
    repeat: bool = False
    frozen_for: int = 0
    freezes: bool = False


def windows(
    entries: Iterable[Entry], behind: int, ahead: int
) -> Iterator[tuple[list[Entry], Entry, list[Entry]]]:
    """Each entry, between the last `behind` good ones and the next `ahead`, good or not."""
    source = iter(entries)
    past: deque[Entry] = deque(maxlen=behind)
    coming = deque(islice(source, ahead + 1))
    while coming:
        entry = coming.popleft()
        yield list(past), entry, list(coming)
        if not entry.damage:
            past.append(entry)
        coming.extend(islice(source, 1))


def stepped(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Give each good frame its step from the last good one."""
    for past, entry, _ in windows(entries, 1, 0):
        if past and not entry.damage:
            entry.step = Step(past[0].thumbnail, entry.thumbnail, float(entry.time - past[0].time))
        yield entry


def steps(entries: Iterable[Entry]) -> list[Step]:
    """The steps into these frames, up to the first that is known to be a cut."""
    found = []
    for entry in entries:
        if entry.cut:
            break
        if entry.step:
            found.append(entry.step)
    return found
