"""An engine whose answers can be worked out by hand, and streams to give it."""

import weakref
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
from hypothesis import settings

from anytween.engines.base import EngineSpec
from anytween.frame import Frame
from anytween.jobs.runner import EngineRunner
from anytween.jobs.stream import VideoStream
from anytween.timeline import Edit, TimedFrame, VideoInfo
from tests.analysis.footage import timed

RATE = Fraction(24)
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


class Blender:
    """Draws a straight line through the two nearest frames, and holds callers to the contract."""

    spec = EngineSpec(context_frames=2, history_frames=3)

    def __init__(self) -> None:
        self.seeds: list[int] = []
        self.alive: weakref.WeakSet[Frame] = weakref.WeakSet()  # of all that it saw or made

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        assert len(context) == len(times) > 1 and list(times) == sorted(set(times))
        assert at and not set(at) & set(times)
        self.seeds.append(seed)
        self.alive.update(context)
        return (self._frame(context, times, time) for time in at)

    def _frame(self, context: Sequence[Frame], times: Sequence[float], time: float) -> Frame:
        index = min(max(bisect(times, time), 1), len(times) - 1)
        weight = (time - times[index - 1]) / (times[index] - times[index - 1])
        fmt = context[0].format
        pairs = zip(context[index - 1].planes, context[index].planes, strict=True)
        planes = [(1 - weight) * a.astype(float) + weight * b for a, b in pairs]
        if fmt.dtype.kind != "f":
            planes = [np.rint(plane).clip(0, fmt.peak) for plane in planes]
        frame = Frame(tuple(plane.astype(fmt.dtype) for plane in planes), fmt)
        self.alive.add(frame)
        return frame


class Dreamer(Blender):
    """Adds an amount that depends on the seed."""

    spec = EngineSpec(context_frames=2, history_frames=3, stochastic=True)

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        offset = np.random.default_rng(seed).uniform(-1, 1)
        made = super().synthesize(context, times, at, seed)
        return (Frame.from_array(frame.to_array() + offset) for frame in made)


class Doubter(Blender):
    """Gives the frames that it makes these confidences in turn, and then 0.9."""

    def __init__(self, *confidences: float) -> None:
        super().__init__()
        self._confidences = iter(confidences)

    def _frame(self, context: Sequence[Frame], times: Sequence[float], time: float) -> Frame:
        confidence = np.float32(next(self._confidences, 0.9))
        return replace(super()._frame(context, times, time), confidence=confidence)


def fake_runner(notes: list[str] | None = None, seed: int = 0) -> EngineRunner:
    """A runner for a new `Blender`, which appends its notes to `notes`."""
    note = ([] if notes is None else notes).append
    return EngineRunner(Blender(), "blend", seed, note, lambda stage, done, total: None)


def stream_of(pictures: Iterable[np.ndarray], ticks: Sequence[int] | None = None) -> VideoStream:
    """The pictures at 24 a second, or at those multiples of that step."""
    frames = timed(pictures, ticks)
    info = VideoInfo(frames[0].frame.size, frames[0].frame.format, RATE, len(frames), not ticks)
    return VideoStream(info, lambda: iter(frames), [Edit(Path("in.mp4"))])


def lingering(pictures: Iterable[np.ndarray], steps: Fraction) -> VideoStream:
    """A stream whose last frame lasts that many steps, as a GIF's often does."""
    stream = stream_of(pictures)
    *rest, last = stream.frames()
    return replace(stream, frames=lambda: iter([*rest, replace(last, duration=steps / RATE)]))


def ramp(times: Iterable[float]) -> np.ndarray:
    """Float pictures that change in a straight line, with the time itself at the top left."""
    texture = np.random.default_rng(0).uniform(0, 500, (12, 16))
    texture[0, 0] = 0
    return np.stack([texture + float(time) for time in times])


def moments(frames: Iterable[TimedFrame]) -> list[float]:
    """The time that each frame of a ramp shows."""
    return [float(frame.frame.planes[0][0, 0]) for frame in frames]


def made(frames: Iterable[TimedFrame]) -> list[int]:
    """The numbers of the frames that are not real: made by an engine, or held."""
    return [number for number, frame in enumerate(frames) if frame.made_by]


def gapless(frames: Sequence[TimedFrame]) -> bool:
    """Whether the first starts at 0, and each other where the one before it ends."""
    return [s.time for s in frames] == [0, *(s.time + s.duration for s in frames[:-1])]
