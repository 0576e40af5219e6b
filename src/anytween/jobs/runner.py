"""How jobs ask an engine for frames."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import count

import numpy as np

from anytween.engines.base import Engine, run_engine
from anytween.progress import Note, Progress
from anytween.timeline import TimedFrame

HOLD = "hold"  # stands for the model of a frame that only repeats another
KNOWN_AHEAD = 8  # known frames that may wait behind early requests, beyond one for each new frame
Asked = tuple[Iterable[TimedFrame], int]  # frames, and how many of them the engine makes


@dataclass(frozen=True)
class Target:
    """A frame to make: the moment that it shows, and when and how long it is on screen."""

    source_time: Fraction  # on the context's clock
    time: Fraction
    duration: Fraction


@dataclass(frozen=True)
class Request:
    context: Sequence[TimedFrame]  # in time order
    targets: Sequence[Target]


@dataclass(frozen=True)
class EngineRunner:
    """An engine as one job uses it, and the job's way of speaking to the user."""

    engine: Engine
    model: str
    seed: int
    note: Note
    progress: Progress
    sample: int = 0  # which of several results of the same job this is

    def submit(self, request: Request, rate: Fraction, place: int = 0) -> Iterator[TimedFrame]:
        """The request's frames. `place` tells it from the job's other requests, for its seed."""
        if not request.targets:
            return iter(())
        origin = request.context[0].time if request.context else request.targets[0].source_time
        context = [shown.frame for shown in request.context]
        times = [float((shown.time - origin) * rate) for shown in request.context]
        at = [float((slot.source_time - origin) * rate) for slot in request.targets]
        seeds = np.random.SeedSequence(self.seed, spawn_key=(self.sample, place))
        seed = int(seeds.generate_state(1)[0])
        made = zip(run_engine(self.engine, context, times, at, seed), request.targets, strict=True)
        return (TimedFrame(frame, slot.time, slot.duration, self.model) for frame, slot in made)

    def run_plan(
        self, plan: Iterable[TimedFrame | Request], rate: Fraction
    ) -> Iterator[TimedFrame]:
        """The plan's frames in order, each request replaced by what the engine makes for it.

        Requests are asked as early as the engine wants, so that it can overlap them.
        """
        waiting: deque[Asked] = deque()
        places, ahead = count(), 0
        for step in plan:
            if isinstance(step, TimedFrame):
                waiting.append(([step], 0))
            else:
                waiting.append((self.submit(step, rate, next(places)), len(step.targets)))
                ahead = self.engine.spec.prefetch(step.context[0].frame.size) if step.context else 0
            while waiting and _due(waiting, ahead):
                yield from waiting.popleft()[0]
        for frames, _ in waiting:
            yield from frames


def even_targets(start: Fraction, frames: int, rate: Fraction) -> list[Target]:
    """Evenly spaced slots, each shown at its own moment."""
    return [Target(start + i / rate, start + i / rate, 1 / rate) for i in range(frames)]


def shift_frames(frames: Iterable[TimedFrame], by: Fraction) -> Iterator[TimedFrame]:
    return (replace(shown, time=shown.time + by) for shown in frames)


def _due(waiting: deque[Asked], ahead: int) -> bool:
    first, *later = (new for _, new in waiting)
    return not first or sum(later) >= ahead or later.count(0) > ahead + KNOWN_AHEAD
