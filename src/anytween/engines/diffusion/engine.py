"""The diffusion engine: each gap in a request is filled whole, by one sampler."""

from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anytween.engines.base import EngineSpec, check_length, check_reach, check_request, check_size
from anytween.engines.diffusion.backbone import (
    Backbone,
    correction,
    decode,
    encode_after,
    encode_before,
    finite,
    latents_for,
)
from anytween.engines.diffusion.denoiser import Denoiser, EvaluationCount, Gap, Sampler
from anytween.engines.diffusion.pixel_model import PixelBackbone
from anytween.engines.diffusion.samplers import choose_sampler
from anytween.engines.tensors import array_to_frame, frame_to_array, reorder
from anytween.errors import ModelError, format_option
from anytween.frame import Frame
from anytween.options import EngineOptions
from anytween.progress import Reporter
from anytween.timeline import VideoInfo

SLACK = 0.1  # of a step, by which the context's clock may be off


@dataclass(frozen=True)
class GapPlan:
    """A run of new frames, and the unbroken runs of known ones on its two sides."""

    before: Sequence[Frame]
    length: int
    after: Sequence[Frame]
    wanted: Sequence[int]  # of the new frames, rising
    sampler: Sampler


def load_model(
    config: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device
) -> PixelBackbone:
    """Build the network that a model's folder describes, on `device`."""
    return PixelBackbone(config, weights, device)


def create_engine(model: Backbone, options: EngineOptions, reporter: Reporter) -> "DiffusionEngine":
    """Wrap a backbone for one job, with its sampler."""
    if options.prompt and not model.config.text_conditioned:
        reporter.note(f"The model {options.model} reads no text, so the prompt was not used.")
    return DiffusionEngine(model, options, reporter)


class DiffusionEngine:
    def __init__(self, backbone: Backbone, options: EngineOptions, reporter: Reporter):
        self.backbone, self.options, self.reporter = backbone, options, reporter
        self.tally = EvaluationCount()
        traits = backbone.config
        seen, size = traits.window * traits.temporal_compression, self.options.size or traits.size
        form = Frame.from_array(np.zeros((1, 1, traits.channels), traits.dtype)).format
        self.canvas = VideoInfo(size, form, Fraction(traits.rate), count=0)
        self.spec = EngineSpec(
            context=seen,
            history=seen,
            size=None if traits.multiple else traits.size,
            grid=1,
            stochastic=True,
            multiple=traits.multiple or 1,
            block=traits.temporal_compression,
            default_output=self.canvas,
        )
        check_size(self.spec, size)

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        check_request(self.spec, context, at)
        for frame in context:
            self.backbone.config.scale.checked(frame)
        if list(at) != (rising := sorted(set(at))):
            made = dict(zip(rising, self.synthesize(context, times, rising, seed), strict=True))
            return (made[time] for time in at)
        stretches = [
            self._stretch(context, times, place, list(targets))
            for place, targets in groupby(at, partial(bisect, times))
        ]
        generator = torch.Generator().manual_seed(seed)
        progress = partial(self.reporter.progress, "Denoising")
        model = Denoiser(self.backbone, generator, progress, self.tally)
        form = context[0].format if context else self.canvas.format
        return (
            array_to_frame(picture.movedim(0, -1).cpu().numpy(), form)
            for stretch in stretches
            for picture in self._fill(stretch, model)
        )

    def _stretch(
        self, context: Sequence[Frame], times: Sequence[float], place: int, at: list[float]
    ) -> GapPlan:
        """The one that holds these targets, which lie just before the context's frame `place`."""
        earlier, later = range(place - 1, -1, -1), range(place, len(times))
        start = times[place - 1] + 1 if earlier else at[0]
        stop = times[place] if later else at[-1] + 1
        uneven = any(abs(edge - round(edge)) > SLACK for edge in (start, stop))
        start, stop = round(start), round(stop)
        if uneven or round(at[0]) < start or round(at[-1]) >= stop:
            raise ModelError(
                f"this model needs frames whole steps apart; use {format_option('model', 'default')}"
            )
        check_reach(stop - start)
        check_length(self.spec, stop - start)
        before, after = (self._run(context, times, side) for side in (earlier, later))
        name, note = self.options.sampler, self.reporter.note
        if name == "fifo-reversed" and after and not before:
            name = "fifo"  # which runs away from whichever context it has
        sampler = choose_sampler(name, self.backbone.config, bool(before and after), note)
        return GapPlan(before[::-1], stop - start, after, [round(t) - start for t in at], sampler)

    def _run(self, context: Sequence[Frame], times: Sequence[float], side: range) -> list[Frame]:
        """From the gap outwards, while frames follow each other a step apart."""
        run = []
        for steps, i in enumerate(side[: self.spec.context]):
            if abs(abs(times[i] - times[side[0]]) - steps) > 0.5 - SLACK:
                break
            run.append(context[i])
        return run

    @torch.inference_mode()
    def _fill(self, stretch: GapPlan, model: Denoiser) -> Iterator[Tensor]:
        """The wanted pictures, (C, H, W)."""
        backbone, known = self.backbone, [*stretch.before, *stretch.after]
        size = known[0].size if known else self.canvas.size
        before = after = torch.empty(0, *backbone.shape(size), device=backbone.device)
        leaving, arriving, joins = self._pictures(stretch.before), self._pictures(stretch.after), []
        if stretch.before:
            before = encode_before(backbone, leaving)
            joins.append(correction(backbone, leaving[-1]))
        if stretch.after:
            after = encode_after(backbone, arriving)
            joins.append(correction(backbone, arriving[0]))
        count = latents_for(backbone, stretch.length, before)
        gap = Gap(before, count, after, looped=torch.equal(leaving, arriving))
        del leaving, arriving
        wanted = set(stretch.wanted)
        latents = reorder(stretch.sampler(model, gap))
        for i, picture in enumerate(decode(backbone, before, latents)):
            if joins:
                gain, offset = torch.lerp(joins[0], joins[-1], (i + 1) / (stretch.length + 1))
                picture = gain * picture + offset
            if i in wanted:
                yield finite(picture)

    def _pictures(self, frames: Sequence[Frame]) -> Tensor:
        """(F, C, H, W). Missing values take the mean of the rest."""
        channels = self.backbone.config.channels
        values = np.array(
            [frame_to_array(frame, channels) for frame in frames], np.float32, ndmin=4
        )
        pictures = torch.from_numpy(values).movedim(-1, 1).to(self.backbone.device)
        finite = pictures.where(pictures.isfinite(), torch.nan)
        return finite.where(finite.isfinite(), finite.nanmean((0, 2, 3), keepdim=True)).nan_to_num()
