"""Finding a figure drawn on twos over a background that moves in every frame.

In every second frame the figure is a repeat, and it is only the background that is new. Between
such frames the figure would stop and start. If they are left out, it moves evenly, and a background
that pans or zooms is rebuilt almost exactly.
"""

from collections.abc import Callable

import cv2
import numpy as np

from anytween.analysis.frame_comparison import FrameDiff, abs_diff, align
from anytween.analysis.repeats import is_hold

HELD_LEVELS = 4.0  # the most that a codec changes a thumbnail's pixel in a held drawing
MOVED_LEVELS = 32.0  # the least change where a figure covers or uncovers the background
MIN_FIGURE_PIXELS = 12  # of a thumbnail, held in one frame and changed in the next
BEAT_RATIO = 4.0  # to the count of such pixels in the frames between
MAX_WARP_ERROR = 0.5  # of the background's change, which smooth flow must explain


def has_held_figure(get_diff: Callable[[int], FrameDiff | None]) -> bool:
    """Return whether the current frame repeats a figure on twos, over a background that moves.

    `get_diff` gives the change into the frame at an offset from the current one. Later frames are
    asked for only if the earlier ones leave the question open.
    """

    def count_held(offset: int, side: int) -> int | None:
        """Count the pixels that a frame holds, and that its neighbour on one side changes."""
        held, moved = get_diff(offset), get_diff(offset + side)
        if not held or not moved:
            return None
        steady = cv2.dilate(held.pixels, np.ones((2, 2), np.uint8)) <= HELD_LEVELS * held.end.level
        return int(np.count_nonzero(steady & (moved.pixels > MOVED_LEVELS * held.end.level)))

    def is_on_beat(offset: int) -> bool:
        """Whether a frame holds far more of what its neighbours change than the other way round."""
        sides = 0
        for side in (-1, 1):
            if (count := count_held(offset, side)) is not None:
                if count < MIN_FIGURE_PIXELS:
                    return False
                if count < BEAT_RATIO * (count_held(offset + side, -side) or 0):
                    return False
                sides += 1
        return sides > 0

    diff = get_diff(0)
    if not diff or not is_on_beat(0) or not (following := get_diff(1)):
        return False
    if not any(is_on_beat(first) and is_on_beat(second) for first, second in _BEAT_OFFSETS):
        return False
    if is_hold([diff], [following]):
        return False  # the background is held too, so this is a plain repeat
    residual = abs_diff(align(diff.start.channels, diff.end.channels), diff.end.channels)
    return bool(np.minimum(residual, diff.pixels).mean() < MAX_WARP_ERROR * diff.mean)


_BEAT_OFFSETS = ((-2, -4), (-2, 2), (2, 4))  # the frame is the last, middle or first of three
