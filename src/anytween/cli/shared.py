"""The input, model and output options of every job's command, and saving a clip by them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from typer import Exit

import anytween
from anytween.api.clip import Clip, EngineOptions
from anytween.cli import display, options, process
from anytween.errors import OptionError

CLOSED_PIPE = 141  # the status that shells give a command whose reader has left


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
        process.prepare_for_engines()
        try:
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
        except BrokenPipeError:
            raise Exit(CLOSED_PIPE) from None
        display.closing_lines(results)

    def save_each(
        self, sources: Sequence[Path], job: Callable[[Clip], Clip], format: str | None
    ) -> None:
        with display.one_voice() as speaks:
            if self.report:
                raise OptionError("--report names one file, so it cannot be used in a batch")
            process.prepare_for_engines()
            with self._resumable(speaks), display.progress_bar() as progress:
                outcomes = anytween.batch(
                    sources,
                    job,
                    self.output,
                    format=format,
                    size=self.size,
                    times=self.times,
                    overwrite=self.overwrite,
                    lossless=self.lossless,
                    codec=self.codec,
                    crf=self.crf,
                    progress=progress,
                    finished=display.outcome,
                )
            if speaks:
                display.closing_count(outcomes)
                raise Exit(int(any(outcome.error for outcome in outcomes)))

    @contextmanager
    def _resumable(self, speaks: bool) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            if speaks:
                command = "The same command" + " without --overwrite" * self.overwrite
                display.show_notes([f"{command} resumes the batch, and skips what is finished."])
            raise
