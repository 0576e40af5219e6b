"""The public `train` function: check the arguments, train, write the model, and validate it."""

import glob
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from anytween import files
from anytween.api.input_guard import ResolvedPath
from anytween.api.parse import SizeLike, parse_budget, parse_size
from anytween.data.shots import find_clips, list_footage
from anytween.distributed import Cluster
from anytween.engines import model_files
from anytween.engines.loading import BUNDLED, load_engine
from anytween.errors import ModelError, OutOfMemoryError, OutputError, as_memory_error
from anytween.hub import TORCH_MODULES, require_extra
from anytween.limits import MAX_STRIDE_FRAMES, check_integer
from anytween.options import Device, EngineOptions, ReadOptions
from anytween.progress import Progress, Reporter, pass_progress_errors


@dataclass(frozen=True)
class Trained:
    """What `train` wrote, and how well the model does.

    When several processes train together, `scores`, `verdict` and `notes` are empty on all but
    the first.

    Attributes:
        path: The model's folder, which any job takes as its `model`.
        workshop: The run directory, which holds the TensorBoard curves and pictures.
        steps: The optimiser steps taken, including those before a resume.
        seconds: The time spent on those steps.
        scores: PSNR in dB on held-out footage, as `scores[task][method]`. The methods are "model"
            (the new one), "default" and "hold" (a held frame). Empty if it could not be measured.
        verdict: A sentence that says whether the model beats the default one.
        notes: Sentences for the user, such as which files were skipped.
    """

    path: Path
    workshop: Path
    steps: int
    seconds: float
    scores: dict[str, dict[str, float]]
    verdict: str
    notes: list[str]


