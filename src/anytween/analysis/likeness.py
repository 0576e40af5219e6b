"""How near one picture comes to another."""

import numpy as np

from anytween.frame import Frame

SIDE = 160  # pictures are compared with their longer side at most this, where noise matters little


def unexplained(guess: Frame, truth: Frame) -> float:
    """The squared error of `guess`, as a share of the variance of `truth`."""
    width, height = truth.size
    scale = min(1, SIDE / max(width, height))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    made, real = (frame.brightness(size).astype(np.float64) for frame in (guess, truth))
    return float(np.mean((made - real) ** 2) / (real.var() + 1e-30))
