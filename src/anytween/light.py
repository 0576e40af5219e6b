"""Averaging frames in linear light, as a camera's sensor does while its shutter is open.

A mean of the stored values would be too dark where something bright moves over something dark.
"""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.conversion import convert, is_array_only
from anytween.frame import Frame, PixelFormat, Plane
from anytween.timeline import VideoInfo

Floats = NDArray[np.float32]
Curve = Callable[[Floats], Floats]

DISPLAY_GAMMA = 2.2  # for all that is not HDR or linear
_LINEAR, _PQ, _HLG = 8, 16, 18  # H.273 transfer codes
# The constants of ITU-R BT.2100.
_PQ_M1, _PQ_M2, _PQ_C1, _PQ_C2, _PQ_C3 = 2610 / 16384, 2523 / 32, 107 / 128, 2413 / 128, 2392 / 128
_HLG_A, _HLG_B, _HLG_C = 0.17883277, 0.28466892, 0.55991073


class LightSum:
    """A weighted mean of frames like those of `info`, which are added one at a time."""

    def __init__(self, info: VideoInfo):
        fmt = self._format = info.format
        is_counts = (
            info.measured and fmt.colour == "grey" and fmt.depth > 8
        )  # a scientific camera's
        self._is_linear = is_array_only(fmt) or is_counts or fmt.transfer == _LINEAR
        self._decode, self._encode = _CURVES.get(fmt.transfer, _GAMMA)
        self._last: Frame | None = None  # not summed yet, in case the same one comes again
        self._last_weight = self._weight = 0.0
        self._total: Floats | None = None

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
        colours = mean[:-1] if fmt.alpha else mean
        if fmt.alpha:
            colours /= np.where(mean[-1] > 0, mean[-1], 1)
        if self._is_linear:
            planes = mean if fmt.dtype.kind == "f" else np.rint(mean)
            return Frame(tuple(planes.astype(fmt.dtype)), fmt)
        colours[:] = self._encode(colours)
        full = convert(Frame(tuple(mean), _as_floats(fmt)), replace(fmt, subsampling=(1, 1)))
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
            light = np.array(convert(full, _as_floats(fmt)).planes)
        colours = light[:-1] if fmt.alpha else light
        if not self._is_linear:
            colours[:] = self._decode(colours)
        if fmt.alpha:
            colours *= light[-1]
        light *= self._last_weight
        self._total = light if self._total is None else np.add(self._total, light, self._total)
        self._last, self._last_weight = None, 0.0


def _as_floats(fmt: PixelFormat) -> PixelFormat:
    """Return the RGB or grey format in which white is 1."""
    return PixelFormat("grey" if fmt.colour == "grey" else "rgb", np.dtype("f4"), 32, fmt.alpha)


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


def _raise_signed(x: Floats, power: float) -> Floats:
    """Return `x` to a power, keeping its sign, since video has colours outside RGB's range."""
    return np.asarray(np.copysign(np.abs(x) ** np.float32(power), x), np.float32)


def _decode_pq(x: Floats) -> Floats:
    root = x.clip(0, 1) ** (1 / _PQ_M2)
    return np.asarray(((root - _PQ_C1).clip(0) / (_PQ_C2 - _PQ_C3 * root)) ** (1 / _PQ_M1), "f4")


def _encode_pq(light: Floats) -> Floats:
    root = light**_PQ_M1
    return np.asarray(((_PQ_C1 + _PQ_C2 * root) / (1 + _PQ_C3 * root)) ** _PQ_M2, np.float32)


def _decode_hlg(x: Floats) -> Floats:
    high = (np.exp((x - _HLG_C) / _HLG_A) + _HLG_B) / 12
    return np.where(x <= 0.5, x * np.abs(x) / 3, high)


def _encode_hlg(light: Floats) -> Floats:
    high = _HLG_A * np.log((12 * light).clip(1) - _HLG_B) + _HLG_C
    return np.where(light <= 1 / 12, _raise_signed(3 * light, 0.5), high)


_GAMMA: tuple[Curve, Curve] = (
    lambda x: _raise_signed(x, DISPLAY_GAMMA),
    lambda light: _raise_signed(light, 1 / DISPLAY_GAMMA),
)
_CURVES: dict[int, tuple[Curve, Curve]] = {
    _PQ: (_decode_pq, _encode_pq),
    _HLG: (_decode_hlg, _encode_hlg),
}
