"""The context frames of one request, with their times."""

from collections.abc import Sequence
from dataclasses import dataclass

from anytween.frame import Frame

# How far a frame lies beyond an anchor, in lengths of the gap:
FARTHEST = 2.5  # past this it says little about the anchor's speed
NEAR = 0.4  # within this the gap is long, and that speed is a guide across it


@dataclass(frozen=True)
class Context:
    frames: Sequence[Frame]
    times: Sequence[float]

    def __getitem__(self, part: slice) -> "Context":
        return Context(self.frames[part], self.times[part])

    def reversed(self) -> "Context":
        return Context(self.frames[::-1], [-time for time in self.times[::-1]])

    def reach(self, own: int, other: int) -> float:
        """How far the frame beyond anchor `own` lies, in gaps; 0 if there is none to use."""
        beyond, times = 2 * own - other, self.times
        if not 0 <= beyond < len(times):
            return 0
        reach = (times[own] - times[beyond]) / (times[other] - times[own])
        return reach if reach <= FARTHEST else 0

    def is_long(self, place: int) -> bool:
        """Whether the gap before frame `place` dwarfs the steps on both sides of it."""
        return 0 < self.reach(place - 1, place) < NEAR and 0 < self.reach(place, place - 1) < NEAR
