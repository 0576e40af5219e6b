"""Detection of holes: pixels that a frame of measurements lacks, and the frames around it have.

What is missing for longer, such as the area beyond a radar's range, is a mask and no fault. Nor is
what lies below a detection limit.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from anytween.detection import find_detection_limit
from anytween.timeline import TimedFrame

_Side = list[tuple[TimedFrame, NDArray[np.bool_]]]  # frames, each with the pixels that it has


@dataclass(frozen=True)
class Holes:
    """The pixels of one frame that can be rebuilt, and the real frames that show them.

    Attributes:
        pixels: Which they are, as (planes, H, W).
        context: The nearest frames before and after that have most of them, in time order.
    """

    pixels: NDArray[np.bool_]
    context: list[TimedFrame]


def find_holes(
    frames: Iterable[TimedFrame], max_frames: int, max_edge_frames: int
) -> Iterator[tuple[TimedFrame, Holes | None]]:
    """Yield each frame, with its holes if it has some and is not missing altogether.

    A pixel is a hole if it is missing for at most `max_frames` in a row, or `max_edge_frames` at
    an end of the clip.
    """
    source = ((timed, np.isfinite(timed.frame.planes)) for timed in frames)
    past: deque[tuple[TimedFrame, NDArray[np.bool_]]] = deque(maxlen=max_frames + 1)
    future, number = deque(islice(source, 1)), 0
    while future:
        timed, known = current = future.popleft()
        holes = None
        is_at_start = number < max_edge_frames
        is_partial = known.any() and not known.all()
        if is_partial and (is_at_start or any((seen & ~known).any() for _, seen in past)):
            future.extend(islice(source, max_frames + 1 - len(future)))
            sides = list(reversed(past)), list(future)
            known = known | _find_limited(timed, sides)[:, None, None]
            holes = _find_in_frame(known, sides, max_frames, max_edge_frames)
        yield timed, holes
        past.append(current)
        future.extend(islice(source, not future))
        number += 1


def _find_limited(timed: TimedFrame, sides: Sequence[_Side]) -> NDArray[np.bool_]:
    """Return which of a frame's planes have a detection limit, by the nearest frames with data."""
    before, after = ([other for other, seen in side if seen.any()][:2] for side in sides)
    channels = zip(*(each.frame.planes for each in (*before[::-1], timed, *after)), strict=True)
    return np.array([find_detection_limit(planes) is not None for planes in channels])


def _find_in_frame(
    known: NDArray[np.bool_],
    sides: Sequence[_Side],
    max_frames: int,
    max_edge_frames: int,
) -> Holes | None:
    """Find one frame's holes, given the frames before it and after it, nearest first."""
    # How many frames on each side lack a pixel too, before one has it or there are no more.
    before, after = (np.zeros(known.shape, np.uint8) for _ in sides)
    for count, side in zip((before, after), sides, strict=True):
        lacking = ~known
        for _, seen in side:
            lacking &= ~seen
            count += lacking
    ends = (before == len(sides[0])).astype(np.uint8) + (after == len(sides[1]))
    longest = np.array([max_frames, max_edge_frames, 0], np.uint8)[ends]
    pixels = ~known & (before + after < longest)
    if not pixels.any():
        return None
    context = []
    for count, side in zip((before, after), sides, strict=True):
        found = count[pixels][count[pixels] < len(side)]
        usable = side[int(np.median(found)) :] if found.size else []
        context.append([timed for timed, seen in usable if seen.any()][:3])
    earlier, later = context
    reach = 2 if earlier and later else 3
    return Holes(pixels, earlier[:reach][::-1] + later[:reach])
