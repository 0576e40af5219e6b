"""The motion engine: from a request to the frames that answer it."""

from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anytween.engines.contract import Needs
from anytween.engines.motion.fields import halve, warp
from anytween.engines.motion.flow import CELL
from anytween.engines.motion.forecast import Momentum, forecast, render_forecast
from anytween.engines.motion.gap import Gap, gap_of
from anytween.engines.motion.network import Dimensions, Network, Plan
from anytween.engines.motion.planes import mixed
from anytween.engines.motion.render import render
from anytween.engines.motion.sightings import Once, Sightings
from anytween.engines.workers import in_order
from anytween.frame import Frame

FARTHEST = 2.5  # a frame more than this many gaps beyond an anchor says little about its speed
Task = Callable[[], Frame]


class MotionEngine:
    needs = Needs(context=2, history=3)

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
        return in_order(self._tasks(list(context), list(times), at), self.device)

    def _tasks(
        self, context: list[Frame], times: list[float], at: Sequence[float]
    ) -> Iterator[Task]:
        for place, targets in groupby(at, partial(bisect, times)):
            if len(context) == 1:  # there is no motion to go on
                yield from (partial(context.__getitem__, 0) for _ in targets)
            elif place == 0:  # the past is the future of the reversed clip
                make = self._after(context[2::-1], [-time for time in times[2::-1]])
                yield from (partial(make, -time) for time in targets)
            else:
                inside = place < len(times)
                make = (
                    self._between(context, times, place)
                    if inside
                    else self._after(context[-3:], times[-3:])
                )
                yield from (partial(make, time) for time in targets)

    def _between(
        self, context: list[Frame], times: list[float], place: int
    ) -> Callable[[float], Frame]:
        """What makes the frames between context[place - 1] and context[place]."""
        gap: Once[Gap] = Once()

        def make(time: float) -> Frame:
            part = (time - times[place - 1]) / (times[place] - times[place - 1])
            plan, t = self._plan(gap.get(lambda: self._gap(context, times, place)), part)
            anchors = context[place - 1 : place + 1]
            return mixed(anchors, lambda p, span: render(p[0], p[1], plan, t, span), self.device)

        return make

    def _after(self, context: list[Frame], times: list[float]) -> Callable[[float], Frame]:
        """What makes the frames after the last of two or three."""
        momentum: Once[Momentum] = Once()

        def make(time: float) -> Frame:
            steps = (time - times[-1]) / (times[-1] - times[-2])
            plan = forecast(momentum.get(lambda: self._momentum(context, times)), steps)
            return mixed(context[-1:], lambda p, _: render_forecast(p[0], plan), self.device)

        return make

    def _plan(self, gap: Gap, part: float) -> tuple[Plan, Tensor]:
        t = torch.full((1, 1, 1, 1), min(max(part, 1e-5), 1 - 1e-5), device=self.device)
        return self.network(gap, t)[-1], t

    def _gap(self, context: list[Frame], times: list[float], place: int) -> Gap:
        matches, steps = [], []
        for own, other in ((place - 1, place), (place, place - 1)):
            beyond, step = 2 * own - other, 0.0
            if 0 <= beyond < len(times):
                step = (times[own] - times[beyond]) / (times[other] - times[own])
            steps.append(step if step <= FARTHEST else 0)
            pair = (other, beyond if steps[-1] else other)
            matches.append([self.sightings.match(context[own], context[i]) for i in pair])
        parts = self.sightings.pictures(context[place - 1], context[place]), matches, steps
        return gap_of(*(torch.from_numpy(np.array([p], "f4")).to(self.device) for p in parts))

    def _momentum(self, context: list[Frame], times: list[float]) -> Momentum:
        """The network's motion has the sharper edges, and the mean with plain flow the least noise."""
        gap = self._gap(context, times, len(context) - 1)
        plan, _ = self._plan(gap, 0.9)
        velocity = (halve(plan.path[:, :2]) + gap[1].travel) / 2
        earlier = gap[0].outer * gap[0].leverage - gap[0].acceleration
        change = velocity * gap[0].leverage - warp(earlier, -velocity, CELL)
        return Momentum.of(velocity.cpu(), change.cpu())
