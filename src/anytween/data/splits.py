"""What a model learns from, and what is held out to try it on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anytween.data.datasets import read_dataset
from anytween.data.shots import Shot, good_frames, read_clips
from anytween.data.synthetic import spark_shots
from anytween.errors import InputError
from anytween.frame import Frame
from anytween.media import Source
from anytween.progress import Note

Prepare = Callable[[Frame], NDArray[Any]]  # to (H, W, C)

SHORTEST, LONGEST = 3, 64  # frames in a shot; one of more strides than that is divided
SMALLEST = 16  # pixels on a side
MEMORY = 2_000_000_000  # bytes of frames; longer footage is sampled evenly
MANY = 8  # clips, from which whole ones are held out


@dataclass(frozen=True)
class Splits:
    train: Sequence[Shot]
    val: Sequence[Shot]

    def sample(self) -> list[Shot]:
        """Some of the shots, evenly spread."""
        return [self.train[n] for n in range(0, len(self.train), len(self.train) // 64 + 1)]


class _Sample:
    """As many shots as fill MEMORY, at random from however many are added."""

    def __init__(self, rng: np.random.Generator):
        self.rng, self.seen, self.bytes = rng, 0, 0
        self.heap: list[tuple[float, int, Path, NDArray[Any]]] = []  # the lowest draw goes first

    def add(self, clip: Path, shot: NDArray[Any]) -> None:
        self.seen, self.bytes = self.seen + 1, self.bytes + shot.nbytes
        heappush(self.heap, (self.rng.random(), self.seen, clip, shot))
        while self.bytes - self.heap[0][3].nbytes >= MEMORY:
            self.bytes -= heappop(self.heap)[3].nbytes

    def clips(self) -> list[list[NDArray[Any]]]:
        """Each clip's shots, in the order in which they came."""
        kept = sorted(self.heap, key=itemgetter(1))
        return [[shot for *_, shot in shots] for _, shots in groupby(kept, itemgetter(2))]


def from_dataset(name: str, root: Path) -> Splits:
    material = Splits(read_dataset(name, root, "train"), read_dataset(name, root, "val"))
    if not material.train:
        raise InputError(f"{root} has none of the training clips of {name}")
    return material


def from_scene() -> Splits:
    return Splits(spark_shots("train"), spark_shots("val"))


def from_footage(
    footage: Sequence[Path], prepare: Prepare, rng: np.random.Generator, note: Note, stride: int
) -> Splits:
    """Of many clips, a tenth are held out. Of few, the last fifth of each one is."""
    sample = _Sample(rng.spawn(1)[0])

    def read(source: Source) -> None:
        for shot in _shots(source, prepare, note, LONGEST * stride):
            sample.add(source.path, shot)

    read_clips(footage, read, note)
    if not (clips := sample.clips()):
        raise InputError(f"the footage has no shot of {SHORTEST} frames or more to learn from")
    channels = {shot.shape[3] for clip in clips for shot in clip}
    if len(channels) > 1 and channels != {1, 3}:
        raise InputError("the clips have different numbers of channels")
    if len(clips) >= MANY:
        held = rng.permutation(len(clips)) < round(len(clips) / 10)
        parts = [([], clip) if out else (clip, []) for clip, out in zip(clips, held, strict=True)]
    else:
        parts = [_without_end(clip) for clip in clips]
    return Splits(*([shot for part in parts for shot in part[side]] for side in (0, 1)))


def _shots(source: Source, prepare: Prepare, note: Note, longest: int) -> Iterator[NDArray[Any]]:
    width, height = source.info.size
    if min(width, height) < SMALLEST:
        raise InputError(
            f"{source.path} is {width}x{height}; training needs {SMALLEST} pixels a side"
        )
    for _, frames in groupby(good_frames(source, note), lambda found: found[0]):
        pictures = (prepare(frame) for _, _, frame in frames)
        while run := list(islice(pictures, 1)):
            run += islice(pictures, min(longest, max(16, MEMORY // 8 // run[0].nbytes)) - 1)
            if len(run) >= SHORTEST:
                yield np.stack(run)


def _without_end(clip: list[NDArray[Any]]) -> tuple[list[NDArray[Any]], list[NDArray[Any]]]:
    """The clip's shots before and after the start of its last fifth."""
    total = sum(map(len, clip))
    starts = np.cumsum([0, *map(len, clip)])
    cuts = (total - total // 5 * (total >= 5 * SHORTEST) - starts).clip(0)
    halves = [np.split(shot, [cut]) for shot, cut in zip(clip, cuts, strict=False)]
    early, late = ([half[n] for half in halves if len(half[n]) >= SHORTEST] for n in (0, 1))
    return early, late
