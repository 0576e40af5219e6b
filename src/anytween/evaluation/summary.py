"""From the figures of every frame to those of a task."""

from collections.abc import Sequence

import numpy as np

from anytween.evaluation.results import Means, TaskResult, WindowResult
from anytween.evaluation.scoring import Figures, Scored, mean
from anytween.evaluation.tasks import Task


def summarise(task: Task, windows: Sequence[Scored]) -> TaskResult:
    """Means over frames and windows, overall and for each horizon."""
    horizons = np.concatenate([window.horizons for window in windows])
    steps = np.unique(horizons).tolist()
    joined = {
        method: {name: np.concatenate([w.figures[method][name] for w in windows]) for name in named}
        for method, named in windows[0].figures.items()
    }
    curves = {
        method: {
            name: [figure_of(row[horizons == n]) for n in steps] for name, row in named.items()
        }
        for method, named in joined.items()
    }
    each = [WindowResult(w.clip, w.first_frame, w.extent, means_of(w.figures)) for w in windows]
    return TaskResult(task.kind, task.before + task.after, means_of(joined), steps, curves, each)


def means_of(figures: dict[str, dict[str, Figures]], part: slice = slice(None)) -> Means:
    return {
        method: {name: figure_of(row[part]) for name, row in named.items()}
        for method, named in figures.items()
    }


def figure_of(figures: Figures) -> float | None:
    return None if np.isnan(figure := float(mean(figures))) else round(figure, 6)
