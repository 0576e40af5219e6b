"""The figures of one trial."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from anytween.evaluation.baselines import Picture
from anytween.evaluation.metrics import METRICS
from anytween.evaluation.pixels import Measure
from anytween.evaluation.subjects import Extent, unit
from anytween.evaluation.trials import MODEL, Trial

Figures = NDArray[np.float64]  # NaN where a metric is undefined
BATCH = 1_000_000  # values scored at once


@dataclass(frozen=True)
class Scored:
    clip: str
    first_frame: int
    extent: Extent
    horizons: list[int]
    figures: dict[str, dict[str, Figures]]  # by method, metric and hidden frame


@torch.inference_mode()
def score(trial: Trial, measures: Mapping[str, Measure], device: torch.device) -> Scored:
    """Every metric on the same samples. The best sample is chosen for each metric apart."""
    subject = trial.subject
    rollouts = [rollout for samples in trial.made.values() for rollout in samples]
    by_frame = [
        compared(made, trial.pictures[place], subject.extent, measures, device)
        for place, *made in zip(trial.hidden, *rollouts, strict=True)
    ]
    edges = np.cumsum([len(samples) for samples in trial.made.values()])[:-1]
    tables = np.split(np.stack(by_frame, axis=-1), edges, axis=1)  # (metric, sample, frame)
    figures = {}
    for method, table in zip(trial.made, tables, strict=True):
        figures[method] = dict(zip(measures, mean(table, 1), strict=True))
        if method == MODEL and (samples := table.shape[1]) > 1:
            figures[f"best of {samples}"] = {
                name: rows[np.abs(mean(rows, 1) - METRICS[name].ideal).argmin()]
                for name, rows in zip(measures, table, strict=True)
            }
    horizons = trial.window.task.horizons(trial.shown, trial.hidden)
    return Scored(subject.name, trial.first_frame, subject.extent, horizons, figures)


def mean(figures: Figures, axis: int = 0) -> Figures:
    """Of the figures that are defined."""
    return np.asarray(
        np.ma.masked_invalid(figures).mean(axis, keepdims=True).filled(np.nan)
    ).squeeze(axis)


def tensor(pictures: list[Picture], extent: Extent, device: torch.device) -> Tensor:
    """(N, C, H, W), in units of the extent."""
    return torch.from_numpy(unit(np.stack(pictures), extent)).to(device).permute(0, 3, 1, 2)


def compared(
    made: list[Picture],
    real: Picture,
    extent: Extent,
    measures: Mapping[str, Measure],
    device: torch.device,
) -> Figures:
    """(metric, picture). A picture that two methods gave is scored once."""
    distinct = {id(picture): picture for picture in made}
    pictures, step = list(distinct.values()), max(1, BATCH // real.size)
    truth = tensor([real], extent, device)
    known = torch.from_numpy(np.isfinite(real)).to(device).permute(2, 0, 1)[None]
    table = np.empty((len(measures), len(pictures)))
    for start in range(0, len(pictures), step):
        batch = tensor(pictures[start : start + step], extent, device) * known
        for row, measure in zip(table, measures.values(), strict=True):
            row[start : start + step] = measure(batch, truth, known).cpu().numpy()
    return table[:, [list(distinct).index(id(picture)) for picture in made]]
