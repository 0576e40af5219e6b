"""An engine whose answers can be worked out by hand, and reels to give it."""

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

    spec = EngineSpec(context=2, history=3)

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
        place = min(max(bisect(times, time), 1), len(times) - 1)
        part = (time - times[place - 1]) / (times[place] - times[place - 1])
        form, pairs = (
            context[0].format,
            zip(*(f.planes for f in context[place - 1 :][:2]), strict=True),
        )
        planes = [(1 - part) * a.astype(float) + part * b for a, b in pairs]
        if form.dtype.kind != "f":
            planes = [np.rint(plane).clip(0, form.peak) for plane in planes]
        frame = Frame(tuple(plane.astype(form.dtype) for plane in planes), form)
        self.alive.add(frame)
        return frame


class Dreamer(Blender):
    """Adds an amount that depends on the seed."""

    spec = EngineSpec(context=2, history=3, stochastic=True)

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        offset = np.random.default_rng(seed).uniform(-1, 1)
        made = super().synthesize(context, times, at, seed)
        return (Frame.from_array(frame.to_array() + offset) for frame in made)


def maker(notes: list[str] | None = None, seed: int = 0) -> EngineRunner:
    note = ([] if notes is None else notes).append
    return EngineRunner(Blender(), "blend", seed, note, lambda stage, done, total: None)


def reel_of(pictures: Iterable[np.ndarray], ticks: Sequence[int] | None = None) -> VideoStream:
    """The pictures at 24 a second, or at those multiples of that step."""
    frames = timed(pictures, ticks)
    video = VideoInfo(frames[0].frame.size, frames[0].frame.format, RATE, len(frames), not ticks)
    return VideoStream(video, lambda: iter(frames), [Edit(Path("in.mp4"))])


def lingering(pictures: Iterable[np.ndarray], steps: Fraction) -> VideoStream:
    """A reel whose last frame lasts that many steps, as a GIF's often does."""
    reel = reel_of(pictures)
    *rest, last = reel.frames()
    return replace(reel, frames=lambda: iter([*rest, replace(last, duration=steps / RATE)]))


def ramp(times: Iterable[float]) -> np.ndarray:
    """Float pictures that change in a straight line, with the time itself at the top left."""
    texture = np.random.default_rng(0).uniform(0, 500, (12, 16))
    texture[0, 0] = 0
    return np.stack([texture + float(time) for time in times])


def moments(frames: Iterable[TimedFrame]) -> list[float]:
    """The time that each frame of a ramp shows."""
    return [float(shown.frame.planes[0][0, 0]) for shown in frames]


def made(frames: Iterable[TimedFrame]) -> list[int]:
    return [number for number, shown in enumerate(frames) if shown.made_by]


def gapless(frames: Sequence[TimedFrame]) -> bool:
    """Whether the first starts at 0, and each other where the one before it ends."""
    return [s.time for s in frames] == [0, *(s.time + s.duration for s in frames[:-1])]
