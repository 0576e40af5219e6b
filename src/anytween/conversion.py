"""Converting frames between pixel formats and sizes; cropping, padding and contrast stretching.

This does the work of FFmpeg's swscale with NumPy and OpenCV, because it must also handle floats,
signed integers and any number of bands. Every change of colour model, range or depth is one affine
matrix, which is composed through RGB and applied to planes at full resolution.
"""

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
from anytween.limits import FRAME_LIMIT_TEXT, is_within_frame_limit

# Red's and blue's weights in luma, by H.273 matrix code. Others are BT.601, as in FFmpeg.
_KR_KB = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087)}
_KR_KB |= dict.fromkeys((9, 10), (0.2627, 0.0593))
BT709, BT601, _YCGCO = 1, 6, 8  # H.273 matrix codes
_SAMPLES_PER_OUTLIER = 10_000  # one sample in this many may be a hot or a dead pixel
HDR_TRANSFERS = {16: "PQ", 18: "HLG"}  # by H.273 transfer code
SideName = Literal["width", "height", "shorter"]
# A width and a height, or a function such as `Side` that computes them from the input's size.
SizeSpec = tuple[int, int] | Callable[[tuple[int, int]], tuple[int, int]]


def convert(frame: Frame, format: PixelFormat, size: SizeSpec | None = None) -> Frame:
    """Convert a frame to another pixel format and, if `size` is given, resize it.

    White stays white (1.0 in floats), while measured values stay as they are. A frame that loses
    its alpha is composited over black. Primaries and transfer are relabelled, not mapped.
    """
    old, old_size = frame.format, frame.size
    size = size(old_size) if callable(size) else size or old_size
    if old == format and size == old_size and frame.planes[0].dtype == format.dtype:
        return frame
    if old.colour != format.colour and "bands" in (old.colour, format.colour):
        raise InputError(f"{old.colour} frames cannot be turned into {format.colour} ones")
    colours = frame.planes[:-1] if old.alpha else frame.planes
    matrix = _conversion_matrix(old, format, len(colours))
    if old.alpha and not format.alpha:
        colours = _composite_over_black(frame)
    if np.allclose(matrix, np.eye(*matrix.shape)):  # the values stay, and only their grid changes
        planes = [
            _resample(plane, old_size, _subsampling(old, n), size, _subsampling(format, n))
            for n, plane in enumerate(colours)
        ]
    else:
        full_res = [
            _resample(plane, old_size, _subsampling(old, n), size, (1, 1))
            for n, plane in enumerate(colours)
        ]
        planes = [
            _resample(_mix_planes(full_res, row), size, (1, 1), size, _subsampling(format, n))
            for n, row in enumerate(matrix)
        ]
    if format.alpha:
        alpha = frame.planes[-1] if old.alpha else np.full(old_size[::-1], old.peak)
        planes.append(_resample(alpha, old_size, (1, 1), size, (1, 1)) * (format.peak / old.peak))
    return Frame(tuple(_quantize(plane, format) for plane in planes), format)


def resize_nearest(frame: Frame, size: tuple[int, int]) -> Frame:
    """Resize a frame with no subsampled plane by picking its nearest pixels, so none are mixed."""
    columns, rows = (
        (2 * np.arange(n) + 1) * old // (2 * n) for old, n in zip(frame.size, size, strict=True)
    )
    return Frame(tuple(plane[rows[:, None], columns] for plane in frame.planes), frame.format)


