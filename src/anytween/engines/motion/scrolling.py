"""Scrolling text and credits: fine, repeating detail that slides as one piece.

At the working size the lines of a page all look alike, so the optical flow slips by a line or a
letter, and garbles them. Where the flow matches badly, phase correlation tries every shift at once.
A clear answer is then checked on the full-size frames, and replaces the flow wherever it is exact.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.engines.motion.flow import Match, measure_error
from anytween.engines.motion.ops import (
    CELL,
    Field,
    cell_centres,
    gaussian_blur,
    halve,
    outside,
    resize,
)
from anytween.frame import estimate_range, sample_window

MIN_ERROR = 0.035  # of the range: the flow's worst mismatch, over a square an eighth of the height
# Of the phase correlation, which is 1 if the whole crop slides as one piece.
MIN_PEAK, MIN_FULL_SIZE_PEAK = 0.45, 0.6
MAX_RESIDUAL = 0.2  # of the mismatch that a slip of two pixels would leave
MIN_AREA = 0.01  # of the frame; a smaller thing that slides is left to the wide search
MAX_PIXELS = 2048 * 1152  # larger frames are checked at this size


def follow_scrolling(
    matches: tuple[Match, Match], read_lumas: Callable[[], Sequence[NDArray[Any]]]
) -> tuple[Match, Match]:
    """Return a pair's matches, corrected where the picture scrolls.

    `read_lumas` returns new arrays of the two frames' luma in full detail. It is seldom called.
    """
    forward, backward = matches
    shape = forward.flow.shape[1:]
    leaves = outside(cell_centres(shape, CELL) + forward.flow, forward.source.grey.shape, CELL)
    unmatched = halve(np.minimum(forward.error, forward.change)[None])[0] * (1 - leaves)
    _, worst, _, place = cv2.minMaxLoc(cv2.blur(unmatched, (min(shape) // 8,) * 2))
    if worst < MIN_ERROR:
        return matches
    crop_side = cv2.getOptimalDFTSize(max(128, min(forward.error.shape) * 4 // 3))
    centre = (np.array(place) + 0.5) * CELL
    shift, peak = _correlate(
        forward.source.grey, forward.target.grey, centre, np.zeros(2), crop_side
    )
    if peak < MIN_PEAK or np.hypot(*shift) < 0.5:
        return matches
    lumas = read_lumas()
    low, span = estimate_range([luma[::4, ::4] for luma in lumas])
    for luma in lumas:  # in place, since they are large
        np.divide(np.subtract(luma, low, out=luma), span, out=luma).clip(-1, 2, out=luma)
    first, second = (np.ascontiguousarray(luma, np.float32) for luma in lumas)
    zoom = np.divide(first.shape, forward.source.grey.shape)[::-1]
    shift, peak = _correlate(first, second, centre * zoom, np.rint(shift * zoom), 128)
    if peak < MIN_FULL_SIZE_PEAK:
        return matches
    shift = np.where(np.abs(shift - np.rint(shift)) < 0.15, np.rint(shift), shift)
    exact = _find_exact(first, second, shift, shape), _find_exact(second, first, -shift, shape)
    if (exact[0] * (unmatched > MIN_ERROR)).mean() < MIN_AREA:
        return matches
    # Text that is about to leave its window has no match, but scrolls like what takes its place.
    scrolls = np.maximum(*exact) > 0.5
    return _put_shift(forward, shift / zoom, scrolls, exact[0]), _put_shift(
        backward, -shift / zoom, scrolls, exact[1]
    )


def _correlate(
    first: Field, second: Field, centre: NDArray[Any], guess: NDArray[Any], side: int
) -> tuple[NDArray[Any], float]:
    """Return the shift near `guess` of the square around `centre`, and the height of its peak."""
    last = np.array(first.shape[::-1]) - side - guess.clip(min=0)  # so that both crops are inside
    corner = np.maximum(np.minimum(np.rint(centre - side / 2), last), -guess.clip(max=0))
    one, still, other = (
        sample_window(image, start, (side, side))
        for image, start in ((first, corner), (second, corner), (second, corner + guess))
    )
    weight = cv2.blur(cv2.absdiff(one, still), (15, 15))  # or a still background would win
    details = (cv2.subtract(crop, cv2.blur(crop, (5, 5))) * weight for crop in (one, other))
    shift, peak = cv2.phaseCorrelate(*details)
    return (guess + shift, peak) if np.isfinite([*shift, peak]).all() else (guess, 0)


def _find_exact(first: Field, second: Field, shift: NDArray[Any], shape: tuple[int, ...]) -> Field:
    """Return from 0 to 1 where `shift` matches all but exactly, on a grid of `shape`.

    Blank places, and those that leave the frame, go by the detail around them.
    """
    height, width = first.shape
    x, y = np.rint(shift).astype(int)
    inside = np.s_[max(0, -y) : height - max(0, y), max(0, -x) : width - max(0, x)]
    sums = []
    for other, start in (second, shift), (first, np.array([2, 2])):
        mismatch = np.zeros_like(first)
        mismatch[inside] = cv2.absdiff(first, sample_window(other, start, (width, height)))[inside]
        sums.append(cv2.resize(mismatch, shape[::-1], interpolation=cv2.INTER_AREA))
    residual, detail = gaussian_blur(np.array(sums), 1) + 0.02 * gaussian_blur(np.array(sums), 8)
    return np.asarray(
        (2 - residual / (MAX_RESIDUAL * detail + 1e-20)).clip(0, 1) * (detail > 0), np.float32
    )


def _put_shift(
    match: Match, shift: NDArray[Any], scrolls: NDArray[np.bool_], exact: Field
) -> Match:
    """Give the scrolling cells the shift. Where it is exact, what error remains is aliasing."""
    flow = np.where(scrolls, shift.astype(np.float32)[:, None, None], match.flow)
    error = measure_error(match.source, match.target, flow)
    return replace(
        match, flow=flow, error=error * (1 - resize(exact[None], error.shape)[0]), exact=exact
    )
