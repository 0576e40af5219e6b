"""Giving back the film grain or sensor noise that blending two frames averages away.

An even blend of two frames has only 71% of their noise, so slow motion would pulse. The warped
anchors' difference is noise of the right strength in every place, and none in black bars or on
captions. With its signs scrambled it is independent of the blend, and makes up the loss.
"""

from functools import cache

import numpy as np

from anytween.engines.motion.ops import CELL, Field
from anytween.engines.motion.planes import Stack

BLOCK_PIXELS, BLOCKS_ACROSS = 12, 8  # the sample from which grain is measured
# As standard deviations in 255ths of the range: weaker noise does not show, and is left alone.
FAINT_GRAIN, FULL_GRAIN = 1.2, 2.0
# The median block's fine detail over the smoothest ones'. Grain is even, and fur or gravel is not.
EVEN_RATIO, TEXTURE_RATIO = 1.5, 1.8
_PATTERN_PIXELS = 256


def measure_grain(first: Stack, second: Stack, flow: Field, span: float) -> float:
    """Return the standard deviation of the anchors' grain, or 0 if there is too little to see.

    Grain is fine detail that is in each frame, and is not the same in both. It is everywhere, so it
    is measured in the smoothest blocks.
    """
    plane = len(first) // 2
    _, height, width = first.shape
    if min(height, width) < 4 * BLOCK_PIXELS:
        return 0
    down, across = (np.indices((BLOCKS_ACROSS,) * 2).reshape(2, -1) + 0.5) / BLOCKS_ACROSS
    shift = flow[:, (down * flow.shape[1]).astype(int), (across * flow.shape[2]).astype(int)]
    blocks, steps = [], np.arange(BLOCK_PIXELS)
    for anchor, (x, y) in (first, 0 * shift), (second, shift / CELL):
        top = (
            np.rint((down + y / flow.shape[1]) * height).astype(int).clip(0, height - BLOCK_PIXELS)
        )
        left = (
            np.rint((across + x / flow.shape[2]) * width).astype(int).clip(0, width - BLOCK_PIXELS)
        )
        blocks.append(
            anchor[plane][(top[:, None] + steps)[..., None], (left[:, None] + steps)[:, None]]
        )
    one, other = np.array(blocks, np.float32)
    noises = np.array([one, other, (one - other) * 0.5**0.5])
    # The difference of diagonals over two pixels cancels edges and slopes, and doubles noise.
    fine = noises[..., 2:, 2:] - noises[..., :-2, 2:] - noises[..., 2:, :-2] + noises[..., :-2, :-2]
    deviations = np.sort(fine.std((2, 3)).min(0)) / 2
    deviations = deviations[
        deviations > 0.1 * span / 255
    ]  # leaving out bars and clipped highlights
    if len(deviations) < BLOCKS_ACROSS**2 / 2:
        return 0
    least, middle = deviations[len(deviations) // 20], deviations[len(deviations) // 2]
    visibility = np.interp(least * 255 / span, (FAINT_GRAIN, FULL_GRAIN), (0, 1))
    return float(
        least * visibility * np.interp(middle / least, (EVEN_RATIO, TEXTURE_RATIO), (1, 0))
    )


def measure_grain_loss(share: Field, blur: Field, sampled: Field) -> Field:
    """Return how much of the anchors' difference makes up the grain that a mix of them loses.

    `blur` is how much of `blur3x3` the mix gets. `sampled` is the share of the grain's variance
    that is left after warping.
    """
    filtered = (1 - blur) ** 2 + blur * (1 - blur) / 2 + blur**2 * 9 / 64
    kept = (share**2 + (1 - share) ** 2) * filtered * sampled
    return np.asarray(np.sqrt((1 - kept).clip(min=0) / (2 * sampled)))


def scramble_grain(difference: Field, grain: float, left: int) -> Field:
    """Return the warped anchors' difference as new noise, for the strip from column `left` on."""
    _, height, width = difference.shape
    rows = _make_signs().take(range(height), 0, mode="wrap")
    signs = rows.take(range(left, left + width), 1, mode="wrap")
    return np.asarray(difference.clip(-4 * grain, 4 * grain) * signs)


@cache
def _make_signs() -> Field:
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (_PATTERN_PIXELS,) * 2)
