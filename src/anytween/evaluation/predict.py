"""Predict the hidden frames of a window, with an engine and with baselines that need no model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from anytween.conversion import SizeSpec, convert
from anytween.engines.base import Engine, derive_seed, run_engine, select_context
from anytween.engines.measurements.engine import adapt_engine
from anytween.evaluation.sequences import EvalSequence, FrameArray, Video
from anytween.evaluation.tasks import EvalWindow
from anytween.frame import Frame
from anytween.progress import Note

MODEL, DEFAULT = "model", "default"  # names among the methods; a baseline has its function's
# Takes the context frames, their times and the time wanted. Where the answer is a context frame it
# returns that very array, which is then scored only once.
Baseline = Callable[[Video, Sequence[int], int], FrameArray]


@dataclass(frozen=True)
class Predictions:
    """What every method made of one window, beside the truth."""

    window: EvalWindow
    sequence: EvalSequence
    truth: Video  # all of the window's frames
    context: list[int]  # the indices of those that were shown
    hidden: list[int]  # and of those that were predicted
    by_method: dict[str, list[Video]]  # each sample of the hidden frames

    @property
    def first_frame(self) -> int:
        """The number, in its clip, of the window's first frame."""
        numbers = self.sequence.frame_numbers
        return numbers[self.window.start] if numbers else self.window.start


@dataclass(frozen=True)
class WindowPredictor:
    """Runs an engine, and the baselines that it is compared with, on windows."""

    engine: Engine
    baselines: Sequence[Baseline]
    samples: int = 1
    seed: int = 0
    size: SizeSpec | None = None  # what frames are resized to first
    note: Note = lambda _: None
    default: Engine | None = None  # the default model, to compare another with

    def predict(self, window: EvalWindow, sequence: EvalSequence) -> Predictions:
        """Predict a window's hidden frames. What is random depends on the seed and window alone."""
        task, entropy = window.task, [self.seed, window.shot, window.start]
        frames = [*map(Frame.from_array, sequence.shot[window.start : window.start + task.length])]
        frames = [convert(frame, frame.format, self.size) for frame in frames]
        context, hidden = task.split_window(np.random.default_rng(entropy))
        spec = self.engine.spec
        if len(select_context(spec, context, hidden)) < len(context):
            self.note(
                f"Of the frames shown, the model can use only {spec.context_frames} on each side"
                f" of a gap, and {spec.history_frames} for the future or the past."
            )

        def run(engine: Engine, seed: int) -> Video:
            shown = select_context(engine.spec, context, hidden)
            times, at = ([(n - shown[0]) / task.stride for n in part] for part in (shown, hidden))
            engine = adapt_engine(engine, sequence.measurement)
            made = run_engine(engine, [frames[n] for n in shown], times, at, seed)
            return [frame.to_array() for frame in made]

        seeds = [derive_seed(entropy, sample) for sample in range(self.samples)]
        by_method = {MODEL: [run(self.engine, seed) for seed in seeds]}
        if self.default:
            by_method[DEFAULT] = [run(self.default, 0)]
        truth = [frame.to_array() for frame in frames]
        known = [truth[n] for n in context]
        for baseline in self.baselines:
            by_method[baseline.__name__] = [[baseline(known, context, n) for n in hidden]]
        return Predictions(window, sequence, truth, context, hidden, by_method)


def hold(known: Video, times: Sequence[int], at: int) -> FrameArray:
    """Return the nearest known frame, or the earlier of two that are as near."""
    return known[int(np.abs(np.subtract(times, at)).argmin())]


def blend(known: Video, times: Sequence[int], at: int) -> FrameArray:
    """Cross-fade the known frames on each side. Beyond the first or last, hold it."""
    index, weight = divmod(float(np.interp(at, times, range(len(times)))), 1)
    earlier = known[int(index)]
    if not weight:
        return earlier
    mixed = (1 - weight) * earlier + weight * known[int(index) + 1]
    return (mixed if earlier.dtype.kind == "f" else np.rint(mixed)).astype(earlier.dtype)


def black(known: Video, times: Sequence[int], at: int) -> FrameArray:
    """Return a frame of zeros."""
    return np.zeros_like(known[0])
