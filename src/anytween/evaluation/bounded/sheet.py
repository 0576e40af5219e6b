"""The figures of one task, gathered a video at a time."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from anytween.evaluation.bounded.dynamics import Bounds, middle_peak
from anytween.evaluation.bounded.features import Clouds, Features, backgrounds
from anytween.evaluation.bounded.networks import INCEPTION
from anytween.evaluation.bounded.videos import Video
from anytween.evaluation.results import TaskResult, WindowResult
from anytween.evaluation.scoring import Figures, mean
from anytween.evaluation.subjects import Extent
from anytween.evaluation.summary import figure_of, means_of


class Sheet:
    def __init__(self, kind: str, bound: int, gap: int, features: Features):
        self.kind, self.bound, self.gap, self.features = kind, bound, gap, features
        self.videos: list[tuple[str, Extent]] = []
        self.ordinary: list[dict[str, float]] = []
        self.figures: dict[str, list[dict[str, float]]] = defaultdict(list)  # by method and video
        self.curves: dict[str, list[dict[str, Figures]]] = defaultdict(list)
        self.real = Clouds()
        self.clouds: dict[str, Clouds] = defaultdict(Clouds)

    def add(self, name: str, bounds: Bounds, made: Mapping[str, tuple[Video, float]]) -> None:
        """`made` has each method's new frames, and the evaluations that they took."""
        features, extent = self.features, bounds.extent
        self.videos.append((name, extent))
        self.ordinary.append(bounds.ordinary)
        for clip in [bounds.start] if bounds.start is bounds.end else [bounds.start, bounds.end]:
            features.gather(clip, extent, self.gap, self.real)
        firsts = features.of(bounds.start[:1], extent, but=INCEPTION)
        for method, (video, evaluations) in made.items():
            figures, curves = bounds.measure(video)
            pairs = features.gather(video, extent, self.gap, self.clouds[method])
            figures |= backgrounds(firsts, pairs) | {"evaluations": evaluations}
            self.figures[method].append(figures)
            self.curves[method].append(curves)

    def result(self) -> TaskResult:
        each = {
            method: {name: self._column(rows, name) for name in self.features.sources}
            for method, rows in self.figures.items()
        }
        windows = [
            WindowResult(name, 0, extent, means_of(each, slice(n, n + 1)))
            for n, (name, extent) in enumerate(self.videos)
        ]
        means, curves = means_of(each), {}
        for method, rows in self.curves.items():
            lines = {name: mean(np.stack([row[name] for row in rows])) for name in rows[0]}
            curves[method] = {name: [*map(figure_of, ys[:, None])] for name, ys in lines.items()}
            peak = middle_peak(lines["step"][self.bound + 1 : -self.bound])
            pooled = self.clouds[method].distances(self.real) | {"middle": peak}
            means[method] |= {
                n: figure_of(np.array([x])) for n, x in pooled.items() if n in each[method]
            }
        frames = [*range(2 * self.bound + self.gap)]
        return TaskResult(self.kind, 2 * self.bound, means, frames, curves, windows)

    def _column(self, rows: list[dict[str, float]], name: str) -> Figures:
        scale = np.mean([ordinary.get(name, 1) for ordinary in self.ordinary])
        return np.array([row.get(name, np.nan) / (scale or np.nan) for row in rows])
