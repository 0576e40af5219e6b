"""The engine that jobs, `synthesize` and `eval` use for arrays and stacks, around the user's own.

The engine inside gets frames with no holes. The motion engine, which has no notion of channels,
gets each slice and channel by itself. What comes back is given its no-data and its totals.
"""

from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, cast, runtime_checkable
from weakref import WeakKeyDictionary

import numpy as np

from anytween.detection import DetectionLimit, find_detection_limit
from anytween.engines.base import Engine, Joiner, MotionSharer, select_context
from anytween.engines.loading import load_engine
from anytween.engines.measurements import holes, labels
from anytween.engines.measurements.holes import Mask
from anytween.engines.measurements.totals import conserve
from anytween.errors import ModelError, format_option
from anytween.frame import Frame, PixelFormat, Plane
from anytween.nodata import quantize
from anytween.options import EngineOptions, SeamMode
from anytween.progress import Reporter
from anytween.timeline import Measurement

MIN_DONOR_SHARE = 0.5  # of a frame's holes, that another must show for them to be rebuilt from it


@runtime_checkable
class Tracer(Engine, Protocol):
    """An engine that moves pixels, and can tell where each comes from."""

    def trace(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float]
    ) -> Iterator[Frame]:
        """Yield the flow from each target to the frames beside it: planes of x and y for each."""
        ...


@dataclass(frozen=True)
class _Layer:
    """Some planes of a context frame, which move together."""

    frame: Frame  # with no holes; for labels, the picture in which their motion is found
    missing: Mask | None = None  # (planes, H, W)


def adapt_engine(engine: Engine, measurement: Measurement | None) -> Engine:
    """Return the engine to use for frames that may be measurements."""
    return engine if measurement is None else MeasurementEngine(engine, measurement)


