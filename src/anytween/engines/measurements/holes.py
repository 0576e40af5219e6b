"""Holes in measurements: painting them in for an engine, and finding where a forecast has none."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.frame import Plane

Mask = NDArray[np.bool_]

MIN_WIDE_PIXELS = 4  # a narrower hole, such as a dead pixel or line, is as good as painted in
SLOWED_PIXELS = 10  # from a hole, within which what is painted in holds the flow back


def inpaint(plane: Plane) -> Plane:
    """Fill each hole smoothly from its border, so that it has no edge for the flow to hold."""
    known = np.isfinite(plane)
    if known.all() or not known.any():
        return np.where(known, plane, 0).astype(plane.dtype)
    pyramid: list[Plane] = [np.dstack([np.where(known, plane, 0), known]).astype(np.float64)]
    while pyramid[-1][..., 1].min() == 0:
        pyramid.append(cv2.pyrDown(pyramid[-1]))
    filled = pyramid[-1][..., 0] / pyramid[-1][..., 1]
    for level in pyramid[-2::-1]:
        total, weight = np.moveaxis(level, 2, 0)
        filled = total + (1 - weight) * cv2.resize(filled, weight.shape[::-1])
    return np.where(known, plane, filled.astype(plane.dtype))


def keep_wide(missing: Mask) -> Mask:
    """Return the holes of (planes, H, W) without the narrow ones."""
    kernel = np.ones((MIN_WIDE_PIXELS + 1,) * 2, np.uint8)
    opened = (cv2.morphologyEx(plane.view(np.uint8), cv2.MORPH_OPEN, kernel) for plane in missing)
    return np.array([*opened], bool)


def find_inflow(missing: Mask, flow: Sequence[Plane]) -> Mask:
    """Return the pixels that `flow` fetches from beyond the edge or from a wide hole."""
    wide, flows = keep_wide(missing), [flow]
    is_seen, reach = ~wide.any(0), np.hypot(*flow)
    if wide.any() and is_seen.any():
        # Beside a hole the flow is too slow, so that of further in counts as well. How far in is
        # judged by the usual speed, since the slowed flow would vouch for itself.
        distance = cv2.distanceTransform(np.asarray(is_seen, np.uint8), cv2.DIST_L2, 3)
        is_sound = distance > SLOWED_PIXELS + reach.clip(np.median(reach[is_seen]))
        flows.append([inpaint(np.where(is_sound, part, np.nan)) for part in flow])
    sources = map(locate_sources, flows)
    return np.asarray(np.any([out | wide[:, rows, columns] for rows, columns, out in sources], 0))


def locate_sources(flow: Sequence[Plane]) -> tuple[NDArray[Any], NDArray[Any], Mask]:
    """Return the row and column nearest to where a flow of x and y leads, and if it leads out."""
    (height, width), places = flow[0].shape, np.rint(np.indices(flow[0].shape) + flow[::-1])
    rows, columns = places[0].clip(0, height - 1), places[1].clip(0, width - 1)
    return rows.astype(int), columns.astype(int), (rows != places[0]) | (columns != places[1])
