"""Score the predictions of each window against the truth, and average the windows of a task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from anytween.errors import ModelError
from anytween.evaluation import metrics, physical
from anytween.evaluation.metrics import I3D_MIN_FRAMES, PIXEL_METRICS, Features, FrameMetric
from anytween.evaluation.predict import MODEL, Predictions
from anytween.evaluation.results import (
    MetricSource,
    Scores,
    TaskResult,
    WindowResult,
    average_scores,
    finite_mean,
    get_metric,
    round_score,
)
from anytween.evaluation.sequences import DataRange, FrameArray, Video, stack_frames
from anytween.evaluation.tasks import EvalTask
from anytween.progress import Note

MAX_BATCH_VALUES = 1_000_000  # scored at once
_TRUTH = "truth"  # its name among the methods' logits


@dataclass(frozen=True)
class WindowScores:
    """All that is kept of a window once its frames have been scored."""

    task: EvalTask
    summary: WindowResult
    horizons: list[int]  # of its hidden frames
    scores: dict[str, dict[str, Scores]]  # by method, metric and hidden frame
    logits: dict[str, Features]  # I3D's, by method: (samples, 400). Empty if there is no FVD


class Scorer:
    """Computes the named metrics. One whose network cannot be loaded is left undefined."""

    def __init__(self, names: Sequence[str], i3d: str | Path | None, device: torch.device):
        self.sources = dict.fromkeys(names, MetricSource())
        self._i3d_source, self._device = i3d, device
        self._i3d: metrics.I3d | None = None
        self._metrics = {n: PIXEL_METRICS.get(n, metrics.give_nan) for n in names if n != "fvd"}

    def load_networks(self) -> None:
        """Download and load the networks of FVD and LPIPS, if those are asked for."""
        if "fvd" in self.sources:
            self._i3d, self.sources["fvd"] = metrics.load_i3d(self._i3d_source, self._device)
        if "lpips" in self.sources:
            try:
                self._metrics["lpips"] = metrics.Lpips(self._device)
                self.sources["lpips"] = MetricSource(metrics.LPIPS_NETWORK)
            except ModelError as error:
                self.sources["lpips"] = MetricSource(metrics.LPIPS_NETWORK, str(error))

    @torch.inference_mode()
    def score(self, predictions: Predictions) -> WindowScores:
        """Score each method on one window: its mean over samples, and the model's best sample.

        As in papers, the best sample is chosen separately for each metric.
        """
        task, sequence = predictions.window.task, predictions.sequence
        by_method, data_range = predictions.by_method, sequence.data_range
        by_frame = [
            self._score_frame(predictions, number, index)
            for number, index in enumerate(predictions.hidden)
        ]
        edges = np.cumsum([len(samples) for samples in by_method.values()])[:-1]
        tables = np.split(np.stack(by_frame, axis=-1), edges, axis=1)  # (metric, sample, frame)
        scores = {}
        for method, table in zip(by_method, tables, strict=True):
            scores[method] = dict(zip(self._metrics, finite_mean(table, 1), strict=True))
            if method == MODEL and table.shape[1] > 1:
                scores[f"best of {table.shape[1]}"] = {
                    name: rows[np.abs(finite_mean(rows, 1) - get_metric(name).ideal).argmin()]
                    for name, rows in zip(self._metrics, table, strict=True)
                }
        logits = {}
        if self._i3d and task.hidden >= I3D_MIN_FRAMES and not task.scattered:
            truth = [predictions.truth[index] for index in predictions.hidden]
            for method, samples in (by_method | {_TRUTH: [truth]}).items():
                logits[method] = np.stack([self._i3d.embed(video, data_range) for video in samples])
        means = average_scores(scores)
        summary = WindowResult(sequence.name, predictions.first_frame, data_range, means)
        horizons = task.list_horizons(predictions.context, predictions.hidden)
        return WindowScores(task, summary, horizons, scores, logits)

    def _score_frame(self, predictions: Predictions, number: int, index: int) -> Scores:
        """Score every method's samples of the hidden frame `number`, as (metrics, samples).

        Of measurements, only pixels that every method has count. Metrics that go by the data range
        see them clipped to it.
        """
        truth, sequence = predictions.truth[index], predictions.sequence
        groups = [[video[number] for video in videos] for videos in predictions.by_method.values()]
        frames = [frame for group in groups for frame in group]
        known, shown = np.isfinite(truth), truth
        if sequence.measurement:
            for frame in frames:
                known &= np.isfinite(frame)
            frames = [np.clip(frame, *sequence.data_range) for frame in frames]
            shown = np.where(known, np.clip(truth, *sequence.data_range), np.nan)
        table = score_predictions(frames, shown, sequence.data_range, self._metrics, self._device)
        for row, name in zip(table, self._metrics, strict=True):
            metric = physical.find_metric(name)
            if metric and known.any() and (sequence.measurement or name not in PIXEL_METRICS):
                values = (np.array([frame[known] for frame in group], float) for group in groups)
                row[:] = np.concatenate([metric(v, truth[known].astype(float)) for v in values])
        return table

    def summarize(self, task: EvalTask, scored: Sequence[WindowScores], note: Note) -> TaskResult:
        """Average the windows that belong to `task`, overall and at each horizon."""
        windows = [window for window in scored if window.task == task]
        frame_horizons = np.concatenate([window.horizons for window in windows])
        horizons = np.unique(frame_horizons).tolist()
        scores, curves = {}, {}
        for method, names in windows[0].scores.items():
            scores[method] = {
                name: np.concatenate([w.scores[method][name] for w in windows]) for name in names
            }
            curves[method] = {
                name: [round_score(finite_mean(values[frame_horizons == n])) for n in horizons]
                for name, values in scores[method].items()
            }
        means = average_scores(scores)
        if "fvd" in self.sources:
            logits = [window.logits for window in windows if window.logits]
            for method in means:
                means[method]["fvd"] = _compute_fvd(logits, method)
            if len(logits) < 2 and not self.sources["fvd"].unavailable:
                needed = f"2 windows, hiding {I3D_MIN_FRAMES} frames in a row"
                note(f"{task} has no FVD: that takes {needed}.")
        summaries = [window.summary for window in windows]
        intervals = {
            method: {
                name: round_score(
                    physical.measure_interval([w.means[method][name] for w in summaries])
                )
                for name in names
            }
            for method, names in scores.items()
            if len(windows) > 1
        }
        context = task.before + task.after
        return TaskResult(task.kind, context, means, horizons, curves, summaries, intervals)


def score_predictions(
    predicted: Video,
    truth: FrameArray,
    data_range: DataRange,
    frame_metrics: Mapping[str, FrameMetric],
    device: torch.device,
) -> Scores:
    """Score several predictions of one frame, as (metrics, predictions).

    Values that are not finite in the truth are left out. An array given twice is scored once.
    """
    distinct = {id(frame): frame for frame in predicted}
    frames, step = list(distinct.values()), max(1, MAX_BATCH_VALUES // truth.size)
    target = stack_frames([truth], data_range, device)
    mask = torch.from_numpy(np.isfinite(truth)).to(device).permute(2, 0, 1)[None]
    table = np.empty((len(frame_metrics), len(frames)))
    for start in range(0, len(frames), step):
        batch = stack_frames(frames[start : start + step], data_range, device) * mask
        for row, metric in zip(table, frame_metrics.values(), strict=True):
            row[start : start + step] = metric(batch, target, mask).cpu().numpy()
    return table[:, [list(distinct).index(id(frame)) for frame in predicted]]


def _compute_fvd(windows: Sequence[dict[str, Features]], method: str) -> float | None:
    """Return a method's FVD over the logits of all windows at once, averaged over its samples."""
    if len(windows) < 2 or method not in windows[0]:
        return None
    real = np.concatenate([logits[_TRUTH] for logits in windows])
    samples = np.stack([logits[method] for logits in windows], axis=1)
    return float(np.mean([metrics.frechet_distance(real, sample) for sample in samples]))
