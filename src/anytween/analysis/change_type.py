"""Telling motion from a switch, in which one picture replaces another, as a typed letter does.

Motion can be interpolated, but a blend across a switch shows a ghost. Camera footage never
switches, so it only has to be recognised. In graphics, the regions that change are cut out of the
full-size frames, since thumbnails cannot tell a new letter from a moving pointer. A region has
moved if optical flow, or one object sliding over a still background, turns it into its counterpart.

A *pair* is one plane of both frames, as (2, H, W). An *error* is the share of a pair's squared
difference that a model of motion leaves unexplained: 0 if it fits, and 1 if it does not help.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from anytween.analysis.frame_comparison import MIN_SIDE_PIXELS, FloatArray, gaussian_blur, warp
from anytween.frame import Frame, resize_plane

MAX_FRAME_PIXELS = 960 * 540  # larger frames are shrunk to this, where small type still shows
MAX_REGION_PIXELS = 192 * 108  # larger regions are shrunk to this before they are matched
MAX_REGIONS = 4  # the largest ones stand for the rest
MARGIN_SHARE = 0.04  # of the frame's longer side: the surroundings that belong to a region
CANDIDATE_SHIFTS = 16  # the shifts of a sliding object that are scored exactly
BRIGHTNESS_WEIGHT = 2.0  # a colour plane is coarser and noisier, so must change this much more
FLOW_SIGMA_PIXELS = 8.0  # smooths the flow; a rougher one could bend any letter into any other

STRONG_SHARE = 0.25  # of the largest change; codec noise stays below it
FAINT_SHARE = 0.04  # of the largest change; less is no change
BUSY_SHARE = 0.6  # of a textured picture; a caption or a clock changes less of it...
BUSY_REGIONS = 3  # ...and in fewer places
LIGHTING_SHARE = 0.8  # of the picture: if this much more gets brighter than darker, it is relit
PLAIN_SHARE = 0.4  # of a region: a page has this much in one tone...
TONE_COUNT = 48  # ...of this many

# Faint changes for each strong one. Graphics have next to none, and camera footage has more than...
PLAIN_FAINT_RATIO = 0.4  # ...this on a plain background, where it shows only smoke or sparks...
TEXTURED_FAINT_RATIO = 0.1  # ...and this on any other, even from a still camera

# The largest error that still counts as motion.
FLOW_ERROR = 0.22  # flow bends one large digit into the next as closely as 0.25
BENDING_ERROR = 0.5  # graphics that change shape, as a limb does, but keep their amount of ink...
INK_SHARE = 0.08  # ...to within this share of the change
SLIDING_ERROR = 0.1  # one digit fits over the next as closely as 0.13
PAN_ERROR = 0.6  # of a whole picture that shifts, with figures that move otherwise in front of it
PAN_CAP = 0.05  # of the range: more counts as this, so that a bold figure weighs only by its area
MIN_PAN_SHARE = 0.5  # of the picture, which the changing region must cover
MAX_PAN_PIXELS = 16  # once it is shrunk to `MAX_REGION_PIXELS`

LINE_HEIGHT_MARGINS = 4  # a region that is no taller, with its margins, may be one line of text
LETTER_INK_SHARE = 0.04  # of the change there: the least that a typed letter adds
CURSOR_FILL_SHARE = 0.85  # of its bounding box: the change when a block cursor moves one cell on
SCROLL_RESPONSE = 0.3  # of phase correlation: the least for a region that moves as a whole
LINE_CORRELATION_RISE = 0.3  # rows a line apart correlate this much better than some nearer rows


def is_action(
    change: "FrameChange | None", nearby: Sequence["FrameChange"], continuous: bool
) -> bool:
    """Return whether `change` belongs to action that can be interpolated, and is no switch.

    One change can mislead, as a typed space only moves the caret, so most of those `nearby`, which
    include it, must agree. They decide alone if it is None. `continuous` says that the picture
    changes in every frame around here, in which case not every region needs to have moved.
    """

    def is_majority(votes: Iterable[bool]) -> bool:
        """Each vote is costly, so stop once more than half have said yes."""
        needed = len(nearby) // 2 + 1
        return sum(islice(filter(None, votes), needed)) == needed

    def is_motion(other: FrameChange) -> bool:
        if continuous and (other.is_lighting or not other.is_plain or other.scroll_pixels):
            return True
        return other.moved_share >= (0.5 if continuous else 1) or other.is_pan

    if is_majority(other.is_footage for other in nearby):
        return True
    if change and not is_motion(change):
        return False
    return is_majority(is_motion(other) and not other.is_line_scroll for other in nearby)


@dataclass(frozen=True, eq=False)
class FrameChange:
    """Describes the change between two full-size frames. Each answer is computed on demand."""

    start: Frame
    end: Frame

    @cached_property
    def is_footage(self) -> bool:
        """Whether it looks like camera footage. Graphics change fully, or not at all."""
        if self.is_lighting:
            return False  # it may be a strobe on a still scene
        changed, strong = self._masks
        faint = changed & (_dilate(strong, 3) == 0)
        ratio = np.count_nonzero(faint) / (np.count_nonzero(strong) or 1)
        if ratio > PLAIN_FAINT_RATIO:
            return True  # on any background, so most footage is spared the search for regions
        if self.is_plain:
            return False
        changed_share = np.count_nonzero(changed) / changed.size
        is_busy = changed_share > BUSY_SHARE or len(self._regions) >= BUSY_REGIONS
        return bool(is_busy or ratio > TEXTURED_FAINT_RATIO)

    @cached_property
    def is_lighting(self) -> bool:
        """Whether nearly the whole picture gets brighter, or nearly all of it darker."""
        start, end = self._pair
        balance = np.count_nonzero(end > start) - np.count_nonzero(end < start)
        return bool(abs(balance) / start.size > LIGHTING_SHARE)

    @cached_property
    def is_plain(self) -> bool:
        """Whether anything changes on a plain background, as on a page or in a flat drawing."""
        return any(map(_is_plain, self._regions))

    @cached_property
    def moved_share(self) -> float:
        """The share of the change that lies in regions which have moved: exactly 1 if all have."""
        max_line_height = LINE_HEIGHT_MARGINS * self._margin
        others = [region for region in self._regions if not _has_moved(region, max_line_height)]
        # An object that moves further than the margin leaves one region and enters another.
        if not others or (len(others) == 2 and _sliding_error(self._pair) < SLIDING_ERROR):
            return 1.0
        return 1 - sum(map(_squared_diff, others)) / sum(map(_squared_diff, self._regions))

    @cached_property
    def is_pan(self) -> bool:
        """Whether the whole background shifts, as in a cartoon, whatever its figures do."""
        if sum(region.size for region in self._regions) < MIN_PAN_SHARE * self._pair.size:
            return False
        first, second = _shrink(self._pair)
        reach = min(MAX_PAN_PIXELS, min(first.shape) // 4)
        middle = first[reach:-reach, reach:-reach]
        shifted = sliding_window_view(second, middle.shape)  # (dy, dx, H, W)
        # Every third pixel is enough, at each of the shifts.
        errors = np.abs(shifted[..., ::3, ::3] - middle[::3, ::3]).clip(max=PAN_CAP).sum((2, 3))
        return bool(errors.min() < PAN_ERROR * errors[reach, reach])

    @cached_property
    def scroll_pixels(self) -> int:
        """How far the largest region moves straight up or down as a whole, or 0 if it does not."""
        if not self.is_plain:
            return 0
        (dx, dy), response = cv2.phaseCorrelate(*np.diff(self._regions[0], axis=2))
        return round(abs(dy)) if abs(dx) < 1 and response > SCROLL_RESPONSE else 0

    @cached_property
    def is_line_scroll(self) -> bool:
        """Whether text moves by whole lines, as in a terminal, so that lines land on lines."""
        if not (lag := self.scroll_pixels):
            return False
        rows = np.abs(np.diff(self._regions[0], axis=2)).mean(axis=(0, 2))
        by_lag = np.correlate(rows - rows.mean(), rows - rows.mean(), "full")[len(rows) - 1 :]
        is_peak = by_lag[lag] >= by_lag[max(0, lag - 3) : lag + 4 : 3].max()
        rise = by_lag[lag] - by_lag[:lag].min()
        return bool(is_peak and rise > LINE_CORRELATION_RISE * by_lag[0])

    @cached_property
    def _regions(self) -> list[FloatArray]:
        """A cropped pair for each separate part of the picture that changes, largest first."""
        mask = _dilate(self._masks[1], self._margin)
        boxes = np.asarray(cv2.connectedComponentsWithStats(mask)[2])[1:]  # 0 is the background
        largest = boxes[np.argsort(-boxes[:, cv2.CC_STAT_AREA])[:MAX_REGIONS]]
        return [self._pair[:, y : y + height, x : x + width] for x, y, width, height, _ in largest]

    @cached_property
    def _masks(self) -> tuple[NDArray[np.bool_], NDArray[np.uint8]]:
        """The pixels that change at all, and those that change strongly."""
        change = _measure_change(self._pair)
        largest = change.max()
        return change > FAINT_SHARE * largest, (change > STRONG_SHARE * largest).view(np.uint8)

    @property
    def _margin(self) -> int:
        return max(MIN_SIDE_PIXELS // 2, round(MARGIN_SHARE * int(max(self._pair.shape))))

    @cached_property
    def _pair(self) -> FloatArray:
        """The frames' brightness, or a colour plane if that changes more, scaled from 0 to 1."""
        frames, fmt = (self.start, self.end), self.start.format

        def extract(plane: int | None, max_pixels: int) -> FloatArray:
            """Return the pair of one plane, or of the brightness if `plane` is None."""
            size = self.start.size_within_area(max_pixels)
            if plane is None:
                return np.stack([frame.to_grey(size) for frame in frames])
            return np.stack([resize_plane(f.planes[plane], size) / fmt.peak for f in frames])

        def score(plane: int | None) -> float:
            weight = BRIGHTNESS_WEIGHT if plane is None else 1
            return _squared_diff(extract(plane, MAX_REGION_PIXELS)) * weight

        has_colour = fmt.colour in ("rgb", "yuv") and not fmt.alpha
        colour_planes = (1, 2) if fmt.colour == "yuv" else (0, 1, 2)
        plane = max((None, *colour_planes), key=score) if has_colour else None
        return _normalise(extract(plane, MAX_FRAME_PIXELS))


