"""The motion engine: sends each target to interpolation, extrapolation or a wipe."""

from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from anytween.engines.base import EngineSpec
from anytween.engines.executor import Lazy, count_tasks_ahead, run_in_order
from anytween.engines.motion.extrapolate import (
    MotionState,
    advance,
    extrapolate,
    render_extrapolation,
)
from anytween.engines.motion.flow_cache import Context, FlowCache
from anytween.engines.motion.normalize import Downscaled, normalize_pair
from anytween.engines.motion.ops import CELL, Field
from anytween.engines.motion.pipeline import TiledGap, choose_tiles, interpolate, rate_confidence
from anytween.engines.motion.planes import PlaneStacks
from anytween.engines.motion.presets import PRESETS, QualityPreset
from anytween.engines.motion.refine import STAGES, MotionConfig, Network
from anytween.engines.motion.trace import trace_future, trace_gap
from anytween.engines.motion.wipe import SeamFit, Wipe, WipeSide
from anytween.engines.motion.workers import MAX_TARGETS, find_workers
from anytween.frame import Frame
from anytween.options import EngineOptions, SeamMode
from anytween.progress import Reporter

if TYPE_CHECKING:
    import torch

# Makes the frames of one gap, from the part of it that has gone by, or those beyond one end, from
# the number of steps.
FrameMaker = Callable[[float], Frame]


def load_exported(config: Mapping[str, Any], networks: Mapping[str, bytes]) -> Network:
    """Load the ONNX graphs of a model's folder, to run on the CPU."""
    from anytween.engines.motion.runtime import ExportedNetwork

    MotionConfig(**config["dimensions"])  # raises if they are damaged
    return ExportedNetwork([networks[f"stage{number + 1}"] for number in range(len(STAGES))])


def load_model(
    config: Mapping[str, Any], weights: Mapping[str, "torch.Tensor"], device: "torch.device"
) -> Network:
    """Build the network that a model's folder describes in torch, on `device`."""
    from anytween.engines.devices import choose_inference_dtype
    from anytween.engines.motion.network import MotionNet, TorchNetwork

    network = MotionNet(MotionConfig(**config["dimensions"]))
    network.load_state_dict(weights)
    return TorchNetwork(network.to(device, choose_inference_dtype(device)))


def create_engine(model: Network, options: EngineOptions, reporter: Reporter) -> "MotionEngine":
    """Wrap the network for one job, at its quality."""
    return MotionEngine(model, PRESETS[options.quality])


