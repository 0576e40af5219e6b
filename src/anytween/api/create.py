"""The public functions that create a `Clip`: `open`, `bridge` and `generate`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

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
from anytween.jobs.stream import VideoStream, resize_stream, slow_edits
from anytween.media.array_reader import open_array
from anytween.options import EngineKeywords, EngineOptions, Option, ReadOptions
from anytween.progress import Note
from anytween.timeline import Edit

if TYPE_CHECKING:
    from anytween.api.time_file import TimeFile


def open(
    path: Any,
    size: parse.SizeLike | None = None,
    times: Any = None,
    *,
    axes: str | None = None,
    fps: parse.NumberLike | None = None,
    nodata: float | str | None = None,
    variable: str | None = None,
    labels: bool = False,
) -> Clip:
    """Open footage, to run jobs on it.

    Args:
        path: A video, an animation, an image, a folder of images, a TIFF or .npy stack, a NetCDF
            file or a folder of them, a Zarr store, or "-" for y4m on standard input. Or frames in
            memory, which are not copied: an array, a masked array, a tensor, a DataArray or a
            Dataset.
        size: Resize the frames first: "640x360" or (640, 360), or to keep their shape a width
            (640), a height ("-1x360") or the shorter side ("360p").
        times: Each frame's time, as a number or a date: a list, or a text or CSV file. By default,
            a dataset's time coordinate.
        axes: The axes of an array or a stack, in order, such as "TZCYX". C is channels that each
            have their own motion, and S is RGB. By default, those that the data names, or else
            (N, H, W), or (N, H, W, C) with up to four channels.
        fps: The input's true frame rate, in place of its own or the nominal one.
        nodata: A stored number that means no data, beside any that the file declares; or "none".
        variable: Which variable of a dataset to read, if it has several.
        labels: The values name objects or classes, so new frames never mix them.

    Returns:
        A clip with no jobs yet. It keeps to these files even if the working directory changes.

    Raises:
        InputError: The footage or the times are missing or cannot be read, or its shape could mean
            more than one thing.
        OptionError: An argument is malformed or too large, or does not suit the footage.
        AnytweenError: It is NetCDF or Zarr, and the `science` extra is not installed.

    Example:
        >>> anytween.open("radar.npy", times="times.txt").retime("5x").save("every-minute.tif")
    """
    shape = None if size is None else parse.parse_size(size)
    options, rate = ReadOptions(axes, nodata, variable, labels), _parse_input_rate(fps)
    opened = tuple(OpenedInput(given) for given in (path, times) if parse.is_path(given))
    with guard_inputs(opened):
        if parse.is_path(path):
            source = media.open_source(opened[0].path, options)
        else:
            source = open_array(path, options)
        time_file = _read_clock(source, opened[-1].path if parse.is_path(times) else times)
    if rate and time_file:
        raise OptionError(f"{format_option('fps')} is for frames whose times are not given")
    if rate:
        source = _set_rate(source, rate)

    def build(run: RunContext) -> VideoStream:
        footage = source.spool() if source.spool and (run.rereads or time_file) else source
        edit = Edit(None if source.path == media.PIPE else source.path)
        stream = VideoStream(footage.info, lambda: footage.frames(run.reporter.note), [edit])
        if rate and not source.info.measured:  # sound keeps pace with the picture
            edits = slow_edits(stream.edits, stream.info.rate / rate)
            stream = replace(stream.with_rate(rate), edits=edits)
        if time_file:
            if source.describe()["tracks"]:
                cause = f"{format_option('times')} sets a new clock"
                run.reporter.note(f"Sound and other tracks were left out, since {cause}.")
            stream = time_file.apply(stream)
        return resize_stream(stream, shape, run.reporter.note) if shape else stream

    return Clip((source,), time_file, build, settings=(shape,), opened=opened)


def _parse_input_rate(fps: parse.NumberLike | None) -> Fraction | None:
    rate = None if fps is None else parse.parse_rate(fps)
    if rate and rate.relative:
        raise OptionError(
            f"the input's {format_option('fps')} is a rate such as 24, not a multiple"
        )
    return rate.value if rate else None


def _set_rate(source: media.Source, rate: Fraction) -> media.Source:
    """Give a stack or images a real rate in place of the nominal one. Video is left as it is."""
    if not source.info.measured:
        return source

    def play(note: Note) -> VideoStream:
        return VideoStream(source.info, lambda: source.frames(note), []).with_rate(rate)

    info = play(print).info
    if info.calibration:
        info = replace(info, calibration=info.calibration.with_interval(1 / rate))
    return replace(source, info=info, frames=lambda note: play(note).frames())


def _read_clock(source: media.Source, times: Any) -> "TimeFile | None":
    """Return the frames' times: from a file, from a list, or else from the source's dataset."""
    if times is None and not source.info.dataset:
        return None
    from anytween.api import time_file, time_list  # their parsers are slow to import

    if isinstance(times, Path):
        return time_file.read_times(times)
    if times is None:
        return time_list.read_coordinate(source)
    return time_list.read_list(times, time_list.LIST_NAME)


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
        is_dataset = any(source.info.dataset for source in one.sources + other.sources)
        times = "a time coordinate" if is_dataset else format_option("times")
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
    **reading: Any,
) -> Clip:
    """Open a front end's inputs and put a job on them. With no input, `size` is the output's."""
    if not job.inputs:
        for keyword in ["times"] if times else ReadOptions(**reading).list_given():
            raise OptionError(f"{format_option(keyword)} cannot be used with no input")
        keywords = {**keywords, "size": size}
    clip: Clip = job.function(*(open(path, size, times, **reading) for path in paths), **keywords)
    return clip
