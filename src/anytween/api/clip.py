"""The lazy clip: jobs chain on it, and nothing is made until it is saved."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, Unpack

from anytween import media
from anytween.analysis.faults import Repeats
from anytween.api import parse
from anytween.api.inputs import OpenedInput, ResolvedPath, check_unchanged, reading, restore_names
from anytween.api.parse import Value
from anytween.api.registry import Job, register_job
from anytween.api.save import Output, Result, beside, save
from anytween.api.time_file import TimeFile, read_times
from anytween.conversion import both_sides
from anytween.engines import loading
from anytween.errors import ModelError, OptionError, as_memory_error, format_option
from anytween.jobs import bridge as bridging
from anytween.jobs import extend as generating
from anytween.jobs.bridge import conform_streams, resize_stream
from anytween.jobs.extend import extend
from anytween.jobs.loop import loop
from anytween.jobs.repair import inspect, repair
from anytween.jobs.retime import retime
from anytween.jobs.runner import EngineRunner
from anytween.jobs.stream import VideoStream
from anytween.options import EngineKeywords, EngineOptions, Option, SaveKeywords, SaveOptions
from anytween.progress import Progress, Reporter, pass_progress_errors
from anytween.timeline import Edit

_REPEATS = Option(
    "Repeated frames to replace: auto (where they interrupt motion in video), smooth (all) or keep"
    " (none).",
    "WHICH",
    Repeats,
    label="Repeated frames",
)


@dataclass(frozen=True)
class RunContext:
    """What the jobs of a chain share while one sample of it is made."""

    reporter: Reporter
    sample: int = 0
    rereads: bool = False  # the input is read more than once, so a pipe must be copied first

    def create_runner(self, options: EngineOptions) -> EngineRunner:
        """Load a job's engine."""
        engine, reporter = loading.load_engine(options, self.reporter), self.reporter
        name = str(options.model)
        return EngineRunner(
            engine, name, options.seed, reporter.note, reporter.progress, self.sample
        )