def _is_plain(region: FloatArray) -> bool:
    """Return whether much of a cropped pair is one tone."""
    return bool(np.histogram(region, TONE_COUNT)[0].max() > PLAIN_SHARE * region.size)


def _has_moved(region: FloatArray, max_line_height: int) -> bool:
    """Return whether optical flow or a sliding object explains the change in a cropped pair."""
    diff = region[0] - region[1]
    new_ink = abs(diff.sum()) / (np.abs(diff).sum() or 1)
    if len(diff) <= max_line_height and _is_plain(region):
        # A cursor that slides along a line must not excuse the letter that it leaves behind.
        mask = _change_mask(region)
        _, _, width, height = cv2.boundingRect(mask)
        if new_ink > LETTER_INK_SHARE or mask.sum() > CURSOR_FILL_SHARE * width * height:
            return False
    max_error = BENDING_ERROR if new_ink < INK_SHARE else FLOW_ERROR
    return _flow_error(region) < max_error or _sliding_error(region) < SLIDING_ERROR


def _flow_error(region: FloatArray) -> float:
    """Return a pair's error after warping by smooth optical flow.

    The worse direction counts, because flow can squeeze an object out of sight but not create one.
    """
    first, second = pair = _shrink(region)
    squares = cv2.blur(np.square(first - second), (5, 5))
    weights = (squares > STRONG_SHARE**2 * squares.max()).astype(np.float32)
    background = cv2.blur((first + second) / 2, (31, 31))
    pan, _ = cv2.phaseCorrelate((first - background) * weights, (second - background) * weights)
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(0)

    def measure(target: FloatArray, source: FloatArray, shift: NDArray[np.float64]) -> float:
        """Return the squared error left by the flow that is found from a first guess, `shift`."""
        fixed, moving = (cv2.convertScaleAbs(plane, alpha=255) for plane in (target, source))
        flow = np.full((*target.shape, 2), shift, np.float32)
        residual = solver.calc(fixed, warp(moving, flow), np.zeros_like(flow))
        flow += gaussian_blur(residual, FLOW_SIGMA_PIXELS)
        return float((np.square(target - warp(source, flow)) * weights).sum())

    shifts = np.zeros(2), np.rint(pan)
    error = min(max(measure(first, second, s), measure(second, first, -s)) for s in shifts)
    return error / (_squared_diff(pair) or 1)


