"""Refinement of the tiles: what each stage of the network is shown, and how its answer is applied.

Each of the three stages gets a cost volume over a few candidate paths for every cell, and features
of the pictures and the flows. It votes among the candidates, and adds a small correction. All of
this is NumPy, and is the same in training and in use. `network` has the U-Nets themselves.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import cv2
import numpy as np

from anytween.engines.model_files import check_counts
from anytween.engines.motion.normalize import colour_distance
from anytween.engines.motion.ops import (
    CELL,
    EDGE,
    FINE_CELL,
    Field,
    blur3x3,
    exp,
    gradient,
    halve,
    length,
    log,
    outside,
    sample,
)
from anytween.engines.motion.tiles import Tiles
from anytween.engines.motion.trajectory import (
    CURVATURE,
    FLOW,
    LOGITS,
    MASK,
    MOTION_CHANNELS,
    PATH,
    Gap,
    InitialFlow,
    flows_to_anchors,
)

SPLATTED_CANDIDATES, PHOTOMETRIC_FEATURES, FLOW_FEATURES = 6, 15, 21


@dataclass(frozen=True)
class StageSpec:
    """The fixed layout of one stage, which stored weights depend on."""

    cell: int
    offsets: tuple[tuple[int, int], ...]  # x and y of the cells whose paths are candidates
    is_first: bool = False  # the splatted flows are candidates too

    @property
    def candidates(self) -> int:
        """The number of candidates: the present path, standing still, and the others."""
        return 2 + len(self.offsets) + SPLATTED_CANDIDATES * self.is_first

    @property
    def inputs(self) -> int:
        """The number of input channels."""
        extra = SPLATTED_CANDIDATES if self.is_first else 1
        flow = FLOW_FEATURES if self.cell == CELL else 0
        return PHOTOMETRIC_FEATURES + 2 * self.candidates - 1 + extra + flow

    @property
    def outputs(self) -> int:
        """The number of output channels, in the order that `apply_outputs` reads them."""
        return self.candidates + MOTION_CHANNELS + 1 + (4 if self.cell == CELL else 0)


def _straight(reach: int) -> tuple[tuple[int, int], ...]:
    return (reach, 0), (-reach, 0), (0, reach), (0, -reach)


def _diagonal(reach: int) -> tuple[tuple[int, int], ...]:
    return (reach, reach), (-reach, reach), (reach, -reach), (-reach, -reach)


STAGES = (
    StageSpec(CELL, _straight(8) + _diagonal(3), is_first=True),
    StageSpec(CELL, _straight(2) + _diagonal(4)),
    StageSpec(FINE_CELL, _straight(2)),
)


@dataclass(frozen=True)
class MotionConfig:
    """The widths of each stage's U-Net, finest level first."""

    choose: Sequence[int] = (48, 64, 96, 96)
    correct: Sequence[int] = (48, 64, 64)
    polish: Sequence[int] = (32, 48)

    def __post_init__(self) -> None:
        for widths in (self.choose, self.correct, self.polish):
            check_counts(1, 8, len(widths))
            check_counts(1, 512, *widths)


class Network(Protocol):
    """The three U-Nets, however they are run."""

    survives_fork: bool  # a forked process can go on using it

    def run_stage(self, index: int, features: Field, hidden: Any) -> tuple[Field, Any]:
        """Return a stage's outputs, and the hidden state to give to the next one.

        Features and outputs are mosaics split into tiles: (channels, height, count, width).
        """
        ...


@dataclass(frozen=True)
class StageInputs:
    """What one stage sees, and what its outputs choose among. All are mosaics."""

    features: Any
    moves: Any  # (4, K, H, W): each candidate path, less the present one
    excess: Any  # (K, H, W): each candidate's cost, less the present path's
    step: Any  # (2, H, W): the Lucas-Kanade correction of the flow
    curvatures: Any  # (2, 4, H, W), from the anchors' accelerations; the last stage has none


def refine_tiles(network: Network, gap: Gap, t: float, initial: InitialFlow, tiles: Tiles) -> Field:
    """Run the stages on the tiles, and return the mosaic of their motion on the fine grid."""
    motion, hidden = start_motion(initial, tiles), None
    for index, stage in enumerate(STAGES):
        if stage.cell == FINE_CELL:
            motion = tiles.double(motion)
        inputs = prepare_stage(stage, gap, t, initial, tiles, motion)
        outputs, hidden = network.run_stage(index, tiles.split(inputs.features), hidden)
        apply_outputs(stage, motion, outputs.reshape(-1, *motion.shape[1:]), inputs, t, exp)
    return motion


