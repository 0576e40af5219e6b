"""One run of a chain of jobs: its engines, its notes and its progress."""

from pathlib import Path

from anytween.api.values import check_seed
from anytween.jobs.requests import Maker
from anytween.timeline import Progress


class Run:
    def __init__(self, progress: Progress | None, sample: int = 0):
        self.sample = sample
        self.progress: Progress = progress or (lambda stage, done, total: None)
        self.notes: dict[str, None] = {}  # in order, and each once however often a clip is read

    def note(self, sentence: str) -> None:
        self.notes[sentence] = None

    def maker(self, model: str | Path = "default", device: str = "auto", seed: int = 0) -> Maker:
        from anytween.engines.models import load_engine, model_name  # imports torch

        check_seed(seed)
        engine = load_engine(model, device)
        return Maker(engine, model_name(model), seed, self.note, self.progress, self.sample)