def crop(frame: Frame, left: int, top: int, width: int, height: int) -> Frame:
    """Cut out a rectangle, which is given in pixels and must lie inside the frame."""
    fmt = frame.format
    if left % fmt.subsampling[0] or top % fmt.subsampling[1]:  # it splits chroma samples
        unsubsampled = convert(frame, replace(fmt, subsampling=(1, 1)))
        return convert(crop(unsubsampled, left, top, width, height), fmt)
    planes = []
    for index, plane in enumerate(frame.planes):
        across, down = _subsampling(fmt, index)
        rows, columns = math.ceil(height / down), math.ceil(width / across)
        planes.append(plane[top // down :, left // across :][:rows, :columns])
    return Frame(tuple(planes), fmt)


def add_bars(frame: Frame, left: int, top: int) -> Frame:
    """Pad a frame with black, transparent bars: `left` pixels on both sides, `top` at both ends.

    Both must be multiples of the chroma subsampling.
    """
    fmt, planes = frame.format, []
    blacks = chain(_black_levels(fmt), repeat(0))
    for index, plane in enumerate(frame.planes):
        across, down = _subsampling(fmt, index)
        bars = [(top // down,), (left // across,)]
        planes.append(np.pad(plane, bars, constant_values=next(blacks)))
    return Frame(tuple(planes), fmt)


def find_value_range(
    frames: Iterable[Frame], max_width: float = math.inf, max_widening: float = 2
) -> tuple[float, float]:
    """Return the lowest and highest finite value in the frames' visible planes, or (0, 0).

    Outliers such as hot pixels are left out if they would widen the range more than `max_widening`
    times. Reading stops once the range is wider than `max_width`.
    """
    lowest = low = math.inf  # with and without the outliers
    highest = high = -math.inf
    for frame in frames:
        values = np.ravel(_visible_planes(frame))
        values = np.sort(values[np.isfinite(values)])
        if values.size:
            outliers = min(math.ceil(values.size / _SAMPLES_PER_OUTLIER), (values.size - 1) // 2)
            lowest, low = min(lowest, float(values[0])), min(low, float(values[outliers]))
            highest, high = max(highest, float(values[-1])), max(high, float(values[-1 - outliers]))
        if high - low > max_width:
            break
    if highest < lowest:
        return 0, 0
    return (low, high) if 0 < max_widening * (high - low) < highest - lowest else (lowest, highest)


def stretch_contrast(frame: Frame, black: float, white: float, format: PixelFormat) -> Frame:
    """Map the values from `black` to `white` onto a grey or RGB format's range. NaN is black."""
    gain = format.peak / (white - black or 1)
    levels = ((plane.astype(np.float64) - black) * gain for plane in _visible_planes(frame))
    planes = [_quantize(plane, format) for plane in levels]
    return Frame((*planes, frame.planes[-1]) if format.alpha else tuple(planes), format)


def is_measured(fmt: PixelFormat) -> bool:
    """Return whether samples have no white level, as in bands and wide or signed integers."""
    has_white = fmt.dtype.kind == "f" or fmt.dtype in (np.uint8, np.uint16)
    return fmt.colour == "bands" or not has_white


def is_array_only(fmt: PixelFormat) -> bool:
    """Return whether samples are floats or measurements, which only .npy and TIFF can store."""
    return fmt.dtype.kind == "f" or is_measured(fmt)


def get_default_matrix(size: tuple[int, int]) -> int:
    """Return the YUV matrix that players assume for untagged video: BT.709 for HD, or BT.601."""
    width, height = size
    return BT709 if width >= 1280 or height > 576 else BT601


def assume_matrix(fmt: PixelFormat, size: tuple[int, int]) -> PixelFormat:
    """Tag untagged HD video as BT.709. Whatever stays untagged is BT.601, at any later size."""
    if fmt.colour == "yuv" and fmt.matrix == UNSPECIFIED and get_default_matrix(size) == BT709:
        return replace(fmt, matrix=BT709)
    return fmt


def is_default_matrix(fmt: PixelFormat, size: tuple[int, int]) -> bool:
    """Return whether players would decode frames of this size correctly with no matrix tag."""
    matrix = BT601 if fmt.matrix in (UNSPECIFIED, 5) else fmt.matrix  # 5 is PAL's BT.601
    return fmt.colour != "yuv" or matrix == get_default_matrix(size)


@dataclass(frozen=True)
class Side:
    """A size that fixes one side and keeps the aspect ratio, such as 640x-1 or 360p.

    Batch digests hash its `repr`, so the names of the class and its fields must stay.
    """

    pixels: int
    which: SideName

    def __call__(
        self, size: tuple[int, int], pixel_aspect: Fraction = Fraction(1), even: bool = False
    ) -> tuple[int, int]:
        """Return the new size, in square pixels, for a frame of `size`. `even` rounds to pairs."""
        sides = size[0] * pixel_aspect, Fraction(size[1])
        given = {"width": sides[0], "height": sides[1], "shorter": min(sides)}[self.which]
        scale, multiple = self.pixels / given, 2 if even else 1
        width, height = (max(1, round(side * scale / multiple)) * multiple for side in sides)
        return check_output_size((width, height))

    def __str__(self) -> str:
        templates = {"width": "{}x-1", "height": "-1x{}", "shorter": "{}p"}
        return templates[self.which].format(self.pixels)


def check_output_size(size: tuple[int, int]) -> tuple[int, int]:
    """Return a size that the user asked for, or raise OptionError if it is empty or too large."""
    if not all(size):
        raise OptionError(f"{format_option('size')} must be more than 0")
    if not is_within_frame_limit(size):
        raise OptionError(f"{format_option('size')} can be at most {FRAME_LIMIT_TEXT}")
    return size


def require_both_sides(size: SizeSpec | None) -> tuple[int, int] | None:
    """Return `size`, or raise OptionError if it needs an input's shape, where there is no input."""
    if callable(size):
        raise OptionError(
            f"{format_option('size')} takes WIDTHxHEIGHT here, with no input to give the shape"
        )
    return size


def _visible_planes(frame: Frame) -> tuple[Plane, ...]:
    """Return the planes that a viewer is shown: red, green and blue, or else the first."""
    return frame.planes[: 3 if frame.format.colour == "rgb" else 1]


def _black_levels(fmt: PixelFormat) -> NDArray[np.float32]:
    """Return the sample value of black in each colour plane."""
    return _rgb_to_format_matrix(fmt)[:-1, -1].astype(np.float32)


def _subsampling(fmt: PixelFormat, index: int) -> tuple[int, int]:
    """Return how many pixels one sample of plane `index` covers, across and down."""
    return fmt.subsampling if index in (1, 2) else (1, 1)


def _composite_over_black(frame: Frame) -> tuple[Plane, ...]:
    """Return the colour planes of a frame that has alpha, composited over black."""
    fmt = frame.format
    *colours, alpha = frame.planes
    if alpha.min() == fmt.peak:
        return tuple(colours)
    opacity = alpha.astype(np.float32) / np.float32(fmt.peak)
    size = frame.size
    return tuple(
        black + (plane - black) * _resample(opacity, size, (1, 1), size, _subsampling(fmt, n))
        for n, (plane, black) in enumerate(zip(colours, _black_levels(fmt), strict=True))
    )


@cache
def _conversion_matrix(old: PixelFormat, new: PixelFormat, count: int) -> NDArray[np.float64]:
    """Return the affine map from the `count` colour planes of `old` to those of `new`.

    Its shape is (new planes, count + 1): each row has a weight for each old plane, then an offset.
    """
    if old.colour == new.colour and (is_measured(old) or is_measured(new)):
        return np.eye(count, count + 1)
    encode = _rgb_to_format_matrix(old)
    if old.colour == "grey":
        gain, black = encode[0, :3].sum(), encode[0, 3]
        to_rgb = np.array([[1 / gain, -black / gain]] * 3 + [[0, 1]])
    else:
        to_rgb = np.linalg.inv(encode)
    return np.asarray(_rgb_to_format_matrix(new) @ to_rgb)[:-1]


def _rgb_to_format_matrix(fmt: PixelFormat) -> NDArray[np.float64]:
    """Return the homogeneous (colour planes + 1, 4) matrix from RGB in [0, 1] to sample values."""
    red, blue = _KR_KB.get(fmt.matrix, RGB_TO_LUMA[::2])
    luma = np.array([red, 1 - red - blue, blue])
    if fmt.colour != "yuv":
        rows = luma[None] if fmt.colour == "grey" else np.eye(3)
    elif fmt.matrix == _YCGCO:
        rows = np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]) / 4
    else:
        unit = np.eye(3)
        rows = np.stack([luma, (unit[2] - luma) / (2 - 2 * blue), (unit[0] - luma) / (2 - 2 * red)])
    level = 1 / 255 if fmt.dtype.kind == "f" else 2.0 ** (fmt.depth - 8)  # one 8-bit level
    matrix = np.zeros((len(rows) + 1, 4))
    matrix[-1, -1] = 1
    for n, row in enumerate(rows):
        if fmt.colour == "yuv" and n > 0:  # chroma
            limited_range, offset = 224, 128
        else:
            limited_range, offset = 219, 0 if fmt.full_range else 16
        matrix[n, :3] = row * (fmt.peak if fmt.full_range else limited_range * level)
        matrix[n, 3] = offset * level
    return matrix


def _mix_planes(planes: list[Plane], row: NDArray[np.float64]) -> Plane:
    """Apply one row of a conversion matrix: a weighted sum of the planes, plus an offset."""
    total = np.full(planes[0].shape, row[-1], np.float32)
    for plane, weight in zip(planes, row, strict=False):
        if abs(weight) > 1e-12:
            cv2.scaleAdd(plane.astype(np.float32, copy=False), weight, total, total)
    return total


def _resample(
    plane: Plane,
    size: tuple[int, int],
    subsampling: tuple[int, int],
    new_size: tuple[int, int],
    new_subsampling: tuple[int, int],
) -> Plane:
    """Resample one plane of a frame for another frame size and chroma subsampling."""
    if (size, subsampling) == (new_size, new_subsampling):
        return plane
    # Cubic weights overshoot, which suits pictures but would invent extremes in measurements.
    upscaler = cv2.INTER_CUBIC if plane.dtype.kind == "u" else cv2.INTER_LINEAR
    plane = plane.astype(np.result_type(plane.dtype, np.float32), copy=False)
    if size[0] % subsampling[0] or size[1] % subsampling[1]:  # the last samples hang over the edge
        plane = cv2.resize(
            plane, None, fx=subsampling[0], fy=subsampling[1], interpolation=upscaler
        )
        plane = plane[: size[1], : size[0]]
    (width, height), (across, down) = new_size, new_subsampling
    right, bottom = -width % across, -height % down  # padding up to whole samples
    if right or bottom:
        plane = np.pad(_resize(plane, new_size, upscaler), ((0, bottom), (0, right)), "edge")
    return _resize(plane, ((width + right) // across, (height + bottom) // down), upscaler)


def _resize(plane: Plane, size: tuple[int, int], upscaler: int) -> Plane:
    """Resize a plane, by area averaging where it shrinks and OpenCV's `upscaler` where it grows."""
    height, width = plane.shape
    smaller = (min(width, size[0]), min(height, size[1]))
    if smaller != (width, height):
        plane = cv2.resize(plane, smaller, interpolation=cv2.INTER_AREA)
    return plane if smaller == size else cv2.resize(plane, size, interpolation=upscaler)


def _quantize(plane: NDArray[Any], fmt: PixelFormat) -> Plane:
    """Cast a plane to the format's dtype, rounding and clamping it if that is an integer type."""
    if fmt.dtype.kind != "f" and plane.dtype != fmt.dtype:
        limits = np.iinfo(fmt.dtype)
        plane = np.rint(plane, dtype=np.result_type(plane.dtype, fmt.dtype, np.float32))
        np.fmax(plane, limits.min, out=plane)  # unlike clip, it leaves no NaN
        np.minimum(plane, min(fmt.peak, limits.max), out=plane)
    return plane.astype(fmt.dtype, copy=False)
