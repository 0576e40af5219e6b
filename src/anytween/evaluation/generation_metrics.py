"""No-reference metrics for generated loops and bridges: flicker, seam, motion and drift.

The metrics here come from optical flow and from steps, a step being the mean absolute difference
of two neighbouring frames. `GenerationScorer` adds those of `generation_features`, and averages
them over a task's videos.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.evaluation.generation_features import (
    INCEPTION,
    FeatureExtractor,
    FeatureSets,
    score_background,
    score_frechet,
)
from anytween.evaluation.results import (
    Scores,
    TaskResult,
    WindowResult,
    average_scores,
    finite_mean,
    round_score,
)
from anytween.evaluation.sequences import DataRange, Video, normalize

Flow = NDArray[np.float64]  # (..., H, W, 2), in pixels a frame

MAX_FLOW_SIDE_PIXELS = 128  # larger frames are shrunk before flow is measured
MIN_SPEED_PIXELS_PER_FRAME = 0.01  # slower motion has no direction


@dataclass(frozen=True)
class BoundStatistics:
    """Measures a filled gap against its bounds, the clips on each side. A loop's are one object."""

    start: Video
    end: Video
    data_range: DataRange

    @cached_property
    def flows(self) -> Flow:
        """The optical flow within each bound, (2, frames - 1, H, W, 2)."""
        return np.stack([_estimate_flow(clip, self.data_range) for clip in (self.start, self.end)])

    @property
    def references(self) -> dict[str, float]:
        """The bounds' own mean step and speed, which "seam" and "motion" are relative to."""
        steps = [_measure_steps(clip, self.data_range) for clip in (self.start, self.end)]
        return {"seam": float(np.mean(steps)), "motion": _mean_speed(self.flows)}

    def measure(self, fill: Video) -> tuple[dict[str, float], dict[str, Scores]]:
        """Return the scores of a gap's frames, and curves over those frames and both bounds."""
        video, first, last = self.start + fill + self.end, len(self.start), -len(self.end)
        steps = np.append(np.nan, _measure_steps(video, self.data_range))  # into each frame
        drift = np.concatenate([_measure_steps([video[0], f], self.data_range) for f in video])
        flows = _estimate_flow(fill, self.data_range)
        last_quarter = flows[-max(1, len(fill) // 4) :]
        scores = {
            "flicker": 1 - steps[first + 1 : last].mean(),
            "start": steps[first],
            "end": steps[last],
            "seam": steps[last],
            "motion": _mean_speed(flows),
            "direction": _flow_cosine(last_quarter.mean(0), self.flows[1].mean(0)),
            "drift": drift[first:last].mean(),
        }
        return scores, {"step": steps, "drift": drift}


@dataclass(frozen=True)
class VideoScores:
    """All that is kept of one video once it has been scored. The last three are by method."""

    name: str
    data_range: DataRange
    references: dict[str, float]
    bound_features: list[FeatureSets] = field(default_factory=list)
    features: dict[str, FeatureSets] = field(default_factory=dict)
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    curves: dict[str, dict[str, Scores]] = field(default_factory=dict)


@dataclass
class GenerationScorer:
    """Collects the scores of one loop or two-bound task, a video at a time."""

    kind: str
    bound_frames: int
    gap_frames: int
    extractor: FeatureExtractor
    videos: list[VideoScores] = field(default_factory=list)

    def add(
        self,
        number: int,
        name: str,
        bounds: BoundStatistics,
        fills: Mapping[str, tuple[Video, float]],
    ) -> None:
        """Score one video. `fills` has each method's new frames and its model evaluations."""
        extract, data_range, gap = self.extractor.extract, bounds.data_range, self.gap_frames
        video = VideoScores(name, data_range, bounds.references)
        clips = [bounds.start] if bounds.start is bounds.end else [bounds.start, bounds.end]
        for index, clip in enumerate(clips, number * len(clips)):
            video.bound_features.append(extract(clip, data_range, gap, index)[0])
        first_frame = self.extractor.embed(bounds.start[:1], data_range, skip=INCEPTION)
        for method, (fill, nfe) in fills.items():
            scores, video.curves[method] = bounds.measure(fill)
            video.features[method], pairs = extract(fill, data_range, gap, number)
            scores |= score_background(first_frame, pairs)
            video.scores[method] = scores | {"evaluations": nfe}
        self.videos.append(video)

    def summarize(self) -> TaskResult:
        """Average the videos, and add the metrics that are defined only over all of them."""
        videos, bound, names = self.videos, self.bound_frames, self.extractor.sources
        scores = {m: {name: self._collect(m, name) for name in names} for m in videos[0].scores}
        windows = [
            WindowResult(video.name, 0, video.data_range, average_scores(scores, slice(n, n + 1)))
            for n, video in enumerate(videos)
        ]
        means, curves = average_scores(scores), {}
        real = [features for video in videos for features in video.bound_features]
        for method in scores:
            rows = [video.curves[method] for video in videos]
            lines = {name: finite_mean(np.stack([row[name] for row in rows])) for name in rows[0]}
            curves[method] = {name: [*map(round_score, line)] for name, line in lines.items()}
            pooled = score_frechet([video.features[method] for video in videos], real)
            pooled["middle"] = measure_middle_peak(lines["step"][bound + 1 : -bound])
            means[method] |= {name: round_score(x) for name, x in pooled.items() if name in names}
        frames = list(range(2 * bound + self.gap_frames))
        return TaskResult(self.kind, 2 * bound, means, frames, curves, windows)

    def _collect(self, method: str, metric: str) -> Scores:
        """Return each video's score, over the mean reference of all bounds if there is one."""
        scale = np.mean([video.references.get(metric, 1) for video in self.videos]) or np.nan
        return np.array([video.scores[method].get(metric, np.nan) / scale for video in self.videos])


def measure_middle_peak(steps: Scores) -> float:
    """Return the largest of a gap's middle five steps, over the median of all its steps."""
    if len(steps) < 9 or not (median := np.median(steps)):
        return np.nan
    return float(steps[len(steps) // 2 - 2 : len(steps) // 2 + 3].max() / median)


def _measure_steps(video: Video, data_range: DataRange) -> Scores:
    """Return the mean absolute difference of each two neighbouring frames, with white at 1."""
    frames = (normalize(frame, data_range) for frame in video)
    return np.array([np.abs(b - a).mean() for a, b in pairwise(frames)], float)


def _estimate_flow(video: Video, data_range: DataRange) -> Flow:
    """Return Farnebäck's optical flow between neighbouring frames, (frames - 1, H, W, 2)."""
    height, width = video[0].shape[:2]
    scale = min(1, MAX_FLOW_SIDE_PIXELS / max(height, width))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    greys = (
        cv2.resize(255 * normalize(frame, data_range).mean(2), size, interpolation=cv2.INTER_AREA)
        for frame in video
    )
    flows = np.zeros((len(video) - 1, size[1], size[0], 2), np.float32)
    for flow, (a, b) in zip(flows, pairwise(greys), strict=True):
        cv2.calcOpticalFlowFarneback(a, b, flow, 0.5, 3, 9, 2, 5, 1.1, 0)
    return flows.astype(float)


def _mean_speed(flow: Flow) -> float:
    return float(np.linalg.norm(flow, axis=-1).mean())


def _flow_cosine(a: Flow, b: Flow) -> float:
    """Return the cosine similarity of two flow fields, or NaN if either is still."""
    if min(_mean_speed(a), _mean_speed(b)) < MIN_SPEED_PIXELS_PER_FRAME:
        return np.nan
    return float(np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b)))
