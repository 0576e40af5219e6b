"""Random clips of shots, for models that learn the pixels themselves."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from anytween.data.shot import Shot
from anytween.frame import Frame


def draw_clip(
    shots: Sequence[Shot], stride: int, rng: np.random.Generator, frames: int, size: tuple[int, int]
) -> NDArray[np.float32]:
    """(frames, H, W, C) with white at 1, cropped or mirrored out to `size`. Some shot must fit."""
    span = (frames - 1) * stride + 1
    while len(shot := shots[int(rng.integers(len(shots)))]) < span:
        pass
    start = int(rng.integers(len(shot) - span + 1))
    clip = shot[start : start + span][::stride]
    spare = np.subtract(clip.shape[1:3], size[::-1])
    y, x = rng.integers(spare.clip(0) + 1)
    clip = clip[:, y : y + size[1], x : x + size[0]]
    if spare.min() < 0:
        clip = np.pad(clip, [(0, 0), *((0, n) for n in (-spare).clip(0)), (0, 0)], "symmetric")
    return np.asarray(np.divide(clip, Frame.from_array(clip[0]).format.peak, dtype=np.float32))