@dataclass(frozen=True)
class Clip:
    """Footage and the jobs to run on it. Each job returns a new clip."""

    sources: tuple[media.Source, ...]
    times: TimeFile | None
    build: Callable[[RunContext], VideoStream]
    done: tuple[str, ...] = ()  # a word for each job, for the output's name
    samples: int = 1  # different results to write
    settings: tuple[object, ...] = ()  # each step's own, by which a batch knows a rerun
    engines: tuple[EngineOptions, ...] = ()
    rereads: bool = False  # some job reads the input more than once
    opened: tuple[OpenedInput, ...] = ()  # each source and then any time file, as `open` found them

    @property
    def words(self) -> str:
        """The jobs, as part of a file's name."""
        return "-".join(self.done or ["copy"]).replace(".", "_")

    @property
    def inputs(self) -> list[Path]:
        """The files and folders that it reads."""
        return [f.path for f in (*self.sources, self.times) if f and f.path != media.PIPE]

    @property
    def _animated(self) -> bool:
        """Whether the frames' times are an animation's delays, which its author chose."""
        containers = {source.facts.get("container") for source in self.sources}
        return not self.times and bool(containers & {"gif", "apng", "webp"})

    @register_job(
        "in.mp4 --fps 60",
        "in.mp4 --slow 4 -o slow.mp4",
        fps=Option(
            "The new rate: 60, 59.94, 60000/1001 or 2x.",
            "RATE",
            label="Frame rate",
            hint="60, 59.94 or 2x",
            prefill="2x",
        ),
        slow=Option(
            "Last this many times as long.", "FACTOR", label="Slow down by", hint="such as 4"
        ),
        repeats=_REPEATS,
    )
    def retime(
        self,
        fps: Value | None = None,
        slow: Value | None = None,
        repeats: Repeats = "auto",
        **engine: Unpack[EngineKeywords],
    ) -> Self:
        """Change the frame rate, or make slow motion.

        `repeats` says which repeated frames are replaced: "auto" those that interrupt motion in
        video, "smooth" all that are found, and "keep" none.
        """
        parse.check_repeats(repeats)
        if fps is None and slow is None:
            raise OptionError(
                f"say what to change: {format_option('fps')}, {format_option('slow')} or both"
            )
        rate = parse.parse_rate("1x" if fps is None else fps)
        factor = parse.parse_slow(1 if slow is None else slow)
        words = [] if fps is None else [f"{float(rate.value):.5g}{'x' if rate.relative else 'fps'}"]
        words += [] if slow is None else [f"slow{float(factor):.5g}"]
        return self._then(
            "-".join(words),
            lambda reel, maker: retime(reel, maker, rate.given(reel.info.rate), factor, repeats),
            engine,
            _with_repeats((rate, factor), repeats),
        )

    @register_job(
        "in.mp4",
        "in.mp4 --frames 60-65,90 -o mended.mp4",
        frames=Option(
            "Rebuild only these, from 0: 60-65,90.",
            "LIST",
            label="Frames to rebuild",
            hint="the faulty ones, or 60-65,90",
        ),
        repeats=_REPEATS,
    )
    def repair(
        self,
        frames: str | Iterable[int] | None = None,
        repeats: Repeats = "auto",
        **engine: Unpack[EngineKeywords],
    ) -> Self:
        """Rebuild stalled, dropped and damaged frames.

        `repeats` is as for `retime`.
        """
        parse.check_repeats(repeats)
        named = None if frames is None else parse.parse_frames(frames)
        return self._then(
            "repaired",
            lambda reel, maker: repair(reel, maker, named, repeats, self._animated),
            engine,
            _with_repeats(named, repeats),
        )

    @register_job(
        "in.mp4 --after 8f",
        "in.mp4 --after 0.5s --before 4f -o longer.mp4",
        before=Option("To add at the start: 1s, 12f.", "LENGTH", label="Before", hint="1s or 12f"),
        after=Option("To add at the end.", "LENGTH", label="After", hint="1s or 12f", prefill="8f"),
        samples=Option("Write this many different predictions (stochastic models).", "N", int),
    )
    def extend(
        self,
        after: str | None = None,
        before: str | None = None,
        samples: int = 1,
        **engine: Unpack[EngineKeywords],
    ) -> Self:
        """Predict what comes after a clip, or what came before it.

        A stochastic model can make several different `samples`, which `save_all` writes.
        """
        parse.check_samples(samples)
        if after is None and before is None:
            raise OptionError(
                f"say how much to add: {format_option('after')}, {format_option('before')} or both, such as {format_option('after', '12f')}"
            )
        lengths = [
            None if length is None else parse.parse_length(length, option)
            for length, option in ((after, "after"), (before, "before"))
        ]

        def job(reel: VideoStream, maker: EngineRunner) -> VideoStream:
            if samples > 1 and not maker.engine.spec.stochastic:
                raise ModelError(
                    f"the model {maker.model} makes only one prediction; leave out {format_option('samples')},"
                    f" or give {format_option('model')} a stochastic one, of the npvp or diffusion engine"
                )
            return extend(reel, maker, *(_frames(n, reel) if n else 0 for n in lengths))

        extended = self._then("extended", job, engine, lengths)
        return replace(extended, samples=max(samples, self.samples))

    @register_job(
        "in.mp4",
        "in.mp4 --size 320 -o small.gif",
        duration=Option(
            "Of the new frames; by default, what it takes.",
            "LENGTH",
            label="Length of the seam",
            hint="what it takes, or 8f",
        ),
        keep_all=Option(
            "Keep every frame, not just the best half or more.", label="Keep every frame"
        ),
    )
    def loop(
        self, keep_all: bool = False, duration: str | None = None, **engine: Unpack[EngineKeywords]
    ) -> Self:
        """Make a clip's end lead back to its start.

        `duration` is that of the new frames. By default there are as many as a smooth seam needs.
        """
        length = None if duration is None else parse.parse_length(duration, "duration")

        def job(reel: VideoStream, maker: EngineRunner) -> VideoStream:
            return loop(reel, maker, keep_all, _frames(length, reel) if length else None)

        return replace(self._then("loop", job, engine, (keep_all, length)), rereads=True)

    @pass_progress_errors
    @as_memory_error()
    def inspect(self, progress: Progress | None = None) -> dict[str, Any]:
        """The input's format, and the clip's cuts, stalls, dropped and damaged frames."""
        run = RunContext(Reporter(progress), rereads=self.rereads)
        with reading(self.opened):
            reel = self.build(run)
            frames = reel.iter_with_progress("Inspecting", run.reporter.progress)
            faults = inspect(frames, reel.info, run.reporter.note, self._animated)
        check_unchanged(self.opened)
        clock = (
            {"rate": str(reel.info.rate), "steady": reel.info.constant_rate} if self.times else {}
        )
        form = self.sources[0].describe() if self.sources else {}
        form |= {"path": str(self.opened[0].anchor.name)} if self.sources else {}
        return {**form, **clock, **vars(faults), "notes": list(run.reporter.notes)}

    def save(
        self,
        path: str | Path | None = None,
        *,
        progress: Progress | None = None,
        **options: Unpack[SaveKeywords],
    ) -> Result:
        """Run the jobs and write the result: by default beside the input, named for the jobs."""
        if self.samples > 1:
            raise OptionError(f"this clip has {self.samples} samples; write them with save_all()")
        return self.save_all(path, progress=progress, **options)[0]

    @pass_progress_errors
    @as_memory_error()
    def save_all(
        self,
        path: str | Path | None = None,
        *,
        progress: Progress | None = None,
        **options: Unpack[SaveKeywords],
    ) -> list[Result]:
        """Write each sample. If there are several, out.mp4 becomes out-sample1.mp4 and so on."""
        encoding = SaveOptions.from_keywords(options)
        named = Output(
            default_path(self, encoding=encoding) if path is None else Path(path),
            None if encoding.report is None else Path(encoding.report),
            encoding,
        )
        outputs = [named.of_sample(sample, self.samples) for sample in range(self.samples)]
        with reading(self.opened):
            for output in outputs:
                output.check(self.inputs)
        return [save_sample(self, output, n, progress) for n, output in enumerate(outputs)]

    def _then(
        self,
        word: str,
        job: Callable[[VideoStream, EngineRunner], VideoStream],
        engine: EngineKeywords,
        settings: object,
    ) -> Self:
        options = _parse_engine_options(engine)

        def build(run: RunContext) -> VideoStream:
            return job(self.build(run), run.create_runner(options))

        return replace(
            self,
            build=build,
            done=(*self.done, word),
            settings=(*self.settings, settings),
            engines=(*self.engines, options),
        )


