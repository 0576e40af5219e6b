"""Compare a diffusion model's samplers on its own videos, as in the CPAG paper's Appendix B.2.

The model first generates a source video. Clips of it become the bounds of a gap: its first clip at
both ends for a loop, or its first and last for a two-bound task. Every sampler then fills that gap
from the same seed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from anytween.conversion import require_both_sides
from anytween.distributed import ProcessGroup
from anytween.engines import loading
from anytween.engines.arrays import Array
from anytween.engines.base import check_length
from anytween.engines.diffusion.backbone import Backbone
from anytween.engines.diffusion.denoiser import Denoiser, LatentGap, NfeCounter
from anytween.engines.diffusion.engine import DiffusionEngine
from anytween.engines.diffusion.samplers import (
    IGNORED_END,
    SAMPLERS,
    choose_sampler,
    get_default_sampler,
)
from anytween.engines.diffusion.text_to_video import TextToVideoBackbone
from anytween.engines.diffusion.vae import (
    check_finite,
    count_latents,
    decode_gap,
    encode_after,
    encode_before,
)
from anytween.engines.normalization import reorder
from anytween.errors import OptionError, format_option
from anytween.evaluation.generation_features import FALLBACKS, NETWORKS, FeatureExtractor
from anytween.evaluation.generation_metrics import BoundStatistics, GenerationScorer
from anytween.evaluation.report import Comparison, encode_panels
from anytween.evaluation.results import BOUNDED_METRICS, Evaluation, TaskResult, merge_sources
from anytween.evaluation.run import CLIP_PROTOCOL, EvalOptions
from anytween.evaluation.sequences import FrameArray, Video, find_data_range
from anytween.evaluation.tasks import (
    BOUNDED_KINDS,
    LOOP,
    Names,
    parse_bounded_tasks,
    parse_names,
    read_default_prompts,
    read_prompts,
)
from anytween.hub import require_extra
from anytween.progress import Progress, Reporter
from anytween.viewer import ViewerClip

SOURCE = "source"  # among the methods: the frames that the model first made between two bounds
DEFAULT_GAP_LATENTS = 34  # the paper's 50 frames, less the 16 of the first bound
CPU_FRAME_PAIRS = 2  # of each gap, that the image networks see by default on a CPU
WINDOWS_PER_VIDEO = 8  # that a sampler may denoise at once, which limits the videos in a batch
ANIMATED_VIDEOS = 2  # of each task, on the page

Fill = tuple[list[Video], float]  # each video's new frames, and the model evaluations for one


@torch.random.fork_rng(devices=[])  # building a network draws from the caller's generator
def evaluate_samplers(
    options: EvalOptions,
    reporter: Reporter,
    group: ProcessGroup,
    samplers: Names | None,
    prompts: Path | Names | None,
    pairs: int | None,
) -> tuple[Evaluation, list[Comparison]]:
    """Score a diffusion model's samplers, and return animations for the page too."""
    size, model, seed = require_both_sides(options.size), options.engine.model, options.engine.seed
    asked = parse_bounded_tasks(BOUNDED_KINDS if options.tasks is None else options.tasks)
    names = parse_names(options.metrics, BOUNDED_METRICS, "metric")
    names = names or [name for name in BOUNDED_METRICS if name not in FALLBACKS.values()]
    samplers = parse_names(samplers, SAMPLERS, "sampler")
    prompts = read_prompts(Path(prompts)) if isinstance(prompts, str | Path) else prompts or []
    uses_networks = any(name in NETWORKS or name in FALLBACKS for name in names)
    if uses_networks:
        require_extra("evaluation", "eval", "transformers", "timm")
    engine = loading.load_engine(replace(options.engine, size=size), reporter)
    if not isinstance(engine, DiffusionEngine):
        example = format_option("model", "sparks")
        raise OptionError(f"give footage to score on, or a diffusion model such as {example}")
    backbone, config = engine.backbone, engine.backbone.config
    default_gap = DEFAULT_GAP_LATENTS * config.temporal_compression
    tasks = [(kind, gap or default_gap) for kind, gap in asked]
    for _, gap in tasks:
        check_length(engine.spec, gap)
    default = get_default_sampler(config)
    samplers = samplers or ["cpag", default, "fifo", "trf", "vibid", "cpag-unmixed", "naive"]
    for name in samplers:
        if name not in IGNORED_END:
            choose_sampler(name, config, True, reporter.note)  # refuses one that cannot run
    if prompts and not config.text_conditioned:
        reporter.note(f"The model {model} reads no text, so the prompts were not used.")
    if uses_networks and not pairs and backbone.device.type == "cpu":
        pairs = CPU_FRAME_PAIRS
    if uses_networks and pairs:
        advice = f"{format_option('pairs')} gives more"
        reporter.note(f"Image networks saw at most {2 * pairs} frames of each gap; {advice}.")
    if options.i3d:
        names.append("fvd")
    reporter.progress("Loading the metrics' networks", 0, 1)
    extractor = FeatureExtractor(names, options.i3d, pairs, backbone.device)
    extractor.sources = merge_sources(group.all_gather([extractor.sources]))
    size, count = size or config.size, options.windows or len(prompts) or CLIP_PROTOCOL.windows
    benchmark = SamplerBenchmark(
        backbone, prompts or read_default_prompts(), samplers, size, seed, group, reporter.progress
    )
    results, comparisons = benchmark.run(tasks, count, extractor, options.animate)
    evaluation = Evaluation(
        model=str(model),
        quality=options.engine.quality,
        footage=[],
        dataset=None,
        split=None,
        size=size,
        samples=1,
        seed=seed,
        metrics=extractor.sources,
        tasks=results,
        notes=list(reporter.notes),
    )
    return evaluation, comparisons


