"""`Frame`, one picture as NumPy planes, and `PixelFormat`, which says what the planes hold.

A frame stays in its source's own format, such as 10-bit YUV 4:2:0, from the decoder to the encoder.
Every `size` in the package is (width, height), while arrays are indexed (height, width).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Plane = NDArray[Any]  # (height, width)
UNSPECIFIED = 2  # ITU-T H.273's code for an untagged matrix, primaries or transfer
RGB_TO_LUMA = (0.299, 0.587, 0.114)  # BT.601


@dataclass(frozen=True)
class PixelFormat:
    """The colour model, sample type and colour tags of a frame, like FFmpeg's `pix_fmt`.

    The colour model "bands" is any number of channels that are not colours, as in satellite data.
    """

    colour: Literal["grey", "rgb", "yuv", "bands"]
    dtype: np.dtype[Any]
    depth: int  # bits in use, which are the low ones
    alpha: bool = False  # the last plane is straight, not premultiplied, alpha
    subsampling: tuple[int, int] = (1, 1)  # luma samples for each chroma sample: across, down
    full_range: bool = True  # false for limited (TV) range: 16 to 235 at 8 bits
    matrix: int = UNSPECIFIED  # these three are H.273 codes, as in FFmpeg
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED

    @property
    def peak(self) -> float:
        """The sample value of white and of opaque. Floats may go beyond it."""
        return 1.0 if self.dtype.kind == "f" else float(2**self.depth - 1)


@dataclass(frozen=True, eq=False)
class Frame:
    """One upright picture, with an (H, W) array for each plane. Chroma planes may be smaller.

    Planes are shared between frames, so they are never written to. They need not be contiguous.

    An engine may give a frame that it makes a `confidence`, from 0 for a guess to 1 for certain.
    """

    planes: tuple[Plane, ...]
    format: PixelFormat
    confidence: float | None = None

    @classmethod
    def from_array(cls, array: NDArray[Any]) -> Self:
        """Wrap an (H, W) or (H, W, C) array. One channel is grey, three are RGB, others bands."""
        planes = (array,) if array.ndim == 2 else tuple(np.moveaxis(array, 2, 0))
        depth = 8 * array.dtype.itemsize
        if len(planes) == 1:
            return cls(planes, PixelFormat("grey", array.dtype, depth))
        return cls(planes, PixelFormat("rgb" if len(planes) == 3 else "bands", array.dtype, depth))

    def to_array(self) -> NDArray[Any]:
        """Stack the planes, which must not be subsampled, into an (H, W, C) array."""
        return np.stack(self.planes, axis=-1)

    @property
    def size(self) -> tuple[int, int]:
        """The width and height in pixels."""
        height, width = self.planes[0].shape
        return width, height

    def size_within_area(self, area: int) -> tuple[int, int]:
        """Return the frame's size, scaled down if need be to about `area` pixels."""
        width, height = self.size
        scale = min(1, (area / (width * height)) ** 0.5)
        return max(1, round(width * scale)), max(1, round(height * scale))

    def to_grey(self, size: tuple[int, int]) -> Plane:
        """Return the frame as one float plane of `size`, in which white is 1, for analysis.

        That is its luma, or the mean of its bands, multiplied by any alpha.
        """
        fmt = self.format
        colours = self.planes[:-1] if fmt.alpha else self.planes
        equal = (1 / len(colours),) * len(colours)
        weights = {"rgb": RGB_TO_LUMA, "yuv": (1.0,)}.get(fmt.colour, equal)
        grey = resize_plane(colours[0], size) * (weights[0] / fmt.peak)
        for weight, plane in zip(weights[1:], colours[1:], strict=False):
            grey += resize_plane(plane, size) * (weight / fmt.peak)
        if fmt.alpha:  # lifted, so that the outline of a black shape shows too
            grey = (0.25 + 0.75 * grey) * resize_plane(self.planes[-1], size) / fmt.peak
        return grey

    def to_chroma(self, size: tuple[int, int]) -> NDArray[np.float32]:
        """Return the colour that `to_grey` leaves out, as (2, H, W) in its units. Grey has 0.

        For RGB, and for bands, it is how the last and the first channel differ from the middle one.
        """
        fmt = self.format
        colours = self.planes[:-1] if fmt.alpha else self.planes
        chroma = np.zeros((2, *size[::-1]), np.float32)
        if fmt.colour == "yuv":
            chroma[:] = [resize_plane(plane, size) / fmt.peak - 0.5 for plane in colours[1:]]
        elif len(colours) > 1:
            first, middle, last = (
                resize_plane(colours[i], size) for i in (0, len(colours) // 2, -1)
            )
            chroma[:] = (np.array([last - middle, first - middle]) * (0.45 / fmt.peak)).clip(
                -1e30, 1e30
            )
        if fmt.alpha:
            chroma *= resize_plane(self.planes[-1], size) / fmt.peak
        return chroma


def resize_plane(plane: Plane, size: tuple[int, int]) -> Plane:
    """Resize a plane, as float32 or wider if it needs that. NaN and infinity become its mean."""
    dtype, mean = np.promote_types(plane.dtype, np.float32), 0.0
    if plane.dtype not in (np.uint8, np.uint16):
        finite = np.isfinite(plane)
        mean = float(plane.mean(where=finite, dtype=np.float64)) if finite.any() else 0.0
        if abs(mean) > 1e30:  # as with a fill value, beside which float32 would overflow
            dtype = np.dtype(np.float64)
        # OpenCV's weights are too coarse for small changes on a large offset.
        plane = np.where(finite, plane.astype(dtype) - mean, 0)
    else:
        plane = _halve_towards(plane, size).astype(dtype)
    if plane.shape[::-1] != size:
        method = cv2.INTER_AREA if size[0] < plane.shape[1] else cv2.INTER_CUBIC
        plane = cv2.resize(plane, size, interpolation=method)
    return np.add(plane, mean, dtype=dtype) if mean else plane


def sample_window(
    plane: Plane, origin: ArrayLike, size: Sequence[int], step: ArrayLike = (1, 1)
) -> Plane:
    """Sample a window of `size` bilinearly. Beyond the plane's border, the border is repeated.

    Its first pixel lies at `origin`, and its pixels lie `step` apart. Both are x and y in the
    plane's pixels, and need not be whole.
    """
    matrix, flags = (
        np.column_stack([np.diag(step), origin]).astype(np.float64),
        cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
    )
    return cv2.warpAffine(plane, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _halve_towards(plane: Plane, size: tuple[int, int]) -> Plane:
    """Halve a plane repeatedly, while its sides are even and it stays well above `size`.

    Halving integers is several times as fast as any other resize.
    """
    height, width = (side // 2 for side in plane.shape)
    if width < 1.2 * size[0] or height < 1.2 * size[1] or (2 * height, 2 * width) != plane.shape:
        return plane
    return _halve_towards(cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA), size)


def estimate_range(planes: Sequence[Plane]) -> tuple[float, float]:
    """Return the lowest value in the planes and the width of their range, which is never 0.

    Values over 8 standard deviations from the mean, such as hot pixels, are left out.
    """
    sample = np.concatenate([plane[::3, ::3].ravel() for plane in planes]).astype(np.float64)
    max_deviation = 8 * sample.std()
    low = max(sample.min(), sample.mean() - max_deviation)
    high = min(sample.max(), sample.mean() + max_deviation)
    return float(low), float(high - low) or 1.0
