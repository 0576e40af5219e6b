"""Finding the gaps in a request, for every engine that runs the samplers. It needs no torch.

A gap is always generated whole, a frame at every step, even if only some of it was asked for.
"""

from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from anytween.engines.base import EngineSpec, check_length, check_reach
from anytween.engines.diffusion.backbone import BackboneConfig
from anytween.engines.diffusion.denoiser import NfeCounter, Sampler
from anytween.engines.diffusion.samplers import choose_sampler
from anytween.errors import ModelError, format_option
from anytween.frame import Frame
from anytween.options import EngineOptions
from anytween.progress import Reporter

MAX_JITTER_STEPS = 0.1  # by which the times of the frames beside a gap may miss whole steps


@dataclass(frozen=True)
class GapPlan:
    """One gap to generate, with the unbroken runs of context frames on its two sides."""

    before: Sequence[Frame]
    length: int
    after: Sequence[Frame]
    targets: set[int]  # the indices in the gap of the frames that were asked for
    sampler: Sampler


class SamplingEngine(ABC):
    """An `Engine` that fills each gap with a sampler. `nfe` totals its evaluations."""

    spec: EngineSpec

    def __init__(self, config: BackboneConfig, options: EngineOptions, reporter: Reporter):
        self.config, self.options, self.reporter = config, options, reporter
        self.nfe, self.progress = NfeCounter(), partial(reporter.progress, "Denoising")
        if (options.prompt or options.negative_prompt) and not config.text_conditioned:
            reporter.note(f"The model {options.model} reads no text, so the prompt was not used.")

    @abstractmethod
    def fill_gaps(
        self, plans: list[GapPlan], context: Sequence[Frame], seed: int
    ) -> Iterator[Frame]:
        """Check the context now, and return the frames that were asked for in each gap."""

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        """Yield the frame at each time in `at`. Every gap is checked before any is generated."""
        ordered = sorted(set(at))
        if list(at) != ordered:
            frames = dict(zip(ordered, self.synthesize(context, times, ordered, seed), strict=True))
            return (frames[time] for time in at)
        plans = [
            self._plan_gap(context, times, index, list(targets))
            for index, targets in groupby(at, partial(bisect, times))
        ]
        return self.fill_gaps(plans, context, seed)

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
        sampler = choose_sampler(name, self.config, bool(before and after), note)
        return GapPlan(before[::-1], stop - start, after, {round(t) - start for t in at}, sampler)

    def _take_consecutive(
        self, context: Sequence[Frame], times: Sequence[float], indices: range
    ) -> list[Frame]:
        """Return the frames at `indices`, from the gap outwards, while they are a step apart."""
        run, steps, tolerance = [], 0, 0.5 - MAX_JITTER_STEPS
        for i in indices[: self.spec.history_frames]:
            distance = abs(times[i] - times[indices[0]])
            if not -tolerance <= distance - steps <= tolerance + self.spec.max_missing_frames:
                break
            run.append(context[i])
            steps = round(distance) + 1
        return run
