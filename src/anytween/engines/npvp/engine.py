"""The NPVP engine: splits a request into blocks that the network can span, and predicts each.

A network knows only the times within one training clip. Targets beyond that span are reached by
block-wise autoregression (section 4.2), in which predicted frames become the next block's context.
"""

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
from anytween.engines.devices import choose_compute_dtype
from anytween.engines.normalization import array_to_frame, frame_to_array, reorder
from anytween.engines.npvp.config import NpvpConfig
from anytween.engines.npvp.model import NpvpModel, optimize_for_inference, predict_in_tiles
from anytween.frame import Frame

TOLERANCE_STEPS = 1e-6  # for comparing times, which are floats


@dataclass(frozen=True)
class PredictionBlock:
    """The times of one pass of the network. Its context is given frames, or earlier targets."""

    context: list[float]
    targets: list[float]


class NpvpEngine:
    """The `Engine` that runs an NPVP model, given its config.json and weights."""

    def __init__(
        self, config: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device
    ):
        self.config = NpvpConfig.from_dict(config)
        self.arch = self.config.dimensions
        self.device, self.dtype = device, choose_compute_dtype(device)
        context, history, size = self.config.context, self.config.history, self.config.size
        self.spec = EngineSpec(context, history, size, stochastic=self.arch.stochastic)
        with torch.device("meta"):
            self.network = NpvpModel(self.arch)
        self.network.load_state_dict(weights, assign=True)
        optimize_for_inference(self.network, device, self.dtype)

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        """Yield the frame at each time in `at`. `seed` selects the event variable of each block."""
        if not at:
            return
        check_reach(max(times[0] - min(at), max(at) - times[-1], *np.diff(times)))
        finished = self._roll_out(dict(zip(times, context, strict=True)), at, seed)
        for time, predicted in zip(at, reorder(finished), strict=True):
            following = bisect(times, time)
            yield self._to_frame(predicted, context[max(0, following - 1) : following + 1])

    def _roll_out(
        self, given: Mapping[float, Frame], at: Sequence[float], seed: int
    ) -> Iterator[tuple[int, Tensor]]:
        """Yield each target's index in `at` and its (H, W, C) values, as its block finishes."""
        generator = torch.Generator().manual_seed(seed)
        indices = defaultdict(list)
        for index, time in enumerate(at):
            indices[time].append(index)
        held: dict[float, Tensor] = {}  # the frames of one block, by time
        for block in plan_blocks(list(given), at, self.arch.length - 1, self.config.history):
            held = {t: self._to_tensor(given[t]) if t in given else held[t] for t in block.context}
            predicted = self._predict_block(block, list(held.values()), generator)
            held.update(zip(block.targets, predicted, strict=True))
            yield from ((index, held[t]) for t in block.targets for index in indices.pop(t, ()))

    @torch.inference_mode()
    def _predict_block(
        self, block: PredictionBlock, context: list[Tensor], generator: torch.Generator
    ) -> Tensor:
        """Return a block's targets, (T, H, W, C). The network's clock starts with the block."""
        origin = min(block.context[0], block.targets[0])
        times, at = (
            torch.tensor([time - origin for time in part], dtype=torch.float32, device=self.device)
            for part in (block.context, block.targets)
        )

        def predict(tiles: Tensor) -> Tensor:
            noise = self.network.draw_noise(len(tiles), generator).to(self.device)
            return self.network.forward(tiles.to(self.dtype), times, at, noise)

        frames = torch.stack(context)
        predicted = predict_in_tiles(predict, frames, len(at), self.arch.side)
        if self.arch.output == "linear":  # it was trained to be clipped
            predicted.clamp_(frames.min().clamp(max=0), frames.max().clamp(min=1))
        return predicted

    def _to_tensor(self, frame: Frame) -> Tensor:
        """Return a frame as normalised (H, W, C) values on the device, with 0 for missing ones."""
        scale = self.config.scale
        values = torch.from_numpy(scale.normalize(scale.check_frame(frame)))
        return values.nan_to_num(0, 0, 0).to(self.device)

    def _to_frame(self, predicted: Tensor, neighbours: Sequence[Frame]) -> Frame:
        """Return a frame in its neighbours' pixel format, with NaN wherever all of them have it."""
        values = self.config.scale.denormalize(predicted.cpu().numpy())
        if neighbours[0].format.dtype.kind == "f":
            missing = [np.isnan(frame_to_array(frame, values.shape[2])) for frame in neighbours]
            values[np.all(missing, axis=0)] = np.nan
        return array_to_frame(values, neighbours[0].format)


def plan_blocks(
    times: Sequence[float], at: Sequence[float], span: int, history: int
) -> Iterator[PredictionBlock]:
    """Yield blocks that together predict every time in `at`, from context frames at `times`.

    No block lasts more than `span` frame steps. Targets that one block cannot reach are approached
    by several, each of which sees the last `history` frames before it.
    """
    targets = sorted(set(at))
    if max(times[-1], targets[-1]) - min(times[0], targets[0]) <= span + TOLERANCE_STEPS:
        yield PredictionBlock(list(times), targets)
        return
    for index, group in groupby(targets, lambda time: bisect(times, time)):
        if index:
            yield from _plan_forwards(times[:index], times[index:], list(group), span, history)
        else:  # the past is planned as the future of reversed time
            for block in _plan_forwards(_reverse(times), [], _reverse(list(group)), span, history):
                yield PredictionBlock(_reverse(block.context), _reverse(block.targets))


def _plan_forwards(
    before: Sequence[float], after: Sequence[float], targets: list[float], span: int, history: int
) -> Iterator[PredictionBlock]:
    """Yield blocks that advance from the times `before`, until those `after` come within reach."""
    done = 0
    while done < len(targets):
        if after and after[0] - before[-1] <= span + TOLERANCE_STEPS:
            yield PredictionBlock(_choose_gap_context(before, after, span), targets[done:])
            return
        max_age = min(history, span) - 1 + TOLERANCE_STEPS
        context = [time for time in before[-history:] if before[-1] - time <= max_age]
        steps = int(context[0] + span - context[-1] + TOLERANCE_STEPS)
        if after:  # leave the last block half a span in which to join the far side
            steps = min(steps, max(1, round(after[0] - context[-1]) - span // 2))
        new_times = [context[-1] + step for step in range(1, steps + 1)]
        reached = bisect(targets, new_times[-1] + TOLERANCE_STEPS)
        next_context = new_times[-history:] if reached < len(targets) else []
        yield PredictionBlock(context, sorted({*targets[done:reached], *next_context}))
        before, done = [*context, *new_times][-history:], reached


def _choose_gap_context(before: Sequence[float], after: Sequence[float], span: int) -> list[float]:
    """Return the times nearest to a gap, from both sides alike, that fit within `span`."""
    context = [before[-1], after[0]]
    others = [*before[-span:-1], *after[1:span]]
    for time in sorted(others, key=lambda time: max(before[-1] - time, time - after[0])):
        if max(time, *context) - min(time, *context) <= span + TOLERANCE_STEPS:
            context.append(time)
    return sorted(context)


def _reverse(times: Sequence[float]) -> list[float]:
    """Return increasing times negated, and again in increasing order."""
    return [-time for time in reversed(times)]
