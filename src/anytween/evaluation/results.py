"""The metrics by name, and what each means."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from anytween.errors import ModelError, OptionError
from anytween.evaluation.tasks import words_in

# The metrics by name, and what each means.


@dataclass(frozen=True)
class Metric:
    label: str
    ideal: float  # what the true frames score
    decimals: int
    meaning: str


AGAINST_TRUTH = {
    "psnr": Metric("PSNR", 80, 2, "In dB, over all channels, at most 80. Higher is better."),
    "ssim": Metric("SSIM", 1, 4, "Gaussian window of 11, mean of channels. Higher is better."),
    "lpips": Metric("LPIPS", 0, 4, "Perceptual distance. Lower is better."),
    "detail": Metric("detail", 1, 2, "Edge strength over the truth's. Blur takes it below 1."),
    "brightness": Metric("brightness", 1, 2, "The share of the true brightness that is kept."),
    "ie": Metric("IE", 0, 2, "RMS length of the colour error, in 8-bit levels. Lower is better."),
    "mae": Metric("MAE", 0, 2, "Mean absolute error, in 8-bit levels. Lower is better."),
    "fvd": Metric("FVD", 0, 1, "Fréchet distance of made from given clips. Lower is better."),
}
BOUNDED = {  # of a model's own videos, which have no truth
    "flicker": Metric("flicker", 1, 4, "1 less the mean step. Higher is smoother, or more frozen."),
    "background": Metric("background (CLIP)", 1, 3, "Likeness of frames, by CLIP."),
    "background-dinov2": Metric("background (DINOv2)", 1, 3, "Likeness of frames, by DINOv2."),
    "fvd": AGAINST_TRUTH["fvd"],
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
METRICS = AGAINST_TRUTH | BOUNDED | {"step": Metric("step", 0, 4, "From the frame before.")}


def parse_names(names: str | Sequence[str], known: Collection[str], kind: str) -> list[str]:
    words = words_in(names)
    for word in words:
        if word not in known:
            raise OptionError(f"unknown {kind} {word!r}; use any of: {', '.join(known)}")
    return list(dict.fromkeys(words))


# What an evaluation found, as plain values that go into JSON unchanged.

Means = dict[str, dict[str, float | None]]  # by method and metric; None where there is no figure


@dataclass(frozen=True)
class WindowResult:
    clip: str
    first_frame: int
    data_range: tuple[float, float]
    means: Means


@dataclass(frozen=True)
class TaskResult:
    kind: str
    context: int  # frames shown
    means: Means
    horizons: list[int]
    curves: dict[str, dict[str, list[float | None]]]  # by method, metric and horizon
    windows: list[WindowResult]


@dataclass(frozen=True)
class MetricSource:
    network: str | None = None  # the feature network, if the metric has one
    unavailable: str | None = None  # why the network could not be had
    instead: str | None = None  # the metric that is given in its place


def agreed(each: Sequence[dict[str, MetricSource]]) -> dict[str, MetricSource]:
    """The metrics of several processes, whose figures can be pooled only if they had the same."""
    missing = [{name for name in sources if sources[name].unavailable} for sources in each]
    if patchy := set().union(*missing) - missing[0].intersection(*missing):
        raise ModelError(f"only some processes could load the network of {min(patchy)}; try again")
    return each[0]


@dataclass(frozen=True)
class Evaluation:
    """`tasks["5:10"].means["model"]["ssim"]` is a figure; "hold" and "blend" are beside it."""

    model: str
    quality: str
    footage: list[str]  # none when the model made its own bounds
    dataset: str | None
    split: str | None
    size: tuple[int, int] | str | None
    samples: int
    seed: int
    metrics: dict[str, MetricSource]
    tasks: dict[str, TaskResult]
    notes: list[str]

    def table(self) -> list[list[str]]:
        """A row of headings, then one for each task and method."""
        names = [name for name, source in self.metrics.items() if not source.instead]
        count = "windows" if self.footage else "videos"
        rows = [["task", count, "method", *(METRICS[name].label for name in names)]]
        for task, result in self.tasks.items():
            lead = [task, str(len(result.windows))]
            for method, figures in result.means.items():
                rows.append([*lead, method, *(self._cell(name, figures[name]) for name in names)])
                lead = ["", ""]
        return rows

    def footnotes(self) -> list[str]:
        """Which network each metric ran on, or why it has no figures."""
        return [
            f"{METRICS[name].label} is unavailable: {source.unavailable}."
            + (f" {METRICS[source.instead].label} is given instead." if source.instead else "")
            if source.unavailable
            else f"{METRICS[name].label} network: {source.network}."
            for name, source in self.metrics.items()
            if source.network
        ]

    def _cell(self, metric: str, figure: float | None) -> str:
        if figure is None:
            return "unavailable" if self.metrics[metric].unavailable else "-"
        return f"{figure:.{METRICS[metric].decimals}f}"


# Averaging figures of which some may be undefined.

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
