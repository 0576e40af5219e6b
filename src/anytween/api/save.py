"""Running a chain of jobs into a file."""

import csv
import json
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Self

from anytween import media
from anytween.analysis.damage import known_damage
from anytween.api.time_file import TimeFile
from anytween.conversion import (
    HDR_TRANSFERS,
    convert,
    find_value_range,
    is_numbers,
    stretch_contrast,
)
from anytween.errors import OutputError
from anytween.files import atomic_write, check_free, refuse_input
from anytween.jobs.runner import HOLD
from anytween.jobs.stream import VideoStream, slow_edits
from anytween.media import Timed
from anytween.options import SaveOptions
from anytween.progress import Note, Reporter
from anytween.timeline import TimedFrame, VideoInfo, format_frames

# Running a chain of jobs into a file.

PLAYBACK = Fraction(10)  # frames a second for measured data whose own rate is not playable
PLAYABLE = 1, 1000  # frames a second
CLOCKLESS = ("", ".npy", ".tif", ".tiff")
TIME_TOLERANCE_SECONDS = Fraction(1, 1000)  # rounding that leaves a frame rate as it is
ROUNDS_DELAYS = (".gif", ".webp")
SMALL_PART = 1 / 4  # of a type's levels: data that spans no more is too dark or flat to watch


@dataclass
class Result:
    """What was written."""

    path: Path
    size: tuple[int, int]
    rate: Fraction
    frames: int = 0
    made: int = 0  # how many of the frames are new; held copies are not
    duration: float = 0.0  # seconds
    notes: list[str] = field(default_factory=list)  # what the user should know
    clocked: bool = True  # false if neither input nor output has a clock, so the rate is nominal


@dataclass(frozen=True)
class Output:
    path: Path
    report: Path | None
    encoding: SaveOptions
    seal: Callable[[Path, Result], None] | None = None  # sees it complete, before it has its name

    def of_sample(self, sample: int, samples: int) -> Self:
        """Where one of several samples goes: out.mp4 becomes out-sample1.mp4."""
        if samples == 1:
            return self
        if self.path == media.PIPE:
            raise OutputError("standard output takes one sample; name a file as the output")

        def numbered(path: Path) -> Path:
            return beside(path, f"sample{sample + 1:0{len(str(samples))}}", path.suffix)

        return replace(self, path=numbered(self.path), report=self.report and numbered(self.report))

    def check(self, inputs: Sequence[Path]) -> None:
        """Refuse, before any work, what could not be written or would harm an input."""
        target, report = self.path, self.report
        if report == media.PIPE:
            raise OutputError("the report must be a file, not standard output")
        if target == media.PIPE:
            media.check_pipe()
        for output in (path for path in (target, report) if path and path != media.PIPE):
            refuse_input(output, inputs)
            check_free(output, self.encoding.overwrite)
        if report and target.resolve() in (report.resolve(), *report.resolve().parents):
            raise OutputError(f"the report {report} must lie outside the output {target}")
        if report and report.is_dir():
            raise OutputError(f"the report {report} is a folder; name a file")


def beside(path: Path, words: str, suffix: str) -> Path:
    """A name in the same folder as `path`, with `words` added. Its only suffix is `suffix`."""
    return folder_of(path) / named(stem_of(path), words, suffix)


def named(stem: str, words: str, suffix: str) -> str:
    return f"{stem}-{words}{suffix}"


def stem_of(path: Path) -> str:
    folder = os.path.isdir(path)  # noqa: PTH112 (Path's raises where it may not look)
    return _spelled(path).name.replace(".", "_") if folder else path.stem


def folder_of(path: Path) -> Path:
    return _spelled(path).parent


def _spelled(path: Path) -> Path:
    return path if path.name not in ("", "..") else path.resolve()