class MotionEngine:
    """The `Engine` that makes frames by moving and blending the context's own pixels."""

    def __init__(self, network: Network, preset: QualityPreset):
        self.network, self.preset, self.cache = network, preset, FlowCache()
        self.spec = EngineSpec(
            context_frames=2,
            history_frames=3,
            takes_seam=True,
            shares_motion=True,
            prefetch=self._count_prefetch,
        )

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        """Yield the frame at each time in `at`. Nothing is random, so `seed` has no effect."""
        if self._suits_workers(context, times, at):
            serve = partial(_serve, self.network)
            if workers := find_workers(self.network, context[0].size, serve):
                return workers.submit(context, len(at), times, at, self.preset)
        return run_in_order(self.list_frame_tasks(context, times, at))

    def with_seam(self, mode: SeamMode, prefers_morph: bool) -> "MotionEngine":
        """Return an engine for seams, as a `Joiner` does."""
        from anytween.engines.motion.seams import SeamEngine

        return SeamEngine(self, mode, prefers_morph)

    def with_shared_motion(self, estimates: int) -> "MotionEngine":
        """Return an engine for sub-frames, as a `MotionSharer` does."""
        return MotionEngine(self.network, replace(self.preset, shared_estimates=estimates))

    def list_frame_tasks(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float]
    ) -> Iterator[Callable[[], Frame]]:
        """Yield a function that makes each target's frame, on whichever thread calls it."""
        return self._list_tasks(
            Context(context, times), at, self._prepare_gap, self._prepare_future
        )

    def track(
        self, context: Sequence[Frame], times: Sequence[float], index: int, time: float
    ) -> Field:
        """Return the flow from a context frame to a time beside it, as a `Guide` does."""
        known, scale = Context(context, times), self.preset.long[0]
        side = 1 if time > times[index] else -1
        if len(context) == 1:
            return np.zeros((2, 1, 1), np.float32)
        if 0 <= index + side < len(times):
            flow = self.cache.match_neighbour(known, index, side, scale).flow
            flow = flow * ((time - times[index]) / (times[index + side] - times[index]))
        else:
            run = known[-3:] if side > 0 else known[:3].reversed()
            steps = abs(time - times[index]) / (run.times[-1] - run.times[-2])
            flow = np.add(*advance(self._measure_last_gap(run)[1], steps))
        zoom = np.divide(context[0].size, flow.shape[:0:-1]) / CELL
        return np.asarray(flow * zoom[:, None, None], np.float32)

    def trace(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float]
    ) -> Iterator[Frame]:
        """Yield the flow from each target to the frames beside it, as `trace.py` describes."""
        size, network = context[0].size, self.network

        def prepare_gap(known: Context, gap: int) -> FrameMaker:
            return trace_gap(network, self._measure_gap(known, gap), size)

        def prepare_future(run: Context) -> FrameMaker:
            gap = len(run.frames) - 1
            return trace_future(network, self._measure_gap(run, gap) if gap else None, size)

        tasks = self._list_tasks(Context(context, times), at, prepare_gap, prepare_future)
        return run_in_order(tasks)

    def _suits_workers(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float]
    ) -> bool:
        """Return whether a request is of the kind that a change of rate makes many of."""
        gaps = {bisect(times, time) for time in at}
        if len(gaps) != 1 or len(at) > MAX_TARGETS or not self.network.survives_fork:
            return False
        gap, is_video = gaps.pop(), context[0].format.colour in ("rgb", "yuv")
        return is_video and 0 < gap < len(times) and times[gap] - times[gap - 1] < 1.5

    def _count_prefetch(self, size: tuple[int, int]) -> int:
        workers = find_workers(self.network, size)
        return workers.prefetch if workers else count_tasks_ahead()

    def _list_tasks(
        self,
        context: Context,
        at: Sequence[float],
        prepare_gap: Callable[[Context, int], FrameMaker],
        prepare_future: Callable[[Context], FrameMaker],
    ) -> Iterator[Callable[[], Frame]]:
        """Yield a task for each target. The first in a gap to run prepares it for the rest."""
        for gap, times in groupby(at, partial(bisect, context.times)):
            if 0 < gap < len(context.times):
                start, end = context.times[gap - 1 : gap + 1]
                prepare, step = partial(prepare_gap, context, gap), end - start
            else:  # the past is the future of the reversed clip
                run, sign = (context[-3:], 1) if gap else (context[:3].reversed(), -1)
                prepare, start = partial(prepare_future, run), sign * run.times[-1]
                step = sign * (run.times[-1] - run.times[-2]) if len(run.times) > 1 else sign
            maker = Lazy[FrameMaker]()
            yield from (
                partial(_make_frame, maker, prepare, float((time - start) / step)) for time in times
            )

    def _prepare_gap(self, context: Context, gap: int) -> FrameMaker:
        anchors, is_long = context.frames[gap - 1 : gap + 1], context.is_long(gap)
        if not is_long and all(map(np.array_equal, anchors[0].planes, anchors[1].planes)):
            return lambda t: replace(anchors[0], confidence=1.0)
        if is_long and not self._measure_fit(context, gap).joins_up:
            return self._prepare_wipe(context, gap)
        if len(context.frames) == 2:
            scales = self.preset.lone
        elif is_long:
            scales = self.preset.long
        else:
            scales = self.preset.choose_usual(anchors[0])
        return interpolate(self.network, self.cache, context, gap, scales, self.preset)

    def _prepare_future(self, context: Context) -> FrameMaker:
        if len(context.frames) == 1:  # there is no motion to go on
            return lambda steps: context.frames[0]
        last_gap, state = self._measure_last_gap(context)
        planes = PlaneStacks(context.frames[-1:])

        def make(steps: float) -> Frame:
            plan = extrapolate(state, steps)
            frame = planes.mix(lambda stacks, group: render_extrapolation(stacks[0], plan))
            return replace(frame, confidence=rate_confidence(last_gap, 3 * steps**1.3))

        return make

    def _prepare_wipe(self, context: Context, gap: int) -> FrameMaker:
        wipe, across = Wipe.plan(self._measure_sides(context, gap)), self._measure_gap(context, gap)
        planes = PlaneStacks(context.frames[gap - 1 : gap + 1])
        return lambda t: replace(
            wipe.render(planes, t), confidence=rate_confidence(across, 2 * min(t, 1 - t))
        )

    def _measure_fit(self, context: Context, gap: int) -> SeamFit:
        """Measure how the two sides of a long gap fit together."""
        scale = self.preset.long[0]

        def measure() -> SeamFit:
            flows = (anchor.across.flow for anchor in self.cache.measure_flow(context, gap, scale))
            return SeamFit.measure(self._measure_sides(context, gap), *flows)

        return self.cache.get(measure, scale, context.frames_around(gap), "fit", *context.times)

    def _measure_sides(self, context: Context, gap: int) -> list[WipeSide]:
        """Measure each anchor's motion into a gap. One with no frame beyond it is at rest."""
        anchors = context.frames[gap - 1 : gap + 1]
        size = self.preset.long[0].working_size(anchors[0].size)
        first, second = (Downscaled.from_frame(frame, size) for frame in anchors)
        pictures = normalize_pair(first, second)
        runs = context[:gap][-2:], context[gap : gap + 2].reversed()
        sides = []
        for picture, run, reach in zip(pictures, runs, context.reaches(gap), strict=True):
            moving = run if reach else Context([run.frames[-1]] * 2, [0, 1])
            state = self._measure_last_gap(moving)[1]
            sides.append(WipeSide(picture.grey[None], state, 1 / (reach or 1)))
        return sides

    def _measure_last_gap(self, context: Context) -> tuple[TiledGap, MotionState]:
        """Measure the context's last gap, and the motion at its end."""

        def measure() -> tuple[TiledGap, MotionState]:
            last_gap = self._measure_gap(context, len(context.frames) - 1)
            return last_gap, MotionState.measure(self.network, last_gap)

        return self.cache.get(measure, self.preset.long[0], context.frames, "end", *context.times)

    def _measure_gap(self, context: Context, gap: int) -> TiledGap:
        """Measure a gap as extrapolations and wipes do."""
        scale = self.preset.long[0]
        return choose_tiles(self.cache.measure_flow(context, gap, scale), scale)


def _serve(
    network: Network,
    context: Sequence[Frame],
    times: Sequence[float],
    at: Sequence[float],
    preset: QualityPreset,
) -> list[Frame]:
    """Make a request's frames in a worker process, one after another."""
    return [task() for task in _get_engine(network, preset).list_frame_tasks(context, times, at)]


# A worker keeps its engine, and so its flow, from one request to the next.
_get_engine: Callable[..., MotionEngine] = cache(MotionEngine)


def _make_frame(maker: Lazy[FrameMaker], prepare: Callable[[], FrameMaker], time: float) -> Frame:
    return maker.get(prepare)(time)
