"""How jobs ask an engine for frames."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import count

import numpy as np

from anytween.engines.contract import Engine, check
from anytween.timeline import Note, Progress, Shown

HOLD = "hold"  # stands for the model of a frame that only repeats another
KNOWN_AHEAD = 8  # known frames that may wait behind early requests, beyond one for each new frame
Asked = tuple[Iterable[Shown], int]  # frames, and how many of them the engine makes


@dataclass(frozen=True)
class Slot:
    """A frame to make: the moment that it shows, and when and how long it is on screen."""

    moment: Fraction  # on the context's clock
    time: Fraction
    duration: Fraction


@dataclass(frozen=True)
class Request:
    context: Sequence[Shown]  # in time order
    slots: Sequence[Slot]


@dataclass(frozen=True)
class Maker:
    """An engine as one job uses it, and the job's way of speaking to the user."""

    engine: Engine
    model: str
    seed: int
    note: Note
    progress: Progress
    sample: int = 0  # which of several results of the same job this is

    def ask(self, request: Request, rate: Fraction, place: int = 0) -> Iterator[Shown]:
        """The request's frames. `place` tells it from the job's other requests, for its seed."""
        if not request.slots:
            return iter(())
        origin = request.context[0].time if request.context else request.slots[0].moment
        context = [shown.frame for shown in request.context]
        times = [float((shown.time - origin) * rate) for shown in request.context]
        at = [float((slot.moment - origin) * rate) for slot in request.slots]
        check(self.engine.needs, context, at)
        seeds = np.random.SeedSequence(self.seed, spawn_key=(self.sample, place))
        seed = int(seeds.generate_state(1)[0])
        made = zip(self.engine.synthesize(context, times, at, seed), request.slots, strict=True)
        return (Shown(frame, slot.time, slot.duration, self.model) for frame, slot in made)

    def answer(self, plan: Iterable[Shown | Request], rate: Fraction) -> Iterator[Shown]:
        """The plan's frames in order, each request replaced by what the engine makes for it.

        Requests are asked as early as the engine wants, so that it can overlap them.
        """
        waiting: deque[Asked] = deque()
        places, ahead = count(), 0
        for step in plan:
            if isinstance(step, Shown):
                waiting.append(([step], 0))
            else:
                waiting.append((self.ask(step, rate, next(places)), len(step.slots)))
                ahead = self.engine.needs.ahead(step.context[0].frame.size) if step.context else 0
            while waiting and _due(waiting, ahead):
                yield from waiting.popleft()[0]
        for frames, _ in waiting:
            yield from frames


def slots_from(start: Fraction, frames: int, rate: Fraction) -> list[Slot]:
    """Evenly spaced slots, each shown at its own moment."""
    return [Slot(start + i / rate, start + i / rate, 1 / rate) for i in range(frames)]


def delayed(frames: Iterable[Shown], by: Fraction) -> Iterator[Shown]:
    return (replace(shown, time=shown.time + by) for shown in frames)


def _due(waiting: deque[Asked], ahead: int) -> bool:
    first, *later = (new for _, new in waiting)
    return not first or sum(later) >= ahead or later.count(0) > ahead + KNOWN_AHEAD
