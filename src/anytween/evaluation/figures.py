"""Averaging figures of which some may be undefined."""

import numpy as np
from numpy.typing import NDArray

from anytween.evaluation.results import Means

Figures = NDArray[np.float64]  # NaN where a metric is undefined


def mean(figures: Figures, axis: int = 0) -> Figures:
    """Of the figures that are defined."""
    kept = np.ma.masked_invalid(figures).mean(axis, keepdims=True)
    return np.asarray(kept.filled(np.nan)).squeeze(axis)


def rounded(figure: float) -> float | None:
    """As JSON holds it."""
    return round(float(figure), 6) if np.isfinite(figure) else None


def figure_of(figures: Figures) -> float | None:
    return rounded(float(mean(figures)))


def means_of(figures: dict[str, dict[str, Figures]], part: slice = slice(None)) -> Means:
    return {
        method: {name: figure_of(row[part]) for name, row in named.items()}
        for method, named in figures.items()
    }
