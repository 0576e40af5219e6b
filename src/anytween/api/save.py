"""Saving a clip: `Result`, default output names and contrast stretching.

`save` makes measured data watchable where the output is for watching, streams the frames to
`media.write`, and on the way fills in the `Result` and the optional CSV or JSON report.
"""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import av
import numpy as np

import anytween
from anytween import media
from anytween.analysis.damage import detect_evident_damage
from anytween.api.digests import describe_engine, make_digest
from anytween.api.frame_report import (
    FrameRow,
    classify_frame,
    hand_over_rows,
    note_poor_stretch,
    write_report,
)
from anytween.api.input_guard import ResolvedPath, check_unchanged, guard_inputs, restore_names
from anytween.api.resume import MAKING_STAGE, SegmentedRun
from anytween.api.run_context import RunContext
from anytween.api.segments import SegmentStore
from anytween.conversion import (
    HDR_TRANSFERS,
    convert,
    find_value_range,
    is_array_only,
    stretch_contrast,
)
from anytween.distributed import ProcessGroup
from anytween.errors import OutputError, as_memory_error, format_option
from anytween.files import (
    as_output_error,
    atomic_write,
    check_not_input,
    check_writable,
    get_suffix,
)
from anytween.frame import Frame, PixelFormat
from anytween.jobs.stream import VideoStream, slow_edits
from anytween.media import WrittenFrame
from anytween.media.conform import WriteRequest
from anytween.media.plates import get_plate_codec
from anytween.options import SaveOptions
from anytween.patterns import NUMBER_FIELD, find_pattern
from anytween.progress import Note, Progress, Reporter
from anytween.timeline import Clock, VideoInfo, format_frames, make_locator

if TYPE_CHECKING:
    from anytween.api.chain import JobChain
    from anytween.api.time_file import TimeFile

MIN_PLAYABLE_FPS, MAX_PLAYABLE_FPS = 1, 1000
FALLBACK_FPS = Fraction(10)  # for measured data whose own rate is not playable
TIME_TOLERANCE_SECONDS = Fraction(1, 1000)  # rounding that leaves a frame rate as it is
MAX_STRETCHED_FRACTION = 1 / 4  # of a type's levels: data that spans no more is too dark or flat


@dataclass
class Result:
    """What `Clip.save` wrote.

    Attributes:
        path: The output file, folder or pattern, or "-" for standard output.
        size: Its width and height in pixels.
        rate: Its frames a second. If a GIF or WebP drops frames or rounds their delays, this is
            the average.
        frames: How many frames it has.
        made: How many of those are new. Held copies of a real frame are not.
        duration: Its length in seconds.
        notes: Sentences about what was rebuilt, left out or guessed.
        clocked: False for a stack or folder made from input with no timestamps, whose `rate` and
            `duration` are nominal.

    Example:
        >>> result = anytween.open("in.mp4").retime(fps=60).save("out.mp4")
        >>> print(f"{result.made} of {result.frames} frames are new", *result.notes)
    """

    path: Path
    size: tuple[int, int]
    rate: Fraction
    frames: int = 0
    made: int = 0
    duration: float = 0.0
    notes: list[str] = field(default_factory=list)
    clocked: bool = True


@dataclass(frozen=True)
class Output:
    """Where and how one sample of a clip is saved."""

    path: Path
    options: SaveOptions
    # Called with the complete output's temporary path. If it raises, no output appears.
    before_rename: Callable[[Path, Result], None] = lambda temporary, result: None
    on_row: Callable[[FrameRow], None] | None = None  # is told of each frame that is written

    def for_sample(self, sample: int, samples: int) -> "Output":
        """Return the output for one of several samples: out.mp4 becomes out-sample1.mp4 for 0."""
        if samples == 1:
            return self
        if self.path == media.PIPE:
            raise OutputError("standard output takes one sample; name a file as the output")

        def add_number(path: Path) -> Path:
            label = f"sample{sample + 1:0{len(str(samples))}}"
            return make_sibling_path(path, label, get_suffix(path))

        report = None if self.options.report is None else add_number(Path(self.options.report))
        options = replace(self.options, report=report)
        return replace(self, path=add_number(self.path), options=options)

    def check(self, inputs: Sequence[Path]) -> None:
        """Raise OutputError if the output or its report cannot be written, or is an input."""
        report = None if self.options.report is None else Path(self.options.report)
        if report == media.PIPE:
            raise OutputError("the report must be a file, not standard output")
        if self.path == media.PIPE:
            media.check_stdout()
        for path in (self.path, report):
            if path and path != media.PIPE:
                check_not_input(path, inputs)
                check_writable(path, self.options.overwrite)
        if report and report.resolve().is_relative_to(self.path.resolve()):
            raise OutputError(f"the report {report} must lie outside the output {self.path}")
        if report and report.is_dir():
            raise OutputError(f"the report {report} is a folder; name a file")


