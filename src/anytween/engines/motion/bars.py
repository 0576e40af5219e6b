"""Black bars, as in letterboxed video: finding the picture between them, to work on it alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from anytween.frame import Frame, Plane

MAX_BLACK = 0.08  # of white; limited range has its black at 0.06
BLACK_TOLERANCE = 0.02  # of white, for a codec's noise
MAX_LIT_SHARE = 0.05  # of a bar, as by a subtitle
MIN_PICTURE_PIXELS = 16
EDGE_PIXELS = 4  # by which two bars may differ, and over which scaling may have blurred their edges


@dataclass(frozen=True)
class Crop:
    """The pixels to take off each side of a frame. They are multiples of its subsampling."""

    left: int
    right: int
    top: int
    bottom: int

    @classmethod
    def detect(cls, frames: Sequence[Frame]) -> Self | None:
        """Return the crop that removes every frame's bars, or None if none has any."""
        across, down = frames[0].format.subsampling
        bars = np.max([_measure_bars(frame) for frame in frames], axis=0)
        steps = across, across, down, down
        sides = [math.ceil(bar / step) * step for bar, step in zip(bars, steps, strict=True)]
        return cls(*sides) if any(sides) else None

    def apply(self, frame: Frame) -> Frame:
        """Return the picture between the bars."""
        return replace(frame, planes=tuple(self._view(plane, frame) for plane in frame.planes))

    def paste(self, picture: Frame, frame: Frame) -> Frame:
        """Return `picture` with the part of `frame` around it that `apply` would take off."""
        planes = tuple(plane.copy() for plane in frame.planes)
        for plane, inner in zip(planes, picture.planes, strict=True):
            self._view(plane, frame)[:] = inner
        return replace(picture, planes=planes)

    def _view(self, plane: Plane, frame: Frame) -> Plane:
        across, down = (1, 1) if plane.shape[::-1] == frame.size else frame.format.subsampling
        height, width = plane.shape
        rows = slice(self.top // down, height - self.bottom // down)
        return plane[rows, self.left // across : width - self.right // across]


def _measure_bars(frame: Frame) -> tuple[int, ...]:
    """Return the pixels of bar at a frame's left, right, top and bottom."""
    grey = frame.to_grey(frame.size)
    if abs(grey[0, 0]) > MAX_BLACK:
        return 0, 0, 0, 0
    is_lit = np.abs(grey - grey[0, 0]) > BLACK_TOLERANCE
    return *_measure_pair(is_lit.mean(0)), *_measure_pair(is_lit.mean(1))


def _measure_pair(lit: NDArray[np.float64]) -> tuple[int, int]:
    """Return the lines of bar at both ends, given the share of each line that is not black.

    Bars are equally wide, and end in a straight edge. The dark around a moon or a flame does not.
    """
    is_picture = lit > 0.5
    first, last = int(is_picture.argmax()), int(is_picture[::-1].argmax())
    if abs(first - last) > EDGE_PIXELS or len(lit) - first - last < MIN_PICTURE_PIXELS:
        return 0, 0
    for lines, bar in (lit, first), (lit[::-1], last):
        clear = lines[: max(1, bar - EDGE_PIXELS)]
        if bar and (clear.mean() > MAX_LIT_SHARE or clear[-1] > 0.25):
            return 0, 0
    return first, last
