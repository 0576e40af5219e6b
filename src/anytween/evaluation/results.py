"""The result of an evaluation, as plain values that go into JSON, and the tables of metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from anytween.errors import ModelError

Scores = NDArray[np.float64]  # NaN where a metric is undefined
Means = dict[str, dict[str, float | None]]  # by method and metric; None where it is undefined


@dataclass(frozen=True)
class Metric:
    """How one metric is presented in the table and on the page."""

    label: str
    ideal: float  # what the true frames score
    decimals: int | None  # None for four significant digits, as values in any unit need
    meaning: str


FOOTAGE_METRICS = {
    "psnr": Metric("PSNR", 80, 2, "In dB, over all channels, at most 80. Higher is better."),
    "ssim": Metric("SSIM", 1, 4, "Gaussian window of 11, mean of channels. Higher is better."),
    "lpips": Metric("LPIPS", 0, 4, "Perceptual distance. Lower is better."),
    "detail": Metric("detail", 1, 2, "Edge strength over the truth's. Blur takes it below 1."),
    "brightness": Metric("brightness", 1, 2, "The share of the true brightness that is kept."),
    "ie": Metric("IE", 0, 2, "RMS length of the colour error, in 8-bit levels. Lower is better."),
    "mae": Metric("MAE", 0, None, "Mean absolute error, in 8-bit levels or a measurement's unit."),
    "rmse": Metric("RMSE", 0, None, "Root mean square error, in the data's unit. Lower is better."),
    "total": Metric("total", 1, 3, "The sum of the values, over the truth's."),
    "crps": Metric("CRPS", 0, None, "Error of the samples as a whole, in the data's unit."),
    "csi": Metric("CSI", 1, 3, "Hits, over hits, misses and false alarms. Higher is better."),
    "fvd": Metric("FVD", 0, 1, "Fréchet distance of made from given clips. Lower is better."),
}
BOUNDED_METRICS = {  # of a model's own videos, which have no truth
    "flicker": Metric("flicker", 1, 4, "1 less the mean step. Higher is smoother, or more frozen."),
    "background": Metric("background (CLIP)", 1, 3, "Likeness of frames, by CLIP."),
    "background-dinov2": Metric("background (DINOv2)", 1, 3, "Likeness of frames, by DINOv2."),
    "fvd": FOOTAGE_METRICS["fvd"],
    "fvd-inception": Metric("FVD (Inception)", 0, 1, "Of clips, by their frames' features."),
    "fid-tv": Metric("FID (tv_in1k)", 0, 1, "Fréchet distance of new frames from the bounds'."),
    "start": Metric("start", 0, 4, "The step into the gap: mean absolute change, with white at 1."),
    "end": Metric("end", 0, 4, "The step out of the gap, which closes a loop."),
    "seam": Metric("seam", 1, 2, "That last step, over an ordinary step of the bounds."),
    "middle": Metric("middle", 1, 2, "The mean curve's peak at the gap's middle, over its median."),
    "motion": Metric("motion", 1, 2, "Optical flow over the bounds'. Frozen video scores 0."),
    "direction": Metric("direction", 1, 2, "Of the last quarter's flow. Below 0 runs backwards."),
    "drift": Metric("drift", 0, 4, "Mean absolute difference from the video's first frame."),
    "evaluations": Metric("evaluations", 0, 0, "Windows that the model denoised for one video."),
}
METRICS = (
    FOOTAGE_METRICS | BOUNDED_METRICS | {"step": Metric("step", 0, 4, "From the frame before.")}
)


def get_metric(name: str) -> Metric:
    """Return how a metric is presented. Its name may end in a threshold, as "csi@0.5" does."""
    name, at, threshold = name.partition("@")
    return replace(METRICS[name], label=METRICS[name].label + at + threshold)


@dataclass(frozen=True)
class WindowResult:
    """The mean scores of one window of footage, or of one generated video."""

    clip: str
    first_frame: int
    data_range: tuple[float, float]  # the values that counted as black and as white
    means: Means


@dataclass(frozen=True)
class TaskResult:
    """The scores of one task: overall, at each horizon, and for each window."""

    kind: str  # such as "future", "interpolation" or "loop"
    context: int  # the number of frames shown
    means: Means
    horizons: list[int]  # the x axis of the curves, in frames
    curves: dict[str, dict[str, list[float | None]]]  # by method, metric and horizon
    windows: list[WindowResult]
    intervals: Means = field(default_factory=dict)  # half the width of each mean's, at 95%


@dataclass(frozen=True)
class MetricSource:
    """Which network a metric ran on, or why it could not run."""

    network: str | None = None  # None if the metric needs none
    unavailable: str | None = None  # why the network could not be loaded
    instead: str | None = None  # the metric that is given in its place


@dataclass(frozen=True)
class Evaluation:
    """The scores that `anytween.evaluate` found. Its fields are also the keys of its JSON file.

    Attributes:
        model: The model's name or path.
        quality: The quality preset that it ran at.
        footage: The paths scored on. Empty if a diffusion model made its own videos.
        dataset: The benchmark dataset's name, if the footage was read as one.
        split: That dataset's split, "test" or "val".
        size: What frames were resized to, or generated at: (width, height), or a rule such as
            "360p". None if they kept their size.
        samples: How many samples were drawn for each window.
        seed: The seed of everything random.
        metrics: For each metric, the `network` that it ran on, why that was `unavailable`, and
            which metric is given `instead`.
        tasks: For each task, its `means[method][metric]`, its `curves[method][metric]` over its
            `horizons`, the means of each of its `windows`, and as `intervals[method][metric]` half
            the width of each mean's 95% confidence interval. A method is "model", "default", a
            baseline such as "hold" or "blend", or a sampler. An undefined score is None.
        notes: Sentences for the user, such as which tasks were left out.
        units: The unit of measurements, if all the footage states the same.

    Example:
        >>> result = anytween.evaluate("clip.mp4", tasks="4:5", metrics="psnr")
        >>> means = result.tasks["4:5"].means
        >>> gain = means["model"]["psnr"] - means["hold"]["psnr"]
    """

    model: str
    quality: str
    footage: list[str]
    dataset: str | None
    split: str | None
    size: tuple[int, int] | str | None
    samples: int
    seed: int
    metrics: dict[str, MetricSource]
    tasks: dict[str, TaskResult]
    notes: list[str]
    units: str | None = None

    def table(self) -> list[list[str]]:
        """Return the means as text: a row of headings, then one for each task and method."""
        names = [name for name, source in self.metrics.items() if not source.instead]
        count = "windows" if self.footage else "videos"
        rows = [["task", count, "method", *(get_metric(name).label for name in names)]]
        for task, result in self.tasks.items():
            lead = [task, str(len(result.windows))]
            for method, means in result.means.items():
                margins = result.intervals.get(method, {})
                cells = (self._format(name, means[name], margins.get(name)) for name in names)
                rows.append([*lead, method, *cells])
                lead = ["", ""]
        return rows

    def footnotes(self) -> list[str]:
        """Return lines on units and intervals, and on each metric's network or why it has none."""
        lines = [f"Errors are in {self.units}."] if self.units else []
        if any(task.intervals for task in self.tasks.values()):
            lines.append("After ± is a 95% confidence interval, over the windows.")
        for name, source in self.metrics.items():
            if source.unavailable:
                lines.append(f"{METRICS[name].label} is unavailable: {source.unavailable}.")
                if source.instead:
                    lines[-1] += f" {METRICS[source.instead].label} is given instead."
            elif source.network:
                lines.append(f"{METRICS[name].label} network: {source.network}.")
        return lines

    def _format(self, metric: str, score: float | None, margin: float | None) -> str:
        if score is None:
            return "unavailable" if self.metrics[metric].unavailable else "-"
        decimals = get_metric(metric).decimals
        forms = ("#.4g", "#.2g") if decimals is None else (f".{decimals}f",) * 2
        return f"{score:{forms[0]}}" + ("" if margin is None else f" ±{margin:{forms[1]}}")


