"""Detection of damaged frames, which hold no usable picture.

There are four kinds. Two show in the frame alone: "undecodable", where the decoder failed, and
"missing", where no value is finite. Two are judged against the neighbours: "solid", a flat colour
that comes and goes abruptly, and "garbled", where part of the picture is unlike two neighbours that
agree with each other.

An *insert*, a few frames of other real pictures, looks garbled, but is flagged as short shots.
"""

from collections.abc import Iterable, Iterator
from itertools import takewhile

import cv2
import numpy as np

from anytween.analysis.cuts import NOISE_LEVELS, is_fade
from anytween.analysis.frame_comparison import (
    BLOCK_PIXELS,
    FloatArray,
    ScanEntry,
    Thumbnail,
    abs_diff,
    align,
    average_pool,
    cosine_similarity,
    extract_detail,
    iter_windows,
    subtract_mean,
)
from anytween.frame import Frame
from anytween.timeline import TimedFrame

MAX_SOLID_FRAMES = 4  # a longer run is a shot of its own
MAX_GARBLED_FRAMES = 3
LOOK_AHEAD_FRAMES = MAX_SOLID_FRAMES + 1  # the good frame after a run, and one to rule out a fade

SOLID_CONTRAST_SHARE = 0.04  # of the neighbours' contrast: what a codec leaves in a solid frame...
GHOST_LEVELS = 0.5  # ...or, in faint footage, this much...
GHOST_CONTRAST_SHARE = 0.15  # ...as long as that is under this share

MIN_GARBLED_SHARE = 0.05  # of the picture; smaller things do appear for one frame, as birds do
OUTLIER_CONTRAST_SHARE = 0.25  # the least by which a garbled block stands out
# How many times as far a frame is from both neighbours as they are from each other.
SUSPECT_RATIO = 1.3  # in those blocks, before motion compensation; steady motion gives 0.5 to 1
GARBLED_RATIO = 2.5  # there and overall, after it; an arm sweeping past the lens stays under this
RELIT_CORRELATION = 0.4  # of detail; above this the picture is still there, in other light
CLIPPED_BRIGHTNESS = 0.8  # a patch that rises above this is a burst of light, which has no detail

INTACT_SHARE = 0.1  # of the blocks with detail; garbling leaves more of them as they were...
INTACT_ERROR_SHARE = 0.5  # ...which is to within this share of their own detail
AUTOCORRELATION_LAG_PIXELS = 4  # at half size, values this far apart are unrelated in noise...
MIN_AUTOCORRELATION = 0.25  # ...and correlate at least this well in a picture
MAX_BANNER_SHARE = 0.35  # of the picture: a banner or border that stays in place over an insert
MIN_DETAIL_SHARE = 0.25  # of the blocks beside it vary both ways, as no smear or flat fill does


def detect_evident_damage(timed: TimedFrame) -> str | None:
    """Return "undecodable", "missing" or None: the damage that shows without any neighbours."""
    if timed.broken:
        return "undecodable"
    return "missing" if is_missing(timed.frame) else None


def is_missing(frame: Frame) -> bool:
    """Return whether a frame has no data in any pixel."""
    # One pixel settles it for nearly every frame.
    planes = frame.planes
    return not any(np.isfinite(p[0, 0]) for p in planes) and not np.isfinite(planes).any()


def detect_damage(entries: Iterable[ScanEntry]) -> Iterator[ScanEntry]:
    """Set `damage` on short runs of solid or garbled frames, and `cut` around an insert."""
    for past, entry, future in iter_windows(entries, 2, LOOK_AHEAD_FRAMES):
        if not entry.damage:
            candidates = [later for later in (entry, *future) if not later.damage]
            before = [earlier.thumbnail for earlier in reversed(past)]
            onward = [later.thumbnail for later in candidates]
            solid = _count_solid(before, onward, at_clip_end=len(future) < LOOK_AHEAD_FRAMES)
            garbled = 0 if solid else _count_garbled(before, onward)
            if garbled and all(_is_insert(before[0], suspect) for suspect in onward[:garbled]):
                entry.cut = candidates[garbled].cut = True
            else:
                for damaged in candidates[: solid or garbled]:
                    damaged.damage = "solid" if solid else "garbled"
        yield entry


def _count_solid(before: list[Thumbnail], onward: list[Thumbnail], at_clip_end: bool) -> int:
    """Return the length of the run of solid frames that `onward` starts with, or 0.

    `before` holds the good frames before it, nearest first. A run that fades in or out is no fault.
    """
    normal = before[0] if before else max(onward, key=lambda thumbnail: thumbnail.contrast)
    run = list(takewhile(lambda thumbnail: _is_flat(thumbnail, normal), onward))
    after = onward[len(run) :]
    if not 0 < len(run) <= MAX_SOLID_FRAMES or not (after or at_clip_end):
        return 0
    is_abrupt = _is_abrupt(run[0], before) and _is_abrupt(run[-1], after)
    return len(run) if is_abrupt and len(before + after) >= 2 else 0


