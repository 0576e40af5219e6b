"""PSNR beside holding, with no network and in this process alone: for the end of training."""

from collections.abc import Sequence

import torch

from anytween.data.shot import Shot
from anytween.engines.contract import Engine
from anytween.evaluation.baselines import hold
from anytween.evaluation.scoring import Scorer
from anytween.evaluation.subjects import numbered
from anytween.evaluation.tasks import parse_tasks
from anytween.evaluation.trials import Methods
from anytween.evaluation.windows import plan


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
