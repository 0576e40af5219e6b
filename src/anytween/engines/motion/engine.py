"""The motion engine: from a request to the frames that answer it."""

from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anytween.engines.contract import Needs
from anytween.engines.motion.gap import Gap, gap_of
from anytween.engines.motion.network import Dimensions, Network
from anytween.engines.motion.planes import mixed
from anytween.engines.motion.render import render
from anytween.engines.motion.sightings import Once, Sightings
from anytween.engines.workers import in_order
from anytween.frame import Frame

FARTHEST = 2.5  # a frame more than this many gaps beyond an anchor says little about its speed


class MotionEngine:
    needs = Needs(context=2, history=4)

    def __init__(
        self, config: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device
    ):
        self.device = device
        self.network = Network(Dimensions(**config["dimensions"]))
        self.network.load_state_dict(weights)
        self.network.to(device).eval().requires_grad_(False)
        self.sightings = Sightings()

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        """The engine is deterministic, so `seed` has no effect."""
        return in_order(self._tasks(list(context), times, at), self.device)

    def _tasks(
        self, context: list[Frame], times: Sequence[float], at: Sequence[float]
    ) -> Iterator[Callable[[], Frame]]:
        place, maker = None, None
        for time in at:
            if maker is None or bisect(times, time) != place:
                place = bisect(times, time)
                maker = self._between(context, times, place)
            yield partial(maker, time)

    def _between(
        self, context: list[Frame], times: Sequence[float], place: int
    ) -> Callable[[float], Frame]:
        """What makes the frames before context[place] and after the one that precedes it."""
        anchors, start = context[place - 1 : place + 1], times[place - 1]
        length = times[place] - start
        shared: Once[Gap] = Once()

        def survey() -> Gap:
            matches, steps = [], []
            for own, other, beyond in (
                (place - 1, place, place - 2),
                (place, place - 1, place + 1),
            ):
                step = abs(times[beyond] - times[own]) / length if 0 <= beyond < len(times) else 0
                steps.append(step if step <= FARTHEST else 0)
                pair = (other, beyond if steps[-1] else other)
                matches.append([self.sightings.match(context[own], context[i]) for i in pair])
            parts = self.sightings.pictures(*anchors), matches, steps
            return gap_of(*(torch.from_numpy(np.array([p], "f4")).to(self.device) for p in parts))

        def make(time: float) -> Frame:
            t = torch.full((1, 1, 1, 1), (time - start) / length, device=self.device)
            t = t.clamp(1e-5, 1 - 1e-5)
            plan = self.network(shared.get(survey), t)[-1]
            return mixed(anchors, lambda p, span: render(p[0], p[1], plan, t, span), self.device)

        return make
