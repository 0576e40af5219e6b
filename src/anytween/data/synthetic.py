"""A generated colour scene that can be drawn at any moment and any size."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.data.shots import SPLITS, Split

# A generated colour scene that can be drawn at any moment and any size.

Colour = tuple[int, int, int]

WIDTH, HEIGHT = 640, 360  # the units in which the scene is laid out
PERIOD = 2.05  # seconds after which it repeats: no whole number of frames, at any usual rate
_FINE = 2  # drawn this much larger and then shrunk, for smooth edges
_SHIFT = 4  # bits of OpenCV's fixed-point coordinates


def meadow(time: float, size: tuple[int, int] = (WIDTH, HEIGHT)) -> NDArray[np.uint8]:
    """RGB at `time` seconds: a ball bounds past hills, a fence and a windmill."""
    phase = time / PERIOD
    sky = np.array([[(70, 130, 215)], [(255, 225, 185)]], np.uint8)
    picture = cv2.resize(sky, (size[0] * _FINE, size[1] * _FINE))
    scale = np.array(picture.shape[1::-1]) / (WIDTH, HEIGHT) * 2**_SHIFT

    def fill(x: NDArray[np.float64], y: NDArray[np.float64], colour: Colour) -> None:
        outline = np.rint(np.stack([x, y], -1) * scale).astype(np.int32)
        cv2.fillPoly(picture, [outline], colour, cv2.LINE_AA, _SHIFT)

    def disc(
        x: float, y: float, radius: float, colour: Colour, arc: tuple[float, float] = (0, 1)
    ) -> None:
        angles = np.linspace(*arc, 48) * math.tau
        fill(
            np.append(x + radius * np.cos(angles), x),
            np.append(y + radius * np.sin(angles), y),
            colour,
        )

    def box(x: float, y: float, width: float, height: float, colour: Colour) -> None:
        fill(x + width * np.array([0.0, 1, 1, 0]), y + height * np.array([0.0, 0, 1, 1]), colour)

    disc(110, 70, 34, (255, 244, 200))
    across = np.linspace(-10, WIDTH + 10, 240)
    for level, wave, colour in ((205, 0.011, (110, 140, 175)), (245, 0.017, (85, 145, 110))):
        ridge = level + 22 * np.sin(across * wave + level) + 7 * np.sin(across * wave * 3.1)
        fill(np.append(across, [WIDTH + 10, -10]), np.append(ridge, [HEIGHT, HEIGHT]), colour)
    fill(np.array([478.0, 502, 518, 462]), np.array([120.0, 120, 262, 262]), (235, 225, 205))
    for sail in range(4):
        turn = np.exp(1j * math.tau * (sail + phase) / 4)
        corners = np.array([8 - 3j, 92 - 3j, 92 + 20j, 26 + 14j]) * turn
        fill(490 + corners.real, 124 + corners.imag, (150, 75, 50))
    disc(490, 124, 9, (70, 45, 35))

    box(0, 280, WIDTH, HEIGHT, (105, 170, 75))
    stretch = 240  # of ground that passes in each period
    plants = np.random.default_rng(0).uniform((0, 286, 2), (stretch, HEIGHT, 5), (36, 3))
    for start in np.arange(-1, 4) * stretch - phase % 1 * stretch:
        for index, (x, y, radius) in enumerate(plants):
            disc(start + x, y, radius, ((250, 235, 120), (60, 125, 55), (245, 245, 250))[index % 3])
        for x in (20, 100, 180):
            box(start + x, 244, 10, 46, (120, 85, 55))
    box(0, 256, WIDTH, 6, (150, 110, 70))

    x = 250 + 70 * math.sin(math.tau * phase)
    y = 250 - 50 * (1 - math.cos(2 * math.tau * phase)) / 2 * 1.6
    for part, paint in enumerate(((225, 60, 50), (250, 250, 245), (40, 95, 190)) * 2):
        disc(x, y, 38, paint, (part / 6 + phase / 2, (part + 1) / 6 + phase / 2))
    return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA), np.uint8)


# A generated scene that cannot be played backwards: bursts that spread, fall and fade.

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
