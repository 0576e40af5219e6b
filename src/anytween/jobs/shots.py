"""Walking through footage with each frame's neighbours at hand, never across a break."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import Literal

from anytween.analysis.review import review
from anytween.errors import InputError
from anytween.jobs.requests import delayed
from anytween.timeline import Shown, Video

Edge = Literal["start", "end"]


@dataclass(frozen=True)
class Key:
    """A frame that an engine may be shown."""

    shown: Shown
    joined: bool  # the action runs on unbroken from the key before
    pause: bool = False  # the action waits while it is shown


@dataclass(frozen=True)
class Interval:
    """From one key to the next."""

    before: list[Shown]  # the key that opens it, last, and those joined to it
    after: list[Shown]  # the key that closes it, first, and so on; empty at the end of the clip
    joined: bool


def intervals(keys: Iterable[Key], behind: int, ahead: int) -> Iterator[Interval]:
    """The interval after each key, with up to `behind` and `ahead` keys on its two sides."""
    past: deque[Shown] = deque(maxlen=behind)
    coming: deque[Key] = deque()
    for key in chain(keys, [None] * ahead):
        if key is not None:
            coming.append(key)
        if not coming or (key is not None and len(coming) <= ahead):
            continue
        current = coming.popleft()
        if not current.joined:
            past.clear()
        past.append(current.shown)
        following = list(coming)
        after = following[:1] + list(takewhile(lambda later: later.joined, following[1:]))
        yield Interval(
            list(past), [later.shown for later in after], bool(after) and after[0].joined
        )


def edge_shot(frames: Iterable[Shown], edge: Edge, video: Video) -> list[Shown]:
    """The good frames of the first or the last shot, from the clip's edge inwards.

    The action waits while the last frame is shown, so that frame is timed to last one step.
    """
    findings = list(review(frames, video))
    cuts = [0, *(i for i, finding in enumerate(findings) if finding.cut), len(findings)]
    shot = findings[: cuts[1]] if edge == "start" else findings[cuts[-2] :][::-1]
    good = [found.shown for found in shot if not (found.damage or found.repeat or found.effect)]
    if not good:
        raise InputError(f"the frames at the clip's {edge} are missing or damaged")
    return list(delayed(good, good[0].duration - 1 / video.rate)) if edge == "end" else good
