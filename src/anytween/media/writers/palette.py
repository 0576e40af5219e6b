"""Reducing a picture to the colours that a GIF frame can have."""

import math

import numpy as np
from PIL import Image

from anytween.frame import Frame

CLEAR = 255  # the index kept for transparency, and so the number of colours
_SAMPLES = 16_000  # pixels that choose the colours
# Ordered, since diffused error shimmers from frame to frame.
_DITHER = (
    np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]], np.int16) // 3 - 2
)


def paletted(frame: Frame) -> Image.Image:
    """An 8-bit RGB frame with a palette of its own, which is exact if it has few colours."""
    pixels = np.stack(frame.planes[:3], axis=-1)
    image = Image.fromarray(pixels)
    if image.getcolors(CLEAR):
        image = image.quantize(CLEAR)
    else:
        width, height = frame.size
        step = math.ceil(math.sqrt(width * height / _SAMPLES))
        palette = Image.fromarray(pixels[::step, ::step]).quantize(CLEAR)
        dither = np.tile(_DITHER, (height // 4 + 1, width // 4 + 1))[:height, :width, None]
        image = Image.fromarray((pixels + dither).clip(0, 255).astype(np.uint8))
        image = image.quantize(palette=palette, dither=Image.Dither.NONE)
    colours = image.getpalette() or []
    image.putpalette(colours + [0] * (3 * 256 - len(colours)))
    if frame.format.alpha:
        image.paste(CLEAR, mask=Image.fromarray(frame.planes[3] < 128))
    return image
