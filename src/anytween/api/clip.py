"""The lazy clip: jobs chain on it, and nothing is made until it is saved."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from anytween import media
from anytween.analysis.review import Repeats
from anytween.api import values
from anytween.api.callbacks import pass_progress_errors
from anytween.api.conforming import matched, resized
from anytween.api.inputs import Anchor, Input, check_unchanged, reading, restore_names
from anytween.api.run import Device, Run
from anytween.api.saving import Output, Result, beside, save
from anytween.api.times import Times, read_times
from anytween.api.values import Value
from anytween.engines.contract import Quality
from anytween.errors import ModelError, OptionError, memory_errors
from anytween.jobs import bridge as bridging
from anytween.jobs import generate as generating
from anytween.jobs.extend import extend
from anytween.jobs.inspect import inspect
from anytween.jobs.loop import loop
from anytween.jobs.reel import Reel
from anytween.jobs.repair import repair
from anytween.jobs.requests import Maker
from anytween.jobs.retime import retime
from anytween.timeline import Progress, Span


class EngineOptions(TypedDict, total=False):
    model: str | Path  # a bundled name, a folder or a Hugging Face id; "default" if not given
    device: Device  # "auto" if not given
    quality: Quality  # of a motion model; "balanced" if not given
    seed: int
    prompt: str | None  # these two are for diffusion models
    sampler: str | None


class SaveOptions(TypedDict, total=False):
    overwrite: bool
    lossless: bool
    codec: str | None
    crf: float | None
    report: str | Path | None  # a CSV or JSON file that lists each frame as real or made
    progress: Progress | None  # takes a stage's name, its frames done and its frames expected


@dataclass(frozen=True)
class Clip:
    """Footage and the jobs to run on it. Each job returns a new clip."""

    sources: tuple[media.Source, ...]
    times: Times | None
    build: Callable[[Run], Reel]
    done: tuple[str, ...] = ()  # a word for each job, for the output's name
    samples: int = 1  # different results to write
    settings: tuple[object, ...] = ()  # each step's own, by which a batch knows a rerun
    engines: tuple[EngineOptions, ...] = ()
    rereads: bool = False  # some job reads the input more than once
    opened: tuple[Input, ...] = ()  # each source and then any time file, as `open` found them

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

    def retime(
        self,
        fps: Value | None = None,
        slow: Value | None = None,
        repeats: Repeats = "auto",
        **engine: Unpack[EngineOptions],
    ) -> Self:
        """Change the rate to `fps` (60, 59.94, "2x"), last `slow` times as long, or both.

        `repeats` says which repeated frames are replaced: "auto" those that interrupt motion in
        video, "smooth" all that are found, and "keep" none.
        """
        values.check_repeats(repeats)
        if fps is None and slow is None:
            raise OptionError("say what to change: --fps, --slow or both")
        rate = values.parse_rate("1x" if fps is None else fps)
        factor = values.parse_slow(1 if slow is None else slow)
        words = [] if fps is None else [f"{float(rate.value):.5g}{'x' if rate.relative else 'fps'}"]
        words += [] if slow is None else [f"slow{float(factor):.5g}"]
        return self._then(
            "-".join(words),
            lambda reel, maker: retime(reel, maker, rate.given(reel.video.rate), factor, repeats),
            engine,
            _with_repeats((rate, factor), repeats),
        )

    def repair(
        self,
        frames: str | Iterable[int] | None = None,
        repeats: Repeats = "auto",
        **engine: Unpack[EngineOptions],
    ) -> Self:
        """Rebuild stalled, dropped and damaged frames, or only `frames`: "60-65,90" or numbers.

        `repeats` is as for `retime`.
        """
        values.check_repeats(repeats)
        named = None if frames is None else values.parse_frames(frames)
        return self._then(
            "repaired",
            lambda reel, maker: repair(reel, maker, named, repeats, self._animated),
            engine,
            _with_repeats(named, repeats),
        )

    def extend(
        self,
        after: str | None = None,
        before: str | None = None,
        samples: int = 1,
        **engine: Unpack[EngineOptions],
    ) -> Self:
        """Add frames at either end. Lengths carry a unit: "1.5s" or "12f".

        A stochastic model can make several different `samples`, which `save_all` writes.
        """
        values.check_samples(samples)
        if after is None and before is None:
            raise OptionError("say how much to add: --after, --before or both, such as --after 12f")
        lengths = [
            None if length is None else values.parse_length(length, option)
            for length, option in ((after, "--after"), (before, "--before"))
        ]

        def job(reel: Reel, maker: Maker) -> Reel:
            if samples > 1 and not maker.engine.needs.stochastic:
                raise ModelError(
                    f"the model {maker.model} makes only one prediction; leave out --samples,"
                    " or give --model a stochastic one, of the npvp or diffusion engine"
                )
            return extend(reel, maker, *(_frames(n, reel) if n else 0 for n in lengths))

        extended = self._then("extended", job, engine, lengths)
        return replace(extended, samples=max(samples, self.samples))

    def loop(
        self, keep_all: bool = False, duration: str | None = None, **engine: Unpack[EngineOptions]
    ) -> Self:
        """Make the end lead back to the start, keeping at least half of the clip, or all of it.

        `duration` is that of the new frames. By default there are as many as a smooth seam needs.
        """
        length = None if duration is None else values.parse_length(duration, "--duration")

        def job(reel: Reel, maker: Maker) -> Reel:
            return loop(reel, maker, keep_all, _frames(length, reel) if length else None)

        return replace(self._then("loop", job, engine, (keep_all, length)), rereads=True)

    @pass_progress_errors
    @memory_errors()
    def inspect(self, progress: Progress | None = None) -> dict[str, Any]:
        """The input's format, and the clip's cuts, stalls, dropped and damaged frames."""
        run = Run(progress, rereads=self.rereads)
        with reading(self.opened):
            reel = self.build(run)
            frames = reel.play("Inspecting", run.progress)
            faults = inspect(frames, reel.video, run.note, self._animated)
        check_unchanged(self.opened)
        clock = {"rate": str(reel.video.rate), "steady": reel.video.steady} if self.times else {}
        form = self.sources[0].describe() if self.sources else {}
        form |= {"path": str(self.opened[0].anchor.name)} if self.sources else {}
        return {**form, **clock, **vars(faults), "notes": list(run.notes)}

    def save(self, path: str | Path | None = None, **options: Unpack[SaveOptions]) -> Result:
        """Run the jobs and write the result: by default beside the input, named for the jobs."""
        if self.samples > 1:
            raise OptionError(f"this clip has {self.samples} samples; write them with save_all()")
        return self.save_all(path, **options)[0]

    @pass_progress_errors
    @memory_errors()
    def save_all(
        self,
        path: str | Path | None = None,
        *,
        overwrite: bool = False,
        lossless: bool = False,
        codec: str | None = None,
        crf: float | None = None,
        report: str | Path | None = None,
        progress: Progress | None = None,
    ) -> list[Result]:
        """Write each sample. If there are several, out.mp4 becomes out-sample1.mp4 and so on."""
        encoding = media.Encoding(lossless, codec, crf, overwrite)
        named = Output(
            default_path(self, encoding=encoding) if path is None else Path(path),
            None if report is None else Path(report),
            encoding,
        )
        outputs = [named.of_sample(sample, self.samples) for sample in range(self.samples)]
        with reading(self.opened):
            for output in outputs:
                output.check(self.inputs)
        return [save_sample(self, output, n, progress) for n, output in enumerate(outputs)]

    def _then(
        self, word: str, job: Callable[[Reel, Maker], Reel], engine: EngineOptions, settings: object
    ) -> Self:
        def build(run: Run) -> Reel:
            return job(self.build(run), run.maker(**engine))

        return replace(
            self,
            build=build,
            done=(*self.done, word),
            settings=(*self.settings, settings),
            engines=(*self.engines, engine),
        )


def _with_repeats(settings: object, repeats: Repeats) -> object:
    """The default is left out, so that batches finished before the option existed stay valid."""
    return settings if repeats == "auto" else (settings, repeats)


def _frames(length: values.Length, reel: Reel) -> int:
    return length.frames(reel.video.rate, reel.video.clocked)


def default_path(
    clip: Clip, original: Path | None = None, encoding: media.Encoding | None = None
) -> Path:
    """Named for the jobs, beside the input or beside the `original` of which that is a copy."""
    if not clip.sources:
        return Path(f"{clip.words}.mp4")
    source = clip.sources[0]
    if source.path == media.PIPE:
        return media.PIPE
    suffix = media.default_suffix(source, encoding)
    return beside(original or clip.opened[0].anchor.name, clip.words, suffix)


@memory_errors()
def save_sample(clip: Clip, output: Output, sample: int, progress: Progress | None) -> Result:
    run = Run(progress, sample, clip.rereads or clip.samples > 1)
    target = Anchor.of(output.path)
    report = Anchor.of(output.report) if output.report else None

    def seal(complete: Path, result: Result) -> None:
        check_unchanged(clip.opened)
        if output.seal:
            output.seal(complete, result)

    anchored = replace(output, path=target.path, report=report.path if report else None, seal=seal)
    with reading(clip.opened, *filter(None, (target, report))):
        result = save(clip.build(run), clip.sources, clip.times, anchored, run)
    notes = [restore_names(note, (each.anchor for each in clip.opened)) for note in result.notes]
    return replace(result, path=target.name, notes=notes)


def open(
    path: str | Path, size: values.GivenSize | None = None, times: str | Path | None = None
) -> Clip:
    """Open a video, an animation, a folder of images, a stack, or "-" for y4m on standard input.

    `size` resizes it first: "640x360", or 640 or "360p" to keep its shape. `times` is a file with
    each frame's time, one a line.
    """
    shape = None if size is None else values.parse_size(size)
    opened = tuple(Input.of(given) for given in (path, times) if given is not None)
    with reading(opened):
        source = media.open_source(opened[0].anchor.path)
        clock = None if times is None else read_times(opened[1].anchor.path)

    def build(run: Run) -> Reel:
        footage = source.spooled() if source.spooled and (run.rereads or clock) else source
        sound = Span(None if source.path == media.PIPE else source.path)
        reel = Reel(footage.video, lambda: footage.frames(run.note), [sound])
        if clock:
            if source.describe()["tracks"]:
                run.note("Sound and other tracks were left out, since --times sets a new clock.")
            reel = clock.applied(reel)
        return resized(reel, shape, run.note) if shape else reel

    return Clip((source,), clock, build, settings=(shape,), opened=opened)


def bridge(
    first: Clip | str | Path,
    second: Clip | str | Path,
    duration: str = "0.5s",
    **engine: Unpack[EngineOptions],
) -> Clip:
    """`first`, new frames that last `duration`, and `second`, conformed to the first."""
    length = values.parse_length(duration, "--duration")
    one, other = (clip if isinstance(clip, Clip) else open(clip) for clip in (first, second))
    if one.times or other.times:
        raise OptionError("--times cannot be used with bridge, since each clip has its own clock")

    def build(run: Run) -> Reel:
        maker = run.maker(**engine)
        before, after = matched(one.build(run), other.build(run), maker)
        return bridging.bridge(before, after, maker, _frames(length, before))

    return Clip(
        one.sources + other.sources,
        None,
        build,
        (*one.done, "bridged"),
        max(one.samples, other.samples),
        (one.settings, other.settings, length),
        (*one.engines, *other.engines, engine),
        rereads=True,
        opened=one.opened + other.opened,
    )


def generate(
    duration: str, size: str | tuple[int, int] | None = None, **engine: Unpack[EngineOptions]
) -> Clip:
    """New frames from nothing, at a diffusion model's own rate and, by default, its own size."""
    length = values.parse_length(duration, "--duration")
    shape = None if size is None else values.both_sides(values.parse_size(size))

    def build(run: Run) -> Reel:
        return generating.generate(run.maker(size=shape, **engine), length.frames)

    return Clip((), None, build, ("generated",))
