"""The metrics that were asked for, with whichever of their networks can be had."""

from collections.abc import Sequence
from pathlib import Path

import torch

from anytween.errors import ModelError
from anytween.evaluation import fvd, lpips
from anytween.evaluation.pixels import MEASURES, undefined
from anytween.evaluation.results import MetricSource, TaskResult
from anytween.evaluation.scoring import Scored, score
from anytween.evaluation.summary import summarise
from anytween.evaluation.tasks import Task
from anytween.evaluation.trials import Trial
from anytween.timeline import Note


class Panel:
    """Scores trials. A missing network leaves its metric empty, unless the user named it."""

    def __init__(self, names: Sequence[str], i3d: str | Path | None, device: torch.device):
        self.i3d, self.device = i3d, device
        self.sources = dict.fromkeys(names, MetricSource())
        self.measures = {name: MEASURES.get(name, undefined) for name in names if name != "fvd"}
        self.videos: fvd.Fvd | None = None
        self.scored: dict[Task, list[Scored]] = {}

    def load_networks(self) -> None:
        if "fvd" in self.sources:
            self.videos, self.sources["fvd"] = fvd.load(self.i3d, self.device)
        if "lpips" in self.sources:
            try:
                self.measures["lpips"] = lpips.Lpips(self.device)
                self.sources["lpips"] = MetricSource(lpips.NETWORK)
            except ModelError as error:
                self.sources["lpips"] = MetricSource(lpips.NETWORK, str(error))

    def add(self, trial: Trial) -> None:
        scored = score(trial, self.measures, self.device)
        self.scored.setdefault(trial.window.task, []).append(scored)
        if self.videos:
            self.videos.add(trial)

    def result(self, task: Task, note: Note) -> TaskResult:
        result = summarise(task, self.scored[task])
        if "fvd" in self.sources:
            for method, means in result.means.items():
                means["fvd"] = self.videos.distance(task, method) if self.videos else None
        if self.videos and len(self.videos.real[task]) < 2:
            note(f"{task} has no FVD: that takes 2 windows, hiding {fvd.SHORTEST} frames in a row.")
        return result
