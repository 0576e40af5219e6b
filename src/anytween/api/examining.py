"""The two kinds of evaluation: against real frames, and of a diffusion model's own videos."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from anytween.api.run import Device, Run
from anytween.api.values import both_sides
from anytween.cluster import Team
from anytween.conversion import Size
from anytween.data.datasets import dataset_root, read_dataset
from anytween.data.shot import Split
from anytween.engines.contract import Quality, check_length
from anytween.engines.diffusion.engine import DiffusionEngine
from anytween.engines.diffusion.samplers import IGNORED, SAMPLERS, choose_sampler, default_sampler
from anytween.engines.models import choose_device
from anytween.errors import OptionError
from anytween.evaluation.bounded.examination import Examination
from anytween.evaluation.bounded.features import NETWORKS, STAND_INS, Features
from anytween.evaluation.bounded.prompts import built_in, read_prompts
from anytween.evaluation.bounded.tasks import GAP, KINDS, parse_bounded
from anytween.evaluation.examination import examine
from anytween.evaluation.footage import subjects_in
from anytween.evaluation.metrics import AGAINST_TRUTH, BOUNDED, parse_names
from anytween.evaluation.protocols import FOOTAGE, PAPER, TRIPLETS, Protocol
from anytween.evaluation.report.animation import Comparison
from anytween.evaluation.results import Evaluation
from anytween.evaluation.scoring import Scorer
from anytween.evaluation.subjects import Subject, numbered
from anytween.evaluation.tasks import parse_tasks
from anytween.evaluation.trials import Methods
from anytween.evaluation.triplets import triplets_in
from anytween.extras import require

Names = str | Sequence[str] | None
Examined = tuple[Evaluation, list[Comparison]]
ON_A_CPU = 2  # pairs of frames


@dataclass(frozen=True)
class Terms:
    model: str | Path
    tasks: Names
    metrics: Names
    windows: int | None
    size: Size | None
    i3d: str | Path | None
    illustrated: bool
    device: Device
    seed: int
    quality: Quality


@torch.random.fork_rng(devices=[])  # building a network draws from the caller's generator
def on_footage(
    terms: Terms,
    run: Run,
    team: Team,
    paths: Sequence[Path],
    dataset: str | None,
    split: Split,
    samples: int,
) -> Examined:
    asked = None if terms.tasks is None else parse_tasks(terms.tasks)
    names = None if terms.metrics is None else parse_names(terms.metrics, AGAINST_TRUTH, "metric")
    maker = run.maker(terms.model, terms.device, terms.seed, quality=terms.quality)
    if samples > 1 and not maker.engine.needs.stochastic:
        run.note("This model gives the same frames whatever the seed, so one sample was drawn.")
        samples = 1
    protocol, subjects = _material(paths, dataset, split, run, team)
    if asked is None:
        asked = parse_tasks(protocol.tasks)
        if maker.engine.needs.grid and protocol is FOOTAGE:
            asked = [task for task in asked if task.stride == 1]
    names = (names or protocol.metrics.split(",")) + ["fvd"] * bool(terms.i3d)
    scorer = Scorer(names, terms.i3d, choose_device(terms.device))
    methods = Methods(maker.engine, protocol.baselines, samples, terms.seed, terms.size, run.note)
    most = terms.windows or protocol.windows
    results, shown = examine(
        methods, scorer, subjects, asked, most, terms.illustrated, team, run.progress
    )
    material = [str(path) for path in paths], dataset, split if dataset else None
    options = str(terms.size) if callable(terms.size) else terms.size, samples, terms.seed
    found = scorer.sources, results, [*run.notes]
    return Evaluation(maker.model, terms.quality, *material, *options, *found), shown


@torch.random.fork_rng(devices=[])
def on_own_videos(
    terms: Terms, run: Run, team: Team, samplers: Names, prompts: Path | Names, pairs: int | None
) -> Examined:
    size = both_sides(terms.size)
    asked = parse_bounded(KINDS if terms.tasks is None else terms.tasks)
    usual = [name for name in BOUNDED if name not in STAND_INS.values()]
    names = parse_names(usual if terms.metrics is None else terms.metrics, BOUNDED, "metric")
    rivals = None if samplers is None else parse_names(samplers, SAMPLERS, "sampler")
    own = read_prompts(Path(prompts)) if isinstance(prompts, str | Path) else [*(prompts or ())]
    if networked := {*names} & {*NETWORKS, *STAND_INS}:
        require("evaluation", "eval", "transformers", "keras")
    maker = run.maker(terms.model, terms.device, terms.seed, size=size, quality=terms.quality)
    if not isinstance(maker.engine, DiffusionEngine):
        raise OptionError("give footage to score on, or a diffusion model such as --model sparks")
    backbone = maker.engine.backbone
    traits, device = backbone.traits, backbone.device
    tasks = [(kind, gap or GAP * traits.stride) for kind, gap in asked]
    for _, gap in tasks:
        check_length(maker.engine.needs, gap)
    default = default_sampler(traits)
    rivals = rivals or ["cpag", default, "fifo", "trf", "vibid", "cpag-unmixed", "naive"]
    for name in rivals:
        if name not in IGNORED:
            choose_sampler(name, traits, True, run.note)
    if own and not traits.reads:
        run.note(f"The model {terms.model} reads no text, so the prompts were not used.")
    if networked and (pairs := pairs or (ON_A_CPU if device.type == "cpu" else None)):
        run.note(f"Image networks saw at most {2 * pairs} frames of each gap; --pairs gives more.")
    run.progress("Loading the metrics' networks", 0, 1)
    features = Features(names + ["fvd"] * bool(terms.i3d), terms.i3d, pairs, device)
    examination = Examination(
        backbone,
        own or built_in(),
        rivals,
        size := size or traits.size,
        terms.seed,
        team,
        run.progress,
    )
    count = terms.windows or len(own) or FOOTAGE.windows
    results, shown = examination.run(tasks, count, features, terms.illustrated)
    found = features.sources, results, [*run.notes]
    return Evaluation(
        maker.model, terms.quality, [], None, None, size, 1, terms.seed, *found
    ), shown


def _material(
    paths: Sequence[Path], dataset: str | None, split: Split, run: Run, team: Team
) -> tuple[Protocol, list[Subject]]:
    if dataset is not None:
        shots = read_dataset(dataset, dataset_root(paths), split)
        return PAPER[dataset], numbered(shots)
    if triplets := triplets_in(paths):
        return TRIPLETS, triplets
    return FOOTAGE, subjects_in(paths, team, run.note, run.progress)
