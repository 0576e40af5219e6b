"""Classical optical flow between two frames (DIS and block search), for the network to refine."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Grey = NDArray[np.uint8]
Field = NDArray[np.float32]

CELL = 4  # working pixels across one cell of a match
SMALLEST = 32  # working pixels on a side: DIS needs more than a patch at half of this
REACH = 6  # cells searched around the broad motion
WINDOW = (5, 5)  # cells compared in that search
LOST = 0.12  # with more of the picture than this unmatched, the motion may be too large for DIS
MISLED = 0.035  # with more than this, a pattern such as lines of text may have misled its pyramid


def match(source: Grey, target: Grey, hint: Field | None = None, careful: bool = True) -> Field:
    """Where each cell of `source` went in `target`, both at half the working size.

    The result is (6, H, W), on cells, in working pixels. Channels 0-2 are the optical flow and its
    mismatch. Channels 3-5 are the flow that a search found, and how much better that matches.
    `hint` is a flow like channels 0-1 that is worth starting from. If `careful`, the optical flow
    is smoothed variationally, which doubles its cost.
    """
    flow = _optical_flow(source, target, careful)
    mismatch = _mismatch(source, target, flow)
    unmatched = _unmatched(source, mismatch)
    seeds = [] if hint is None else [_resized(_calm(np.dstack(list(hint))), source) / 2]
    if unmatched > LOST:
        seeds.append(_far_flow(source, target))
    rivals = [_seeded(source, target, seed, careful) for seed in seeds]
    if unmatched > MISLED:
        rivals.append(_near_flow(source, target, careful))
    if rivals:
        flow = _best(source, target, [flow, *rivals])
        mismatch = _mismatch(source, target, flow)
    flow = _shrink(flow) * 2
    found, gain = _thin_things(_shrink(source), _shrink(target), flow / CELL)
    channels = [*cv2.split(flow), _shrink(mismatch) / 255, *cv2.split(found * CELL), gain]
    return np.stack(channels).astype(np.float32)


def half_size(picture: Field) -> Grey:
    """A working picture, which runs from 0 to 1, as `match` takes it."""
    return np.asarray(np.rint(_shrink(picture).clip(0, 1) * 255), np.uint8)


def _optical_flow(source: Grey, target: Grey, careful: bool, pyramid: bool = True) -> Field:
    """Dense inverse search (Kroeger et al. 2016), as (H, W, 2) in the pictures' own pixels."""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    search.setFinestScale(0)
    if not pyramid:
        search.setCoarsestScale(0)
    if not careful:
        search.setVariationalRefinementIterations(0)
    return np.asarray(search.calc(source, target, None), np.float32)  # type: ignore[call-overload]


def _unmatched(source: Grey, mismatch: Grey) -> float:
    texture = cv2.absdiff(source, cv2.blur(source, (9, 9)))
    unmatched = cv2.blur(mismatch, (9, 9)) > cv2.blur(texture, (9, 9)) // 2 + 3
    return float(unmatched.mean())


def _near_flow(source: Grey, target: Grey, careful: bool) -> Field:
    """With no pyramid, from the one shift that suits the whole picture best."""
    shift, _ = cv2.phaseCorrelate(source.astype(np.float32), target.astype(np.float32))
    seed = np.full((*source.shape, 2), shift, np.float32)
    return seed + _optical_flow(source, _pull(target, seed), careful, pyramid=False)


def _far_flow(source: Grey, target: Grey) -> Field:
    """Rough motion of up to a third of the picture, by search at a small size."""
    scale = min(0.25, 64 / max(source.shape))
    size = [max(1, round(side * scale)) for side in source.shape[::-1]]
    small = (cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in (source, target))
    first, second = (
        np.asarray(cv2.addWeighted(image, 1, cv2.blur(image, (9, 9)), -0.7, 90), np.uint8)
        for image in small
    )
    steps, _ = _search(first, second, reach=max(size) // 3, window=(13, 13))
    return _resized(_calm(steps) / scale, source)


def _calm(flow: Field) -> Field:
    return np.asarray(cv2.blur(cv2.medianBlur(cv2.medianBlur(flow, 5), 5), (3, 3)), np.float32)


def _seeded(source: Grey, target: Grey, seed: Field, careful: bool) -> Field:
    rest = _optical_flow(source, _pull(target, seed), careful)
    return np.asarray(rest + _pull(seed, rest))


def _best(source: Grey, target: Grey, flows: Sequence[Field]) -> Field:
    """In each place, the flow that matches best and most smoothly around it."""
    costs = []
    for flow in flows:
        mismatch = _mismatch(source, target, flow).astype(np.float32)
        inside = _pull(np.full(source.shape, 255, np.uint8), flow, cv2.BORDER_CONSTANT) > 0
        if inside.any():  # what has left the picture cannot be judged
            mismatch[~inside] = np.median(mismatch[inside]) + 1
        rough = np.abs(flow - cv2.blur(flow, (5, 5))).sum(-1).clip(max=1)
        costs.append(cv2.GaussianBlur(mismatch + 4 * rough, (0, 0), 5))
    return np.asarray(np.choose(np.argmin(costs, 0)[..., None], flows))


def _thin_things(source: Grey, target: Grey, flow: Field) -> tuple[Field, Field]:
    """Search around the broad motion, for the thin, fast things that a pyramid blurs away."""
    broad = np.asarray(cv2.blur(flow, (25, 25)), np.float32)
    steps, cost = _search(source, _pull(target, broad), REACH, WINDOW)
    before = cv2.blur(_mismatch(source, target, flow), WINDOW).astype(np.float32)
    return broad + steps, (before - cost) / (before + cost + 4)


def _search(source: Grey, target: Grey, reach: int, window: tuple[int, int]) -> tuple[Field, Field]:
    """Each pixel's best whole step of up to `reach`, and its cost. Ties go to the shortest."""
    height, width = source.shape
    steps = _steps(reach)
    padded = cv2.copyMakeBorder(target, reach, reach, reach, reach, cv2.BORDER_REPLICATE)
    shifted = sliding_window_view(padded, (height, width))
    tall = shifted[steps[:, 1], steps[:, 0]].reshape(-1, width)  # one picture, for one call each
    costs = cv2.blur(cv2.absdiff(tall, np.tile(source, (len(steps), 1))), window)
    kind = np.min_scalar_type(256 * len(steps))
    ranked = np.multiply(costs.reshape(-1, height, width), len(steps), dtype=kind)
    ranked += np.arange(len(steps), dtype=kind)[:, None, None]
    cost, best = np.divmod(ranked.min(0), len(steps))
    return (steps - reach).astype(np.float32)[best], cost.astype(np.float32)


@cache
def _steps(reach: int) -> NDArray[np.intp]:
    """Every x and y from 0 to twice `reach`, nearest the middle first."""
    side = 2 * reach + 1
    steps = np.indices((side, side))[::-1].reshape(2, -1).T
    return np.asarray(steps[np.argsort(np.hypot(*(steps - reach).T), kind="stable")])


def _mismatch(source: Grey, target: Grey, flow: Field) -> Grey:
    return np.asarray(cv2.absdiff(source, _pull(target, flow)), np.uint8)


def _pull(image: NDArray[Any], flow: Field, border: int = cv2.BORDER_REPLICATE) -> NDArray[Any]:
    kernel = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return cv2.remap(image, flow, None, kernel, borderMode=border)


def _resized(field: NDArray[Any], like: Grey) -> NDArray[Any]:
    return cv2.resize(field, like.shape[::-1])


def _shrink(field: NDArray[Any]) -> NDArray[Any]:
    return cv2.resize(field, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
