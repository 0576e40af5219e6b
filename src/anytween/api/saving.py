"""Running a chain of jobs into a file."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Self

from anytween import media
from anytween.analysis.damage import declared
from anytween.api.report import kind_of, reported
from anytween.api.run import Run
from anytween.api.times import Times
from anytween.conversion import HDR_TRANSFERS, convert, is_numbers, stretched, used_range
from anytween.errors import OutputError
from anytween.files import check_free, refuse_input, replacing
from anytween.jobs.listing import listed
from anytween.jobs.reel import Reel, slowed
from anytween.timeline import Note, Shown, Video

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
    encoding: media.Encoding
    seal: Callable[[Path, Result], None] | None = None  # sees it complete, before it has its name

    def of_sample(self, sample: int, samples: int) -> Self:
        """Where one of several samples goes: out.mp4 becomes out-sample1.mp4."""
        if samples == 1:
            return self
        if self.path == media.PIPE:
            raise OutputError("standard output takes one sample; name a file with -o")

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
    reel: Reel, sources: Sequence[media.Source], times: Times | None, output: Output, run: Run
) -> Result:
    target, encoding, suffix = output.path, output.encoding, media.suffix_of(output.path)
    label = None
    if times:
        if not PLAYABLE[0] <= reel.video.rate <= PLAYABLE[1] and suffix not in CLOCKLESS:
            edits = slowed(reel.edits, reel.video.rate / PLAYBACK)
            reel = replace(reel.clocked(PLAYBACK), edits=edits)
            run.note(f"The frames cannot be watched at their true pace, so play at {PLAYBACK} fps.")
        label = times.labels(reel.edits)
        edits = [replace(s, source=None) if s.source == times.path else s for s in reel.edits]
        reel = replace(reel, edits=edits)
    if _is_deep_data(reel, sources) and media.is_for_viewing(reel.video, suffix, encoding):
        reel = _visible(reel, sources, run)
    video, frames = reel.video, reel.play("Making frames", run.progress)
    frames = media.watchable(frames, suffix, video, encoding, run.note)
    timed = media.add_written_times(frames, suffix, video, encoding)
    size = media.written_size(video, suffix, encoding)
    result = Result(target, size, video.rate, clocked=video.clocked or suffix not in CLOCKLESS)
    inputs = [file.path for file in (*sources, times) if file and file.path != media.PIPE]
    with ExitStack() as stack:
        if output.report:
            listing = stack.enter_context(
                replacing(output.report, encoding.overwrite, inputs=inputs)
            )
            timed = stack.enter_context(closing(reported(timed, listing, label)))
        frames = _tallied(timed, video, result, run.note)
        seal = (lambda complete: sealed(complete, result)) if (sealed := output.seal) else None
        media.write(target, video, frames, reel.edits, encoding, run.note, seal, inputs)
    result.notes += run.notes
    return result


def _is_deep_data(reel: Reel, sources: Sequence[media.Source]) -> bool:
    """Whether it comes from stacks or images, in levels of over 8 bits."""
    form = reel.video.format
    if form.depth <= 8 or is_numbers(form) or form.colour == "yuv":
        return False
    filmed = any(source.video.clocked or source.path == media.PIPE for source in sources)
    return bool(sources) and not filmed and form.transfer not in HDR_TRANSFERS


def _visible(reel: Reel, sources: Sequence[media.Source], run: Run) -> Reel:
    """Stretched, if the inputs use a small part of their type. No frame is made to find out."""
    form = reel.video.format
    inputs = (Reel(source.video, partial(source.frames, run.note), []) for source in sources)
    shown = (one for each in inputs for one in each.play("Finding the range", run.progress))
    most = SMALL_PART * form.peak
    black, white = used_range((convert(one.frame, form) for one in shown), most)
    if not 0 < white - black <= most:
        return reel
    run.note(
        f"Values from {black:.0f} to {white:.0f} are stretched from black to white;"
        " .tif keeps them as they are."
    )
    return reel.mapped(reel.video, lambda frame: stretched(frame, black, white, form))


def _tallied(
    frames: Iterable[media.Timed], video: Video, result: Result, note: Note
) -> Iterator[Shown]:
    """Pass the frames on, and fill `result` in with what the file will hold.

    Where a GIF or WebP drops frames or rounds their times, its rate is the average one.
    """
    missing, end, same_times, reaches_rate = [], Fraction(0), True, False
    for shown, start, duration in frames:
        if declared(shown) == "missing":
            missing.append(result.frames)
        result.frames += 1
        result.made += kind_of(shown) == "made"
        end = start + duration
        due = result.frames / video.rate if video.steady else shown.time + shown.duration
        same_times &= abs(end - due) < TIME_TOLERANCE_SECONDS
        reaches_rate |= duration < 1 / video.rate + TIME_TOLERANCE_SECONDS
        yield shown
    result.duration = float(end)
    if media.suffix_of(result.path) in ROUNDS_DELAYS and not (same_times and reaches_rate) and end:
        result.rate = result.frames / end
    if missing:
        note(f"The output has no values at {listed(missing)}; repair fills short gaps.")
