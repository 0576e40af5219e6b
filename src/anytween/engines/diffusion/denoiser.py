"""What every sampler is given: the gap to fill, and a backbone seen as windows of frames."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import torch
from torch import Tensor

from anytween.engines.diffusion.backbone import Backbone, NoiseLevels, add_noise, renoised, step
from anytween.engines.diffusion.schedule import Window

Latents = dict[int, Tensor]  # by frame; the gap's first is 0
Finished = Iterator[tuple[int, Tensor]]  # the gap's frames and their latents, in any order


@dataclass(frozen=True)
class Gap:
    before: Tensor  # known latents (F, C, h, w), or none
    length: int
    after: Tensor
    looped: bool = False  # both contexts are the same clip

    def known(self) -> Latents:
        starts = ((self.before, -len(self.before)), (self.after, self.length))
        return {i: x for context, start in starts for i, x in enumerate(context, start)}


@dataclass
class EvaluationCount:
    evaluations: float = 0  # a longer window than the backbone's counts for more


@dataclass(frozen=True)
class Denoiser:
    """A backbone with a seed and a ladder of levels 0 to T."""

    backbone: Backbone
    generator: torch.Generator  # on the CPU, so that a seed means the same on every device
    progress: Callable[[int, int], None]  # takes the steps done and due
    tally: EvaluationCount
    positions: tuple[float, ...] = tuple(k / 63 for k in range(64))  # of levels 1 to T
    mirrored: bool = False  # the backbone is shown each window in the opposite order

    @property
    def top(self) -> int:
        return len(self.positions)

    @cached_property
    def ladder(self) -> NoiseLevels:
        positions = torch.tensor(self.positions, device=self.backbone.device)
        return self.backbone.levels(positions).from_finished()

    def noise(self, like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=self.generator).to(like.device)

    def noised(self, clean: Tensor, level: int) -> Tensor:
        return add_noise(clean, self.ladder[level], self.noise(clean))

    def renoised(self, noisy: Tensor, now: int, then: int) -> Tensor:
        return renoised(noisy, self.ladder[now], self.ladder[then], self.noise(noisy))

    def step(self, noisy: Tensor, clean: Tensor, goal: Tensor, k: Tensor, noise: Tensor) -> Tensor:
        k = k.to(noisy.device)
        now, then = self.ladder[k], self.ladder[k - 1]
        return step(noisy, clean, goal, now, then, noise, self.backbone.config.eta)

    def denoise(self, noisy: Tensor, k: Tensor) -> Tensor:
        """Clean estimates of windows (B, F, C, h, w) at levels (B, F)."""
        self.tally.evaluations += len(noisy) * max(1, k.shape[1] / self.backbone.config.window)
        k = k.to(noisy.device)
        if self.mirrored:
            return self.backbone.denoise(noisy.flip(1), self.ladder[k.flip(1)]).flip(1)
        return self.backbone.denoise(noisy, self.ladder[k])

    def predict(self, z: Latents, level: Mapping[int, int], windows: Sequence[Window]) -> Latents:
        """Each frame's clean estimate: the weighted mean over the windows that answer for it."""
        sums: Latents = {}
        totals: dict[int, float] = {}
        for batch in self._batches(z, windows):
            noisy = torch.stack([z[i] for window in batch for i in window.frames])
            k = torch.tensor([[level[i] for i in window.frames] for window in batch])
            estimates = self.denoise(noisy.unflatten(0, k.shape), k)
            for window, clean in zip(batch, estimates, strict=True):
                for i, weight in window.weights.items():
                    share = weight * clean[i - window.frames.start]
                    sums[i] = sums[i] + share if i in sums else share
                    totals[i] = totals.get(i, 0) + weight
        return {i: total / totals[i] for i, total in sums.items()}

    def _batches(self, z: Latents, windows: Sequence[Window]) -> Iterator[list[Window]]:
        for frames, group in groupby(windows, lambda window: len(window.frames)):
            alike = list(group)
            most = max(1, self.backbone.batch(frames * z[alike[0].frames[0]].numel()))
            yield from (alike[first : first + most] for first in range(0, len(alike), most))


Sampler = Callable[[Denoiser, Gap], Finished]