def _sliding_error(region: FloatArray) -> float:
    """Return a pair's error after the best single shift of one object over a still background.

    The convex hull of what changed holds the object both before and after. So where the hull
    overlaps its own shifted copy the two frames must agree, and the overlap must cover the change.
    """
    x, y, width, height = cv2.boundingRect(_dilate(_change_mask(region), 2))
    first, second = pair = _shrink(region[:, y : y + height, x : x + width])
    mask = _change_mask(pair)
    squares = np.square(first - second) * mask
    total = float(squares.sum()) or 1
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return 1.0
    errors = [1.0]
    # One hull for each contour suits two positions that are apart. One hull around all of them
    # suits positions that overlap, so that only the object's edges change.
    for point_sets in (contours, [np.concatenate(contours)]):
        hull = np.zeros_like(first)
        for points in point_sets:
            cv2.fillConvexPoly(hull, cv2.convexHull(points), (1,))
        mismatch = (  # the squared difference inside the overlap, for every shift
            _cross_correlate(hull * first**2, hull)
            + _cross_correlate(hull, hull * second**2)
            - 2 * _cross_correlate(hull * first, hull * second)
        )
        covered = _cross_correlate(squares, hull) + _cross_correlate(hull, squares)
        # That counts some pixels twice, so it only picks the shifts that are worth a closer look.
        estimates = 2 * mismatch + np.maximum(0, total - covered)
        for index in np.argpartition(estimates, CANDIDATE_SHIFTS, axis=None)[:CANDIDATE_SHIFTS]:
            wrapped = np.array(np.unravel_index(index, estimates.shape))
            dy, dx = np.where(wrapped < first.shape, wrapped, wrapped - estimates.shape)
            overlap = np.maximum(_translate(hull, dx, dy), _translate(hull, -dx, -dy))
            uncovered = (squares * (1 - hull * overlap)).sum()
            errors.append(float(2 * mismatch.flat[index] + uncovered) / total)
    return min(errors)


