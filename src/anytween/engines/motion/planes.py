"""Converting a frame's planes to tensors and back, keeping their type, units, alpha and NaNs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from anytween.frame import Frame, Plane, resize_plane

Stack = NDArray[Any]  # (C, H, W)
# From each source's planes (1, C, H, W) and the range of their values, makes weighted means of
# their pixels, with the same weights in every channel: as floats, or in the planes' own type.
Mixer = Callable[[list[Tensor], float], Tensor]

FAINT = 0.02  # opacity below which a pixel's colour hardly counts


class Palette:
    """Frames to mix others from. They go to the device once, however many are made."""

    def __init__(self, sources: Sequence[Frame], device: torch.device):
        self.format, self.size = sources[0].format, sources[0].size
        shapes = [plane.shape for plane in sources[0].planes]
        groups = ([i for i, own in enumerate(shapes) if own == s] for s in dict.fromkeys(shapes))
        self._groups = [_PlaneGroup(sources, indices, device) for indices in groups]

    def mixed(self, mixer: Mixer) -> Frame:
        made: dict[int, Plane] = {}
        for group in self._groups:
            made.update(zip(group.indices, group.mixed(mixer), strict=True))
        return Frame(tuple(made[index] for index in sorted(made)), self.format)


class _PlaneGroup:
    """The sources' planes of one size.

    Video's own integers stay as they are, which is a quarter of the bytes to hold and to send. All
    else is mixed in units of each channel's range, so that float32 loses nothing that matters.
    """

    def __init__(self, sources: Sequence[Frame], indices: list[int], device: torch.device):
        form, self.indices, self.device = sources[0].format, indices, device
        stacks = [np.stack([source.planes[index] for index in indices]) for source in sources]
        self.dtype, (self.low, self.high) = form.dtype, _bounds(stacks)
        self.native = form.dtype in (np.uint8, np.uint16) and not form.alpha
        self.range = np.where(self.high > self.low, self.high - self.low, 1)
        self.span, self.weighted = 1.0, False
        self.known: list[Tensor] = []
        if self.native:
            self.span = form.peak if form.depth <= 10 else float(self.range.max())
        else:
            weights = [_weights(*pair, indices) for pair in zip(sources, stacks, strict=True)]
            stacks = [
                np.nan_to_num((s - self.low) / self.range, posinf=0, neginf=0) for s in stacks
            ]
            if any(weight.min() < 1 for weight in weights):
                pairs = zip(stacks, weights, strict=True)
                stacks, self.weighted = [np.concatenate([s * w, w]) for s, w in pairs], True
            if form.dtype.kind == "f" and any(weight.min() == 0 for weight in weights):
                self.known = self._sent([weight > 0 for weight in weights])
                self.unseen = np.max(weights, 0) == 0
        self.planes = self._sent(stacks)

    def mixed(self, mixer: Mixer) -> Stack:
        values = mixer(self.planes, self.span)[0].cpu().numpy()
        if self.weighted:
            total, weight = np.split(values, 2)
            values = total / np.maximum(weight, FAINT / 2)
        if not self.native:
            values = self.low + self.range * values
        if self.known:  # a hole moves with the picture, but what no source saw may be a fixed mask
            values[(mixer(self.known, 1)[0].cpu().numpy() < 0.5) | self.unseen] = np.nan
        bounds = (bound.astype(values.dtype).flat for bound in (self.low, self.high))
        for plane, least, most in zip(values, *bounds, strict=True):
            plane.clip(least, most, out=plane)  # cubic kernels overshoot
        if self.dtype.kind != "f" and values.dtype.kind == "f":
            np.rint(values, out=values)
        return np.asarray(values, self.dtype)

    def _sent(self, stacks: Sequence[Stack]) -> list[Tensor]:
        kept = (np.ascontiguousarray(s, None if self.native else np.float32) for s in stacks)
        return [torch.from_numpy(stack)[None].to(self.device) for stack in kept]


def _bounds(stacks: Sequence[Stack]) -> tuple[Stack, Stack]:
    """Each channel's least and greatest finite value, (C, 1, 1); NaN if it has none."""
    if stacks[0].dtype.kind == "f":
        stacks = [np.where(np.isfinite(stack), stack, np.nan) for stack in stacks]
    low, high = (
        extreme.reduce([extreme.reduce(stack, (1, 2), keepdims=True) for stack in stacks])
        for extreme in (np.fmin, np.fmax)
    )
    return low.astype(np.float64), high.astype(np.float64)


def _weights(source: Frame, stack: Stack, group: list[int]) -> Stack:
    """How much each sample counts: not at all if it is missing, and little if it is clear."""
    weights = np.isfinite(stack).astype(np.float32)
    if source.format.alpha:
        opacity = resize_plane(source.planes[-1], stack.shape[:0:-1]) / source.format.peak
        weights[np.less(group, len(source.planes) - 1)] *= opacity.clip(FAINT, 1)
    return weights
