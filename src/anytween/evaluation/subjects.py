"""Shots to score on, with where they come from and the range of their values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anytween.data.shot import Shot

Extent = tuple[float, float]  # the values that count as black and as white


@dataclass(frozen=True)
class Subject:
    name: str
    shot: Shot
    numbers: Sequence[int] | None = None  # of its frames in their clip, if not from 0
    clip_extent: Extent | None = None

    @cached_property
    def extent(self) -> Extent:
        frames = (self.shot[n : n + 1] for n in range(len(self.shot)))
        return self.clip_extent or extent_of(frames)


def numbered(shots: Iterable[Shot]) -> list[Subject]:
    return [Subject(f"shot {number}", shot) for number, shot in enumerate(shots)]


def extent_of(arrays: Iterable[NDArray[Any]]) -> Extent:
    """All of 8 bits. Deeper data seldom fills its type, so it gets the range that it uses."""
    low, high = np.inf, -np.inf
    for array in arrays:
        if array.dtype == np.uint8:
            return 0.0, 255.0
        if (finite := array[np.isfinite(array)]).size:
            low, high = min(low, float(finite.min())), max(high, float(finite.max()))
    return (0.0, 1.0) if low > high else (low, high if high > low else low + 1)


def unit(picture: NDArray[Any], extent: Extent) -> NDArray[np.float32]:
    """Values from 0 to 1 across the extent. NaN and infinity become 0."""
    low, high = extent
    scaled = (picture.astype(np.promote_types(picture.dtype, np.float32)) - low) / (high - low)
    return np.asarray(np.nan_to_num(scaled, copy=False, posinf=0, neginf=0), np.float32)
