"""Giving every job's command the same input, model and output options."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import anytween
from anytween.api.clip import Clip, EngineOptions
from anytween.cli import display, options


@dataclass(frozen=True, kw_only=True)
class Shared:
    output: options.Output = None
    overwrite: options.Overwrite = False
    lossless: options.Lossless = False
    codec: options.Codec = None
    crf: options.Crf = None
    report: options.Report = None
    size: options.Size = None
    times: options.Times = None
    model: options.Model = "default"
    quality: options.Quality = "balanced"
    device: options.Device = "auto"
    seed: options.Seed = 0
    prompt: options.Prompt = None
    sampler: options.Sampler = None

    @property
    def engine(self) -> EngineOptions:
        return {
            "model": self.model,
            "quality": self.quality,
            "device": self.device,
            "seed": self.seed,
            "prompt": self.prompt,
            "sampler": self.sampler,
        }

    def open(self, path: Path) -> Clip:
        return anytween.open(path, self.size, self.times)

    def save(self, clip: Clip) -> None:
        with display.progress_bar() as progress:
            results = clip.save_all(
                self.output,
                overwrite=self.overwrite,
                lossless=self.lossless,
                codec=self.codec,
                crf=self.crf,
                report=self.report,
                progress=progress,
            )
        for result in results:
            display.closing_line(result)


def job(describe: Callable[..., Clip]) -> Callable[..., None]:
    """Turn a function from `Shared` and its own options to a clip into a command that saves it."""
    common = inspect.signature(Shared).parameters

    @wraps(describe)
    def command(**given: Any) -> None:
        shared = Shared(**{name: given.pop(name) for name in common})
        shared.save(describe(shared, **given))

    own = list(inspect.signature(describe).parameters.values())[1:]
    command.__signature__ = inspect.Signature([*own, *common.values()])  # type: ignore[attr-defined]
    return command