def _translate(mask: FloatArray, dx: int, dy: int) -> FloatArray:
    matrix = np.array([[1, 0, dx], [0, 1, dy]], np.float32)
    return np.asarray(cv2.warpAffine(mask, matrix, mask.shape[::-1]), np.float32)


def _cross_correlate(first: FloatArray, second: FloatArray) -> NDArray[np.float64]:
    """Return the sum of first(x) * second(x + shift) for every shift. Negative shifts wrap."""
    shape = [cv2.getOptimalDFTSize(2 * side) for side in first.shape]
    return np.fft.irfft2(np.fft.rfft2(first, shape).conj() * np.fft.rfft2(second, shape), shape)


def _measure_change(pair: FloatArray) -> FloatArray:
    """Return a pair's absolute difference, lightly blurred, as (H, W)."""
    return np.asarray(cv2.blur(cv2.absdiff(pair[0], pair[1]), (3, 3)), np.float32)


def _change_mask(pair: FloatArray) -> NDArray[np.uint8]:
    """Return an (H, W) mask of the pixels that change strongly."""
    change = _measure_change(pair)
    return np.asarray(change > STRONG_SHARE * change.max(), np.uint8)


def _dilate(mask: NDArray[np.uint8], radius: int) -> NDArray[np.uint8]:
    return np.asarray(cv2.dilate(mask, np.ones((2 * radius + 1,) * 2, np.uint8)), np.uint8)


def _shrink(pair: FloatArray) -> FloatArray:
    """Resize a pair so that it can be matched quickly, and blur it a little against aliasing."""
    scale = min(1.0, (MAX_REGION_PIXELS / pair[0].size) ** 0.5)
    height, width = (max(MIN_SIDE_PIXELS, round(side * scale)) for side in pair.shape[1:])
    planes = [gaussian_blur(resize_plane(plane, (width, height)), 0.7) for plane in pair]
    return _normalise(np.stack(planes))


def _normalise(pair: FloatArray) -> FloatArray:
    """Scale a pair's values to run from 0 to 1."""
    shifted = pair - pair.min()
    shifted /= shifted.max() or 1
    return np.asarray(shifted, np.float32)


def _squared_diff(pair: FloatArray) -> float:
    return float(np.square(pair[0] - pair[1]).sum())
