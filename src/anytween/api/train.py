"""The public `train` function: check the arguments, train, write the model, and validate it."""

import glob
import json
import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anytween import files
from anytween.api.input_guard import ResolvedPath
from anytween.api.parse import SizeLike, parse_budget, parse_size
from anytween.data.shots import find_clips, list_footage
from anytween.distributed import Cluster
from anytween.engines import model_files
from anytween.engines.loading import BUNDLED, load_engine
from anytween.errors import ModelError, OutOfMemoryError, OutputError, as_memory_error
from anytween.hub import TORCH_MODULES, require_extra
from anytween.limits import MAX_STRIDE_FRAMES, MAX_TRAINING_STEPS, check_integer
from anytween.options import Device, EngineOptions, ReadOptions
from anytween.progress import Progress, Reporter, pass_progress_errors

if TYPE_CHECKING:
    from anytween.training.inputs import TrainOptions

DEFAULT_BUDGET = "20m"
RECORD_FILE = "training.json"  # in the model's folder: how it was made, for people to read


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
        verdict: Where the model beats the default one beyond the noise, in a sentence or two.
        notes: Sentences for the user, such as which files were skipped. If there is a `progress`
            callback, it gets those about the footage instead, before training starts.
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
    budget: str | None = None,
    steps: int | None = None,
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
    same call resumes from there; only `budget`, `steps` and `device` may change. Under torchrun or
    srun, every process makes the same call. Needs the "train" extra.

    Args:
        footage: A clip, a folder of clips, an array or a DataArray, or a list of those. "sparks"
            is a generated scene.
        output: The model's folder, which appears once training has finished.
        engine: "motion", "npvp" or "diffusion". By default it is the engine of `start`; or else
            "npvp" with `dataset`, `preset`, `task` or `ablation`, "diffusion" for "sparks", and
            otherwise "motion".
        budget: The time to spend on training steps, such as "20m" or "2h". It is 20 minutes
            unless `steps` is given. Reading the footage and the closing trial come on top.
        steps: The optimiser steps to take. With a `budget` too, the run ends with the first.
        start: A model to fine-tune: a bundled name, a folder or a Hugging Face id.
        dataset: The benchmark that `footage` holds: "kth", "smmnist", "bair", "kitti" or
            "cityscapes".
        size: Resize the footage first, as in `anytween.open`. Not for the motion engine.
        axes: The axes of arrays and stacks, as in `anytween.open`.
        nodata: Their fill value, as in `anytween.open`.
        variable: Which variable of NetCDF or Zarr to learn.
        stride: Learn from every Nth frame.
        preset: NPVP's size and hyperparameters: "guided", the default; "radar", which is that with
            rain's own augmentation; "small"; or a dataset's name for the paper's.
        task: The only task for NPVP to learn, such as "5+5:5" or "5:10". By default it learns
            every layout of context frames.
        ablation: A row of the NPVP paper's Table 9: "1", "2", "3", "4" or "npvp-d".
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        seed: Seeds the initial weights, the held-out part and the batches.
        overwrite: Replace a model that is already at `output`.
        progress: Called as `progress(stage, done, total)`, counting seconds or `steps`. With a
            total of -1, `stage` is a sentence to show at once.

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
    if steps is not None:
        check_integer(steps, "steps", 1, MAX_TRAINING_STEPS)
    seconds = parse_budget(DEFAULT_BUDGET if budget is None else budget)
    if steps and budget is None:
        seconds = math.inf
    check_integer(stride, "stride", 1, MAX_STRIDE_FRAMES)
    parsed_size = None if size is None else parse_size(size)
    require_extra("training", "train", "lightning", "tensorboard", "onnx", *TORCH_MODULES)
    from anytween.engines.devices import choose_device
    from anytween.training.inputs import TrainOptions
    from anytween.training.run_dir import finish_run, lock_run_dir, read_stopped_config
    from anytween.training.setup import set_up_training
    from anytween.training.trainer import TrainingModule, fit
    from anytween.training.validate import compare_models, format_verdict, list_psnr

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
        total = steps or int(seconds)
        reporter.progress(f"Training ({stage})", int(min(1, module.spent) * total), total)

    def warn(sentence: str) -> None:
        """Say what is wrong with the footage now, while there is time to stop the run."""
        if is_main:
            reporter.warn(sentence)

    networks = (glob.escape(path.name) for path in model_files.list_network_files(folder))
    ours = model_files.CONFIG_FILE, model_files.WEIGHTS_FILE, RECORD_FILE, *networks
    files.check_writable(folder, overwrite, ours)  # on all ranks, so none is left waiting
    is_main, model = Cluster.from_environment().rank == 0, ResolvedPath(folder)
    with lock_run_dir(run_dir) if is_main else nullcontext():
        setup = set_up_training(replace(options, stopped=read_stopped_config(run_dir)), cache(warn))
        sources = _list_sources(paths, dataset, start)
        if is_main:  # its checkpoint and its pictures show the footage too
            files.restrict_access(run_dir, files.find_read_access(sources))
        module = TrainingModule(setup.recipe, seconds, seed, on_step, steps or math.inf)
        fit(module, run_dir, options.list_resume_options(), torch_device, warn)
        if not is_main:
            return Trained(model.display_path, run_dir, module.steps, module.elapsed, {}, "", [])
        record = _make_record(options, module.steps, module.elapsed)
        with files.atomic_write(model.display_path, overwrite, ours, sources) as temporary:
            temporary.mkdir()
            config, weights = setup.recipe.get_config(), setup.recipe.network.state_dict()
            model_files.write_model(temporary, config, weights, setup.recipe.export_networks())
            _write_record(temporary / RECORD_FILE, record)
        finish_run(run_dir)
    try:
        with as_memory_error():
            new = load_engine(replace(engine_options, model=model.display_path), Reporter())
            default = load_engine(engine_options, Reporter())
            trials = compare_models(new, default, setup, min(seconds, module.elapsed))
        scores, verdict = list_psnr(trials), format_verdict(trials)
    except (ModelError, OutOfMemoryError) as error:  # the model is whole all the same
        scores, verdict = {}, f"It could not be tried on the held-out footage: {error}."
    notes, path = list(reporter.notes), model.display_path
    with files.atomic_write(path / RECORD_FILE, True, ours, sources) as temporary:
        _write_record(temporary, record | {"held_out_psnr": scores, "verdict": verdict})
    return Trained(path, run_dir, module.steps, module.elapsed, scores, verdict, notes)


def _make_record(options: "TrainOptions", steps: int, seconds: float) -> dict[str, Any]:
    """Describe a run. Files go by name alone, so a model that is shared shows nobody's folders."""
    clips = [
        clip
        for path in options.footage
        for clip in ([path] if options.dataset else find_clips(path))
    ]
    record = {
        "footage": [clip.resolve().name for clip in clips],
        "start": options.start and Path(options.start).resolve().name,
    }
    for keyword in "dataset", "size", "stride", "preset", "task", "ablation", "seed":
        record[keyword] = getattr(options, keyword)
    given = {keyword: value for keyword, value in record.items() if value is not None}
    return given | {"steps": steps, "seconds": round(seconds, 1)}


def _write_record(path: Path, record: dict[str, Any]) -> None:
    path.write_text(json.dumps(record, indent=2, default=str) + "\n", encoding="utf-8")


def _list_sources(
    footage: Sequence[Path], dataset: str | None, start: str | Path | None
) -> list[Path]:
    """List the absolute paths that a model learns from, whose read permissions it inherits."""
    clips = [] if dataset else [clip for path in footage for clip in find_clips(path)]
    base = [Path(start)] if start and start not in BUNDLED else []
    return [path.absolute() for path in (*footage, *clips, *base)]
