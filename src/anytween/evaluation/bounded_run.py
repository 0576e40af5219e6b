"""A backbone's own videos, and a sampler's way from one clip of them to another."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from anytween.distributed import ProcessGroup
from anytween.engines.diffusion.backbone import (
    Backbone,
    decode,
    encode_after,
    encode_before,
    finite,
    latents_for,
)
from anytween.engines.diffusion.denoiser import Denoiser, EvaluationCount, Gap
from anytween.engines.diffusion.latent_model import Guided
from anytween.engines.diffusion.samplers import IGNORED, SAMPLERS
from anytween.engines.tensors import reorder
from anytween.evaluation.bounded_features import Features
from anytween.evaluation.bounded_metrics import Bounds, TaskScorer
from anytween.evaluation.report import Comparison, side_by_side
from anytween.evaluation.results import TaskResult, agreed
from anytween.evaluation.sequences import Picture, Video, extent_of
from anytween.evaluation.tasks import LOOP, TWO_BOUND
from anytween.progress import Progress

# A backbone's own videos, and a sampler's way from one clip of them to another.


@dataclass(frozen=True)
class BatchDenoiser(Denoiser):
    """Several videos at once. No sampler mixes channels, so each video takes some of them."""

    count: int = 1

    def denoise(self, noisy: Tensor, k: Tensor) -> Tensor:
        apart = rearrange(noisy, "b f (n c) h w -> (b n) f c h w", n=self.count)
        clean = super().denoise(apart, k.repeat_interleave(self.count, 0))
        return rearrange(clean, "(b n) f c h w -> b f (n c) h w", n=self.count)


@dataclass(frozen=True)
class VideoBatch:
    """Videos that share a prompt, and are sampled together."""

    backbone: Backbone
    size: tuple[int, int]
    count: int
    seed: Sequence[int]
    progress: Callable[[int, int], None]

    def generate(self, length: int) -> list[Video]:
        stride = self.backbone.config.temporal_compression
        none = torch.empty(0, *self.backbone.shape(self.size), device=self.backbone.device)
        ends = [none] * self.count
        videos, _ = self._sample("fifo", ends, length + -length % stride, ends, 0)
        return [video[:length] for video in videos]

    @torch.inference_mode()
    def fill(
        self, sampler: str, starts: Sequence[Video], length: int, ends: Sequence[Video]
    ) -> tuple[list[Video], float]:
        """The new frames of each video, and the evaluations that one took."""
        before = [encode_before(self.backbone, self._tensor(clip)) for clip in starts]
        after = [encode_after(self.backbone, self._tensor(clip)) for clip in ends]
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
        generator, tally = torch.Generator().manual_seed(seed), EvaluationCount()
        model = BatchDenoiser(self.backbone, generator, self.progress, tally, count=self.count)
        latents = latents_for(self.backbone, length, before[0])
        gap = Gap(torch.cat(before, 1), latents, torch.cat(after, 1), looped)
        made = torch.stack([*reorder(SAMPLERS[sampler](model, gap))]).chunk(self.count, 1)
        videos = [
            [self._picture(each) for each in decode(self.backbone, known, new)]
            for known, new in zip(before, made, strict=True)
        ]
        return videos, tally.evaluations / self.count

    def _picture(self, values: Tensor) -> Picture:
        values = finite(values)
        if self.backbone.config.dtype == "uint8":
            values = (255 * values.clamp(0, 1)).round().byte()
        return values.movedim(0, -1).cpu().numpy()

    def _tensor(self, clip: Video) -> Tensor:
        values = torch.from_numpy(np.stack(clip)).to(self.backbone.device).movedim(-1, 1)
        return values / 255 if values.dtype == torch.uint8 else values


# Running every sampler on every task, from bounds that the model generates.

SOURCE = "source"  # among the methods: the frames that the model first made between two bounds
WINDOWS = 8  # of one video, that a sampler may have denoised at once
SHOWN = 2  # videos of each task on the page
Made = dict[str, tuple[list[Video], float]]  # by method: a batch's frames, and one's evaluations


@dataclass(frozen=True)
class SamplerComparison:
    backbone: Backbone
    prompts: Sequence[str]
    samplers: Sequence[str]
    size: tuple[int, int]
    seed: int
    team: ProcessGroup
    progress: Progress

    @property
    def bound(self) -> int:
        """Frames in a clip that fills the backbone's window."""
        return 1 + (self.backbone.config.window - 1) * self.backbone.config.temporal_compression

    def run(
        self, tasks: Sequence[tuple[str, int]], count: int, features: Features, illustrated: bool
    ) -> tuple[dict[str, TaskResult], list[Comparison]]:
        """Each task's result over `count` videos and, if `illustrated`, its first as animations."""
        bound, comparisons = self.bound, []
        scorers = {f"{kind}:{gap}": TaskScorer(kind, bound, gap, features) for kind, gap in tasks}
        length = max(bound + (gap + bound) * (kind == TWO_BOUND) for kind, gap in tasks)
        features.sources = agreed(self.team.all_gather([features.sources]))
        for names, batch in self._batches(count):
            sources, kept = batch.generate(length), dict[int, Made]()
            starts = [source[:bound] for source in sources]
            for task, scorer in scorers.items():
                gap, looped, made = scorer.gap, scorer.kind == LOOP, kept.get(scorer.gap, {})
                ends = starts if looped else [source[bound + gap :][:bound] for source in sources]
                made = {s: made.get(s) or batch.fill(s, starts, gap, ends) for s in self.samplers}
                kept[gap] = {s: made[s] for s in made if IGNORED.get(s) == "far"}  # for any end
                if not looped:
                    made[SOURCE] = [source[bound:][:gap] for source in sources], np.nan
                for n, (number, name) in enumerate(names.items()):
                    self.progress(f"Scoring {task}", number, count)
                    bounds = Bounds(starts[n], ends[n], extent_of(starts[n]))
                    own = {method: (videos[n], cost) for method, (videos, cost) in made.items()}
                    scorer.add(number, name, bounds, own)
                    if illustrated and number < SHOWN:
                        webp = self._animation(bounds, [video for video, _ in own.values()])
                        comparisons.append(Comparison(task, name, 0, list(own), webp))
        for scorer in scorers.values():
            scorer.entries = self.team.all_gather(scorer.entries)
        results = {task: scorer.result() for task, scorer in scorers.items()}
        return results, self.team.all_gather(comparisons)

    def _batches(self, count: int) -> Iterator[tuple[dict[int, str], VideoBatch]]:
        """This process's, each with its videos' names by number. A prompt takes a batch alone."""
        backbone, traits = self.backbone, self.backbone.config
        values = traits.window * math.prod(backbone.shape(self.size))
        most = 1 if traits.text_conditioned else max(1, backbone.batch(values) // WINDOWS)
        for first in self.team.shard(range(0, count, most)):
            names = {n: f"video {n}" for n in range(first, min(count, first + most))}
            if isinstance(backbone, Guided):
                names = {first: self.prompts[first % len(self.prompts)]}
                backbone = backbone.prompted(names[first])
            progress = partial(self.progress, f"Sampling video {first + 1} of {count}")
            yield names, VideoBatch(backbone, self.size, len(names), (self.seed, first), progress)

    def _animation(self, bounds: Bounds, videos: Sequence[Video]) -> bytes:
        """A loop is left to close on itself."""
        known = dict(enumerate(bounds.start))
        panels = [dict(enumerate(video, self.bound)) for video in videos]
        if bounds.end is not bounds.start:
            known |= enumerate(bounds.end, self.bound + len(videos[0]))
        return side_by_side(known, panels, bounds.extent, 1000 // self.backbone.config.rate)