@dataclass(frozen=True)
class SamplerBenchmark:
    """Runs every sampler on every task, a batch of generated videos at a time."""

    backbone: Backbone
    prompts: Sequence[str]
    samplers: Sequence[str]
    size: tuple[int, int]
    seed: int
    group: ProcessGroup
    progress: Progress

    def run(
        self,
        tasks: Sequence[tuple[str, int]],
        count: int,
        extractor: FeatureExtractor,
        animate: bool,
    ) -> tuple[dict[str, TaskResult], list[Comparison]]:
        """Return each task's result over `count` videos and, if `animate`, animations of a few.

        A task is its kind and the number of frames in its gap.
        """
        config, comparisons = self.backbone.config, []
        bound = 1 + (config.window - 1) * config.temporal_compression  # frames that fill a window
        scorers = {
            f"{kind}:{gap}": GenerationScorer(kind, bound, gap, extractor) for kind, gap in tasks
        }
        length = max(bound if kind == LOOP else 2 * bound + gap for kind, gap in tasks)
        for names, batch in self._plan_batches(count):
            sources = batch.generate(length)
            starts = [source[:bound] for source in sources]
            reusable: dict[tuple[str, int], Fill] = {}  # of samplers that never see the end bound
            for task, scorer in scorers.items():
                gap, is_loop, fills = scorer.gap_frames, scorer.kind == LOOP, {}
                ends = starts if is_loop else [source[bound + gap :][:bound] for source in sources]
                for name in dict.fromkeys(self.samplers):
                    fills[name] = reusable.get((name, gap)) or batch.fill(name, starts, gap, ends)
                    if IGNORED_END.get(name) == "far":
                        reusable[name, gap] = fills[name]
                if not is_loop:
                    fills[SOURCE] = [source[bound:][:gap] for source in sources], np.nan
                for n, (number, name) in enumerate(names.items()):
                    self.progress(f"Scoring {task}", number, count)
                    bounds = BoundStatistics(starts[n], ends[n], find_data_range(starts[n]))
                    own = {method: (videos[n], nfe) for method, (videos, nfe) in fills.items()}
                    scorer.add(number, name, bounds, own)
                    if animate and number < ANIMATED_VIDEOS:
                        clips = self._animate(bounds, {m: video for m, (video, _) in own.items()})
                        comparisons.append(Comparison(task, name, 0, clips))
        for scorer in scorers.values():
            scorer.videos = self.group.all_gather(scorer.videos)
        results = {task: scorer.summarize() for task, scorer in scorers.items()}
        return results, self.group.all_gather(comparisons)

    def _plan_batches(self, count: int) -> Iterator[tuple[dict[int, str], "VideoBatch"]]:
        """Yield this process's batches, each after the names of its videos by their numbers."""
        backbone, config = self.backbone, self.backbone.config
        values = config.window * math.prod(backbone.get_latent_shape(self.size))
        fitting = backbone.get_batch_size(values) // WINDOWS_PER_VIDEO
        step = 1 if config.text_conditioned else max(1, fitting)
        for first in self.group.shard(range(0, count, step)):
            names = {n: f"video {n}" for n in range(first, min(count, first + step))}
            if isinstance(backbone, TextToVideoBackbone):
                names = {first: self.prompts[first % len(self.prompts)]}
                backbone = backbone.with_prompt(names[first])
            progress = partial(self.progress, f"Sampling video {first + 1} of {count}")
            yield names, VideoBatch(backbone, self.size, len(names), (self.seed, first), progress)

    def _animate(self, bounds: BoundStatistics, fills: dict[str, Video]) -> list[ViewerClip]:
        """Show each fill between the bounds. A loop omits its end bound, and so repeats cleanly."""
        known = dict(enumerate(bounds.start))
        panels = {name: dict(enumerate(fill, len(bounds.start))) for name, fill in fills.items()}
        if bounds.end is not bounds.start:
            known |= enumerate(bounds.end, len(bounds.start) + max(map(len, fills.values())))
        return encode_panels(known, panels, bounds.data_range, self.backbone.config.rate)


