"""Stochastic Moving MNIST: two digits that take a new, random velocity at each wall."""

import gzip
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from anytween.data.shot import SPLITS, Split
from anytween.errors import InputError

SIDE, DIGIT, FASTEST, FRAMES = 64, 32, 4, 30
ROOM = SIDE - DIGIT


@dataclass(frozen=True)
class DigitShot:
    images: NDArray[np.uint8]  # (count, 28, 28), to choose from
    seed: tuple[int, int]

    def __len__(self) -> int:
        return FRAMES

    def __getitem__(self, frames: slice) -> NDArray[np.uint8]:
        rng, times = np.random.default_rng(self.seed), range(FRAMES)[frames]
        canvas = np.zeros((len(times), SIDE, SIDE, 1), np.uint16)
        for _ in range(2):
            image = Image.fromarray(self.images[rng.integers(len(self.images))])
            digit = np.asarray(image.resize((DIGIT, DIGIT), Image.Resampling.BILINEAR))
            corners = _walk(rng)
            for picture, time in zip(canvas, times, strict=True):
                y, x = corners[time]
                picture[y : y + DIGIT, x : x + DIGIT, 0] += digit
        return canvas.clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class DigitShots(Sequence[DigitShot]):
    images: NDArray[np.uint8]
    split: Split

    def __len__(self) -> int:
        return 1_000_000_000 if self.split == "train" else 10_000

    @overload
    def __getitem__(self, index: int) -> DigitShot: ...
    @overload
    def __getitem__(self, index: slice) -> list[DigitShot]: ...
    def __getitem__(self, index: int | slice) -> DigitShot | list[DigitShot]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[i] for i in chosen]
        return DigitShot(self.images, (SPLITS.index(self.split), chosen))


def moving_digits(root: Path, split: Split) -> Sequence[DigitShot]:
    """Seeded shots of the MNIST digits in `root`. A twentieth of its training digits validate."""
    name = f"{'t10k' if split == 'test' else 'train'}-images?idx3-ubyte*"
    path = next((found for found in sorted(root.rglob(name)) if found.is_file()), None)
    if path is None:
        raise InputError(f"{root} has no MNIST file {name.replace('?', '-')[:-1]}")
    try:
        stored = path.read_bytes()
        stored = gzip.decompress(stored) if path.suffix == ".gz" else stored
        images = np.frombuffer(stored, np.uint8, offset=16).reshape(-1, 28, 28)
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"{path} is not a whole MNIST file: {error}") from error
    if len(images) < 2:
        raise InputError(f"{path} is not a whole MNIST file: it has too few digits")
    spare = len(images) // 20 + 1
    parts = {"train": images[:-spare], "val": images[-spare:], "test": images}
    return DigitShots(parts[split], split)


def _walk(rng: np.random.Generator) -> list[tuple[int, ...]]:
    """A digit's corner in each frame."""
    corner, velocity = rng.integers(ROOM, size=2), rng.integers(-FASTEST, FASTEST + 1, 2)
    corners = []
    for _ in range(FRAMES):
        for axis in (0, 1):
            if not 0 <= corner[axis] < ROOM:
                inwards = 1 if corner[axis] < 0 else -1
                corner[axis] = 0 if inwards > 0 else ROOM - 1
                velocity[axis] = inwards * rng.integers(1, FASTEST + 1)
                velocity[1 - axis] = rng.integers(-FASTEST, FASTEST + 1)
        corners.append(tuple(corner.tolist()))
        corner += velocity
    return corners
