"""Converting between display-referred pictures and OpenEXR's premultiplied linear light.

SDR uses the sRGB curve both ways, so that video comes back from EXR as it was. In HDR, the
reference white of ITU-R BT.2408 becomes 1.
"""

from dataclasses import replace

import numpy as np

from anytween.conversion import HDR_TRANSFERS, convert
from anytween.frame import UNSPECIFIED, Frame, PixelFormat, Plane

LINEAR = 8  # H.273's code for the transfer
_CINEMA = 17  # and for digital cinema's gamma of 2.6
_PQ_WHITE = 203 / 10_000  # of its peak
_HLG_WHITE = 0.26496  # the light at a signal of 75%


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


def apply_srgb_curve(frame: Frame) -> Frame:
    """Return premultiplied linear light as display-referred floats. Nothing is clipped."""
    colours, alpha = (
        (frame.planes[:-1], frame.planes[-1:]) if frame.format.alpha else (frame.planes, ())
    )
    straight = (
        plane / np.where(alpha[0] > 0, alpha[0], 1) if alpha else plane for plane in colours
    )
    curved = (
        np.where(light > 0.0031308, 1.055 * np.abs(light) ** (1 / 2.4) - 0.055, 12.92 * light)
        for light in straight
    )
    return Frame((*curved, *alpha), replace(frame.format, transfer=UNSPECIFIED))


def _undo_curve(signal: Plane, curve: str) -> Plane:
    """Return the light of a signal that runs from 0 to 1, or in SDR a little beyond."""
    if curve == "sRGB":
        return np.where(signal > 0.04045, (np.abs(signal + 0.055) / 1.055) ** 2.4, signal / 12.92)
    if curve == "linear":
        return signal
    signal = signal.clip(0, 1)
    if curve == "PQ":  # SMPTE ST 2084
        root = signal ** (32 / 2523)
        light = ((root - 107 / 128).clip(min=0) / (2413 / 128 - 299 / 16 * root)) ** (8192 / 1305)
        return np.asarray(light / _PQ_WHITE)
    if curve == "HLG":  # ITU-R BT.2100
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal > 0.5, bright, signal**2 / 3) / _HLG_WHITE
    return np.asarray(signal**2.6)
