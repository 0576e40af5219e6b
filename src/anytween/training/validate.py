"""Validation after training: the new model's PSNR against the default model's, on held-out shots.

It is a reduced `anytween eval` with a time limit, which runs in one process and needs no metric
network.
"""

from collections.abc import Sequence
from statistics import fmean
from time import monotonic

import torch

from anytween.data.shots import Shot
from anytween.engines.base import Engine
from anytween.errors import format_option
from anytween.evaluation.predict import WindowPredictor, hold
from anytween.evaluation.scoring import Scorer
from anytween.evaluation.sequences import number_shots
from anytween.evaluation.tasks import parse_tasks, plan_windows
from anytween.training.setup import TrainingSetup

Scores = dict[str, dict[str, float]]  # PSNR in dB, by task and then "model", "default" or "hold"

MAX_WINDOWS = 8  # at most, for each task
BUDGET_FRACTION, MIN_ALLOWED_SECONDS = 0.1, 30  # validation may take whichever is longer


def compare_models(new: Engine, default: Engine, setup: TrainingSetup, budget: float) -> Scores:
    """Score both models on as many windows as there is time for. `budget` is in seconds.

    A first pass over one window of each task measures how long a window takes.
    """
    started = monotonic()
    scores = _score_both(new, default, setup, 1)
    spent, allowed = monotonic() - started, max(MIN_ALLOWED_SECONDS, BUDGET_FRACTION * budget)
    affordable = [count for count in range(2, MAX_WINDOWS + 1) if (1 + count) * spent <= allowed]
    return _score_both(new, default, setup, affordable[-1]) if affordable else scores


def _score_both(new: Engine, default: Engine, setup: TrainingSetup, windows: int) -> Scores:
    """Score both models on the same windows, leaving out any task that lacks a score."""
    new_scores = score_engine(new, setup.val_shots, setup.val_tasks, windows)
    default_scores = score_engine(default, setup.val_shots, setup.val_tasks, windows)
    scores = {}
    for task, by_method in new_scores.items():
        row = by_method | {"default": default_scores[task]["model"]}
        if None not in row.values():
            scores[task] = {method: psnr for method, psnr in row.items() if psnr is not None}
    return scores


def score_engine(
    engine: Engine, shots: Sequence[Shot], tasks: Sequence[str], windows: int
) -> dict[str, dict[str, float | None]]:
    """Return the mean PSNR of an engine and of a held frame, as `[task]["model" or "hold"]`.

    Each task gets up to `windows` windows, which are the same for every engine. A task that is
    longer than every shot is left out.
    """
    sequences, predictor = number_shots(shots), WindowPredictor(engine, [hold])
    scorer, scores = Scorer(["psnr"], None, torch.device("cpu")), {}
    for task in parse_tasks(tasks):
        planned = plan_windows([len(shot) for shot in shots], [task], windows)
        if scored := [scorer.score(predictor.predict(w, sequences[w.shot])) for w in planned]:
            means = scorer.summarize(task, scored, predictor.note).means
            scores[str(task)] = {method: row["psnr"] for method, row in means.items()}
    return scores


def format_verdict(scores: Scores) -> str:
    """Say in a sentence whether the new model beats the default one."""
    if not scores:
        return "There was too little footage to hold some out and try the model on it."
    gains = {task: psnr["model"] - psnr["default"] for task, psnr in scores.items()}
    won = [task for task, gain in gains.items() if gain > 0]
    if 0 < len(won) < len(gains):
        return f"On held-out footage it beats the default model only at {' and '.join(won)}."
    margin = f"{abs(fmean(gains.values())):.1f} dB"
    if won:
        return f"On held-out footage it beats the default model, by {margin}."
    return (
        f"On held-out footage it does not beat the default model, which is {margin} better."
        " Use the default model, or train again with much more footage and a longer"
        f" {format_option('budget')}."
    )