def save(
    reel: VideoStream,
    sources: Sequence[media.Source],
    times: TimeFile | None,
    output: Output,
    reporter: Reporter,
) -> Result:
    target, encoding, suffix = output.path, output.encoding, media.suffix_of(output.path)
    label = None
    if times:
        if not PLAYABLE[0] <= reel.info.rate <= PLAYABLE[1] and suffix not in CLOCKLESS:
            edits = slow_edits(reel.edits, reel.info.rate / PLAYBACK)
            reel = replace(reel.with_rate(PLAYBACK), edits=edits)
            reporter.note(
                f"The frames cannot be watched at their true pace, so play at {PLAYBACK} fps."
            )
        label = times.labels(reel.edits)
        edits = [replace(s, source=None) if s.source == times.path else s for s in reel.edits]
        reel = replace(reel, edits=edits)
    if _is_deep_data(reel, sources) and media.is_for_viewing(reel.info, suffix, encoding):
        reel = _visible(reel, sources, reporter)
    video, frames = reel.info, reel.iter_with_progress("Making frames", reporter.progress)
    frames = media.cap_frame_rate(frames, suffix, video, encoding, reporter.note)
    timed = media.add_written_times(frames, suffix, video, encoding)
    size = media.written_size(video, suffix, encoding)
    result = Result(
        target, size, video.rate, clocked=video.has_timestamps or suffix not in CLOCKLESS
    )
    inputs = [file.path for file in (*sources, times) if file and file.path != media.PIPE]
    with ExitStack() as stack:
        if output.report:
            listing = stack.enter_context(
                atomic_write(output.report, encoding.overwrite, inputs=inputs)
            )
            timed = stack.enter_context(closing(write_report(timed, listing, label)))
        frames = _tallied(timed, video, result, reporter.note)
        seal = (lambda complete: sealed(complete, result)) if (sealed := output.seal) else None
        media.write(target, video, frames, reel.edits, encoding, reporter.note, seal, inputs)
    result.notes += reporter.notes
    return result


def _is_deep_data(reel: VideoStream, sources: Sequence[media.Source]) -> bool:
    """Whether it comes from stacks or images, in levels of over 8 bits."""
    form = reel.info.format
    if form.depth <= 8 or is_numbers(form) or form.colour == "yuv":
        return False
    filmed = any(source.info.has_timestamps or source.path == media.PIPE for source in sources)
    return bool(sources) and not filmed and form.transfer not in HDR_TRANSFERS


def _visible(reel: VideoStream, sources: Sequence[media.Source], reporter: Reporter) -> VideoStream:
    """Stretched, if the inputs use a small part of their type. No frame is made to find out."""
    form = reel.info.format
    inputs = (
        VideoStream(source.info, partial(source.frames, reporter.note), []) for source in sources
    )
    shown = (
        one
        for each in inputs
        for one in each.iter_with_progress("Finding the range", reporter.progress)
    )
    most = SMALL_PART * form.peak
    black, white = find_value_range((convert(one.frame, form) for one in shown), most)
    if not 0 < white - black <= most:
        return reel
    reporter.note(
        f"Values from {black:.0f} to {white:.0f} are stretched from black to white;"
        " .tif keeps them as they are."
    )
    return reel.map_frames(reel.info, lambda frame: stretch_contrast(frame, black, white, form))


def _tallied(
    frames: Iterable[media.Timed], video: VideoInfo, result: Result, note: Note
) -> Iterator[TimedFrame]:
    """Pass the frames on, and fill `result` in with what the file will hold.

    Where a GIF or WebP drops frames or rounds their times, its rate is the average one.
    """
    missing, end, same_times, reaches_rate = [], Fraction(0), True, False
    for shown, start, duration in frames:
        if known_damage(shown) == "missing":
            missing.append(result.frames)
        result.frames += 1
        result.made += kind_of(shown) == "made"
        end = start + duration
        due = result.frames / video.rate if video.constant_rate else shown.time + shown.duration
        same_times &= abs(end - due) < TIME_TOLERANCE_SECONDS
        reaches_rate |= duration < 1 / video.rate + TIME_TOLERANCE_SECONDS
        yield shown
    result.duration = float(end)
    if media.suffix_of(result.path) in ROUNDS_DELAYS and not (same_times and reaches_rate) and end:
        result.rate = result.frames / end
    if missing:
        note(f"The output has no values at {format_frames(missing)}; repair fills short gaps.")


# The list of every output frame as real, made or held.

COLUMNS = ("frame", "time", "kind", "model")


def kind_of(shown: TimedFrame) -> str:
    """Whether a frame is "real", "made" by a model, or "held": a copy of its neighbour."""
    if shown.made_by is None:
        return "real"
    return "held" if shown.made_by == HOLD else "made"


def write_report(
    frames: Iterable[Timed], path: Path, label: Callable[[Fraction], str | float] | None
) -> Generator[Timed, None, None]:
    """Pass the frames on, writing a row for each: JSON if `path` ends in .json, else CSV."""
    as_json = path.suffix.lower() == ".json"
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        if not as_json:
            table.writerow(COLUMNS)
        for number, (shown, start, duration) in enumerate(frames):
            time = label(shown.time) if label else round(float(start), 6)
            row = number, time, kind_of(shown), shown.made_by
            if as_json:
                file.write(
                    (",\n" if number else "[\n") + json.dumps(dict(zip(COLUMNS, row, strict=True)))
                )
            else:
                table.writerow(row)
            yield shown, start, duration
        if as_json:
            file.write("\n]\n")