class MeasurementEngine:
    """An `Engine` that keeps no-data, totals, separate channels and labels."""

    def __init__(self, engine: Engine, measurement: Measurement):
        self.engine, self.measurement, self.spec = engine, measurement, engine.spec
        self._is_tracer = isinstance(engine, Tracer)
        if measurement.labels and not self._is_tracer:
            default = format_option("model", "default")
            raise ModelError(f"this model would mix labels; use {default}, or another motion model")
        if measurement.labels:  # they are moved along the flow, and can never be mixed
            self.spec = replace(engine.spec, takes_seam=False)
        # The same frame must give the same layers, by which the motion engine remembers its flow.
        self._layers: WeakKeyDictionary[Frame, list[_Layer]] = WeakKeyDictionary()

    @cached_property
    def _tracer(self) -> Tracer:
        """The engine that follows the motion where pixels are missing."""
        default = EngineOptions("default", device="cpu")
        return cast(Tracer, self.engine if self._is_tracer else load_engine(default, Reporter()))

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        """Yield the frame at each time in `at`, as `Engine.synthesize` does."""
        if self.spec.generative:  # its frames are new content, with no flow or totals to follow
            plain = [Frame(frame.planes, frame.format) for frame in context]
            return self.engine.synthesize(plain, times, at, seed)
        if self._is_tracer or self.spec.takes_nodata:
            by_time = dict(zip(times, context, strict=True))
            times = select_context(self.spec, times, at)
            context = [by_time[time] for time in times]
        fmt, limits = context[0].format, self._find_limits(context)
        if any(limits):
            context = [_map_limits(DetectionLimit.fill, limits, frame) for frame in context]
        for frame in context:
            if frame not in self._layers:
                self._layers[frame] = [*map(self._prepare, self._split(frame))]
        stacks = list(zip(*(self._layers[frame] for frame in context), strict=True))
        if self.measurement.labels:
            parts = zip(stacks, zip(*map(self._split, context), strict=True), strict=True)
            streams = [self._move_labels(*part, times, at) for part in parts]
        else:
            streams = [self._make_values(layers, times, at, seed, any(limits)) for layers in stacks]
        made = (_join(parts, fmt) for parts in zip(*streams, strict=True))
        return (_map_limits(DetectionLimit.apply, limits, frame) for frame in made)

    def with_seam(self, mode: SeamMode, prefers_morph: bool) -> Engine:
        """Return an engine for seams, as a `Joiner` does, if the spec `takes_seam`."""
        inner = cast(Joiner, self.engine).with_seam(mode, prefers_morph)
        return MeasurementEngine(inner, self.measurement)

    def with_shared_motion(self, estimates: int) -> Engine:
        """Return an engine for sub-frames, as a `MotionSharer` does, if the spec says so."""
        inner = cast(MotionSharer, self.engine).with_shared_motion(estimates)
        return MeasurementEngine(inner, self.measurement)

    def _find_limits(self, context: Sequence[Frame]) -> list[DetectionLimit | None]:
        """Return each plane's detection limit, if its no-data is what lies below one."""
        if self.measurement.labels or context[0].format.dtype.kind != "f":
            return [None] * len(context[0].planes)
        channels = zip(*(frame.planes for frame in context), strict=True)
        return [*map(find_detection_limit, channels)]

    def _split(self, frame: Frame) -> list[Frame]:
        """Divide a frame into the pictures that each get their own motion."""
        count, fmt = self.measurement.colours, frame.format
        if not self._is_tracer or count == len(frame.planes):
            return [Frame(frame.planes, fmt)]
        fmt = replace(fmt, colour="grey" if count == 1 else "rgb" if count == 3 else "bands")
        return [Frame(frame.planes[n : n + count], fmt) for n in range(0, len(frame.planes), count)]

    def _prepare(self, frame: Frame) -> _Layer:
        if self.measurement.labels:
            return _Layer(Frame.from_array(labels.draw_shapes(frame.planes)))
        if frame.format.dtype.kind != "f" and self._is_tracer:  # so that totals are rounded last
            dtype = np.promote_types(frame.format.dtype, np.float32)
            fmt = replace(frame.format, dtype=dtype, depth=8 * dtype.itemsize)
            return _Layer(Frame(tuple(plane.astype(dtype) for plane in frame.planes), fmt))
        missing = ~np.isfinite(frame.planes)
        if not missing.any():
            return _Layer(frame)
        return _Layer(Frame(tuple(map(holes.inpaint, frame.planes)), frame.format), missing)

    def _move_labels(
        self,
        layers: Sequence[_Layer],
        frames: Sequence[Frame],
        times: Sequence[float],
        at: Sequence[float],
    ) -> Iterator[Frame]:
        flows = self._tracer.trace([layer.frame for layer in layers], times, at)
        for time, flow in zip(at, flows, strict=True):
            sides, t = _find_sides(times, time)
            planes = labels.move([frames[n].planes for n in sides], flow.planes, t)
            if len(sides) == 1 and self.measurement.declares_nodata:
                inflow = holes.find_inflow(np.zeros(planes.shape, bool), flow.planes)
                fixed = ~np.isfinite(frames[sides[0]].planes)
                planes = np.where(inflow | fixed, np.nan, planes)
            yield Frame(tuple(planes), frames[0].format, flow.confidence)

    def _make_values(
        self,
        layers: Sequence[_Layer],
        times: Sequence[float],
        at: Sequence[float],
        seed: int,
        had_nodata: bool,
    ) -> Iterator[Frame]:
        """Start the engine on one picture of each frame, and return its finished frames."""
        has_nodata = any(layer.missing is not None for layer in layers)
        whole = self._complete(layers, times) if has_nodata else layers
        frames = [layer.frame for layer in whole]
        shown = [*map(_restore_holes, whole)] if self.spec.takes_nodata else frames
        made = self.engine.synthesize(shown, times, at, seed)
        beyond = [time for time in at if not times[0] < time < times[-1]]
        has_inflow = had_nodata or has_nodata or self.measurement.declares_nodata
        if self.spec.takes_nodata and any(_get_missing(layer).any() for layer in whole):
            has_inflow = False  # the engine marks its own
        flows = self._tracer.trace(frames, times, beyond) if has_inflow and beyond else None

        def finish(time: float, frame: Frame) -> Frame:
            sides, t = _find_sides(times, time)
            planes = np.array(frame.planes)
            if self.spec.takes_nodata and len(sides) == 2:  # totals need values everywhere
                planes = np.where(np.isnan(planes), frames[sides[0]].planes, planes)
            if len(sides) == 1:
                missing = _get_missing(whole[sides[0]])
                if flows:
                    missing = missing | holes.find_inflow(missing, next(flows).planes)
            else:
                missing = _get_missing(layers[sides[0]]) & _get_missing(layers[sides[1]])
                if self.measurement.colours == 1:
                    first, second = (frames[n].planes for n in sides)
                    each = zip(planes, first, second, missing, strict=True)
                    planes = np.array([conserve(*arrays, t) for arrays in each])
            planes = np.where(missing, np.nan, planes) if missing.any() else planes
            return Frame(tuple(planes), frame.format, frame.confidence)

        return (finish(time, frame) for time, frame in zip(at, made, strict=True))

    def _complete(self, layers: Sequence[_Layer], times: Sequence[float]) -> list[_Layer]:
        """Rebuild what each frame lacks and others show, so that it does not pass for motion."""
        missing, completed = [*map(_get_missing, layers)], []
        unseen = np.logical_and.reduce(missing)
        for index, (layer, time) in enumerate(zip(layers, times, strict=True)):
            wide = holes.keep_wide(missing[index] & ~unseen)
            least = max(1, MIN_DONOR_SHARE * wide.sum())
            donors = [n for n, other in enumerate(missing) if (wide & ~other).sum() >= least]
            frame, left = layer.frame, unseen | wide  # narrow holes have been painted in
            if donors:
                shown = [layers[n].frame for n in donors]
                (made,) = self._tracer.synthesize(shown, [times[n] for n in donors], [time], 0)
                sides, _ = _find_sides([times[n] for n in donors], time)
                found = wide & ~np.logical_and.reduce([missing[donors[n]] for n in sides])
                frame = Frame(tuple(np.where(found, made.planes, frame.planes)), frame.format)
                left &= ~found
            completed.append(_Layer(frame, left))
        return completed