@pass_progress_errors
@as_memory_error()
def train(
    footage: Any,
    output: str | Path,
    *,
    engine: str | None = None,
    budget: str = "20m",
    start: str | Path | None = None,
    dataset: str | None = None,
    size: SizeLike | None = None,
    axes: str | None = None,
    nodata: float | str | None = None,
    variable: str | None = None,
    stride: int = 1,
    preset: str | None = None,
    task: str | None = None,
    ablation: str | None = None,
    device: Device = "auto",
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Trained:
    """Train a model on footage, and compare it with the default model on a held-out part.

    A checkpoint and TensorBoard logs go to the folder `output` + "-training". After a stop, the
    same call resumes from there; only `budget` and `device` may change. Under torchrun or srun,
    every process makes the same call. Needs the "train" extra.

    Args:
        footage: A clip, a folder of clips, an array or a DataArray, or a list of those. "sparks"
            is a generated scene.
        output: The model's folder, which appears once training has finished.
        engine: "motion", "npvp" or "diffusion". By default it is the engine of `start`; or else
            "npvp" with `dataset`, `preset`, `task` or `ablation`, "diffusion" for "sparks", and
            otherwise "motion".
        budget: The time to spend on training steps, such as "20m" or "2h". Reading the footage and
            the closing comparison come on top.
        start: A model to fine-tune: a bundled name, a folder or a Hugging Face id.
        dataset: The benchmark that `footage` holds: "kth", "smmnist", "bair", "kitti" or
            "cityscapes".
        size: Resize the footage first, as in `anytween.open`. Not for the motion engine.
        axes: The axes of arrays and stacks, as in `anytween.open`.
        nodata: Their fill value, as in `anytween.open`.
        variable: Which variable of NetCDF or Zarr to learn.
        stride: Learn from every Nth frame.
        preset: NPVP's size and hyperparameters: "small", or a dataset's name for the paper's.
        task: The only task for NPVP to learn, such as "5+5:5" or "5:10". By default it learns
            every layout of context frames.
        ablation: A row of the NPVP paper's Table 9: "1", "2", "3", "4" or "npvp-d".
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        seed: Seeds the initial weights, the held-out part and the batches.
        overwrite: Replace a model that is already at `output`.
        progress: Called as `progress(stage, done, total)`, counting seconds. With a total of -1,
            `stage` is a sentence to show at once.

    Returns:
        The model's path, its scores and the verdict.

    Raises:
        OptionError: An option is malformed, does not suit the engine, or differs from the stopped
            run's.
        InputError: The footage cannot be read, or is too short or too small to learn from.
        OutputError: `output` exists or cannot be written, or another run is training there.
        ModelError: `start` or the checkpoint cannot be loaded, or does not suit the footage.
        OutOfMemoryError: The machine or its GPU has too little memory.
        AnytweenError: The `train` extra is not installed.

    Example:
        >>> trained = anytween.train("radar.tif", "radar-model", engine="npvp", budget="20m")
        >>> print(trained.verdict)
        >>> anytween.open("radar.tif").extend(after="6f", model=trained.path).save()
    """
    engine_options = EngineOptions(device=device, seed=seed)
    seconds = parse_budget(budget)
    check_integer(stride, "stride", 1, MAX_STRIDE_FRAMES)
    parsed_size = None if size is None else parse_size(size)
    require_extra("training", "train", "lightning", "tensorboard", "onnx", *TORCH_MODULES)
    from anytween.engines.devices import choose_device
    from anytween.training.run_dir import finish_run, lock_run_dir
    from anytween.training.setup import TrainOptions, set_up_training
    from anytween.training.trainer import TrainingModule, fit
    from anytween.training.validate import compare_models, format_verdict

    reporter, folder = Reporter(progress), Path(output)
    torch_device = choose_device(device, reporter.warn)
    run_dir = Path(f"{folder.resolve()}-training")
    paths = list_footage(footage, ReadOptions(axes, nodata, variable))
    files.check_not_input(folder, paths)
    if folder.is_file():
        raise OutputError(f"{folder} is a file, and a model is a folder; choose another name")
    options = TrainOptions(
        paths, engine, start, dataset, parsed_size, stride, preset, task, ablation, seconds, seed
    )

    def on_step(stage: str, elapsed: float) -> None:
        reporter.progress(f"Training ({stage})", int(min(elapsed, seconds)), int(seconds))

    networks = (glob.escape(path.name) for path in model_files.list_network_files(folder))
    ours = model_files.CONFIG_FILE, model_files.WEIGHTS_FILE, *networks
    files.check_writable(folder, overwrite, ours)  # on all ranks, so none is left waiting
    is_main, model = Cluster.from_environment().rank == 0, ResolvedPath(folder)
    with lock_run_dir(run_dir) if is_main else nullcontext():
        setup = set_up_training(options, reporter.note)
        sources = _list_sources(paths, dataset, start)
        if is_main:  # its checkpoint and its pictures show the footage too
            files.restrict_access(run_dir, files.find_read_access(sources))
        module = TrainingModule(setup.recipe, seconds, seed, on_step)
        note = reporter.warn if is_main else reporter.note
        fit(module, run_dir, options.list_resume_options(), torch_device, note)
        if not is_main:
            return Trained(model.display_path, run_dir, module.steps, module.elapsed, {}, "", [])
        with files.atomic_write(model.display_path, overwrite, ours, sources) as temporary:
            temporary.mkdir()
            config, weights = setup.recipe.get_config(), setup.recipe.network.state_dict()
            model_files.write_model(temporary, config, weights, setup.recipe.export_networks())
        finish_run(run_dir)
    try:
        with as_memory_error():
            new = load_engine(replace(engine_options, model=model.display_path), Reporter())
            default = load_engine(engine_options, Reporter())
            scores = compare_models(new, default, setup, seconds)
        verdict = format_verdict(scores)
    except (ModelError, OutOfMemoryError) as error:  # the model is whole all the same
        scores, verdict = {}, f"It could not be tried on the held-out footage: {error}."
    notes, path = list(reporter.notes), model.display_path
    return Trained(path, run_dir, module.steps, module.elapsed, scores, verdict, notes)


def _list_sources(
    footage: Sequence[Path], dataset: str | None, start: str | Path | None
) -> list[Path]:
    """List the absolute paths that a model learns from, whose read permissions it inherits."""
    clips = [] if dataset else [clip for path in footage for clip in find_clips(path)]
    base = [Path(start)] if start and start not in BUNDLED else []
    return [path.absolute() for path in (*footage, *clips, *base)]
