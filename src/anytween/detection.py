"""Recognising no-data that means "below the detection limit", as radar's "no echo" does.

Such pixels are no fault and no mask: they are the empty ground over which the signal moves. They
show in that the values fall towards them from every side, as they do not towards an outage.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from anytween.frame import Plane

MIN_FALL_SIGMAS = 4  # by which falls towards the no-data outnumber rises, in a sign test
MAX_RIM_SHARE = 0.5  # of the values' range, above their lowest, at which the rim lies on average


@dataclass(frozen=True)
class DetectionLimit:
    """The lowest value that is reported, and one below it that stands in for the rest."""

    lowest: float
    ground: float

    def fill(self, plane: Plane) -> Plane:
        """Return the plane with the ground in place of no-data."""
        return np.where(np.isfinite(plane), plane, self.ground).astype(plane.dtype)

    def apply(self, plane: Plane) -> Plane:
        """Undo `fill`, for a new plane: each value under the limit goes to the nearer side."""
        is_seen = plane > (self.lowest + self.ground) / 2
        return np.where(is_seen, plane.clip(self.lowest), np.nan).astype(plane.dtype)


def find_detection_limit(planes: Sequence[Plane]) -> DetectionLimit | None:
    """Return the limit of one channel's planes, in time order, if their no-data lies below one."""
    for first, second in pairwise(planes):
        rim = _measure_rim(first, second)
        if rim is None or _measure_rim(second, first) is None:
            continue
        values = np.concatenate([plane[np.isfinite(plane)] for plane in planes])
        lowest, highest = float(values.min()), float(values.max())
        if rim - lowest < MAX_RIM_SHARE * (highest - lowest):
            ground = 2 * lowest - rim
            return DetectionLimit(lowest, max(ground, 0) if lowest > 0 else ground)
    return None


def _measure_rim(plane: Plane, other: Plane) -> float | None:
    """Return the mean value beside the pixels that only `other` has, if it falls towards them."""
    lacking = ~np.isfinite(plane) & np.isfinite(other)
    if not lacking.any():
        return None
    rims = []
    for turns in range(4):
        values, beside = np.rot90(plane, turns), np.rot90(lacking, turns)[:-2]
        pairs = np.array([values[1:-1][beside], values[2:][beside]], np.float64)
        rims.append(pairs[:, np.isfinite(pairs).all(0)])
    signs = [np.sign(inner - outer) for outer, inner in rims]
    every = np.concatenate(signs)
    is_clear = every.sum() > MIN_FALL_SIGMAS * math.sqrt(np.count_nonzero(every))
    is_round = sum(side.sum() > 0 for side in signs) > 2  # a slope falls in two directions only
    return float(np.hstack(rims).mean()) if is_clear and is_round else None
