"""Changes of light that are part of the footage: fades, dissolves and flashes.

Each test is of the step from `near` to `far`. The `outer` pictures run away from it, beyond `near`.
"""

import numpy as np

from anytween.analysis.matching import centred, correlation
from anytween.analysis.thumbnail import Thumbnail

TREND = 0.3  # correlation of successive changes; motion and cuts make it zero or negative
EASING = 0.25  # one step of a fade is at least this share of the next, whatever its curve
BLOWN = 0.1  # a picture is overexposed if its median is this near the top of the range seen
DECAY = 0.15  # a flash loses at least this share of its light...
LONGEST_FLASH = 3  # ...within this many frames


def fades(outer: list[Thumbnail], near: Thumbnail, far: Thumbnail) -> bool:
    """Whether the step carries on the change that led to it."""
    if not outer:
        return False
    if far.blank_beside(near) and outer[0].contrast > (1 + EASING) * near.contrast:
        return True  # contrast drains away, which shows through any motion
    lead, change = centred(near.coarse - outer[0].coarse), centred(far.coarse - near.coarse)
    comparable = np.abs(lead).mean() > EASING * np.abs(change).mean()
    return bool(comparable) and correlation(lead, change) > TREND


def flashes(outer: list[Thumbnail], near: Thumbnail, far: Thumbnail) -> bool:
    """Whether `near` is overexposed, and brighter than the pictures on both sides of it."""
    bright, normal = near.coarse[0], far.coarse[0]
    top, rise = bright.max(), bright.mean() - normal.mean()
    if top - np.median(bright) > BLOWN * (top - normal.min()) or rise <= far.contrast:
        return False
    falls = (bright.mean() - other.coarse[0].mean() for other in outer[:LONGEST_FLASH])
    return any(fall > DECAY * rise for fall in falls)