def choose_default_path(
    clip: "JobChain", original: Path | None = None, save_options: SaveOptions | None = None
) -> Path:
    """Name the output for the jobs, beside the input or the `original` of which that is a copy."""
    if not clip.sources:
        return Path(f"{clip.name_suffix}.mp4")
    source = clip.sources[0]
    if source.path == media.PIPE:
        return media.PIPE
    if source.original is not None:
        raise OutputError(
            f"an array has no name to go by; give the output's {format_option('path')}"
        )
    suffix = media.choose_default_suffix(source, save_options)
    return make_sibling_path(original or clip.opened[0].display_path, clip.name_suffix, suffix)


@as_memory_error()
def save_sample(
    clip: "JobChain", output: Output, sample: int, progress: Progress | None, divide: bool = False
) -> Result:
    """Make and write one sample, with messages that name each path as the caller typed it.

    With `divide`, all of torchrun's processes make this call, and all get the result.
    """
    run = RunContext(Reporter(progress), sample, clip.rereads or clip.samples > 1)
    target = ResolvedPath(output.path)
    report = ResolvedPath(output.options.report) if output.options.report else None

    def before_rename(temporary: Path, result: Result) -> None:
        check_unchanged(clip.opened)
        output.before_rename(temporary, result)

    options = replace(output.options, report=report.path if report else None)
    absolute = Output(target.path, options, before_rename, output.on_row)
    store, group = None, ProcessGroup(run.reporter.notes)
    are_files = all(s.path != media.PIPE and s.original is None for s in clip.sources)
    if clip.engines and are_files and output.path != media.PIPE:
        store = SegmentStore(target.path, partial(_make_resume_key, clip, output.options, sample))
    shared = group if divide and group.world_size > 1 else None
    with shared or nullcontext():
        with guard_inputs(clip.opened, *filter(None, (target, report))):
            stream = clip.build(run)
            result = save(stream, clip.sources, clip.times, absolute, run.reporter, store, shared)
        result = shared.all_gather([result])[0] if shared else result
    notes = [restore_names(note, clip.opened) for note in result.notes]
    return replace(result, path=target.display_path, notes=notes)


def _make_resume_key(clip: "JobChain", options: SaveOptions, sample: int) -> str:
    """Return a digest of all that decides an output's frames, and how they are encoded."""
    inputs = [(os.path.realpath(one.path), one.fingerprint) for one in clip.opened + clip.masks]
    settings = [
        clip.settings,
        *map(describe_engine, clip.engines),
        clip.times and clip.times.seconds,
    ]
    encoding = options.lossless, options.codec, options.crf
    return make_digest([anytween.__version__, av.__version__, inputs, settings, encoding, sample])