@dataclass(frozen=True)
class VideoBatch:
    """`count` videos that share a prompt, and are sampled together."""

    backbone: Backbone
    size: tuple[int, int]
    count: int
    seed: Sequence[int]
    progress: Callable[[int, int], None]

    def generate(self, length: int) -> list[Video]:
        """Generate the source videos, of `length` frames each, with FIFO and no context."""
        padding = -length % self.backbone.config.temporal_compression
        shape = self.backbone.get_latent_shape(self.size)
        contexts = [torch.empty(0, *shape, device=self.backbone.device)] * self.count
        videos, _ = self._sample("fifo", contexts, length + padding, contexts, draw=0)
        return [video[:length] for video in videos]

    @torch.inference_mode()
    def fill(
        self, sampler: str, starts: Sequence[Video], length: int, ends: Sequence[Video]
    ) -> Fill:
        """Make `length` frames between each video's bounds. For loops, `ends` is `starts`."""
        before = [encode_before(self.backbone, self._to_tensor(clip)) for clip in starts]
        after = [encode_after(self.backbone, self._to_tensor(clip)) for clip in ends]
        return self._sample(sampler, before, length, after, draw=1, is_loop=starts is ends)

    @torch.inference_mode()
    def _sample(
        self,
        sampler: str,
        before: list[Tensor],
        length: int,
        after: list[Tensor],
        draw: int,
        is_loop: bool = False,
    ) -> Fill:
        """Sample and decode the frames between each video's latents. `draw` varies the seed."""
        seed = np.random.SeedSequence([*self.seed, draw]).generate_state(1).item()
        generator, nfe = torch.Generator().manual_seed(seed), NfeCounter()
        denoiser = BatchDenoiser(self.backbone, generator, self.progress, nfe, videos=self.count)
        latent_count = count_latents(self.backbone, length, before[0])
        gap = LatentGap(torch.cat(before, 1), latent_count, torch.cat(after, 1), is_loop)
        latents = torch.stack([*reorder(SAMPLERS[sampler](denoiser, gap))]).chunk(self.count, 1)
        videos = [
            [self._to_array(frame) for frame in decode_gap(self.backbone, context, new)]
            for context, new in zip(before, latents, strict=True)
        ]
        return videos, nfe.evaluations / self.count

    def _to_array(self, frame: Tensor) -> FrameArray:
        frame = check_finite(frame)
        if self.backbone.config.dtype == "uint8":
            frame = (255 * frame.clamp(0, 1)).round().byte()
        return frame.movedim(0, -1).cpu().numpy()

    def _to_tensor(self, clip: Video) -> Tensor:
        frames = torch.from_numpy(np.stack(clip)).to(self.backbone.device).movedim(-1, 1)
        return frames / 255 if frames.dtype == torch.uint8 else frames


@dataclass(frozen=True)
class BatchDenoiser(Denoiser):
    """A denoiser of several videos stacked along the channels, which no sampler ever mixes."""

    videos: int = 1

    def denoise(self, latents: Array, levels: Sequence[Sequence[int]]) -> Array:
        """Move the videos from the channels to the batch, denoise them, and move them back."""
        batch = rearrange(latents, "b f (n c) h w -> (b n) f c h w", n=self.videos)
        denoised = super().denoise(batch, [row for row in levels for _ in range(self.videos)])
        return rearrange(denoised, "(b n) f c h w -> b f (n c) h w", n=self.videos)
