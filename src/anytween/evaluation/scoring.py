"""From trials to figures, and from the figures of every frame to those of a task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from anytween.errors import ModelError
from anytween.evaluation import metrics
from anytween.evaluation.metrics import MEASURES, Measure, undefined
from anytween.evaluation.predict import MODEL, Predictions
from anytween.evaluation.results import (
    METRICS,
    Figures,
    MetricSource,
    TaskResult,
    WindowResult,
    figure_of,
    mean,
    means_of,
)
from anytween.evaluation.sequences import Extent, Picture, tensor
from anytween.evaluation.tasks import EvalTask
from anytween.progress import Note

BATCH = 1_000_000  # values scored at once


@dataclass(frozen=True)
class Scored:
    """All that is kept of a trial."""

    task: EvalTask
    clip: str
    first_frame: int
    extent: Extent
    horizons: list[int]
    figures: dict[str, dict[str, Figures]]  # by method, metric and hidden frame
    logits: metrics.Logits | None


class Scorer:
    """A missing network leaves its metric empty, unless the user named it."""

    def __init__(self, names: Sequence[str], i3d: str | Path | None, device: torch.device):
        self.i3d, self.device = i3d, device
        self.sources = dict.fromkeys(names, MetricSource())
        self.measures = {name: MEASURES.get(name, undefined) for name in names if name != "fvd"}
        self.videos: metrics.Fvd | None = None

    def load_networks(self) -> None:
        if "fvd" in self.sources:
            self.videos, self.sources["fvd"] = metrics.load(self.i3d, self.device)
        if "lpips" in self.sources:
            try:
                self.measures["lpips"] = metrics.Lpips(self.device)
                self.sources["lpips"] = MetricSource(metrics.LPIPS_NETWORK)
            except ModelError as error:
                self.sources["lpips"] = MetricSource(metrics.LPIPS_NETWORK, str(error))

    @torch.inference_mode()
    def score(self, trial: Predictions) -> Scored:
        """Every metric on the same samples. The best sample is chosen for each metric apart."""
        task, subject, measures = trial.window.task, trial.subject, self.measures
        rollouts = [rollout for samples in trial.made.values() for rollout in samples]
        by_frame = [
            compared(made, trial.pictures[place], subject.extent, measures, self.device)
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
        horizons = task.horizons(trial.shown, trial.hidden)
        logits = self.videos.features(trial) if self.videos else None
        place = subject.name, trial.first_frame
        return Scored(task, *place, subject.extent, horizons, figures, logits)

    def result(self, task: EvalTask, scored: Sequence[Scored], note: Note) -> TaskResult:
        """Of those windows that are the task's."""
        windows = [window for window in scored if window.task == task]
        result = _summary(task, windows)
        if "fvd" in self.sources:
            logits = [window.logits for window in windows if window.logits]
            for method, means in result.means.items():
                means["fvd"] = metrics.distance(logits, method)
            if len(logits) < 2 and not self.sources["fvd"].unavailable:
                note(
                    f"{task} has no FVD: that takes 2 windows, hiding {metrics.SHORTEST} frames"
                    " in a row."
                )
        return result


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


def _summary(task: EvalTask, windows: Sequence[Scored]) -> TaskResult:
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