def _parse_engine_options(keywords: EngineKeywords) -> EngineOptions:
    """Check a job's keywords for its engine now, so that a mistake is raised at the call."""
    return loading.resolve_model(EngineOptions.from_keywords(keywords))


def _with_repeats(settings: object, repeats: Repeats) -> object:
    """The default is left out, so that batches finished before the option existed stay valid."""
    return settings if repeats == "auto" else (settings, repeats)


def _frames(length: parse.Length, reel: VideoStream) -> int:
    return length.frames(reel.info.rate, reel.info.has_timestamps)


def default_path(
    clip: Clip, original: Path | None = None, encoding: SaveOptions | None = None
) -> Path:
    """Named for the jobs, beside the input or beside the `original` of which that is a copy."""
    if not clip.sources:
        return Path(f"{clip.words}.mp4")
    source = clip.sources[0]
    if source.path == media.PIPE:
        return media.PIPE
    suffix = media.default_suffix(source, encoding)
    return beside(original or clip.opened[0].anchor.name, clip.words, suffix)


@as_memory_error()
def save_sample(clip: Clip, output: Output, sample: int, progress: Progress | None) -> Result:
    run = RunContext(Reporter(progress), sample, clip.rereads or clip.samples > 1)
    target = ResolvedPath.of(output.path)
    report = ResolvedPath.of(output.report) if output.report else None

    def seal(complete: Path, result: Result) -> None:
        check_unchanged(clip.opened)
        if output.seal:
            output.seal(complete, result)

    anchored = replace(output, path=target.path, report=report.path if report else None, seal=seal)
    with reading(clip.opened, *filter(None, (target, report))):
        result = save(clip.build(run), clip.sources, clip.times, anchored, run.reporter)
    notes = [restore_names(note, (each.anchor for each in clip.opened)) for note in result.notes]
    return replace(result, path=target.name, notes=notes)


