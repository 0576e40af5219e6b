"""Running a chain of jobs into a file."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Self

from anytween import media
from anytween.api.report import reported
from anytween.api.run import Run
from anytween.api.times import Times
from anytween.errors import OutputError
from anytween.files import check_free, refuse_input, replacing
from anytween.jobs.reel import Reel
from anytween.timeline import Shown

PLAYBACK = Fraction(10)  # frames a second for measured data whose own rate is not playable
PLAYABLE = 1, 1000  # frames a second
CLOCKLESS = ("", ".npy", ".tif", ".tiff")


@dataclass
class Result:
    """What was written."""

    path: Path
    size: tuple[int, int]
    rate: Fraction
    frames: int = 0
    made: int = 0  # how many of the frames are new
    duration: float = 0.0  # seconds
    notes: list[str] = field(default_factory=list)  # what the user should know


@dataclass(frozen=True)
class Output:
    path: Path
    report: Path | None
    encoding: media.Encoding

    def of_sample(self, sample: int, samples: int) -> Self:
        """Where one of several samples goes: out.mp4 becomes out-sample1.mp4."""
        if samples == 1:
            return self

        def numbered(path: Path) -> Path:
            return beside(path, f"sample{sample + 1:0{len(str(samples))}}", path.suffix)

        return replace(self, path=numbered(self.path), report=self.report and numbered(self.report))

    def check(self, inputs: Sequence[Path]) -> None:
        """Refuse, before any work, what could not be written or would harm an input."""
        target, report = self.path, self.report
        for output in filter(None, (target, report)):
            refuse_input(output, inputs)
            check_free(output, self.encoding.overwrite)
        if report and target.resolve() in (report.resolve(), *report.resolve().parents):
            raise OutputError(f"the report {report} must lie outside the output {target}")
        if report and report.is_dir():
            raise OutputError(f"the report {report} is a folder; name a file")


def beside(path: Path, words: str, suffix: str) -> Path:
    """A name in the same folder as `path`, with `words` added. Its only suffix is `suffix`."""
    path = path if path.name not in ("", "..") else path.resolve()
    stem = path.name.replace(".", "_") if path.is_dir() else path.stem
    return path.parent / f"{stem}-{words.replace('.', '_')}{suffix}"


def save(reel: Reel, times: Times | None, output: Output, run: Run) -> Result:
    target, report, encoding = output.path, output.report, output.encoding
    edits, label = reel.edits, None
    if times:
        label = times.labels(edits)
        edits = [replace(s, source=None) if s.source == times.path else s for s in edits]
    with ExitStack() as stack:
        video, frames = reel.video, reel.play("Making frames", run.progress)
        if report:
            listing = stack.enter_context(replacing(report, encoding.overwrite))
            frames = stack.enter_context(closing(reported(frames, listing, label)))
        playable = PLAYABLE[0] <= video.rate <= PLAYABLE[1]
        if times and not playable and target.suffix.lower() not in CLOCKLESS:
            scale = video.rate / PLAYBACK
            frames = (replace(s, time=s.time * scale, duration=s.duration * scale) for s in frames)
            video = replace(video, rate=PLAYBACK)
            run.note(f"The frames cannot be watched at their true pace, so play at {PLAYBACK} fps.")
        result = Result(target, video.size, video.rate)
        media.write(target, video, _tallied(frames, result), edits, encoding, run.note)
    result.notes += run.notes
    return result


def _tallied(frames: Iterable[Shown], result: Result) -> Iterator[Shown]:
    for shown in frames:
        result.frames += 1
        result.made += shown.made_by is not None
        result.duration = float(shown.time + shown.duration)
        yield shown
