"""Whether a new model is better than the default one, on footage that it has not seen."""

from collections.abc import Sequence
from statistics import fmean
from time import monotonic

import torch

from anytween.data.shots import Shot
from anytween.engines.base import Engine
from anytween.errors import format_option
from anytween.evaluation.predict import Methods, hold
from anytween.evaluation.scoring import Scorer
from anytween.evaluation.sequences import numbered
from anytween.evaluation.tasks import parse_tasks, plan
from anytween.training.setup import TrainingSetup

# Whether a new model is better than the default one, on footage that it has not seen.

WINDOWS = 8  # for each task
SHARE, LEAST = 0.1, 30  # of the budget, and seconds: the larger is what the trial may take
Scores = dict[str, dict[str, float]]


def compare(new: Engine, default: Engine, setup: TrainingSetup, budget: float) -> Scores:
    """One window of each task shows how many there is time for."""
    started = monotonic()
    scores = _scores(new, default, setup, 1)
    spent, allowed = monotonic() - started, max(LEAST, SHARE * budget)
    fitting = [count for count in range(2, WINDOWS + 1) if (1 + count) * spent <= allowed]
    return _scores(new, default, setup, fitting[-1]) if fitting else scores


def _scores(new: Engine, default: Engine, setup: TrainingSetup, windows: int) -> Scores:
    ours, theirs = (
        quick_scores(engine, setup.held_out, setup.tasks, windows) for engine in (new, default)
    )
    scores = {}
    for task, own in ours.items():
        row = own | {"default": theirs[task]["model"]}
        psnr = {name: figure for name, figure in row.items() if figure is not None}
        if len(psnr) == len(row):
            scores[task] = psnr
    return scores


def verdict(scores: Scores) -> str:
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
        f" Use the default model, or train again with much more footage and a longer {format_option('budget')}."
    )


# PSNR beside holding, with no network and in this process alone: for the end of training.


def quick_scores(
    engine: Engine, shots: Sequence[Shot], tasks: Sequence[str], windows: int
) -> dict[str, dict[str, float | None]]:
    """`[task]["model" or "hold"]`. A task that no shot can hold is left out.

    Each task gets up to `windows` windows, which are the same for every engine.
    """
    subjects, methods = numbered(shots), Methods(engine, [hold])
    scorer, scores = Scorer(["psnr"], None, torch.device("cpu")), {}
    for task in parse_tasks(tasks):
        planned = plan([len(shot) for shot in shots], [task], windows)
        if scored := [scorer.score(methods.run(w, subjects[w.shot])) for w in planned]:
            means = scorer.result(task, scored, methods.note).means
            scores[str(task)] = {method: row["psnr"] for method, row in means.items()}
    return scores