def _map_limits(
    change: Callable[[DetectionLimit, Plane], Plane],
    limits: Sequence[DetectionLimit | None],
    frame: Frame,
) -> Frame:
    """Change those of a frame's planes that have a limit."""
    pairs = zip(limits, frame.planes, strict=True)
    planes = tuple(change(limit, plane) if limit else plane for limit, plane in pairs)
    return Frame(planes, frame.format, frame.confidence)


def _restore_holes(layer: _Layer) -> Frame:
    if layer.missing is None:
        return layer.frame
    return Frame(tuple(np.where(layer.missing, np.nan, layer.frame.planes)), layer.frame.format)


def _get_missing(layer: _Layer) -> Mask:
    shape = len(layer.frame.planes), *layer.frame.planes[0].shape
    return np.zeros(shape, bool) if layer.missing is None else layer.missing


def _find_sides(times: Sequence[float], time: float) -> tuple[list[int], float]:
    """Return the indices of the one or two frames beside a time, and its place between two."""
    gap = bisect(times, time)
    if not 0 < gap < len(times):
        return [max(0, gap - 1)], 0
    return [gap - 1, gap], (time - times[gap - 1]) / (times[gap] - times[gap - 1])


def _join(parts: Sequence[Frame], fmt: PixelFormat) -> Frame:
    """Put the pictures of one target together, in the context's own type."""
    planes = (plane for part in parts for plane in part.planes)
    typed = tuple(p if p.dtype == fmt.dtype else quantize(p, fmt.dtype) for p in planes)
    confidences = [part.confidence for part in parts if part.confidence is not None]
    return Frame(typed, fmt, min(confidences, default=None))
