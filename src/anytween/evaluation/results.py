"""What an evaluation found, as plain values that go into JSON unchanged."""

from collections.abc import Sequence
from dataclasses import dataclass

from anytween.errors import ModelError
from anytween.evaluation.metrics import METRICS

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
