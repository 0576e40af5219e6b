"""Small copies of frames, on which every judgement is made."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.frame import Format, Frame, resized

Map = NDArray[np.float32]

AREA = 160 * 96  # averages away grain and most codec noise, yet a cursor in 4K still shows
BLOCK = 8  # side of the squares over which change is pooled
SHORTEST_SIDE = 4 * BLOCK  # optical flow needs this much, however thin the frame
HOLE = 0.25  # a pixel made from more than this share of NaN is unknown
BLANK = 0.02  # contrast, as a share of a change, that is lost in it
TUNED_AREA = 640 * 360  # a smaller frame is averaged less, so more of its codec's noise is left...
MOST_GRAIN = 2.0  # ...up to this many times as much


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """Brightness, then any colour differences, as (C, H, W) in units of the format's peak."""

    channels: Map
    level: float  # the scale of rounding and codec noise; 0 for floats, whose units are unknown
    grain: float  # how many times more of that noise it keeps than a large frame's thumbnail

    @classmethod
    def of(cls, frame: Frame, last: Self | None = None) -> Self:
        """The `last` thumbnail gives the size, and fills holes of NaN so that they are no event."""
        form = frame.format
        size = (last.channels.shape[2], last.channels.shape[1]) if last else _fitted(*frame.size)
        planes = tuple(
            resized(plane, size).astype(np.float32, copy=False) for plane in frame.planes
        )
        grey = Frame(planes, form).brightness(size)
        colours = np.stack(planes[:-1] if form.alpha else planes) / np.float32(form.peak)
        tints = colours[1:] - (np.float32(0.5) if form.colour == "yuv" else colours.mean(axis=0))
        if form.alpha:
            tints *= planes[-1] / np.float32(form.peak)
        channels = np.concatenate([grey[None], tints])
        if last and form.dtype.kind == "f" and (holes := ~np.isfinite(frame.planes[0])).any():
            channels = np.where(resized(holes, size) > HOLE, last.channels, channels)
        return cls(channels, _level(form), last.grain if last else _grain(frame))

    @cached_property
    def coarse(self) -> Map:
        """The channels at half the size, for all that does not hang on small things."""
        return np.stack([pooled(channel, 2) for channel in self.channels])

    @cached_property
    def contrast(self) -> float:
        """The spread of the picture's values: the yardstick, since units are arbitrary."""
        return float(self.coarse.var(axis=(1, 2), dtype=np.float64).sum() ** 0.5)

    def blank_beside(self, other: Self) -> bool:
        """Whether this is a plain colour, next to how far it is from the other picture."""
        return self.contrast <= BLANK * float(difference(self.coarse, other.coarse).mean())


def difference(first: Map, second: Map) -> Map:
    """Absolute difference, summed over channels: (C, H, W) to (H, W)."""
    total: Map = np.abs(first - second).sum(axis=0)
    return total


def pooled(values: Map, side: int) -> Map:
    """The mean of each square of a map."""
    height, width = values.shape
    size = width // side, height // side
    return np.asarray(cv2.resize(values, size, interpolation=cv2.INTER_AREA), np.float32)


def _fitted(width: int, height: int) -> tuple[int, int]:
    """Every frame gives about the same area, so one set of thresholds fits all sizes."""
    across = np.clip((AREA * width / height) ** 0.5, SHORTEST_SIDE, AREA / SHORTEST_SIDE)
    return BLOCK * round(across / BLOCK), BLOCK * round(AREA / across / BLOCK)


def _level(form: Format) -> float:
    if form.dtype.kind == "f":
        return 0.0
    return 1 / 255 if form.colour == "yuv" else 1 / form.peak  # deep video is no less lossy


def _grain(frame: Frame) -> float:
    """Only YUV has been through a lossy codec."""
    excess = (TUNED_AREA / frame.planes[0].size) ** 0.25 if frame.format.colour == "yuv" else 1
    return float(np.clip(excess, 1, MOST_GRAIN))
