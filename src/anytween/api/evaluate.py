"""Scoring a model on footage, on a benchmark dataset or on its own videos."""

import json as jsonlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from anytween.api.inputs import OpenedInput, check_unchanged
from anytween.api.parse import GivenSize, as_paths, check_samples, parse_size
from anytween.data.shots import clips_in
from anytween.distributed import ProcessGroup
from anytween.engines.loading import resolve_model
from anytween.errors import OptionError, as_memory_error, format_option
from anytween.evaluation.results import Evaluation
from anytween.files import atomic_write, check_free, refuse_input
from anytween.hub import require_extra
from anytween.limits import MAX_EVAL_WINDOWS, check_integer
from anytween.options import EngineOptions
from anytween.progress import Progress, Reporter, pass_progress_errors

PAGE = "index.html"
HeldOut = Literal["test", "val"]


@pass_progress_errors
def evaluate(
    footage: str | Path | Sequence[str | Path] = (),
    model: str | Path = "default",
    *,
    dataset: str | None = None,
    split: HeldOut = "test",
    tasks: str | Sequence[str] | None = None,
    metrics: str | Sequence[str] | None = None,
    windows: int | None = None,
    samples: int = 1,
    samplers: str | Sequence[str] | None = None,
    prompts: str | Path | Sequence[str] | None = None,
    pairs: int | None = None,
    size: GivenSize | None = None,
    i3d: str | Path | None = None,
    json: str | Path | None = None,
    output: str | Path | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **engine: Any,
) -> Evaluation:
    """Hide frames of clips, or of folders of clips, rebuild them, and score the result.

    With no footage, a diffusion model's `samplers` are compared on loops and bridges of its own
    videos, made from `prompts`: a file or a list.

    `tasks`, `metrics` and `windows` (for each task) default to what suits the footage. The result
    is also written to the file `json`, and as a page into the folder `output`, if they are given.
    Under torchrun every process must call this, and each does a share and returns the whole.
    """
    options = resolve_model(EngineOptions.from_keywords({"model": model, **engine}))
    if options.prompt or options.sampler:
        raise OptionError("evaluation takes the lists `prompts` and `samplers`, not just one")
    paths = as_paths(footage)
    check_samples(samples)
    for option, count in ("windows", windows), ("pairs", pairs):
        if count is not None:
            check_integer(count, option, 1, MAX_EVAL_WINDOWS)
    if split not in ("test", "val") or (split == "val" and dataset is None):
        raise OptionError(
            f"{format_option('split')} chooses test or val of a {format_option('dataset')}"
        )
    if paths and (samplers, prompts, pairs) != (None, None, None):
        raise OptionError(
            f"{format_option('samplers')}, {format_option('prompts')} and {format_option('pairs')} take no footage: the model makes it"
        )
    if not paths and (dataset or samples > 1):
        raise OptionError(f"{format_option('dataset')} and {format_option('samples')} need footage")
    inputs = [Path(prompts)] if isinstance(prompts, str | Path) else paths
    shape = None if size is None else parse_size(size)
    reporter, opened = Reporter(progress), [OpenedInput.of(path) for path in inputs]
    with ProcessGroup(reporter.notes) as team, as_memory_error():
        if team.is_main:
            _check_outputs([Path(path) for path in (json, output) if path], inputs, overwrite)
        require_extra("evaluation", "eval", "torchmetrics", "matplotlib", "jinja2")
        team.all_gather([])  # so that no process starts on what another has refused
        from anytween.evaluation.report import render
        from anytween.evaluation.run import EvalOptions, evaluate_footage, evaluate_samplers

        terms = EvalOptions(options, tasks, metrics, windows, shape, i3d, bool(output))
        if paths:
            evaluation, comparisons = evaluate_footage(
                terms, reporter, team, paths, dataset, split, samples
            )
        else:
            evaluation, comparisons = evaluate_samplers(
                terms, reporter, team, samplers, prompts, pairs
            )
        check_unchanged(opened)
        scored = [*inputs, *(clip for path in paths if not dataset for clip in clips_in(path))]
        if json and team.is_main:
            with atomic_write(Path(json), overwrite, inputs=scored) as file:
                file.write_text(jsonlib.dumps(asdict(evaluation), indent=1) + "\n")
        if output and team.is_main:
            with atomic_write(Path(output), overwrite, [PAGE], scored) as folder:
                folder.mkdir()
                (folder / PAGE).write_text(render(evaluation, comparisons), "utf-8", "replace")
    return evaluation


def _check_outputs(outputs: Sequence[Path], inputs: Sequence[Path], overwrite: bool) -> None:
    if len({output.resolve() for output in outputs}) < len(outputs):
        raise OptionError(
            f"{format_option('json')} is a file and {format_option('output')} a folder; give them two names"
        )
    for output in outputs:
        refuse_input(output, inputs)
        check_free(output, overwrite, [PAGE])
