"""What the engine derives from frames, kept for as long as the frames themselves are in use."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from anytween.engines.motion.flow import CELL, SMALLEST, Field, half_size, match
from anytween.frame import Frame, levels

T = TypeVar("T")

USUAL_AREA = 640 * 360  # smaller frames are enlarged towards this, at most twice
WHOLE_AREA = 450_000  # frames with more pixels are reduced by a whole factor...
LARGEST_AREA = 600_000  # ...to at most this


def working_size(size: tuple[int, int], zoom: float = 1) -> tuple[int, int]:
    """The size at which the network sees frames of `size`."""
    area = size[0] * size[1]
    if area <= WHOLE_AREA:
        scale = min(2, max(1, math.sqrt(USUAL_AREA / area)))
    else:
        scale = 1 / max(2, math.ceil(math.sqrt(area / LARGEST_AREA)))
    width, height = (max(SMALLEST, CELL * round(side * scale * zoom / CELL)) for side in size)
    return width, height


class Once(Generic[T]):
    """A value that the first thread to want it computes, while any others wait."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.value: T | None = None

    def get(self, compute: Callable[[], T]) -> T:
        with self.lock:
            if self.value is None:
                self.value = compute()
            return self.value


@dataclass
class _Derived:
    brightness: Once[Field] = field(default_factory=Once)
    matches: WeakKeyDictionary[Frame, Once[Field]] = field(default_factory=WeakKeyDictionary)


class Sightings:
    """Safe to share among threads."""

    def __init__(self, zoom: float = 1):
        self.zoom = zoom
        self._derived: WeakKeyDictionary[Frame, _Derived] = WeakKeyDictionary()

    def pictures(self, *frames: Frame) -> list[Field]:
        """The frames' brightness at the working size, stretched alike to run from 0 to 1."""
        pictures = [self._brightness(frame) for frame in frames]
        low, span = levels(pictures)
        return [
            ((picture - low) / span).clip(-0.1, 1.1).astype(np.float32, copy=False)
            for picture in pictures
        ]

    def match(self, source: Frame, target: Frame, hint: Field | None = None) -> Field:
        def compute() -> Field:
            first, second = map(half_size, self.pictures(source, target))
            return match(first, second, hint)

        if hint is not None:  # the result depends on more than the two frames
            return compute()
        return self._of(source).matches.setdefault(target, Once()).get(compute)

    def _brightness(self, frame: Frame) -> Field:
        size = working_size(frame.size, self.zoom)
        return self._of(frame).brightness.get(lambda: frame.brightness(size))

    def _of(self, frame: Frame) -> _Derived:
        return self._derived.setdefault(frame, _Derived())
