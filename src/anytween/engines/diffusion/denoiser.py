"""`Denoiser`, which batches a backbone's calls and counts NFE, and `LatentGap`, which it fills.

`Denoiser` wraps a backbone with a random generator and a discrete schedule, so that samplers
speak of noise levels as integers, from 0 (clean) to T (the most noise).
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, cast

import numpy as np

from anytween.engines.arrays import Array, flip, get_namespace
from anytween.engines.diffusion.backbone import (
    Backbone,
    LatentModel,
    NoiseLevels,
    add_noise,
    ddim_step,
    renoise,
)
from anytween.engines.diffusion.schedule import DenoisingWindow

if TYPE_CHECKING:
    import torch

Latents = dict[int, Array]  # (C, h, w) by frame index; the gap's first frame is 0
FinishedLatents = Iterator[tuple[int, Array]]  # the gap's indices and clean latents, in any order


@dataclass(frozen=True)
class LatentGap:
    """A number of latent frames to generate, and the clean latents on either side of them."""

    before: Array  # (F, C, h, w), where F may be 0
    length: int
    after: Array
    looped: bool = False  # both contexts are the same clip

    def index_context(self) -> Latents:
        """Return the latents of both contexts by frame index."""
        before = dict(enumerate(self.before, -len(self.before)))
        return before | dict(enumerate(self.after, self.length))


@dataclass
class NfeCounter:
    """The number of function evaluations (NFE) so far, in windows of the backbone's length."""

    evaluations: float = 0  # a longer window counts for more, in proportion


@dataclass(frozen=True)
class Denoiser:
    """A backbone with a random generator, and a schedule of integer noise levels from 0 to T."""

    backbone: LatentModel
    # In the backbone's own library, and on the CPU, so that a seed means the same on every device.
    generator: "torch.Generator | np.random.Generator"
    progress: Callable[[int, int], None]  # takes the steps done and their total
    nfe: NfeCounter
    positions: tuple[float, ...] = tuple(k / 63 for k in range(64))  # of levels 1 to T
    time_reversed: bool = False  # the backbone is shown each window in the opposite order

    @property
    def max_level(self) -> int:
        """The highest noise level, T."""
        return len(self.positions)

    @cached_property
    def schedule(self) -> NoiseLevels:
        """The alpha and sigma of each level from 0 to T."""
        positions = self._to_array(self.positions)
        return self.backbone.get_levels(positions).prepend_clean()

    def draw_noise(self, like: Array) -> Array:
        """Draw standard normal noise with the shape and device of `like`."""
        if isinstance(self.generator, np.random.Generator):
            return self.generator.standard_normal(like.shape, np.float32)
        return get_namespace(like).randn(like.shape, generator=self.generator).to(like.device)

    def add_noise(self, clean: Array, level: int) -> Array:
        """Noise clean latents to `level`."""
        return add_noise(clean, self.schedule[level], self.draw_noise(clean))

    def renoise(self, latents: Array, level: int, next_level: int) -> Array:
        """Noise latents that are at `level` further, up to `next_level`."""
        noise = self.draw_noise(latents)
        return renoise(latents, self.schedule[level], self.schedule[next_level], noise)

    def step(
        self, latents: Array, denoised: Array, target: Array, levels: Sequence[int], noise: Array
    ) -> Array:
        """Take each frame of (F, C, h, w) one level down from `levels` (F,), by `ddim_step`."""
        indices = self._to_array(levels)
        old, new = self.schedule[indices], self.schedule[indices - 1]
        return ddim_step(latents, denoised, target, old, new, noise, self.backbone.config.eta)

    def denoise(self, latents: Array, levels: Sequence[Sequence[int]]) -> Array:
        """Predict the clean latents of windows (B, F, C, h, w) at integer `levels` (B, F)."""
        self.nfe.evaluations += len(latents) * max(1, len(levels[0]) / self.backbone.config.window)
        indices = self._to_array(levels)
        if self.time_reversed:
            return flip(self.backbone.denoise(flip(latents, 1), self.schedule[flip(indices, 1)]), 1)
        return self.backbone.denoise(latents, self.schedule[indices])

    def denoise_windows(
        self, latents: Latents, levels: Mapping[int, int], windows: Sequence[DenoisingWindow]
    ) -> Latents:
        """Predict clean latents by frame, as the weighted mean over the windows that hold each."""
        sums: Latents = {}
        total_weights: dict[int, float] = {}
        for batch in self._batch_windows(latents, windows):
            frames = [latents[i] for window in batch for i in window.frames]
            stacked = get_namespace(frames[0]).stack(frames)
            batch_levels = [[levels[i] for i in window.frames] for window in batch]
            outputs = self.denoise(stacked.reshape(len(batch), -1, *frames[0].shape), batch_levels)
            for window, denoised in zip(batch, outputs, strict=True):
                for i, weight in window.weights.items():
                    term = weight * denoised[i - window.frames.start]
                    sums[i] = sums[i] + term if i in sums else term
                    total_weights[i] = total_weights.get(i, 0) + weight
        return {i: total / total_weights[i] for i, total in sums.items()}

    def _to_array(self, numbers: Sequence[float] | Sequence[Sequence[int]]) -> Array:
        """Return numbers as the backbone takes them: in its library, and on its device."""
        if isinstance(self.generator, np.random.Generator):
            return np.array(numbers)
        import torch

        return torch.tensor(numbers, device=cast(Backbone, self.backbone).device)

    def _batch_windows(
        self, latents: Latents, windows: Sequence[DenoisingWindow]
    ) -> Iterator[list[DenoisingWindow]]:
        """Group consecutive windows of one length into batches that fit the device."""
        for length, group in groupby(windows, lambda window: len(window.frames)):
            alike = list(group)
            values = length * math.prod(latents[alike[0].frames[0]].shape)
            size = max(1, self.backbone.get_batch_size(values))
            yield from (alike[first : first + size] for first in range(0, len(alike), size))


Sampler = Callable[[Denoiser, LatentGap], FinishedLatents]
