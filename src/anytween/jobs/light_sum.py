"""Averaging frames in linear light, as a camera's sensor does while its shutter is open.

A mean of the stored values would be too dark where something bright moves over something dark.
"""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from anytween.conversion import convert, is_array_only
from anytween.frame import Frame, PixelFormat, Plane
from anytween.media.linear_light import apply_curve, linearize, to_float_format
from anytween.timeline import VideoInfo


class LightSum:
    """A weighted mean of frames like those of `info`, which are added one at a time."""

    def __init__(self, info: VideoInfo):
        fmt = self._format = info.format
        is_counts = (
            info.measured and fmt.colour == "grey" and fmt.depth > 8
        )  # a scientific camera's
        self._is_linear = is_array_only(fmt) or is_counts
        self._last: Frame | None = None  # not summed yet, in case the same one comes again
        self._last_weight = self._weight = 0.0
        self._total: Plane | None = None

    def add(self, frame: Frame, weight: float) -> None:
        """Add a frame, which was seen for `weight` of the time."""
        if frame is not self._last:
            self._sum_last()
        self._last, self._last_weight = frame, self._last_weight + weight
        self._weight += weight

    def compute_mean(self) -> Frame:
        """Return the mean, in the frames' own format. If all were one frame, it is that frame."""
        if self._total is None and self._last:
            return self._last
        self._sum_last()
        assert self._total is not None
        mean, fmt = self._total / self._weight, self._format
        if self._is_linear:
            planes = mean if fmt.dtype.kind == "f" else np.rint(mean)
            return Frame(tuple(planes.astype(fmt.dtype)), fmt)
        shown = apply_curve(Frame(tuple(mean), to_float_format(fmt)), fmt.transfer)
        full = convert(shown, replace(fmt, subsampling=(1, 1)))
        return Frame(_map_chroma(full, fmt, _shrink), fmt)

    def _sum_last(self) -> None:
        if self._last is None:
            return
        fmt = self._format
        if self._is_linear:
            light = np.array(self._last.planes, np.promote_types(fmt.dtype, np.float32))
        else:
            # Repeating chroma samples now and averaging them later leaves a still picture sharp.
            planes = _map_chroma(self._last, fmt, _enlarge)
            full = Frame(planes, replace(fmt, subsampling=(1, 1)))
            light = np.array(linearize(full).planes)
        light *= self._last_weight
        self._total = light if self._total is None else np.add(self._total, light, self._total)
        self._last, self._last_weight = None, 0.0


def _map_chroma(
    frame: Frame, fmt: PixelFormat, resize: Callable[[Plane, tuple[int, ...], int, int], Plane]
) -> tuple[Plane, ...]:
    """Return the frame's planes, with `resize` applied to those that `fmt` subsamples."""
    if fmt.subsampling == (1, 1):
        return frame.planes
    luma, blue, red, *alpha = frame.planes
    return luma, *(resize(plane, luma.shape, *fmt.subsampling) for plane in (blue, red)), *alpha


def _enlarge(plane: Plane, shape: tuple[int, ...], across: int, down: int) -> Plane:
    large = cv2.resize(plane, None, None, across, down, cv2.INTER_NEAREST)
    return large[: shape[0], : shape[1]]


def _shrink(plane: Plane, shape: tuple[int, ...], across: int, down: int) -> Plane:
    padded = np.pad(plane, [(0, -shape[0] % down), (0, -shape[1] % across)], "edge")
    return cv2.resize(padded, None, None, 1 / across, 1 / down, cv2.INTER_AREA)