def save(
    stream: VideoStream,
    sources: Sequence[media.Source],
    times: "TimeFile | None",
    output: Output,
    reporter: Reporter,
    store: SegmentStore | None = None,
    group: ProcessGroup | None = None,
) -> Result:
    """Make the frames of `stream`, and write them and any report.

    `sources` and `times` are the inputs that the stream was built from. If the stream can be made
    from any frame on, its finished segments wait in `store`, and the processes of a `group` each
    make some. Only the group's first writes the output.
    """
    path, options, note = output.path, output.options, reporter.note
    fmt = media.find_output_format(path, stream.info)
    if options.first_frame is None and find_pattern(path):
        options = replace(options, first_frame=_choose_first_frame(stream, sources, times))
    label_time, slowing = None, Fraction(1)
    if times:
        if fmt.has_rate and not MIN_PLAYABLE_FPS <= stream.info.rate <= MAX_PLAYABLE_FPS:
            slowing = stream.info.rate / FALLBACK_FPS
            edits = slow_edits(stream.edits, slowing)
            stream = replace(stream.with_rate(FALLBACK_FPS), edits=edits)
            note(f"The frames cannot be watched at their true pace, so play at {FALLBACK_FPS} fps.")
        label_time = times.make_labeller(stream.edits)
    stream = set_clock(stream, sources, times)
    if is_physical(stream.info) and not (fmt.holds_numbers or options.lossless):
        stream = stretch_measurements(stream, sources, reporter)
    elif _is_high_depth_stack(stream.info, sources) and media.is_for_viewing(
        stream.info, fmt, options
    ):
        stream = _stretch_narrow_range(stream, sources, reporter)
    info, frames = stream.info, stream.iter_with_progress(MAKING_STAGE, reporter.progress)
    size = media.find_written_size(info, fmt, options)
    result = Result(path, size, info.rate, clocked=info.has_timestamps or fmt.has_rate)
    inputs = [file.path for file in (*sources, times) if file and file.path != media.PIPE]
    with ExitStack() as stack:
        encode_runs = WriteRequest.encode_runs
        if store and stream.seek and info.constant_rate:
            run = SegmentedRun(stream, store, reporter, is_video=bool(fmt.muxer))
            stack.enter_context(run.keep_if_stopped(is_writer=not group or group.is_main))
            with as_output_error(path):
                run.prepare(group, WriteRequest(path, fmt, info, (), (), options, note))
            frames, encode_runs = run.iter_frames(), run.encode
        elif group:
            note("Only a retime from a file to a file is divided, so one process did this.")
        if group and not group.is_main:
            return result
        report = None
        if options.report:
            writing = atomic_write(Path(options.report), options.overwrite, inputs=inputs)
            report = stack.enter_context(writing)

        def observe(written: Iterator[WrittenFrame]) -> Iterator[WrittenFrame]:
            if report:
                written = stack.enter_context(closing(write_report(written, report, label_time)))
            if output.on_row:
                written = hand_over_rows(written, output.on_row, slowing)
            written = note_poor_stretch(written, label_time, result.clocked, note)
            return _fill_result(written, result, info, bool(fmt.delay_unit_ms), note)

        def finish(temporary: Path) -> None:
            output.before_rename(temporary, result)

        media.write(
            path, info, frames, stream.edits, options, note, finish, inputs, observe, encode_runs
        )
    result.notes += reporter.notes
    return result


def _choose_first_frame(
    stream: VideoStream, sources: Sequence[media.Source], times: "TimeFile | None"
) -> int:
    """Return the number that the first frame has among the input's numbered images, or else 0."""
    first = sources[0].facts.get("first_frame") if sources else None
    if not isinstance(first, int) or sources[0].get_time is None:
        return 0
    rate = sources[0].info.rate
    if times:
        clock = times.make_clock(stream.edits)
        seconds = clock.locate(Fraction(0))
        index = bisect_left(times.seconds, seconds)
        steps = seconds / clock.step if seconds < 0 else sources[0].get_time(index) * rate
    else:
        steps = make_locator(stream.edits, sources[0].path)(Fraction(0)) * rate
    return max(0, first + round(steps))  # a gap in the numbers takes its time too


def set_clock(
    stream: VideoStream, sources: Sequence[media.Source], times: "TimeFile | None"
) -> VideoStream:
    """Return a finished stream with its `Clock`, for the outputs that record true times."""
    if times:
        clock = times.make_clock(stream.edits)
    elif len(sources) == 1:
        info = sources[0].info
        locate = make_locator(stream.edits, sources[0].path)
        clock = Clock(locate, 1 / info.rate, is_in_seconds=info.has_timestamps)
    else:
        clock = None
    # These edits served to find the times, and have no audio to copy.
    silent: set[Path | None] = {times.path if times else None}
    silent |= {s.path for s in sources if s.original is not None or find_pattern(s.path)}
    edits = [replace(e, source=None) if e.source in silent else e for e in stream.edits]
    return replace(stream, info=replace(stream.info, clock=clock), edits=edits)


def is_physical(info: VideoInfo) -> bool:
    """Whether frames are in units that say nothing of white, as those of a dataset are."""
    return bool(info.encoding or info.dataset) and is_array_only(info.format)


def _is_high_depth_stack(info: VideoInfo, sources: Sequence[media.Source]) -> bool:
    """Whether frames come from stacks or images, and not video, in levels of over 8 bits."""
    if info.format.depth <= 8 or is_array_only(info.format) or info.format.colour == "yuv":
        return False
    if get_plate_codec(info):  # a dark plate is meant to be dark
        return False
    has_video = any(not source.info.measured for source in sources)
    return bool(sources) and not has_video and info.format.transfer not in HDR_TRANSFERS


