"""A cache of downscaled frames and their optical flow, kept while the frames are in use."""

from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from anytween.engines.motion.context import NEAR, Context
from anytween.engines.motion.flow import Field, half_size, match
from anytween.engines.motion.presets import Look
from anytween.engines.motion.workers import Once
from anytween.frame import Frame, estimate_range


class Evidence(NamedTuple):
    """One gap, as `gap_of` takes a batch of them."""

    images: Field
    matches: Field
    steps: Field


@dataclass
class _Derived:
    brightness: Once[Field] = field(default_factory=Once)
    matches: WeakKeyDictionary[Frame, Once[Field]] = field(default_factory=WeakKeyDictionary)


class Sightings:
    """Safe to share among threads."""

    def __init__(self, look: Look):
        self.look = look
        self._derived: WeakKeyDictionary[Frame, _Derived] = WeakKeyDictionary()

    def evidence(self, known: Context, place: int) -> Evidence:
        """Of the gap before frame `place`."""
        frames, matches, reaches = known.frames, [], []
        images = self._pictures(frames[place - 1], frames[place])
        for own, other in ((place - 1, place), (place, place - 1)):
            reach = known.reach(own, other)
            outer = self._match(frames[own], frames[2 * own - other if reach else other])
            hint = outer[:2] / -reach if 0 < reach < NEAR else None
            matches.append([self._match(frames[own], frames[other], hint), outer])
            reaches.append(reach)
        return Evidence(images, np.array(matches), np.array(reaches, np.float32))

    def _pictures(self, *frames: Frame) -> Field:
        """The frames' brightness at the working size, stretched alike to run from 0 to 1."""
        pictures = np.stack([self._brightness(frame) for frame in frames])
        low, span = estimate_range(list(pictures))
        pictures -= low
        pictures /= span
        return pictures.clip(-0.1, 1.1, out=pictures).astype(np.float32, copy=False)

    def _match(self, source: Frame, target: Frame, hint: Field | None = None) -> Field:
        def compute() -> Field:
            first, second = map(half_size, self._pictures(source, target))
            return match(first, second, hint, self.look.careful)

        if hint is not None:  # the result depends on more than the two frames
            return compute()
        return self._of(source).matches.setdefault(target, Once()).get(compute)

    def _brightness(self, frame: Frame) -> Field:
        size = self.look.working_size(frame.size)
        seen = self._of(frame).brightness.get(lambda: frame.to_grey(size))
        return seen[::-1, ::-1] if self.look.mirrored else seen

    def _of(self, frame: Frame) -> _Derived:
        return self._derived.setdefault(frame, _Derived())
