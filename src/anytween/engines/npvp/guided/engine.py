"""The engine of guided NPVP, which needs no torch.

Each gap, and each end of the context, is filled by a fixed chain of blocks, with noise that comes
from the seed, the first anchor and the block's place in the chain. None of that depends on the
targets, so one seed is one outcome, at whichever times it is looked at.
"""

import math
import zlib
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, Protocol

import cv2
import numpy as np

from anytween.engines.base import EngineSpec, Guide, check_reach
from anytween.engines.executor import run_in_order
from anytween.engines.normalization import FloatArray, array_to_frame, frame_to_array, reorder
from anytween.engines.npvp.guided.alignment import TrackedContext
from anytween.engines.npvp.guided.config import NOISE_CHANNELS, GuidedConfig
from anytween.frame import Frame

CARRIED_FRAMES = 4  # the last of a block, which become the next block's context
MIN_COVERAGE = (
    0.1  # below it, a forecast of frames that have no-data has none: it came from outside
)
TOLERANCE_STEPS = 1e-6  # for comparing times, which are floats


class Graphs(Protocol):
    """The network's graphs "encode" and "predict", in onnxruntime or in torch."""

    def run(self, name: str, *inputs: Any) -> Sequence[Any]:
        """Return a graph's outputs, given its inputs in order."""
        ...


@dataclass(frozen=True)
class GuidedModel:
    """A loaded guided model, which an engine joins to a guide."""

    config: GuidedConfig
    graphs: Graphs


class GuidedEngine:
    """The `Engine` that corrects and varies what its guide makes."""

    def __init__(self, model: GuidedModel, guide: Guide):
        self.config, self.graphs, self.guide = model.config, model.graphs, guide
        stochastic = self.config.dimensions.stochastic
        self.spec = EngineSpec(
            self.config.context, self.config.history, stochastic=stochastic, takes_nodata=True
        )

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        """Yield the frame at each time in `at`. `seed` selects the event variable."""
        if not at:
            return
        check_reach(max(times[0] - min(at), max(at) - times[-1], *np.diff(times)))
        segments: dict[int, dict[int, float]] = defaultdict(dict)
        for index, time in enumerate(at):
            segments[bisect(times, time)][index] = time
        finished = (
            result
            for following, targets in segments.items()
            for result in self._fill_segment(context, times, following, targets, seed)
        )
        for values in reorder(finished):
            yield array_to_frame(values, context[0].format)

    def _fill_segment(
        self,
        context: Sequence[Frame],
        times: Sequence[float],
        following: int,
        targets: dict[int, float],
        seed: int,
    ) -> Iterator[tuple[int, FloatArray]]:
        """Yield the index and the values of each target that lies just before frame `following`.

        Blocks advance from the frame before the targets or, into the past, from the one after.
        """
        config, known = self.config, list(zip(times, context, strict=True))
        sign = 1 if following else -1
        near, far = (known[:following], known[following:]) if following else (known[::-1], [])
        near = near[-(config.context if far else config.history) :]
        # With the seed alone, the same sample of every forecast would err in the same direction.
        checksum = zlib.crc32(near[-1][1].planes[0].tobytes())
        waiting = sorted(targets, key=lambda index: sign * targets[index])
        for block in count():
            start, steps = near[-1][0], config.reach  # how far this block goes from its start
            if far and far[0][0] - start <= max(2, config.reach) + TOLERANCE_STEPS:
                used, anchors = (
                    [*near[-config.context :], *far[: config.context]],
                    [start, far[0][0]],
                )
                steps = math.ceil(far[0][0] - start)
            else:
                used, anchors = near[-config.history :], [start]
                if far:  # leave the last block half its reach in which to join the far side
                    steps = min(steps, max(1, round(far[0][0] - start) - max(1, config.reach // 2)))
            rng = np.random.default_rng([seed, checksum, block])
            make = self._prepare_block(used, anchors, rng, self._find_ceiling(known, following))
            reached = [n for n in waiting if abs(targets[n] - start) <= steps + TOLERANCE_STEPS]
            yield from zip(reached, make([targets[n] for n in reached]), strict=True)
            if not (waiting := waiting[len(reached) :]):
                return
            carried = [start + sign * (n + 1) for n in range(steps)[-CARRIED_FRAMES:]]
            frames = (array_to_frame(values, context[0].format) for values in make(carried))
            made = list(zip(carried, frames, strict=True))
            near = made if steps > CARRIED_FRAMES else [*near[-config.history :], *made]

    def _find_ceiling(self, known: Sequence[tuple[float, Frame]], following: int) -> float:
        """Return the largest normalised value to make: the training footage's, or an anchor's."""
        anchors = [
            self._normalize(frame) for _, frame in known[max(0, following - 1) : following + 1]
        ]
        return float(np.max(anchors, initial=1, where=np.isfinite(anchors)))

    def _prepare_block(
        self,
        used: Sequence[tuple[float, Frame]],
        anchors: Sequence[float],
        rng: np.random.Generator,
        ceiling: float,
    ) -> Callable[[Sequence[float]], Iterator[FloatArray]]:
        """Encode a block's context, and return the function that makes (H, W, C) at some times."""
        config = self.config
        used = [pair for pair in used if min(abs(pair[0] - t) for t in anchors) <= 2 * config.reach]
        times, frames = zip(*sorted(used, key=lambda pair: pair[0]), strict=True)
        arrays = [self._normalize(frame) for frame in frames]
        tracked = TrackedContext.from_arrays(
            self.guide, config, arrays, times, [*map(times.index, anchors)]
        )
        aligned = tracked.align()
        memory = self.graphs.run("encode", *vars(aligned).values())
        noise = rng.standard_normal((NOISE_CHANNELS, *aligned.velocities.shape[-2:]), np.float32)
        texture = rng.standard_normal([side // 2 for side in aligned.frames.shape[-2:]], np.float32)
        floor = min(0, aligned.frames[:, 0, :-1].min())
        # Where nothing at all was seen, such as on a dry day, nothing can grow.
        is_blank = np.fmin.reduce(arrays, None) == np.fmax.reduce(arrays, None)
        height, width, channels = arrays[0].shape
        unseen = ~np.any([np.isfinite(arrays[n]).all(2) for n in tracked.anchors], 0)
        has_inflow = len(anchors) == 1 and not np.isfinite(arrays).all()

        def predict(time: float) -> Sequence[Any]:
            target = tracked.follow(time)
            return self.graphs.run("predict", noise, texture, target.flows, target.timing, *memory)

        def make(at: Sequence[float]) -> Iterator[FloatArray]:
            predicted = run_in_order(partial(predict, time) for time in at)
            return (finish(time, *outputs) for time, outputs in zip(at, predicted, strict=True))

        def finish(
            time: float, planes: FloatArray, share: float, coverage: FloatArray
        ) -> FloatArray:
            values = np.moveaxis(planes[:, :height, :width], 0, 2).clip(floor, ceiling)
            values = config.scale.denormalize(values)
            if is_blank or share < 1:
                guided = frame_to_array(
                    next(self.guide.synthesize(frames, times, [time], 0)), channels
                )
                mixed = guided + (values - guided) * (0 if is_blank else max(0, float(share)))
                values = np.where(np.isfinite(guided), mixed, values)
            values[unseen] = np.nan
            if has_inflow:
                coverage = cv2.resize(coverage, planes.shape[:0:-1])[:height, :width]
                values[coverage < MIN_COVERAGE] = np.nan
            return values

        return make

    def _normalize(self, frame: Frame) -> FloatArray:
        return self.config.scale.normalize(self.config.scale.check_frame(frame))
