"""Frames as the arrays that learned decoders take, and back: (H, W, C), with white at 1."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from anytween.conversion import convert
from anytween.errors import ModelError
from anytween.frame import Format, Frame

Values = NDArray[np.float32]
TINT = 0.02  # the mean difference between channels up to which a colour frame shows only grey


def channels_of(frame: Frame) -> int:
    """How many it takes to hold the picture: one for a grey picture in a colour format."""
    if frame.format.colour in ("grey", "bands"):
        return len(frame.planes) - frame.format.alpha
    return 3 if np.ptp(values_of(frame, 3), axis=2).mean() > TINT / 4 else 1


def values_of(frame: Frame, channels: int) -> Values:
    """Anything transparent is laid over black."""
    plain = _plain(frame.format, channels)
    return np.divide(convert(frame, plain).to_array(), plain.peak, dtype=np.float32)


def frame_of(values: Values, form: Format) -> Frame:
    plain = _plain(form, values.shape[2])
    return convert(Frame(tuple(np.moveaxis(values * plain.peak, 2, 0)), plain), form)


def check_channels(frame: Frame, channels: int) -> None:
    """Refuse a frame that a model with that many channels would lose part of."""
    form, has = frame.format, channels_of(frame)
    if has != channels and (form.colour == "bands" or (has, channels) != (1, 3)):
        names = {1: "grey", 3: "colour"}
        takes, given = (names.get(n, f"{n}-channel") for n in (channels, has))
        raise ModelError(f"this model takes {takes} frames, not {given}; use --model default")
    if form.alpha and frame.planes[-1].min() < form.peak:
        raise ModelError("this model cannot keep transparency; use --model default")


def _plain(form: Format, channels: int) -> Format:
    """Full-range grey, RGB or bands, in the frame's own units."""
    colour = "bands" if form.colour == "bands" else "grey" if channels == 1 else "rgb"
    plain = replace(form, colour=colour, alpha=False, subsampling=(1, 1), full_range=True)
    return plain if colour == form.colour else replace(plain, dtype=np.dtype("f4"), depth=32)
