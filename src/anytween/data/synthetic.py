"""Two procedural scenes, which need no download.

The meadow is a cartoon that can be rendered at any time and size, so the demo and the tests have a
true frame for every made one. The sparks are tiny fireworks, on which the bundled diffusion model
is trained: they spread, fall and fade, so they look wrong when played backwards.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.data.shots import SPLITS, Split

Colour = tuple[int, int, int]
Floats = NDArray[np.float32]

MEADOW_SIZE_PIXELS = 640, 360  # the meadow's own coordinates
PERIOD_SECONDS = 2.05  # of the meadow: no whole number of frames, at any usual rate
_SUPERSAMPLING_FACTOR = 2
_FRACTION_BITS = 4  # of OpenCV's fixed-point coordinates

SPARK_SIDE_PIXELS = 32
SPARK_SHOT_FRAMES = 256
BURST_GAP_FRAMES = 12  # on average
BURST_LIFE_FRAMES = 40  # after which a burst has faded to nothing
BURST_COLOURS = np.array([(1, 0.45, 0.15), (0.25, 0.6, 1), (0.35, 1, 0.4), (1, 0.3, 0.8)], "f4")


def render_meadow(time: float, size: tuple[int, int] = MEADOW_SIZE_PIXELS) -> NDArray[np.uint8]:
    """Render a ball bouncing past hills, a fence and a windmill, at `time` seconds: (H, W, 3)."""
    phase = time / PERIOD_SECONDS
    right, bottom = MEADOW_SIZE_PIXELS
    sky = np.array([[(70, 130, 215)], [(255, 225, 185)]], np.uint8)
    canvas = cv2.resize(sky, (size[0] * _SUPERSAMPLING_FACTOR, size[1] * _SUPERSAMPLING_FACTOR))
    scale = np.array(size) * _SUPERSAMPLING_FACTOR / MEADOW_SIZE_PIXELS * 2**_FRACTION_BITS

    def polygon(x: NDArray[np.float64], y: NDArray[np.float64], colour: Colour) -> None:
        outline = np.rint(np.stack([x, y], -1) * scale).astype(np.int32)
        cv2.fillPoly(canvas, [outline], colour, cv2.LINE_AA, _FRACTION_BITS)

    def disc(
        x: float, y: float, radius: float, colour: Colour, turns: tuple[float, float] = (0, 1)
    ) -> None:
        angles = np.linspace(*turns, 48) * math.tau
        rim_x, rim_y = x + radius * np.cos(angles), y + radius * np.sin(angles)
        polygon(np.append(rim_x, x), np.append(rim_y, y), colour)

    def box(x: float, y: float, width: float, height: float, colour: Colour) -> None:
        polygon(x + width * np.array([0.0, 1, 1, 0]), y + height * np.array([0.0, 0, 1, 1]), colour)

    # The sun, two ranges of hills, and the windmill.
    disc(110, 70, 34, (255, 244, 200))
    ridge_x = np.linspace(-10, right + 10, 240)
    for level, omega, colour in ((205, 0.011, (110, 140, 175)), (245, 0.017, (85, 145, 110))):
        ridge_y = level + 22 * np.sin(ridge_x * omega + level) + 7 * np.sin(ridge_x * omega * 3.1)
        polygon(np.append(ridge_x, [right + 10, -10]), np.append(ridge_y, [bottom, bottom]), colour)
    polygon(np.array([478.0, 502, 518, 462]), np.array([120.0, 120, 262, 262]), (235, 225, 205))
    for sail in range(4):
        rotation = np.exp(1j * math.tau * (sail + phase) / 4)
        corners = np.array([8 - 3j, 92 - 3j, 92 + 20j, 26 + 14j]) * rotation
        polygon(490 + corners.real, 124 + corners.imag, (150, 75, 50))
    disc(490, 124, 9, (70, 45, 35))

    # The grass, flowers and fence, which scroll by one tile in each period.
    box(0, 280, right, bottom, (105, 170, 75))
    tile_width = 240
    plants = np.random.default_rng(0).uniform((0, 286, 2), (tile_width, bottom, 5), (36, 3))
    for left in np.arange(-1, 4) * tile_width - phase % 1 * tile_width:
        for index, (x, y, radius) in enumerate(plants):
            disc(left + x, y, radius, ((250, 235, 120), (60, 125, 55), (245, 245, 250))[index % 3])
        for x in (20, 100, 180):
            box(left + x, 244, 10, 46, (120, 85, 55))
    box(0, 256, right, 6, (150, 110, 70))

    # The ball.
    x = 250 + 70 * math.sin(math.tau * phase)
    y = 250 - 50 * (1 - math.cos(2 * math.tau * phase)) / 2 * 1.6
    for sector, paint in enumerate(((225, 60, 50), (250, 250, 245), (40, 95, 190)) * 2):
        disc(x, y, 38, paint, (sector / 6 + phase / 2, (sector + 1) / 6 + phase / 2))
    return np.asarray(cv2.resize(canvas, size, interpolation=cv2.INTER_AREA), np.uint8)


def list_spark_shots(split: Split) -> list["SparkShot"]:
    """List a split's shots of the sparks scene. No two splits share one."""
    count = 100_000 if split == "train" else 1000
    return [SparkShot((SPLITS.index(split), number)) for number in range(count)]


@dataclass(frozen=True)
class SparkShot:
    """An RGB `Shot` of the sparks scene, rendered from its seed whenever it is read."""

    seed: tuple[int, int]

    def __len__(self) -> int:
        return SPARK_SHOT_FRAMES

    def __getitem__(self, frames: slice) -> NDArray[np.uint8]:
        side, gap, life = SPARK_SIDE_PIXELS, BURST_GAP_FRAMES, BURST_LIFE_FRAMES
        rng, times = np.random.default_rng(self.seed), np.arange(len(self), dtype="f4")[frames]
        axis = np.arange(side, dtype=np.float32)
        sky = rng.uniform(0.02, (0.14, 0.12, 0.26))[:, None] * (0.5 + axis / side)
        light = np.empty((3, len(times), side, side), np.float32)
        light[:] = sky[:, None, :, None]
        starts = np.arange(-life - gap, len(self), gap) + rng.uniform(0, gap)
        low, high = (0, 5, 4, 7, 0), (gap, 27, 17, 11, len(BURST_COLOURS))
        bursts = rng.uniform(low, high, (len(starts), 5))
        bursts[:, 0] += starts
        for birth, x, y, max_radius, colour in bursts.tolist():
            alive = (times > birth) & (times < birth + life)
            if alive.any():
                ring = _render_burst(times[alive] - birth, axis - x, axis - y, max_radius)
                light[:, alive] += 1.8 * BURST_COLOURS[int(colour), :, None, None, None] * ring
        return np.asarray(np.rint(255 * (1 - np.exp(-np.moveaxis(light, 0, -1)))), np.uint8)


def _render_burst(ages: Floats, dx: Floats, dy: Floats, max_radius: float) -> Floats:
    """Render a soft ring at each age in frames: (ages, H, W).

    `dx` and `dy` are each column's and each row's offset from where the burst began.
    """
    age = ages[:, None, None]
    fall, radius = 0.12 * age + 0.006 * age**2, max_radius * (1 - np.exp(-age / 14))
    distance = (np.sqrt(dx**2 + (dy[:, None] - fall) ** 2) - radius) / (2.8 + 0.03 * age)
    brightness = (1 - np.exp(-((age / 3.5) ** 2))) * (1 - age / BURST_LIFE_FRAMES).clip(0) ** 1.5
    return np.asarray(brightness / (1 + distance**2 / 4) ** 4)
