"""The figures of one task, gathered a video at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from anytween.evaluation.bounded.dynamics import Bounds, middle_peak
from anytween.evaluation.bounded.features import Clouds, Features, backgrounds, distances
from anytween.evaluation.bounded.networks import INCEPTION
from anytween.evaluation.bounded.videos import Video
from anytween.evaluation.figures import Figures, mean, means_of, rounded
from anytween.evaluation.pictures import Extent
from anytween.evaluation.results import TaskResult, WindowResult


@dataclass(frozen=True)
class Entry:
    """All that is kept of one video. The last three are by method."""

    name: str
    extent: Extent
    ordinary: dict[str, float]
    real: list[Clouds] = field(default_factory=list)  # of each bound
    clouds: dict[str, Clouds] = field(default_factory=dict)
    figures: dict[str, dict[str, float]] = field(default_factory=dict)
    curves: dict[str, dict[str, Figures]] = field(default_factory=dict)


class TaskScorer:
    def __init__(self, kind: str, bound: int, gap: int, features: Features):
        self.kind, self.bound, self.gap, self.features = kind, bound, gap, features
        self.entries: list[Entry] = []

    def add(
        self, number: int, name: str, bounds: Bounds, made: Mapping[str, tuple[Video, float]]
    ) -> None:
        """`made` has each method's new frames, and the evaluations that they took."""
        features, extent = self.features, bounds.extent
        self.entries.append(entry := Entry(name, extent, bounds.ordinary))
        clips = [bounds.start] if bounds.start is bounds.end else [bounds.start, bounds.end]
        for place, clip in enumerate(clips, number * len(clips)):
            entry.real.append(features.gather(clip, extent, self.gap, place)[0])
        firsts = features.of(bounds.start[:1], extent, but=INCEPTION)
        for method, (video, evaluations) in made.items():
            figures, entry.curves[method] = bounds.measure(video)
            entry.clouds[method], pairs = features.gather(video, extent, self.gap, number)
            figures |= backgrounds(firsts, pairs) | {"evaluations": evaluations}
            entry.figures[method] = figures

    def result(self) -> TaskResult:
        entries = self.entries
        each = {
            method: {name: self._column(method, name) for name in self.features.sources}
            for method in entries[0].figures
        }
        windows = [
            WindowResult(entry.name, 0, entry.extent, means_of(each, slice(n, n + 1)))
            for n, entry in enumerate(entries)
        ]
        means, curves = means_of(each), {}
        real = [clouds for entry in entries for clouds in entry.real]
        for method in each:
            rows = [entry.curves[method] for entry in entries]
            lines = {name: mean(np.stack([row[name] for row in rows])) for name in rows[0]}
            curves[method] = {name: [*map(rounded, ys)] for name, ys in lines.items()}
            peak = middle_peak(lines["step"][self.bound + 1 : -self.bound])
            pooled = distances([e.clouds[method] for e in entries], real) | {"middle": peak}
            means[method] |= {n: rounded(x) for n, x in pooled.items() if n in each[method]}
        frames = [*range(2 * self.bound + self.gap)]
        return TaskResult(self.kind, 2 * self.bound, means, frames, curves, windows)

    def _column(self, method: str, name: str) -> Figures:
        scale = np.mean([entry.ordinary.get(name, 1) for entry in self.entries])
        rows = (entry.figures[method] for entry in self.entries)
        return np.array([row.get(name, np.nan) / (scale or np.nan) for row in rows])