def start_motion(initial: InitialFlow, tiles: Tiles) -> Field:
    """Return the mosaic that the first stage starts from, whose logits are 0."""
    path = tiles.gather(initial.path)
    return np.concatenate([path, np.zeros_like(path[:3])])


def apply_outputs(
    stage: StageSpec,
    motion: Any,
    outputs: Any,
    inputs: StageInputs,
    t: Any,
    exp: Callable[[Any], Any],
) -> None:
    """Add a stage's answer to `motion`. It takes arrays, or in training tensors and their `exp`."""
    votes, rest = outputs[: stage.candidates], outputs[stage.candidates :]
    odds = exp((2 * (votes - inputs.excess)).clip(-40, 40))
    total = odds.sum(0) + odds[0] * 19.0855  # the present path starts 3 logits ahead
    motion[PATH] += (inputs.moves * odds).sum(1) / total
    motion[FLOW] += rest[FLOW] * (stage.cell / 4) + inputs.step * (
        rest[MOTION_CHANNELS] * 0.5 + 0.2
    )
    motion[CURVATURE] += rest[CURVATURE] * (t * (1 - t) * stage.cell / 2)
    motion[LOGITS] += rest[LOGITS]
    if stage.cell == CELL:
        motion[CURVATURE] += (inputs.curvatures * rest[MOTION_CHANNELS + 1 :]).sum(1) * 0.5


def prepare_stage(
    stage: StageSpec, gap: Gap, t: float, initial: InitialFlow, tiles: Tiles, motion: Field
) -> StageInputs:
    """Compute a stage's inputs, from the mosaic of the motion so far."""
    path, points = motion[PATH], tiles.points(stage.cell)
    candidates = _list_candidates(stage, path, initial, tiles)
    costs = _cost_volume(gap, t, points, candidates, stage.cell)
    moves, excess = candidates - path[:, None], costs - costs[0]
    photometric, step = _photometric_features(gap, t, tiles, points, path, stage.cell)
    extra = (
        np.sqrt(tiles.gather(initial.support)) * 2 - 1
        if stage.is_first
        else motion[MASK, None] * 0.5
    )
    features = [*photometric, costs[:1] + 4, excess[1:], extra, _log_length(moves[FLOW, 1:])]
    curvatures = np.zeros((2, 0, *path.shape[1:]), np.float32)
    if stage.cell == CELL:
        flow_features, curvatures = _flow_features(gap, t, points, path)
        features += flow_features
    return StageInputs(np.concatenate(features), moves, excess, step, curvatures)


def _list_candidates(stage: StageSpec, path: Field, initial: InitialFlow, tiles: Tiles) -> Field:
    """Return the candidate paths, (4, K, H, W), in the order that `StageSpec.candidates` gives."""
    candidates = np.empty((4, stage.candidates, *path.shape[1:]), np.float32)
    candidates[:, 0], candidates[:, 1] = path, 0
    margin = max(max(offset) for offset in stage.offsets)
    padded, (_, height, _, width) = tiles.pad(path, margin), tiles.split(path).shape
    for index, (x, y) in enumerate(stage.offsets, 2):
        rows, columns = (
            slice(margin + y, margin + y + height),
            slice(margin + x, margin + x + width),
        )
        tiles.split(candidates)[:, index] = padded[:, rows, :, columns]
    if stage.is_first:
        candidates[FLOW, -SPLATTED_CANDIDATES:] = tiles.gather(initial.candidates)
        candidates[CURVATURE, -SPLATTED_CANDIDATES:] = path[CURVATURE, None]
    return candidates


def _cost_volume(gap: Gap, t: float, points: Field, paths: Field, cell: int) -> Field:
    """Return the logarithm of how much the anchors differ along each path, (K, H, W)."""
    if cell == CELL:
        images = [anchor.picture.colour for anchor in gap]
        distance = colour_distance(*_sample_anchors(images, FINE_CELL, points[:, None], paths, t))
    else:
        images = [anchor.picture.grey for anchor in gap]
        distance = np.abs(np.subtract(*_sample_anchors(images, 1, points[:, None], paths, t)))
    return log(blur3x3(distance) + 0.004)


def _sample_anchors(
    images: list[Field], pixel: int, points: Field, path: Field, t: float
) -> list[Field]:
    """Sample each anchor's image, whose pixels are `pixel` wide, at its end of the points' paths.

    It does what `flows_to_anchors` and `sample` would, in a third of the passes over memory.
    """
    flow, curvature = path.reshape(2, -1, path.shape[-1])
    start: Field = cv2.addWeighted(curvature, 1 / pixel, flow, -t / pixel, -0.5)
    start.reshape(2, *path.shape[1:])[...] += points * (1 / pixel)
    sampled = []
    for image, place in zip(images, (start, cv2.scaleAdd(flow, 1 / pixel, start)), strict=True):
        x, y = place.reshape(2, -1, path.shape[-1])
        values = cv2.remap(image, x, y, cv2.INTER_LINEAR, None, EDGE)
        sampled.append(values.reshape(*path.shape[1:], *image.shape[2:]))
    return sampled


