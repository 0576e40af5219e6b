"""The motion engine: routes each target to interpolation, extrapolation or a wipe, in batches."""

import math
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anytween.engines.base import EngineSpec
from anytween.engines.motion.context import Context
from anytween.engines.motion.flow import CELL
from anytween.engines.motion.flow_cache import Evidence, Sightings
from anytween.engines.motion.forecast import Momentum, forecast, render_forecast
from anytween.engines.motion.inference import Planner
from anytween.engines.motion.network import Plan
from anytween.engines.motion.planes import Palette
from anytween.engines.motion.presets import EFFORTS, Look
from anytween.engines.motion.render import WHOLE, moving_region, render
from anytween.engines.motion.warping import halve, warp
from anytween.engines.motion.wipe import Crossing, CrossingSide, Sweep, render_crossing
from anytween.engines.motion.workers import Once, Workers
from anytween.frame import Frame
from anytween.options import EngineOptions, Quality
from anytween.progress import Reporter

# Working pixels in a batch: what fits a core's cache, or what it takes to fill a GPU.
CPU_BATCH, GPU_BATCH = 512 * 288, 8 * 640 * 360
LARGEST_BATCH, BATCH_OF_FRAMES = 8, 8 * 1920 * 1080  # in frames, and in their own pixels
WORKERS = 4, 2  # at most: for one usual look, and for all else, which takes more memory
Plans = list[tuple[Plan, Tensor]]


@dataclass(frozen=True)
class GapRenderer:
    """How to make the frames in one gap, or beyond one end, at a time counted in gaps or steps."""

    make: Callable[[float, Plans], Frame]
    evidence: Sequence[Evidence] = ()  # for each of which `make` needs the network's plan


GapTarget = tuple[Callable[[], GapRenderer], float]


def load_model(
    config: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device
) -> Planner:
    """Build the network that a model's folder describes, on `device`."""
    return Planner(config, weights, device)


def create_engine(model: Planner, options: EngineOptions, reporter: Reporter) -> "MotionEngine":
    """Wrap the network for one job, at its quality."""
    return MotionEngine(model, options.quality)


