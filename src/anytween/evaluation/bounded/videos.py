"""A backbone's own videos, and a sampler's way from one clip of them to another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from anytween.engines.diffusion import coding
from anytween.engines.diffusion.backbone import Backbone
from anytween.engines.diffusion.samplers import SAMPLERS
from anytween.engines.diffusion.sampling import Denoiser, Gap, Tally
from anytween.engines.ordering import resequence
from anytween.evaluation.pictures import Picture

Video = list[Picture]


@dataclass(frozen=True)
class BatchDenoiser(Denoiser):
    """Several videos at once. No sampler mixes channels, so each video takes some of them."""

    count: int = 1

    def denoise(self, noisy: Tensor, k: Tensor) -> Tensor:
        apart = rearrange(noisy, "b f (n c) h w -> (b n) f c h w", n=self.count)
        clean = super().denoise(apart, k.repeat_interleave(self.count, 0))
        return rearrange(clean, "(b n) f c h w -> b f (n c) h w", n=self.count)


@dataclass(frozen=True)
class Batch:
    """Videos that share a prompt, and are sampled together."""

    backbone: Backbone
    size: tuple[int, int]
    count: int
    seed: Sequence[int]
    progress: Callable[[int, int], None]

    def generate(self, length: int) -> list[Video]:
        stride = self.backbone.traits.stride
        none = torch.empty(0, *self.backbone.shape(self.size), device=self.backbone.device)
        ends = [none] * self.count
        videos, _ = self._sample("fifo", ends, length + -length % stride, ends, 0)
        return [video[:length] for video in videos]

    @torch.inference_mode()
    def fill(
        self, sampler: str, starts: Sequence[Video], length: int, ends: Sequence[Video]
    ) -> tuple[list[Video], float]:
        """The new frames of each video, and the evaluations that one took."""
        before = [coding.encode_before(self.backbone, self._tensor(clip)) for clip in starts]
        after = [coding.encode_after(self.backbone, self._tensor(clip)) for clip in ends]
        return self._sample(sampler, before, length, after, 1, looped=starts is ends)

    @torch.inference_mode()
    def _sample(
        self,
        sampler: str,
        before: list[Tensor],
        length: int,
        after: list[Tensor],
        draw: int,
        looped: bool = False,
    ) -> tuple[list[Video], float]:
        seed = np.random.SeedSequence([*self.seed, draw]).generate_state(1).item()
        generator, tally = torch.Generator().manual_seed(seed), Tally()
        model = BatchDenoiser(self.backbone, generator, self.progress, tally, count=self.count)
        latents = coding.latents_for(self.backbone, length, before[0])
        gap = Gap(torch.cat(before, 1), latents, torch.cat(after, 1), looped)
        made = torch.stack([*resequence(SAMPLERS[sampler](model, gap))]).chunk(self.count, 1)
        videos = [
            [self._picture(each) for each in coding.decode(self.backbone, known, new)]
            for known, new in zip(before, made, strict=True)
        ]
        return videos, tally.evaluations / self.count

    def _picture(self, values: Tensor) -> Picture:
        values = coding.finite(values)
        if self.backbone.traits.dtype == "uint8":
            values = (255 * values.clamp(0, 1)).round().byte()
        return values.movedim(0, -1).cpu().numpy()

    def _tensor(self, clip: Video) -> Tensor:
        values = torch.from_numpy(np.stack(clip)).to(self.backbone.device).movedim(-1, 1)
        return values / 255 if values.dtype == torch.uint8 else values
