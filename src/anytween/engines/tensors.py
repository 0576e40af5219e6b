"""Frames as the arrays that learned decoders take, and back: (H, W, C), with white at 1."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import SEEK_END
from tempfile import TemporaryFile, gettempdir
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from anytween.conversion import convert
from anytween.errors import ModelError, format_option
from anytween.files import as_output_error
from anytween.frame import Frame, PixelFormat, estimate_range, resize_plane

# Frames as the arrays that learned decoders take, and back: (H, W, C), with white at 1.

Values = NDArray[np.float32]
TINT = 0.005  # the mean difference between channels up to which a colour frame shows only grey
_FLOATS = np.finfo(np.float32)


@dataclass(frozen=True)
class ValueScale:
    """The values that a model takes as 0, and the distance from there to 1, for each channel."""

    low: Sequence[float]
    span: Sequence[float]

    @classmethod
    def read(cls, stored: Mapping[str, Any], channels: int) -> Self:
        low, span = both = np.array([stored["low"], stored["span"]], np.float64)
        least, most = (float(end) for end in (_FLOATS.smallest_subnormal, _FLOATS.max))
        if low.shape != (channels,) or not (abs(both) <= most).all() or span.min() < least:
            raise ValueError("that is no scale")
        return cls(low.tolist(), span.tolist())

    @classmethod
    def of(cls, frames: Sequence[Frame]) -> Self:
        """The range that the frames use."""
        channels = max(map(count_channels, frames))
        values = [frame_to_array(frame, channels) for frame in frames]
        planes = [
            [resize_plane(v[..., n], v.shape[1::-1]) for v in values] for n in range(channels)
        ]
        return cls(*map(list, zip(*map(estimate_range, planes), strict=True)))

    def covering(self, frames: Sequence[Frame]) -> Self:
        """This scale if it suits the frames, which are otherwise in other units, and get theirs."""
        own = self.of(frames)
        ends = self.normalize(np.array([own.low, np.add(own.low, own.span)], np.float32))
        if abs(ends).max() < 2 and (ends[1] - ends[0]).max() > 0.1:
            return self
        return type(self)(
            *(np.resize(part, len(self.low)).tolist() for part in (own.low, own.span))
        )

    def checked(self, frame: Frame) -> Values:
        """The frame's values, unless the model would lose part of it, or it is in other units."""
        channels, given = len(self.low), _whole(frame)
        _refuse_loss(
            frame, _channels(frame, given), channels, f"use {format_option('model', 'default')}"
        )
        if given.shape[2] != channels:
            given = frame_to_array(frame, channels)
        if not (values := _finite(given)).size:
            return given
        # White is the type's largest value, so a picture in needlessly wide integers is black.
        wide = frame.format.dtype.kind != "f" and frame.format.depth > 16
        black = wide and 0 < np.ptp(values) < 1e-4 * max(self.span)
        if black or abs(self.normalize(values)).mean() > 4:
            raise ModelError(
                "these values lie far outside the range that the model learned from;"
                f" give it frames in the same units and type, or use {format_option('model', 'default')}"
            )
        return given

    def normalize(self, values: Values) -> Values:
        """Grey in three channels becomes one, or the reverse, as the model needs."""
        if len(self.low) == 1 < values.shape[-1]:
            values = values.mean(-1, keepdims=True)
        low, span = np.array([self.low, self.span], np.float32)
        return np.asarray((values - low) / span)

    def denormalize(self, values: Values) -> Values:
        return values * np.array(self.span, np.float32) + np.array(self.low, np.float32)


def count_channels(frame: Frame) -> int:
    """How many it takes to hold the picture: one for a grey picture in a colour format."""
    return _channels(frame, _whole(frame))


def frame_to_array(frame: Frame, channels: int) -> Values:
    """Anything transparent is laid over black."""
    if frame.format.dtype == bool:
        frame = Frame.from_array(frame.to_array().astype(np.float32))
    plain = _plain(frame.format, channels)
    return np.asarray(np.divide(convert(frame, plain).to_array(), plain.peak, dtype=np.float32))


def array_to_frame(values: Values, form: PixelFormat) -> Frame:
    if form.dtype == bool:
        made = array_to_frame(values, replace(form, dtype=np.dtype("f4"), depth=32))
        return Frame(tuple(plane > 0.5 for plane in made.planes), form)
    plain = _plain(form, values.shape[2])
    return convert(Frame(tuple(np.moveaxis(values * plain.peak, 2, 0)), plain), form)


def check_channels(frame: Frame, channels: int, way_out: str) -> None:
    """Refuse a frame that a model with that many channels would lose part of."""
    _refuse_loss(frame, count_channels(frame), channels, way_out)


def _refuse_loss(frame: Frame, has: int, channels: int, way_out: str) -> None:
    form = frame.format
    if has != channels and (form.colour == "bands" or (has, channels) != (1, 3)):
        names = {1: "grey", 3: "colour"}
        takes, given = (names.get(n, f"{n}-channel") for n in (channels, has))
        raise ModelError(f"this model takes {takes} frames, not {given}; {way_out}")
    if form.alpha and frame.planes[-1].min() < form.peak:
        raise ModelError(f"this model cannot keep transparency; {way_out}")


def _whole(frame: Frame) -> Values:
    """In as many channels as the frame's format has."""
    own = frame.format.colour in ("grey", "bands")
    return frame_to_array(frame, len(frame.planes) - frame.format.alpha if own else 3)


def _channels(frame: Frame, whole: Values) -> int:
    if frame.format.colour in ("grey", "bands"):
        return int(whole.shape[2])
    values = _finite(whole)
    # Rounding tints video and 8-bit pictures. Other values may use little of their range.
    coarse = frame.format.colour == "yuv" or frame.format.depth == 8
    tinted = values.size and np.ptp(values, 1).mean() > TINT * (1 if coarse else np.ptp(values))
    return 3 if tinted else 1


def _finite(values: Values) -> Values:
    """The pixels that lack no value: (N, C)."""
    return np.asarray(values[np.isfinite(values).all(2)])


def _plain(form: PixelFormat, channels: int) -> PixelFormat:
    """Full-range grey, RGB or bands, in the frame's own units."""
    plain = replace(form, alpha=False, subsampling=(1, 1), full_range=True)
    if form.colour == "bands" or (form.colour, channels) in (("grey", 1), ("rgb", 3)):
        return plain
    return replace(plain, colour="grey" if channels == 1 else "rgb", dtype=np.dtype("f4"), depth=32)


# Frames or latents that finish out of order, put back in order without filling memory.


def reorder(finished: Iterable[tuple[int, Tensor]]) -> Iterator[Tensor]:
    """Frames 0, 1, 2 and so on. Those that come early wait on disk, in a file with no name."""
    waiting: dict[int, int] = {}  # where in the file
    due = 0
    with as_output_error(f"to the temporary folder {gettempdir()}"), TemporaryFile() as shelf:
        for place, tensor in finished:
            if place == due:
                yield tensor
                due += 1
            else:
                waiting[place] = shelf.seek(0, SEEK_END)
                shelf.write(tensor.cpu().numpy().tobytes())
            while due in waiting:
                shelf.seek(waiting.pop(due))
                stored = torch.frombuffer(bytearray(shelf.read(tensor.nbytes)), dtype=tensor.dtype)
                yield stored.view(tensor.shape).to(tensor.device)
                due += 1
