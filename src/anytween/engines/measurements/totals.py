"""Conservation: putting a made frame's total on the line between its neighbours', place by place.

Warping and blending lose or gain signal wherever the flow is wrong. The shortfall from a plain
cross-fade, which has the right total, is blurred until motion no longer shows in it, and is given
to the pixels nearby that hold signal and have changed. So nothing appears on empty ground, and
what is still stays exact.
"""

import cv2
import numpy as np

from anytween.engines.measurements.holes import Mask
from anytween.frame import Plane

MIN_SIGMA_PIXELS = 8  # of the Gaussian over which totals are kept
MAX_SHIFT_SIGMAS = 1  # it widens until the picture moves no more than this across the gap
# The shortfall's variance midway, over that of the change that such a shift makes. Spots that the
# flow loses stay below this, and a pattern that moves by its own period is above it.
MAX_SHORTFALL_RATIO = 2
MAX_LOCAL_GAIN = 0.5  # of a pixel's weight, in one pass
GLOBAL_PASSES = 3  # since what is clipped at the ends of the range must go elsewhere


def conserve(made: Plane, first: Plane, second: Plane, missing: Mask, t: float) -> Plane:
    """Return `made`, at `t` from `first` to `second`, with its totals on the line between theirs.

    Pixels that are `missing` do not count, and no value leaves the neighbours' range.
    """
    low, high = (float(end([end(first), end(second)])) for end in (np.min, np.max))
    if not 0 < high - low < np.inf:
        return made
    values, one, other = (
        ((plane.astype(np.float64) - low) / (high - low) * ~missing).astype(np.float32)
        for plane in (made, first, second)
    )
    start, target = values, one + (other - one) * np.float32(t)
    change = np.abs(values - one) + np.abs(values - other)
    midway_shortfall = (target - values) / max(4 * t * (1 - t), 1e-3)  # it grows as a parabola
    sigma = _choose_sigma(one, other, midway_shortfall)
    for scale in sigma, sigma, sigma, 2 * sigma, 4 * sigma, *[0] * GLOBAL_PASSES:
        weight, shortfall = np.minimum(values.clip(0), change), target - values
        if not (total := weight.sum(dtype=np.float64)):
            break
        gain = shortfall.sum(dtype=np.float64) / total
        if scale:
            gain = _blur(shortfall, scale) / (_blur(weight, scale) + 1e-3 * weight.mean())
            gain = _enlarge(gain.clip(-MAX_LOCAL_GAIN, MAX_LOCAL_GAIN), weight)
        values = (values + weight * gain).clip(0, 1).astype(np.float32)
    corrected = (made + (values - start).astype(np.float64) * (high - low)).clip(low, high)
    return np.where(values == start, made, np.where(values == 0, low, corrected))


def _choose_sigma(first: Plane, second: Plane, shortfall: Plane) -> float:
    """Return the narrowest blur beside which the motion between two planes is small.

    A pattern that moves by its own period looks still in both, and shows in the shortfall alone.
    """
    sigma = float(MIN_SIGMA_PIXELS)
    while sigma < max(first.shape):
        one, other = _blur(first, sigma), _blur(second, sigma)
        slopes = (cv2.Sobel(one + other, -1, dx, 1 - dx, scale=1 / 16) for dx in (0, 1))
        # A shift changes each pixel by its slope times the distance, and sigma is two pixels here.
        limit = 2 * MAX_SHIFT_SIGMAS**2 * sum(np.mean(slope**2) for slope in slopes)
        if max(np.var(other - one), np.var(_blur(shortfall, sigma)) / MAX_SHORTFALL_RATIO) <= limit:
            break
        sigma *= 2
    return sigma


def _blur(plane: Plane, sigma: float) -> Plane:
    """Blur a plane, and return it at the size at which `sigma` is two pixels."""
    size = [max(1, round(side * 2 / sigma)) for side in plane.shape[::-1]]
    small = cv2.resize(plane, size, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(small, (0, 0), 2, borderType=cv2.BORDER_REFLECT)


def _enlarge(small: Plane, like: Plane) -> Plane:
    return cv2.resize(small, like.shape[::-1])
