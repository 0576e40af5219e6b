"""Converting a frame's planes to the stacks that are rendered, and back.

This keeps everything that rendering should not have to know: the planes' type and units, alpha,
missing values, and highlights far above white.
"""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.engines.motion.normalize import HIGHLIGHT_RATIO
from anytween.frame import Frame, Plane, resize_plane

Stack = NDArray[Any]  # (C, H, W): uint8, uint16 or float32
# From a stack for each source, it makes the target's, as floats or in the stacks' own type. It must
# move and weigh the pixels of every channel alike.
Mixer = Callable[[Sequence[Stack], "PlaneGroup"], Stack]

MIN_OPACITY = 0.02  # below which a pixel's colour hardly counts


class PlaneStacks:
    """Frames to mix others from. They are converted once, however many are made."""

    def __init__(self, sources: Sequence[Frame]):
        self.format = sources[0].format
        shapes = [plane.shape for plane in sources[0].planes]
        groups = ([i for i, own in enumerate(shapes) if own == s] for s in dict.fromkeys(shapes))
        self._groups = [PlaneGroup(sources, indices) for indices in groups]

    def mix(self, mixer: Mixer) -> Frame:
        """Return the frame that `mixer` makes, which is called for each size of plane."""
        made: dict[int, Plane] = {}
        for group in self._groups:
            made.update(zip(group.indices, group.mix(mixer), strict=True))
        return Frame(tuple(made[index] for index in sorted(made)), self.format)


class PlaneGroup:
    """The sources' planes of one size.

    Video's own integers stay as they are. All else is mixed in units of each channel's range, so
    that float32 loses nothing that matters. Where samples are missing or transparent, the stack
    holds values times weights and then the weights, so that such samples count for little.

    Attributes:
        span: About how far the stacks' values range.
        is_full_size: These are not subsampled chroma planes.
        may_have_grain: These are colour video's planes, where noise belongs, and not measurements.
    """

    def __init__(self, sources: Sequence[Frame], indices: list[int]):
        fmt, self.indices, self.frame_width = sources[0].format, indices, sources[0].size[0]
        stacks = [_stack([source.planes[index] for index in indices]) for source in sources]
        self.dtype, self.is_full_size = fmt.dtype, 0 in indices
        self.is_native = fmt.dtype in (np.uint8, np.uint16) and not fmt.alpha
        self.knee = (
            _find_knee(stacks[0][:3]) if fmt.colour == "rgb" and fmt.dtype.kind == "f" else 0
        )
        if self.knee:
            stacks = [_compress(stack, self.knee) for stack in stacks]
        self.low, self.high = _find_bounds(stacks)
        self.range = np.where(self.high > self.low, self.high - self.low, 1)
        self.span, self.is_weighted = 1.0, False
        self.known: list[Stack] = []
        if self.is_native:
            self.span = fmt.peak if fmt.depth <= 10 else float(self.range.max())
        else:
            weights = [_weigh(*pair, indices) for pair in zip(sources, stacks, strict=True)]
            stacks = [
                np.nan_to_num((s - self.low) / self.range, posinf=0, neginf=0).astype(np.float32)
                for s in stacks
            ]
            if any(weight.min() < 1 for weight in weights):
                pairs = zip(stacks, weights, strict=True)
                stacks, self.is_weighted = [np.concatenate([s * w, w]) for s, w in pairs], True
            if fmt.dtype.kind == "f" and any(weight.min() == 0 for weight in weights):
                self.known = [(weight > 0).astype(np.float32) for weight in weights]
                self.unseen = np.max(weights, 0) == 0
        self.may_have_grain = fmt.colour in ("rgb", "yuv") and self.is_full_size and self.is_native
        self.stacks = [np.ascontiguousarray(stack) for stack in stacks]

    def mix(self, mixer: Mixer) -> Stack:
        """Return what `mixer` makes of the stacks, in the planes' own type and units."""
        values = mixer(self.stacks, self)
        if self.is_weighted:
            total, weight = np.split(values, 2)
            values = total / np.maximum(weight, MIN_OPACITY / 2)
        if not self.is_native:
            values = self.low + self.range * values
        if self.known:  # a hole moves with the picture, but what no source saw may be a fixed mask
            values[(mixer(self.known, self) < 0.5) | self.unseen] = np.nan
        bounds = (bound.astype(values.dtype).flat for bound in (self.low, self.high))
        for plane, least, most in zip(values, *bounds, strict=True):
            plane.clip(least, most, out=plane)  # cubic kernels overshoot
        if self.knee:
            values = _expand(values, self.knee)
        if self.dtype.kind != "f" and values.dtype.kind == "f":
            np.rint(values, out=values)
        return np.asarray(values, self.dtype)


def store(values: Stack, out: Stack) -> None:
    """Write float planes into `out`, rounding and saturating if that holds integers."""
    for plane, target in zip(values, out, strict=True):
        if out.dtype.kind == "f":
            target[:] = plane
        else:
            cv2.addWeighted(
                plane, 1, plane, 0, 0, target, cv2.CV_8U if out.itemsize == 1 else cv2.CV_16U
            )


def _stack(planes: Sequence[Plane]) -> Stack:
    return planes[0][None] if len(planes) == 1 else np.stack(planes)


def _find_knee(stack: Stack) -> float:
    """Return the level above which to compress linear light, or 0 if no highlight stands out.

    Floats are taken for light only if most lie between black and white, which is 1. Sparse
    measurements do not, and compressing them would change their totals.
    """
    sample = stack[:, ::3, ::3].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    middle, bright = np.quantile(sample, (0.5, 0.85)) if sample.size else (0, 0)
    knee = max(1.0, float(bright))
    return knee if middle > 1e-3 and bright < 4 and sample.max() > HIGHLIGHT_RATIO * knee else 0


def _compress(stack: Stack, knee: float) -> Stack:
    """Take the logarithm of the logarithm above the knee, as EXR compositors do before a warp.

    Otherwise a hundredth of a pixel of the sun would outshine its neighbours, and the dip of a
    cubic kernel would ring it with black.
    """
    scaled = stack.astype(np.float64) / knee
    return np.where(scaled > 1, 1 + np.log1p(np.log(scaled.clip(min=1))), scaled)


def _expand(stack: Stack, knee: float) -> Stack:
    return np.where(stack > 1, np.exp(np.expm1(stack - 1)), stack) * knee


def _find_bounds(stacks: Sequence[Stack]) -> tuple[Stack, Stack]:
    """Return each channel's least and greatest finite value, (C, 1, 1); NaN if it has none."""
    if stacks[0].dtype.kind == "f":
        stacks = [np.where(np.isfinite(stack), stack, np.nan) for stack in stacks]
    low, high = (
        extreme.reduce([extreme.reduce(stack, (1, 2), keepdims=True) for stack in stacks])
        for extreme in (
            (np.fmin, np.fmax) if stacks[0].dtype.kind == "f" else (np.minimum, np.maximum)
        )
    )
    return low.astype(np.float64), high.astype(np.float64)


def _weigh(source: Frame, stack: Stack, group: list[int]) -> Stack:
    """Return how much each sample counts: not at all if it is missing, little if it is clear."""
    weights = np.isfinite(stack).astype(np.float32)
    if source.format.alpha:
        opacity = resize_plane(source.planes[-1], stack.shape[:0:-1]) / source.format.peak
        weights[np.less(group, len(source.planes) - 1)] *= opacity.clip(MIN_OPACITY, 1)
    return weights
