"""Loop points: two moments, at least half a clip apart, that look and move alike."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise

import numpy as np
from numpy.typing import NDArray

from anytween.frame import Frame

Sketch = NDArray[np.float32]

GRID = (32, 18)
SAMPLES = 6  # pixels averaged along each side of a cell of the grid
STARTS = 2048  # the most that are tried, evenly spread, so that memory does not grow with length
BLOCK = 128  # ends compared at once
MOTION = 3.0  # a change between frames weighs this many times as much as the picture
LONGER = 0.15  # a loop of the whole clip wins unless one of half is better by this share


def loop_points(frames: Iterable[Frame], count: int, shortest: int) -> tuple[int, int, int]:
    """A frame, one at least `shortest` later that could stand in for it, and the frames read.

    `count` is how many frames to expect. With no such pair, the points are the clip's ends.
    """
    stride = math.ceil(max(1, count - shortest) / STARTS)
    numbers = np.arange(0, max(1, count - shortest), stride)
    starts = np.zeros((len(numbers), 2 * GRID[0] * GRID[1]), np.float32)
    sketches, read = _sketches(frames), 0
    best = (math.inf, 0, 0)
    while block := list(islice(sketches, BLOCK)):
        ends, places = np.stack(block), np.arange(read, read + len(block))
        read += len(block)
        chosen = (places % stride == 0) & (places <= numbers[-1])
        starts[places[chosen] // stride] = ends[chosen]
        if places[-1] < shortest:
            continue
        squares = np.einsum("ij,ij->i", starts, starts)[:, None], np.einsum("ij,ij->i", ends, ends)
        # The floor is above the rounding error, so that among equals the longest wins.
        costs = np.maximum(sum(squares) - 2 * starts @ ends.T, 1e-5 * squares[0][0] + 1e-30)
        lengths = places - numbers[:, None]
        costs = np.where(lengths < shortest, np.inf, costs * (1 - LONGER) ** (2 * lengths / count))
        row, column = np.unravel_index(costs.argmin(), costs.shape)
        best = min(best, (costs[row, column], int(numbers[row]), int(places[column])))
    return (best[1], best[2], read) if best[0] < math.inf else (0, read - 1, read)


def _sketches(frames: Iterable[Frame]) -> Iterator[Sketch]:
    """Each frame's picture and its change, which for the first frame is that of the second."""
    pictures = map(_picture, frames)
    opening = list(islice(pictures, 2))
    if len(opening) < 2:
        yield from (np.concatenate([picture, 0 * picture]) for picture in opening)
        return
    level = opening[0].mean()  # taken out, to keep the squares small
    for earlier, picture in pairwise(chain([2 * opening[0] - opening[1]], opening, pictures)):
        yield np.concatenate([picture - level, MOTION * (picture - earlier)])


def _picture(frame: Frame) -> Sketch:
    """From a sample of the pixels: reading all of them would cost as much as decoding."""
    stride = max(
        1, min(side // (SAMPLES * cells) for side, cells in zip(frame.size, GRID, strict=True))
    )
    sample = Frame(tuple(plane[::stride, ::stride] for plane in frame.planes), frame.format)
    return sample.brightness(GRID).ravel()
