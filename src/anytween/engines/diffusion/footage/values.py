"""Bringing floating-point frames into a range in which they can be mixed, and back.

A *fill value*, such as -9999 or 9.97e36, marks missing data, and is treated as NaN is. Other values
that would overflow or vanish when squared are scaled by a power of two, which loses nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anytween.frame import Frame
from anytween.nodata import keep_extremes, recognise_fills

MAX_EXPONENT = 20  # values within this power of two of 1 are left as they are


class WorkingRange:
    """The fill value and the scale of each colour plane of some frames."""

    def __init__(self, frames: Sequence[Frame]):
        self._planes: dict[int, tuple[float | None, int]] = {}  # a fill value, and the exponent
        fmt = frames[0].format
        for number in range(len(frames[0].planes) - fmt.alpha if fmt.dtype.kind == "f" else 0):
            planes = [frame.planes[number] for frame in frames]
            fill = next(iter(recognise_fills([keep_extremes([p]) for p in planes])), None)
            top = max(
                float(np.max(abs(p), where=np.isfinite(p) & (p != fill), initial=0)) for p in planes
            )
            exponent = math.frexp(top)[1]
            if fill is not None or abs(exponent) > MAX_EXPONENT:
                self._planes[number] = fill, exponent

    def enter(self, frame: Frame) -> Frame:
        """Return the frame scaled, and with NaN for its fill values."""
        planes = list(frame.planes)
        for number, (fill, exponent) in self._planes.items():
            plane = planes[number]
            planes[number] = np.ldexp(np.where(plane == fill, np.nan, plane), -exponent)
        return replace(frame, planes=tuple(planes)) if self._planes else frame

    def leave(self, frame: Frame, end: Frame) -> Frame:
        """Undo `enter`. What is missing is marked as it is in `end`, a frame beside the gap."""
        planes = list(frame.planes)
        for number, (_, exponent) in self._planes.items():
            plane, limit = planes[number], np.finfo(frame.format.dtype).max
            with np.errstate(over="ignore"):
                scaled = np.ldexp(plane, exponent).clip(-limit, limit)
            planes[number] = np.where(np.isnan(plane), end.planes[number], scaled)
        return replace(frame, planes=tuple(planes))
