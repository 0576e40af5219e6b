"""Metrics in the data's own units, as forecasts of weather are verified.

Each takes the samples of one frame, (samples, values), and the true values. Pixels with no data
have been left out. It returns a score for each sample, or NaN where the metric is undefined.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from anytween.errors import OptionError, format_option
from anytween.evaluation.results import Scores

PhysicalMetric = Callable[[Scores, Scores], Scores]
# Student's t at 97.5%, for 1 to 5 degrees of freedom. A series gives the rest to within 0.01.
_T_QUANTILES = 12.706, 4.303, 3.182, 2.776, 2.571


def rmse(samples: Scores, truth: Scores) -> Scores:
    """Root mean square error."""
    return np.asarray(np.sqrt(np.square(samples - truth).mean(1)))


def mae(samples: Scores, truth: Scores) -> Scores:
    """Mean absolute error."""
    return np.asarray(np.abs(samples - truth).mean(1))


def total(samples: Scores, truth: Scores) -> Scores:
    """The sum of the values, over the truth's."""
    return np.asarray(samples.sum(1) / (truth.sum() or np.nan))


def crps(samples: Scores, truth: Scores) -> Scores:
    """The continuous ranked probability score of all the samples together, given for each.

    That is their mean absolute error, less half their mean distance from each other.
    """
    count = len(samples)
    half_distance = (2 * np.arange(count) + 1 - count) @ np.sort(samples, 0) / count**2
    return np.full(count, mae(samples, truth).mean() - half_distance.mean())


def csi(threshold: float, samples: Scores, truth: Scores) -> Scores:
    """The critical success index: hits, over hits, misses and false alarms, at a threshold."""
    made, real = samples >= threshold, truth >= threshold
    either = (made | real).sum(1)
    return np.asarray((made & real).sum(1) / np.where(either, either, np.nan))


def find_metric(name: str) -> PhysicalMetric | None:
    """Return the metric of this name, such as "rmse" or "csi@0.5", if it is one of these."""
    if name.startswith("csi@"):
        return partial(csi, float(name.removeprefix("csi@")))
    return {metric.__name__: metric for metric in (rmse, mae, total, crps)}.get(name)


def measure_interval(scores: Sequence[float | None]) -> float:
    """Return half the width of the 95% confidence interval of the mean of independent scores."""
    known = [score for score in scores if score is not None]
    if (freedom := len(known) - 1) < 1:
        return math.nan
    quantile = 1.96 + 2.4 / freedom + 3 / freedom**2
    quantile = _T_QUANTILES[freedom - 1] if freedom <= len(_T_QUANTILES) else quantile
    return quantile * float(np.std(known, ddof=1)) / math.sqrt(len(known))


def parse_numbers(given: Any, option: str) -> list[float]:
    """Parse a number, a list of them, or text with commas, for the keyword `option`."""
    try:
        words = given.replace(",", " ").split() if isinstance(given, str) else np.ravel(given)
        numbers = [float(word) for word in words]
    except (TypeError, ValueError):
        numbers = []
    if not numbers or not all(map(math.isfinite, numbers)):
        raise OptionError(f"{format_option(option)} takes numbers with commas, such as 0,50")
    return numbers
