"""The NPVP engine: from a request to the frames that answer it."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anytween.engines.contract import Needs
from anytween.engines.npvp.frozen import freeze
from anytween.engines.npvp.network import Network
from anytween.engines.npvp.schedule import Step, schedule
from anytween.engines.npvp.settings import Settings
from anytween.engines.npvp.tiles import in_tiles
from anytween.engines.precision import precision
from anytween.engines.tensors import check_channels, frame_of, values_of
from anytween.errors import ModelError
from anytween.frame import Frame

FARTHEST = 200_000  # steps from the nearest given frame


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
        if max(times[0] - min(at), max(at) - times[-1], *np.diff(times)) > FARTHEST:
            raise ModelError(f"this model reaches at most {FARTHEST:,} frame steps")
        generator = torch.Generator().manual_seed(seed)
        given, made = dict(zip(times, context, strict=True)), dict[float, Tensor]()
        steps = schedule(times, at, self.settings.dimensions.length - 1, self.settings.history)
        wanted, recent = Counter(at), list[float]()
        for time in at:
            while time not in made:
                step = next(steps)
                shown = [self._tensor(given[t]) if t in given else made[t] for t in step.context]
                recent = [*step.context, *step.targets]
                made = {t: frame for t, frame in made.items() if wanted[t] or t in recent}
                made |= zip(step.targets, self._run(step, shown, generator), strict=True)
            wanted[time] -= 1
            place = bisect(times, time)
            yield self._frame(made[time], context[max(0, place - 1) : place + 1])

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
            made = made.clamp_(min(0, float(frames.min())), max(1, float(frames.max())))
        return made

    def _tensor(self, frame: Frame) -> Tensor:
        channels, scale = self.settings.dimensions.channels, self.settings.scale
        check_channels(frame, channels)
        values = torch.from_numpy(scale.inward(values_of(frame, channels))).nan_to_num(0, 0, 0)
        if values.abs().mean() > 4:
            raise ModelError(
                "these values lie far outside the range that the model learned from;"
                " give it frames in the same units and type, or use --model default"
            )
        return values.to(self.device)

    def _frame(self, made: Tensor, neighbours: Sequence[Frame]) -> Frame:
        """What is missing in the frames on either side stays missing."""
        values = self.settings.scale.outward(made.cpu().numpy())
        if neighbours[0].format.dtype.kind == "f":
            missing = [np.isnan(values_of(frame, values.shape[2])) for frame in neighbours]
            values[np.all(missing, axis=0)] = np.nan
        return frame_of(values, neighbours[0].format)
