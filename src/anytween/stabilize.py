"""Tracking a camera's motion, and warping frames to take it out or put it back.

A *pose* is a 3x3 matrix that takes a point of the scene to its place in a frame. Both are measured
in fractions of the frame's width and height, so one pose serves planes of any size.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.frame import Frame, Plane, estimate_range

Pose = NDArray[np.floating[Any]]

TRACKING_AREA_PIXELS = 480 * 270
MAX_CORNERS, MIN_CORNERS = 300, 12
INLIER_PIXELS = 0.7  # how far a corner may stray from the camera's motion, at the tracking size
KEYFRAME_SHARE = 0.3  # a frame with fewer of the keyframe's corners in place becomes the keyframe


class CameraTracker:
    """Finds the pose of each frame of a shot, in which the first frame is the scene.

    Corners are matched with a keyframe rather than the frame before. So errors do not add up, and
    whatever moves within the scene soon disagrees with the camera and is left out.
    """

    def __init__(self, first: Frame, still: Plane | None = None):
        """`still` is true where the scene is known not to move, if that is known.

        With it, the first frame stays the keyframe, and the pose stays put while that is lost.
        """
        self.size = first.size_within_area(TRACKING_AREA_PIXELS)
        self._low, self._span = estimate_range([first.to_grey(self.size)])
        self._still = None if still is None else cv2.resize(still.astype(np.uint8), self.size)
        self.pose: Pose = np.eye(3)
        self._set_keyframe(self._to_bytes(first))

    def track(self, frame: Frame) -> Pose:
        """Return the next frame's pose. Where nothing can be tracked, it is the last one."""
        picture, inliers = self._to_bytes(frame), 0
        enough = max(MIN_CORNERS, KEYFRAME_SHARE * len(self._corners))
        if len(self._corners) >= MIN_CORNERS:
            guess = self.pose @ np.linalg.inv(self._key_pose)
            steadied = warp_plane(picture, guess)
            moved, found, mismatch = cv2.calcOpticalFlowPyrLK(
                self._keyframe, steadied, self._corners, self._corners.copy(), winSize=(15, 15)
            )
            fit, inliers = _fit_similarity(
                self._corners[found > 0], moved[found > 0], mismatch[found > 0]
            )
            if inliers >= (MIN_CORNERS if self._still is None else enough):
                to_pixels = _get_pixel_matrix(self.size)
                rest = np.linalg.inv(to_pixels) @ fit @ to_pixels
                self.pose = guess @ rest @ self._key_pose
        if inliers < enough and self._still is None:
            self._set_keyframe(picture)
        return self.pose

    def _set_keyframe(self, picture: Plane) -> None:
        spacing = max(self.size) / 40
        corners = cv2.goodFeaturesToTrack(picture, MAX_CORNERS, 0.005, spacing, mask=self._still)
        self._corners = np.empty((0, 1, 2), np.float32) if corners is None else corners
        self._keyframe, self._key_pose = picture, self.pose

    def _to_bytes(self, frame: Frame) -> Plane:
        return to_bytes(frame.to_grey(self.size), self._low, self._span)


def _fit_similarity(
    points: Plane, moved: Plane, mismatch: Plane
) -> tuple[NDArray[np.float64], int]:
    """Return the shift, turn and zoom that most points agree on, and how many do.

    It is reweighted least squares. RANSAC would leap between groups of points from frame to frame,
    and so invent shake. A point counts for less if its patch has changed, as its `mismatch` shows.
    """
    if len(points) < MIN_CORNERS:
        return np.eye(3), 0
    old, new = (each.astype(np.float64) @ [1, 1j] for each in (points, moved))
    design = np.column_stack([old, np.ones_like(old)])
    trust = 1 / (1 + (mismatch / (2 * np.quantile(mismatch, 0.2) + 0.5)) ** 4)
    apart = abs((new - old)[:, None] - (new - old))
    errors = apart[(1 / (1 + (apart / INLIER_PIXELS) ** 2) @ trust).argmax()]  # from the commonest
    for scale in INLIER_PIXELS * np.array([1, 1.5, 1.5, 1.5, 1, 1, 1, 1]):
        weights = trust / (1 + (errors / scale) ** 2)
        turn, shift = np.linalg.lstsq(design * weights[:, None], new * weights)[0]
        errors = abs(new - turn * old - shift)
    matrix = [[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag], [0, 0, 1]]
    return np.array(matrix), int((errors < INLIER_PIXELS).sum())


def to_bytes(grey: Plane, low: float, span: float) -> Plane:
    """Map the values from `low` to `low + span` onto 8 bits, which OpenCV's trackers need."""
    return np.asarray(np.rint((grey - low) * (255 / span)).clip(0, 255), np.uint8)


def to_pixel_affine(pose: Pose, size: Sequence[int]) -> NDArray[np.float64]:
    """Return a pose as OpenCV's 2x3 matrix between the pixels of two planes of this size."""
    to_pixels = _get_pixel_matrix(size)
    return np.asarray(to_pixels @ pose @ np.linalg.inv(to_pixels))[:2]


def warp_plane(plane: NDArray[Any], pose: Pose, interpolation: int = cv2.INTER_LINEAR) -> Plane:
    """Return the scene as a plane at `pose` shows it. Its edge goes on where it shows nothing."""
    size, flags = plane.shape[1::-1], interpolation | cv2.WARP_INVERSE_MAP
    matrix = to_pixel_affine(pose, size)
    return cv2.warpAffine(plane, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def measure_shift(pose: Pose) -> float:
    """Return how far a pose moves the frame's corners at most, as a fraction of its sides."""
    corners = np.array([[0, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]])
    return float(abs(pose @ corners - corners).max())


def _get_pixel_matrix(size: Sequence[int]) -> NDArray[np.float64]:
    """Return the matrix from fractions of a plane's sides to the indices of its pixels."""
    return np.array([[size[0], 0, -0.5], [0, size[1], -0.5], [0, 0, 1]])
