"""The bank: a gap's context frames, and what is measured on them at a small size.

A *field* is an array at that size, in the coordinates of the stabilised scene. Displacements are in
its pixels, across and then down.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.frame import Frame, estimate_range, resize_plane
from anytween.stabilize import CameraTracker, Pose, measure_shift, to_bytes, warp_plane

Field = NDArray[np.float32]

CELLS = 144  # in the grid, about: 16 by 9
CELL_PIXELS = 8  # of a field, along each side of a cell
LIGHT_FRAMES = 10.0  # changes of light that are slower than this Gaussian's count as drift
SHAKE_FRAMES = 4.0  # and camera motion that is faster than this one counts as shake
MIN_CAMERA_SHIFT = 3e-4  # of the frame's sides; a camera that moves less is fixed
MAX_UNREST = 0.6  # of a scene once it is stabilised; with more, nothing in it stands still
TURN_FRAMES = 6  # that a camera takes to turn round, between two ends
MAX_OVERSHOOT = 0.025  # of the frame's sides, that a moving camera goes on beyond the clip
GUST_FRAMES = 4.0  # over which a flow that is not steady dies away beyond the clip


class Bank:
    """The frames that new ones are made from.

    Attributes:
        frames: Those before the gap and then those after it. In a loop each is there only once.
        runs: The indices of each stretch of frames that follow one another.
        last: The index of the frame just before the gap, if there is one.
        first: The index of the frame just after it, likewise.
        grid: The cells across and down.
        size: The width and height of a field.
        poses: Each frame's camera pose.
        pictures: Each frame's luma and chroma as a field, (T, h, w, 3), less the drift of light.
        light: The slow and broad part of each plane of each frame, (T, planes, rows, columns).
        shapes: How far what sways has moved from its place in one frame, (T, h, w, 2).
        drift: 1 where the flow keeps one direction, as in cloud and streams, and 0 where it sways.
        churn: The change in luma at each step that no flow explains, as in flames and spray.
    """

    def __init__(self, before: Sequence[Frame], after: Sequence[Frame]):
        shared = _count_shared(before, after)
        if shared:  # a short clip that is looped
            self.frames, self.runs = (
                [*after, *before[shared:]],
                [range(len(after) + len(before) - shared)],
            )
        else:
            self.frames = [*before, *after]
            self.runs = [
                run for run in (range(len(before)), range(len(before), len(self.frames))) if run
            ]
        self.last = self.runs[0][-1] if before else None
        self.first = self.runs[-1][0] if after else None
        width, height = self.frames[0].size
        across = min(CELLS, max(1, round((CELLS * width / height) ** 0.5)))
        self.grid = across, max(1, round(CELLS / across))
        self.size = CELL_PIXELS * self.grid[0], CELL_PIXELS * self.grid[1]

        greys = [frame.to_grey((2 * self.size[0], 2 * self.size[1])) for frame in self.frames]
        low, span = estimate_range(greys[:: max(1, len(greys) // 8)])
        greys = [to_bytes(grey, low, span) for grey in greys]
        self.poses = self._track_camera(greys)
        greys = [warp_plane(grey, pose) for grey, pose in zip(greys, self.poses, strict=True)]
        self.pictures = self._make_pictures(low, span)
        self.light = self._smooth_runs(
            np.array([*map(self._measure_light, self.frames, self.poses)])
        )
        self._flows, self.churn = self._measure_flows(greys)
        flows = np.concatenate([*self._flows.values()])
        self._steady, speed = np.median(flows, axis=0), np.linalg.norm(flows, axis=3).mean(0)
        steadiness = blur(np.linalg.norm(self._steady, axis=2), 6) / (blur(speed, 6) + 1e-4)
        self.drift = ease((steadiness - 0.5) / 0.3)
        self.shapes = self._measure_shapes(greys)
        self._carried: dict[tuple[range, int], list[Field]] = {}

    def find_run(self, index: int) -> range:
        """Return the run that holds a frame."""
        return next(run for run in self.runs if index in run)

    def carry(self, run: range, steps: int) -> Field:
        """Return where each pixel comes from, `steps` after a run's end or before its start.

        The frame at that end is advected by its flow, of which only the steady part lasts.
        """
        sign = 1 if steps > 0 else -1
        known = self._carried.setdefault((run, sign), [np.zeros_like(self._steady)])
        while len(known) <= abs(steps):
            flows = self._flows[run]
            gust = (flows[-2:] if sign > 0 else flows[:2]).mean(0) - self._steady
            step = -sign * (self._steady + gust * np.float32(np.exp(-len(known) / GUST_FRAMES)))
            known.append(step + sample(known[-1], step))
        return known[abs(steps)]

    def plan_camera(self, count: int) -> Iterator[Pose]:
        """Yield a pose for each frame of a gap: a smooth path, with the clip's own shake on it.

        From each end the camera goes on and slows, since no frame shows what lies further.
        """
        paths = []
        for index, order in (self.last, -1), (self.first, 1):
            if index is not None:
                run = self.find_run(index)
                paths.append((_CameraPath(self.poses[run.start : run.stop][::order]), order))
        limit = TURN_FRAMES / 3 if len(paths) == 2 else np.inf
        shares = np.cumsum(
            ease(
                np.minimum(np.arange(count + 1) + 0.5, count + 0.5 - np.arange(count + 1))
                / TURN_FRAMES
            )
        )
        for t in range(count):
            poses = [path.at(t + 1 if order < 0 else count - t, limit) for path, order in paths]
            yield poses[0] + shares[t] / shares[-1] * (poses[-1] - poses[0])

    def _track_camera(self, greys: Sequence[NDArray[np.uint8]]) -> NDArray[np.float64]:
        """Return the poses, with the scene midway between the gap's ends, or else a fixed camera's.

        Cloud or water can pass for a moving camera, so tracking counts only if it stills the scene.
        """
        fixed = np.tile(np.eye(3), (len(greys), 1, 1))
        tracker = CameraTracker(self.frames[0])
        poses = np.array([np.eye(3), *map(tracker.track, self.frames[1:])])
        ends = [index for index in (self.last, self.first) if index is not None]
        middle = poses[ends].mean(0)
        if max(map(measure_shift, poses)) < MIN_CAMERA_SHIFT or np.linalg.det(middle) < 0.1:
            return fixed
        poses = poses @ np.linalg.inv(middle)
        picks = np.linspace(0, len(greys) - 1, 12).astype(int)
        tracked, untracked = (
            self._measure_unrest(greys, each, pairwise(picks)) for each in (poses, fixed)
        )
        if tracked > min(0.9 * untracked, MAX_UNREST):
            return fixed
        # Shake that is only the tracker's own error would be added to the new frames.
        smooth = self._smooth_runs(poses, SHAKE_FRAMES)
        steps = [(i, i + 1) for i in picks[:-1]]
        return min(poses, smooth, key=lambda each: self._measure_unrest(greys, each, steps))

    def _measure_unrest(
        self,
        greys: Sequence[NDArray[np.uint8]],
        poses: NDArray[np.float64],
        pairs: Iterable[tuple[int, int]],
    ) -> float:
        """Return how much the stillest of the cells with detail change, against that detail."""
        change, detail = np.zeros((2, *self.grid[::-1]))
        for i, j in pairs:
            moved = warp_plane(greys[j], poses[j] @ np.linalg.inv(poses[i]))
            one, other = (
                high_pass(blur(grey.astype(np.float32), 1), 3) for grey in (greys[i], moved)
            )
            change += shrink(abs(one - other), self.grid)
            detail += shrink(abs(one), self.grid)
        return float(np.quantile((change / (detail + 1e-3))[detail >= np.median(detail)], 0.2))

    def _make_pictures(self, low: float, span: float) -> Field:
        pictures = []
        for frame, pose in zip(self.frames, self.poses, strict=True):
            planes = [frame.to_grey(self.size) - low, *frame.to_chroma(self.size)]
            pictures.append(
                warp_plane((np.dstack(planes) / span).clip(-4, 4).astype(np.float32), pose)
            )
        light = self._smooth_runs(np.array([self._to_coarse(picture) for picture in pictures]))
        return np.array(
            [
                picture - enlarge(each, self.size)
                for picture, each in zip(pictures, light, strict=True)
            ]
        )

    def _measure_light(self, frame: Frame, pose: Pose) -> NDArray[Any]:
        planes = (resize_plane(plane[::2, ::2], self.size) for plane in frame.planes)
        return np.array([self._to_coarse(warp_plane(plane, pose)) for plane in planes])

    def _to_coarse(self, field: NDArray[Any]) -> NDArray[Any]:
        return blur(shrink(field, self.grid), 1.5)

    def _smooth_runs(self, series: NDArray[Any], frames: float = LIGHT_FRAMES) -> NDArray[Any]:
        """Smooth a series over about that many frames, within each run."""
        return np.concatenate(
            [_fit_trend(series[run.start : run.stop], frames) for run in self.runs]
        )

    def _measure_flows(
        self, greys: Sequence[NDArray[np.uint8]]
    ) -> tuple[dict[range, Field], Field]:
        """Return the flow from each frame of a run to the next, and `churn`."""
        still = [(greys[0], greys[0])]
        pairs = {run: [*pairwise(greys[run.start : run.stop])] or still for run in self.runs}
        found = {run: _measure_useful_flows(each, self.size, 0.0) for run, each in pairs.items()}
        churn = np.max([error for _, error in found.values()], axis=0) / 255
        return {run: flows for run, (flows, _) in found.items()}, churn

    def _measure_shapes(self, greys: Sequence[NDArray[np.uint8]]) -> Field:
        """Return each frame's flow from the most typical one, except where things drift.

        Aligning two moments of a drifting cloud would make it run backwards.
        """
        typical = greys[
            int(np.square(self.pictures - self.pictures.mean(0)).sum((1, 2, 3)).argmin())
        ]
        shapes, _ = _measure_useful_flows([(typical, grey) for grey in greys], self.size, 0.3)
        shapes *= 1 - self.drift[..., None]
        return self._smooth_runs(shapes, 1.5)


class _CameraPath:
    """How a camera goes on from one end of a run, given its poses from that end inwards."""

    def __init__(self, poses: NDArray[np.float64]):
        smooth = _fit_trend(poses, SHAKE_FRAMES)
        self.start, self.shake = smooth[0], poses - smooth
        self.velocity = smooth[0] - smooth[min(1, len(poses) - 1)]
        self.reach = MAX_OVERSHOOT / (measure_shift(np.eye(3) + self.velocity) + 1e-9)  # in frames

    def at(self, steps: int, limit: float) -> Pose:
        """Return the pose that many steps away, having gone at most `limit` steps' way.

        The shake plays backwards and forwards in turn.
        """
        turn, reach = max(1, len(self.shake) - 1), min(self.reach, limit)
        shake = self.shake[min(abs((steps + turn) % (2 * turn) - turn), len(self.shake) - 1)]
        return np.asarray(self.start + self.velocity * reach * np.tanh(steps / reach) + shake)


def _count_shared(before: Sequence[Frame], after: Sequence[Frame]) -> int:
    """Return how many frames end `after` and also begin `before`, as when a short clip loops."""

    def are_equal(one: Frame, other: Frame) -> bool:
        return one.planes[0].tobytes() == other.planes[0].tobytes()

    glimpses = [[frame.planes[0][::8, ::8].tobytes() for frame in side] for side in (before, after)]
    for count in range(min(len(before), len(after)), 0, -1):
        if glimpses[0][:count] == glimpses[1][-count:] and are_equal(before[0], after[-count]):
            return count
    return 0


def _measure_useful_flows(
    pairs: Sequence[tuple[NDArray[np.uint8], NDArray[np.uint8]]],
    size: tuple[int, int],
    least: float,
) -> tuple[Field, Field]:
    """Return each pair's flow as a field, faded out where it explains under `least` of the change.

    That keeps the flow of a flame from spreading to the logs beside it. The second result is the
    mean error that the flow leaves.
    """
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    dis.setFinestScale(1)
    flows, errors = [], np.zeros((2, *size[::-1]), np.float32)
    for one, other in pairs:
        flow = dis.calc(one, other, None)  # type: ignore[call-overload]
        errors += [
            shrink(cv2.absdiff(one, each).astype(np.float32), size)
            for each in (sample(other, flow), other)
        ]
        flows.append(shrink(flow, size) / 2)
    left, change = (blur(error, 1.5) + 0.05 * len(pairs) for error in errors)
    return np.array(flows) * blur(ease((1 - left / change - least) / 0.1 + 0.5), 1.5)[
        ..., None
    ], left / len(pairs)


def _fit_trend(series: NDArray[Any], frames: float) -> NDArray[Any]:
    """Smooth along the first axis by local linear regression, which keeps a slope at the ends."""
    lags = np.arange(len(series)) - np.arange(len(series))[:, None]
    kernel = np.exp(-0.5 * (lags / frames) ** 2)
    first, second = ((kernel * lags**power).sum(1, keepdims=True) for power in (1, 2))
    weights = kernel * (second - lags * first + 1e-9)
    weights = np.where(abs(weights) > 1e-12, weights, 0) / weights.sum(1, keepdims=True)
    return np.tensordot(weights.astype(series.dtype), series, 1)


def ease(x: Any) -> Any:
    """Return the smoothstep of `x`: 0 up to 0, 1 from 1 on, and level at both."""
    x = np.clip(x, 0, 1)
    return x * x * (3 - 2 * x)


def blur(field: NDArray[Any], sigma: float) -> NDArray[Any]:
    """Blur by a Gaussian."""
    return cv2.GaussianBlur(field, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)


def high_pass(field: NDArray[Any], sigma: float) -> NDArray[Any]:
    """Return what `blur` takes away."""
    return np.asarray(field - blur(field, sigma))


def shrink(field: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """Resize by averaging areas."""
    return cv2.resize(field, size, interpolation=cv2.INTER_AREA)


def enlarge(field: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """Resize by linear interpolation."""
    return cv2.resize(field, size, interpolation=cv2.INTER_LINEAR)


def sample(field: NDArray[Any], shift: Field) -> NDArray[Any]:
    """Return the field's value at each pixel plus its `shift`."""
    flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return cv2.remap(field, shift, None, flags, borderMode=cv2.BORDER_REPLICATE)
