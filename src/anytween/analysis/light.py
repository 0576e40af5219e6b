"""Changes of light that are part of the footage: fades, dissolves and flashes."""

import numpy as np

from anytween.analysis.matching import correlation
from anytween.analysis.thumbnail import Map, Thumbnail

TREND = 0.3  # correlation of successive changes; motion and cuts make it zero or negative
EASING = 0.25  # one step of a fade is at least this share of the next, whatever its curve
BLOWN = 0.1  # a picture is overexposed if its median is this near the top of the range seen
DECAY = 0.15  # a flash loses at least this share of its light in one frame


def fades(outer: Thumbnail, near: Thumbnail, far: Thumbnail) -> bool:
    """Whether the change from `near` to `far` carries on the one from `outer` to `near`."""
    lead, change = _centred(near.coarse - outer.coarse), _centred(far.coarse - near.coarse)
    comparable = np.abs(lead).mean() > EASING * np.abs(change).mean()
    return bool(comparable) and correlation(lead, change) > TREND


def flashes(outer: Thumbnail, near: Thumbnail, far: Thumbnail) -> bool:
    """Whether `near` is overexposed, and brighter than the pictures on both sides of it."""
    one, middle, other = (picture.coarse[0] for picture in (outer, near, far))
    top, rise = middle.max(), middle.mean() - other.mean()
    blown = top - np.median(middle) <= BLOWN * (top - other.min())
    return bool(blown and rise > far.contrast and middle.mean() - one.mean() > DECAY * rise)


def _centred(channels: Map) -> Map:
    centred: Map = channels - channels.mean(axis=(1, 2), keepdims=True)
    return centred