class MotionEngine:
    def __init__(self, planner: Planner, quality: Quality):
        self.planner, self.device, self.effort = planner, planner.device, EFFORTS[quality]
        looks = *self.effort.usual, *self.effort.long, *self.effort.lone
        self.sightings = {look: Sightings(look) for look in looks}
        counts = (1, 1) if self.device.type == "mps" else WORKERS  # Metal takes one caller
        self.light, self.heavy = (Workers(self._frames, most) for most in counts)
        self.spec = EngineSpec(context_frames=2, history_frames=3, prefetch=self._ahead)

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        """The engine is deterministic, so `seed` has no effect."""
        known = Context(context, times)
        places = {bisect(times, time) for time in at}
        looks = {look for place in places for look in self._looks(known, place)}
        batch = self._batch(context[0].size, looks)
        return self._workers(looks).in_order(self._targets(known, at), batch)

    def _ahead(self, size: tuple[int, int]) -> int:
        return self._workers({*self.effort.usual}).busy_with(self._batch(size, self.effort.usual))

    def _workers(self, looks: set[Look]) -> Workers[GapTarget]:
        return self.light if len(looks) == 1 and looks <= {*self.effort.usual} else self.heavy

    def _batch(self, size: tuple[int, int], looks: Iterable[Look]) -> int:
        area = sum(math.prod(look.working_size(size)) for look in looks)
        room = CPU_BATCH if self.device.type == "cpu" else GPU_BATCH
        most = min(LARGEST_BATCH, BATCH_OF_FRAMES // math.prod(size))
        return max(1, min(room // max(area, 1), most))

    def _looks(self, known: Context, place: int) -> Sequence[Look]:
        """For the targets before frame `place`."""
        if not 0 < place < len(known.times):
            return self.effort.long[:1]
        if len(known.times) == 2:
            return self.effort.lone
        return self.effort.long if known.is_long(place) else self.effort.usual

    def _targets(self, known: Context, at: Sequence[float]) -> Iterator[GapTarget]:
        for place, times in groupby(at, partial(bisect, known.times)):
            if 0 < place < len(known.times):
                start, end = known.times[place - 1 : place + 1]
                prepare, step = partial(self._between, known, place), end - start
            else:  # the past is the future of the reversed clip
                run, sign = (known[-3:], 1) if place else (known[:3].reversed(), -1)
                prepare, start = partial(self._after, run), sign * run.times[-1]
                step = sign * (run.times[-1] - run.times[-2]) if len(run.times) > 1 else sign
            stretch = partial(Once[GapRenderer]().get, prepare)
            yield from ((stretch, (time - start) / step) for time in times)

    def _frames(self, targets: list[GapTarget]) -> list[Frame]:
        ready = [(stretch(), time) for stretch, time in targets]
        plans = iter(self.planner.plans([(e, time) for s, time in ready for e in s.evidence]))
        return [s.make(time, list(islice(plans, len(s.evidence)))) for s, time in ready]

    def _between(self, known: Context, place: int) -> GapRenderer:
        """The gap before frame `place`."""
        anchors, long = known.frames[place - 1 : place + 1], known.is_long(place)
        if not long and all(map(np.array_equal, anchors[0].planes, anchors[1].planes)):
            return GapRenderer(lambda *_: anchors[0])
        looks, palette = self._looks(known, place), Palette(anchors, self.device)
        seen = self.sightings[looks[0]].evidence(known, place)
        if long and (crossing := self._crossing(known, place, seen)):
            return GapRenderer(lambda part, _: _crossed(palette, crossing.sweep(part)))

        def make(_: float, plans: Plans) -> Frame:
            pairs = zip(plans, looks, strict=True)
            upright = [(plan.flipped() if look.mirrored else plan, t) for (plan, t), look in pairs]
            return self._rendered(palette, upright)

        return GapRenderer(
            make, [seen, *(self.sightings[o].evidence(known, place) for o in looks[1:])]
        )

    def _rendered(self, palette: Palette, plans: Plans) -> Frame:
        """The mean of what the plans make."""
        size, slack, region = palette.size, self.effort.slack, WHOLE
        if slack and len(plans) == 1 and self.device.type == "cpu":
            region = moving_region(*plans[0], size, slack)

        def mix(planes: list[Tensor], span: float) -> Tensor:
            cubic = self.effort.cubic and planes[0].shape[-1] == size[0]  # chroma gains nothing
            first, second = planes if len(plans) == 1 else (plane.float() for plane in planes)
            made, *others = (render(first, second, *plan, span, cubic, region) for plan in plans)
            return reduce(Tensor.add_, others, made).div_(len(plans)) if others else made

        return palette.mixed(mix)

    def _after(self, known: Context) -> GapRenderer:
        """What follows the last known frame."""
        if len(known.frames) == 1:  # there is no motion to go on
            return GapRenderer(lambda *_: known.frames[0])
        momentum, palette = self._momentum(known), Palette(known.frames[-1:], self.device)

        def make(steps: float, _: Plans) -> Frame:
            plan = forecast(momentum, steps)
            return palette.mixed(lambda p, _: render_forecast(p[0], plan))

        return GapRenderer(make)

    def _momentum(self, known: Context) -> Momentum:
        """The network's motion has sharp edges; its mean with the plain flow has less noise."""
        seen = self.sightings[self.effort.long[0]].evidence(known, len(known.frames) - 1)
        gap, ((plan, _),) = self.planner.gap(seen), self.planner.plans([(seen, 0.9)])
        velocity = (halve(plan.path[:, :2]) + gap[1].travel) / 2
        earlier = gap[0].outer * gap[0].leverage - gap[0].acceleration
        change = velocity * gap[0].leverage - warp(earlier, -velocity, CELL)
        return Momentum.of(velocity.cpu(), change.cpu())

    def _crossing(self, known: Context, place: int, seen: Evidence) -> Crossing | None:
        gap = self.planner.gap(seen)
        runs = known[place - 2 : place], known[place : place + 2].reversed()
        first, second = (
            CrossingSide(anchor.images[1].cpu(), self._momentum(run), 1 / float(reach))
            for anchor, run, reach in zip(gap, runs, seen.steps, strict=True)
        )
        return Crossing.needed((first, second), gap[0].travel.cpu(), -gap[1].travel.cpu())


def _crossed(palette: Palette, sweep: Sweep) -> Frame:
    def mix(planes: list[Tensor], _: float) -> Tensor:
        luma = int(planes[0].shape[:1:-1] == palette.size)
        lights = {"yuv": luma, "rgb": 3}.get(palette.format.colour)
        return render_crossing(planes[0], planes[1], sweep, lights)

    return palette.mixed(mix)
