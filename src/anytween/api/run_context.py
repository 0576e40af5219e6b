"""What the jobs of a chain share while it runs, and how each gets its engine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from anytween.analysis.faults import RepeatsMode
from anytween.api.parse import Length
from anytween.conversion import is_array_only
from anytween.engines import loading
from anytween.engines.measurements.engine import adapt_engine
from anytween.errors import ModelError, format_option
from anytween.jobs.runner import EngineRunner
from anytween.jobs.stream import VideoStream
from anytween.media import Source
from anytween.options import AUTO_MODEL, EngineKeywords, EngineOptions
from anytween.progress import Reporter
from anytween.timeline import VideoInfo


@dataclass(frozen=True)
class RunContext:
    """What the jobs of a chain share while one sample of it is made."""

    reporter: Reporter
    sample: int = 0
    rereads: bool = False  # the input is read more than once, so a pipe must be copied first
    # Set if the next job is `retime`, to its `repeats`: the input then gives each real moment.
    moments: RepeatsMode | None = None

    def create_runner(
        self, options: EngineOptions, source: VideoInfo | None = None, inputs: Sequence[Source] = ()
    ) -> EngineRunner:
        """Load a job's engine, for frames like those of `source`, which came from `inputs`.

        With no model named, the job may also choose `footage`, unless the frames may be
        measurements: that model's frames look real and say nothing of what happened.
        """
        named, reporter = replace(loading.name_model(options), source=source), self.reporter
        engine = loading.load_engine(named, reporter)
        if (
            source
            and named.model in loading.TOY_MODELS
            and any(each.info.size != source.size for each in inputs)
        ):
            reporter.note(
                f"The model {named.model} is a toy that knows only its own scene; for real footage"
                f" leave out {format_option('model')} and {format_option('size')}."
            )
        if engine.spec.prompted and not (options.prompt or options.negative_prompt):
            reporter.warn(
                f"With no {format_option('prompt')} the model runs unguided, and looks worse."
            )
        runner = EngineRunner(
            adapt_engine(engine, source.measurement if source else None),
            str(named.model),
            options.seed,
            reporter.note,
            reporter.progress,
            self.sample,
            warn=reporter.warn,
            seam=options.seam,
        )
        if (
            options.model != AUTO_MODEL
            or not source
            or source.measured
            or is_array_only(source.format)
            or (source.format.colour == "grey" and source.format.depth > 8)
        ):
            return runner
        footage = EngineOptions(loading.FOOTAGE, seed=options.seed)
        return replace(runner, load_footage=partial(self.create_runner, footage, source))


def require_samples(runner: EngineRunner, samples: int) -> EngineRunner:
    """Return a runner for that many different results. Raise ModelError if it can make only one."""
    if samples == 1 or runner.engine.spec.stochastic:
        return runner
    if not runner.load_footage:
        raise ModelError(
            f"the model {runner.model} makes only one prediction; leave out"
            f" {format_option('samples')}, or give {format_option('model')} a stochastic"
            f" one: {loading.FOOTAGE} for video, or another of the npvp or diffusion engine"
        )
    return replace(runner, varied=True)


def parse_engine_options(keywords: EngineKeywords) -> EngineOptions:
    """Check a job's keywords for its engine now, so that a mistake is raised at the call."""
    return loading.resolve_model(EngineOptions.from_keywords(keywords))


def count_frames(length: Length, stream: VideoStream) -> int:
    """Return how many of the stream's frames a length stands for."""
    return length.count_frames(stream.info.rate, stream.info.has_timestamps)
