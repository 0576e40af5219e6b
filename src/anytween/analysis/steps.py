"""The change from one good frame to the next."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anytween.analysis.matching import flow
from anytween.analysis.thumbnail import BLOCK, Map, Thumbnail, difference, pooled


@dataclass(frozen=True, eq=False)
class Step:
    """Two pictures and the time between them. Measures are made on demand, once."""

    start: Thumbnail
    end: Thumbnail
    seconds: float

    @cached_property
    def pixels(self) -> Map:
        """The change at each pixel of the thumbnail."""
        return difference(self.start.channels, self.end.channels)

    @cached_property
    def blocks(self) -> Map:
        """The mean change in each block."""
        return pooled(self.pixels, BLOCK)

    @cached_property
    def peak(self) -> float:
        """The change in the block that changes most, so that small movers count in full."""
        return float(self.blocks.max())

    @cached_property
    def mean(self) -> float:
        """The change over the whole picture."""
        return float(self.blocks.mean())

    @cached_property
    def sharpest(self) -> float:
        """The change at the pixel that changes most: all that a cursor leaves."""
        return float(self.pixels.max())

    @cached_property
    def travel(self) -> float:
        """How far what changes has moved, in coarse pixels. Costly, but it does not level off."""
        distance = np.linalg.norm(flow(self.start.coarse, self.end.coarse), axis=2)
        return float(np.average(distance, weights=pooled(self.pixels, 2))) if self.peak else 0.0

    def share(self, seconds: float) -> float:
        """How much of this step would fit in that time, if it is the shorter."""
        return seconds / self.seconds if seconds < self.seconds else 1.0