def _is_abrupt(solid: Thumbnail, side: list[Thumbnail]) -> bool:
    """Return whether a solid frame breaks off from the frames on one side, given nearest first."""
    if not side:  # the clip starts or ends here
        return True
    change = float(abs_diff(solid.half_size, side[0].half_size).max())
    if change <= NOISE_LEVELS * solid.level or not _is_flat(solid, side[0]):
        return False
    return not is_fade(side[1:], side[0], solid)


def _is_flat(thumbnail: Thumbnail, normal: Thumbnail) -> bool:
    """Return whether a frame has almost no contrast, compared with a normal frame near it."""
    ghost = min(GHOST_LEVELS * thumbnail.level, GHOST_CONTRAST_SHARE * normal.contrast)
    return thumbnail.contrast < max(SOLID_CONTRAST_SHARE * normal.contrast, ghost)


def _count_garbled(before: list[Thumbnail], onward: list[Thumbnail]) -> int:
    """Return the length of the run of garbled frames that `onward` starts with, or 0."""
    for length, after in enumerate(onward[1 : MAX_GARBLED_FRAMES + 1], 1):
        if before and all(_is_garbled(before[0], suspect, after) for suspect in onward[:length]):
            return length
    return 0


def _is_garbled(before: Thumbnail, suspect: Thumbnail, after: Thumbnail) -> bool:
    """Return whether part of `suspect` is unlike both neighbours, where those two agree.

    Blocks are compared as they are, which clears nearly every frame, and then after motion
    compensation. Last, a patch that has only been lit differently is excused.
    """
    contrast = max(before.contrast, after.contrast)
    margin = max(OUTLIER_CONTRAST_SHARE * contrast, NOISE_LEVELS * suspect.level)
    first, middle, last = before.half_size, suspect.half_size, after.half_size
    to_neighbours = np.minimum(_block_diff(first, middle), _block_diff(last, middle))
    between_neighbours = _block_diff(first, last)
    outliers = to_neighbours > SUSPECT_RATIO * between_neighbours + margin
    if outliers.mean() < MIN_GARBLED_SHARE or suspect.is_blank_beside(before):
        return False  # a blank frame that is not solid is the bottom of a fade
    expected = align(first, middle)
    to_neighbours = np.minimum(to_neighbours, _block_diff(expected, middle))
    to_neighbours = np.minimum(to_neighbours, _block_diff(align(last, middle), middle))
    between_neighbours = np.minimum(between_neighbours, _block_diff(align(last, first), first))
    outliers = to_neighbours > GARBLED_RATIO * cv2.blur(between_neighbours, (3, 3)) + margin
    agrees_overall = to_neighbours.mean() < GARBLED_RATIO * between_neighbours.mean()
    if outliers.mean() < MIN_GARBLED_SHARE or agrees_overall:
        return False
    mask = outliers.repeat(BLOCK_PIXELS // 2, 0).repeat(BLOCK_PIXELS // 2, 1)
    if np.median(middle[0][mask]) > max(CLIPPED_BRIGHTNESS, float(np.median(first[0][mask]))):
        return False
    details = extract_detail(middle[0])[mask], extract_detail(expected[0])[mask]
    return cosine_similarity(*details) < RELIT_CORRELATION


def _is_insert(before: Thumbnail, suspect: Thumbnail) -> bool:
    """Return whether a frame is another picture, with no noise, and no more than a banner left."""
    earlier, image = _crop_banner(before, suspect)
    centred, lag = subtract_mean(image), AUTOCORRELATION_LAG_PIXELS
    horizontal = cosine_similarity(centred[..., lag:], centred[..., :-lag])
    vertical = cosine_similarity(centred[:, lag:], centred[:, :-lag])
    if max(horizontal, vertical) < MIN_AUTOCORRELATION:
        return False
    expected = align(earlier, image)
    texture = _block_diff(expected, np.stack([cv2.blur(channel, (5, 5)) for channel in expected]))
    detailed = texture > max(float(texture.mean()) / 2, before.level)
    intact = detailed & (_block_diff(expected, image) < INTACT_ERROR_SHARE * texture + before.level)
    return bool(intact.sum() <= INTACT_SHARE * detailed.sum())


def _crop_banner(before: Thumbnail, suspect: Thumbnail) -> tuple[FloatArray, FloatArray]:
    """Return both half-size images, less any constant edges around a real picture in `suspect`."""
    earlier, image, side = before.half_size, suspect.half_size, BLOCK_PIXELS // 2
    changed = _block_diff(earlier, image) > NOISE_LEVELS * suspect.level
    x, y, width, height = (side * n for n in cv2.boundingRect(changed.astype(np.uint8)))
    area = np.s_[:, y : y + height, x : x + width]
    if width * height < (1 - MAX_BANNER_SHARE) * image[0].size:
        return earlier, image
    across, down = (_block_diff(image, np.roll(image, 1, axis)) for axis in (2, 1))
    detailed = np.minimum(across, down)[changed] > suspect.level
    return (earlier[area], image[area]) if detailed.mean() > MIN_DETAIL_SHARE else (earlier, image)


def _block_diff(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the mean absolute difference in each block of two half-size images."""
    return average_pool(abs_diff(first, second), BLOCK_PIXELS // 2)
