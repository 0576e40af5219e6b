"""Training a model on the user's footage, or on a benchmark dataset."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from anytween.api.run import Run
from anytween.api.values import GivenSize, as_paths, check_seed, parse_budget, parse_size
from anytween.cluster import Cluster
from anytween.errors import ModelError, OutOfMemoryError, OutputError, memory_errors
from anytween.extras import require
from anytween.files import refuse_input, replacing
from anytween.limits import LONGEST_STRIDE, check_whole
from anytween.timeline import Progress


@dataclass(frozen=True)
class Trained:
    path: Path  # the model
    workshop: Path  # the TensorBoard curves and pictures
    steps: int
    seconds: float
    # PSNR on held-out footage, by task, of the "model", the "default" one and "hold".
    scores: dict[str, dict[str, float]]
    verdict: str  # whether it beats the default model; empty on all but the first of many processes
    notes: list[str]


@memory_errors()
def train(
    footage: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    engine: str | None = None,
    budget: str = "20m",
    start: str | Path | None = None,
    dataset: str | None = None,
    size: GivenSize | None = None,
    stride: int = 1,
    preset: str | None = None,
    task: str | None = None,
    ablation: str | None = None,
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Trained:
    """Train on clips, or folders of clips, for `budget`, and write the model's folder `output`.

    `start` is a model to fine-tune, as in `--from`. Curves and a checkpoint go to `output` +
    "-training"; a stopped run goes on from there. `progress` counts seconds.
    """
    check_seed(seed)
    seconds = parse_budget(budget)
    check_whole(stride, "--stride", 1, LONGEST_STRIDE)
    shape = None if size is None else parse_size(size)
    require("training", "train", "lightning", "tensorboard")
    from anytween.engines.folder import CONFIG, WEIGHTS, write_model  # these import torch
    from anytween.engines.models import choose_device, load_engine
    from anytween.training.loop import Learner, fit
    from anytween.training.setups import setup_for
    from anytween.training.setups.contract import Options
    from anytween.training.verdict import compare, verdict
    from anytween.training.workshop import finish

    run, folder, where = Run(progress), Path(output), choose_device(device)
    workshop = Path(f"{folder.resolve()}-training")
    paths = as_paths(footage)
    refuse_input(folder, paths)
    if folder.is_file():
        raise OutputError(f"{folder} is a file, and a model is a folder; choose another name")
    options = Options(
        paths, engine, start, dataset, shape, stride, preset, task, ablation, seconds, seed
    )

    def report(stage: str, elapsed: float) -> None:
        run.progress(f"Training ({stage})", int(min(elapsed, seconds)), int(seconds))

    chief = Cluster.current().rank == 0
    with replacing(folder, overwrite, (CONFIG, WEIGHTS)) if chief else nullcontext() as temporary:
        setup = setup_for(options, run.note)
        learner = Learner(setup.recipe, seconds, seed, report)
        fit(learner, workshop, options.lasting(), where, run.warn if chief else run.note)
        if temporary:
            temporary.mkdir()
            write_model(temporary, setup.recipe.config(), setup.recipe.network.state_dict())
    if not chief:
        return Trained(folder, workshop, learner.steps, learner.elapsed, {}, "", [])
    finish(workshop)
    try:
        with memory_errors():
            new, default = (load_engine(model, device) for model in (folder, "default"))
            scores = compare(new, default, setup, seconds)
        said = verdict(scores)
    except (ModelError, OutOfMemoryError) as error:  # the model is whole all the same
        scores, said = {}, f"It could not be tried on the held-out footage: {error}."
    return Trained(folder, workshop, learner.steps, learner.elapsed, scores, said, list(run.notes))
