"""Finding a figure drawn on twos over a background that moves in every frame.

In every second frame the figure is a repeat, and it is only the background that is new. Between
such frames the figure would stop and start. If they are left out, it moves evenly, and a background
that pans or zooms is rebuilt almost exactly.
"""

from collections.abc import Callable

import cv2
import numpy as np

from anytween.analysis.frame_comparison import FloatArray, FrameDiff, abs_diff, align
from anytween.analysis.repeats import NOISY_HOLD_SHARE, is_hold

SMOOTHING_PIXELS = 7  # of a thumbnail; over as many, a background that pans changes steadily
HELD_SHARE = 0.3  # of the change just before and after, where a figure is held...
MOVED_LEVELS = 10.0  # ...provided that this change is larger than noise
MIN_FIGURE_PIXELS = 24
BEAT_OFFSETS = ((-2, -4), (-2, 2), (2, 4))  # three frames must agree: this and any such two
MAX_WARP_ERROR = 0.5  # of the background's change, which smooth flow must explain


def has_held_figure(get_diff: Callable[[int], FrameDiff | None]) -> bool:
    """Return whether the current frame repeats a figure on twos, over a background that moves.

    `get_diff` gives the change into the frame at an offset from the current one, or None beyond
    the shot. Later frames are asked for only if the earlier ones leave the question open.
    """

    def smooth(diff: FrameDiff) -> FloatArray:
        return np.asarray(cv2.blur(diff.pixels, (SMOOTHING_PIXELS, SMOOTHING_PIXELS)), np.float32)

    def is_on_beat(offset: int) -> bool:
        """Whether one part of the picture, but not all of it, stops for just this frame."""
        if not (diff := get_diff(offset)):
            return False
        held = None
        for moved in filter(None, (get_diff(offset + side) for side in (-1, 1))):
            if diff.mean >= moved.mean or is_hold([diff], [moved], NOISY_HOLD_SHARE):
                return False
            dips = smooth(diff) < HELD_SHARE * (smooth(moved) - MOVED_LEVELS * diff.end.level)
            held = dips if held is None else held & dips
            if np.count_nonzero(held) < MIN_FIGURE_PIXELS:
                return False
        return held is not None

    diff = get_diff(0)
    if not diff or not is_on_beat(0) or not get_diff(1):
        return False  # a shot's last frame has none after it to be made from
    if not any(is_on_beat(first) and is_on_beat(second) for first, second in BEAT_OFFSETS):
        return False
    residual = abs_diff(align(diff.start.channels, diff.end.channels), diff.end.channels)
    return bool(np.minimum(residual, diff.pixels).mean() < MAX_WARP_ERROR * diff.mean)
