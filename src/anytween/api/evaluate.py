"""`anytween.evaluate`: check its arguments, run the evaluation, and write its JSON and page."""

import json as jsonlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from anytween.api.input_guard import OpenedInput, check_unchanged
from anytween.api.parse import SizeLike, check_samples, parse_size
from anytween.data.shots import find_clips, list_footage
from anytween.distributed import ProcessGroup
from anytween.engines.loading import name_model, resolve_model
from anytween.errors import OptionError, as_memory_error, format_option
from anytween.evaluation.physical import parse_numbers
from anytween.evaluation.results import Evaluation
from anytween.files import atomic_write, check_not_input, check_writable
from anytween.hub import TORCH_MODULES, require_extra
from anytween.limits import MAX_EVAL_WINDOWS, check_integer
from anytween.options import EngineOptions, ReadOptions
from anytween.progress import Progress, Reporter, pass_progress_errors

PAGE_NAME = "index.html"
EvalSplit = Literal["test", "val"]


@pass_progress_errors
def evaluate(
    footage: Any = (),
    model: str | Path = "default",
    *,
    dataset: str | None = None,
    split: EvalSplit = "test",
    tasks: str | Sequence[str] | None = None,
    metrics: str | Sequence[str] | None = None,
    windows: int | None = None,
    samples: int = 1,
    samplers: str | Sequence[str] | None = None,
    prompts: str | Path | Sequence[str] | None = None,
    pairs: int | None = None,
    size: SizeLike | None = None,
    axes: str | None = None,
    nodata: float | str | None = None,
    variable: str | None = None,
    data_range: str | tuple[float, float] | None = None,
    thresholds: str | float | Sequence[float] | None = None,
    i3d: str | Path | None = None,
    json: str | Path | None = None,
    output: str | Path | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **engine: Any,
) -> Evaluation:
    """Hide frames of some footage, have a model rebuild them, and score it beside baselines.

    With no footage, compare a diffusion model's samplers on loops and bridges of its own videos.
    Both need the `eval` extra. Under torchrun every process must call this; each does a share of
    the work and returns the whole result.

    Args:
        footage: Clips or folders of clips, a folder of image triplets, or a dataset's folder. Or
            an array, a tensor or a DataArray, or a list of those.
        model: A bundled name, a model's folder or a Hugging Face id.
        dataset: Read the footage as this benchmark: kth, smmnist, bair, kitti or cityscapes.
        split: The dataset's split, "test" or "val".
        tasks: Frames shown, a colon, and frames hidden: "5+5:10" is interpolation, "5:10" the
            future, "0+5:10" the past and "5r:10" random completion. With no footage, "loop" and
            "two-bound", or such as "loop:84". The default suits the footage.
        metrics: Such as "psnr,ssim,lpips". The default suits the footage. Like `tasks` and
            `samplers`, this is a list or a string with commas.
        windows: The most windows of footage, or the number of generated videos, for each task.
        samples: How many samples a stochastic model draws for each window of footage.
        samplers: With no footage, the samplers to compare.
        prompts: With no footage, what the videos show: a list, or the path of a file.
        pairs: With no footage, how many pairs of neighbouring frames in each gap the image
            networks see. By default all of them, or 2 on a CPU.
        size: Resize the footage first, as `anytween.open` does, or generate at this size.
        axes: The axes of arrays and stacks, as in `anytween.open`.
        nodata: Their fill value, as in `anytween.open`.
        variable: Which variable of NetCDF or Zarr to score.
        data_range: The lowest and the highest value, which PSNR and SSIM go by. By default, the
            full scale of video, or a clip's own range less its hot pixels.
        thresholds: The values, in the data's unit, at which to add CSI to the metrics.
        i3d: The file or Hugging Face id of FVD's network. Giving it adds FVD to the metrics.
        json: A file to write the result to.
        output: A folder to write index.html to, with the table, curves and animations.
        overwrite: Replace `json` and `output` if they exist.
        progress: Called with a stage's name, the amount done and the total.
        **engine: `quality`, `device` and `seed`, as for a job.

    Returns:
        The scores of each task, method and metric. A metric whose network cannot be downloaded
        is marked as unavailable.

    Raises:
        OptionError: An argument is malformed, or does not go with the others.
        InputError: The footage cannot be read, or has no shot as long as any task.
        ModelError: The model cannot be loaded, or cannot do a task on this footage.
        OutputError: `json` or `output` exists already, or cannot be written.
        OutOfMemoryError: The machine or its GPU has too little memory.
        AnytweenError: The `eval` extra is not installed.

    Example:
        >>> result = anytween.evaluate("radar.tif", tasks="4:6", metrics="psnr,ssim")
        >>> psnr = result.tasks["4:6"].means["model"]["psnr"]
    """
    engine_options = resolve_model(
        name_model(EngineOptions.from_keywords({"model": model, **engine}))
    )
    if engine_options.prompt or engine_options.sampler:
        lists = f"{format_option('prompts')} and {format_option('samplers')}"
        raise OptionError(f"evaluation takes the lists {lists}, not just one")
    paths = list_footage(footage, ReadOptions(axes, nodata, variable))
    levels = [] if thresholds is None else parse_numbers(thresholds, "thresholds")
    fixed_range = None if data_range is None else _parse_range(data_range)
    check_samples(samples)
    for option, count in ("windows", windows), ("pairs", pairs):
        if count is not None:
            check_integer(count, option, 1, MAX_EVAL_WINDOWS)
    if split not in ("test", "val") or (split == "val" and dataset is None):
        dataset_option = format_option("dataset")
        raise OptionError(f"{format_option('split')} chooses test or val of a {dataset_option}")
    if paths and (samplers, prompts, pairs) != (None, None, None):
        first, second, last = map(format_option, ("samplers", "prompts", "pairs"))
        raise OptionError(f"{first}, {second} and {last} take no footage: the model makes it")
    if not paths and (dataset or samples > 1):
        raise OptionError(f"{format_option('dataset')} and {format_option('samples')} need footage")
    if not paths and (levels or fixed_range):
        first, second = map(format_option, ("thresholds", "data_range"))
        raise OptionError(f"{first} and {second} need footage")
    inputs = [Path(prompts)] if isinstance(prompts, str | Path) else paths
    new_size = None if size is None else parse_size(size)
    reporter, opened = Reporter(progress), [OpenedInput(path) for path in inputs]
    with ProcessGroup(reporter.notes) as group, as_memory_error():
        if group.is_main:
            _check_outputs([Path(path) for path in (json, output) if path], inputs, overwrite)
        require_extra("evaluation", "eval", "torchmetrics", "matplotlib", "jinja2", *TORCH_MODULES)
        group.all_gather([])  # so that no process starts on what another has refused
        from anytween.evaluation.report import render_page
        from anytween.evaluation.run import EvalOptions, evaluate_footage

        options = EvalOptions(
            engine_options,
            tasks,
            metrics,
            windows,
            new_size,
            i3d,
            bool(output),
            fixed_range,
            levels,
        )
        if paths:
            evaluation, comparisons = evaluate_footage(
                options, reporter, group, paths, dataset, split, samples
            )
        else:
            from anytween.evaluation.sampler_benchmark import evaluate_samplers

            evaluation, comparisons = evaluate_samplers(
                options, reporter, group, samplers, prompts, pairs
            )
        check_unchanged(opened)
        protected = [*inputs, *(clip for path in paths if not dataset for clip in find_clips(path))]
        if json and group.is_main:
            with atomic_write(Path(json), overwrite, inputs=protected) as file:
                file.write_text(jsonlib.dumps(asdict(evaluation), indent=1) + "\n")
        if output and group.is_main:
            with atomic_write(Path(output), overwrite, [PAGE_NAME], protected) as folder:
                folder.mkdir()
                page = render_page(evaluation, comparisons)
                (folder / PAGE_NAME).write_text(page, "utf-8", "replace")
    return evaluation


def _parse_range(given: object) -> tuple[float, float]:
    numbers = parse_numbers(given, "data_range")
    if len(numbers) != 2 or numbers[0] >= numbers[1]:
        raise OptionError(f"{format_option('data_range')} takes two rising numbers, such as 0,50")
    return numbers[0], numbers[1]


def _check_outputs(outputs: Sequence[Path], inputs: Sequence[Path], overwrite: bool) -> None:
    """Raise before any work is done if the outputs clash with each other or with existing files."""
    if len({output.resolve() for output in outputs}) < len(outputs):
        file, folder = format_option("json"), format_option("output")
        raise OptionError(f"{file} is a file and {folder} a folder; give them two names")
    for output in outputs:
        check_not_input(output, inputs)
        check_writable(output, overwrite, [PAGE_NAME])
