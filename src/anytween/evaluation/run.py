"""Evaluate a model on real footage: choose the protocol, then predict and score every window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from anytween.conversion import SizeSpec
from anytween.data.datasets import get_dataset_root, read_dataset
from anytween.data.shots import Split
from anytween.distributed import ProcessGroup
from anytween.engines import loading
from anytween.engines.devices import choose_device
from anytween.errors import InputError, OptionError, format_option
from anytween.evaluation.predict import DEFAULT, Baseline, WindowPredictor, black, blend, hold
from anytween.evaluation.report import Comparison, animate_predictions
from anytween.evaluation.results import FOOTAGE_METRICS, Evaluation, TaskResult, merge_sources
from anytween.evaluation.scoring import Scorer
from anytween.evaluation.sequences import (
    DataRange,
    EvalSequence,
    find_sequences,
    find_triplets,
    number_shots,
)
from anytween.evaluation.tasks import EvalTask, Names, parse_names, parse_tasks, plan_windows
from anytween.options import EngineOptions
from anytween.progress import Note, Progress, Reporter

DEFAULT_METRICS = "psnr,ssim,lpips,detail"


@dataclass(frozen=True)
class EvalProtocol:
    """What is measured on one kind of footage, unless the user says otherwise."""

    tasks: str
    metrics: str = DEFAULT_METRICS
    windows: int = 256  # the most for each task
    baselines: tuple[Baseline, ...] = (hold, blend)


CLIP_PROTOCOL = EvalProtocol("2+2:1@2x,4+4:5,4:5,0+4:5", windows=16)
MEASUREMENT_PROTOCOL = replace(CLIP_PROTOCOL, metrics="rmse,total,psnr,ssim,detail")
TRIPLET_PROTOCOL = EvalProtocol("1+1:1@2x", f"{DEFAULT_METRICS},ie,mae", windows=1_000_000)
DATASET_PROTOCOLS = {  # the tasks of the NPVP paper's Tables 1 to 6
    "kth": EvalProtocol("5+5:5,5+5:10,10:10,10:20"),
    # Digits are mostly black, so a frame with no digits scores well, and must be seen to.
    "smmnist": EvalProtocol(
        "5+5:5,5+5:10,5:10", f"{DEFAULT_METRICS},brightness,fvd", baselines=(hold, blend, black)
    ),
    "bair": EvalProtocol("2+2:5,9+9:7,2:28", f"{DEFAULT_METRICS},fvd"),
    "kitti": EvalProtocol("2+2:5,4:5"),
    "cityscapes": EvalProtocol("2+2:8,2:28", f"{DEFAULT_METRICS},fvd"),
}


@dataclass(frozen=True)
class EvalOptions:
    """The arguments of `anytween.evaluate` that both kinds of evaluation take."""

    engine: EngineOptions
    tasks: Names | None
    metrics: Names | None
    windows: int | None
    size: SizeSpec | None
    i3d: str | Path | None
    animate: bool  # whether to make side-by-side animations for the page
    data_range: DataRange | None = None  # in place of each clip's own
    thresholds: Sequence[float] = ()  # of CSI


@torch.random.fork_rng(devices=[])  # building a network draws from the caller's generator
def evaluate_footage(
    options: EvalOptions,
    reporter: Reporter,
    group: ProcessGroup,
    paths: Sequence[Path],
    dataset: str | None,
    split: Split,
    samples: int,
) -> tuple[Evaluation, list[Comparison]]:
    """Score a model and the baselines on footage, and return animations for the page too."""
    tasks = [] if options.tasks is None else parse_tasks(options.tasks)
    names = parse_names(options.metrics, FOOTAGE_METRICS, "metric")
    if "csi" in names and not options.thresholds:
        raise OptionError(f"csi needs {format_option('thresholds')}, in the data's unit")
    engine, seed = loading.load_engine(options.engine, reporter), options.engine.seed
    if samples > 1 and not engine.spec.stochastic:
        reporter.note(
            "This model gives the same frames whatever the seed, so one sample was drawn."
        )
        samples = 1
    if dataset is not None:
        sequences = number_shots(read_dataset(dataset, get_dataset_root(paths), split))
        protocol = DATASET_PROTOCOLS[dataset]
    elif sequences := find_triplets(paths):
        protocol = TRIPLET_PROTOCOL
    else:
        sequences = find_sequences(paths, group, reporter)
        is_measured = all(s.measurement and s.measurement.colours == 1 for s in sequences)
        protocol = MEASUREMENT_PROTOCOL if is_measured else CLIP_PROTOCOL
    if options.data_range:
        sequences = [replace(sequence, clip_range=options.data_range) for sequence in sequences]
    if not tasks:
        tasks = parse_tasks(protocol.tasks)
        # An engine with a time grid cannot make frames at half steps.
        if engine.spec.grid_steps and protocol.tasks == CLIP_PROTOCOL.tasks:
            tasks = [task for task in tasks if task.stride == 1]
    if not names:
        names = protocol.metrics.split(",")
        names += ["crps"] * (samples > 1 and protocol is MEASUREMENT_PROTOCOL)
    names = [name for name in names if name != "csi"]
    names += [f"csi@{threshold:.10g}" for threshold in dict.fromkeys(options.thresholds)]
    if options.i3d:
        names.append("fvd")
    scorer = Scorer(names, options.i3d, choose_device(options.engine.device))
    default = None
    if options.engine.model != DEFAULT:
        plain = EngineOptions(DEFAULT, options.engine.quality, options.engine.device)
        default = loading.load_engine(plain, reporter)
    predictor = WindowPredictor(
        engine, protocol.baselines, samples, seed, options.size, reporter.note, default
    )
    count = options.windows or protocol.windows
    results, comparisons = _run_tasks(
        predictor, scorer, sequences, tasks, count, options.animate, group, reporter.progress
    )
    _note_data_range(results, reporter.note)
    units = {sequence.measurement.units if sequence.measurement else "" for sequence in sequences}
    if len(units - {""}) > 1:
        reporter.note("The footage is in different units, which the means of errors mix.")
    evaluation = Evaluation(
        model=str(options.engine.model),
        quality=options.engine.quality,
        footage=[str(path) for path in paths],
        dataset=dataset,
        split=split if dataset else None,
        size=str(options.size) if callable(options.size) else options.size,
        samples=samples,
        seed=seed,
        metrics=scorer.sources,
        tasks=results,
        notes=list(reporter.notes),
        units=units.pop() or None if len(units) == 1 else None,
    )
    return evaluation, comparisons


def _run_tasks(
    predictor: WindowPredictor,
    scorer: Scorer,
    sequences: Sequence[EvalSequence],
    tasks: Sequence[EvalTask],
    max_windows: int,
    animate: bool,
    group: ProcessGroup,
    progress: Progress,
) -> tuple[dict[str, TaskResult], list[Comparison]]:
    """Return each task's result and, if `animate`, animations of its first and last windows."""
    lengths = [len(sequence.shot) for sequence in sequences]
    windows, longest = plan_windows(lengths, tasks, max_windows), max(lengths, default=0)
    if not windows:
        shortest = min(task.length for task in tasks)
        raise InputError(
            f"the longest unbroken shot has {longest} frames, and the shortest task needs"
            f" {shortest}; choose a shorter one with {format_option('tasks')}"
        )
    first, last = ({window.task: window for window in order} for order in (windows[::-1], windows))
    shard, scored, comparisons = group.shard(windows), [], []
    for done, window in enumerate(shard):
        progress("Scoring", done, len(shard))
        predictions = predictor.predict(window, sequences[window.shot])
        if not done:  # only now, so that a request which the model refuses costs no download
            progress("Loading the metrics' networks", 0, 1)
            scorer.load_networks()
        scored.append(scorer.score(predictions))
        if animate and window in (first[window.task], last[window.task]):
            comparisons.append(animate_predictions(predictions))
    progress("Scoring", len(shard), len(shard))
    scored, comparisons = group.all_gather(scored), group.all_gather(comparisons)
    scorer.sources = merge_sources(group.all_gather([scorer.sources] if shard else []))
    results, note = {}, predictor.note
    for task in tasks:
        if task.length <= longest:
            results[str(task)] = scorer.summarize(task, scored, note)
        else:
            note(f"{task} is left out: it needs {task.length} frames, and no shot has them.")
    return results, comparisons


def _note_data_range(results: dict[str, TaskResult], note: Note) -> None:
    """Note which data range the scores are relative to, unless it is that of 8 bits."""
    ranges = {w.data_range for result in results.values() for w in result.windows} - {(0, 255)}
    if len(ranges) > 1:
        note(f"The data range of the scores is each clip's own; see {format_option('json')}.")
    elif ranges:
        low, high = ranges.pop()
        note(f"The data range of the scores is {low:.10g} to {high:.10g}.")
