"""Converting between display-referred pictures and premultiplied linear light, as OpenEXR has it.

SDR uses the sRGB curve both ways, so that video comes back from EXR as it was. In HDR, the
reference white of ITU-R BT.2408 becomes 1.
"""

from dataclasses import replace

import cv2
import numpy as np

from anytween.conversion import HDR_TRANSFERS, convert
from anytween.frame import UNSPECIFIED, Frame, PixelFormat, Plane

LINEAR = 8  # H.273's code for the transfer
_CINEMA = 17  # and for digital cinema's gamma of 2.6
_PQ_WHITE = 203 / 10_000  # of its peak
_HLG_WHITE = 0.26496  # the light at a signal of 75%
# The constants of ITU-R BT.2100.
_PQ_M1, _PQ_M2, _PQ_C1, _PQ_C2, _PQ_C3 = 2610 / 16384, 2523 / 32, 107 / 128, 2413 / 128, 2392 / 128
_HLG_A, _HLG_B, _HLG_C = 0.17883277, 0.28466892, 0.55991073


def is_linear_light(fmt: PixelFormat) -> bool:
    """Return whether samples are floats of linear light, as an EXR's are."""
    return fmt.dtype.kind == "f" and fmt.transfer == LINEAR


def to_float_format(fmt: PixelFormat) -> PixelFormat:
    """Return 32-bit floats of RGB or grey, with the same alpha, primaries and transfer."""
    colour = "rgb" if fmt.colour == "yuv" else fmt.colour
    floats = PixelFormat(colour, np.dtype(np.float32), 32, fmt.alpha)
    return replace(floats, primaries=fmt.primaries, transfer=fmt.transfer)


def name_curve(fmt: PixelFormat) -> str:
    """Return the name of the curve that `linearize` undoes."""
    return (HDR_TRANSFERS | {_CINEMA: "gamma 2.6", LINEAR: "linear"}).get(fmt.transfer, "sRGB")


def linearize(frame: Frame) -> Frame:
    """Return a display-referred frame as premultiplied linear light."""
    fmt = to_float_format(frame.format)
    planes = convert(frame, fmt).planes
    colours, alpha = (planes[:-1], planes[-1:]) if fmt.alpha else (planes, ())
    light = (_undo_curve(plane, name_curve(fmt)) for plane in colours)
    premultiplied = (plane * alpha[0] if alpha else plane for plane in light)
    return Frame((*premultiplied, *alpha), replace(fmt, transfer=LINEAR))


def apply_curve(frame: Frame, transfer: int = UNSPECIFIED) -> Frame:
    """Return premultiplied linear light as display-referred floats, by default with sRGB's curve.

    This undoes `linearize`. Nothing is clipped.
    """
    fmt = replace(frame.format, transfer=transfer)
    colours, alpha = (
        (frame.planes[:-1], frame.planes[-1:]) if frame.format.alpha else (frame.planes, ())
    )
    straight = (
        plane / np.where(alpha[0] > 0, alpha[0], 1) if alpha else plane for plane in colours
    )
    return Frame((*(_apply_curve(light, name_curve(fmt)) for light in straight), *alpha), fmt)


def _apply_curve(light: Plane, curve: str) -> Plane:
    """Return the signal for some light: the inverse of `_undo_curve`."""
    if curve == "sRGB":
        signal = 1.055 * _power(light, 1 / 2.4) - 0.055
        return np.multiply(light, 12.92, out=signal, where=~(light > 0.0031308))
    if curve == "PQ":
        root = (light * _PQ_WHITE) ** _PQ_M1
        return np.asarray(((_PQ_C1 + _PQ_C2 * root) / (1 + _PQ_C3 * root)) ** _PQ_M2)
    if curve == "HLG":
        scaled = 12 * _HLG_WHITE * light
        bright = _HLG_A * np.log(scaled.clip(min=1) - _HLG_B) + _HLG_C
        return np.where(scaled > 1, bright, np.sqrt(scaled) / 2)
    return light if curve == "linear" else np.asarray(light ** (1 / 2.6))


def _undo_curve(signal: Plane, curve: str) -> Plane:
    """Return the light of a signal that runs from 0 to 1, or in SDR a little beyond."""
    if curve == "sRGB":
        light = _power((signal + 0.055) / 1.055, 2.4)
        return np.multiply(signal, 1 / 12.92, out=light, where=~(signal > 0.04045))
    if curve == "linear":
        return signal
    signal = signal.clip(0, 1)
    if curve == "PQ":
        root = signal ** (1 / _PQ_M2)
        light = ((root - _PQ_C1).clip(min=0) / (_PQ_C2 - _PQ_C3 * root)) ** (1 / _PQ_M1)
        return np.asarray(light / _PQ_WHITE)
    if curve == "HLG":
        bright = (np.exp((signal - _HLG_C) / _HLG_A) + _HLG_B) / 12
        return np.where(signal > 0.5, bright, signal**2 / 3) / _HLG_WHITE
    return np.asarray(signal**2.6)


def _power(plane: Plane, exponent: float) -> Plane:
    """Raise positive values to a power. Without AVX-512, NumPy takes four times as long."""
    return cv2.pow(plane.astype(np.float32, copy=False), exponent)