def open(
    path: str | Path, size: parse.GivenSize | None = None, times: str | Path | None = None
) -> Clip:
    """Open a video, an animation, a folder of images, a stack, or "-" for y4m on standard input.

    `size` resizes it first: "640x360", or 640 or "360p" to keep its shape. `times` is a file with
    each frame's time, one a line.
    """
    shape = None if size is None else parse.parse_size(size)
    opened = tuple(OpenedInput.of(given) for given in (path, times) if given is not None)
    with reading(opened):
        source = media.open_source(opened[0].anchor.path)
        clock = None if times is None else read_times(opened[1].anchor.path)

    def build(run: RunContext) -> VideoStream:
        footage = source.spooled() if source.spooled and (run.rereads or clock) else source
        sound = Edit(None if source.path == media.PIPE else source.path)
        reel = VideoStream(footage.info, lambda: footage.frames(run.reporter.note), [sound])
        if clock:
            if source.describe()["tracks"]:
                run.reporter.note(
                    f"Sound and other tracks were left out, since {format_option('times')} sets a new clock."
                )
            reel = clock.applied(reel)
        return resize_stream(reel, shape, run.reporter.note) if shape else reel

    return Clip((source,), clock, build, settings=(shape,), opened=opened)


@register_job(
    "a.mp4 b.mp4",
    "a.png b.png --duration 1s -o morph.gif",
    inputs=2,
    duration=Option(
        "Of the new frames: 8f, 1s.", "LENGTH", label="Length of the bridge", hint="0.5s or 8f"
    ),
)
def bridge(
    first: Clip | str | Path,
    second: Clip | str | Path,
    duration: str = "0.5s",
    **engine: Unpack[EngineKeywords],
) -> Clip:
    """Join two clips or stills with new frames."""
    length = parse.parse_length(duration, "duration")
    options = _parse_engine_options(engine)
    one, other = (clip if isinstance(clip, Clip) else open(clip) for clip in (first, second))
    if one.times or other.times:
        raise OptionError(
            f"{format_option('times')} cannot be used with bridge, since each clip has its own clock"
        )

    def build(run: RunContext) -> VideoStream:
        maker = run.create_runner(options)
        before, after = conform_streams(one.build(run), other.build(run), maker)
        return bridging.bridge(before, after, maker, _frames(length, before))

    return Clip(
        one.sources + other.sources,
        None,
        build,
        (*one.done, "bridged"),
        max(one.samples, other.samples),
        (one.settings, other.settings, length),
        (*one.engines, *other.engines, options),
        rereads=True,
        opened=one.opened + other.opened,
    )


@register_job(
    "--model sparks --duration 16f -o sparks.gif",
    inputs=0,
    duration=Option("Of the clip: 16f, 2s.", "LENGTH", label="Length", hint="2s or 16f"),
)
def generate(
    duration: str = "16f",
    size: str | tuple[int, int] | None = None,
    **engine: Unpack[EngineKeywords],
) -> Clip:
    """Make a clip from nothing, with a diffusion model."""
    length = parse.parse_length(duration, "duration")
    shape = None if size is None else both_sides(parse.parse_size(size))
    options = replace(_parse_engine_options(engine), size=shape)

    def build(run: RunContext) -> VideoStream:
        return generating.generate(run.create_runner(options), length.frames)

    return Clip((), None, build, ("generated",))


def start_job(
    job: Job,
    paths: Sequence[Path],
    keywords: Mapping[str, Any],
    size: str | None = None,
    times: Path | None = None,
) -> Clip:
    """Open a front end's inputs and put a job on them. With no input, `size` is the output's."""
    if not job.inputs:
        if times:
            raise OptionError(f"{format_option('times')} cannot be used with no input")
        keywords = {**keywords, "size": size}
    clip: Clip = job.function(*(open(path, size, times) for path in paths), **keywords)
    return clip
