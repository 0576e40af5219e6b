"""Frames that hold no usable picture."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

import cv2
import numpy as np

from anytween.analysis.cuts import fades
from anytween.analysis.thumbnail import (
    BLOCK,
    Map,
    ScanEntry,
    Thumbnail,
    aligned,
    centred,
    correlation,
    detail,
    difference,
    likeness,
    pooled,
    windows,
)
from anytween.timeline import TimedFrame

LONGEST_SOLID = 4  # frames; a longer run is a shot of its own
LONGEST_GARBLED = 3
LOOK_AHEAD = LONGEST_SOLID + 1  # the good frame after the run, and one more to rule out a fade

NOISE = 4.0  # levels; a smaller departure is never damage
FLAT = 0.04  # share of the neighbours' contrast that a codec leaves in a solid frame...
GHOST = 0.5  # ...or, in faint footage, this many levels...
FAINT_FLAT = 0.15  # ...while that is under this share

GARBLED_AREA = 0.05  # smaller things do appear for one frame: birds, sparks, raindrops
DEPARTURE = 0.25  # of the contrast: the least by which a garbled block stands out
# How many times as far a frame is from both neighbours as they are from each other.
SUSPECT = 1.3  # in those blocks, before motion is matched; steady motion gives 0.5 to 1
CONFIRMED = 2.5  # there and overall, after; an arm that sweeps past the lens stays under this
RELIT = 0.4  # correlation of detail above which the picture is still there, in other light
WHITE = 0.8  # a patch that rises above this is a burst of light, whose detail is clipped

# An insert is a few frames of another real picture.
INTACT_SHARE = 0.1  # of the blocks with detail; garbling leaves more of them as they were...
INTACT_ERROR = 0.5  # ...which is to within this share of their own detail
BROAD_PIXELS = 4  # coarse pixels between values that are unrelated in noise...
BROAD_CORRELATION = 0.25  # ...and correlate at least this well in a picture
SAME_SHOT = 0.65  # likeness of an insert's frames to each other


def known_damage(shown: TimedFrame) -> str | None:
    """The damage that a frame shows by itself, without its neighbours."""
    if shown.broken:
        return "undecodable"
    planes = shown.frame.planes
    if all(np.isnan(p[0, 0]) for p in planes) and all(np.isnan(p).all() for p in planes):
        return "missing"
    return None


def detect_damage(entries: Iterable[ScanEntry]) -> Iterator[ScanEntry]:
    """Mark short runs of solid and of garbled frames, and the cuts around a short insert."""
    for past, entry, coming in windows(entries, 2, LOOK_AHEAD):
        if not entry.damage:
            ahead = [later for later in (entry, *coming) if not later.damage]
            before = [earlier.thumbnail for earlier in reversed(past)]
            pictures = [later.thumbnail for later in ahead]
            solid = _solid_run(before, pictures, ending=len(coming) < LOOK_AHEAD)
            length = solid or _garbled_run(before, pictures)
            if length and not solid and _is_insert(before[0], pictures[:length]):
                entry.cut = ahead[length].cut = True
            else:
                for damaged in ahead[:length]:
                    damaged.damage = "solid" if solid else "garbled"
        yield entry


def _solid_run(before: list[Thumbnail], pictures: list[Thumbnail], ending: bool) -> int:
    """How many of the pictures, from the first, are flat colour that comes and goes abruptly."""
    normal = before[0] if before else max(pictures, key=lambda picture: picture.contrast)
    run = list(takewhile(lambda picture: _flat(picture, normal), pictures))
    after = pictures[len(run) :]
    if not 0 < len(run) <= LONGEST_SOLID or not (after or ending) or len(before + after) < 2:
        return 0
    for side, solid in ((before, run[0]), (after, run[-1])):
        if side and (not _flat(solid, side[0]) or _gap(solid, side[0]) <= NOISE * solid.level):
            return 0
        if side and fades(side[1:], side[0], solid):
            return 0
    return len(run)


def _flat(picture: Thumbnail, normal: Thumbnail) -> bool:
    ghost = min(GHOST * picture.level, FAINT_FLAT * normal.contrast)
    return picture.contrast < max(FLAT * normal.contrast, ghost)


def _gap(first: Thumbnail, second: Thumbnail) -> float:
    return float(difference(first.coarse, second.coarse).max())


def _garbled_run(before: list[Thumbnail], pictures: list[Thumbnail]) -> int:
    """How many of the pictures, from the first, depart from two neighbours that agree."""
    for length, after in enumerate(pictures[1 : LONGEST_GARBLED + 1] if before else [], 1):
        if all(_garbled(before[0], picture, after) for picture in pictures[:length]):
            return length
    return 0


def _garbled(before: Thumbnail, picture: Thumbnail, after: Thumbnail) -> bool:
    least = max(DEPARTURE * max(before.contrast, after.contrast), NOISE * picture.level)
    first, middle, last = before.coarse, picture.coarse, after.coarse
    away = np.minimum(_blocks(first, middle), _blocks(last, middle))
    between = _blocks(first, last)
    suspect = away > SUSPECT * between + least
    if suspect.mean() < GARBLED_AREA or picture.blank_beside(before):
        return False  # a blank frame that is not solid is the bottom of a fade
    expected = aligned(first, middle)
    away = np.minimum(away, _blocks(expected, middle))
    away = np.minimum(away, _blocks(aligned(last, middle), middle))
    between = np.minimum(between, _blocks(aligned(last, first), first))
    odd = away > CONFIRMED * cv2.blur(between, (3, 3)) + least
    if odd.mean() < GARBLED_AREA or away.mean() < CONFIRMED * between.mean():
        return False
    area = odd.repeat(BLOCK // 2, 0).repeat(BLOCK // 2, 1)
    if np.median(middle[0][area]) > max(WHITE, float(np.median(first[0][area]))):
        return False
    return correlation(detail(middle[0])[area], detail(expected[0])[area]) < RELIT


def _is_insert(before: Thumbnail, run: list[Thumbnail]) -> bool:
    """Whether the run shows another picture altogether, which is not noise."""
    first = run[0].coarse
    if any(likeness(first, later.coarse) < SAME_SHOT for later in run[1:]):
        return False
    values, lag = centred(first), BROAD_PIXELS
    across = correlation(values[..., lag:], values[..., :-lag])
    down = correlation(values[:, lag:], values[:, :-lag])
    if max(across, down) < BROAD_CORRELATION:
        return False
    expected = aligned(before.coarse, first)
    texture = _blocks(expected, np.stack([cv2.blur(channel, (5, 5)) for channel in expected]))
    detailed = texture > max(float(texture.mean()) / 2, before.level)
    intact = detailed & (_blocks(expected, first) < INTACT_ERROR * texture + before.level)
    return bool(intact.sum() <= INTACT_SHARE * detailed.sum())


def _blocks(first: Map, second: Map) -> Map:
    return pooled(difference(first, second), BLOCK // 2)
