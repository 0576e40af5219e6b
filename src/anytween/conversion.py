"""Changing a frame's size, depth and colour model."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from itertools import chain, repeat
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.errors import InputError, OptionError, format_option
from anytween.frame import RGB_TO_LUMA, UNSPECIFIED, Frame, PixelFormat, Plane
from anytween.limits import FRAME_LIMIT, frame_fits

# Red's and blue's share of luma, by H.273 matrix. Others are read as BT.601, as FFmpeg does.
_SHARES = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087)}
_SHARES |= dict.fromkeys((9, 10), (0.2627, 0.0593))
BT709, BT601, _YCGCO = 1, 6, 8
_HOT = 10_000  # one sample in this many may be a hot or a dead pixel
HDR_TRANSFERS = {16: "PQ", 18: "HLG"}
# A width and a height, or what works them out from a frame's own.
Size = tuple[int, int] | Callable[[tuple[int, int]], tuple[int, int]]


def is_measured(form: PixelFormat) -> bool:
    """Whether the values are quantities, with no level that means white."""
    return form.colour == "bands" or not (
        form.dtype.kind == "f" or form.dtype in (np.uint8, np.uint16)
    )


def is_numbers(form: PixelFormat) -> bool:
    """Whether the samples are more than 8 to 16-bit levels, so that only arrays hold them."""
    return form.dtype.kind == "f" or is_measured(form)


def default_matrix(size: tuple[int, int]) -> int:
    """The matrix that players assume for untagged YUV that is stored at this size."""
    width, height = size
    return BT709 if width >= 1280 or height > 576 else BT601


def assume_matrix(form: PixelFormat, size: tuple[int, int]) -> PixelFormat:
    """Tag untagged HD video as BT.709. Whatever stays untagged is BT.601, at any later size."""
    if form.colour == "yuv" and form.matrix == UNSPECIFIED and default_matrix(size) == BT709:
        return replace(form, matrix=BT709)
    return form


def is_default_matrix(form: PixelFormat, size: tuple[int, int]) -> bool:
    """Whether players would read frames of this size rightly without a matrix tag."""
    matrix = BT601 if form.matrix in (UNSPECIFIED, 5) else form.matrix  # 5 is PAL's BT.601
    return form.colour != "yuv" or matrix == default_matrix(size)


def convert(frame: Frame, format: PixelFormat, size: Size | None = None) -> Frame:
    """The same picture in another format and size.

    White stays white (1.0 in floats), while measured values stay as they are. A picture that loses
    its alpha is laid over black. Primaries and transfer are relabelled, not mapped.
    """
    old, size = frame.format, size(frame.size) if callable(size) else size or frame.size
    if old == format and size == frame.size and frame.planes[0].dtype == format.dtype:
        return frame
    if old.colour != format.colour and "bands" in (old.colour, format.colour):
        raise InputError(f"{old.colour} frames cannot be turned into {format.colour} ones")
    colours = frame.planes[:-1] if old.alpha else frame.planes
    matrix = _matrix(old, format, len(colours))
    if old.alpha and not format.alpha:
        colours = _over_black(frame)
    if np.allclose(matrix, np.eye(*matrix.shape)):
        planes = [
            _resampled(plane, frame.size, _step(old, n), size, _step(format, n))
            for n, plane in enumerate(colours)
        ]
    else:
        whole = [
            _resampled(plane, frame.size, _step(old, n), size, (1, 1))
            for n, plane in enumerate(colours)
        ]
        planes = [
            _resampled(_mixed(whole, row), size, (1, 1), size, _step(format, n))
            for n, row in enumerate(matrix)
        ]
    if format.alpha:
        alpha = frame.planes[-1] if old.alpha else np.full(frame.size[::-1], old.peak)
        planes.append(
            _resampled(alpha, frame.size, (1, 1), size, (1, 1)) * (format.peak / old.peak)
        )
    return Frame(tuple(_stored(plane, format) for plane in planes), format)


def crop(frame: Frame, left: int, top: int, width: int, height: int) -> Frame:
    """The rectangle of the frame with that corner and size, which must lie inside it."""
    form = frame.format
    if left % form.subsampling[0] or top % form.subsampling[1]:  # it splits chroma samples
        whole = convert(frame, replace(form, subsampling=(1, 1)))
        return convert(crop(whole, left, top, width, height), form)
    planes = []
    for index, plane in enumerate(frame.planes):
        across, down = _step(form, index)
        rows, columns = math.ceil(height / down), math.ceil(width / across)
        planes.append(plane[top // down :, left // across :][:rows, :columns])
    return Frame(tuple(planes), form)


def add_bars(frame: Frame, left: int, top: int) -> Frame:
    """Between black or clear bars of that width and height, which are whole chroma samples."""
    form, planes = frame.format, []
    blacks = chain(_blacks(form), repeat(0))
    for index, plane in enumerate(frame.planes):
        across, down = _step(form, index)
        bars = [(top // down,), (left // across,)]
        planes.append(np.pad(plane, bars, constant_values=next(blacks)))
    return Frame(tuple(planes), form)


def find_value_range(frames: Iterable[Frame], enough: float = math.inf) -> tuple[float, float]:
    """The lowest and highest finite value on show, without hot pixels that would double the range.

    Reading stops once the range is wider than `enough`.
    """
    lowest = low = math.inf
    highest = high = -math.inf
    for frame in frames:
        values = np.ravel(_on_show(frame))
        values = np.sort(values[np.isfinite(values)])
        if values.size:
            hot = min(math.ceil(values.size / _HOT), (values.size - 1) // 2)
            lowest, low = min(lowest, float(values[0])), min(low, float(values[hot]))
            highest, high = max(highest, float(values[-1])), max(high, float(values[-1 - hot]))
        if high - low > enough:
            break
    if highest < lowest:
        return 0, 0
    return (low, high) if 0 < 2 * (high - low) < highest - lowest else (lowest, highest)


def stretch_contrast(frame: Frame, black: float, white: float, format: PixelFormat) -> Frame:
    """Grey or RGB levels that run from `black` to `white`. Missing values are black."""
    gain = format.peak / (white - black or 1)
    planes = [_stored((p.astype(np.float64) - black) * gain, format) for p in _on_show(frame)]
    return Frame((*planes, frame.planes[-1]) if format.alpha else tuple(planes), format)


def _on_show(frame: Frame) -> tuple[Plane, ...]:
    """The colours, or the first band."""
    return frame.planes[: 3 if frame.format.colour == "rgb" else 1]


def _blacks(form: PixelFormat) -> NDArray[np.float32]:
    return _from_rgb(form)[:-1, -1].astype(np.float32)


def _step(form: PixelFormat, index: int) -> tuple[int, int]:
    return form.subsampling if index in (1, 2) else (1, 1)


def _over_black(frame: Frame) -> tuple[Plane, ...]:
    form = frame.format
    *colours, alpha = frame.planes
    if alpha.min() == form.peak:
        return tuple(colours)
    cover = alpha.astype(np.float32) / np.float32(form.peak)
    return tuple(
        black + (plane - black) * _resampled(cover, frame.size, (1, 1), frame.size, _step(form, n))
        for n, (plane, black) in enumerate(zip(colours, _blacks(form), strict=True))
    )


@cache
def _matrix(old: PixelFormat, new: PixelFormat, count: int) -> NDArray[np.float64]:
    """One row for each new colour plane: a weight for each old one, then an offset."""
    if old.colour == new.colour and (is_measured(old) or is_measured(new)):
        return np.eye(count, count + 1)
    encode = _from_rgb(old)
    if old.colour == "grey":
        gain, black = encode[0, :3].sum(), encode[0, 3]
        to_rgb = np.array([[1 / gain, -black / gain]] * 3 + [[0, 1]])
    else:
        to_rgb = np.linalg.inv(encode)
    return np.asarray(_from_rgb(new) @ to_rgb)[:-1]


def _from_rgb(form: PixelFormat) -> NDArray[np.float64]:
    """The homogeneous matrix from RGB between 0 and 1 to a format's samples."""
    red, blue = _SHARES.get(form.matrix, RGB_TO_LUMA[::2])
    luma = np.array([red, 1 - red - blue, blue])
    if form.colour != "yuv":
        rows = luma[None] if form.colour == "grey" else np.eye(3)
    elif form.matrix == _YCGCO:
        rows = np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]) / 4
    else:
        unit = np.eye(3)
        rows = np.stack([luma, (unit[2] - luma) / (2 - 2 * blue), (unit[0] - luma) / (2 - 2 * red)])
    level = 1 / 255 if form.dtype.kind == "f" else 2.0 ** (form.depth - 8)
    matrix = np.zeros((len(rows) + 1, 4))
    matrix[-1, -1] = 1
    for n, row in enumerate(rows):
        chroma = form.colour == "yuv" and n > 0
        matrix[n, :3] = row * (form.peak if form.full_range else (224 if chroma else 219) * level)
        matrix[n, 3] = (128 if chroma else 0 if form.full_range else 16) * level
    return matrix


