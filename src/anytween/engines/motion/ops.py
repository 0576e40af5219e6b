"""Array operations on images and flows: resize, blur, backward warp and forward splat.

A *field* is a float32 array of (channels, height, width). A flow is a field of two channels, x and
y. It is measured in *working pixels*, those of the downscaled frame that the engine analyses,
whatever grid it lies on. A grid's `cell` is the width of one of its cells in working pixels.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Field = NDArray[Any]  # of float32, which NumPy's stubs widen at every sum with a Python float

CELL = 4  # working pixels across a cell of the optical flow, and of the first two network stages
FINE_CELL = 2  # the same for the last stage, and for the motion that is rendered
EDGE, AREA = cv2.BORDER_REPLICATE, cv2.INTER_AREA


def resize(field: Field, shape: tuple[int, ...]) -> Field:
    """Resample a field bilinearly to (height, width)."""
    if field.shape[1:] == shape:
        return field
    return _map_planes(field, shape, lambda plane, out: cv2.resize(plane, shape[::-1], out))


def halve(field: Field) -> Field:
    """Average each square of four cells, which is what bilinear resampling to half size does."""
    channels, height, width = field.shape  # which are even, so the channels can go as one image
    halved = cv2.resize(_as_image(field), (width // 2, channels * height // 2))
    return np.asarray(halved, np.float32).reshape(channels, height // 2, width // 2)


def blur3x3(field: Field) -> Field:
    """Apply the 3x3 binomial blur."""
    return _map_planes(
        field, field.shape[1:], lambda plane, out: cv2.GaussianBlur(plane, (3, 3), 0, out, 0, EDGE)
    )


def gaussian_blur(field: Field, sigma: float) -> Field:
    """Apply a Gaussian blur with a standard deviation of `sigma` cells."""
    return _map_planes(
        field, field.shape[1:], lambda p, out: cv2.GaussianBlur(p, (0, 0), sigma, out, 0, EDGE)
    )


def wide_blur(field: Field, cells: int) -> Field:
    """Blur with a standard deviation of about `cells`, cheaply, by way of a coarser grid."""
    height, width = (-(-side // cells) for side in field.shape[1:])
    padded = resize(field, (height * cells, width * cells))  # whole ratios average much faster
    coarse = _map_planes(
        padded, (height, width), lambda p, out: cv2.resize(p, (width, height), out, 0, 0, AREA)
    )
    return resize(blur3x3(coarse), field.shape[1:])


def median_blur(field: Field, side: int = 5) -> Field:
    """Apply a median filter, whose `side` is 3 or 5."""
    return _map_planes(field, field.shape[1:], lambda plane, out: cv2.medianBlur(plane, side, out))


def gradient(field: Field) -> tuple[Field, Field]:
    """Return the central differences across and down."""

    def derivative(x: int, y: int) -> Field:
        return _map_planes(
            field, field.shape[1:], lambda p, out: cv2.Sobel(p, -1, x, y, out, 1, 0.5, 0, EDGE)
        )

    return derivative(1, 0), derivative(0, 1)


def length(vectors: Field) -> Field:
    """Return the lengths of vectors whose first axis is x and y, without that axis."""
    x, y = vectors  # `cv2.magnitude` rounds by the arrays' addresses, so runs would differ
    return np.asarray(np.sqrt(x * x + y * y), np.float32)


def log(values: Field) -> Field:
    """Return the logarithm of positive values. OpenCV's is several times as fast as NumPy's."""
    return np.asarray(cv2.log(_as_image(values)), np.float32).reshape(values.shape)


def exp(values: Field) -> Field:
    """Return the exponential, by OpenCV as `log` is."""
    return np.asarray(cv2.exp(_as_image(values)), np.float32).reshape(values.shape)


def sigmoid(logits: Field) -> Field:
    """Return the logistic function, from 0 to 1."""
    return np.asarray(1 / (1 + exp(-logits.clip(-30, 30))))


def lerp(first: Any, second: Any, share: Any) -> Field:
    """Return the mix of two arrays in which the second has `share`."""
    mixed: Field = first + (second - first) * share
    return mixed


@lru_cache(maxsize=16)
def cell_centres(shape: tuple[int, ...], cell: int) -> Field:
    """Return the x and y of each cell's centre in working pixels, from the frame's corner."""
    return np.asarray((np.indices(shape)[::-1] + 0.5) * cell, np.float32)


def sample(image: NDArray[Any], points: Field, cell: int) -> NDArray[Any]:
    """Sample an (H, W) or (H, W, 4) image bilinearly. Beyond its border, the border is repeated.

    `points` is (2, ...): x and y in working pixels. `cell` is the width of the image's own pixels.
    """
    x, y = (_as_image(axis) for axis in points * (1 / cell) - 0.5)
    sampled = cv2.remap(image, x, y, cv2.INTER_LINEAR, None, EDGE)
    return sampled.reshape(*points.shape[1:], *image.shape[2:])


def warp(field: Field, flow: Field, cell: int) -> Field:
    """Backward-warp a field: each cell takes the value that `flow`, on the same grid, points at."""
    x, y = flow * (1 / cell)
    method = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return _map_planes(field, x.shape, lambda plane, out: cv2.remap(plane, x, y, method, out, EDGE))


def outside(points: Field, shape: tuple[int, ...], cell: int) -> Field:
    """Return 0 for points inside a working frame of `shape`, rising to 1 a cell beyond its edge."""
    x, y = points
    height, width = shape
    beyond = np.maximum(np.abs(x - width / 2) - width / 2, np.abs(y - height / 2) - height / 2)
    return np.asarray((beyond * (1 / cell) + 0.5).clip(0, 1), np.float32)


def splat(values: Field, weight: Field, flow: Field) -> tuple[Field, Field]:
    """Forward-splat a field along `flow`, on the grid of `CELL`.

    Returns the weighted mean of the values that land on each cell, and their total weight. Each
    value goes to the nearest cell, and a little to those around it, which closes small cracks.
    Where nothing lands, a cell keeps its own value.
    """
    _, height, width = values.shape
    landing = (cell_centres((height, width), CELL) + flow) * (1 / CELL) + 1
    x, y = landing[0].clip(0, width + 1), landing[1].clip(0, height + 1)  # a margin takes the rest
    index = (y.astype(np.intp) * (width + 2) + x.astype(np.intp)).ravel()
    size = (height + 2) * (width + 2)
    sums = [np.bincount(index, load.ravel(), size) for load in (*(values * weight), weight)]
    total = np.array(sums, np.float32).reshape(-1, height + 2, width + 2)[:, 1:-1, 1:-1]
    total = lerp(total, blur3x3(total), 0.7)
    return (total[:-1] + 1e-5 * values) / (total[-1] + 1e-5), total[-1]


def _as_image(values: Field) -> Field:
    """View an array of any shape as the two dimensions that OpenCV takes."""
    return values.reshape(-1, values.shape[-1])


def _map_planes(field: Field, shape: tuple[int, ...], fill: Callable[[Any, Any], object]) -> Field:
    """Call `fill(plane, out)` for each channel, and return the outputs as one field."""
    result = np.empty((len(field), *shape), np.float32)
    for plane, out in zip(field, result, strict=True):
        fill(plane, out)
    return result
