"""Optical flow between two frames, in both directions, by classical methods on small pictures.

The first answer is dense inverse search (DIS; Kroeger et al., 2016), as OpenCV has it. Its pyramid
can miss very large motion, so where much of the picture is left unmatched, block matching is tried
as well. A change of exposure between the frames is taken out first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from anytween.engines.motion.normalize import Picture, colour_distance, fit_exposure, warp_colour
from anytween.engines.motion.ops import (
    CELL,
    EDGE,
    FINE_CELL,
    Field,
    cell_centres,
    halve,
    median_blur,
    resize,
    sample,
    splat,
)

Grey = NDArray[np.uint8]

MIN_WORKING_SIDE = 128  # DIS needs more than a patch at an eighth of this
LARGE_MOTION_UNMATCHED = 0.12  # with more of the picture unmatched, the motion may be too large
MIN_EXPOSURE_CHANGE = 0.012  # of the range; a smaller change is left in


@dataclass(frozen=True)
class PatchStrides:
    """How dense the flow is: the pixels between DIS's patches, which are 8 wide.

    Each direction has a stride for an eighth, a quarter and half of the working size. A level with
    0 is left out. A backward flow without the first level starts from the forward one, inverted.
    """

    forward: tuple[int, int, int]
    backward: tuple[int, int, int]


@dataclass(frozen=True)
class Match:
    """Where each cell of one picture went in another."""

    source: Picture
    target: Picture
    flow: Field  # (2, H, W), on the grid of `CELL`
    error: Field  # (2H, 2W): how much the target, warped back, differs from the source
    change: Field  # the same, with no warp
    relit: bool  # a change of exposure was taken out of the two pictures
    exact: Field | float = 0  # from 0 to 1, where `scrolling` found the flow right at full size


def match_pair(
    first: Picture, second: Picture, strides: PatchStrides, hints: Sequence[Field | None] = ()
) -> tuple[Match, Match]:
    """Match the first picture to the second, and the second to the first.

    `hints` may hold a flow for each direction that is worth starting from.
    """
    forward_hint, backward_hint = hints or (None, None)
    flow = estimate_flow(first, second, strides.forward, forward_hint)
    relit = _equalize_exposure(first, second, flow)
    if relit:
        first, second = relit
        flow = estimate_flow(first, second, strides.forward, forward_hint)
    error = measure_error(first, second, flow)
    if not strides.backward[0]:
        backward_hint, _ = splat(-flow, rate_match(halve(error[None])[0]), flow)
    back = estimate_flow(second, first, strides.backward, backward_hint)
    change = colour_distance(first.colour, second.colour)
    return (
        Match(first, second, flow, error, change, bool(relit)),
        Match(second, first, back, measure_error(second, first, back), change, bool(relit)),
    )


def _equalize_exposure(
    first: Picture, second: Picture, flow: Field
) -> tuple[Picture, Picture] | None:
    """Bring the flatter picture to the other's exposure, if that makes them clearly more alike."""
    points = cell_centres(flow.shape[1:], CELL)[:, ::3, ::3]
    before, after = (
        sample(first.half, points, FINE_CELL),
        sample(second.half, points + flow[:, ::3, ::3], FINE_CELL),
    )
    gain, offset = fit_exposure(before, after)
    corrected = before * gain + offset
    if np.abs(corrected - before).mean() < MIN_EXPOSURE_CHANGE:
        return None
    if np.abs(corrected - after).mean() > 0.85 * np.abs(before - after).mean():
        return None
    if gain >= 1:
        return first.with_exposure(gain, offset, gain), second
    return first, second.with_exposure(1 / gain, -offset / gain, 1 / gain)


def measure_error(source: Picture, target: Picture, flow: Field) -> Field:
    """Return `Match.error` for a flow."""
    return colour_distance(source.colour, warp_colour(target, resize(flow, source.half.shape)))


def rate_match(error: Field) -> Field:
    """Return from 0 to 1 how far to trust a flow with this error, where several land together."""
    return np.asarray(1 / (1 + (error * 40) ** 2))


def estimate_flow(
    first: Picture, second: Picture, strides: Sequence[int], hint: Field | None = None
) -> Field:
    """Return the flow from one picture to another, on the grid of `CELL`.

    `strides` are one direction's. If the first is 0, `hint` takes the place of that level.
    """
    if hint is not None and not any(strides):
        return median_blur(hint, 3)
    coarsest, *finer = zip(_build_pyramid(first), _build_pyramid(second), strides, strict=True)
    if hint is None or strides[0]:
        flow = _estimate_coarse_flow(*coarsest, hint)
    else:
        flow = np.asarray(cv2.merge(list(hint / CELL)), np.float32)
    for source, target, stride in finer:
        if stride:
            seed = _resize_like(flow * (len(source) / len(flow)), source)
            flow = _run_dis(source, target, stride, seed)
    shape = first.grey.shape[0] // CELL, first.grey.shape[1] // CELL
    cells = resize(np.array(cv2.split(flow)), shape) * (len(first.grey) / len(flow))
    return median_blur(cells, 3)


