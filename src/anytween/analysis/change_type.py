"""Whether the change between two frames is motion, or one picture switching to another.

Thumbnails cannot tell a new letter from a moving pointer, so the regions that change are cut out
of the frames themselves. A change is motion if optical flow, or one object sliding over a still
background, turns each region into its counterpart. Errors are shares of the squared change.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.analysis.thumbnail import SHORTEST_SIDE, Map, correlation, warped
from anytween.frame import Frame, resize_plane

COMPARED_PIXELS = 960 * 540  # larger frames are shrunk to this, where small type still shows
REGION_PIXELS = 192 * 108  # larger regions are shrunk to this before they are matched
MOST_REGIONS = 4  # the largest ones stand for the rest
MARGIN_SHARE = 0.04  # of the frame's longer side: the surroundings that belong to a region
TRIED_SHIFTS = 16
BRIGHTNESS_WEIGHT = 2.0  # a colour plane is coarser and noisier, so must change this much more
FLOW_BLUR_PIXELS = 8.0  # a rougher flow could bend any letter into any other

STRONG_SHARE = 0.25  # of the largest change; codec noise stays below it
FAINT_SHARE = 0.04  # of the largest change; less is no change
CRISP_RATIO = 0.4  # faint to strong pixels; graphics stay below it, and camera footage above
PLAIN_SHARE = 0.01  # of a region's range: how far most of a plain background is from one tone
BUSY_SHARE = 0.6  # of the picture: if more changes, there is no still background
FADE_CORRELATION = 0.6  # of one change with the next
RELIT_SHARE = 0.8  # of the picture: if this much gets brighter, or darker, the light has changed

# The largest error that still counts as motion.
FOOTAGE_ERROR = 0.7  # camera footage reaches 0.57 over four frames
GRAPHICS_ERROR = 0.22  # flow bends one large digit into the next as closely as 0.25
BENDING_ERROR = 0.5  # graphics that change shape, as a limb does, but keep their amount of ink...
INK_SHARE = 0.08  # ...to within this share of the change
SLIDING_ERROR = 0.1  # one digit fits over the next as closely as 0.13


@dataclass(frozen=True, eq=False)
class FrameChange:
    """The change from one frame to another. Each property is worked out on demand, once."""

    start: Frame
    end: Frame

    @cached_property
    def is_motion(self) -> bool:
        """Whether things in the picture moved, and did not just appear, vanish or get replaced."""
        if not self._regions:
            return False
        energies = [_energy(region) for region in self._regions]
        moved = [_has_moved(region, self.is_crisp) for region in self._regions]
        if np.average(moved, weights=energies) >= 0.5:
            return True
        # An object that moves further than the margin leaves one region and enters another.
        return len(self._regions) > 1 and _sliding_error(self._pair) < SLIDING_ERROR

    @cached_property
    def is_switch(self) -> bool:
        """Whether there is a change, and no picture belongs half way through it."""
        return bool(self._regions) and not self._is_relit and not self.is_motion

    @cached_property
    def is_crisp(self) -> bool:
        """Whether pixels change either fully or not at all, as in text and drawings."""
        return faint_ratio(np.abs(self._difference)) < CRISP_RATIO

    def continues(self, earlier: "FrameChange") -> bool:
        """Whether the same pixels change in the same way again, as they do in a fade."""
        if earlier._pair.shape != self._pair.shape:
            return False
        return correlation(earlier._difference, self._difference) > FADE_CORRELATION

    @property
    def region_count(self) -> int:
        """How many separate parts of the picture change, up to `MOST_REGIONS`."""
        return len(self._regions)

    @cached_property
    def _pair(self) -> Map:
        """Both frames as (2, H, W), from 0 to 1: their brightness, or a plane that shows more."""
        frames, form = (self.start, self.end), self.start.format

        def view(plane: int | None, pixels: int) -> Map:
            size = self.start.size_within(pixels)
            if plane is None:
                return np.stack([frame.brightness(size) for frame in frames])
            return np.stack(
                [resize_plane(frame.planes[plane], size) / form.peak for frame in frames]
            )

        def weigh(plane: int | None) -> float:
            return _energy(view(plane, REGION_PIXELS)) * (BRIGHTNESS_WEIGHT if plane is None else 1)

        coloured = form.colour in ("rgb", "yuv") and not form.alpha
        plane = max((None, 0, 1, 2), key=weigh) if coloured else None
        return _normalised(view(plane, COMPARED_PIXELS))

    @cached_property
    def _regions(self) -> list[Map]:
        margin = max(SHORTEST_SIDE // 2, round(MARGIN_SHARE * max(self._pair.shape)))
        grown = _dilate(_changed(self._pair), margin)
        boxes = np.asarray(cv2.connectedComponentsWithStats(grown)[2])[1:]
        largest = boxes[np.argsort(-boxes[:, cv2.CC_STAT_AREA])[:MOST_REGIONS]]
        return [self._pair[:, y : y + height, x : x + width] for x, y, width, height, _ in largest]

    @property
    def _difference(self) -> Map:
        return np.asarray(self._pair[1] - self._pair[0], np.float32)

    @property
    def _is_relit(self) -> bool:
        difference = self._difference
        least = FAINT_SHARE * np.abs(difference).max()
        return bool(max((difference > least).mean(), (difference < -least).mean()) > RELIT_SHARE)


def faint_ratio(change: Map) -> float:
    """How many pixels change faintly, away from any strong change, for each strong one.

    It is infinite where nearly everything changes, as in a fast pan.
    """
    size = cv2.blur(change, (3, 3))
    if (size > FAINT_SHARE * size.max()).mean() > BUSY_SHARE:
        return np.inf
    strong = (size > STRONG_SHARE * size.max()).astype(np.uint8)
    faint = (size > FAINT_SHARE * size.max()) & (_dilate(strong, 3) == 0)
    return int(faint.sum()) / max(1, int(strong.sum()))


def _has_moved(region: Map, crisp: bool) -> bool:
    difference = region[0] - region[1]
    keeps_ink = abs(difference.sum()) < INK_SHARE * np.abs(difference).sum()
    limit = FOOTAGE_ERROR if not crisp else BENDING_ERROR if keeps_ink else GRAPHICS_ERROR
    if _flow_error(region) < limit:
        return True
    # On a plain background, a caret that slides must not excuse the letter that it leaves behind.
    plain = np.median(np.abs(region - np.median(region))) < PLAIN_SHARE * np.ptp(region)
    if plain and region[0].size < REGION_PIXELS and not keeps_ink:
        return False
    return _sliding_error(region) < SLIDING_ERROR


def _flow_error(region: Map) -> float:
    """The error after optical flow, in the worse direction: flow can hide a thing, not make one."""
    first, second = pair = _shrink(region)
    squares = cv2.blur(np.square(first - second), (5, 5))
    weights = (squares > STRONG_SHARE**2 * squares.max()).astype(np.float32)
    background = cv2.blur((first + second) / 2, (31, 31))
    pan, _ = cv2.phaseCorrelate((first - background) * weights, (second - background) * weights)
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(0)

    def measure(target: Map, source: Map, shift: NDArray[np.float64]) -> float:
        fixed, moving = (cv2.convertScaleAbs(picture, alpha=255) for picture in (target, source))
        moves = np.full((*target.shape, 2), shift, np.float32)
        rest = solver.calc(fixed, warped(moving, moves), np.zeros_like(moves))
        moves += cv2.GaussianBlur(rest, (0, 0), FLOW_BLUR_PIXELS)
        return float((np.square(target - warped(source, moves)) * weights).sum())

    shifts = np.zeros(2), np.rint(pan)
    error = min(max(measure(first, second, s), measure(second, first, -s)) for s in shifts)
    return error / (_energy(pair) or 1)


def _sliding_error(region: Map) -> float:
    """The error of the best single shift of an object over a still background.

    The outline of what changed holds the object before and after. So where that outline overlaps
    its own shifted copy the two pictures must agree, and the overlap must cover the change.
    """
    x, y, width, height = cv2.boundingRect(_dilate(_changed(region), 2))
    first, second = pair = _shrink(region[:, y : y + height, x : x + width])
    changed = _changed(pair)
    squares = np.square(first - second) * changed
    total = float(squares.sum()) or 1
    pieces, _ = cv2.findContours(changed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    errors = [1.0]
    # The two positions may be apart, or overlap so that only the object's edges change.
    for groups in (pieces, [np.concatenate(pieces)]) if pieces else ():
        outline = np.zeros_like(first)
        for group in groups:
            cv2.fillConvexPoly(outline, cv2.convexHull(group), (1,))
        mismatch = (
            _correlate(outline * first**2, outline)
            + _correlate(outline, outline * second**2)
            - 2 * _correlate(outline * first, outline * second)
        )
        covered = _correlate(squares, outline) + _correlate(outline, squares)
        # That counts some pixels twice, so it only picks the shifts that are worth a closer look.
        estimates = 2 * mismatch + np.maximum(0, total - covered)
        for index in np.argpartition(estimates, TRIED_SHIFTS, axis=None)[:TRIED_SHIFTS]:
            place = np.array(np.unravel_index(index, estimates.shape))
            down, across = np.where(place < first.shape, place, place - estimates.shape)
            overlap = np.maximum(_shift(outline, across, down), _shift(outline, -across, -down))
            missed = (squares * (1 - outline * overlap)).sum()
            errors.append(float(2 * mismatch.flat[index] + missed) / total)
    return min(errors)


def _shift(mask: Map, across: int, down: int) -> Map:
    move = np.array([[1, 0, across], [0, 1, down]], np.float32)
    return np.asarray(cv2.warpAffine(mask, move, mask.shape[::-1]), np.float32)


def _correlate(first: Map, second: Map) -> NDArray[np.float64]:
    """The sum of first(x) * second(x + shift), for every shift."""
    shape = [cv2.getOptimalDFTSize(2 * side) for side in first.shape]
    one, other = (np.fft.rfft2(values, shape) for values in (first, second))
    return np.fft.irfft2(one.conj() * other, shape)


def _changed(pair: Map) -> NDArray[np.uint8]:
    """A mask of the pixels that change strongly."""
    size = cv2.blur(np.abs(pair[0] - pair[1]), (3, 3))
    return np.asarray(size > STRONG_SHARE * size.max(), np.uint8)


def _dilate(mask: NDArray[np.uint8], pixels: int) -> NDArray[np.uint8]:
    return np.asarray(cv2.dilate(mask, np.ones((2 * pixels + 1,) * 2, np.uint8)), np.uint8)


def _shrink(pair: Map) -> Map:
    """Both pictures at a size that can be matched quickly, and softened against aliasing."""
    scale = min(1.0, (REGION_PIXELS / pair[0].size) ** 0.5)
    height, width = (max(SHORTEST_SIDE, round(side * scale)) for side in pair.shape[1:])
    pictures = [cv2.GaussianBlur(resize_plane(p, (width, height)), (0, 0), 0.7) for p in pair]
    return _normalised(np.stack(pictures))


def _normalised(pair: Map) -> Map:
    return np.asarray((pair - pair.min()) / (np.ptp(pair) or 1), np.float32)


def _energy(pair: Map) -> float:
    return float(np.square(pair[0] - pair[1]).sum())
