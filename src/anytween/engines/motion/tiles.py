"""Tiles: the squares of a frame that the network refines, and the mosaic that holds them.

Tiles go wherever the coarse answer's error is greatest, not on a fixed grid, so that a subject lies
in the middle of one. A *mosaic* is a field with the tiles side by side, (C, height, count * width),
so that each operation runs once for all of them.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import cv2
import numpy as np

from anytween.engines.motion.ops import CELL, Field, cell_centres, resize

TILE_CELLS = 16
FEATHER_CELLS = 2  # over which a tile fades into the coarse answer


@dataclass(frozen=True)
class Tiles:
    """Rectangles of one shape within a frame. Everything is in cells of `CELL` working pixels."""

    corners: tuple[tuple[int, int], ...]  # top and left
    shape: tuple[int, int]  # height and width
    frame_shape: tuple[int, int]

    @classmethod
    def choose(cls, error: Field, budget: float, threshold: float, side: int = TILE_CELLS) -> Self:
        """Place tiles on the worst of a squared `error`, while its mean exceeds `threshold`.

        Their area is at most `budget` times the frame's. A budget of 1 takes the frame whole.
        """
        frame_shape = error.shape[0], error.shape[1]
        if budget >= 1:
            return cls(((0, 0),), frame_shape, frame_shape)
        height, width = shape = min(side, frame_shape[0]), min(side, frame_shape[1])
        error, corners = error.copy(), []
        for _ in range(round(budget * error.size / (height * width))):
            means = cv2.blur(error, (width - 2, height - 2), borderType=cv2.BORDER_CONSTANT)
            _, worst, _, (x, y) = cv2.minMaxLoc(means)
            if worst <= threshold:
                break
            # Every square that holds a small error is as good, so go to the middle of that error.
            top, left = max(0, y - height // 2), max(0, x - width // 2)
            moments = cv2.moments(error[top : y + height // 2, left : x + width // 2] + 1e-12)
            x, y = (
                start + round(moments[m] / moments["m00"])
                for start, m in ((left, "m10"), (top, "m01"))
            )
            top = min(max(0, y - height // 2), frame_shape[0] - height)
            left = min(max(0, x - width // 2), frame_shape[1] - width)
            corners.append((top, left))
            error[top : top + height, left : left + width] *= 1 - _feather(
                (top, left), shape, frame_shape, 1
            )
        return cls(tuple(corners), shape, frame_shape)

    def gather(self, field: Field) -> Field:
        """Cut the tiles out of a field of the whole frame, on any grid, and return their mosaic."""
        zoom = field.shape[-1] // self.frame_shape[1]
        return np.concatenate(
            [field[..., *self._slices(corner, zoom)] for corner in self.corners], -1
        )

    def points(self, cell: int) -> Field:
        """Return the mosaic of the cells' centres in the frame, for a grid of `cell`."""
        height, width = (side * CELL // cell for side in self.frame_shape)
        return self.gather(cell_centres((height, width), cell))

    def split(self, mosaic: Field) -> Field:
        """View a mosaic as (..., height, count, width)."""
        return mosaic.reshape(*mosaic.shape[:-1], len(self.corners), -1)

    def pad(self, mosaic: Field, margin: int) -> Field:
        """Repeat each tile's border `margin` times, and return it as `split` does."""
        tiles = self.split(mosaic)
        rows, columns = (np.arange(-margin, tiles.shape[axis] + margin) for axis in (1, 3))
        return tiles.take(rows, 1, mode="clip").take(columns, 3, mode="clip")

    def double(self, mosaic: Field) -> Field:
        """Upsample each tile bilinearly to twice its size, without mixing it with the next."""
        doubled = resize(mosaic, (2 * mosaic.shape[1], 2 * mosaic.shape[2]))
        tiles = self.split(doubled)
        last, first = tiles[..., :-1, -1], tiles[..., 1:, 0]
        mixed = (first - last) * 0.5  # each took a quarter of the other, which this undoes
        first += mixed
        last -= mixed
        return doubled

    def paste(self, mosaic: Field, field: Field) -> None:
        """Blend a mosaic into a field of the whole frame, fading each tile out towards its edge."""
        zoom = field.shape[-1] // self.frame_shape[1]
        places = [self._slices(corner, zoom) for corner in self.corners]
        feathers = [_feather(corner, self.shape, self.frame_shape, zoom) for corner in self.corners]
        total = np.zeros_like(field[0])
        for place, feather in zip(places, feathers, strict=True):
            total[place] += feather
        change = (mosaic - self.gather(field)) * (
            np.hstack(feathers) / self.gather(total).clip(min=1)
        )
        for place, tile in zip(places, np.moveaxis(self.split(change), 2, 0), strict=True):
            field[:, *place] += tile

    def _slices(self, corner: tuple[int, int], zoom: int) -> tuple[slice, slice]:
        (top, left), (height, width) = corner, self.shape
        return slice(top * zoom, (top + height) * zoom), slice(left * zoom, (left + width) * zoom)


@lru_cache(maxsize=64)
def _make_feather(shape: tuple[int, int], edges: tuple[tuple[bool, bool], ...], zoom: int) -> Field:
    """Return a tile's weight. `edges` says for each axis which of its ends are the frame's."""
    ramps = []
    for side, (is_first, is_last) in zip(shape, edges, strict=True):
        distance = (np.arange(side * zoom, dtype=np.float32) + 0.5) / zoom
        nearest = np.minimum(distance + is_first * side, distance[::-1] + is_last * side)
        ramps.append((nearest / FEATHER_CELLS).clip(max=1))
    return np.outer(ramps[0], ramps[1])


def _feather(
    corner: tuple[int, int], shape: tuple[int, int], frame_shape: tuple[int, int], zoom: int
) -> Field:
    """Return a tile's weight, which falls to 0 at each edge that is not the frame's own."""
    spans = zip(corner, shape, frame_shape, strict=True)
    return _make_feather(
        shape, tuple((start == 0, start + side == end) for start, side, end in spans), zoom
    )
