"""Training a model on the user's footage, or on a benchmark dataset."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from anytween.api.callbacks import pass_progress_errors
from anytween.api.inputs import Anchor
from anytween.api.run import Device, Run
from anytween.api.values import GivenSize, as_paths, check_seed, parse_budget, parse_size
from anytween.cluster import Cluster
from anytween.data.footage import clips_in
from anytween.engines.bundled import BUNDLED
from anytween.errors import ModelError, OutOfMemoryError, OutputError, memory_errors
from anytween.extras import require
from anytween.files import check_free, find_audience, refuse_input, replacing
from anytween.limits import LONGEST_STRIDE, check_whole
from anytween.permissions import restrict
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


@pass_progress_errors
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
    device: Device = "auto",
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
    from anytween.training.workshop import finish, occupied

    run, folder = Run(progress), Path(output)
    where = choose_device(device, run.warn)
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

    # Every process checks, so that none waits for one that has been refused.
    check_free(folder, overwrite, (CONFIG, WEIGHTS))
    chief, model = Cluster.current().rank == 0, Anchor.of(folder)
    with occupied(workshop) if chief else nullcontext():
        setup = setup_for(options, run.note)
        learned_from = _list_learned_from(paths, dataset, start)
        if chief:  # its checkpoint and its pictures show the footage too
            restrict(workshop, find_audience(learned_from))
        learner = Learner(setup.recipe, seconds, seed, report)
        fit(learner, workshop, options.lasting(), where, run.warn if chief else run.note)
        if not chief:
            return Trained(model.name, workshop, learner.steps, learner.elapsed, {}, "", [])
        with replacing(model.name, overwrite, (CONFIG, WEIGHTS), learned_from) as temporary:
            temporary.mkdir()
            write_model(temporary, setup.recipe.config(), setup.recipe.network.state_dict())
        finish(workshop)
    try:
        with memory_errors():
            new, default = (load_engine(name, device) for name in (model.name, "default"))
            scores = compare(new, default, setup, seconds)
        said = verdict(scores)
    except (ModelError, OutOfMemoryError) as error:  # the model is whole all the same
        scores, said = {}, f"It could not be tried on the held-out footage: {error}."
    notes = list(run.notes)
    return Trained(model.name, workshop, learner.steps, learner.elapsed, scores, said, notes)


def _list_learned_from(
    footage: Sequence[Path], dataset: str | None, start: str | Path | None
) -> list[Path]:
    """The files and folders that a model must be no more readable than, as absolute paths."""
    clips = [] if dataset else [clip for path in footage for clip in clips_in(path)]
    tuned = [Path(start)] if start and start not in BUNDLED else []
    return [path.absolute() for path in (*footage, *clips, *tuned)]
