"""What is measured on each kind of footage, unless the user says otherwise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from anytween.conversion import Size, both_sides
from anytween.data.datasets import dataset_root, read_dataset
from anytween.data.shots import Split
from anytween.distributed import ProcessGroup
from anytween.engines import loading
from anytween.engines.base import check_length
from anytween.engines.devices import choose_device
from anytween.engines.diffusion.engine import DiffusionEngine
from anytween.engines.diffusion.samplers import IGNORED, SAMPLERS, choose_sampler, default_sampler
from anytween.errors import InputError, OptionError, format_option
from anytween.evaluation.bounded_features import NETWORKS, STAND_INS, Features
from anytween.evaluation.bounded_run import SamplerComparison
from anytween.evaluation.predict import Baseline, Methods, black, blend, hold
from anytween.evaluation.report import Comparison, compare
from anytween.evaluation.results import (
    AGAINST_TRUTH,
    BOUNDED,
    Evaluation,
    TaskResult,
    agreed,
    parse_names,
)
from anytween.evaluation.scoring import Scorer
from anytween.evaluation.sequences import EvalSequence, numbered, subjects_in, triplets_in
from anytween.evaluation.tasks import (
    GAP,
    KINDS,
    EvalTask,
    built_in,
    parse_bounded,
    parse_tasks,
    plan,
    read_prompts,
)
from anytween.hub import require_extra
from anytween.options import EngineOptions
from anytween.progress import Progress, Reporter

# What is measured on each kind of footage, unless the user says otherwise.

USUAL = "psnr,ssim,lpips,detail"


@dataclass(frozen=True)
class EvalProtocol:
    tasks: str
    metrics: str = USUAL
    windows: int = 256
    baselines: tuple[Baseline, ...] = (hold, blend)


FOOTAGE = EvalProtocol("2+2:1@2x,4+4:5,4:5,0+4:5", windows=16)
TRIPLETS = EvalProtocol("1+1:1@2x", f"{USUAL},ie,mae", windows=1_000_000)
PAPER = {  # the tasks of its Tables 1 to 6
    "kth": EvalProtocol("5+5:5,5+5:10,10:10,10:20"),
    # Digits are mostly black, so a frame with no digits scores well, and must be seen to.
    "smmnist": EvalProtocol(
        "5+5:5,5+5:10,5:10", f"{USUAL},brightness,fvd", baselines=(hold, blend, black)
    ),
    "bair": EvalProtocol("2+2:5,9+9:7,2:28", f"{USUAL},fvd"),
    "kitti": EvalProtocol("2+2:5,4:5"),
    "cityscapes": EvalProtocol("2+2:8,2:28", f"{USUAL},fvd"),
}


# Running every window of every task.


def examine(
    methods: Methods,
    scorer: Scorer,
    subjects: Sequence[EvalSequence],
    tasks: Sequence[EvalTask],
    most: int,
    illustrated: bool,
    team: ProcessGroup,
    progress: Progress,
) -> tuple[dict[str, TaskResult], list[Comparison]]:
    """Each task's result and, if `illustrated`, its first and last windows as animations."""
    lengths = [len(subject.shot) for subject in subjects]
    windows, longest = plan(lengths, tasks, most), max(lengths, default=0)
    if not windows:
        raise InputError(
            f"the longest unbroken shot has {longest} frames, and the shortest task needs"
            f" {min(task.span for task in tasks)}; choose a shorter one with {format_option('tasks')}"
        )
    ends = [{window.task: window for window in order} for order in (windows, windows[::-1])]
    own, scored, comparisons = team.shard(windows), [], []
    for done, window in enumerate(own):
        progress("Scoring", done, len(own))
        trial = methods.run(window, subjects[window.shot])
        if not done:  # only now, so that a request which the model refuses costs no download
            progress("Loading the metrics' networks", 0, 1)
            scorer.load_networks()
        scored.append(scorer.score(trial))
        if illustrated and any(end[window.task] is window for end in ends):
            comparisons.append(compare(trial))
    progress("Scoring", len(own), len(own))
    scored, comparisons = team.all_gather(scored), team.all_gather(comparisons)
    scorer.sources = agreed(team.all_gather([scorer.sources] if own else []))
    results = {}
    for task in tasks:
        if task.span <= longest:
            results[str(task)] = scorer.result(task, scored, methods.note)
        else:
            methods.note(f"{task} is left out: it needs {task.span} frames, and no shot has them.")
    if ranges := {w.data_range for r in results.values() for w in r.windows} - {(0, 255)}:
        low, high = min(ranges)
        used = (
            f"{low:.10g} to {high:.10g}"
            if len(ranges) == 1
            else f"each clip's own; see {format_option('json')}"
        )
        methods.note(f"The data range of the scores is {used}.")
    return results, comparisons


# The two kinds of evaluation: against real frames, and of a diffusion model's own videos.

Names = str | Sequence[str] | None
Examined = tuple[Evaluation, list[Comparison]]
ON_A_CPU = 2  # pairs of frames


