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
# Below this, a forecast of frames that have no-data has none, since it came from outside.
MIN_COVERAGE = 0.2
TOLERANCE_STEPS = 1e-6  # for comparing times, which are floats

DrawNoise = Callable[[Sequence[int]], FloatArray]  # standard normal noise of a given shape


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
        ends = np.array([_normalize(frame, config) for _, frame in (near[-1], *far[:1])])
        ceiling = float(ends.max(initial=1, where=np.isfinite(ends)))  # 1 is the training data's
        waiting = sorted(targets, key=lambda index: sign * targets[index])
        for block in count():
            start, steps = near[-1][0], config.reach  # how far this block goes from its start
            if far and far[0][0] - start <= max(2, config.reach) + TOLERANCE_STEPS:
                used = [*near[-config.context :], *far[: config.context]]
                anchors = [start, far[0][0]]
                steps = math.ceil(far[0][0] - start)
            else:
                used, anchors = near[-config.history :], [start]
                if far:  # leave the last block half its reach in which to join the far side
                    steps = min(steps, max(1, round(far[0][0] - start) - max(1, config.reach // 2)))
            draw_noise = make_noise_source(seed, checksum, block)
            make = EncodedContext(self, used, anchors, draw_noise, ceiling).make
            reached = [n for n in waiting if abs(targets[n] - start) <= steps + TOLERANCE_STEPS]
            yield from zip(reached, make([targets[n] for n in reached]), strict=True)
            if not (waiting := waiting[len(reached) :]):
                return
            carried = [start + sign * (n + 1) for n in range(steps)[-CARRIED_FRAMES:]]
            frames = (array_to_frame(values, context[0].format) for values in make(carried))
            made = list(zip(carried, frames, strict=True))
            near = made if steps > CARRIED_FRAMES else [*near[-config.history :], *made]


class EncodedContext:
    """One block's context, aligned and encoded, with the event variable that its targets share.

    `known` has the frames with their times, in any order, and `anchors` the times of the one or two
    that targets are made from. No normalised value that it makes is above `ceiling`.
    """

    def __init__(
        self,
        engine: GuidedEngine,
        known: Sequence[tuple[float, Frame]],
        anchors: Sequence[float],
        draw_noise: DrawNoise,
        ceiling: float,
    ):
        self.engine, config = engine, engine.config
        known = [
            pair for pair in known if min(abs(pair[0] - t) for t in anchors) <= 2 * config.reach
        ]
        self.times, self.frames = zip(*sorted(known, key=lambda pair: pair[0]), strict=True)
        arrays = np.array([_normalize(frame, config) for frame in self.frames])
        indices = [*map(self.times.index, anchors)]
        self.tracked = TrackedContext.from_arrays(
            engine.guide, config, [*arrays], self.times, indices
        )
        aligned = self.tracked.align()
        self.memory = engine.graphs.run("encode", *vars(aligned).values())
        grid, padded_shape = aligned.velocities.shape[-2:], aligned.frames.shape[-2:]
        self.noise = draw_noise((NOISE_CHANNELS, *grid))
        self.texture = draw_noise([side // 2 for side in padded_shape])
        self.bounds = min(0, aligned.frames[:, 0, :-1].min()), ceiling
        observed = np.isfinite(arrays).all(3)
        self.unseen = ~observed[indices].any(0)
        self.has_inflow = len(anchors) == 1 and not observed.all()
        # Where nothing at all was seen, such as on a dry day, nothing can grow.
        least, most = (extreme.reduce(arrays, (0, 1, 2)) for extreme in (np.fmin, np.fmax))
        self.is_blank = not (least < most).any()

    def make(self, at: Sequence[float]) -> Iterator[FloatArray]:
        """Yield the (H, W, C) values at each time. The network runs on a thread for each core."""
        predicted = run_in_order(partial(self._predict, time) for time in at)
        return (self._finish(time, *outputs) for time, outputs in zip(at, predicted, strict=True))

    def _predict(self, time: float) -> Sequence[Any]:
        target = self.tracked.follow(time)
        inputs = self.noise, self.texture, target.flows, target.timing, *self.memory
        return self.engine.graphs.run("predict", *inputs)

    def _finish(
        self, time: float, planes: FloatArray, share: float, coverage: FloatArray
    ) -> FloatArray:
        """Bring the network's frame to the footage's units, mix it, and mark what is missing."""
        height, width = self.unseen.shape
        values = np.moveaxis(planes[:, :height, :width], 0, 2).clip(*self.bounds)
        values = self.engine.config.scale.denormalize(values)
        share = 0 if self.is_blank else max(0, float(share))
        if share < 1:
            (frame,) = self.engine.guide.synthesize(self.frames, self.times, [time], 0)
            guided = frame_to_array(frame, len(planes))
            values = np.where(np.isfinite(guided), guided + (values - guided) * share, values)
        values[self.unseen] = np.nan
        if self.has_inflow:
            coverage = np.asarray(cv2.resize(coverage, planes.shape[:0:-1]), np.float32)
            values[coverage[:height, :width] < MIN_COVERAGE] = np.nan
        return values


def make_noise_source(seed: int, *keys: int) -> DrawNoise:
    """Return the noise of one seed, for the place that `keys` name.

    An odd seed has the negated noise of the even one before it (antithetic sampling). Each is still
    a fair draw, and their errors of sampling partly cancel, so a few members do the work of more.
    """
    rng, sign = np.random.default_rng([seed // 2, *keys]), np.float32(-1 if seed % 2 else 1)
    return lambda shape: sign * rng.standard_normal(shape, np.float32)


def _normalize(frame: Frame, config: GuidedConfig) -> FloatArray:
    return config.scale.normalize(config.scale.check_frame(frame))
