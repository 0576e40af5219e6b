"""How a bounded video changes and moves: the metrics that need no network."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import cv2
import numpy as np

from anytween.evaluation.bounded.videos import Video
from anytween.evaluation.figures import Figures
from anytween.evaluation.pictures import Extent, unit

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