def merge_sources(by_rank: Sequence[dict[str, MetricSource]]) -> dict[str, MetricSource]:
    """Return the sources that all processes share. Raise ModelError if only some had a network."""
    missing = [{name for name in sources if sources[name].unavailable} for sources in by_rank]
    if uneven := set.union(*missing) - set.intersection(*missing):
        raise ModelError(f"only some processes could load the network of {min(uneven)}; try again")
    return by_rank[0]


def finite_mean(scores: Scores, axis: int = 0) -> Scores:
    """Average the finite scores along an axis. Where there are none, the mean is NaN."""
    means = np.ma.masked_invalid(scores).mean(axis, keepdims=True)
    return np.asarray(means.filled(np.nan)).squeeze(axis)


def round_score(score: float | Scores) -> float | None:
    """Return one score as the JSON holds it: to six decimals or digits, or None if not finite."""
    if not np.isfinite(score):
        return None
    value = float(score)
    return round(value, 6) if abs(value) > 0.1 else float(f"{value:.6g}")


def average_scores(scores: dict[str, dict[str, Scores]], part: slice = slice(None)) -> Means:
    """Average the scores of each method and metric, or the given part of them."""
    return {
        method: {name: round_score(finite_mean(row[part])) for name, row in by_metric.items()}
        for method, by_metric in scores.items()
    }