@dataclass(frozen=True)
class EvalOptions:
    engine: EngineOptions
    tasks: Names
    metrics: Names
    windows: int | None
    size: Size | None
    i3d: str | Path | None
    illustrated: bool


@torch.random.fork_rng(devices=[])  # building a network draws from the caller's generator
def evaluate_footage(
    terms: EvalOptions,
    reporter: Reporter,
    team: ProcessGroup,
    paths: Sequence[Path],
    dataset: str | None,
    split: Split,
    samples: int,
) -> Examined:
    asked = None if terms.tasks is None else parse_tasks(terms.tasks)
    names = None if terms.metrics is None else parse_names(terms.metrics, AGAINST_TRUTH, "metric")
    engine = loading.load_engine(terms.engine, reporter)
    if samples > 1 and not engine.spec.stochastic:
        reporter.note(
            "This model gives the same frames whatever the seed, so one sample was drawn."
        )
        samples = 1
    protocol, subjects = _material(paths, dataset, split, reporter, team)
    if asked is None:
        asked = parse_tasks(protocol.tasks)
        if engine.spec.grid and protocol is FOOTAGE:
            asked = [task for task in asked if task.stride == 1]
    names = (names or protocol.metrics.split(",")) + ["fvd"] * bool(terms.i3d)
    scorer = Scorer(names, terms.i3d, choose_device(terms.engine.device))
    methods = Methods(
        engine, protocol.baselines, samples, terms.engine.seed, terms.size, reporter.note
    )
    most = terms.windows or protocol.windows
    results, shown = examine(
        methods, scorer, subjects, asked, most, terms.illustrated, team, reporter.progress
    )
    material = [str(path) for path in paths], dataset, split if dataset else None
    options = str(terms.size) if callable(terms.size) else terms.size, samples, terms.engine.seed
    found = scorer.sources, results, [*reporter.notes]
    return Evaluation(
        str(terms.engine.model), terms.engine.quality, *material, *options, *found
    ), shown


@torch.random.fork_rng(devices=[])
def evaluate_samplers(
    terms: EvalOptions,
    reporter: Reporter,
    team: ProcessGroup,
    samplers: Names,
    prompts: Path | Names,
    pairs: int | None,
) -> Examined:
    size = both_sides(terms.size)
    asked = parse_bounded(KINDS if terms.tasks is None else terms.tasks)
    usual = [name for name in BOUNDED if name not in STAND_INS.values()]
    names = parse_names(usual if terms.metrics is None else terms.metrics, BOUNDED, "metric")
    rivals = None if samplers is None else parse_names(samplers, SAMPLERS, "sampler")
    own = read_prompts(Path(prompts)) if isinstance(prompts, str | Path) else [*(prompts or ())]
    if networked := {*names} & {*NETWORKS, *STAND_INS}:
        require_extra("evaluation", "eval", "transformers", "keras")
    engine = loading.load_engine(replace(terms.engine, size=size), reporter)
    if not isinstance(engine, DiffusionEngine):
        raise OptionError(
            f"give footage to score on, or a diffusion model such as {format_option('model', 'sparks')}"
        )
    backbone = engine.backbone
    traits, device = backbone.config, backbone.device
    tasks = [(kind, gap or GAP * traits.temporal_compression) for kind, gap in asked]
    for _, gap in tasks:
        check_length(engine.spec, gap)
    default = default_sampler(traits)
    rivals = rivals or ["cpag", default, "fifo", "trf", "vibid", "cpag-unmixed", "naive"]
    for name in rivals:
        if name not in IGNORED:
            choose_sampler(name, traits, True, reporter.note)
    if own and not traits.text_conditioned:
        reporter.note(
            f"The model {terms.engine.model} reads no text, so the prompts were not used."
        )
    if networked and (pairs := pairs or (ON_A_CPU if device.type == "cpu" else None)):
        reporter.note(
            f"Image networks saw at most {2 * pairs} frames of each gap; {format_option('pairs')} gives more."
        )
    reporter.progress("Loading the metrics' networks", 0, 1)
    features = Features(names + ["fvd"] * bool(terms.i3d), terms.i3d, pairs, device)
    examination = SamplerComparison(
        backbone,
        own or built_in(),
        rivals,
        size := size or traits.size,
        terms.engine.seed,
        team,
        reporter.progress,
    )
    count = terms.windows or len(own) or FOOTAGE.windows
    results, shown = examination.run(tasks, count, features, terms.illustrated)
    found = features.sources, results, [*reporter.notes]
    return Evaluation(
        str(terms.engine.model),
        terms.engine.quality,
        [],
        None,
        None,
        size,
        1,
        terms.engine.seed,
        *found,
    ), shown


def _material(
    paths: Sequence[Path], dataset: str | None, split: Split, reporter: Reporter, team: ProcessGroup
) -> tuple[EvalProtocol, list[EvalSequence]]:
    if dataset is not None:
        shots = read_dataset(dataset, dataset_root(paths), split)
        return PAPER[dataset], numbered(shots)
    if triplets := triplets_in(paths):
        return TRIPLETS, triplets
    return FOOTAGE, subjects_in(paths, team, reporter.note, reporter.progress)
