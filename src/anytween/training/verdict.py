"""Whether a new model is better than the default one, on footage that it has not seen."""

from statistics import fmean
from time import monotonic

from anytween.engines.contract import Engine
from anytween.evaluation.quick import quick_scores
from anytween.training.setups.contract import Setup

WINDOWS = 8  # for each task
SHARE, LEAST = 0.1, 30  # of the budget, and seconds: the larger is what the trial may take
Scores = dict[str, dict[str, float]]


def compare(new: Engine, default: Engine, setup: Setup, budget: float) -> Scores:
    """One window of each task shows how many there is time for."""
    started = monotonic()
    scores = _scores(new, default, setup, 1)
    spent, allowed = monotonic() - started, max(LEAST, SHARE * budget)
    fitting = [count for count in range(2, WINDOWS + 1) if (1 + count) * spent <= allowed]
    return _scores(new, default, setup, fitting[-1]) if fitting else scores


def _scores(new: Engine, default: Engine, setup: Setup, windows: int) -> Scores:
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
        " Use the default model, or train again with much more footage and a longer --budget."
    )
