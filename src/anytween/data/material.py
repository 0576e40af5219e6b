"""What a model learns from, and what is held out to try it on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anytween.data.datasets import read_dataset
from anytween.data.footage import good_frames, read_clips
from anytween.data.shot import Shot
from anytween.data.sparks import spark_shots
from anytween.errors import InputError
from anytween.frame import Frame
from anytween.media import Source
from anytween.timeline import Note

Picture = Callable[[Frame], NDArray[Any]]  # to (H, W, C)

SHORTEST, LONGEST = 3, 64  # frames in a shot; one of more strides than that is divided
SMALLEST = 16  # pixels on a side
MEMORY = 2_000_000_000  # bytes of frames; longer footage is sampled evenly
MANY = 8  # clips, from which whole ones are held out


@dataclass(frozen=True)
class Material:
    shots: Sequence[Shot]
    held_out: Sequence[Shot]

    def sample(self) -> list[Shot]:
        """Some of the shots, evenly spread."""
        return [self.shots[n] for n in range(0, len(self.shots), len(self.shots) // 64 + 1)]


def from_dataset(name: str, root: Path) -> Material:
    material = Material(read_dataset(name, root, "train"), read_dataset(name, root, "val"))
    if not material.shots:
        raise InputError(f"{root} has none of the training clips of {name}")
    return material


def from_scene() -> Material:
    return Material(spark_shots("train"), spark_shots("val"))


def from_footage(
    footage: Sequence[Path], picture: Picture, rng: np.random.Generator, note: Note, stride: int
) -> Material:
    """Of many clips, a tenth are held out. Of few, the last fifth of each one is."""
    kept: dict[tuple[Path, int], NDArray[Any]] = {}  # by clip and place in it
    seen = 0

    def read(source: Source) -> None:
        nonlocal seen
        for shot in _shots(source, picture, note, LONGEST * stride):
            seen += 1
            if sum(other.nbytes for other in kept.values()) >= MEMORY:
                if (slot := rng.integers(seen)) >= len(kept):
                    continue
                del kept[list(kept)[slot]]
            kept[source.path, seen] = shot

    read_clips(footage, read, note)
    if not kept:
        raise InputError(f"the footage has no shot of {SHORTEST} frames or more to learn from")
    channels = {shot.shape[3] for shot in kept.values()}
    if len(channels) > 1 and channels != {1, 3}:
        raise InputError("the clips have different numbers of channels")
    clips = [[kept[key] for key in keys] for _, keys in groupby(kept, lambda key: key[0])]
    if len(clips) >= MANY:
        held = rng.permutation(len(clips)) < round(len(clips) / 10)
        parts = [([], clip) if out else (clip, []) for clip, out in zip(clips, held, strict=True)]
    else:
        parts = [_without_end(clip) for clip in clips]
    return Material(*([shot for part in parts for shot in part[side]] for side in (0, 1)))


def _shots(source: Source, picture: Picture, note: Note, longest: int) -> Iterator[NDArray[Any]]:
    width, height = source.video.size
    if min(width, height) < SMALLEST:
        raise InputError(
            f"{source.path} is {width}x{height}; training needs {SMALLEST} pixels a side"
        )
    for _, frames in groupby(good_frames(source, note), lambda found: found[0]):
        pictures = (picture(frame) for _, _, frame in frames)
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
