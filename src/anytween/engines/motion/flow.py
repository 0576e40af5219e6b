"""Classical motion between two pictures: the evidence that the network starts from."""

from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Grey = NDArray[np.uint8]
Field = NDArray[np.float32]

CELL = 4  # working pixels across one cell of a match
REACH = 6  # cells searched around the broad motion
WINDOW = (5, 5)  # cells compared in that search
SMALLEST = 32  # working pixels on a side: DIS needs more than a patch at half of this


def match(source: Grey, target: Grey, seed: Field | None = None) -> Field:
    """Where each cell of `source` went in `target`, both at half the working size.

    The result is (6, H, W), on cells, in working pixels. Channels 0-2 are the optical flow and its
    mismatch. Channels 3-5 are the flow that a search found, and how much better that matches.
    """
    flow = optical_flow(source, target, seed)
    mismatch = _shrink(cv2.absdiff(source, _pull(target, flow)))
    flow = _shrink(flow) * 2
    found, gain = _search(_shrink(source), _shrink(target), flow / CELL)
    return np.stack([*cv2.split(flow), mismatch / 255, *cv2.split(found * CELL), gain]).astype("f4")


def optical_flow(source: Grey, target: Grey, seed: Field | None = None) -> Field:
    """Dense inverse search (Kroeger et al. 2016), as (H, W, 2) in the pictures' own pixels."""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    search.setFinestScale(0)
    return np.asarray(search.calc(source, target, seed), np.float32)  # type: ignore[arg-type]


def _search(source: Grey, target: Grey, flow: Field) -> tuple[Field, Field]:
    """Try every nearby displacement, to find thin, fast things that a pyramid blurs away."""
    height, width = source.shape
    broad = np.asarray(cv2.blur(flow, (25, 25)), np.float32)
    padded = np.pad(_pull(target, broad), REACH, mode="edge")
    side = 2 * REACH + 1
    shifted = sliding_window_view(padded, (height, width)).reshape(-1, width)
    costs = cv2.blur(cv2.absdiff(shifted, np.tile(source, (side * side, 1))), WINDOW)
    steps = np.indices((side, side))[::-1].reshape(2, -1).T - REACH  # (side², 2)
    order = np.argsort(np.hypot(*steps.T), kind="stable")  # ties go to the shortest step
    ranked = costs.reshape(-1, height, width).astype(np.uint16) << 8
    ranked |= np.argsort(order).astype(np.uint16)[:, None, None]
    best = ranked.min(0)
    before = cv2.blur(cv2.absdiff(source, _pull(target, flow)), WINDOW).astype(np.float32)
    cost = (best >> 8).astype(np.float32)
    return broad + steps[order].astype(np.float32)[best & 255], (before - cost) / (
        before + cost + 4
    )


def _pull(image: Grey, flow: Field) -> Grey:
    where = flow.copy()
    where[..., 0] += np.arange(flow.shape[1], dtype=np.float32)
    where[..., 1] += np.arange(flow.shape[0], dtype=np.float32)[:, None]
    moved = cv2.remap(image, where, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
    return np.asarray(moved)


def _shrink(field: NDArray[Any]) -> NDArray[Any]:
    return cv2.resize(field, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
