"""A generated scene that cannot be played backwards: bursts that spread, fall and fade."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from anytween.data.shot import SPLITS, Split

Floats = NDArray[np.float32]

SIDE = 32
FRAMES = 256  # in a shot
PAUSE = 12  # frames between bursts, on average
LIFE = 40  # frames after which one has faded to nothing
COLOURS = np.array([(1, 0.45, 0.15), (0.25, 0.6, 1), (0.35, 1, 0.4), (1, 0.3, 0.8)], np.float32)


@dataclass(frozen=True)
class SparkShot:
    seed: tuple[int, int]

    def __len__(self) -> int:
        return FRAMES

    def __getitem__(self, frames: slice) -> NDArray[np.uint8]:
        rng, times = np.random.default_rng(self.seed), np.arange(FRAMES, dtype=np.float32)[frames]
        across = np.arange(SIDE, dtype=np.float32)
        sky = rng.uniform(0.02, (0.14, 0.12, 0.26))[:, None] * (0.5 + across / SIDE)
        light = np.empty((3, len(times), SIDE, SIDE), np.float32)
        light[:] = sky[:, None, :, None]
        slots = np.arange(-LIFE - PAUSE, FRAMES, PAUSE) + rng.uniform(0, PAUSE)
        bursts = rng.uniform((0, 5, 4, 7, 0), (PAUSE, 27, 17, 11, len(COLOURS)), (len(slots), 5))
        bursts[:, 0] += slots
        for birth, x, y, reach, colour in bursts.tolist():
            alive = (times > birth) & (times < birth + LIFE)
            if alive.any():
                glow = _glow(times[alive] - birth, across - x, across - y, reach)
                light[:, alive] += 1.8 * COLOURS[int(colour), :, None, None, None] * glow
        return np.asarray(np.rint(255 * (1 - np.exp(-np.moveaxis(light, 0, -1)))), np.uint8)


def _glow(ages: Floats, across: Floats, down: Floats, reach: float) -> Floats:
    """A soft ring at each age, (ages, H, W), from each column's and row's offset to its origin."""
    age = ages[:, None, None]
    fall, radius = 0.12 * age + 0.006 * age**2, reach * (1 - np.exp(-age / 14))
    shell = (np.sqrt(across**2 + (down[:, None] - fall) ** 2) - radius) / (2.8 + 0.03 * age)
    brightness = (1 - np.exp(-((age / 3.5) ** 2))) * (1 - age / LIFE).clip(0) ** 1.5
    return np.asarray(brightness / (1 + shell**2 / 4) ** 4)


def spark_shots(split: Split) -> list[SparkShot]:
    """Shots that are drawn when they are read. No two splits share one."""
    count = 100_000 if split == "train" else 1000
    return [SparkShot((SPLITS.index(split), number)) for number in range(count)]
