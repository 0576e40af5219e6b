"""The closing trial: the new model against the default one on held-out shots, and its verdict.

It is a reduced `anytween eval` with a time limit, which runs in one process and needs no metric
network. A deterministic model is judged by its squared error. A stochastic one is judged by the
CRPS of its samples, since even a perfect sample of an uncertain future has a large squared error.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations, zip_longest
from statistics import fmean
from time import monotonic
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from anytween.engines.base import Engine
from anytween.errors import format_option
from anytween.evaluation.predict import MODEL, Predictions, WindowPredictor, hold
from anytween.evaluation.sequences import normalize, number_shots
from anytween.evaluation.tasks import EvalWindow, parse_tasks, plan_windows
from anytween.training.inputs import TrainingSetup

Outcome = Literal["won", "lost", "level", "unsure"]

MAX_WINDOWS = 16  # of each task
BUDGET_FRACTION = 0.1  # of the training time, which the trial may take
SAMPLES = 4  # of a stochastic model
REGION_PIXELS, MAX_REGIONS = 64, 4  # a frame is cut into regions this large, this many to a side
STANDARD_ERRORS = 2.5  # that a gain must exceed to count
MIN_REGIONS, MIN_GAIN = 4, 0.01  # the regions, and the share of the error, that it must have too
_ONLY_ENSEMBLES = " That is for several samples together; one alone is further from the truth."
_CLAUSES: dict[Outcome, str] = {
    "won": "it beats the default model at {}",
    "lost": "it loses at {}",
    "level": "the difference is within the noise at {}",
    "unsure": "there is too little to be sure at {}",
}


@dataclass
class TaskTrial:
    """The errors on one task's windows so far.

    Attributes:
        is_stochastic: Whether `errors` are the CRPS, and not the squared error.
        psnr: Each hidden frame's, by method. A stochastic model's is of its first sample.
        errors: The new model's and the default's summed error in each region of each window.
    """

    is_stochastic: bool
    psnr: dict[str, list[float]] = field(default_factory=dict)
    errors: list[tuple[float, float]] = field(default_factory=list)

    def add(self, new: Predictions, default: Predictions) -> None:
        """Score both models' predictions of one window."""
        data_range, truth = new.sequence.data_range, np.array(new.truth)[new.hidden]
        known, truth = np.isfinite(truth), normalize(truth, data_range)
        methods = {
            MODEL: new.by_method[MODEL],
            "default": default.by_method[MODEL],
            "hold": new.by_method["hold"],
        }
        misses = {
            name: (normalize(np.array(made), data_range) - truth) * known
            for name, made in methods.items()
        }
        counts = known.sum((1, 2, 3))
        for name, miss in misses.items():
            mse = np.square(miss[0]).sum((1, 2, 3))[counts > 0] / counts[counts > 0]
            self.psnr.setdefault(name, []).extend((-10 * np.log10(mse + 1e-8)).tolist())
        ours, theirs = (_sum_regions(self._measure(misses[name])) for name in (MODEL, "default"))
        self.errors += [pair for pair in zip(ours, theirs, strict=True) if any(pair)]

    @property
    def gain(self) -> float:
        """The share of the default model's error that the new one saves; negative if it adds."""
        ours, theirs = np.sum(self.errors, 0) if self.errors else (0, 0)
        return float((theirs - ours) / max(theirs, 1e-6 * ours, 1e-30))

    @property
    def outcome(self) -> Outcome:
        """Whether the new model won or lost beyond the noise, drew level, or had too few tries."""
        if abs(self.gain) < MIN_GAIN:
            return "level"
        if len(self.errors) < MIN_REGIONS:
            return "unsure"
        # Each region counts alike, or the noise would be that of the few with the most action.
        gains = np.array([(theirs - ours) / (theirs + ours) for ours, theirs in self.errors])
        noise = STANDARD_ERRORS * gains.std(ddof=1) / len(gains) ** 0.5
        if gains.mean() * np.sign(self.gain) <= noise:
            return "level"
        return "won" if self.gain > 0 else "lost"

    def _measure(self, misses: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the error at each pixel, from each sample's misses: (samples, T, H, W, C)."""
        if not self.is_stochastic:
            return np.asarray(np.square(misses[0]))
        apart = [abs(one - other) for one, other in combinations(misses, 2)]
        return np.asarray(abs(misses).mean(0) - sum(apart) / len(misses) ** 2)


def compare_models(
    new: Engine, default: Engine, setup: TrainingSetup, seconds: float
) -> dict[str, TaskTrial]:
    """Try both models on held-out windows, for a tenth of the `seconds` that training took.

    The tasks take turns, and each gets one window whatever it costs. A task that is longer than
    every shot is left out.
    """
    started, sequences = monotonic(), number_shots(setup.val_shots)
    samples = SAMPLES if new.spec.stochastic else 1
    predictors = WindowPredictor(new, [hold], samples), WindowPredictor(default, [])
    lengths = [len(shot) for shot in setup.val_shots]
    planned = [
        _shuffle(plan_windows(lengths, [task], MAX_WINDOWS))
        for task in parse_tasks(setup.val_tasks)
    ]
    trials: dict[str, TaskTrial] = {}
    for turns, windows in enumerate(zip_longest(*planned), 1):
        for window in filter(None, windows):
            trial = trials.setdefault(str(window.task), TaskTrial(new.spec.stochastic))
            trial.add(*(one.predict(window, sequences[window.shot]) for one in predictors))
        if (monotonic() - started) * (turns + 1) / turns > BUDGET_FRACTION * seconds:
            break
    return {task: trial for task, trial in trials.items() if trial.psnr[MODEL]}


def list_psnr(trials: dict[str, TaskTrial]) -> dict[str, dict[str, float]]:
    """Return the mean PSNR in dB, by task and then "model", "default" or "hold"."""
    return {
        task: {name: fmean(row) for name, row in trial.psnr.items()}
        for task, trial in trials.items()
    }


def format_verdict(trials: dict[str, TaskTrial]) -> str:
    """Say where the new model beats the default one, beyond the noise."""
    if not trials:
        return "There was too little footage to hold some out and try the model on it."
    tasks: dict[Outcome, list[str]] = {outcome: [] for outcome in _CLAUSES}
    for task, trial in trials.items():
        tasks[trial.outcome].append(f"{task} ({_format_margin(trial)})")
    found = "; ".join(
        _CLAUSES[key].format(" and ".join(names)) for key, names in tasks.items() if names
    )
    if tasks["won"]:
        is_lower = all(psnr[MODEL] < psnr["default"] for psnr in list_psnr(trials).values())
        only_ensembles = is_lower and any(trial.is_stochastic for trial in trials.values())
        return f"On held-out footage {found}." + _ONLY_ENSEMBLES * only_ensembles
    return (
        f"On held-out footage it does not beat the default model: {found}. Use the default model,"
        f" or train again with much more footage and a longer {format_option('budget')}."
    )


def _format_margin(trial: TaskTrial) -> str:
    side = "better" if trial.gain > 0 else "worse"
    if trial.is_stochastic:
        return f"{abs(trial.gain):.0%} {side} in CRPS"
    return f"{abs(10 * np.log10(max(1 - trial.gain, 1e-10))):.2f} dB {side}"


def _shuffle(windows: Sequence[EvalWindow]) -> list[EvalWindow]:
    """Mix the windows, so that the first few are spread over the footage."""
    return [windows[n] for n in np.random.default_rng(0).permutation(len(windows))]


def _sum_regions(error: NDArray[np.float32]) -> list[float]:
    """Return the sum of (T, H, W, C) errors in each region of the frame."""
    down, across = (min(MAX_REGIONS, max(1, side // REGION_PIXELS)) for side in error.shape[1:3])
    bands = np.array_split(error, down, 1)
    return [
        float(part.sum(dtype="f8")) for band in bands for part in np.array_split(band, across, 2)
    ]
