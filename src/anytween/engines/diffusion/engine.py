"""The diffusion engine: finds the gaps in a request, and encodes, samples and decodes each.

A gap is always generated whole, a frame at every step, even if only some of it was asked for.
"""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from anytween.engines.base import EngineSpec, check_length, check_reach, check_size
from anytween.engines.diffusion.backbone import (
    Backbone,
    check_finite,
    count_latents,
    decode_gap,
    encode_after,
    encode_before,
    estimate_colour_correction,
)
from anytween.engines.diffusion.denoiser import Denoiser, LatentGap, NfeCounter, Sampler
from anytween.engines.diffusion.pixel_model import PixelBackbone
from anytween.engines.diffusion.samplers import choose_sampler
from anytween.engines.normalization import array_to_frame, frame_to_array, reorder
from anytween.errors import ModelError, format_option
from anytween.frame import Frame
from anytween.options import EngineOptions
from anytween.progress import Reporter
from anytween.timeline import VideoInfo

MAX_JITTER_STEPS = 0.1  # by which the times of the frames beside a gap may miss whole steps


@dataclass(frozen=True)
class GapPlan:
    """One gap to generate, with the unbroken runs of context frames on its two sides."""

    before: Sequence[Frame]
    length: int
    after: Sequence[Frame]
    targets: set[int]  # the indices in the gap of the frames that were asked for
    sampler: Sampler


load_model = PixelBackbone  # builds the network from a model's config.json and weights


def create_engine(model: Backbone, options: EngineOptions, reporter: Reporter) -> "DiffusionEngine":
    """Wrap a backbone for one job, with its sampler."""
    if options.prompt and not model.config.text_conditioned:
        reporter.note(f"The model {options.model} reads no text, so the prompt was not used.")
    return DiffusionEngine(model, options, reporter)


class DiffusionEngine:
    """The `Engine` that runs a sampler on a diffusion backbone. `nfe` totals its evaluations."""

    def __init__(self, backbone: Backbone, options: EngineOptions, reporter: Reporter):
        self.backbone, self.options, self.reporter = backbone, options, reporter
        self.nfe = NfeCounter()
        config = backbone.config
        window_frames = config.window * config.temporal_compression
        size = options.size or config.size
        pixel_format = Frame.from_array(np.zeros((1, 1, config.channels), config.dtype)).format
        self.default_output = VideoInfo(size, pixel_format, Fraction(config.rate), count=0)
        self.spec = EngineSpec(
            context_frames=window_frames,
            history_frames=window_frames,
            size=None if config.multiple else config.size,
            grid_steps=1,
            stochastic=True,
            size_multiple=config.multiple or 1,
            block_frames=config.temporal_compression,
            default_output=self.default_output,
        )
        check_size(self.spec, size)

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        """Yield the frame at each time in `at`. Every gap is checked before any is generated."""
        for frame in context:
            self.backbone.config.scale.check_frame(frame)
        ordered = sorted(set(at))
        if list(at) != ordered:
            frames = dict(zip(ordered, self.synthesize(context, times, ordered, seed), strict=True))
            return (frames[time] for time in at)
        plans = [
            self._plan_gap(context, times, index, list(targets))
            for index, targets in groupby(at, partial(bisect, times))
        ]
        generator = torch.Generator().manual_seed(seed)
        progress = partial(self.reporter.progress, "Denoising")
        denoiser = Denoiser(self.backbone, generator, progress, self.nfe)
        pixel_format = context[0].format if context else self.default_output.format
        return (
            array_to_frame(image.movedim(0, -1).cpu().numpy(), pixel_format)
            for plan in plans
            for image in self._generate(plan, denoiser)
        )

    def _plan_gap(
        self, context: Sequence[Frame], times: Sequence[float], index: int, at: list[float]
    ) -> GapPlan:
        """Plan the gap that holds the times `at`, and lies just before `context[index]`."""
        earlier, later = range(index - 1, -1, -1), range(index, len(times))
        start = times[index - 1] + 1 if earlier else at[0]
        stop = times[index] if later else at[-1] + 1
        is_uneven = any(abs(edge - round(edge)) > MAX_JITTER_STEPS for edge in (start, stop))
        start, stop = round(start), round(stop)
        if is_uneven or round(at[0]) < start or round(at[-1]) >= stop:
            default = format_option("model", "default")
            raise ModelError(f"this model needs frames whole steps apart; use {default}")
        check_reach(stop - start)
        check_length(self.spec, stop - start)
        before, after = (self._take_consecutive(context, times, side) for side in (earlier, later))
        name, note = self.options.sampler, self.reporter.note
        if name == "fifo-reversed" and after and not before:
            name = "fifo"  # which runs away from whichever context it has
        sampler = choose_sampler(name, self.backbone.config, bool(before and after), note)
        return GapPlan(before[::-1], stop - start, after, {round(t) - start for t in at}, sampler)

    def _take_consecutive(
        self, context: Sequence[Frame], times: Sequence[float], indices: range
    ) -> list[Frame]:
        """Return the frames at `indices`, from the gap outwards, while they are a step apart."""
        run = []
        for steps, i in enumerate(indices[: self.spec.context_frames]):
            if abs(abs(times[i] - times[indices[0]]) - steps) > 0.5 - MAX_JITTER_STEPS:
                break
            run.append(context[i])
        return run

    @torch.inference_mode()
    def _generate(self, plan: GapPlan, denoiser: Denoiser) -> Iterator[Tensor]:
        """Yield the images (C, H, W) that were asked for in a gap, in order.

        The correction of the VAE's colour shift fades from one side's to the other's, so that
        neither join shows.
        """
        backbone, context = self.backbone, [*plan.before, *plan.after]
        size = context[0].size if context else self.default_output.size
        before = after = torch.empty(0, *backbone.get_latent_shape(size), device=backbone.device)
        images_before, images_after = self._to_images(plan.before), self._to_images(plan.after)
        corrections = []
        if plan.before:
            before = encode_before(backbone, images_before)
            corrections.append(estimate_colour_correction(backbone, images_before[-1]))
        if plan.after:
            after = encode_after(backbone, images_after)
            corrections.append(estimate_colour_correction(backbone, images_after[0]))
        length = count_latents(backbone, plan.length, before)
        gap = LatentGap(before, length, after, looped=torch.equal(images_before, images_after))
        del images_before, images_after
        latents = reorder(plan.sampler(denoiser, gap))
        for i, image in enumerate(decode_gap(backbone, before, latents)):
            if corrections:
                gain, offset = corrections[0].lerp(corrections[-1], (i + 1) / (plan.length + 1))
                image = gain * image + offset
            if i in plan.targets:
                yield check_finite(image)

    def _to_images(self, frames: Sequence[Frame]) -> Tensor:
        """Return frames as (F, C, H, W) on the device. Missing values take their channel's mean."""
        arrays = [frame_to_array(frame, self.backbone.config.channels) for frame in frames]
        images = torch.from_numpy(np.array(arrays, np.float32, ndmin=4))
        images = images.movedim(-1, 1).to(self.backbone.device)
        images = images.where(images.isfinite(), torch.nan)
        return images.where(images.isfinite(), images.nanmean((0, 2, 3), keepdim=True)).nan_to_num()
