"""More rain than a few radar events hold: the real events varied, and generated fields.

Rain is in mm/h. A generated field is a stochastic cascade, as in STEPS (Bowler, Pierce and Seed,
2006): Gaussian noise with a power-law spectrum, whose small scales change sooner than its large
ones. It is carried by a wind, and made log-normal above a threshold.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from anytween.data.shots import Shot

Floats = NDArray[np.float32]

GENERATED_SHARE = 0.25  # of the clips
GENERATED_FRAMES = 20  # at most, in one clip
PERIOD_PIXELS = 192  # after which a generated field repeats
RAIN_SPAN, RAIN_KNEE = 150.0, 1.0  # the heaviest rain that a model makes, and typical rain
MIN_RAIN = 0.1  # less is reported as none


def draw_rain(
    shots: Sequence[Shot], rng: Generator, frames: int, side: int, least: int = 0
) -> Floats:
    """Draw from `least` to `frames` frames of rain, (T, side, side, 1), with NaN out of range."""
    if rng.random() < GENERATED_SHARE:
        rain = generate_rain(rng, min(frames, max(least, GENERATED_FRAMES)), side)
    else:
        lengths = np.array([len(shot) for shot in shots])
        shot = shots[rng.choice(len(shots), p=lengths / lengths.sum())]
        start = int(rng.integers(max(0, len(shot) - frames) + 1))
        rain = _vary_view(shot[start : start + frames][..., 0].astype(np.float32), rng, side)
        rain = _draw_between(rng, 0.5, 2.5) * rain.clip(0) ** _draw_between(rng, 0.85, 1.15)
    return np.asarray(np.where(rain < MIN_RAIN, 0, rain), np.float32)[..., None]


def generate_rain(rng: Generator, frames: int, side: int) -> Floats:
    """Generate (frames, side, side) of rain that drifts, grows and decays."""
    across, down = np.fft.rfftfreq(PERIOD_PIXELS), np.fft.fftfreq(PERIOD_PIXELS)[:, None]
    angle = rng.uniform(0, np.pi)  # of the bands that it lies in
    along = (across * np.cos(angle) + down * np.sin(angle)) ** 2
    frequency = np.sqrt(across**2 + down**2 + along * rng.uniform(0, 3))
    largest = _draw_between(rng, 25, 300)  # wavelength, from showers to a front
    amplitude = (frequency**2 + largest**-2) ** -rng.uniform(0.7, 0.95)
    amplitude *= np.exp(-((frequency * rng.uniform(1, 4)) ** 2))
    amplitude *= PERIOD_PIXELS / np.sqrt(2 * np.mean(amplitude**2))
    lifetime = _draw_between(rng, 4, 20) * (32 * frequency + 0.1) ** -rng.uniform(0.8, 1.2)
    memory = np.exp(-1 / lifetime).astype(np.float32)

    def draw_spectrum() -> NDArray[np.complex64]:
        noise = rng.standard_normal((*amplitude.shape, 2), np.float32).view(np.complex64)
        return np.asarray(noise[..., 0] * amplitude, np.complex64)

    def draw_smooth(knots: int) -> Floats:
        values = rng.standard_normal((knots, knots), np.float32)
        return np.asarray(cv2.resize(values, (side, side), interpolation=cv2.INTER_CUBIC), "f4")

    speed = _draw_between(rng, 0.5, 3)
    wind = [speed * (rng.normal() + rng.uniform(0, 0.15) * draw_smooth(3)) for _ in "xy"]
    terrain = rng.uniform(0, 1) ** 2 * 0.6 * draw_smooth(int(rng.integers(3, 12)))  # stays put
    threshold, steepness, level = rng.uniform(-0.4, 1.3), rng.uniform(0.6, 1.4), rng.uniform(0.3, 3)
    spectrum, trend, fields = draw_spectrum(), draw_spectrum(), []
    y, x = np.indices((side, side), np.float32)
    for time in range(frames):
        trend = memory**3 * trend + np.sqrt(1 - memory**6) * draw_spectrum()
        spectrum = (
            memory * spectrum + np.sqrt((1 - memory**2) * (1 - memory**4) / (1 + memory**4)) * trend
        )
        field = np.fft.irfft2(spectrum).astype(np.float32)
        places = np.array([x, y] - (time - frames / 3) * np.array(wind), np.float32)
        fields.append(
            cv2.remap(field, places[0], places[1], cv2.INTER_CUBIC, None, cv2.BORDER_WRAP)
        )
    excess = (np.array(fields) + terrain - threshold).clip(0, 3.2)
    return np.asarray(level * np.expm1(steepness * excess), np.float32)


def _vary_view(rain: Floats, rng: Generator, side: int) -> Floats:
    """Crop (T, H, W) at a random place, angle and resolution, perhaps with a wind added."""
    height, width = rain.shape[1:]
    zoom = _draw_between(rng, 0.75, 1.8)
    margin = np.minimum(side / zoom / 2, (width / 2, height / 2))
    centre = rng.uniform(margin, np.subtract((width, height), margin))
    matrix = np.array(cv2.getRotationMatrix2D(centre.tolist(), rng.uniform(0, 360), zoom), float)
    matrix[:, 2] += side / 2 - centre
    wind = rng.normal(0, 0.7, 2) * (rng.random() < 0.5)
    views = []
    for time, scan in enumerate(rain):
        moved = matrix + np.pad(wind[:, None] * (time - len(rain) / 2), [(0, 0), (2, 0)])
        views.append(
            cv2.warpAffine(
                scan, moved, (side, side), None, cv2.INTER_CUBIC, cv2.BORDER_CONSTANT, np.nan
            )
        )
    return np.array(views, np.float32)


def _draw_between(rng: Generator, low: float, high: float) -> float:
    """Draw a number whose logarithm is uniform."""
    return float(low * (high / low) ** rng.random())
