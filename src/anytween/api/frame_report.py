"""What a save says of each frame: the CSV or JSON report, and the note on low confidence."""

import csv
import json
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from anytween.engines.loading import FOOTAGE
from anytween.errors import format_option
from anytween.jobs.runner import HOLD
from anytween.media import WrittenFrame
from anytween.progress import Note
from anytween.timeline import TimedFrame

TimeLabeller = Callable[[Fraction], str | float]  # from output seconds to a time file's own terms

REPORT_COLUMNS = ("frame", "time", "kind", "model", "confidence")
POOR_CONFIDENCE = 0.5  # a new frame is poor below this
MAX_STRETCH_GAP_FRAMES = 4  # real or good frames between two poor ones of the same stretch


class FrameRow(NamedTuple):
    """What the viewer needs to know of a written frame."""

    time: Fraction  # in the stream that was given to `save`, which the file may round or rescale
    kind: str  # as from `classify_frame`
    confidence: float | None


@dataclass
class PoorStretch:
    """A run of poor new frames in the output, with the few others that lie between them."""

    first: int  # frame numbers, from 0
    last: int
    start: Fraction  # the times of those two frames
    end: Fraction
    model: str | None  # which made the first
    lowest: float = POOR_CONFIDENCE
    shortfall: float = 0.0  # below `POOR_CONFIDENCE`, summed over its frames; the most is the worst


def write_report(
    frames: Iterable[WrittenFrame], path: Path, label_time: TimeLabeller | None
) -> Generator[WrittenFrame, None, None]:
    """Pass the frames on, writing a row for each: JSON if `path` ends in .json, else CSV.

    Times are seconds in the output, unless `label_time` gives them in a time file's own terms.
    """
    is_json = path.suffix.lower() == ".json"
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        if not is_json:
            table.writerow(REPORT_COLUMNS)
        for index, written in enumerate(frames):
            timed = written.timed
            time = label_time(timed.time) if label_time else round(float(written.start), 6)
            row = index, time, classify_frame(timed), timed.made_by, _round_confidence(timed)
            if is_json:
                file.write(",\n" if index else "[\n")
                json.dump(dict(zip(REPORT_COLUMNS, row, strict=True)), file)
            else:
                table.writerow(row)
            yield written
        if is_json:
            file.write("\n]\n")


def hand_over_rows(
    frames: Iterable[WrittenFrame], on_row: Callable[[FrameRow], None], slowing: Fraction
) -> Iterator[WrittenFrame]:
    """Pass the frames on, giving `on_row` each one's row. `save` multiplied times by `slowing`."""
    for written in frames:
        timed = written.timed
        on_row(FrameRow(timed.time / slowing, classify_frame(timed), _round_confidence(timed)))
        yield written


def classify_frame(timed: TimedFrame) -> str:
    """Return "real", "made" for a model's frame, or "held" for a copy of a neighbour."""
    if timed.made_by is None:
        return "real"
    return "held" if timed.made_by == HOLD else "made"


def note_poor_stretch(
    frames: Iterable[WrittenFrame], label_time: TimeLabeller | None, clocked: bool, note: Note
) -> Iterator[WrittenFrame]:
    """Pass the frames on, and then name the worst stretch of poor ones, if there is any.

    Its times are as in the report. They are left out unless the output is `clocked` or labelled.
    """
    current = worst = None
    count = 0
    for index, written in enumerate(frames):
        confidence = _round_confidence(written.timed)
        if confidence is not None and confidence < POOR_CONFIDENCE:
            time = written.timed.time if label_time else written.start
            if not current or index - current.last - 1 > MAX_STRETCH_GAP_FRAMES:
                current, count = (
                    PoorStretch(index, index, time, time, written.timed.made_by),
                    count + 1,
                )
            current.last, current.end = index, time
            current.lowest = min(current.lowest, confidence)
            current.shortfall += POOR_CONFIDENCE - confidence
            worst = current if not worst or current.shortfall > worst.shortfall else worst
        yield written
    if worst:
        note(_describe_stretch(worst, count, label_time, clocked))


def _describe_stretch(
    stretch: PoorStretch, count: int, label_time: TimeLabeller | None, clocked: bool
) -> str:
    """Return the note on the worst of `count` poor stretches."""
    first, last, ends = stretch.first, stretch.last, sorted({stretch.start, stretch.end})
    place = f"frame {first}" if first == last else f"frames {first}-{last}"
    if label_time:
        place += f" ({' to '.join(str(label_time(time)) for time in ends)})"
    elif clocked:
        place += f" ({' to '.join(f'{float(time):.2f}' for time in ends)} s)"
    rank = f", the worst of {count:,} such stretches" if count > 1 else ""
    best = format_option("quality", "best")
    advice = "" if stretch.model == FOOTAGE else f", which {best} may reduce"
    return (
        f"Confidence falls to {stretch.lowest:.2f} in output {place}{rank}. Look there for blur or"
        f" ghosts{advice}; {format_option('report')} gives each new frame's confidence."
    )


def _round_confidence(timed: TimedFrame) -> float | None:
    """Return a frame's confidence to two places, as a plain float, or None if it has none."""
    return None if timed.confidence is None else round(float(timed.confidence), 2)
