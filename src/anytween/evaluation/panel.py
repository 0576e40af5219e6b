"""The metrics that were asked for, with whichever of their networks can be had."""

from collections.abc import Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Mark:
    """All that is kept of a trial."""

    task: Task
    scored: Scored
    logits: fvd.Logits | None


class Panel:
    """Scores trials. A missing network leaves its metric empty, unless the user named it."""

    def __init__(self, names: Sequence[str], i3d: str | Path | None, device: torch.device):
        self.i3d, self.device = i3d, device
        self.sources = dict.fromkeys(names, MetricSource())
        self.measures = {name: MEASURES.get(name, undefined) for name in names if name != "fvd"}
        self.videos: fvd.Fvd | None = None

    def load_networks(self) -> None:
        if "fvd" in self.sources:
            self.videos, self.sources["fvd"] = fvd.load(self.i3d, self.device)
        if "lpips" in self.sources:
            try:
                self.measures["lpips"] = lpips.Lpips(self.device)
                self.sources["lpips"] = MetricSource(lpips.NETWORK)
            except ModelError as error:
                self.sources["lpips"] = MetricSource(lpips.NETWORK, str(error))

    def mark(self, trial: Trial) -> Mark:
        logits = self.videos.features(trial) if self.videos else None
        return Mark(trial.window.task, score(trial, self.measures, self.device), logits)

    def result(self, task: Task, marks: Sequence[Mark], note: Note) -> TaskResult:
        own = [mark for mark in marks if mark.task == task]
        result = summarise(task, [mark.scored for mark in own])
        logits = [mark.logits for mark in own if mark.logits]
        if "fvd" in self.sources:
            for method, means in result.means.items():
                means["fvd"] = fvd.distance(logits, method)
            if len(logits) < 2 and not self.sources["fvd"].unavailable:
                note(
                    f"{task} has no FVD: that takes 2 windows, hiding {fvd.SHORTEST} frames"
                    " in a row."
                )
        return result