def _build_pyramid(picture: Picture) -> list[Grey]:
    """Return the picture in 8 bits, at an eighth, a quarter and half of the working size."""
    levels = [cv2.addWeighted(picture.half, 255, picture.half, 0, 0, dtype=cv2.CV_8U)]
    for _ in range(2):
        levels.insert(0, cv2.resize(levels[0], [side // 2 for side in levels[0].shape[::-1]]))
    return [np.asarray(level, np.uint8) for level in levels]


def _estimate_coarse_flow(source: Grey, target: Grey, stride: int, hint: Field | None) -> Field:
    """Return the flow as (H, W, 2) in the pictures' own pixels, like the functions below."""
    flow = _run_dis(source, target, stride)
    seeds = [] if hint is None else [_resize_like(_smooth(cv2.merge(list(hint))), source) / 8]
    if _measure_unmatched(source, target, flow) > LARGE_MOTION_UNMATCHED:
        seeds.append(_search_large_motion(source, target))
    if not seeds:
        return flow
    rests = [_run_dis(source, _pull(target, seed), stride) for seed in seeds]
    others = [rest + _pull(seed, rest) for seed, rest in zip(seeds, rests, strict=True)]
    return _choose_locally(source, target, [flow, *others], 2)


def _run_dis(source: Grey, target: Grey, stride: int, seed: Field | None = None) -> Field:
    """Run DIS down its own pyramid or, given a flow to start from, at this size alone."""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    search.setFinestScale(0)
    search.setPatchStride(stride)
    search.setGradientDescentIterations(8)
    search.setVariationalRefinementIterations(0)
    if seed is not None:
        search.setCoarsestScale(0)
    return np.asarray(search.calc(source, target, seed), np.float32)  # type: ignore[arg-type]


def _measure_unmatched(source: Grey, target: Grey, flow: Field) -> float:
    """Return the share of the picture whose mismatch is large beside its own texture."""
    texture = cv2.absdiff(source, cv2.blur(source, (9, 9)))
    mismatch = cv2.absdiff(source, _pull(target, flow))
    return float((cv2.blur(mismatch, (9, 9)) > cv2.blur(texture, (9, 9)) // 2 + 3).mean())


def _search_large_motion(source: Grey, target: Grey) -> Field:
    """Find rough motion of up to a third of the picture, by block matching at a tiny size."""
    scale = min(0.5, 40 / max(source.shape))
    width, height = size = [max(1, round(side * scale)) for side in source.shape[::-1]]
    small = (cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in (source, target))
    first, second = (cv2.addWeighted(im, 1, cv2.blur(im, (9, 9)), -0.7, 90) for im in small)
    reach = max(size) // 3
    steps = _list_steps(reach)
    padded = cv2.copyMakeBorder(second, reach, reach, reach, reach, EDGE)
    shifted = sliding_window_view(padded, (height, width))
    tall = shifted[steps[:, 1], steps[:, 0]].reshape(-1, width)  # one picture, for one call each
    costs = cv2.blur(cv2.absdiff(tall, np.tile(first, (len(steps), 1))), (9, 9))
    best = cv2.transpose(costs.reshape(len(steps), -1)).argmin(1).reshape(height, width)
    return _resize_like(_smooth((steps - reach).astype(np.float32)[best]) / scale, source)


@cache
def _list_steps(reach: int) -> NDArray[np.intp]:
    """List every x and y from 0 to twice `reach`, nearest the middle first, to win any tie."""
    side = 2 * reach + 1
    steps = np.indices((side, side))[::-1].reshape(2, -1).T
    return np.asarray(steps[np.argsort(np.hypot(*(steps - reach).T), kind="stable")])


def _choose_locally(source: Grey, target: Grey, flows: Sequence[Field], sigma: float) -> Field:
    """Take in each place the flow that matches best and most smoothly around it."""
    costs = []
    for flow in flows:
        mismatch = cv2.absdiff(source, _pull(target, flow)).astype(np.float32)
        inside = _pull(np.full(source.shape, 255, np.uint8), flow, cv2.BORDER_CONSTANT) > 0
        mismatch[~inside] = cv2.mean(mismatch, inside.view(np.uint8))[0] * 0.8 + 1
        rough = np.add(*cv2.split(cv2.absdiff(flow, cv2.blur(flow, (5, 5))))).clip(max=1)
        costs.append(cv2.GaussianBlur(mismatch + 4 * rough, (0, 0), sigma))
    best, least = flows[0].copy(), costs[0]
    for flow, cost in zip(flows[1:], costs[1:], strict=True):
        cv2.copyTo(flow, (cost < least).view(np.uint8), best)
        least = np.minimum(cost, least)
    return best


def _smooth(flow: NDArray[Any]) -> Field:
    return np.asarray(cv2.blur(cv2.medianBlur(cv2.medianBlur(flow, 5), 5), (3, 3)), np.float32)


def _pull(image: NDArray[Any], flow: NDArray[Any], border: int = EDGE) -> NDArray[Any]:
    """Backward-warp an image along an (H, W, 2) flow in its own pixels."""
    return cv2.remap(image, flow, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP, None, border)


def _resize_like(flow: NDArray[Any], image: Grey) -> NDArray[Any]:
    return cv2.resize(flow, image.shape[::-1])
