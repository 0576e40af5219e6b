"""Converting frames to normalised float arrays for a network and back, and reordering results.

An array is float32 (H, W, C), with black at 0 and white at 1; floating-point footage keeps its own
units. `ValueScale` then maps it to the range that one model was trained on. `reorder` puts the
tensors that an engine finishes out of order back in sequence.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import SEEK_END
from tempfile import TemporaryFile, gettempdir
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from anytween.conversion import convert
from anytween.engines.arrays import Array, make_like
from anytween.errors import ModelError, format_option
from anytween.files import as_output_error
from anytween.frame import Frame, PixelFormat, estimate_range, resize_plane

FloatArray = NDArray[np.float32]
MAX_GREY_TINT_FRACTION = 0.005  # colour is grey if its channels differ by no more, on average
MAX_INTEGER_SPAN = 4  # integers become 0 to 1, which is next to black in a range wider than this
_FLOAT32 = np.finfo(np.float32)


@dataclass(frozen=True)
class ValueScale:
    """A model's normalisation for each channel: it sees `(value - low) / span`."""

    low: Sequence[float]
    span: Sequence[float]

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], channels: int) -> Self:
        """Read the "scale" of a config.json. Raise ValueError unless it is usable in float32."""
        low, span = both = np.array([stored["low"], stored["span"]], np.float64)
        representable = (abs(both) <= float(_FLOAT32.max)).all()
        positive = span.min() >= float(_FLOAT32.smallest_subnormal)
        if low.shape != (channels,) or not representable or not positive:
            raise ValueError("the scale needs a finite low and a positive span for each channel")
        return cls(low.tolist(), span.tolist())

    @classmethod
    def from_frames(cls, frames: Sequence[Frame]) -> Self:
        """Return the scale that maps the range of values in `frames` to 0 to 1."""
        channels = max(_count_channels(frame, _to_full_array(frame)) for frame in frames)
        arrays = [frame_to_array(frame, channels) for frame in frames]
        ranges = []
        for channel in range(channels):
            planes = [resize_plane(array[..., channel], array.shape[1::-1]) for array in arrays]
            ranges.append(estimate_range(planes))
        return cls([low for low, _ in ranges], [span for _, span in ranges])

    def adapt_to(self, frames: Sequence[Frame]) -> Self:
        """Return this scale if it suits `frames`, or a new one if they are in other units."""
        own = self.from_frames(frames)
        ends = self.normalize(np.array([own.low, np.add(own.low, own.span)], np.float32))
        if abs(ends).max() < 2 and (ends[1] - ends[0]).max() > 0.1:
            return self
        low, span = (np.resize(values, len(self.low)).tolist() for values in (own.low, own.span))
        return replace(self, low=low, span=span)

    def check_frame(self, frame: Frame) -> FloatArray:
        """Return a frame as an array with the model's channels, not yet normalised.

        Raises ModelError if the model would lose colour or alpha, or if the values are in other
        units than those that it was trained on.
        """
        channels, advice = len(self.low), f"use {format_option('model', 'default')}"
        array = check_channels(frame, channels, advice)
        if frame.format.dtype.kind != "f" and min(self.span) > MAX_INTEGER_SPAN:
            raise ModelError(
                "this model learned from floating-point measurements, and integers have no unit;"
                f" give it floats in the same unit, or {advice}"
            )
        if array.shape[2] != channels:
            array = frame_to_array(frame, channels)
        pixels = _select_finite_pixels(array)
        if not pixels.size:
            return array
        # White is the type's largest value, so a picture in needlessly wide integers is black.
        is_wide = frame.format.dtype.kind != "f" and frame.format.depth > 16
        is_black = is_wide and 0 < np.ptp(pixels) < 1e-4 * max(self.span)
        if is_black or abs(self.normalize(pixels)).mean() > 4:
            raise ModelError(
                "these values lie far outside the range that the model learned from;"
                f" give it frames in the same units and type, or {advice}"
            )
        return array

    def normalize(self, array: FloatArray) -> FloatArray:
        """Map (..., C) to the model's range, averaging or repeating grey to match its channels."""
        if len(self.low) == 1 and array.shape[-1] > 1:
            array = array.mean(-1, keepdims=True)
        low, span = np.array([self.low, self.span], np.float32)
        return np.asarray((array - low) / span)

    def denormalize(self, array: FloatArray) -> FloatArray:
        """Map (..., C) from the model's range back to the footage's."""
        return array * np.array(self.span, np.float32) + np.array(self.low, np.float32)


