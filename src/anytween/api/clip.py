"""`Clip`, the lazy chain of jobs that the library is built around.

Each job method checks its arguments and returns a new clip, whose `build` function wraps the last
one's. Saving calls `build`, which gives a stream of frames, and encodes that stream once.
"""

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
from anytween.jobs.bridge import bridge as bridge_streams
from anytween.jobs.bridge import conform_streams, resize_stream
from anytween.jobs.extend import extend
from anytween.jobs.extend import generate as generate_stream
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
    """Footage and the jobs to run on it.

    `anytween.open`, `anytween.bridge` and `anytween.generate` create a clip. It never changes: each
    job returns a new one, and no frame is made until `save` or `inspect` is called.

    Example:
        >>> anytween.open("in.mp4").repair().retime(fps=60).save("out.mp4")
    """

    sources: tuple[media.Source, ...]
    times: TimeFile | None
    build: Callable[[RunContext], VideoStream]
    done: tuple[str, ...] = ()  # a word for each job, for the output's name
    samples: int = 1  # different results to write
    settings: tuple[object, ...] = ()  # each job's arguments, which a batch's digest hashes
    engines: tuple[EngineOptions, ...] = ()
    rereads: bool = False  # some job reads the input more than once
    opened: tuple[OpenedInput, ...] = ()  # each source and then any time file, as `open` found them

    @property
    def words(self) -> str:
        """The jobs as part of the default output's name, such as "repaired-60fps"."""
        return "-".join(self.done or ["copy"]).replace(".", "_")

    @property
    def inputs(self) -> list[Path]:
        """The files and folders that it reads."""
        return [f.path for f in (*self.sources, self.times) if f and f.path != media.PIPE]

    @property
    def _is_animation(self) -> bool:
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

        Args:
            fps: The new rate: 60, 59.94, "60000/1001", or a multiple such as "2x".
            slow: How many times as long the clip is to last. Sound keeps its pitch.
            repeats: Which repeated frames are replaced by new ones: "auto" those that interrupt
                motion in video, "smooth" all that are found, and "keep" none.
            **engine: The model and its settings: `model`, `quality`, `device`, `seed`, `prompt` and
                `sampler`. See `EngineOptions`.

        Returns:
            A new clip. No frame is made until it is saved.

        Raises:
            OptionError: Neither `fps` nor `slow` is given, or a keyword or its value is wrong.

        Example:
            >>> anytween.open("in.mp4").retime(slow=4, quality="best").save("slow.mp4")
        """
        parse.check_repeats(repeats)
        if fps is None and slow is None:
            raise OptionError(
                f"say what to change: {format_option('fps')}, {format_option('slow')} or both"
            )
        rate = parse.parse_rate("1x" if fps is None else fps)
        factor = parse.parse_slow(1 if slow is None else slow)
        words = []
        if fps is not None:
            words.append(f"{float(rate.value):.5g}{'x' if rate.relative else 'fps'}")
        if slow is not None:
            words.append(f"slow{float(factor):.5g}")
        return self._add_job(
            "-".join(words),
            lambda stream, runner: retime(
                stream, runner, rate.given(stream.info.rate), factor, repeats
            ),
            engine,
            _add_repeats_setting((rate, factor), repeats),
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

        The rate and the duration stay, and every other frame reaches the encoder untouched.

        Args:
            frames: The frames to rebuild, counted from 0, as numbers or as text such as "60-65,90".
                By default, those that `inspect` finds faulty.
            repeats: Which repeated frames are replaced, as for `retime`.
            **engine: The model and its settings: `model`, `quality`, `device`, `seed`, `prompt` and
                `sampler`. See `EngineOptions`.

        Returns:
            A new clip. No frame is made until it is saved.

        Raises:
            OptionError: A keyword or its value is wrong.

        Example:
            >>> anytween.open("in.mp4").repair("60-65,90").save("mended.mp4").notes
            ['Rebuilt frames 60-65,90.']
        """
        parse.check_repeats(repeats)
        named = None if frames is None else parse.parse_frames(frames)
        return self._add_job(
            "repaired",
            lambda stream, runner: repair(stream, runner, named, repeats, self._is_animation),
            engine,
            _add_repeats_setting(named, repeats),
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

        Args:
            after: The length to add at the end, with a unit: "12f" or "1.5s".
            before: The length to add at the start.
            samples: How many different predictions to make. More than one needs a stochastic
                model, and is written with `save_all`.
            **engine: The model and its settings: `model`, `quality`, `device`, `seed`, `prompt` and
                `sampler`. See `EngineOptions`.

        Returns:
            A new clip. No frame is made until it is saved.

        Raises:
            OptionError: Neither length is given, or a keyword or its value is wrong.

        Example:
            >>> anytween.open("in.mp4").extend(after="8f").save("longer.mp4")
        """
        parse.check_samples(samples)
        if after is None and before is None:
            raise OptionError(
                f"say how much to add: {format_option('after')}, {format_option('before')} or both,"
                f" such as {format_option('after', '12f')}"
            )
        lengths = [
            None if length is None else parse.parse_length(length, option)
            for length, option in ((after, "after"), (before, "before"))
        ]

        def job(stream: VideoStream, runner: EngineRunner) -> VideoStream:
            if samples > 1 and not runner.engine.spec.stochastic:
                raise ModelError(
                    f"the model {runner.model} makes only one prediction; leave out"
                    f" {format_option('samples')}, or give {format_option('model')} a stochastic"
                    " one, of the npvp or diffusion engine"
                )
            return extend(stream, runner, *(_count_frames(n, stream) if n else 0 for n in lengths))

        extended = self._add_job("extended", job, engine, lengths)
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

        By default the clip is trimmed to two moments that look and move alike, at least half of its
        length apart, and new frames join them.

        Args:
            keep_all: Keep every frame, and put the new ones between the end and the start.
            duration: The length of the new frames: "8f" or "0.5s". By default, as many as a smooth
                seam takes.
            **engine: The model and its settings: `model`, `quality`, `device`, `seed`, `prompt` and
                `sampler`. See `EngineOptions`.

        Returns:
            A new clip. No frame is made until it is saved.

        Raises:
            OptionError: A keyword or its value is wrong.

        Example:
            >>> anytween.open("in.mp4", size=320).loop().save("loop.gif")
        """
        length = None if duration is None else parse.parse_length(duration, "duration")

        def job(stream: VideoStream, runner: EngineRunner) -> VideoStream:
            return loop(stream, runner, keep_all, _count_frames(length, stream) if length else None)

        return replace(self._add_job("loop", job, engine, (keep_all, length)), rereads=True)

    @pass_progress_errors
    @as_memory_error()
    def inspect(self, progress: Progress | None = None) -> dict[str, Any]:
        """Read the clip, and describe its format and its faults.

        Args:
            progress: Called with a stage's name, its frames done and its total.

        Returns:
            What `anytween inspect --json` prints: the input's size, rate, colour and tracks, and
            the lists "cuts", "stalls", "dropped", "damaged" and "notes".

        Raises:
            InputError: The input cannot be read, or has changed since it was opened.

        Example:
            >>> anytween.open("in.mp4").inspect()["stalls"]
            [5, 11, 12]
        """
        run = RunContext(Reporter(progress), rereads=self.rereads)
        with reading(self.opened):
            stream = self.build(run)
            frames = stream.iter_with_progress("Inspecting", run.reporter.progress)
            faults = inspect(frames, stream.info, run.reporter.note, self._is_animation)
        check_unchanged(self.opened)
        facts = {}
        if self.sources:
            facts = self.sources[0].describe() | {"path": str(self.opened[0].anchor.name)}
        if self.times:
            facts |= {"rate": str(stream.info.rate), "steady": stream.info.constant_rate}
        return {**facts, **vars(faults), "notes": list(run.reporter.notes)}

    def save(
        self,
        path: str | Path | None = None,
        *,
        progress: Progress | None = None,
        **options: Unpack[SaveKeywords],
    ) -> Result:
        """Run the jobs, and write the result.

        The output appears only once it is complete, so a failure leaves no partial file.

        Args:
            path: The output, whose suffix chooses the format. With no suffix it is a folder of
                images. By default it goes beside the input, named for the jobs.
            progress: Called with a stage's name, its frames done and its total.
            **options: `overwrite`, `lossless`, `codec`, `crf` and `report`. See `SaveOptions`.

        Returns:
            What was written, with any notes for the user.

        Raises:
            OptionError: A keyword or its value is wrong, or the clip has several samples.
            InputError: The input does not suit a job, or has changed since it was opened.
            OutputError: The output exists already, or cannot be written there or in that format.
            ModelError: A model cannot be loaded, or cannot make these frames.
            OutOfMemoryError: The machine or its GPU has too little memory.

        Example:
            >>> result = anytween.open("in.mp4").retime("2x").save("out.mkv", lossless=True)
            >>> print(result.frames, result.made, result.notes)
        """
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
        """Run the jobs once for each sample, and write each result.

        Args:
            path: As for `save`. With several samples, out.mp4 becomes out-sample1.mp4 and so on.
            progress: As for `save`.
            **options: As for `save`.

        Returns:
            What was written for each sample.

        Raises:
            AnytweenError: Any of the errors of `save`.

        Example:
            >>> clip = anytween.open("digits.npy").extend("10f", samples=4, model="digits")
            >>> paths = [result.path for result in clip.save_all("future.npy")]
        """
        save_options = SaveOptions.from_keywords(options)
        output = Output(
            default_path(self, save_options=save_options) if path is None else Path(path),
            None if save_options.report is None else Path(save_options.report),
            save_options,
        )
        outputs = [output.of_sample(sample, self.samples) for sample in range(self.samples)]
        with reading(self.opened):
            for each in outputs:
                each.check(self.inputs)
        return [save_sample(self, each, n, progress) for n, each in enumerate(outputs)]

    def _add_job(
        self,
        word: str,
        job: Callable[[VideoStream, EngineRunner], VideoStream],
        engine: EngineKeywords,
        settings: object,
    ) -> Self:
        """Return the clip with one more job. `word` goes into the default output's name."""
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


def _add_repeats_setting(settings: object, repeats: Repeats) -> object:
    """Add `repeats` to a job's settings unless it is the default, which batch digests leave out."""
    return settings if repeats == "auto" else (settings, repeats)


def _count_frames(length: parse.Length, stream: VideoStream) -> int:
    """Return how many of the stream's frames a length stands for."""
    return length.frames(stream.info.rate, stream.info.has_timestamps)


def default_path(
    clip: Clip, original: Path | None = None, save_options: SaveOptions | None = None
) -> Path:
    """Name the output for the jobs, beside the input or the `original` of which that is a copy."""
    if not clip.sources:
        return Path(f"{clip.words}.mp4")
    source = clip.sources[0]
    if source.path == media.PIPE:
        return media.PIPE
    suffix = media.default_suffix(source, save_options)
    return beside(original or clip.opened[0].anchor.name, clip.words, suffix)


@as_memory_error()
def save_sample(clip: Clip, output: Output, sample: int, progress: Progress | None) -> Result:
    """Make and write one sample, with messages that name each path as the caller typed it."""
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
    """Open footage, to run jobs on it.

    Args:
        path: A video, an animation, an image, a folder of images, a TIFF or .npy stack, or "-" for
            y4m on standard input.
        size: Resize the frames first: "640x360" or (640, 360), or to keep their shape a width
            (640), a height ("-1x360") or the shorter side ("360p").
        times: A text or CSV file that gives each frame's time, as a number or a date.

    Returns:
        A clip with no jobs yet. It keeps to these files even if the working directory changes.

    Raises:
        InputError: The footage or the time file is missing or cannot be read.
        OptionError: `size` is malformed or too large.

    Example:
        >>> anytween.open("radar.npy", times="times.txt").retime("5x").save("every-minute.tif")
    """
    shape = None if size is None else parse.parse_size(size)
    opened = tuple(OpenedInput.of(given) for given in (path, times) if given is not None)
    with reading(opened):
        source = media.open_source(opened[0].anchor.path)
        time_file = None if times is None else read_times(opened[1].anchor.path)

    def build(run: RunContext) -> VideoStream:
        footage = source.spooled() if source.spooled and (run.rereads or time_file) else source
        edit = Edit(None if source.path == media.PIPE else source.path)
        stream = VideoStream(footage.info, lambda: footage.frames(run.reporter.note), [edit])
        if time_file:
            if source.describe()["tracks"]:
                cause = f"{format_option('times')} sets a new clock"
                run.reporter.note(f"Sound and other tracks were left out, since {cause}.")
            stream = time_file.applied(stream)
        return resize_stream(stream, shape, run.reporter.note) if shape else stream

    return Clip((source,), time_file, build, settings=(shape,), opened=opened)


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
    """Join two clips or stills with new frames.

    Args:
        first: A clip, or the path of one. It sets the size, the rate and the pixel format.
        second: The clip that follows, which is converted to match.
        duration: The length of the new frames between them: "8f" or "0.5s".
        **engine: The model and its settings: `model`, `quality`, `device`, `seed`, `prompt` and
            `sampler`. See `EngineOptions`.

    Returns:
        A new clip. No frame is made until it is saved.

    Raises:
        InputError: A path is missing or cannot be read.
        OptionError: A keyword or its value is wrong, or a clip was opened with `times`.

    Example:
        >>> anytween.bridge("a.png", "b.png", duration="1s").save("morph.gif")
    """
    length = parse.parse_length(duration, "duration")
    options = _parse_engine_options(engine)
    one, other = (clip if isinstance(clip, Clip) else open(clip) for clip in (first, second))
    if one.times or other.times:
        times = format_option("times")
        raise OptionError(f"{times} cannot be used with bridge, since each clip has its own clock")

    def build(run: RunContext) -> VideoStream:
        runner = run.create_runner(options)
        before, after = conform_streams(one.build(run), other.build(run), runner)
        return bridge_streams(before, after, runner, _count_frames(length, before))

    return Clip(
        sources=one.sources + other.sources,
        times=None,
        build=build,
        done=(*one.done, "bridged"),
        samples=max(one.samples, other.samples),
        settings=(one.settings, other.settings, length),
        engines=(*one.engines, *other.engines, options),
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
    """Make a clip from nothing, with a diffusion model.

    Args:
        duration: The clip's length, at the model's own frame rate: "16f" or "2s".
        size: Its width and height, as "512x320" or (512, 320). By default, the model's own.
        **engine: The model and its settings: `model`, `quality`, `device`, `seed`, `prompt` and
            `sampler`. See `EngineOptions`. `model` must name a diffusion model.

    Returns:
        A new clip. No frame is made until it is saved.

    Raises:
        OptionError: A keyword or its value is wrong.

    Example:
        >>> anytween.generate("16f", model="sparks", seed=1).save("sparks.gif")
    """
    length = parse.parse_length(duration, "duration")
    shape = None if size is None else both_sides(parse.parse_size(size))
    options = replace(_parse_engine_options(engine), size=shape)

    def build(run: RunContext) -> VideoStream:
        return generate_stream(run.create_runner(options), length.frames)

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
