"""Training a model on the user's footage, or on a benchmark dataset."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from anytween.api.inputs import ResolvedPath
from anytween.api.parse import GivenSize, as_paths, parse_budget, parse_size
from anytween.data.shots import clips_in
from anytween.distributed import Cluster
from anytween.engines.loading import BUNDLED
from anytween.errors import ModelError, OutOfMemoryError, OutputError, as_memory_error
from anytween.files import atomic_write, check_free, find_audience, refuse_input, restrict
from anytween.hub import require_extra
from anytween.limits import MAX_STRIDE_FRAMES, check_integer
from anytween.options import Device, EngineOptions
from anytween.progress import Progress, Reporter, pass_progress_errors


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
@as_memory_error()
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
    engine_options = EngineOptions(device=device, seed=seed)
    seconds = parse_budget(budget)
    check_integer(stride, "stride", 1, MAX_STRIDE_FRAMES)
    shape = None if size is None else parse_size(size)
    require_extra("training", "train", "lightning", "tensorboard")
    from anytween.engines.devices import choose_device
    from anytween.engines.loading import load_engine
    from anytween.engines.model_files import CONFIG, WEIGHTS, write_model
    from anytween.training.run_dir import finish, lock_run_dir
    from anytween.training.setup import TrainOptions, setup_for
    from anytween.training.trainer import TrainingModule, fit
    from anytween.training.validate import compare, verdict

    reporter, folder = Reporter(progress), Path(output)
    where = choose_device(device, reporter.warn)
    workshop = Path(f"{folder.resolve()}-training")
    paths = as_paths(footage)
    refuse_input(folder, paths)
    if folder.is_file():
        raise OutputError(f"{folder} is a file, and a model is a folder; choose another name")
    options = TrainOptions(
        paths, engine, start, dataset, shape, stride, preset, task, ablation, seconds, seed
    )

    def report(stage: str, elapsed: float) -> None:
        reporter.progress(f"Training ({stage})", int(min(elapsed, seconds)), int(seconds))

    # Every process checks, so that none waits for one that has been refused.
    check_free(folder, overwrite, (CONFIG, WEIGHTS))
    chief, model = Cluster.current().rank == 0, ResolvedPath.of(folder)
    with lock_run_dir(workshop) if chief else nullcontext():
        setup = setup_for(options, reporter.note)
        learned_from = _list_learned_from(paths, dataset, start)
        if chief:  # its checkpoint and its pictures show the footage too
            restrict(workshop, find_audience(learned_from))
        learner = TrainingModule(setup.recipe, seconds, seed, report)
        fit(learner, workshop, options.lasting(), where, reporter.warn if chief else reporter.note)
        if not chief:
            return Trained(model.name, workshop, learner.steps, learner.elapsed, {}, "", [])
        with atomic_write(model.name, overwrite, (CONFIG, WEIGHTS), learned_from) as temporary:
            temporary.mkdir()
            write_model(temporary, setup.recipe.config(), setup.recipe.network.state_dict())
        finish(workshop)
    try:
        with as_memory_error():
            new = load_engine(replace(engine_options, model=model.name), Reporter())
            default = load_engine(engine_options, Reporter())
            scores = compare(new, default, setup, seconds)
        said = verdict(scores)
    except (ModelError, OutOfMemoryError) as error:  # the model is whole all the same
        scores, said = {}, f"It could not be tried on the held-out footage: {error}."
    notes = list(reporter.notes)
    return Trained(model.name, workshop, learner.steps, learner.elapsed, scores, said, notes)


def _list_learned_from(
    footage: Sequence[Path], dataset: str | None, start: str | Path | None
) -> list[Path]:
    """The files and folders that a model must be no more readable than, as absolute paths."""
    clips = [] if dataset else [clip for path in footage for clip in clips_in(path)]
    tuned = [Path(start)] if start and start not in BUNDLED else []
    return [path.absolute() for path in (*footage, *clips, *tuned)]
