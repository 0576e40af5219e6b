"""Scoring a model on footage or on a benchmark dataset."""

import json as jsonlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Literal

from anytween.api.run import Run
from anytween.api.values import parse_size
from anytween.data.datasets import read_dataset
from anytween.errors import OptionError
from anytween.evaluation.footage import subjects_in
from anytween.evaluation.metrics import parse_metrics
from anytween.evaluation.protocols import FOOTAGE, PAPER, TRIPLETS, Protocol
from anytween.evaluation.results import Evaluation
from anytween.evaluation.subjects import Subject, numbered
from anytween.evaluation.tasks import parse_tasks
from anytween.evaluation.trials import Contest
from anytween.evaluation.triplets import triplets_in
from anytween.extras import require
from anytween.files import check_free, refuse_input, replacing
from anytween.timeline import Progress

PAGE = "index.html"
MOST_SAMPLES = 1000
HeldOut = Literal["test", "val"]


def evaluate(
    footage: str | Path | Sequence[str | Path],
    model: str | Path = "default",
    *,
    dataset: str | None = None,
    split: HeldOut = "test",
    tasks: str | Sequence[str] | None = None,
    metrics: str | Sequence[str] | None = None,
    windows: int | None = None,
    samples: int = 1,
    size: str | tuple[int, int] | None = None,
    i3d: str | Path | None = None,
    json: str | Path | None = None,
    output: str | Path | None = None,
    overwrite: bool = False,
    device: str = "auto",
    seed: int = 0,
    progress: Progress | None = None,
) -> Evaluation:
    """Hide frames of clips, or of folders of clips, rebuild them, and score the result.

    `tasks`, `metrics` and `windows` (for each task) default to what suits the footage. The result
    is also written to the file `json`, and as a page into the folder `output`, if they are given.
    """
    paths = [Path(footage)] if isinstance(footage, str | Path) else [Path(p) for p in footage]
    asked = None if tasks is None else parse_tasks(tasks)
    names = None if metrics is None else parse_metrics(metrics)
    shape = None if size is None else parse_size(size)
    if not 1 <= samples <= MOST_SAMPLES:
        raise OptionError(f"--samples must be from 1 to {MOST_SAMPLES:,}")
    if windows is not None and windows < 1:
        raise OptionError("--windows must be 1 or more")
    _check_outputs([Path(path) for path in (json, output) if path], paths, overwrite)
    require("evaluation", "eval", "torchmetrics", "matplotlib", "jinja2")
    from anytween.engines.models import choose_device  # these import torch
    from anytween.evaluation.examination import examine
    from anytween.evaluation.page import render
    from anytween.evaluation.panel import Panel

    run = Run(progress)
    maker = run.maker(model, device, seed)
    if samples > 1 and not maker.engine.needs.stochastic:
        run.note("This model gives the same frames whatever the seed, so one sample was drawn.")
        samples = 1
    protocol, subjects = _material(paths, dataset, split, run)
    if asked is None:
        asked = parse_tasks(protocol.tasks)
        if maker.engine.needs.grid and protocol is FOOTAGE:
            asked = [task for task in asked if task.stride == 1]
    names = (names or parse_metrics(protocol.metrics)) + ["fvd"] * bool(i3d)
    panel = Panel(names, i3d, choose_device(device))
    contest = Contest(maker.engine, protocol.baselines, samples, seed, shape, run.note)
    results, comparisons = examine(
        contest, panel, subjects, asked, windows or protocol.windows, bool(output), run.progress
    )
    evaluation = Evaluation(
        model=maker.model,
        footage=[str(path) for path in paths],
        dataset=dataset,
        split=split if dataset else None,
        size=shape,
        samples=samples,
        seed=seed,
        metrics=panel.sources,
        tasks=results,
        notes=list(run.notes),
    )
    if json:
        with replacing(Path(json), overwrite) as file:
            file.write_text(jsonlib.dumps(asdict(evaluation), indent=1) + "\n")
    if output:
        with replacing(Path(output), overwrite, [PAGE]) as folder:
            folder.mkdir()
            (folder / PAGE).write_text(render(evaluation, comparisons), "utf-8", "replace")
    return evaluation


def _check_outputs(outputs: Sequence[Path], inputs: Sequence[Path], overwrite: bool) -> None:
    if len({output.resolve() for output in outputs}) < len(outputs):
        raise OptionError("--json is a file and --output a folder; give them two names")
    for output in outputs:
        refuse_input(output, inputs)
        check_free(output, overwrite, [PAGE])


def _material(
    paths: Sequence[Path], dataset: str | None, split: HeldOut, run: Run
) -> tuple[Protocol, list[Subject]]:
    if split not in ("test", "val") or (split == "val" and dataset is None):
        raise OptionError("--split chooses test or val of a --dataset")
    if dataset is not None:
        if len(paths) != 1:
            raise OptionError("--dataset takes one folder, the dataset's own")
        shots = read_dataset(dataset, paths[0], split)
        return PAPER[dataset], numbered(shots)
    if triplets := triplets_in(paths):
        return TRIPLETS, triplets
    return FOOTAGE, subjects_in(paths, run.note, run.progress)
