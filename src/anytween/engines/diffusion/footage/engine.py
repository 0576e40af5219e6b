"""The engine of the `footage` model, which builds a backbone from each gap's own context."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from anytween.engines.base import EngineSpec
from anytween.engines.diffusion.denoiser import Denoiser, LatentGap
from anytween.engines.diffusion.footage.backbone import CONFIG, FootageBackbone
from anytween.engines.diffusion.footage.bank import Bank
from anytween.engines.diffusion.footage.fades import weigh_playbacks
from anytween.engines.diffusion.footage.render import Renderer
from anytween.engines.diffusion.footage.values import WorkingRange
from anytween.engines.diffusion.gaps import GapPlan, SamplingEngine
from anytween.engines.normalization import reorder
from anytween.errors import ModelError, format_option
from anytween.frame import Frame
from anytween.options import EngineOptions
from anytween.progress import Reporter

MIN_BANK_FRAMES, MAX_BANK_FRAMES = 12, 120
MAX_MISSING_FRAMES = 4
MAX_BANK_BYTES, MIN_LARGE_BANK_FRAMES = 750e6, 32


class FootageEngine(SamplingEngine):
    """The `Engine` that makes new frames out of patches of the frames beside each gap."""

    def __init__(self, options: EngineOptions, reporter: Reporter):
        super().__init__(CONFIG, options, reporter)
        if str(options.device).startswith(("cuda", "mps")):
            reporter.note("The model footage runs on the CPU, whatever the device.")
        frames = MAX_BANK_FRAMES
        if source := options.source:
            fmt = source.format
            planes = 1 + fmt.alpha + (fmt.colour != "grey") * 2 / math.prod(fmt.subsampling)
            fitting = MAX_BANK_BYTES / (math.prod(source.size) * planes * fmt.dtype.itemsize)
            frames = min(frames, max(MIN_LARGE_BANK_FRAMES, int(fitting)))
        self.spec = EngineSpec(
            context_frames=frames // 2,
            history_frames=frames,
            grid_steps=1,
            stochastic=True,
            footage_frames=MIN_BANK_FRAMES,
            max_missing_frames=MAX_MISSING_FRAMES,
        )

    def fill_gaps(
        self, plans: list[GapPlan], context: Sequence[Frame], seed: int
    ) -> Iterator[Frame]:
        for plan in plans:
            if max(len(plan.before), len(plan.after)) < MIN_BANK_FRAMES:
                raise ModelError(
                    f"the model footage needs {MIN_BANK_FRAMES} frames in a row of one shot beside"
                    f" the new ones; use {format_option('model', 'default')}, and no"
                    f" {format_option('samples')}"
                )
        generator = np.random.default_rng(seed)
        return (frame for plan in plans for frame in self._generate(plan, generator))

    def _generate(self, plan: GapPlan, generator: np.random.Generator) -> Iterator[Frame]:
        """Yield the frames that were asked for in a gap, in order."""
        before, after = plan.before, plan.after
        if before and after:
            before, after = before[-self.spec.context_frames :], after[: self.spec.context_frames]
        values, end = WorkingRange([*before, *after]), before[-1] if before else after[0]
        bank = Bank([*map(values.enter, before)], [*map(values.enter, after)])
        backbone, window = FootageBackbone(bank), self.config.window
        latents = [backbone.latents[run.start : run.stop] for run in bank.runs]
        gap = LatentGap(
            latents[0][-window:] if before else latents[0][:0],
            plan.length,
            latents[-1][:window] if after else latents[0][:0],
            looped=len(bank.frames) < len(before) + len(after),
        )
        finished = plan.sampler(Denoiser(backbone, generator, self.progress, self.nfe), gap)
        paths = backbone.find_paths(reorder(finished))
        weights = weigh_playbacks(bank, backbone.distances, paths, plan.length)
        frames = zip(weights, range(plan.length), bank.plan_camera(plan.length), strict=True)
        made = Renderer(bank, plan.length).render(f for f in frames if f[1] in plan.targets)
        yield from (values.leave(frame, end) for frame in made)
