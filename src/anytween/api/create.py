"""The public functions that create a `Clip`: `open`, `bridge` and `generate`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from anytween import media
from anytween.api import parse
from anytween.api.clip import Clip
from anytween.api.input_guard import OpenedInput, guard_inputs
from anytween.api.registry import Job, register_job
from anytween.api.run_context import RunContext, count_frames, parse_engine_options
from anytween.conversion import require_both_sides
from anytween.errors import OptionError, format_option
from anytween.jobs.bridge import bridge as bridge_streams
from anytween.jobs.bridge import conform_streams
from anytween.jobs.extend import generate as generate_stream
from anytween.jobs.stream import VideoStream, resize_stream
from anytween.options import EngineKeywords, EngineOptions, Option
from anytween.timeline import Edit


def open(
    path: str | Path, size: parse.SizeLike | None = None, times: str | Path | None = None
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
    opened = tuple(OpenedInput(given) for given in (path, times) if given is not None)
    with guard_inputs(opened):
        source = media.open_source(opened[0].path)
        time_file = None
        if times is not None:
            from anytween.api.time_file import read_times  # its parsers are slow to import

            time_file = read_times(opened[1].path)

    def build(run: RunContext) -> VideoStream:
        footage = source.spool() if source.spool and (run.rereads or time_file) else source
        edit = Edit(None if source.path == media.PIPE else source.path)
        stream = VideoStream(footage.info, lambda: footage.frames(run.reporter.note), [edit])
        if time_file:
            if source.describe()["tracks"]:
                cause = f"{format_option('times')} sets a new clock"
                run.reporter.note(f"Sound and other tracks were left out, since {cause}.")
            stream = time_file.apply(stream)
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
        **engine: The model and its settings: `model`, `quality`, `device`, `seed`, `prompt`,
            `negative_prompt` and `sampler`. See `anytween.options.EngineOptions`.

    Returns:
        A new clip. No frame is made until it is saved.

    Raises:
        InputError: A path is missing or cannot be read.
        OptionError: A keyword or its value is wrong, or a clip was opened with `times`.

    Example:
        >>> anytween.bridge("a.png", "b.png", duration="1s").save("morph.gif")
    """
    length = parse.parse_length(duration, "duration")
    options = parse_engine_options(engine)
    one, other = (clip if isinstance(clip, Clip) else open(clip) for clip in (first, second))
    if one.times or other.times:
        times = format_option("times")
        raise OptionError(f"{times} cannot be used with bridge, since each clip has its own clock")

    def build(run: RunContext) -> VideoStream:
        before = one.build(run)
        runner = run.create_runner(options, before.info, one.sources)
        before, after = conform_streams(
            before, other.build(run), runner, lambda: run.create_runner(EngineOptions("default"))
        )
        return bridge_streams(before, after, runner, count_frames(length, before))

    return Clip(
        sources=one.sources + other.sources,
        times=None,
        build=build,
        job_names=(*one.job_names, "bridged"),
        samples=max(one.samples, other.samples),
        settings=(one.settings, other.settings, length),
        engines=(*one.engines, *other.engines, options),
        rereads=True,
        opened=one.opened + other.opened,
        masks=one.masks + other.masks,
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
        **engine: The model and its settings: `model`, `quality`, `device`, `seed`, `prompt`,
            `negative_prompt` and `sampler`. See `anytween.options.EngineOptions`. `model` must
            name a diffusion model.

    Returns:
        A new clip. No frame is made until it is saved.

    Raises:
        OptionError: A keyword or its value is wrong.

    Example:
        >>> anytween.generate("16f", model="sparks", seed=1).save("sparks.gif")
    """
    length = parse.parse_length(duration, "duration")
    shape = None if size is None else require_both_sides(parse.parse_size(size))
    options = replace(parse_engine_options(engine), size=shape)

    def build(run: RunContext) -> VideoStream:
        return generate_stream(run.create_runner(options), length.count_frames)

    return Clip((), None, build, ("generated",), settings=(length,), engines=(options,))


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
