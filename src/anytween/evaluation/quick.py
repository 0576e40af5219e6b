"""PSNR and SSIM beside holding, with no network and no report: for the end of training."""

from collections import defaultdict
from collections.abc import Sequence

import torch

from anytween.data.shot import Shot
from anytween.engines.contract import Engine
from anytween.evaluation.baselines import hold
from anytween.evaluation.pixels import psnr, ssim
from anytween.evaluation.results import Means
from anytween.evaluation.scoring import score
from anytween.evaluation.subjects import numbered
from anytween.evaluation.summary import summarise
from anytween.evaluation.tasks import parse_tasks
from anytween.evaluation.trials import Contest
from anytween.evaluation.windows import plan


def quick_scores(
    engine: Engine, shots: Sequence[Shot], tasks: str | Sequence[str], windows: int, seed: int = 0
) -> dict[str, Means]:
    """`[task]["model" or "hold"]["psnr" or "ssim"]`. A task that no shot can hold is left out.

    Each task gets up to `windows` windows, which are the same for every engine.
    """
    subjects, contest = numbered(shots), Contest(engine, [hold], seed=seed)
    scored = defaultdict(list)
    for window in plan([len(shot) for shot in shots], asked := parse_tasks(tasks), windows):
        trial = contest.run(window, subjects[window.shot])
        scored[window.task].append(score(trial, {"psnr": psnr, "ssim": ssim}, torch.device("cpu")))
    return {str(task): summarise(task, scored[task]).means for task in asked if task in scored}
