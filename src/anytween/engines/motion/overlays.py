"""Still overlays, such as a crosshair, a logo or a subtitle, over a picture that moves.

They are often too thin for the flow, which then drags them along with what is behind. They are
found as the full-size pixels that stay the same in every frame around a gap, although the flow does
not match there and the picture around them changes.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

import cv2
import numpy as np

from anytween.engines.motion.ops import FINE_CELL, Field, blur3x3, resize, warp, wide_blur
from anytween.engines.motion.trajectory import MASK, Gap, flows_to_anchors
from anytween.frame import Frame, estimate_range, resize_plane

MAX_CHANGE = 0.03  # of the range, from one frame to the next
MIN_EDGE = 0.15  # of the range, across an overlay's edge
MIN_MISMATCH = 0.06  # of the range, along the flow
MAX_STILL_AROUND = 0.45  # where more of the picture is still, it is a still background


def find_overlay(frames: Sequence[Frame], gap: Gap) -> Field | None:
    """Return from 0 to 1 where an overlay is, on the fine grid, or None if there is none.

    `frames` are the gap's anchors and those beyond them.
    """
    unexplained = np.minimum(gap[0].across.error, gap[1].across.error)
    is_unmatched = unexplained > MIN_MISMATCH
    if len(frames) < 3 or not is_unmatched.any():  # any two frames agree here and there by chance
        return None
    planes = [frame.planes[frame.format.colour == "rgb"] for frame in frames]  # luma, or green
    if planes[0].dtype not in (np.uint8, np.uint16):
        planes = [resize_plane(plane, plane.shape[::-1]) for plane in planes]  # as finite floats
    change = reduce(cv2.max, (cv2.absdiff(*pair) for pair in pairwise(planes)))
    span = estimate_range([planes[1][::8, ::8]])[1]
    is_still = cv2.inRange(change, (0,), (MAX_CHANGE * span,))
    contrast = cv2.morphologyEx(planes[1], cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    is_still_edge = cv2.subtract(is_still, cv2.inRange(contrast, (0,), (MIN_EDGE * span,)))
    size = unexplained.shape[::-1]
    still, still_edge = (resize_plane(mask, size)[None] / 255 for mask in (is_still, is_still_edge))
    evidence = blur3x3(still_edge * is_unmatched) * (wide_blur(still, 10) < MAX_STILL_AROUND)
    overlay = ((evidence[0] - (0.14 if len(frames) > 3 else 0.2)) * 10).clip(0, 1)
    return np.asarray(cv2.dilate(overlay, np.ones((5, 5), np.uint8))) if overlay.any() else None


def hold_overlay(overlay: Field | None, motion: Field, t: float) -> Field:
    """Change `motion`, so that what an overlay hides comes from the other anchor, and return it."""
    if overlay is None:
        return motion
    overlay = resize(overlay[None], motion.shape[1:])
    first, second = (warp(overlay, flow, FINE_CELL)[0] for flow in flows_to_anchors(motion, t))
    motion[MASK] += (np.sign(first - second) * 3 - motion[MASK]) * np.abs(first - second)
    return motion
