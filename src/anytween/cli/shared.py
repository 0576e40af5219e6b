"""Giving every job's command the same input, model and output options."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Any

from typer import Exit

import anytween
from anytween.api.clip import Clip, EngineOptions
from anytween.api.records import RECORDS
from anytween.cli import display, options, process
from anytween.cluster import Cluster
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
        for result in results:
            display.closing_line(result)

    def save_each(self, sources: Sequence[Path], job: Callable[[Clip], Clip]) -> None:
        with display.one_voice() as speaks:
            if self.report:
                raise OptionError("--report names one file, so it cannot be used in a batch")
            process.prepare_for_engines()
            with display.progress_bar() as progress:
                outcomes = anytween.batch(
                    sources,
                    job,
                    self.output,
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
                raise Exit(any(outcome.error for outcome in outcomes) * 1)


def spare() -> bool:
    """Whether this is one of torchrun's processes that a single piece of work has no use for."""
    cluster = Cluster.of_torchrun()
    if cluster.size > 1 and cluster.rank == 0:
        display.show_notes(["Only batches and eval are divided, so one process does this."])
    return cluster.rank > 0


def job(describe: Callable[..., Clip]) -> Callable[..., None]:
    """Turn a function from `Shared` and its own options to a clip into a command that saves it."""

    def run(shared: Shared, **given: Any) -> None:
        if not spare():
            shared.save(describe(shared, **given))

    return _command(describe, run, _parameters(describe)[1:])


def job_on_each(describe: Callable[..., Clip]) -> Callable[..., None]:
    """The same for one that also takes a clip: the command takes one input, or a batch."""

    def run(shared: Shared, sources: options.Inputs, batch: options.Batch, **given: Any) -> None:
        # A glob may match one file today, and its folder is still a batch's.
        known = shared.output is not None and Path(shared.output, RECORDS).is_dir()
        if batch or known or len(sources) > 1:
            shared.save_each(sources, lambda clip: describe(shared, clip, **given))
        elif not spare():
            shared.save(describe(shared, shared.open(sources[0]), **given))
            if (shared.output or "").endswith(("/", os.sep)):
                display.show_notes(["With one input, -o names the output; --batch puts it inside."])

    _, sources, batch, _ = _parameters(run)
    batch = batch.replace(kind=batch.KEYWORD_ONLY, default=False)
    return _command(describe, run, [sources, *_parameters(describe)[2:]], batch)


def _command(
    describe: Callable[..., Clip],
    run: Callable[..., None],
    own: Sequence[Parameter],
    *last: Parameter,
) -> Callable[..., None]:
    common = _parameters(Shared)

    @wraps(describe)
    def command(**given: Any) -> None:
        run(Shared(**{each.name: given.pop(each.name) for each in common}), **given)

    command.__signature__ = Signature([*own, *common, *last])  # type: ignore[attr-defined]
    return command


def _parameters(function: Callable[..., object]) -> list[Parameter]:
    return list(signature(function).parameters.values())