def _stretch_narrow_range(
    stream: VideoStream, sources: Sequence[media.Source], reporter: Reporter
) -> VideoStream:
    """Stretch the contrast if the inputs use a small part of their type, such as 12 bits of 16."""
    pixel_format = stream.info.format
    max_range = MAX_STRETCHED_FRACTION * pixel_format.peak
    black, white = find_value_range(_read_inputs(sources, pixel_format, reporter), max_range)
    if not 0 < white - black <= max_range:
        return stream
    return _stretch(stream, black, white, pixel_format, reporter.note)


def stretch_measurements(
    stream: VideoStream, sources: Sequence[media.Source], reporter: Reporter
) -> VideoStream:
    """Map the range of the inputs' values to 8 bits. Of several bands, the first is shown."""
    old = stream.info.format
    black, white = find_value_range(_read_inputs(sources, old, reporter))
    shown = PixelFormat("rgb" if old.colour == "rgb" else "grey", np.dtype(np.uint8), 8)
    return _stretch(stream, black, white, shown, reporter.note)


def _read_inputs(
    sources: Sequence[media.Source], pixel_format: PixelFormat, reporter: Reporter
) -> Iterator[Frame]:
    """Yield the inputs' frames, to find the range from, so that no frame is made twice."""
    for source in sources:
        stream = VideoStream(source.info, partial(source.frames, reporter.note), [])
        for timed in stream.iter_with_progress("Finding the range", reporter.progress):
            yield convert(timed.frame, pixel_format)


def _stretch(
    stream: VideoStream, black: float, white: float, shown: PixelFormat, note: Note
) -> VideoStream:
    note(
        f"Values from {black:.5g} to {white:.5g} are stretched from black to white;"
        " .tif keeps them as they are."
    )
    info = replace(stream.info, format=shown, encoding=None)
    return stream.map_frames(info, lambda frame: stretch_contrast(frame, black, white, shown))


def _fill_result(
    frames: Iterable[WrittenFrame], result: Result, info: VideoInfo, rounds_delays: bool, note: Note
) -> Iterator[WrittenFrame]:
    """Pass the frames on, and fill `result` in with what the file will hold.

    Where a GIF or WebP drops frames or rounds their times, its rate becomes the average one.
    """
    missing, end, keeps_times, reaches_rate = [], Fraction(0), True, False
    for written in frames:
        timed, end = written.timed, written.start + written.duration
        if detect_evident_damage(timed) == "missing":
            missing.append(result.frames)
        result.frames += 1
        result.made += classify_frame(timed) == "made"
        true_end = result.frames / info.rate if info.constant_rate else timed.time + timed.duration
        keeps_times &= abs(end - true_end) < TIME_TOLERANCE_SECONDS
        reaches_rate |= written.duration < 1 / info.rate + TIME_TOLERANCE_SECONDS
        yield written
    result.duration = float(end)
    if rounds_delays and not (keeps_times and reaches_rate):
        result.rate = result.frames / end
    if missing:
        note(f"The output has no values at {format_frames(missing)}; repair fills short gaps.")


def make_sibling_path(path: Path, label: str, suffix: str) -> Path:
    """Return a path in the same folder as `path`, named "STEM-label" with `suffix`."""
    return get_parent_folder(path) / make_output_name(get_stem(path), label, suffix)


def make_output_name(stem: str, label: str, suffix: str) -> str:
    """Return the name of an output, such as "in-60fps.mp4"."""
    return f"{stem}-{label}{suffix}"


def get_stem(path: Path) -> str:
    """Return the stem of a file or a pattern, or a folder's whole name.

    What would pass for a suffix or a pattern's number in an output's name gets "_" instead.
    """
    if pattern := find_pattern(path):
        return pattern.stem
    is_folder = os.path.isdir(path)  # noqa: PTH112 (Path's raises where it may not look)
    stem = path.name.removesuffix(get_suffix(path))
    if is_folder and path.suffix.lower() != ".zarr":
        stem = _resolve_dots(path).name.replace(".", "_")
    return NUMBER_FIELD.sub(lambda field: field[0].replace("%", "_"), stem)


def get_parent_folder(path: Path) -> Path:
    """Return the folder that holds `path`, even if that is "." or ends in ".."."""
    return _resolve_dots(path).parent


def _resolve_dots(path: Path) -> Path:
    return path.resolve() if path.name in ("", "..") else path