def lucas_kanade_step(mean: Field, difference: Field) -> tuple[Field, Field]:
    """Find the shift that would align two warped pictures better (Lucas and Kanade, 1981).

    It takes their mean and difference, each (1, H, W). It returns the shift and the strength of the
    texture behind it, on a grid half as fine. The shift is in that grid's cells, and is under one.
    """
    (x,), (y,) = gradient(mean)
    products = np.empty((5, *x.shape), np.float32)
    for out, factors in zip(
        products, ((x, x), (y, y), (x, y), (x, difference[0]), (y, difference[0])), strict=True
    ):
        np.multiply(*factors, out=out)
    xx, yy, xy, xd, yd = blur3x3(halve(products))
    xx, yy = xx + 5e-5, yy + 5e-5
    shift = np.array([xy * yd - yy * xd, xy * xd - xx * yd]) / (xx * yy - xy * xy)
    return _squash(shift, 2), xx + yy


def _photometric_features(
    gap: Gap, t: float, tiles: Tiles, points: Field, path: Field, cell: int
) -> tuple[list[Field], Field]:
    """Describe the anchors as `path` warps them. Also return the Lucas-Kanade step, in pixels."""
    pixel = cell // 2
    images = [anchor.picture.half if pixel == FINE_CELL else anchor.picture.grey for anchor in gap]
    ends = [points + flow for flow in flows_to_anchors(path, t)]
    first, second = _sample_anchors(images, pixel, tiles.points(pixel), tiles.double(path), t)
    mean, difference = (first + second)[None] * 0.5, (second - first)[None]
    step, texture = lucas_kanade_step(mean, difference)
    unwarped = halve(np.abs(tiles.gather(images[0]) - tiles.gather(images[1]))[None])
    features = [
        _squash(_pixel_unshuffle(mean[0]) - blur3x3(halve(mean)), 0.08) * 2,
        _squash(_pixel_unshuffle(difference[0]), 0.04) * 2,
        step * 3,
        (log(texture[None]) + 7) * 0.5,
        _squash(unwarped, 0.02) * 2 - 1,
        *(outside(end, gap[0].picture.grey.shape, cell)[None] * 2 for end in ends),
        np.full_like(unwarped, (2 * t - 1) * 2),
    ]
    return features, step * cell


def _flow_features(gap: Gap, t: float, points: Field, path: Field) -> tuple[list[Field], Field]:
    """Describe whether each anchor's own motion agrees with `path`, and offer four curvatures.

    Where an anchor moves otherwise, something else covers the target's pixel there. The curvatures
    follow from each anchor's broad acceleration, and from its local departure from that.
    """
    flow, sag = path[FLOW], t * (1 - t) / 2
    features, broad, local = [], [], []
    for anchor, to_anchor in zip(gap, flows_to_anchors(path, t), strict=True):
        sampled = [
            sample(image, points + to_anchor, CELL).transpose(2, 0, 1) for image in anchor.packed
        ]
        own, outer, acceleration, errors = np.concatenate(sampled).reshape(4, *flow.shape)
        broad.append(acceleration * sag)
        change = (flow - outer) * (anchor.acceleration_scale * sag)
        local.append(change / (1 + length(change) / 6))
        features += [
            _log_length(flow - own)[None],
            _log_length(flow - outer)[None],
            _squash(errors, 0.03) * 2,
        ]
        features.append(np.full_like(flow[:1], abs(anchor.acceleration_scale)))
    features += [_squash(derivative, 1) * 2 for derivative in gradient(flow)]
    features.append(_log_length(flow)[None] * 0.5)
    for first, second in (broad, local):
        features.append(_log_length(4 * np.stack([first + second, first - second], 1)))
    features.append(_squash(4 * (local[0] + local[1]), 1))
    return features, np.stack(broad + local, 1)


def _pixel_unshuffle(plane: Field) -> Field:
    """Turn each square of four pixels into four channels."""
    return np.array([plane[::2, ::2], plane[::2, 1::2], plane[1::2, ::2], plane[1::2, 1::2]])


def _squash(values: Field, scale: float) -> Field:
    """Map values smoothly into -1 to 1, reaching half way at `scale`."""
    return values / (np.abs(values) + scale)


def _log_length(vectors: Field) -> Field:
    return log(length(vectors) + 1)
