"""Shots to score on, with where they come from and the range of their values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from anytween.data.shot import Shot
from anytween.evaluation.pictures import Extent, extent_of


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
