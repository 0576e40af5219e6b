"""A procedural campfire, whose flames never repeat: the kind of scene that `footage` is for."""

import cv2
import numpy as np
from numpy.typing import NDArray

NOISE_SIDE = 256  # of the square of noise, after which it repeats
# Each layer of the flames' noise: its fineness, its speed and its weight.
_LAYERS = (0.3, 6.1, 0.45), (0.5, 11.3, 0.35), (0.9, 21.7, 0.2)
_HEATS = 0, 0.12, 0.3, 0.55, 0.8, 1
_COLOURS = (0, 0, 0), (120, 14, 0), (225, 70, 5), (255, 150, 25), (255, 215, 90), (255, 248, 205)
_LOGS = ((0.33, 0.93), (0.62, 0.83)), ((0.68, 0.94), (0.4, 0.82)), ((0.37, 0.92), (0.64, 0.93))


def render_fire(frames: int, size: tuple[int, int]) -> list[NDArray[np.uint8]]:
    """Render flames that rise from a pile of logs at night, as (H, W, 3) RGB images."""
    width, height = size
    y, x = np.meshgrid(*(np.linspace(0, 1, n, dtype="f4") for n in (height, width)), indexing="ij")
    spectrum = np.fft.fft2(np.random.default_rng(0).standard_normal((NOISE_SIDE, NOISE_SIDE)))
    frequency = np.fft.fftfreq(NOISE_SIDE)
    noise = np.fft.ifft2(spectrum * np.exp(-300 * (frequency**2 + frequency[:, None] ** 2))).real
    noise = (noise / noise.std()).astype(np.float32)
    glow = np.exp(-(((x - 0.5) / 0.3) ** 2) - ((y - 0.85) / 0.5) ** 2)[..., None]
    night = np.array((10, 12, 26)) + glow * np.where(y[..., None] > 0.8, (110, 52, 8), (62, 22, 0))
    images = []
    for number in range(frames):
        swirl = np.zeros_like(x)
        for fineness, rise, weight in _LAYERS:
            across = NOISE_SIDE * fineness * 1.6 * x + 0.1 * rise * number * np.cos(rise * 3)
            down = NOISE_SIDE * fineness * 0.7 * y + 0.6 * rise * number
            places = across.astype(np.float32), down.astype(np.float32)
            swirl += weight * cv2.remap(noise, *places, cv2.INTER_CUBIC, None, cv2.BORDER_WRAP)
        above = (0.88 - y).clip(0)
        body = 1.05 - ((x - 0.5) / 0.16) ** 2 * (0.8 + above) - 1.5 * above
        heat = (body + swirl * (0.12 + 0.5 * above)) * ((0.92 - y) * 12).clip(0, 1)
        flames = np.stack([np.interp(heat, _HEATS, level) for level in np.transpose(_COLOURS)], -1)
        image = np.asarray((night + flames).clip(0, 255), np.uint8)
        for ends in _LOGS:
            start, end = np.rint(np.multiply(ends, size)).astype(int).tolist()
            cv2.line(image, start, end, (84, 42, 18), max(2, height // 15), cv2.LINE_AA)
            cv2.line(image, start, end, (44, 24, 14), max(1, height // 22), cv2.LINE_AA)
        images.append(image)
    return images
