"""Choosing the stretches of each shot that a task is tried on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anytween.evaluation.tasks import Task


@dataclass(frozen=True)
class Window:
    task: Task
    shot: int
    start: int


def plan(lengths: Sequence[int], tasks: Sequence[Task], most: int) -> list[Window]:
    """Up to `most` windows for each task, spread evenly, in the order of their first frames.

    As in the paper, a task's windows do not overlap, and a shot's two ends share its remainder.
    """
    windows = []
    for task in tasks:
        counts, remainders = np.divmod(np.array(lengths, np.int64), task.span)
        edges = np.cumsum([0, *counts])
        wanted = min(most, int(edges[-1]))
        for pick in (2 * np.arange(wanted) + 1) * edges[-1] // max(1, 2 * wanted):
            shot = int(np.searchsorted(edges, pick, "right")) - 1
            start = remainders[shot] // 2 + (pick - edges[shot]) * task.span
            windows.append(Window(task, shot, int(start)))
    return sorted(windows, key=lambda window: (window.shot, window.start))
