"""Detection of scene cuts.

There is a cut between two frames if motion cannot explain their difference, in one of two ways:

- They are unrelated: their histograms, their fine detail and their broad layout all disagree.
- It is a jump cut: the difference spikes far above its neighbours', and the detail disagrees.

Fades, dissolves and flashes pass those tests too, so they are recognised and excused.
"""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from statistics import median

import numpy as np

from anytween.analysis.frame_comparison import (
    FloatArray,
    FrameDiff,
    ScanEntry,
    Thumbnail,
    collect_shot_diffs,
    cosine_similarity,
    crop_letterbox,
    detail_similarity,
    histogram_distance,
    iter_windows,
    layout_similarity,
    subtract_mean,
)
from anytween.frame import Frame

LOOK_AHEAD_FRAMES = 3  # enough to see the next drawing of animation on threes
LOOK_BEHIND_FRAMES = 12  # enough to see the motion before the longest stall that is repaired
SPEED_FRAMES = 3  # the moving frames before a suspected cut that show the speed of the action

NOISE_LEVELS = 4.0  # a smaller change is never a cut, nor damage
ALIKE_SIMILARITY = 0.45  # of detail; different real shots stay under 0.3
UNRELATED_SIMILARITY = 0.65  # of detail; smooth textures reach 0.58 by chance
# Histogram distance * (1 - detail similarity) * (1 - layout similarity). At four times their speed,
# real shots stay under 0.065, and different shots of one street still give 0.095.
UNRELATED_SCORE = 0.075
TUNED_LAG_FRAMES = 4  # across more frames than this, that threshold rises in proportion...
MAX_LAG_FRAMES = 8  # ...up to here, beyond which it would hide true cuts

SPIKE_RATIO = 3.0  # a jump cut changes this many times as much as the action's speed explains...
JUMP_CUT_SIMILARITY = 0.75  # ...and leaves a detail similarity under this
HELD_RATIO = 0.25  # a frame whose diff is under this share of the largest nearby is a hold

FADE_CORRELATION = 0.3  # of successive changes; motion and cuts make it zero or negative
FADE_STEP_RATIO = 0.25  # one step of a fade is at least this share of the next, whatever its curve
OVEREXPOSED_SHARE = 0.1  # a flash has its median this near the top of the range seen...
FLASH_DECAY_SHARE = 0.15  # ...and loses at least this share of its light...
MAX_FLASH_FRAMES = 3  # ...within this many frames


def detect_cuts(entries: Iterable[ScanEntry]) -> Iterator[ScanEntry]:
    """Set `cut` on the first frame of each new shot. The entries must have their diffs."""
    for past, entry, future in iter_windows(entries, LOOK_BEHIND_FRAMES, LOOK_AHEAD_FRAMES):
        diff, before, after = entry.diff, collect_shot_diffs(past[::-1]), collect_shot_diffs(future)
        if diff and not entry.cut and _is_discontinuity(diff, before, after):
            earlier = [other.thumbnail for other in reversed(past[:-1])]
            later = [other.end for other in after]
            sides = (earlier, diff.start, diff.end), (later, diff.end, diff.start)
            entry.cut = not any(is_fade(*side) or _is_flash(*side) for side in sides)
        yield entry


def are_alike(first: Frame, second: Frame) -> bool:
    """Return whether two frames show one scene from about one place, as across a jump cut."""
    return detail_similarity(*_shrink_pair(first, second)) > ALIKE_SIMILARITY


def are_unrelated(first: Frame, second: Frame, lag: float = 1) -> bool:
    """Return whether two frames differ in colours, detail and layout, as different shots do.

    `lag` is how many frames' worth of action may lie between them.
    """
    pair = _shrink_pair(first, second)
    similarity = detail_similarity(*pair)
    score = histogram_distance(*pair) * (1 - similarity) * (1 - layout_similarity(*pair))
    return similarity < UNRELATED_SIMILARITY and score > _scale_unrelated_score(lag)


