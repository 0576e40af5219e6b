"""Training a model on the user's footage."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from anytween.api.run import Run
from anytween.api.values import check_seed, parse_seconds
from anytween.data.footage import load_runs
from anytween.data.takes import draw_take
from anytween.errors import AnytweenError, OptionError, OutputError
from anytween.files import refuse_input, replacing
from anytween.timeline import Progress


@dataclass(frozen=True)
class Trained:
    path: Path  # the model
    workshop: Path  # the TensorBoard curves
    steps: int
    seconds: float
    notes: list[str]


def train(
    footage: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    engine: str = "motion",
    budget: str = "20m",
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Trained:
    """Train on clips, or folders of clips, for `budget`, and write the model's folder `output`.

    Curves and a checkpoint go to `output` + "-training"; a stopped run goes on from there.
    `progress` counts seconds.
    """
    if engine != "motion":
        raise OptionError(f"unknown engine {engine!r}; this release trains: motion")
    check_seed(seed)
    seconds = parse_seconds(budget, "--budget")
    if not (find_spec("lightning") and find_spec("tensorboard")):
        raise AnytweenError(
            'training needs an extra: in the project\'s folder, pip install ".[train]"'
        )
    import torch

    from anytween.engines.folder import CONFIG, WEIGHTS, write_model
    from anytween.engines.models import choose_device
    from anytween.engines.motion.recipe import MotionRecipe
    from anytween.training.loop import CHECKPOINT, Learner, fit

    run, folder, where = Run(progress), Path(output), choose_device(device)
    workshop = Path(f"{folder.resolve()}-training")
    paths = [Path(footage)] if isinstance(footage, str | Path) else [Path(p) for p in footage]
    refuse_input(folder, paths)
    if folder.is_file():
        raise OutputError(f"{folder} is a file, and a model is a folder; choose another name")

    def report(elapsed: float) -> None:
        run.progress("Training", int(min(elapsed, seconds)), int(seconds))

    chief = os.environ.get("RANK", "0") == "0"  # set by torchrun
    with replacing(folder, overwrite, (CONFIG, WEIGHTS)) if chief else nullcontext() as temporary:
        runs = load_runs(paths, np.random.default_rng(seed), run.note)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            recipe = MotionRecipe()
        learner = Learner(recipe, partial(draw_take, runs), seconds, seed, report)
        fit(learner, workshop, where, run.note)
        if temporary:
            temporary.mkdir()
            write_model(temporary, recipe.config(), recipe.network.state_dict())
    if chief:
        (workshop / CHECKPOINT).unlink()
    return Trained(folder, workshop, learner.steps, learner.elapsed, list(run.notes))
