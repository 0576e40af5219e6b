"""Scoring a model on footage, on a benchmark dataset or on its own videos."""

import json as jsonlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Literal

from anytween.api.callbacks import pass_progress_errors
from anytween.api.inputs import Input, check_unchanged
from anytween.api.run import Device, Run
from anytween.api.values import GivenSize, as_paths, check_samples, parse_size
from anytween.cluster import Team
from anytween.data.footage import clips_in
from anytween.engines.contract import Quality
from anytween.errors import OptionError, memory_errors
from anytween.evaluation.results import Evaluation
from anytween.extras import require
from anytween.files import check_free, refuse_input, replacing
from anytween.limits import MOST_WINDOWS, check_whole
from anytween.timeline import Progress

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
    quality: Quality = "balanced",
    device: Device = "auto",
    seed: int = 0,
    progress: Progress | None = None,
) -> Evaluation:
    """Hide frames of clips, or of folders of clips, rebuild them, and score the result.

    With no footage, a diffusion model's `samplers` are compared on loops and bridges of its own
    videos, made from `prompts`: a file or a list.

    `tasks`, `metrics` and `windows` (for each task) default to what suits the footage. The result
    is also written to the file `json`, and as a page into the folder `output`, if they are given.
    Under torchrun every process must call this, and each does a share and returns the whole.
    """
    paths = as_paths(footage)
    check_samples(samples)
    for option, count in ("--windows", windows), ("--pairs", pairs):
        if count is not None:
            check_whole(count, option, 1, MOST_WINDOWS)
    if split not in ("test", "val") or (split == "val" and dataset is None):
        raise OptionError("--split chooses test or val of a --dataset")
    if paths and (samplers, prompts, pairs) != (None, None, None):
        raise OptionError("--samplers, --prompts and --pairs take no footage: the model makes it")
    if not paths and (dataset or samples > 1):
        raise OptionError("--dataset and --samples need footage")
    inputs = [Path(prompts)] if isinstance(prompts, str | Path) else paths
    shape = None if size is None else parse_size(size)
    run, opened = Run(progress), [Input.of(path) for path in inputs]
    with Team(run.notes) as team, memory_errors():
        if team.first:
            _check_outputs([Path(path) for path in (json, output) if path], inputs, overwrite)
        require("evaluation", "eval", "torchmetrics", "matplotlib", "jinja2")
        team.pooled([])  # so that no process starts on what another has refused
        from anytween.api.examining import Terms, on_footage, on_own_videos  # these import torch
        from anytween.evaluation.report.page import render

        terms = Terms(
            model, tasks, metrics, windows, shape, i3d, bool(output), device, seed, quality
        )
        if paths:
            evaluation, comparisons = on_footage(terms, run, team, paths, dataset, split, samples)
        else:
            evaluation, comparisons = on_own_videos(terms, run, team, samplers, prompts, pairs)
        check_unchanged(opened)
        scored = [*inputs, *(clip for path in paths if not dataset for clip in clips_in(path))]
        if json and team.first:
            with replacing(Path(json), overwrite, inputs=scored) as file:
                file.write_text(jsonlib.dumps(asdict(evaluation), indent=1) + "\n")
        if output and team.first:
            with replacing(Path(output), overwrite, [PAGE], scored) as folder:
                folder.mkdir()
                (folder / PAGE).write_text(render(evaluation, comparisons), "utf-8", "replace")
    return evaluation


def _check_outputs(outputs: Sequence[Path], inputs: Sequence[Path], overwrite: bool) -> None:
    if len({output.resolve() for output in outputs}) < len(outputs):
        raise OptionError("--json is a file and --output a folder; give them two names")
    for output in outputs:
        refuse_input(output, inputs)
        check_free(output, overwrite, [PAGE])
