"""Telling motion from a switch, in which one picture replaces another, as a typed letter does.

Motion can be interpolated, but a blend across a switch shows a ghost. Thumbnails cannot tell a new
letter from a moving pointer, so the regions that change are cut out of the frames themselves. A
change is motion if optical flow, or one object sliding over a still background, turns each region
into its counterpart.

A *pair* is one plane of both frames, as (2, H, W). An *error* is the share of a pair's squared
difference that a model of motion leaves unexplained: 0 if it fits, and 1 if it does not help.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.analysis import thumbnail
from anytween.analysis.thumbnail import MIN_SIDE_PIXELS, FloatArray, gaussian_blur, warp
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
GRAPHICS_FAINT_RATIO = 0.4  # graphics have a lower `faint_ratio`, and camera footage a higher
PLAIN_SHARE = 0.01  # of a region's range: how far most of a plain background is from one tone
BUSY_SHARE = 0.6  # of the picture: if more changes, there is no still background
FADE_CORRELATION = 0.6  # of one change with the next
LIGHTING_SHARE = 0.8  # of the picture: if this much gets brighter, or darker, the light has changed

# The largest error that still counts as motion.
FOOTAGE_ERROR = 0.7  # camera footage reaches 0.57 over four frames
GRAPHICS_ERROR = 0.22  # flow bends one large digit into the next as closely as 0.25
BENDING_ERROR = 0.5  # graphics that change shape, as a limb does, but keep their amount of ink...
INK_SHARE = 0.08  # ...to within this share of the change
SLIDING_ERROR = 0.1  # one digit fits over the next as closely as 0.13


@dataclass(frozen=True, eq=False)
class FrameChange:
    """Classifies the change between two full-size frames. Each answer is computed on demand."""

    start: Frame
    end: Frame

    @cached_property
    def is_motion(self) -> bool:
        """Whether things in the picture moved, and did not just appear, vanish or get replaced."""
        if not self.regions:
            return False
        moved = [_has_moved(region, self.is_graphics) for region in self.regions]
        if np.average(moved, weights=[_squared_diff(region) for region in self.regions]) >= 0.5:
            return True
        # An object that moves further than the margin leaves one region and enters another.
        return len(self.regions) > 1 and _sliding_error(self._pair) < SLIDING_ERROR

    @cached_property
    def is_switch(self) -> bool:
        """Whether something changes, and it is neither motion nor the lighting."""
        return bool(self.regions) and not self._is_lighting_change and not self.is_motion

    @cached_property
    def is_graphics(self) -> bool:
        """Whether pixels change either fully or not at all, as in text and drawings."""
        return faint_ratio(np.abs(self._diff)) < GRAPHICS_FAINT_RATIO

    def is_fade_after(self, earlier: "FrameChange") -> bool:
        """Return whether the same pixels change in the same direction as they did in `earlier`."""
        if earlier._pair.shape != self._pair.shape:
            return False
        return thumbnail.cosine_similarity(earlier._diff, self._diff) > FADE_CORRELATION

    @cached_property
    def regions(self) -> list[FloatArray]:
        """A cropped pair for each separate part of the picture that changes, largest first."""
        margin = max(MIN_SIDE_PIXELS // 2, round(MARGIN_SHARE * max(self._pair.shape)))
        mask = _dilate(_change_mask(self._pair), margin)
        boxes = np.asarray(cv2.connectedComponentsWithStats(mask)[2])[1:]  # 0 is the background
        largest = boxes[np.argsort(-boxes[:, cv2.CC_STAT_AREA])[:MAX_REGIONS]]
        return [self._pair[:, y : y + height, x : x + width] for x, y, width, height, _ in largest]

    @cached_property
    def _pair(self) -> FloatArray:
        """The frames' brightness, or a colour plane if that changes more, scaled from 0 to 1."""
        frames, fmt = (self.start, self.end), self.start.format

        def extract(plane: int | None, max_pixels: int) -> FloatArray:
            """Return the pair of one plane, or of the brightness if `plane` is None."""
            size = self.start.size_within(max_pixels)
            if plane is None:
                return np.stack([frame.brightness(size) for frame in frames])
            return np.stack([resize_plane(f.planes[plane], size) / fmt.peak for f in frames])

        def score(plane: int | None) -> float:
            weight = BRIGHTNESS_WEIGHT if plane is None else 1
            return _squared_diff(extract(plane, MAX_REGION_PIXELS)) * weight

        has_colour = fmt.colour in ("rgb", "yuv") and not fmt.alpha
        plane = max((None, 0, 1, 2), key=score) if has_colour else None
        return _normalise(extract(plane, MAX_FRAME_PIXELS))

    @property
    def _diff(self) -> FloatArray:
        return np.asarray(self._pair[1] - self._pair[0], np.float32)

    @property
    def _is_lighting_change(self) -> bool:
        """Whether nearly the whole picture gets brighter, or nearly all of it darker."""
        diff = self._diff
        threshold = FAINT_SHARE * np.abs(diff).max()
        return bool(max((diff > threshold).mean(), (diff < -threshold).mean()) > LIGHTING_SHARE)


