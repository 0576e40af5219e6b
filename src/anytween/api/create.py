"""The public functions that create a `Clip`: `open`, `bridge` and `generate`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from anytween import media
from anytween.api import job_options, parse
from anytween.api.clip import Clip
from anytween.api.input_guard import OpenedInput, guard_inputs
from anytween.api.job_options import list_changed
from anytween.api.registry import Job, register_job
from anytween.api.run_context import RunContext, count_frames, parse_engine_options
from anytween.conversion import require_both_sides
from anytween.errors import OptionError, format_option
from anytween.jobs.bridge import bridge as bridge_streams
from anytween.jobs.bridge import conform_streams
from anytween.jobs.cadence import read_moments
from anytween.jobs.extend import generate as generate_stream
from anytween.jobs.stream import VideoStream, renumber, resize_stream, slow_edits
from anytween.media.array_reader import open_array
from anytween.options import EngineKeywords, EngineOptions, ReadOptions, SeamMode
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
        path: A video, an animation, an image, a folder of images, a pattern such as
            shot.%04d.exr, a TIFF or .npy stack, a NetCDF file or a folder of them, a Zarr store, or
            "-" for y4m on standard input. Or frames in memory, which are not copied: an array, a
            masked array, a tensor, a DataArray or a Dataset.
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
    options = ReadOptions(axes, nodata, variable, labels)
    rate = None if fps is None else parse.parse_rate(fps, "input_fps").value
    opened = tuple(OpenedInput(given) for given in (path, times) if parse.is_path(given))
    with guard_inputs(opened):
        if parse.is_path(path):
            source = media.open_source(opened[0].path, options)
        else:
            source = open_array(path, options)
        time_file = _read_clock(source, opened[-1].path if parse.is_path(times) else times)
    if rate and time_file:
        raise OptionError(f"{format_option('input_fps')} is for frames whose times are not given")
    if rate:
        source = _set_rate(source, rate)

    def build(run: RunContext) -> VideoStream:
        footage = source.spool() if source.spool and (run.rereads or time_file) else source
        edit = Edit(None if source.path == media.PIPE else source.path)
        if run.moments and not time_file:
            stream = read_moments(footage, run.moments, run.reporter.note)
        else:
            stream = VideoStream.from_source(footage, run.reporter.note)
        stream = replace(stream, edits=[edit])
        if rate and not source.info.measured:  # sound keeps pace with the picture
            edits = slow_edits(stream.edits, footage.info.rate / rate)
            stream = replace(stream.with_rate(rate), edits=edits)
        if time_file:
            if source.describe()["tracks"]:
                cause = f"{format_option('times')} sets a new clock"
                run.reporter.note(f"Sound and other tracks were left out, since {cause}.")
            stream = time_file.apply(stream)
        return resize_stream(stream, shape, run.reporter.note) if shape else stream

    return Clip((source,), time_file, build, settings=(shape, options, rate), opened=opened)


def _set_rate(source: media.Source, rate: Fraction) -> media.Source:
    """Give a stack or images a real rate in place of the nominal one. Video is left as it is."""
    if not source.info.measured:
        return source

    def play(note: Note) -> VideoStream:
        return VideoStream.from_source(source, note).with_rate(rate)

    info = play(print).info
    if info.calibration:
        info = replace(info, calibration=info.calibration.with_interval(1 / rate))
    return replace(
        source,
        info=info,
        frames=lambda note: play(note).frames(),
        seek=lambda note, time: play(note).read_from(time),
        get_time=play(print).get_time,
    )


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
    options=job_options.BRIDGE,
)
def bridge(
    first: Clip | str | Path,
    second: Clip | str | Path,
    duration: str = "0.5s",
    *,
    hold: str = "1f",
    seam: SeamMode = "auto",
    **engine: Unpack[EngineKeywords],
) -> Clip:
    """Join two clips or stills with new frames.

    Args:
        first: A clip, or the path of one. It sets the size, the rate and the pixel format.
        second: The clip that follows, which is converted to match.
        duration: The length of the new frames between them: "8f" or "0.5s".
        hold: How long each input that is a still is shown.
        seam: How the two are joined, as for `Clip.loop`.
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
    length, held = parse.parse_length(duration, "duration"), parse.parse_length(hold, "hold")
    parse.check_choice(seam, "seam", SeamMode)
    options = replace(parse_engine_options(engine), seam=seam)
    one, other = (clip if isinstance(clip, Clip) else open(clip) for clip in (first, second))
    if one.times or other.times:
        is_dataset = any(source.info.dataset for source in one.sources + other.sources)
        times = "a time coordinate" if is_dataset else format_option("times")
        raise OptionError(f"{times} cannot be used with bridge, since each clip has its own clock")

    def build(run: RunContext) -> VideoStream:
        run = replace(run, moments=None)
        before = one.build(run)
        runner = run.create_runner(options, before.info, one.sources)
        before, after = conform_streams(
            before, other.build(run), runner, lambda: run.create_runner(EngineOptions("default"))
        )
        counts = count_frames(length, before), count_frames(held, before)
        return renumber(bridge_streams(before, after, runner, *counts))

    return Clip(
        sources=one.sources + other.sources,
        times=None,
        build=build,
        job_names=(*one.job_names, "bridged"),
        samples=max(one.samples, other.samples),
        settings=(
            one.settings,
            other.settings,
            length,
            *list_changed(bridge, hold=hold, seam=seam),
        ),
        engines=(*one.engines, *other.engines, options),
        rereads=True,
        opened=one.opened + other.opened,
        masks=one.masks + other.masks,
    )


@register_job(
    "--model sparks --duration 16f -o sparks.gif",
    inputs=0,
    options=job_options.GENERATE,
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
    input_fps: str | None = None,
    start: str | None = None,
    end: str | None = None,
    **reading: Any,
) -> Clip:
    """Open a front end's inputs and put a job on them. With no input, `size` is the output's."""
    if not job.inputs:
        keywords = {**keywords, "size": size}
    inputs = (open(path, size, times, fps=input_fps, **reading).trim(start, end) for path in paths)
    clip: Clip = job.function(*inputs, **keywords)
    return clip
