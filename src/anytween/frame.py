"""One picture: its planes and their format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import cv2
import numpy as np
from numpy.typing import NDArray

Plane = NDArray[Any]  # (height, width)
UNSPECIFIED = 2  # ITU-T H.273's code for an untagged matrix, primaries or transfer
RGB_TO_LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class PixelFormat:
    """What a frame's planes mean. `bands` is any number of channels that are not colours."""

    colour: Literal["grey", "rgb", "yuv", "bands"]
    dtype: np.dtype[Any]
    depth: int  # bits in use, which are the low ones
    alpha: bool = False  # the last plane is straight, not premultiplied, alpha
    subsampling: tuple[int, int] = (1, 1)  # luma samples for each chroma sample: across, down
    full_range: bool = True
    matrix: int = UNSPECIFIED
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED

    @property
    def peak(self) -> float:
        """The value of white and of opaque. Floats may go beyond it."""
        return 1.0 if self.dtype.kind == "f" else float(2**self.depth - 1)


@dataclass(frozen=True, eq=False)
class Frame:
    """An upright picture. Planes are never written to, and need not be contiguous."""

    planes: tuple[Plane, ...]
    format: PixelFormat

    @classmethod
    def from_array(cls, array: NDArray[Any]) -> Self:
        """Wrap (H, W) or (H, W, C). Three channels are RGB; others are bands."""
        planes = (array,) if array.ndim == 2 else tuple(np.moveaxis(array, 2, 0))
        depth = 8 * array.dtype.itemsize
        if len(planes) == 1:
            return cls(planes, PixelFormat("grey", array.dtype, depth))
        return cls(planes, PixelFormat("rgb" if len(planes) == 3 else "bands", array.dtype, depth))

    def to_array(self) -> NDArray[Any]:
        """The planes, which must be of one size, as (H, W, C)."""
        return np.stack(self.planes, axis=-1)

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        height, width = self.planes[0].shape
        return width, height

    def size_within(self, area: int) -> tuple[int, int]:
        """The frame's size, shrunk if need be to about `area` pixels."""
        width, height = self.size
        scale = min(1, (area / (width * height)) ** 0.5)
        return max(1, round(width * scale)), max(1, round(height * scale))

    def brightness(self, size: tuple[int, int]) -> Plane:
        """One plane that shows the picture's structure, at `size`, in units of the peak."""
        form = self.format
        colours = self.planes[:-1] if form.alpha else self.planes
        weights = {"rgb": RGB_TO_LUMA, "yuv": (1.0,)}.get(form.colour)
        weights = weights or (1 / len(colours),) * len(colours)
        grey = resize_plane(colours[0], size) * (weights[0] / form.peak)
        for weight, plane in zip(weights[1:], colours[1:], strict=False):
            grey += resize_plane(plane, size) * (weight / form.peak)
        if form.alpha:  # lifted, so that the outline of a black shape shows too
            grey = (0.25 + 0.75 * grey) * resize_plane(self.planes[-1], size) / form.peak
        return grey


def resize_plane(plane: Plane, size: tuple[int, int]) -> Plane:
    """A plane at `size`, as the smallest floats that hold it. NaN and infinity become the mean."""
    floats, mean = np.promote_types(plane.dtype, np.float32), 0.0
    if plane.dtype not in (np.uint8, np.uint16):
        finite = np.isfinite(plane)
        mean = float(plane.mean(where=finite, dtype=np.float64)) if finite.any() else 0.0
        # OpenCV's weights are too coarse for small changes on a large offset.
        plane = np.where(finite, plane.astype(floats) - mean, 0)
    else:
        plane = _halved(plane, size).astype(floats)
    if plane.shape[::-1] != size:
        method = cv2.INTER_AREA if size[0] < plane.shape[1] else cv2.INTER_CUBIC
        plane = cv2.resize(plane, size, interpolation=method)
    return np.add(plane, mean, dtype=floats) if mean else plane


def _halved(plane: Plane, size: tuple[int, int]) -> Plane:
    """Part of the way to `size`. Halving integers is several times as fast as any other resize."""
    height, width = (side // 2 for side in plane.shape)
    if width < 1.2 * size[0] or height < 1.2 * size[1] or (2 * height, 2 * width) != plane.shape:
        return plane
    return _halved(cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA), size)


def estimate_range(pictures: Sequence[Plane]) -> tuple[float, float]:
    """The lowest value and the range that the pictures really use, leaving out hot pixels."""
    sample = np.concatenate([picture[::3, ::3].ravel() for picture in pictures]).astype(np.float64)
    reach = 8 * sample.std()
    low, high = max(sample.min(), sample.mean() - reach), min(sample.max(), sample.mean() + reach)
    return float(low), float(high - low) or 1.0