def frame_to_array(frame: Frame, channels: int) -> FloatArray:
    """Convert a frame to (H, W, channels). Anything transparent is composited over black."""
    if frame.format.dtype == bool:
        frame = Frame.from_array(frame.to_array().astype(np.float32))
    fmt = _choose_array_format(frame.format, channels)
    return np.asarray(np.divide(convert(frame, fmt).to_array(), fmt.peak, dtype=np.float32))


def array_to_frame(array: FloatArray, pixel_format: PixelFormat) -> Frame:
    """Convert an (H, W, C) array to a frame in `pixel_format`. Masks are thresholded at 0.5."""
    if pixel_format.dtype == bool:
        frame = array_to_frame(array, replace(pixel_format, dtype=np.dtype("f4"), depth=32))
        return Frame(tuple(plane > 0.5 for plane in frame.planes), pixel_format)
    fmt = _choose_array_format(pixel_format, array.shape[2])
    return convert(Frame(tuple(np.moveaxis(array * fmt.peak, 2, 0)), fmt), pixel_format)


def check_channels(frame: Frame, channels: int, advice: str) -> FloatArray:
    """Raise ModelError, ending in `advice`, if a model with `channels` would lose part of a frame.

    Returns the frame as an array with all of its own channels, except alpha.
    """
    array = _to_full_array(frame)
    fmt, needed = frame.format, _count_channels(frame, array)
    if needed != channels and (fmt.colour == "bands" or (needed, channels) != (1, 3)):
        names = {1: "grey", 3: "colour"}
        takes, given = (names.get(count, f"{count}-channel") for count in (channels, needed))
        raise ModelError(f"this model takes {takes} frames, not {given}; {advice}")
    if fmt.alpha and frame.planes[-1].min() < fmt.peak:
        raise ModelError(f"this model cannot keep transparency; {advice}")
    return array


def reorder(finished: Iterable[tuple[int, Array]], wait: bool = False) -> Iterator[Array]:
    """Yield tensors of one shape in the order 0, 1, 2..., given (index, tensor) in any order.

    Those that come early wait in an unnamed temporary file, so memory does not grow with length.
    With `wait` they all do, and none is yielded until the last has come.
    """
    offsets: dict[int, int] = {}  # in the file, of each tensor that is waiting
    next_index, dtype = 0, np.dtype(np.float32)
    with as_output_error(f"to the temporary folder {gettempdir()}"), TemporaryFile() as file:

        def read_ready(like: Array) -> Iterator[Array]:
            nonlocal next_index
            while next_index in offsets:
                file.seek(offsets.pop(next_index))
                stored = np.frombuffer(bytearray(file.read(like.nbytes)), dtype)
                yield make_like(stored.reshape(like.shape), like)
                next_index += 1

        tensor = None
        for index, tensor in finished:
            if index == next_index and not wait:
                yield tensor
                next_index += 1
            else:
                offsets[index] = file.seek(0, SEEK_END)
                array = tensor if isinstance(tensor, np.ndarray) else tensor.cpu().numpy()
                dtype = array.dtype
                file.write(array.tobytes())
            if not wait:
                yield from read_ready(tensor)
        yield from read_ready(tensor)


def _to_full_array(frame: Frame) -> FloatArray:
    """Convert a frame to an array with all the channels of its pixel format, except alpha."""
    is_colour = frame.format.colour not in ("grey", "bands")
    return frame_to_array(frame, 3 if is_colour else len(frame.planes) - frame.format.alpha)


def _count_channels(frame: Frame, full_array: FloatArray) -> int:
    """Return how many channels the content needs: 1 for a grey image in a colour format."""
    if frame.format.colour in ("grey", "bands"):
        return int(full_array.shape[2])
    pixels = _select_finite_pixels(full_array)
    if not pixels.size:
        return 1
    # Rounding tints video and 8-bit pictures. Other values may use little of their range.
    value_range = 1 if frame.format.colour == "yuv" or frame.format.depth == 8 else np.ptp(pixels)
    return 3 if np.ptp(pixels, 1).mean() > MAX_GREY_TINT_FRACTION * value_range else 1


def _select_finite_pixels(array: FloatArray) -> FloatArray:
    """Return the (N, C) pixels of an (H, W, C) array that are finite in every channel."""
    return np.asarray(array[np.isfinite(array).all(2)])


def _choose_array_format(pixel_format: PixelFormat, channels: int) -> PixelFormat:
    """Return the full-range, opaque grey, RGB or bands format that matches an array's layout."""
    fmt = replace(pixel_format, alpha=False, subsampling=(1, 1), full_range=True)
    if fmt.colour == "bands" or (fmt.colour, channels) in (("grey", 1), ("rgb", 3)):
        return fmt
    return replace(fmt, colour="grey" if channels == 1 else "rgb", dtype=np.dtype("f4"), depth=32)
