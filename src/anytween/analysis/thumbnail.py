"""Small copies of frames, on which every judgement is made."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.frame import Frame, Plane, resized

Map = NDArray[np.float32]

AREA = 160 * 96  # averages away grain and most codec noise, yet a cursor in 4K still shows
BLOCK = 8  # side of the squares over which change is pooled
SHORTEST_SIDE = 4 * BLOCK  # optical flow needs this much, however thin the frame


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """Brightness, then any colour differences, as (C, H, W) in units of the format's peak."""

    channels: Map

    @classmethod
    def of(cls, frame: Frame) -> Self:
        """Every frame gives about the same area, so one set of thresholds fits all sizes."""
        form = frame.format
        width, height = frame.size
        across = np.clip((AREA * width / height) ** 0.5, SHORTEST_SIDE, AREA / SHORTEST_SIDE)
        size = BLOCK * round(across / BLOCK), BLOCK * round(AREA / across / BLOCK)
        planes = tuple(_shrunk(plane, size) for plane in frame.planes)
        grey = Frame(planes, form).brightness(size)
        colours = np.stack(planes[:-1] if form.alpha else planes) / np.float32(form.peak)
        if form.colour == "yuv":
            tints = colours[1:] - np.float32(0.5)
        else:
            tints = colours[1:] - colours.mean(axis=0)
        if form.alpha:
            tints *= planes[-1] / np.float32(form.peak)
        return cls(np.concatenate([grey[None], tints]))

    @property
    def grey(self) -> Map:
        """The brightness channel."""
        grey: Map = self.channels[0]
        return grey

    @cached_property
    def contrast(self) -> float:
        """The spread of the picture's values: the yardstick, since units are arbitrary."""
        return float(sum(cv2.meanStdDev(c - c[0, 0])[1].item() ** 2 for c in self.channels) ** 0.5)

    def change(self, other: Self) -> Map:
        """Mean absolute difference in each block, summed over channels."""
        return pooled(np.abs(self.channels - other.channels).sum(axis=0))


def pooled(values: Map, side: int = BLOCK) -> Map:
    """The mean of each square of a map."""
    height, width = values.shape
    return resized(values, (width // side, height // side))


def _shrunk(plane: Plane, size: tuple[int, int]) -> Map:
    """Halving integers is several times as fast as any other resize, so do that first."""
    while plane.dtype in (np.uint8, np.uint16):
        height, width = (side // 2 for side in plane.shape)
        if width < 1.5 * size[0] or height < 1.5 * size[1]:
            break
        even = plane[: 2 * height, : 2 * width]
        plane = cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
    return resized(plane.astype(np.float32, copy=False), size)
