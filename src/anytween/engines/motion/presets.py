"""The quality presets: working resolution, optical flow refinement and test-time augmentation."""

import math
from dataclasses import dataclass

import numpy as np

from anytween.engines.motion.flow import CELL, SMALLEST
from anytween.options import Quality

LONGEST = 4096  # working pixels on a side, so that OpenCV can warp a stack of rival paths


@dataclass(frozen=True)
class Look:
    """One way of seeing a gap. The frames made from several looks are averaged."""

    sizes: tuple[tuple[int, int], ...]  # lines of a 16:9 frame, and the lines at which it is seen
    careful: bool = False  # the optical flow is smoothed
    mirrored: bool = False

    def working_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The size at which the network sees frames of `size`."""
        lines = math.sqrt(size[0] * size[1] * 9 / 16)
        given, seen = zip((0, 0), *self.sizes, strict=True)
        scale = min(float(np.interp(lines, given, seen)) / lines, LONGEST / max(size))
        width, height = (max(SMALLEST, CELL * round(side * scale / CELL)) for side in size)
        return width, height


@dataclass(frozen=True)
class Effort:
    usual: tuple[Look, ...]
    long: tuple[Look, ...]  # for a long gap; a forecast takes the first
    lone: tuple[Look, ...]  # for a pair of frames with no others to guide it
    cubic: bool = True  # or pixels are sampled bilinearly
    slack: float = 0  # pixels of motion that a CPU leaves to a blend


_GLANCE = Look(((144, 108), (720, 120), (2160, 272)))
_LOOK = Look(((144, 180), (360, 360), (720, 256), (1080, 396), (2160, 540)))
_STUDY = Look(((180, 360), (360, 360), (480, 480), (720, 360), (1080, 540)), careful=True)
_CLOSE_UP = Look(
    ((180, 540), (360, 540), (480, 720), (720, 480), (1080, 810)), careful=True, mirrored=True
)
_BOTH = _STUDY, _CLOSE_UP

EFFORTS: dict[Quality, Effort] = {
    "fast": Effort((_GLANCE,), (_LOOK,), (_LOOK,), cubic=False, slack=1),
    "balanced": Effort((_LOOK,), (_STUDY,), _BOTH, slack=0.5),
    "best": Effort(_BOTH, _BOTH, _BOTH),
}
