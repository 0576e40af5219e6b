"""Generated shots, and the flags that `scan` gives them, in a form that is easy to compare."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.analysis.faults import scan
from anytween.frame import Frame
from anytween.timeline import TimedFrame

Pictures = NDArray[Any]  # (N, H, W, 3)


def shot(
    count: int = 12, seed: int = 0, speed: float = 2, size: tuple[int, int] = (160, 96)
) -> Pictures:
    """A tinted texture that pans at `speed` pixels a frame."""
    rng = np.random.default_rng(seed)
    width, height = size
    wide = width + int(count * speed) + 2
    scene = np.zeros((height, wide, 3), np.float32) + rng.uniform(-35, 35, 3).astype(np.float32)
    for layout, weight in ((4, 0.45), (12, 0.3), (40, 0.25)):
        noise = rng.uniform(0, 255, (layout, layout * wide // height + 1, 3)).astype(np.float32)
        scene += weight * cv2.resize(noise, (wide, height), interpolation=cv2.INTER_CUBIC)
    moves = (np.array([[1, 0, -speed * t], [0, 1, 0]], np.float32) for t in range(count))
    return np.stack([cv2.warpAffine(scene, move, size) for move in moves]).clip(0, 255).astype("u1")


def timed(pictures: Iterable[Any], ticks: Sequence[int] | None = None) -> list[TimedFrame]:
    """Arrays or frames at 24 a second, or at the given multiples of that step."""
    frames = [p if isinstance(p, Frame) else Frame.from_array(p) for p in pictures]
    ticks = ticks or range(len(frames))
    ends = [*ticks[1:], ticks[-1] + 1]
    return [
        TimedFrame(frame, Fraction(tick, 24), Fraction(end - tick, 24))
        for frame, tick, end in zip(frames, ticks, ends, strict=True)
    ]


def flags(frames: Iterable[TimedFrame]) -> dict[str, list[int]]:
    """The frames that carry each flag. Flags that no frame carries are left out."""
    result: dict[str, list[int]] = {}
    for index, scanned in enumerate(scan(frames)):
        frozen = scanned.frozen_frames and f"frozen for {scanned.frozen_frames}"
        for name in (scanned.cut and "cut", scanned.repeat and "repeat", scanned.damage, frozen):
            if name:
                result.setdefault(name, []).append(index)
    return result


def found(pictures: Iterable[Any], ticks: Sequence[int] | None = None) -> dict[str, list[int]]:
    """The same for arrays, which are timed as `timed` does it."""
    return flags(timed(pictures, ticks))
