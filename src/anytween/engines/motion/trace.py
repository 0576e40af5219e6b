"""Tracing where each pixel of a target comes from, for values that cannot be blended.

A trace is a `Frame` whose planes are flows at full size: x and y, to each frame beside the target.
"""

from collections.abc import Callable

import numpy as np

from anytween.engines.motion.extrapolate import MotionState, extrapolate
from anytween.engines.motion.ops import CELL, FINE_CELL, Field, resize
from anytween.engines.motion.pipeline import TiledGap, rate_confidence, refine_motion
from anytween.engines.motion.refine import Network
from anytween.engines.motion.trajectory import PATH, flows_to_anchors
from anytween.frame import Frame


def trace_gap(network: Network, gap: TiledGap, size: tuple[int, int]) -> Callable[[float], Frame]:
    """Return the function from a time in a gap to its trace."""

    def trace(t: float) -> Frame:
        t = min(max(t, 1e-5), 1 - 1e-5)
        flows = np.concatenate(flows_to_anchors(refine_motion(network, gap, t)[PATH], t))
        return _to_frame(flows, FINE_CELL, size, rate_confidence(gap, 2 * min(t, 1 - t)))

    return trace


def trace_future(
    network: Network, last_gap: TiledGap | None, size: tuple[int, int]
) -> Callable[[float], Frame]:
    """Return the function from steps beyond a gap to their trace. With no gap, nothing moves."""
    if last_gap is None:
        return lambda steps: _to_frame(np.zeros((2, 1, 1), np.float32), CELL, size, None)
    state = MotionState.measure(network, last_gap)
    return lambda steps: _to_frame(
        extrapolate(state, steps).source, CELL, size, rate_confidence(last_gap, 3 * steps**1.3)
    )


def _to_frame(flows: Field, cell: int, size: tuple[int, int], confidence: float | None) -> Frame:
    zoom = np.divide(size, flows.shape[:0:-1], dtype=np.float32) / cell
    full = resize(flows * np.resize(zoom, len(flows))[:, None, None], size[::-1])
    frame = Frame.from_array(np.moveaxis(full, 0, 2))
    return Frame(frame.planes, frame.format, confidence)