def _mixed(planes: list[Plane], row: NDArray[np.float64]) -> Plane:
    total = np.full(planes[0].shape, row[-1], np.float32)
    for plane, weight in zip(planes, row, strict=False):
        if abs(weight) > 1e-12:
            cv2.scaleAdd(plane.astype(np.float32, copy=False), weight, total, total)
    return total


def _resampled(
    plane: Plane,
    size: tuple[int, int],
    step: tuple[int, int],
    new_size: tuple[int, int],
    new_step: tuple[int, int],
) -> Plane:
    """A plane with a sample every `step` pixels of `size`, on another such grid."""
    if (size, step) == (new_size, new_step):
        return plane
    # Cubic weights overshoot, which suits pictures but would invent extremes in measurements.
    enlarge = cv2.INTER_CUBIC if plane.dtype.kind == "u" else cv2.INTER_LINEAR
    plane = plane.astype(np.result_type(plane.dtype, np.float32), copy=False)
    if size[0] % step[0] or size[1] % step[1]:  # the last samples hang over the edge
        plane = cv2.resize(plane, None, fx=step[0], fy=step[1], interpolation=enlarge)
        plane = plane[: size[1], : size[0]]
    spare = (-new_size[0] % new_step[0], -new_size[1] % new_step[1])
    if any(spare):
        plane = np.pad(_resized(plane, new_size, enlarge), ((0, spare[1]), (0, spare[0])), "edge")
    across, down = ((n + s) // k for n, s, k in zip(new_size, spare, new_step, strict=True))
    return _resized(plane, (across, down), enlarge)


def _resized(plane: Plane, size: tuple[int, int], enlarge: int) -> Plane:
    height, width = plane.shape
    smaller = (min(width, size[0]), min(height, size[1]))
    if smaller != (width, height):
        plane = cv2.resize(plane, smaller, interpolation=cv2.INTER_AREA)
    return plane if smaller == size else cv2.resize(plane, size, interpolation=enlarge)


def _stored(plane: NDArray[Any], form: PixelFormat) -> Plane:
    if form.dtype.kind != "f" and plane.dtype != form.dtype:
        limits = np.iinfo(form.dtype)
        plane = np.rint(plane, dtype=np.result_type(plane.dtype, form.dtype, np.float32))
        np.fmax(plane, limits.min, out=plane)  # unlike clip, it leaves no NaN
        np.minimum(plane, min(form.peak, limits.max), out=plane)
    return plane.astype(form.dtype, copy=False)


def both_sides(size: Size | None) -> tuple[int, int] | None:
    """For frames that are made from nothing."""
    if callable(size):
        raise OptionError(
            f"{format_option('size')} takes WIDTHxHEIGHT here, with no input to give the shape"
        )
    return size


SideName = Literal["width", "height", "shorter"]


@dataclass(frozen=True)
class Side:
    """A size that gives one side, and keeps the picture's shape."""

    pixels: int
    which: SideName

    def __call__(
        self, own: tuple[int, int], pixel_aspect: Fraction = Fraction(1), even: bool = False
    ) -> tuple[int, int]:
        """The size, in square pixels, of a picture whose size is `own`."""
        shape, step = (own[0] * pixel_aspect, Fraction(own[1])), 2 if even else 1
        given = {"width": shape[0], "height": shape[1], "shorter": min(shape)}[self.which]
        width, height = (max(1, round(side * self.pixels / given / step)) * step for side in shape)
        return check_output_size((width, height))

    def __str__(self) -> str:
        return {"width": "{}x-1", "height": "-1x{}", "shorter": "{}p"}[self.which].format(
            self.pixels
        )


def check_output_size(size: tuple[int, int]) -> tuple[int, int]:
    if not all(size):
        raise OptionError(f"{format_option('size')} must be more than 0")
    if not frame_fits(size):
        raise OptionError(f"{format_option('size')} can be at most {FRAME_LIMIT}")
    return size
