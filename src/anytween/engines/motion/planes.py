"""A frame's planes as tensors and back, keeping their type, units, transparency and NaNs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from anytween.frame import Frame, Plane, resized

Stack = NDArray[Any]  # (C, H, W)
# From each source's planes (1, C, H, W) and the range of their values, makes weighted means of
# their pixels, with the same weights in every channel: as floats, or in the planes' own type.
Mixer = Callable[[list[Tensor], float], Tensor]

FAINT = 0.02  # opacity below which a pixel's colour hardly counts


def mixed(sources: Sequence[Frame], mixer: Mixer, device: torch.device) -> Frame:
    """The frame that `mixer` makes from the sources."""

    def mix(stacks: Sequence[Stack], span: float) -> Stack:
        # Video's own integers are a quarter of the bytes to hold, and to send to a GPU and back.
        kept = (s if s.dtype in (np.uint8, np.uint16) else s.astype(np.float32) for s in stacks)
        return mixer([torch.from_numpy(s)[None].to(device) for s in kept], span)[0].cpu().numpy()

    form, shapes = sources[0].format, [plane.shape for plane in sources[0].planes]
    made: dict[int, Plane] = {}
    for shape in dict.fromkeys(shapes):
        group = [index for index, other in enumerate(shapes) if other == shape]
        stacks = [np.stack([source.planes[index] for index in group]) for source in sources]
        low, high = _bounds(stacks)
        if form.dtype.kind != "f" and form.depth <= 16 and not form.alpha:
            span = form.peak if form.depth <= 10 else max(float((high - low).max()), 1)
            values = mix(stacks, span)
        else:
            weights = [_weights(*pair, group) for pair in zip(sources, stacks, strict=True)]
            values = _weighted(mix, stacks, weights, low, high, nan=form.dtype.kind == "f")
        bounds = (bound.astype(values.dtype).flat for bound in (low, high))
        for plane, least, most in zip(values, *bounds, strict=True):
            plane.clip(least, most, out=plane)  # cubic kernels overshoot
        if form.dtype.kind != "f" and values.dtype.kind == "f":
            np.rint(values, out=values)
        made |= zip(group, values.astype(form.dtype, copy=False), strict=True)
    return Frame(tuple(made[index] for index in range(len(shapes))), form)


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
        opacity = resized(source.planes[-1], stack.shape[:0:-1]) / source.format.peak
        weights[np.less(group, len(source.planes) - 1)] *= opacity.clip(FAINT, 1)
    return weights


def _weighted(
    mix: Callable[[Sequence[Stack], float], Stack],
    stacks: Sequence[Stack],
    weights: Sequence[Stack],
    low: Stack,
    high: Stack,
    nan: bool,
) -> Stack:
    """Mix in units of each channel's own range, so that float32 loses nothing that matters."""
    span = np.where(high > low, high - low, 1)
    units = [np.nan_to_num((stack - low) / span, posinf=0, neginf=0) for stack in stacks]
    if all(weight.min() == 1 for weight in weights):
        return np.asarray(low + span * mix(units, 1))
    loads = [np.concatenate([u * w, w]) for u, w in zip(units, weights, strict=True)]
    total, weight = np.split(mix(loads, 1), 2)
    values = low + span * total / np.maximum(weight, FAINT / 2)
    if nan and any(weight.min() == 0 for weight in weights):
        known = mix([(weight > 0) for weight in weights], 1)
        # A hole moves with the picture, but what no source saw may be a fixed mask.
        values[(known < 0.5) | (np.max(weights, 0) == 0)] = np.nan
    return np.asarray(values)
