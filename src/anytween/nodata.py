"""How a file stores measurements that may be missing or packed, and recognising fill values.

Between reading and writing, such data is floating point in its physical units, and a pixel with no
data is NaN or infinite. A *fill value* is the number that stands for no data in the file.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anytween.frame import Frame, PixelFormat, Plane

CUSTOMARY_FILLS = (
    *(-999, -999.9, -9999, -9999.9, -99999, -999999),
    *(-(2**15), 1 - 2**15, -(2**31), 1 - 2**31),
)
NETCDF_UNSIGNED_FILLS = {"uint16": 2**16 - 1, "uint32": 2**32 - 1}  # in what was never written
MAX_GUESSED_FILLS = 3  # at each end of the values
MIN_FILL_DISTANCE = 2  # from a customary fill value to the other values, in widths of their range
MIN_FILL_RATIO = 1e6  # of any other fill value, such as NetCDF's 9.97e36, to the largest value
MIN_HUGE_FILL = 1e19  # 1e20 is the smallest that is in use


@dataclass(frozen=True)
class Encoding:
    """The stored form of some values, in the terms of the CF conventions.

    Attributes:
        dtype: The type that they are stored in.
        fills: The stored numbers that mean no data. The first is the one that is written.
        scale: With `offset`, the packing: a value is the stored number * `scale` + `offset`.
        valid: Stored numbers outside this range mean no data too.
        guessed: Nothing declared the fill value, which was recognised among the values.
    """

    dtype: np.dtype[Any]
    fills: tuple[float, ...] = ()
    scale: float = 1
    offset: float = 0
    valid: tuple[float, float] = (-math.inf, math.inf)
    guessed: bool = field(default=False, compare=False)

    @property
    def is_packed(self) -> bool:
        """Whether the stored numbers differ from the values."""
        return (self.scale, self.offset) != (1, 0)

    @property
    def fill(self) -> float | None:
        """The number that is written for no data, or None if integers have none to spare."""
        if self.fills or self.dtype.kind == "f":
            return self.fills[0] if self.fills else math.nan
        ends = (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max) if self.dtype != bool else ()
        return next((end for end in ends if not self.valid[0] <= end <= self.valid[1]), None)

    def can_hold(self, frame: Frame, may_round: bool) -> bool:
        """Return whether these values can be stored as they are, or else by rounding alone."""
        values = np.array(frame.planes)
        known = values[np.isfinite(values)]
        if known.size < values.size and self.fill is None:
            return False
        numbers = (known.astype(np.float64) - self.offset) / self.scale
        if self.dtype.kind == "f":
            stored = numbers.astype(self.dtype)
        else:
            stored = np.rint(numbers).clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        # The values may have been unpacked in single precision.
        tolerance = 4 * np.finfo(np.float32).eps * (abs(numbers) + abs(self.offset / self.scale))
        tolerance += may_round / 2
        return bool(
            (abs(stored - numbers) <= tolerance).all() and not np.isin(stored, self.fills).any()
        )

    def decode_format(self, stored: PixelFormat) -> PixelFormat:
        """Return the floating-point format that tells all stored numbers apart."""
        is_narrow = np.can_cast(self.dtype, np.float32) and not self.is_packed
        dtype = np.dtype(np.float32 if is_narrow else np.float64)
        return replace(stored, dtype=dtype, depth=8 * dtype.itemsize)

    def decode(self, frame: Frame) -> "DecodedFrame":
        """Return the values of a frame as it is stored. Its planes may be masked arrays."""
        fmt, stored = self.decode_format(frame.format), np.array(frame.planes)
        missing = np.isin(stored, np.array(self.fills, self.dtype))
        missing |= [np.ma.getmaskarray(plane) for plane in frame.planes]
        if math.isfinite(self.valid[0]) or math.isfinite(self.valid[1]):
            missing |= (stored < self.valid[0]) | (stored > self.valid[1])
        values = stored.astype(fmt.dtype)
        values[missing] = np.nan
        if self.is_packed:
            values = values * self.scale + self.offset
        return DecodedFrame(tuple(values), fmt, None, stored, self)

    def encode(self, frame: Frame) -> NDArray[Any]:
        """Return a frame as it is stored, (planes, H, W). One that was decoded comes back exactly.

        Values beyond the type or the valid range are clipped. With no `fill`, no data becomes 0.
        """
        if isinstance(frame, DecodedFrame) and frame.encoding == self:
            return frame.stored
        values = (np.array(frame.planes, np.float64) - self.offset) / self.scale
        missing = ~np.isfinite(values)
        values = np.where(missing, 0, values.clip(*self.valid))
        stored = np.array([quantize(plane, self.dtype) for plane in values])
        if self.dtype.kind in "iu":  # a value must not be rounded to no data
            for fill in self.fills:
                stored[stored == fill] = fill + (1 if fill < np.iinfo(self.dtype).max else -1)
        stored[missing] = self.fill or 0
        return stored


@dataclass(frozen=True, eq=False)
class DecodedFrame(Frame):
    """A real frame that keeps its stored numbers, so that every flag among them is written back."""

    stored: NDArray[Any] = field(default_factory=lambda: np.empty(0))
    encoding: Encoding | None = None


def patch_frame(real: Frame, made: Frame, pixels: NDArray[np.bool_]) -> Frame:
    """Return a real frame with these pixels of a made one. All others keep their stored numbers."""
    planes = tuple(np.where(pixels, made.planes, real.planes))
    if not (isinstance(real, DecodedFrame) and real.encoding):
        return Frame(planes, real.format)
    stored = np.where(pixels, real.encoding.encode(Frame(planes, real.format)), real.stored)
    return replace(real, planes=planes, stored=stored)


def quantize(values: Plane, dtype: np.dtype[Any]) -> Plane:
    """Cast finite values to `dtype`. Integers are rounded in the way that keeps their total.

    Rounding each to the nearest would erase faint signal, such as single photons that have spread.
    """
    if dtype.kind == "f":
        return values.astype(dtype, copy=False)
    if dtype.kind == "b":
        return values > 0.5
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    top = float(most) if float(most) <= most else np.nextafter(float(most), 0)
    values = values.astype(np.float64).clip(least, top)
    whole = np.floor(values).ravel()
    fractions = values.ravel() - whole
    if raised := round(float(fractions.sum())):
        whole[np.argpartition(-fractions, raised - 1)[:raised]] += 1
    return np.asarray(whole.reshape(values.shape), dtype)


def keep_extremes(planes: Sequence[Plane]) -> Plane:
    """Return the few lowest and highest finite values, which `recognise_fills` goes by."""
    values = np.concatenate([plane[np.isfinite(plane)] for plane in planes])
    extremes = [values[:0]]
    while values.size and len(extremes) <= MAX_GUESSED_FILLS + 1:
        extremes.append(ends := np.array([values.min(), values.max()]))
        if not any(map(_is_suspect, ends)):
            break
        values = values[(values > ends[0]) & (values < ends[1])]
    return np.unique(np.concatenate(extremes))


def recognise_fills(planes: Sequence[Plane], default: float | None = None) -> list[float]:
    """Return the numbers that evidently stand for no data in these planes.

    Those are customary ones such as -9999, or huge ones, that lie far from all other values: by the
    width of their range, or in that they are hardly negative. `default` is the file format's own.
    """
    values = keep_extremes(planes)
    fills: list[float] = []
    while values.size:
        ends = (values[0], values[1:]), (values[-1], values[:-1])
        found = next(((end, rest) for end, rest in ends if _is_fill(end, rest, default)), None)
        if found is None:
            break
        fill, values = found
        fills.append(float(fill))
    return fills


def _is_customary(value: np.generic) -> bool:
    with np.errstate(over="ignore"):
        return value in np.array(CUSTOMARY_FILLS, np.promote_types(value.dtype, np.float32))


def _is_suspect(value: Any) -> bool:
    is_default = float(value) in NETCDF_UNSIGNED_FILLS.values()
    return is_default or _is_customary(value) or abs(float(value)) >= MIN_HUGE_FILL


def _is_fill(extreme: Any, rest: Plane, default: float | None) -> bool:
    """Return whether the lowest or the highest value is a fill value, given the others in order."""
    number = float(extreme)
    low, high = (float(rest[0]), float(rest[-1])) if rest.size else (0, 0)
    distance = max(low - number, number - high)
    is_apart = distance > max(MIN_FILL_DISTANCE * (high - low), abs(number) / 10)
    if _is_customary(extreme) or number == default:
        return is_apart or number / 10 < min(low, 0)
    return abs(number) >= max(MIN_HUGE_FILL, MIN_FILL_RATIO * max(abs(low), abs(high)))
