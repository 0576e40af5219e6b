"""The network's inputs: the context in the moving coordinates of an anchor frame. Needs no torch.

Arrays are float32 with channels first. Frames are padded to whole cells, and flows lie on the grid
of cells, in pixels of the frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from anytween.engines.base import Guide
from anytween.engines.normalization import FloatArray
from anytween.engines.npvp.guided.config import GuidedConfig
from anytween.frame import Frame


@dataclass(frozen=True)
class AlignedContext:
    """K context frames, warped onto each of A anchors. Each anchor lists itself first.

    The fields are in the order of the network's inputs.

    Attributes:
        frames: (A, K, C + 1, H, W). The last channel is 1 where a value was observed, and else 0.
        velocities: (A, K, 2, h, w): how fast what the anchor shows was moving at each frame.
        offsets: (A, K): each frame's time, counted from the anchor's.
        persistence: (A, 2, h, w): the context's mean brightness and how much of it was observed,
            not warped. It shows what belongs to a place, such as rain on a mountain.
    """

    frames: FloatArray
    velocities: FloatArray
    offsets: FloatArray
    persistence: FloatArray


@dataclass(frozen=True)
class GuidedTarget:
    """How the guide gets from each of A anchors to one target.

    Attributes:
        flows: (A, 2, h, w): where each cell of the anchor goes.
        timing: (A, 2): the target's time, counted from the anchor's, and the part of the gap that
            lies between them, which is 0 for a forecast.
    """

    flows: FloatArray
    timing: FloatArray


@dataclass(frozen=True)
class TrackedContext:
    """Context frames with a guide to follow them, and the one or two that are the anchors."""

    guide: Guide
    images: Sequence[FloatArray]  # (C + 1, H, W) each, as in `AlignedContext.frames`
    frames: Sequence[Frame]  # that the guide measures flow on
    times: Sequence[float]
    anchors: Sequence[int]
    cell: int
    knee: float

    @classmethod
    def from_arrays(
        cls,
        guide: Guide,
        config: GuidedConfig,
        arrays: Sequence[FloatArray],
        times: Sequence[float],
        anchors: Sequence[int],
    ) -> Self:
        """Prepare normalised (H, W, C) frames, which are NaN where a value is missing."""
        cell = config.dimensions.cell
        frames = [Frame.from_array(np.arcsinh(array / config.knee)) for array in arrays]
        return cls(
            guide,
            [pad_to_cells(array, cell) for array in arrays],
            frames,
            times,
            anchors,
            cell,
            config.knee,
        )

    def align(self) -> AlignedContext:
        """Warp every frame onto each anchor."""
        frames, velocities, offsets = zip(*map(self._align_to, self.anchors), strict=True)
        total = np.sum(self.images, 0)
        level = np.arcsinh(total[:-1].mean(0) / total[-1].clip(1) / self.knee)
        persistence = _resize(np.array([level, total[-1] / len(self.images)]), self._grid)
        parts = frames, velocities, offsets, [persistence] * len(frames)
        return AlignedContext(*(np.array(part, np.float32) for part in parts))

    def follow(self, time: float) -> GuidedTarget:
        """Return the guide's flow from the anchors to a time between or beyond them."""
        starts = [self.times[anchor] for anchor in self.anchors]
        gap = starts[-1] - starts[0] or np.inf
        timing = [(time - start, abs(time - start) / gap) for start in starts]
        flows = [self._track(anchor, time) for anchor in self.anchors]
        return GuidedTarget(np.array(flows), np.array(timing, np.float32))

    @property
    def _grid(self) -> tuple[int, ...]:
        return tuple(side // self.cell for side in self.images[0].shape[1:])

    def _align_to(self, anchor: int) -> tuple[list[FloatArray], list[FloatArray], list[float]]:
        """Chain the flow from frame to frame, away from the anchor in both directions."""
        still = np.zeros((2, *self._grid), np.float32)
        frames, velocities, offsets, nearest = [self.images[anchor]], [], [0.0], []
        for others in range(anchor - 1, -1, -1), range(anchor + 1, len(self.times)):
            total, previous = still, anchor
            for index in others:
                step = _warp(
                    self._track(previous, self.times[index]),
                    np.divide(total, self.cell, dtype="f4"),
                    True,
                )
                total = total + step
                frames.append(_warp(self.images[index], _resize(total, frames[0].shape[1:]), False))
                velocities.append(step / (self.times[index] - self.times[previous]))
                offsets.append(self.times[index] - self.times[anchor])
                if previous == anchor:
                    nearest.append(velocities[-1])
                previous = index
        return frames, [np.mean(nearest or [still], 0), *velocities], offsets

    def _track(self, index: int, time: float) -> FloatArray:
        """Return the guide's flow from a context frame to a time, on the grid of cells."""
        flow = self.guide.track(self.frames, self.times, index, time)
        return _resize(flow, self._grid)


def pad_to_cells(array: FloatArray, cell: int) -> FloatArray:
    """Turn (H, W, C) into (C + 1, H, W), padded to whole cells, with a mask of what is observed."""
    observed = np.isfinite(array).all(2, keepdims=True)
    planes = np.concatenate([np.where(observed, array, 0), observed], 2, dtype=np.float32)
    return np.pad(np.moveaxis(planes, 2, 0), [(0, 0), *((0, -n % cell) for n in array.shape[:2])])


def _resize(flow: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    method = cv2.INTER_AREA if shape[0] < flow.shape[1] else cv2.INTER_LINEAR
    return np.array([cv2.resize(plane, shape[::-1], interpolation=method) for plane in flow])


def _warp(planes: FloatArray, flow: FloatArray, repeat_border: bool) -> FloatArray:
    """Backward-warp planes along a flow on their own grid. Beyond them is their border, or 0."""
    border = cv2.BORDER_REPLICATE if repeat_border else cv2.BORDER_CONSTANT
    method = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return np.array([cv2.remap(plane, flow[0], flow[1], method, None, border) for plane in planes])
