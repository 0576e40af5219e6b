"""How a bounded video changes and moves: the metrics that need no network."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import cv2
import numpy as np

from anytween.evaluation.bounded_features import INCEPTION, Clouds, Features, backgrounds, distances
from anytween.evaluation.results import Figures, TaskResult, WindowResult, mean, means_of, rounded
from anytween.evaluation.sequences import Extent, Video, unit

# How a bounded video changes and moves: the metrics that need no network.

WIDEST = 128  # pixels at which flow is measured
STILL = 0.01  # of a pixel a frame, under which motion has no direction


@dataclass(frozen=True)
class Bounds:
    start: Video
    end: Video
    extent: Extent

    @cached_property
    def flows(self) -> Figures:
        return np.stack([_flows(clip, self.extent) for clip in (self.start, self.end)])

    @property
    def ordinary(self) -> dict[str, float]:
        """What these two metrics are divided by, once it is averaged over all videos."""
        steps = [_steps(clip, self.extent) for clip in (self.start, self.end)]
        return {"seam": float(np.mean(steps)), "motion": _speed(self.flows)}

    def measure(self, made: Video) -> tuple[dict[str, float], dict[str, Figures]]:
        """Figures of the new frames, and curves over those and both bounds."""
        whole, first, last = self.start + made + self.end, len(self.start), -len(self.end)
        steps = np.append(np.nan, _steps(whole, self.extent))
        drift = np.concatenate([_steps([whole[0], each], self.extent) for each in whole])
        flows = _flows(made, self.extent)
        late = flows[-max(1, len(made) // 4) :]
        figures = {
            "flicker": 1 - steps[first + 1 : last].mean(),
            "start": steps[first],
            "end": steps[last],
            "seam": steps[last],
            "motion": _speed(flows),
            "direction": _agreement(late.mean(0), self.flows[1].mean(0)),
            "drift": drift[first:last].mean(),
        }
        return figures, {"step": steps, "drift": drift}


def middle_peak(steps: Figures) -> float:
    """Of the steps within a gap, the largest of the five in the middle over the median."""
    if len(steps) < 9 or not (median := np.median(steps)):
        return np.nan
    return float(steps[len(steps) // 2 - 2 : len(steps) // 2 + 3].max() / median)


def _steps(video: Video, extent: Extent) -> Figures:
    values = (unit(picture, extent) for picture in video)
    return np.array([np.abs(b - a).mean() for a, b in pairwise(values)], float)


def _flows(video: Video, extent: Extent) -> Figures:
    """(frames - 1, h, w, 2), by Farnebäck's method."""
    height, width = video[0].shape[:2]
    scale = min(1, WIDEST / max(height, width))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    greys = (
        cv2.resize(255 * unit(picture, extent).mean(2), size, interpolation=cv2.INTER_AREA)
        for picture in video
    )
    flows = np.zeros((len(video) - 1, *size[::-1], 2), np.float32)
    for flow, (a, b) in zip(flows, pairwise(greys), strict=True):
        cv2.calcOpticalFlowFarneback(a, b, flow, 0.5, 3, 9, 2, 5, 1.1, 0)
    return flows.astype(float)


def _speed(flows: Figures) -> float:
    return float(np.linalg.norm(flows, axis=-1).mean())


def _agreement(one: Figures, other: Figures) -> float:
    """The cosine between two fields of flow."""
    if min(_speed(one), _speed(other)) < STILL:
        return np.nan
    return float(np.vdot(one, other) / (np.linalg.norm(one) * np.linalg.norm(other)))


# The figures of one task, gathered a video at a time.


@dataclass(frozen=True)
class SamplerScores:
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
        self.entries: list[SamplerScores] = []

    def add(
        self, number: int, name: str, bounds: Bounds, made: Mapping[str, tuple[Video, float]]
    ) -> None:
        """`made` has each method's new frames, and the evaluations that they took."""
        features, extent = self.features, bounds.extent
        self.entries.append(entry := SamplerScores(name, extent, bounds.ordinary))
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
