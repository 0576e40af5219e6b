"""Running a network that sees one square on frames of any size."""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from torch import Tensor

OVERLAP = 0.375  # the least part of a tile that its neighbour shares
PIXELS = 16 * 64 * 64  # in a batch of tiles


def in_tiles(run: Callable[[Tensor], Tensor], frames: Tensor, targets: int, side: int) -> Tensor:
    """From (T, H, W, C) to (targets, H, W, C). `run` takes a batch of tiles."""
    _, height, width, channels = frames.shape
    for axis, pixels in ((1, height), (2, width)):
        if pixels < side:
            mirrored = np.pad(np.arange(pixels), (0, side - pixels), "symmetric")
            frames = frames.index_select(axis, torch.from_numpy(mirrored).to(frames.device))
    tiles = list(product(*(_spans(pixels, side) for pixels in frames.shape[1:3])))
    ramp = torch.linspace(0, torch.pi, side + 2, device=frames.device)[1:-1].sin().square()
    weight = (ramp[:, None] * ramp)[..., None]
    total = frames.new_zeros(targets, *frames.shape[1:3], channels)
    cover = frames.new_zeros(*frames.shape[1:3], 1)
    count = max(1, PIXELS * 10 // max(10, targets) // side**2)
    for start in range(0, len(tiles), count):
        batch = tiles[start : start + count]
        made = run(torch.stack([frames[:, y, x] for y, x in batch]))
        for (y, x), tile in zip(batch, made, strict=True):
            total[:, y, x] += tile * weight
            cover[y, x] += weight
    return total.div_(cover)[:, :height, :width]


def _spans(pixels: int, side: int) -> list[slice]:
    count = int(np.ceil((pixels - side) / (side * (1 - OVERLAP)))) + 1
    return [slice(n, n + side) for n in np.linspace(0, pixels - side, count).round().astype(int)]
