"""The motion engine: from a request to the frames that answer it."""

from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anytween.engines.contract import Needs
from anytween.engines.motion.crossing import Crossing, Side, render_crossing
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

# How far a frame lies beyond an anchor, in lengths of the gap:
FARTHEST = 2.5  # past this it says little about the anchor's speed
NEAR = 0.4  # within this the gap is long, and that speed is a guide across it
ZOOMS = 1, 1.5  # a pair of frames with no others to guide it is looked at in each of these
Make = Callable[[float], Frame]


@dataclass(frozen=True)
class Context:
    frames: Sequence[Frame]
    times: Sequence[float]

    def __getitem__(self, part: slice) -> "Context":
        return Context(self.frames[part], self.times[part])

    def reversed(self) -> "Context":
        return Context(self.frames[::-1], [-time for time in self.times[::-1]])

    def reach(self, own: int, other: int) -> float:
        """How far the frame beyond anchor `own` lies, in gaps; 0 if there is none to use."""
        beyond, times = 2 * own - other, self.times
        if not 0 <= beyond < len(times):
            return 0
        reach = (times[own] - times[beyond]) / (times[other] - times[own])
        return reach if reach <= FARTHEST else 0


class MotionEngine:
    needs = Needs(context=2, history=3)

    def __init__(
        self, config: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device
    ):
        self.device = device
        self.network = Network(Dimensions(**config["dimensions"]))
        self.network.load_state_dict(weights)
        self.network.to(device).eval().requires_grad_(False)
        self.looks = [Sightings(zoom) for zoom in ZOOMS]

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        """The engine is deterministic, so `seed` has no effect."""
        return in_order(self._tasks(Context(context, times), at), self.device)

    def _tasks(self, known: Context, at: Sequence[float]) -> Iterator[Callable[[], Frame]]:
        for place, targets in groupby(at, partial(bisect, known.times)):
            if place == 0:  # the past is the future of the reversed clip
                prepare, sign = partial(self._after, known[:3].reversed()), -1
            elif place == len(known.times):
                prepare, sign = partial(self._after, known[-3:]), 1
            else:
                prepare, sign = partial(self._between, known, place), 1
            make = Once[Make]()
            yield from (partial(_make, make, prepare, sign * time) for time in targets)

    def _between(self, known: Context, place: int) -> Make:
        """What makes the frames between the known ones at `place - 1` and `place`."""
        start, end = known.times[place - 1 : place + 1]
        anchors = known.frames[place - 1 : place + 1]
        looks = self.looks if len(known.frames) == 2 else self.looks[:1]
        gaps = [self._gap(known, place, sightings) for sightings in looks]
        crossing = self._crossing(known, place, gaps[0])

        def make(time: float) -> Frame:
            part = (time - start) / (end - start)
            if crossing:
                sweep = crossing.plan(part)
                return mixed(
                    anchors, lambda p, _: render_crossing(p[0], p[1], sweep, part), self.device
                )
            plans = [self._plan(gap, part) for gap in gaps]

            def mix(planes: list[Tensor], span: float) -> Tensor:
                first, *others = (render(planes[0], planes[1], *plan, span) for plan in plans)
                return sum(others, first) / len(plans) if others else first

            return mixed(anchors, mix, self.device)

        return make

    def _after(self, known: Context) -> Make:
        """What makes the frames after the last known one."""
        if len(known.frames) == 1:  # there is no motion to go on
            return lambda _: known.frames[0]
        momentum = self._momentum(known)

        def make(time: float) -> Frame:
            plan = forecast(
                momentum, (time - known.times[-1]) / (known.times[-1] - known.times[-2])
            )
            return mixed(known.frames[-1:], lambda p, _: render_forecast(p[0], plan), self.device)

        return make

    def _plan(self, gap: Gap, part: float) -> tuple[Plan, Tensor]:
        t = torch.full((1, 1, 1, 1), min(max(part, 1e-5), 1 - 1e-5), device=self.device)
        return self.network(gap, t)[-1], t

    def _gap(self, known: Context, place: int, sightings: Sightings) -> Gap:
        frames, matches, reaches = known.frames, [], []
        for own, other in ((place - 1, place), (place, place - 1)):
            reach = known.reach(own, other)
            outer = sightings.match(frames[own], frames[2 * own - other if reach else other])
            hint = outer[:2] / -reach if 0 < reach < NEAR else None
            matches.append([sightings.match(frames[own], frames[other], hint), outer])
            reaches.append(reach)
        parts = sightings.pictures(frames[place - 1], frames[place]), matches, reaches
        return gap_of(*(torch.from_numpy(np.array([p], "f4")).to(self.device) for p in parts))

    def _momentum(self, known: Context) -> Momentum:
        """The network's motion has sharp edges; its mean with the plain flow has less noise."""
        gap = self._gap(known, len(known.frames) - 1, self.looks[0])
        plan, _ = self._plan(gap, 0.9)
        velocity = (halve(plan.path[:, :2]) + gap[1].travel) / 2
        earlier = gap[0].outer * gap[0].leverage - gap[0].acceleration
        change = velocity * gap[0].leverage - warp(earlier, -velocity, CELL)
        return Momentum.of(velocity.cpu(), change.cpu())

    def _crossing(self, known: Context, place: int, gap: Gap) -> Crossing | None:
        reaches = known.reach(place - 1, place), known.reach(place, place - 1)
        if not all(0 < reach < NEAR for reach in reaches):
            return None
        runs = known[place - 2 : place], known[place : place + 2].reversed()
        first, second = (
            Side(anchor.images[1].cpu(), self._momentum(run), 1 / reach)
            for anchor, run, reach in zip(gap, runs, reaches, strict=True)
        )
        return Crossing.needed((first, second), gap[0].travel.cpu(), -gap[1].travel.cpu())


def _make(make: Once[Make], prepare: Callable[[], Make], time: float) -> Frame:
    return make.get(prepare)(time)
