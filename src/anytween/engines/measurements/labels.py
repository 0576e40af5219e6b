"""Moving label images, whose values name objects or classes and so have no values between them."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.engines.measurements.holes import Mask, locate_sources
from anytween.frame import Plane

RELIEF_PIXELS = 6  # how far into a region the picture of its shape goes on rising


def draw_shapes(planes: Sequence[Plane]) -> Plane:
    """Draw each region as a mound, and the background as a hollow, for motion to be found in.

    The picture ignores the labels' numbers, which may be assigned anew in each frame.
    """
    relief = np.tanh(_measure_depth(planes) / RELIEF_PIXELS)
    return np.asarray(np.where(_find_background(planes), -0.3 * relief, 0.3 + relief), np.float32)


def move(anchors: Sequence[Sequence[Plane]], flows: Sequence[Plane], t: float) -> NDArray[Any]:
    """Return the labels at `t` between two anchors, or beyond one, as (planes, H, W).

    Each pixel takes the label that its flow leads to. Where two anchors disagree on an object's
    outline, the one in which the pixel lies deeper wins, so shapes change evenly. Where they give
    two different objects, the nearer anchor wins, so an object is never made of two labels.
    """
    moved, depths, backgrounds = [], [], []
    for number, planes in enumerate(anchors):
        rows, columns, is_outside = locate_sources(flows[2 * number : 2 * number + 2])
        moved.append(np.array(planes)[:, rows, columns])
        background = _find_background(planes)
        signed = np.where(background, -1, 1) * _measure_depth(planes)
        depth = np.abs(cv2.GaussianBlur(signed, (0, 0), 1))  # which smooths an outline's stairs
        depths.append(np.where(is_outside, 0, depth[rows, columns]))
        backgrounds.append(background[rows, columns])
    if len(moved) == 1:
        return moved[0]
    near, far = (1, 0) if t > 0.5 else (0, 1)
    weighted = (1 - t) * depths[0], t * depths[1]
    is_outline = (backgrounds[0] != backgrounds[1]) | (depths[near] == 0)
    made = np.where(is_outline & (weighted[far] > weighted[near]), moved[far], moved[near])
    is_gained = backgrounds[near] & ~backgrounds[far] & (weighted[far] > weighted[near])
    is_shared = ~backgrounds[near] & ~backgrounds[far]
    # What an object gains from the far anchor takes the label that it has in the near one.
    names, own = moved[far][:, is_shared], moved[near][:, is_shared]
    pairs, counts = np.unique(np.concatenate([names, own]), axis=1, return_counts=True)
    by_overlap = (np.split(pair, 2) for pair in pairs.T[np.argsort(counts)])
    renamed = {tuple(name): label for name, label in by_overlap}
    if is_gained.any():
        gained = moved[far][:, is_gained].T
        made[:, is_gained] = np.transpose([renamed.get(tuple(name), name) for name in gained])
    return made


def _find_background(planes: Sequence[Plane]) -> Mask:
    """Return where the label is 0, or there is none."""
    return np.asarray(((np.array(planes) == 0) | ~np.isfinite(planes)).all(0))


def _measure_depth(planes: Sequence[Plane]) -> Plane:
    """Return each pixel's distance from the nearest pixel that has another label, less a half."""
    values = np.pad(np.nan_to_num(planes, nan=-np.inf), [(0, 0), (1, 1), (1, 1)], "edge")
    centre = values[:, 1:-1, 1:-1]
    around = values[:, :-2, 1:-1], values[:, 2:, 1:-1], values[:, 1:-1, :-2], values[:, 1:-1, 2:]
    is_inner = np.logical_and.reduce([(centre == side).all(0) for side in around])
    depth = cv2.distanceTransform(is_inner.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return np.asarray(np.minimum(depth, sum(depth.shape)) + 0.5)