def _scale_unrelated_score(lag: float) -> float:
    return UNRELATED_SCORE * min(max(lag, TUNED_LAG_FRAMES), MAX_LAG_FRAMES) / TUNED_LAG_FRAMES


def _shrink_pair(first: Frame, second: Frame) -> tuple[FloatArray, FloatArray]:
    thumbnail = Thumbnail.from_frame(first)
    return crop_letterbox(thumbnail, Thumbnail.from_frame(second, thumbnail))


def _is_discontinuity(diff: FrameDiff, before: list[FrameDiff], after: list[FrameDiff]) -> bool:
    """Return whether motion cannot explain `diff`. Its neighbours are listed nearest first."""
    if diff.block_max <= NOISE_LEVELS * diff.end.level:
        return False
    lag, is_spike = _compare_with_neighbours(diff, before, after)
    if diff.start.is_blank_beside(diff.end) and diff.end.is_blank_beside(diff.start):
        return is_spike  # flat colours have nothing to match
    pair = crop_letterbox(diff.start, diff.end)
    if is_spike:
        return detail_similarity(*pair) < JUMP_CUT_SIMILARITY
    distance = histogram_distance(*pair)
    threshold = _scale_unrelated_score(lag)
    if distance < threshold:
        return False  # nearly every frame stops here, before the cost of optical flow
    similarity = detail_similarity(*pair)
    if similarity < UNRELATED_SIMILARITY:
        return distance * (1 - similarity) * (1 - layout_similarity(*pair)) > threshold
    return False


def _compare_with_neighbours(
    diff: FrameDiff, before: list[FrameDiff], after: list[FrameDiff]
) -> tuple[float, bool]:
    """Return how many frames' worth of action `diff` spans, and whether it is a spike even so.

    It spans more than one after dropped frames, and after a stall, when the picture catches up.
    """
    neighbours = before + after
    if len(neighbours) < 2:  # too few to show the action's speed
        return 1.0, False
    usual_seconds = median(other.seconds for other in neighbours)
    lag = max(1.0, diff.seconds / usual_seconds) if usual_seconds > 0 else 1.0
    largest = max(other.block_max for other in neighbours)
    held = len(list(takewhile(lambda other: other.block_max < HELD_RATIO * largest, before)))
    speed = max(other.mean for other in before[: held + SPEED_FRAMES] + after)
    is_spike = diff.mean > SPIKE_RATIO * speed * (lag + held)
    is_still_shot = held == len(before)  # and so no stall
    return (lag if is_still_shot else lag + held), is_spike


def is_fade(outer: list[Thumbnail], near: Thumbnail, far: Thumbnail) -> bool:
    """Return whether the change from `near` to `far` continues a fade or a dissolve.

    `outer` holds the frames on the other side of `near`, nearest first, so the test can be run
    forwards or backwards in time.
    """
    if not outer:
        return False
    if far.is_blank_beside(near) and outer[0].contrast > (1 + FADE_STEP_RATIO) * near.contrast:
        return True  # the contrast drains away, which shows through any motion
    previous = subtract_mean(near.half_size - outer[0].half_size)
    change = subtract_mean(far.half_size - near.half_size)
    is_comparable = np.abs(previous).mean() > FADE_STEP_RATIO * np.abs(change).mean()
    return bool(is_comparable) and cosine_similarity(previous, change) > FADE_CORRELATION


def _is_flash(outer: list[Thumbnail], near: Thumbnail, far: Thumbnail) -> bool:
    """Return whether `near` is overexposed, and brighter than both `far` and one of `outer`."""
    bright, normal = near.half_size[0], far.half_size[0]
    top, rise = bright.max(), bright.mean() - normal.mean()
    if top - np.median(bright) > OVEREXPOSED_SHARE * (top - normal.min()) or rise <= far.contrast:
        return False
    falls = (bright.mean() - other.half_size[0].mean() for other in outer[:MAX_FLASH_FRAMES])
    return any(fall > FLASH_DECAY_SHARE * rise for fall in falls)
