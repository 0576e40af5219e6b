"""Time files: when each frame of measured data was taken."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import dropwhile, pairwise, product
from pathlib import Path
from statistics import median_low

from anytween.api.clock import regularised
from anytween.errors import InputError
from anytween.jobs.reel import Reel
from anytween.limits import LARGEST_TIME_FILE, MOST_UNEVEN
from anytween.timeline import Shown, Span, placed

HEADINGS = 3  # lines of words that may come first
_NUMBER = re.compile(r"[+-]?(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,2})?")
_COMPACT_DATE = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]([0-9]{2}){0,3}")
_YEAR_FIRST = re.compile(r"^([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})(?:[ T]([0-9]{1,2})|$)")
_DAY_OR_MONTH = re.compile(r"[0-9]{1,2}([-/.])[0-9]{1,2}\1[0-9]{2,4}\b")
_CLOCK = re.compile(r"([0-9]{1,6}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]{1,30})?)")
_TIME_HEADING = re.compile(r"(t|(date)?times?(tamp)?|date|seconds)([ _(\[].*)?", re.IGNORECASE)
_REMARK = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # and not a spreadsheet's error
_MICROSECOND = timedelta(microseconds=1)

Moment = Fraction | datetime
Row = tuple[int, str]  # a line's number and its text


@dataclass(frozen=True)
class Times:
    path: Path
    origin: Moment
    seconds: list[Fraction]  # since the origin; plain numbers count as seconds

    def applied(self, reel: Reel) -> Reel:
        """The reel on this clock. In the edit list, this file takes the place of the sound."""
        self._check(reel.video.count)
        usual, starts = regularised(self.seconds)
        steps = [later - earlier for earlier, later in pairwise(starts)] + [usual]

        def frames() -> Iterator[Shown]:
            count = 0
            for count, shown in enumerate(reel.frames(), 1):
                if count <= len(steps):
                    yield replace(shown, time=starts[count - 1], duration=steps[count - 1])
            self._check(count)  # a damaged video may not have the frames that it lists

        steady = len(set(steps)) == 1
        video = replace(reel.video, rate=1 / usual, steady=steady, jitter=Fraction(0))
        video = replace(video, clocked=True, measured=True)
        if (stated := video.calibration) and stated.axes and isinstance(self.origin, datetime):
            imagej = {**stated.imagej, "finterval": float(usual), "tunit": "sec"}
            video = replace(video, calibration=replace(stated, imagej=imagej))
        return Reel(video, frames, [Span(self.path)])

    def labels(self, edits: Sequence[Span]) -> Callable[[Fraction], str | float]:
        """What turns a time in a result with this edit list back into the file's own terms."""
        stated = dict(zip(regularised(self.seconds)[1], self.seconds, strict=True))
        spans = placed([*edits, Span(None)])
        span, lead = next((s, at) for s, at, end in spans if s.source == self.path or end is None)

        def label(time: Fraction) -> str | float:
            seconds = span.start + (time - lead) / span.slow
            seconds = stated.get(seconds, seconds)
            if isinstance(self.origin, datetime):
                try:
                    return (self.origin + round(seconds * 1_000_000) * _MICROSECOND).isoformat()
                except OverflowError as error:
                    raise InputError("the new frames lie outside the years 1 to 9999") from error
            return float(self.origin + seconds)

        return label

    def _check(self, frames: int) -> None:
        if frames != len(self.seconds):
            raise InputError(
                f"{self.path} has {len(self.seconds)} times, but there are {frames} frames"
            )


def read_times(path: Path) -> Times:
    """One number or ISO date a line. Headings, blank lines and other columns are passed over."""
    try:
        with path.open("rb") as file:
            stored = file.read(LARGEST_TIME_FILE + 1)
        if len(stored) > LARGEST_TIME_FILE:
            raise InputError(f"{path} is too large for a list of times")
        text = stored.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    return parse_times(text, path)


