"""Which frames of a window are shown and which are hidden, in the NPVP paper's notation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anytween.errors import OptionError
from anytween.evaluation.words import joined, words_in

_COUNTS = r"([0-9]{1,3})(?:-([0-9]{1,3}))?"
_TASK = rf"{_COUNTS}(?:\+{_COUNTS}|(r))?:([1-9][0-9]{{0,3}})(?:@([1-9][0-9]?)x)?"


@dataclass(frozen=True)
class Task:
    before: int  # frames shown before the hidden ones, or among them if `scattered`
    after: int
    hidden: int
    scattered: bool = False
    stride: int = 1  # shown frames are this far apart, which is one step of the engine's time
    spare: tuple[int, int] = (0, 0)  # room for more context, so that a sweep hides the same frames

    def __str__(self) -> str:
        rest = "r" if self.scattered else f"+{self.after}" if self.after else ""
        rate = f"@{self.stride}x" if self.stride > 1 else ""
        return f"{self.before}{rest}:{self.hidden}{rate}"

    @property
    def kind(self) -> str:
        if self.scattered:
            return "random completion"
        return "past" if not self.before else "interpolation" if self.after else "future"

    @property
    def span(self) -> int:
        """Frames in a window."""
        lead, trail = self._reach(self.before, 0), self._reach(self.after, 1)
        return lead + self.hidden + trail

    def places(self, rng: np.random.Generator) -> tuple[list[int], list[int]]:
        """The shown and the hidden frames of a window, each in order."""
        if self.scattered:
            order = rng.permutation(self.span).tolist()
            return sorted(order[: self.before]), sorted(order[self.before :])
        first = self._reach(self.before, 0)
        end = first + self.hidden
        earlier = [first - 1 - self.stride * n for n in reversed(range(self.before))]
        return earlier + [end + self.stride * n for n in range(self.after)], [*range(first, end)]

    def horizons(self, shown: Sequence[int], hidden: Sequence[int]) -> list[int]:
        """Each hidden frame's place in its gap, or else its distance from the nearest shown."""
        if self.before and self.after:
            return [*range(1, self.hidden + 1)]
        return [min(abs(place - known) for known in shown) for place in hidden]

    def _reach(self, count: int, side: int) -> int:
        return max(0, (count + self.spare[side] - 1) * self.stride + 1)


def parse_tasks(tasks: str | Sequence[str]) -> list[Task]:
    """5+5:5 between, 5:10 future, 0+5:10 past, 5r:10 random, 2:8@2x half steps, 1-5:10 a sweep."""
    text = re.sub(r"->|\N{RIGHTWARDS ARROW}", ":", joined(tasks))
    named: dict[str, Task] = {}
    for word in words_in(re.sub(r"\s*([+:@])\s*", r"\1", text)):
        for task in _sweep(word):
            named.setdefault(str(task), task)
    return list(named.values())


def _sweep(word: str) -> list[Task]:
    found = re.fullmatch(_TASK, word)
    if not found:
        raise OptionError(f"--tasks takes tasks such as 5+5:5, 5:10, 0+5:10 or 5r:10, not {word!r}")
    before, after = (
        range(int(low or 0), int(high or low or 0) + 1)
        for low, high in (found.group(1, 2), found.group(3, 4))
    )
    scattered, hidden, stride = bool(found[5]), int(found[6]), int(found[7] or 1)
    if not before or not after or 1 < len(before) != len(after) > 1:
        raise OptionError(f"in the task {word}, ranges must rise, and be of one length")
    if not before[0] + after[0]:
        raise OptionError(f"the task {word} shows no frame")
    if scattered and stride > 1:
        raise OptionError(f"in the task {word}, frames drawn at random cannot have a stride")
    if before[-1] and after[-1] and (hidden + 1) % stride:
        sizes = f"{stride - 1}, {2 * stride - 1} or so on"
        raise OptionError(f"in the task {word}, a gap at {stride}x holds {sizes} frames")
    return [
        Task(b, a, hidden, scattered, stride, (0 if scattered else before[-1] - b, after[-1] - a))
        for b, a in np.stack(np.broadcast_arrays(before, after), axis=1).tolist()
    ]
