"""Dividing a request into blocks that each fit the span of time that a model knows."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anytween.engines.base import EngineSpec, check_reach
from anytween.engines.devices import compute_dtype
from anytween.engines.npvp.config import NpvpConfig
from anytween.engines.npvp.model import NpvpModel, freeze, in_tiles
from anytween.engines.tensors import array_to_frame, frame_to_array, reorder
from anytween.frame import Frame
from anytween.options import EngineOptions
from anytween.progress import Reporter

# Dividing a request into blocks that each fit the span of time that a model knows.

SLACK = 1e-6  # times are floats


@dataclass(frozen=True)
class PredictionBlock:
    """One pass of the model. Its context is given frames, or targets of the step before."""

    context: list[float]
    targets: list[float]


def schedule(
    times: Sequence[float], at: Sequence[float], span: int, history: int
) -> Iterator[PredictionBlock]:
    """Steps that make every time in `at`, each lasting at most `span`.

    Targets that one step cannot reach are approached block by block (section 4.2), each block
    seeing the last `history` frames before it.
    """
    wanted = sorted(set(at))
    if max(times[-1], wanted[-1]) - min(times[0], wanted[0]) <= span + SLACK:
        yield PredictionBlock(list(times), wanted)
        return
    for place, group in groupby(wanted, lambda time: bisect(times, time)):
        if place:
            yield from _onward(times[:place], times[place:], list(group), span, history)
        else:  # the past is planned in a mirror
            for step in _onward(_mirror(times), [], _mirror(list(group)), span, history):
                yield PredictionBlock(_mirror(step.context), _mirror(step.targets))


def _onward(
    before: Sequence[float], after: Sequence[float], wanted: list[float], span: int, history: int
) -> Iterator[PredictionBlock]:
    done = 0
    while done < len(wanted):
        if after and after[0] - before[-1] <= span + SLACK:
            yield PredictionBlock(_around(before, after, span), wanted[done:])
            return
        reach = min(history, span) - 1
        context = [time for time in before[-history:] if before[-1] - time <= reach + SLACK]
        steps = int(context[0] + span - context[-1] + SLACK)
        if after:  # leave the last block room to arrive
            steps = min(steps, max(1, round(after[0] - context[-1]) - span // 2))
        block = [context[-1] + step for step in range(1, steps + 1)]
        reached = bisect(wanted, block[-1] + SLACK)
        carried = block[-history:] if reached < len(wanted) else []
        yield PredictionBlock(context, sorted({*wanted[done:reached], *carried}))
        before, done = [*context, *block][-history:], reached


def _around(before: Sequence[float], after: Sequence[float], span: int) -> list[float]:
    """The frames nearest the gap that fit in the span, from both sides alike."""
    context = [before[-1], after[0]]
    others = [*before[-span:-1], *after[1:span]]
    for time in sorted(others, key=lambda time: max(before[-1] - time, time - after[0])):
        if max(time, *context) - min(time, *context) <= span + SLACK:
            context.append(time)
    return sorted(context)


def _mirror(times: Sequence[float]) -> list[float]:
    return [-time for time in reversed(times)]


# The NPVP engine: from a request to the frames that answer it.


def load_model(
    config: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device
) -> "NpvpEngine":
    """Build the network that a model's folder describes, on `device`."""
    return NpvpEngine(config, weights, device)


def create_engine(model: "NpvpEngine", options: EngineOptions, reporter: Reporter) -> "NpvpEngine":
    """Return the model itself, since this engine has no options."""
    return model


class NpvpEngine:
    def __init__(
        self, config: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device
    ):
        self.settings = settings = NpvpConfig.read(config)
        self.device, self.dtype, d = device, compute_dtype(device), settings.dimensions
        self.spec = EngineSpec(
            settings.context, settings.history, settings.size, stochastic=d.stochastic
        )
        with torch.device("meta"):
            self.network = NpvpModel(d)
        self.network.load_state_dict(weights, assign=True)
        freeze(self.network, device, self.dtype)

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        if not at:
            return
        check_reach(max(times[0] - min(at), max(at) - times[-1], *np.diff(times)))
        finished = self._walk(dict(zip(times, context, strict=True)), at, seed)
        for time, made in zip(at, reorder(finished), strict=True):
            place = bisect(times, time)
            yield self._frame(made, context[max(0, place - 1) : place + 1])

    def _walk(
        self, given: Mapping[float, Frame], at: Sequence[float], seed: int
    ) -> Iterator[tuple[int, Tensor]]:
        """Each target's place in `at` and its values, as they are made: the past backwards."""
        generator, recent = torch.Generator().manual_seed(seed), dict[float, Tensor]()
        places, settings = defaultdict(list), self.settings
        for place, time in enumerate(at):
            places[time].append(place)
        for step in schedule(list(given), at, settings.dimensions.length - 1, settings.history):
            recent = {t: self._tensor(given[t]) if t in given else recent[t] for t in step.context}
            recent |= zip(step.targets, self._run(step, [*recent.values()], generator), strict=True)
            yield from ((place, recent[t]) for t in step.targets for place in places.pop(t, ()))

    @torch.inference_mode()
    def _run(
        self, step: PredictionBlock, shown: list[Tensor], generator: torch.Generator
    ) -> Tensor:
        origin = min(step.context[0], step.targets[0])
        times, at = (
            torch.tensor([time - origin for time in part], dtype=torch.float32, device=self.device)
            for part in (step.context, step.targets)
        )

        def run(tiles: Tensor) -> Tensor:
            noise = self.network.noise(len(tiles), generator).to(self.device)
            return self.network.forward(tiles.to(self.dtype), times, at, noise)

        frames, d = torch.stack(shown), self.settings.dimensions
        made = in_tiles(run, frames, len(at), d.side)
        if d.output == "linear":  # it was trained to be clipped
            made.clamp_(frames.min().clamp(max=0), frames.max().clamp(min=1))
        return made

    def _tensor(self, frame: Frame) -> Tensor:
        scale = self.settings.scale
        values = torch.from_numpy(scale.normalize(scale.checked(frame)))
        return values.nan_to_num(0, 0, 0).to(self.device)

    def _frame(self, made: Tensor, neighbours: Sequence[Frame]) -> Frame:
        """What is missing in the frames on either side stays missing."""
        values = self.settings.scale.denormalize(made.cpu().numpy())
        if neighbours[0].format.dtype.kind == "f":
            missing = [np.isnan(frame_to_array(frame, values.shape[2])) for frame in neighbours]
            values[np.all(missing, axis=0)] = np.nan
        return array_to_frame(values, neighbours[0].format)
