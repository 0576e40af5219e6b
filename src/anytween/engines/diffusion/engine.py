"""The diffusion engine for networks: it encodes, samples and decodes each gap of a request."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from anytween.engines.base import EngineSpec, check_size
from anytween.engines.diffusion.backbone import Backbone
from anytween.engines.diffusion.denoiser import Denoiser, LatentGap
from anytween.engines.diffusion.gaps import GapPlan, SamplingEngine
from anytween.engines.diffusion.pixel_model import PixelBackbone
from anytween.engines.diffusion.vae import (
    check_finite,
    count_latents,
    decode_gap,
    encode_after,
    encode_before,
    estimate_colour_correction,
)
from anytween.engines.normalization import array_to_frame, frame_to_array, reorder
from anytween.frame import Frame
from anytween.options import EngineOptions
from anytween.progress import Reporter
from anytween.timeline import VideoInfo

load_model = PixelBackbone  # builds the network from a model's config.json and weights


def create_engine(model: Backbone, options: EngineOptions, reporter: Reporter) -> "DiffusionEngine":
    """Wrap a backbone for one job, with its sampler."""
    return DiffusionEngine(model, options, reporter)


class DiffusionEngine(SamplingEngine):
    """The `Engine` that runs a sampler on a diffusion network."""

    def __init__(self, backbone: Backbone, options: EngineOptions, reporter: Reporter):
        super().__init__(backbone.config, options, reporter)
        self.backbone, config = backbone, backbone.config
        window_frames = config.window * config.temporal_compression
        if config.prefix_latents == 1 and options.sampler in (None, "clean", "fifo"):
            window_frames = 1  # it learned to go on from one picture, in a clip's first latent
        size = options.size or config.size
        pixel_format = Frame.from_array(np.zeros((1, 1, config.channels), config.dtype)).format
        self.default_output = VideoInfo(size, pixel_format, Fraction(config.rate), count=0)
        self.spec = EngineSpec(
            context_frames=window_frames,
            history_frames=window_frames,
            size=None if config.multiple else config.size,
            grid_steps=1,
            stochastic=True,
            prompted=config.text_conditioned,
            trained_size=config.size,
            size_multiple=config.multiple or 1,
            block_frames=config.temporal_compression,
            default_output=self.default_output,
        )
        check_size(self.spec, size, has_input=False)

    def fill_gaps(
        self, plans: list[GapPlan], context: Sequence[Frame], seed: int
    ) -> Iterator[Frame]:
        for frame in context:
            self.config.scale.check_frame(frame)
        generator = torch.Generator().manual_seed(seed)
        denoiser = Denoiser(self.backbone, generator, self.progress, self.nfe)
        pixel_format = context[0].format if context else self.default_output.format
        return (
            array_to_frame(image.movedim(0, -1).cpu().numpy(), pixel_format)
            for plan in plans
            for image in self._generate(plan, denoiser)
        )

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
        # A large model's VAE and denoiser may not both fit on the GPU, so they take turns.
        latents = reorder(plan.sampler(denoiser, gap), wait=self.config.text_conditioned)
        latents = chain([next(latents)], latents)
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
