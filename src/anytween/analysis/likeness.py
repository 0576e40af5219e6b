"""How near one picture comes to another."""

import numpy as np

from anytween.frame import Frame

AREA = 160 * 90  # pictures are compared at this size, where noise matters little


def unexplained(guess: Frame, truth: Frame) -> float:
    """The squared error of `guess`, as a share of the variance of `truth`."""
    size = truth.size_within(AREA)
    made, real = (frame.brightness(size).astype(np.float64) for frame in (guess, truth))
    return float(np.mean((made - real) ** 2) / (real.var() + 1e-30))
