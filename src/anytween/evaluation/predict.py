"""What can be had with no model. Each gives one of the known pictures itself where it can."""

from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from anytween.conversion import Size, convert
from anytween.engines.base import Engine, EngineSpec, run_engine
from anytween.evaluation.sequences import EvalSequence, Picture
from anytween.evaluation.tasks import EvalWindow
from anytween.frame import Frame
from anytween.progress import Note

# What can be had with no model. Each gives one of the known pictures itself where it can.

Baseline = Callable[[Sequence[Picture], Sequence[int], int], Picture]


def hold(known: Sequence[Picture], times: Sequence[int], at: int) -> Picture:
    """The nearest frame, or the earlier of two."""
    return known[int(np.abs(np.subtract(times, at)).argmin())]


def blend(known: Sequence[Picture], times: Sequence[int], at: int) -> Picture:
    """A cross-fade of the frames on each side. With only one side, it holds."""
    whole, part = divmod(float(np.interp(at, times, range(len(times)))), 1)
    earlier = known[int(whole)]
    if not part:
        return earlier
    mixed = (1 - part) * earlier + part * known[int(whole) + 1]
    return (mixed if earlier.dtype.kind == "f" else np.rint(mixed)).astype(earlier.dtype)


def black(known: Sequence[Picture], times: Sequence[int], at: int) -> Picture:
    return np.zeros_like(known[0])


# Asking an engine and the baselines for the hidden frames of a window.

MODEL = "model"  # the engine's name among the methods


@dataclass(frozen=True)
class Predictions:
    window: EvalWindow
    subject: EvalSequence
    pictures: list[Picture]  # the whole window, as it really is
    shown: list[int]
    hidden: list[int]
    made: dict[str, list[list[Picture]]]  # by method, sample and hidden frame

    @property
    def first_frame(self) -> int:
        """The window's place in its clip."""
        numbers = self.subject.numbers
        return numbers[self.window.start] if numbers else self.window.start


@dataclass(frozen=True)
class Methods:
    """An engine, and the baselines that it is set against."""

    engine: Engine
    baselines: Sequence[Baseline]
    samples: int = 1
    seed: int = 0
    size: Size | None = None
    note: Note = lambda _: None

    def run(self, window: EvalWindow, subject: EvalSequence) -> Predictions:
        task, place = window.task, [self.seed, window.shot, window.start]
        frames = [*map(Frame.from_array, subject.shot[window.start : window.start + task.span])]
        frames = [convert(frame, frame.format, self.size) for frame in frames]
        shown, hidden = task.places(np.random.default_rng(place))
        needs = self.engine.spec
        if len(given := usable(needs, shown, hidden)) < len(shown):
            self.note(
                f"Of the frames shown, the model can use only {needs.context} on each side of a"
                f" gap, and {needs.history} for the future or the past."
            )
        context = [frames[n] for n in given]
        times, at = ([(n - given[0]) / task.stride for n in part] for part in (given, hidden))
        seeds = np.random.SeedSequence(place).generate_state(self.samples).tolist()
        made = {
            MODEL: [
                [frame.to_array() for frame in run_engine(self.engine, context, times, at, seed)]
                for seed in seeds
            ]
        }
        pictures = [frame.to_array() for frame in frames]
        known = [pictures[n] for n in shown]
        made |= {way.__name__: [[way(known, shown, n) for n in hidden]] for way in self.baselines}
        return Predictions(window, subject, pictures, shown, hidden, made)


def usable(needs: EngineSpec, shown: Sequence[int], hidden: Sequence[int]) -> list[int]:
    """The shown frames that are near enough to a hidden one for the engine to use them."""
    near: set[int] = set()
    for gap in {bisect(shown, place) for place in hidden}:
        reach = needs.context if 0 < gap < len(shown) else needs.history
        near.update(shown[max(0, gap - reach) : gap + reach])
    return sorted(near)
