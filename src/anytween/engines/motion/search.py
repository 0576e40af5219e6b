"""The wide search: following small, fast things that the optical flow missed.

A pyramid blurs a ball or a forearm away, so its flow is that of the background, and it matches in
neither the frame before nor the frame after. Background that is merely covered in one of those
frames still matches in the other. So the places that fail both ways are things to follow. The worst
of them are looked for far around in the other anchor, above all among its own such places.
"""

from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.engines.motion.flow import Match
from anytween.engines.motion.normalize import colour_distance
from anytween.engines.motion.ops import (
    CELL,
    FINE_CELL,
    Field,
    blur3x3,
    halve,
    length,
    sample,
    wide_blur,
)

Points = NDArray[np.intp]  # (N, 2): x and y

MIN_ERROR = 0.035  # of the range: how far a place must stand out from the error around it
MIN_TRACKED_SPEED = 18  # working pixels in a gap, against the flow around
REACH_CELLS = 18  # of the search, on each side of where the flow leads
SPREAD_CELLS = 5  # how far from its centre a blob's shift is tried
UNEXPLAINED_WEIGHT = 0.5  # as a fourth channel, so that a blob is paired with another blob


@dataclass(frozen=True)
class Blobs:
    """The things that were followed from one anchor frame. Each array has a row for each."""

    centres: Points  # in pixels of `Picture.half`
    shifts: Field  # (N, 2): to the other anchor, in working pixels
    gains: Field  # from 0 to 1, as the shift matches better than the flow; 1 if it is the flow
    contrasts: Field  # how badly the flow matches there, as a share of the range

    def __add__(self, other: "Blobs") -> "Blobs":
        return Blobs(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )


NO_BLOBS = Blobs(
    np.zeros((0, 2), np.intp), np.zeros((0, 2), np.float32), *np.zeros((2, 0), np.float32)
)


def find_unexplained(across: Match, beyond: Match | None) -> Field:
    """Return how badly each fine cell of an anchor matches, in its better direction."""
    return np.minimum(across.error, beyond.error) if beyond else across.error


def follow_blobs(match: Match, unexplained: Field, unexplained_there: Field, count: int) -> Blobs:
    """Search the match's target for up to `count` of its source's most unexplained places."""
    if not count:
        return NO_BLOBS
    small, small_there = halve(np.array([unexplained, unexplained_there]))
    peaks = _find_peaks(small, count)
    if not len(peaks):
        return NO_BLOBS
    size = small.shape[::-1]
    source, target = (cv2.resize(picture.colour, size) for picture in (match.source, match.target))
    source[..., 3], target[..., 3] = small * UNEXPLAINED_WEIGHT, small_there * UNEXPLAINED_WEIGHT
    start = peaks + np.rint(match.flow[:, peaks[:, 1], peaks[:, 0]].T / CELL).astype(np.intp)
    rough, _ = _match_patches(source, target, small, peaks, start, 2, REACH_CELLS)
    centres = 2 * peaks
    start = 2 * np.rint(rough).astype(np.intp)
    found, cost = _match_patches(
        match.source.colour, match.target.colour, unexplained, centres, start, 4, 2
    )
    before = _cut_patches(match.error, centres, 4) ** 2 * _weigh(unexplained, centres, 4)
    before, cost = np.sqrt(before.sum((1, 2))), np.sqrt(cost.clip(min=0))
    shifts, gains = (
        (found - centres).astype(np.float32) * FINE_CELL,
        (before - cost) / (before + cost + 0.016),
    )
    return Blobs(centres, shifts, gains, _cut_patches(unexplained, centres, 1).mean((1, 2)))


def find_tracked_blobs(match: Match, count: int) -> Blobs:
    """Return up to `count` small, fast things that the flow itself follows.

    They need no search, but the warp loses them as easily as the others.
    """
    own_speed = length(match.flow - wide_blur(match.flow, 8)) if count else np.zeros(1)
    if own_speed.max() < MIN_TRACKED_SPEED:
        return NO_BLOBS
    # It differs from what is around it, and matches where it goes.
    shade = cv2.resize(match.source.colour, own_speed.shape[::-1])
    contrast = colour_distance(shade, cv2.blur(shade, (9, 9))) - 2 * halve(match.error[None])[0]
    peaks = _find_peaks(contrast.clip(min=0) * (own_speed > MIN_TRACKED_SPEED), count)
    x, y = peaks.T
    return Blobs(2 * peaks, match.flow[:, y, x].T, np.ones(len(peaks), np.float32), contrast[y, x])


def _find_peaks(error: Field, count: int) -> Points:
    """Return the cells of the `count` highest local maxima that stand out from the error around."""
    height = blur3x3(error[None])[0] - cv2.blur(error, (15, 15))
    is_peak = (height >= cv2.dilate(height, np.ones((5, 5), np.uint8))) & (height > MIN_ERROR)
    y, x = np.nonzero(is_peak)
    return np.stack([x, y], 1)[np.argsort(-height[y, x], kind="stable")[:count]]