def parse_times(text: str, path: Path) -> Times:
    lines = enumerate(text.splitlines(), 1)
    rows = [(n, line) for n, line in lines if _bare(line) and not _REMARK.match(_bare(line))]
    rows = [(n, _bare(cell)) for n, cell in _column(rows, path)]
    rows = list(dropwhile(lambda row: _is_heading(row[1]), rows[:HEADINGS])) + rows[HEADINGS:]
    if len(rows) < 2:
        raise InputError(f"{path} must hold at least two times, one a line")
    if all(_COMPACT_DATE.fullmatch(cell) for _, cell in rows):
        raise InputError(
            f"{path}, line {rows[0][0]}: {rows[0][1]} could be a date or a number;"
            " write dates as 2024-05-01T12:30, or numbers with a decimal point"
        )
    moments = [_moment(cell, f"{path}, line {line}") for line, cell in rows]
    origin, seconds = moments[0], [Fraction(0)]
    for (line, cell), moment in list(zip(rows, moments, strict=True))[1:]:
        if _kind(moment) != _kind(origin):
            kinds = f"{_kind(moment)}, but the first is {_kind(origin)}"
            raise InputError(f"{path}, line {line}: {cell!r} is {kinds}")
        since = moment - origin  # type: ignore[operator]
        seconds.append(
            Fraction(since // _MICROSECOND, 10**6) if isinstance(since, timedelta) else since
        )
        if seconds[-1] <= seconds[-2]:
            raise InputError(f"{path}, line {line}: {cell!r} is not later than the time before it")
    steps = [later - earlier for earlier, later in pairwise(seconds)]
    usual = median_low(steps)
    for (line, cell), step in zip(rows[1:], steps, strict=True):
        if max(step / usual, usual / step) > MOST_UNEVEN:
            leap = f"{float(step / usual):.3g} usual steps after the time before it"
            raise InputError(f"{path}, line {line}: {cell!r} is {leap}; is it mistyped?")
    return Times(path, origin, seconds)


def _bare(cell: str) -> str:
    return cell.strip().strip(",; \t").strip("\"' ")


def _column(rows: list[Row], path: Path) -> list[Row]:
    """Of a table with just one heading that means time, that column. Otherwise the whole rows."""
    for place, mark in product(range(min(len(rows), HEADINGS)), ",;\t"):
        headings = _cells(rows[place][1], mark)
        named = [n for n, heading in enumerate(headings) if _TIME_HEADING.fullmatch(heading)]
        if len(named) != 1 or sum(map(bool, headings)) < 2:
            continue
        table = [(line, _cells(row, mark)) for line, row in rows[place + 1 :]]
        if not any(cells[1:] for _, cells in table):  # it was a title, as in "Time, in seconds"
            continue
        for line, cells in table:
            if any(cells[len(headings) :]):
                raise InputError(
                    f"{path}, line {line} has more columns than headings; write 1.5, not 1,5"
                )
            if not _bare("".join(cells[named[0] : named[0] + 1])):
                raise InputError(f"{path}, line {line} has no time")
        return [(line, cells[named[0]]) for line, cells in table]
    return rows


def _cells(row: str, mark: str) -> list[str]:
    try:
        cells = next(csv.reader([row], delimiter=mark, skipinitialspace=True))
    except csv.Error:  # a cell far longer than any time
        return [row]
    return [cell.strip() for cell in cells]


def _is_heading(cell: str) -> bool:
    """Words, as opposed to a mistyped or missing first time."""
    missing = cell.lower() in ("nan", "nat", "na", "n/a", "null", "none", "inf")
    return (cell[0].isalpha() or cell[0] in "_[(") and not missing


def _moment(cell: str, where: str) -> Moment:
    if _NUMBER.fullmatch(cell):
        return Fraction(Decimal(cell))
    if clock := _CLOCK.fullmatch(cell):
        return 3600 * int(clock[1]) + 60 * int(clock[2]) + Fraction(clock[3])
    fault = f"{where}: {cell[:60]!r}"
    if _DAY_OR_MONTH.match(cell):
        raise InputError(
            f"{fault} could have its day or its month first; write an ISO date, such as 2024-05-01"
        )
    if re.fullmatch(r"[+-]?[0-9]+,[0-9]+(\.[0-9]+)?", cell):
        causes = "a decimal comma, a thousands comma or two columns"
        raise InputError(f"{fault} has {causes}; write one number, as 1200.5")
    if re.search(r"[,;\t]", cell):  # fromisoformat would read "2024-05-01,12" as noon
        raise InputError(f'{fault} has several columns; keep only one, or head only one "time"')
    try:
        return datetime.fromisoformat(_YEAR_FIRST.sub(_padded, cell.upper()))
    except ValueError:
        raise InputError(
            f"{fault} is not one number, such as 1.5, or one ISO date, such as 2024-05-01T12:30"
        ) from None


def _padded(date: re.Match[str]) -> str:
    """Spreadsheets write 2024/5/1 9:30."""
    return f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}" + (f"T{date[4]:0>2}" if date[4] else "")


def _kind(moment: Moment) -> str:
    if not isinstance(moment, datetime):
        return "a number"
    return "a date with a time zone" if moment.tzinfo else "a date with no time zone"
