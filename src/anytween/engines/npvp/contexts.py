"""Choosing which frames of a training clip are shown, and which are targets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Task(NamedTuple):
    """Frames shown before, hidden, and shown after."""

    before: int
    hidden: int
    after: int


@dataclass(frozen=True)
class Choice:
    context: list[int]
    targets: list[int]
    step: float = 1  # the time from one frame to the next

    @property
    def frames(self) -> int:
        return max(*self.context, *self.targets) + 1


def for_task(task: Task) -> Choice:
    end = task.before + task.hidden
    return Choice([*range(task.before), *range(end, sum(task))], [*range(task.before, end)])


def scattered(rng: np.random.Generator, length: int, counts: tuple[int, int]) -> Choice:
    """The paper's random context."""
    order, count = rng.permutation(length).tolist(), _count(rng, length, counts)
    return Choice(sorted(order[:count]), sorted(order[count:]))


def varied(rng: np.random.Generator, length: int, counts: tuple[int, int]) -> Choice:
    """Random contexts, most of them shaped like real requests, which scattering seldom gives."""
    kind, count = rng.random(), _count(rng, length, counts)
    if kind < 0.06:
        return scattered(rng, length, counts)
    if kind < 0.22:  # every few frames, with fractions of a step as targets
        apart = min(int(rng.integers(2, 6)), length - 1)
        targets = rng.permutation(length)[: rng.integers(1, length // 2 + 1)]
        return Choice([*range(0, length, apart)], sorted(targets.tolist()), step=1 / apart)
    if kind < 0.62:
        count = max(count, _count(rng, length, counts))
        before = int(np.clip(rng.binomial(count, 0.5), 1, max(1, count - 1)))
    else:
        count = min(count, _count(rng, length, counts))
        before = count if kind < 0.92 else 0
    return for_task(Task(before, length - count, count - before))


def _count(rng: np.random.Generator, length: int, counts: tuple[int, int]) -> int:
    return min(int(rng.integers(counts[0], counts[1] + 1)), length - 1)
