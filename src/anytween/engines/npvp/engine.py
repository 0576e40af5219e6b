"""The NPVP engine: from a request to the frames that answer it."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anytween.engines.contract import Needs, check_reach
from anytween.engines.npvp.frozen import freeze
from anytween.engines.npvp.network import Network
from anytween.engines.npvp.schedule import Step, schedule
from anytween.engines.npvp.settings import Settings
from anytween.engines.npvp.tiles import in_tiles
from anytween.engines.ordering import resequence
from anytween.engines.precision import precision
from anytween.engines.tensors import frame_of, values_of
from anytween.frame import Frame


class NpvpEngine:
    def __init__(
        self, config: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device
    ):
        self.settings = settings = Settings.read(config)
        self.device, self.dtype, d = device, precision(device), settings.dimensions
        self.needs = Needs(
            settings.context, settings.history, settings.size, stochastic=d.stochastic
        )
        with torch.device("meta"):
            self.network = Network(d)
        self.network.load_state_dict(weights, assign=True)
        freeze(self.network, device, self.dtype)

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        if not at:
            return
        check_reach(max(times[0] - min(at), max(at) - times[-1], *np.diff(times)))
        finished = self._walk(dict(zip(times, context, strict=True)), at, seed)
        for time, made in zip(at, resequence(finished), strict=True):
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
    def _run(self, step: Step, shown: list[Tensor], generator: torch.Generator) -> Tensor:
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
        values = torch.from_numpy(scale.inward(scale.checked(frame)))
        return values.nan_to_num(0, 0, 0).to(self.device)

    def _frame(self, made: Tensor, neighbours: Sequence[Frame]) -> Frame:
        """What is missing in the frames on either side stays missing."""
        values = self.settings.scale.outward(made.cpu().numpy())
        if neighbours[0].format.dtype.kind == "f":
            missing = [np.isnan(values_of(frame, values.shape[2])) for frame in neighbours]
            values[np.all(missing, axis=0)] = np.nan
        return frame_of(values, neighbours[0].format)
