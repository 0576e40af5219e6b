"""`Denoiser`, which batches a backbone's calls and counts NFE, and `LatentGap`, which it fills.

`Denoiser` wraps a backbone with a random generator and a discrete schedule, so that samplers
speak of noise levels as integers, from 0 (clean) to T (the most noise).
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import torch
from torch import Tensor

from anytween.engines.diffusion.backbone import Backbone, NoiseLevels, add_noise, ddim_step, renoise
from anytween.engines.diffusion.schedule import DenoisingWindow

Latents = dict[int, Tensor]  # (C, h, w) by frame index; the gap's first frame is 0
FinishedLatents = Iterator[tuple[int, Tensor]]  # the gap's indices and clean latents, in any order


@dataclass(frozen=True)
class LatentGap:
    """A number of latent frames to generate, and the clean latents on either side of them."""

    before: Tensor  # (F, C, h, w), where F may be 0
    length: int
    after: Tensor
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

    backbone: Backbone
    generator: torch.Generator  # on the CPU, so that a seed means the same on every device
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
        positions = torch.tensor(self.positions, device=self.backbone.device)
        return self.backbone.get_levels(positions).prepend_clean()

    def draw_noise(self, like: Tensor) -> Tensor:
        """Draw standard normal noise with the shape and device of `like`."""
        return torch.randn(like.shape, generator=self.generator).to(like.device)

    def add_noise(self, clean: Tensor, level: int) -> Tensor:
        """Noise clean latents to `level`."""
        return add_noise(clean, self.schedule[level], self.draw_noise(clean))

    def renoise(self, latents: Tensor, level: int, next_level: int) -> Tensor:
        """Noise latents that are at `level` further, up to `next_level`."""
        noise = self.draw_noise(latents)
        return renoise(latents, self.schedule[level], self.schedule[next_level], noise)

    def step(
        self, latents: Tensor, denoised: Tensor, target: Tensor, levels: Tensor, noise: Tensor
    ) -> Tensor:
        """Take each frame of (F, C, h, w) one level down from `levels` (F,), by `ddim_step`."""
        levels = levels.to(latents.device)
        old, new = self.schedule[levels], self.schedule[levels - 1]
        return ddim_step(latents, denoised, target, old, new, noise, self.backbone.config.eta)

    def denoise(self, latents: Tensor, levels: Tensor) -> Tensor:
        """Predict the clean latents of windows (B, F, C, h, w) at integer `levels` (B, F)."""
        self.nfe.evaluations += len(latents) * max(1, levels.shape[1] / self.backbone.config.window)
        levels = levels.to(latents.device)
        if self.time_reversed:
            return self.backbone.denoise(latents.flip(1), self.schedule[levels.flip(1)]).flip(1)
        return self.backbone.denoise(latents, self.schedule[levels])

    def denoise_windows(
        self, latents: Latents, levels: Mapping[int, int], windows: Sequence[DenoisingWindow]
    ) -> Latents:
        """Predict clean latents by frame, as the weighted mean over the windows that hold each."""
        sums: Latents = {}
        total_weights: dict[int, float] = {}
        for batch in self._batch_windows(latents, windows):
            stacked = torch.stack([latents[i] for window in batch for i in window.frames])
            batch_levels = torch.tensor([[levels[i] for i in window.frames] for window in batch])
            outputs = self.denoise(stacked.unflatten(0, batch_levels.shape), batch_levels)
            for window, denoised in zip(batch, outputs, strict=True):
                for i, weight in window.weights.items():
                    term = weight * denoised[i - window.frames.start]
                    sums[i] = sums[i] + term if i in sums else term
                    total_weights[i] = total_weights.get(i, 0) + weight
        return {i: total / total_weights[i] for i, total in sums.items()}

    def _batch_windows(
        self, latents: Latents, windows: Sequence[DenoisingWindow]
    ) -> Iterator[list[DenoisingWindow]]:
        """Group consecutive windows of one length into batches that fit the device."""
        for length, group in groupby(windows, lambda window: len(window.frames)):
            alike = list(group)
            values = length * latents[alike[0].frames[0]].numel()
            size = max(1, self.backbone.get_batch_size(values))
            yield from (alike[first : first + size] for first in range(0, len(alike), size))


Sampler = Callable[[Denoiser, LatentGap], FinishedLatents]
