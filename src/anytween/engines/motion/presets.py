"""The quality presets: the working size, and how much work each step of the pipeline gets."""

import math
from dataclasses import dataclass, replace

import numpy as np

from anytween.engines.motion.flow import MIN_WORKING_SIDE, PatchStrides
from anytween.engines.motion.ops import CELL
from anytween.frame import Frame
from anytween.options import Quality

MAX_SMALL_PIXELS = 960 * 540
MAX_WORKING_SIDE = 4096  # so that a stack of candidates stays within OpenCV's limit of 32,767 rows


@dataclass(frozen=True)
class Scale:
    """One pass of the pipeline. Where a preset has several, their frames are averaged.

    Attributes:
        lines: Pairs of a 16:9 frame's height and its working height. Other heights lie on the line
            between them, and other shapes go by their area.
        strides: How dense the optical flow is.
        blobs: The most small things that the wide search follows from each anchor.
        tile_budget: The most of the frame that the network refines. At 1 it takes the frame whole.
        tile_threshold: The anchors' disagreement, as a share of the range, that earns a tile.
        rotate180: Work on the picture upside down, which makes other errors than upright does.
        has_highlights: Compress what is far brighter than the rest. In sparse data, that is all.
    """

    lines: tuple[tuple[int, int], ...]
    strides: PatchStrides
    blobs: int
    tile_budget: float
    tile_threshold: float = 0
    rotate180: bool = False
    has_highlights: bool = True

    def working_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """Return the size at which motion is measured in frames of `size`."""
        lines = math.sqrt(size[0] * size[1] * 9 / 16)
        given, working = zip((0, 0), *self.lines, strict=True)
        zoom = min(float(np.interp(lines, given, working)) / lines, MAX_WORKING_SIDE / max(size))
        width, height = (max(MIN_WORKING_SIDE, CELL * round(side * zoom / CELL)) for side in size)
        return width, height


@dataclass(frozen=True)
class QualityPreset:
    """The passes for each kind of gap, and how their frames are rendered.

    Attributes:
        usual: For a gap between evenly spaced frames.
        small: In place of `usual` for frames of up to `MAX_SMALL_PIXELS`, whose working pixels are
            about their own, so that a flaw in the coarse answer shows more.
        long: For a gap much longer than the steps beside it. An extrapolation takes the first.
        lone: For a pair of frames with no others to guide it.
        grey: In place of `usual` for grey frames and bands, which are mostly measurements. Their
            faint parts matter as much as their peaks, and would earn no tiles.
        cubic: Sample the full-size planes bicubically, and not bilinearly.
        min_motion: Pixels of motion across a gap below which a plain blend will do.
        shared_estimates: If set, the network runs at only so many even times in each gap, and each
            frame takes the nearest one's motion.
    """

    usual: tuple[Scale, ...]
    small: tuple[Scale, ...]
    long: tuple[Scale, ...]
    lone: tuple[Scale, ...]
    grey: tuple[Scale, ...]
    cubic: bool = True
    min_motion: float = 0
    shared_estimates: int = 0

    def choose_usual(self, frame: Frame) -> tuple[Scale, ...]:
        """Return the passes for a gap between evenly spaced frames like this one."""
        if frame.format.colour not in ("rgb", "yuv"):
            return self.grey
        return self.small if math.prod(frame.size) <= MAX_SMALL_PIXELS else self.usual


_FAST = Scale(
    lines=((144, 128), (360, 144), (720, 216), (1080, 288)),
    strides=PatchStrides((2, 3, 4), (0, 0, 0)),
    blobs=4,
    tile_budget=0.3,
    tile_threshold=0.03,
)
_BALANCED = Scale(
    lines=((144, 180), (360, 360), (720, 360), (1080, 540)),
    strides=PatchStrides((2, 4, 6), (0, 0, 6)),
    blobs=12,
    tile_budget=0.3,
    tile_threshold=0.008,
)
_SMALL = replace(_BALANCED, tile_budget=0.4)
# A wipe is chosen by whether the two flows agree, so this one measures each on its own.
_WHOLE = Scale(((180, 360), (720, 360), (1080, 540)), PatchStrides((2, 3, 4), (2, 3, 4)), 24, 1)
_LARGER = Scale(((180, 540), (720, 540), (1080, 720)), PatchStrides((2, 4, 5), (0, 0, 5)), 24, 1)
_SMALLER = Scale(((180, 256), (720, 256), (1080, 360)), PatchStrides((2, 3, 3), (0, 3, 3)), 8, 1)
_GREY = replace(
    _SMALLER, lines=((144, 216), (360, 288), (720, 360), (1080, 540)), has_highlights=False
)
_ALL = _WHOLE, replace(_LARGER, rotate180=True), replace(_SMALLER, rotate180=True)

PRESETS: dict[Quality, QualityPreset] = {
    "fast": QualityPreset(
        (_FAST,), (_FAST,), (_WHOLE,), (_BALANCED,), (_FAST,), cubic=False, min_motion=1
    ),
    "balanced": QualityPreset((_BALANCED,), (_SMALL,), (_WHOLE,), _ALL, (_GREY,), min_motion=0.3),
    "best": QualityPreset(_ALL, _ALL, _ALL, _ALL, _ALL),
}
