"""One run of a chain of jobs: its engines, its notes and its progress."""

from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from anytween.api.values import check_seed
from anytween.engines.contract import Quality
from anytween.jobs.requests import Maker
from anytween.timeline import WARNING, Progress

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "str | torch.device"


class Run:
    def __init__(self, progress: Progress | None, sample: int = 0, rereads: bool = False):
        self.rereads = rereads  # whether the input is read more than once
        self.sample, self.watched = sample, progress is not None
        self.progress: Progress = progress or (lambda stage, done, total: None)
        self.notes: dict[str, None] = {}  # in order, and each once however often a clip is read

    def note(self, sentence: str) -> None:
        self.notes[sentence] = None

    def warn(self, sentence: str) -> None:
        """A note that cannot wait for the end."""
        if self.watched:
            self.progress(sentence, 0, WARNING)
        else:
            self.note(sentence)

    def maker(
        self,
        model: str | Path = "default",
        device: Device = "auto",
        seed: int = 0,
        prompt: str | None = None,
        sampler: str | None = None,
        size: tuple[int, int] | None = None,
        quality: Quality = "balanced",
    ) -> Maker:
        from anytween.engines.diffusion.engine import Direction  # these import torch
        from anytween.engines.models import load_engine, model_name

        check_seed(seed)
        direction = Direction(prompt, sampler, size, self.note, self.warn, self.progress)
        engine = load_engine(model, device, direction, quality)
        return Maker(engine, model_name(model), seed, self.note, self.progress, self.sample)