def faint_ratio(abs_diff: FloatArray) -> float:
    """Return the ratio of pixels that change faintly, away from any strong change, to strong ones.

    It is low for graphics, high for camera footage, and infinite where nearly everything changes,
    as in a fast pan. `abs_diff` is (H, W).
    """
    change = cv2.blur(abs_diff, (3, 3))
    changed = change > FAINT_SHARE * change.max()
    if changed.mean() > BUSY_SHARE:
        return np.inf
    strong = (change > STRONG_SHARE * change.max()).astype(np.uint8)
    faint = changed & (_dilate(strong, 3) == 0)
    return int(faint.sum()) / max(1, int(strong.sum()))


def _has_moved(region: FloatArray, is_graphics: bool) -> bool:
    """Return whether optical flow or a sliding object explains the change in a cropped pair."""
    diff = region[0] - region[1]
    keeps_ink = abs(diff.sum()) < INK_SHARE * np.abs(diff).sum()
    graphics_error = BENDING_ERROR if keeps_ink else GRAPHICS_ERROR
    if _flow_error(region) < (graphics_error if is_graphics else FOOTAGE_ERROR):
        return True
    # On a plain background, a caret that slides must not excuse the letter that it leaves behind.
    is_plain = np.median(np.abs(region - np.median(region))) < PLAIN_SHARE * np.ptp(region)
    if is_plain and region[0].size < MAX_REGION_PIXELS and not keeps_ink:
        return False
    return _sliding_error(region) < SLIDING_ERROR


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


def _change_mask(pair: FloatArray) -> NDArray[np.uint8]:
    """Return an (H, W) mask of the pixels that change strongly."""
    change = cv2.blur(np.abs(pair[0] - pair[1]), (3, 3))
    return np.asarray(change > STRONG_SHARE * change.max(), np.uint8)


def _dilate(mask: NDArray[np.uint8], radius: int) -> NDArray[np.uint8]:
    return np.asarray(cv2.dilate(mask, np.ones((2 * radius + 1,) * 2, np.uint8)), np.uint8)


def _shrink(pair: FloatArray) -> FloatArray:
    """Resize a pair so that it can be matched quickly, and blur it a little against aliasing."""
    scale = min(1.0, (MAX_REGION_PIXELS / pair[0].size) ** 0.5)
    height, width = (max(MIN_SIDE_PIXELS, round(side * scale)) for side in pair.shape[1:])
    planes = [cv2.GaussianBlur(resize_plane(plane, (width, height)), (0, 0), 0.7) for plane in pair]
    return _normalise(np.stack(planes))


def _normalise(pair: FloatArray) -> FloatArray:
    """Scale a pair's values to run from 0 to 1."""
    return np.asarray((pair - pair.min()) / (np.ptp(pair) or 1), np.float32)


def _squared_diff(pair: FloatArray) -> float:
    return float(np.square(pair[0] - pair[1]).sum())