def _cut_patches(image: Field, centres: Points, radius: int) -> Field:
    """Return the square around each centre, (N, side, side, ...). The border is repeated."""
    height, width = image.shape[:2]
    x, y = centres.T[..., None] + np.arange(-radius, radius + 1)
    index = y.clip(0, height - 1)[:, :, None] * width + x.clip(0, width - 1)[:, None]
    return np.asarray(image.reshape(height * width, *image.shape[2:]).take(index, 0))


def _weigh(unexplained: Field, centres: Points, radius: int) -> Field:
    """Return weights that sum to 1 over each patch, and favour the thing over its background."""
    weights = _cut_patches(unexplained, centres, radius)
    weights = weights + 0.1 * weights.max((1, 2), keepdims=True) + 1e-6
    return np.asarray(weights / weights.sum((1, 2), keepdims=True))


def _match_patches(
    source: Field,
    target: Field,
    unexplained: Field,
    centres: Points,
    start: Points,
    radius: int,
    reach: int,
) -> tuple[Field, Field]:
    """Find where the patch around each centre matches best, within `reach` of its `start`.

    Returns the places, to a fraction of a pixel, and their weighted mean squared differences. The
    square is expanded, so that one matrix product compares every patch with its whole window.
    """
    count, side, steps = len(centres), 2 * radius + 1, 2 * reach + 1
    patches = _cut_patches(source, centres, radius).reshape(count, -1, 4)
    weights = _weigh(unexplained, centres, radius).reshape(count, -1, 1)
    windows = _cut_patches(target, start, radius + reach).reshape(count, -1, 4)
    squares = (windows * windows) @ np.ones((4, 1), np.float32)
    kernels = np.concatenate([-2 * weights * patches, weights], 2)
    terms = kernels @ np.concatenate([windows, squares], 2).transpose(0, 2, 1)
    terms = terms.reshape(count, side, side, side + steps - 1, side + steps - 1)
    rows = reduce(np.add, (terms[:, y, :, y : y + steps] for y in range(side)))
    costs = reduce(np.add, (rows[:, x, :, x : x + steps] for x in range(side)))
    costs += (weights * patches * patches).sum((1, 2))[:, None, None]
    offsets = np.arange(-reach, reach + 1, dtype=np.float32)
    penalty = 1 + np.hypot(offsets, offsets[:, None]) * 0.03  # of like matches, take the nearer
    y, x = np.divmod(((costs + 1e-4) * penalty).reshape(count, -1).argmin(1), steps)
    each, inner_x, inner_y = np.arange(count), x.clip(1, steps - 2), y.clip(1, steps - 2)
    around = np.arange(-1, 2)[:, None]
    left, middle, right = np.stack(
        [costs[each, y, inner_x + around], costs[each, inner_y + around, x]], 2
    )
    vertex = ((left - right) / (2 * (left + right - 2 * middle).clip(min=1e-9))).clip(-1, 1)
    return start + np.stack([inner_x, inner_y], 1) - reach + vertex, costs[each, y, x]


def spread_blobs(match: Match, blobs: Blobs) -> tuple[Field, Field]:
    """Give each blob's shift to the cells around it that it suits better than the flow does.

    Returns the flow with those shifts in it, and how much better each cell matches, from 0 to 1.
    """
    flow, gain = match.flow.copy(), np.zeros_like(match.flow[0])
    if not len(blobs.centres):
        return flow, gain
    height, width = gain.shape
    steps = np.arange(-2 * SPREAD_CELLS, 2 * SPREAD_CELLS + 2)
    x, y = blobs.centres.T[..., None] + steps
    x, y = np.broadcast_arrays(
        x.clip(0, 2 * width - 1)[:, None], y.clip(0, 2 * height - 1)[:, :, None]
    )
    points = (np.array([x, y], np.float32) + 0.5) * FINE_CELL + blobs.shifts.T[..., None, None]
    own = match.source.colour.reshape(-1, 4).take(y * 2 * width + x, 0)
    errors = np.array(
        [colour_distance(own, sample(match.target.colour, points, FINE_CELL)), match.error[y, x]]
    )
    after, before = blur3x3(halve(errors.reshape(2, -1, len(steps)))).reshape(2, -1)
    gains = (before - after) / (before + after + 0.016)
    index = (y[:, ::2, ::2] // 2 * width + x[:, ::2, ::2] // 2).ravel()
    order = np.argsort(gains, kind="stable")
    order = order[gains[order] > 0]  # the best is written last
    gain.ravel()[index[order]] = gains[order]
    flow.reshape(2, -1)[:, index[order]] = blobs.shifts[order // (2 * SPREAD_CELLS + 1) ** 2].T
    return flow, gain
