"""The diffusion engine: each gap in a request is filled whole, by one sampler."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from anytween.engines.contract import Needs, check, check_length, check_reach, check_size
from anytween.engines.diffusion import coding
from anytween.engines.diffusion.backbone import Backbone
from anytween.engines.diffusion.samplers import check_sampler, choose_sampler
from anytween.engines.diffusion.sampling import Denoiser, Gap, Sampler, Tally
from anytween.engines.ordering import resequence
from anytween.engines.tensors import frame_of, values_of
from anytween.errors import ModelError
from anytween.frame import Frame
from anytween.timeline import Note, Progress, Video

SLACK = 0.1  # of a step, by which the context's clock may be off


@dataclass(frozen=True)
class Direction:
    """What is bound to a diffusion model when it is loaded."""

    prompt: str | None = None
    sampler: str | None = None  # by default, the best for the backbone and the gap
    size: tuple[int, int] | None = None  # of frames made from no context, if not the backbone's
    note: Note = lambda sentence: None
    warn: Note = lambda sentence: None  # takes what must be said before a long wait
    progress: Progress = lambda stage, done, total: None

    def __post_init__(self) -> None:
        check_sampler(self.sampler)


@dataclass(frozen=True)
class Stretch:
    """A run of new frames, and the unbroken runs of known ones on its two sides."""

    before: Sequence[Frame]
    length: int
    after: Sequence[Frame]
    wanted: Sequence[int]  # of the new frames, rising
    sampler: Sampler


class DiffusionEngine:
    def __init__(self, backbone: Backbone, direction: Direction | None = None):
        self.backbone, self.direction, self.tally = backbone, direction or Direction(), Tally()
        traits = backbone.traits
        seen, size = traits.window * traits.stride, self.direction.size or traits.size
        form = Frame.from_array(np.zeros((1, 1, traits.channels), traits.dtype)).format
        self.canvas = Video(size, form, Fraction(traits.rate), count=0)
        self.needs = Needs(
            context=seen,
            history=seen,
            size=None if traits.multiple else traits.size,
            grid=1,
            stochastic=True,
            multiple=traits.multiple or 1,
            block=traits.stride,
            canvas=self.canvas,
        )
        check_size(self.needs, size)

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        check(self.needs, context, at)
        for frame in context:
            self.backbone.traits.scale.checked(frame)
        if list(at) != (rising := sorted(set(at))):
            made = dict(zip(rising, self.synthesize(context, times, rising, seed), strict=True))
            return (made[time] for time in at)
        stretches = [
            self._stretch(context, times, place, list(targets))
            for place, targets in groupby(at, partial(bisect, times))
        ]
        generator = torch.Generator().manual_seed(seed)
        progress = partial(self.direction.progress, "Denoising")
        model = Denoiser(self.backbone, generator, progress, self.tally)
        form = context[0].format if context else self.canvas.format
        return (
            frame_of(picture.movedim(0, -1).cpu().numpy(), form)
            for stretch in stretches
            for picture in self._fill(stretch, model)
        )

    def _stretch(
        self, context: Sequence[Frame], times: Sequence[float], place: int, at: list[float]
    ) -> Stretch:
        """The one that holds these targets, which lie just before the context's frame `place`."""
        earlier, later = range(place - 1, -1, -1), range(place, len(times))
        start = times[place - 1] + 1 if earlier else at[0]
        stop = times[place] if later else at[-1] + 1
        uneven = any(abs(edge - round(edge)) > SLACK for edge in (start, stop))
        start, stop = round(start), round(stop)
        if uneven or round(at[0]) < start or round(at[-1]) >= stop:
            raise ModelError("this model needs frames whole steps apart; use --model default")
        check_reach(stop - start)
        check_length(self.needs, stop - start)
        before, after = (self._run(context, times, side) for side in (earlier, later))
        name, note = self.direction.sampler, self.direction.note
        if name == "fifo-reversed" and after and not before:
            name = "fifo"  # which runs away from whichever context it has
        sampler = choose_sampler(name, self.backbone.traits, bool(before and after), note)
        return Stretch(before[::-1], stop - start, after, [round(t) - start for t in at], sampler)

    def _run(self, context: Sequence[Frame], times: Sequence[float], side: range) -> list[Frame]:
        """From the gap outwards, while frames follow each other a step apart."""
        run = []
        for steps, i in enumerate(side[: self.needs.context]):
            if abs(abs(times[i] - times[side[0]]) - steps) > 0.5 - SLACK:
                break
            run.append(context[i])
        return run

    @torch.inference_mode()
    def _fill(self, stretch: Stretch, model: Denoiser) -> Iterator[Tensor]:
        """The wanted pictures, (C, H, W)."""
        backbone, known = self.backbone, [*stretch.before, *stretch.after]
        size = known[0].size if known else self.canvas.size
        before = after = torch.empty(0, *backbone.shape(size), device=backbone.device)
        leaving, arriving, joins = self._pictures(stretch.before), self._pictures(stretch.after), []
        if stretch.before:
            before = coding.encode_before(backbone, leaving)
            joins.append(coding.correction(backbone, leaving[-1]))
        if stretch.after:
            after = coding.encode_after(backbone, arriving)
            joins.append(coding.correction(backbone, arriving[0]))
        count = coding.latents_for(backbone, stretch.length, before)
        gap = Gap(before, count, after, looped=torch.equal(leaving, arriving))
        del leaving, arriving
        wanted = set(stretch.wanted)
        latents = resequence(stretch.sampler(model, gap))
        for i, picture in enumerate(coding.decode(backbone, before, latents)):
            if joins:
                gain, offset = torch.lerp(joins[0], joins[-1], (i + 1) / (stretch.length + 1))
                picture = gain * picture + offset
            if i in wanted:
                yield coding.finite(picture)

    def _pictures(self, frames: Sequence[Frame]) -> Tensor:
        """(F, C, H, W). Missing values take the mean of the rest."""
        channels = self.backbone.traits.channels
        values = np.array([values_of(frame, channels) for frame in frames], np.float32, ndmin=4)
        pictures = torch.from_numpy(values).movedim(-1, 1).to(self.backbone.device)
        finite = pictures.where(pictures.isfinite(), torch.nan)
        return finite.where(finite.isfinite(), finite.nanmean((0, 2, 3), keepdim=True)).nan_to_num()
