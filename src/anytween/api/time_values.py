"""Parsing one column of a time file: numbers, clock times, or dates with or without a clock.

dateutil fills in whatever a text leaves out, and reads the "-05" of "12-05" as a UTC offset. So a
cell is first split into date, clock and zone, and a form that has two readings is refused. Values
are exact decimals, and names that end in `_s` are in seconds.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

from dateutil import parser

from anytween.errors import InputError

MINUTE_SECONDS, HOUR_SECONDS, DAY_SECONDS = 60, 3600, 86_400
_UNIT_NAMES = {  # by their length in seconds
    "1e-15": "fs femtosecond femtoseconds",
    "1e-12": "ps picosecond picoseconds",
    "1e-9": "ns nsec nsecs nanos nanosec nanosecond nanoseconds",
    "1e-6": "us \N{GREEK SMALL LETTER MU}s usec usecs micros microsec microsecond microseconds",
    "1e-3": "ms msec msecs millis millisec millisecond milliseconds",
    "1": "s ss sec secs second seconds",
    "60": "min mins minute minutes",
    "3600": "h hh hr hrs hour hours",
    "86400": "d dd day days",
    "604800": "week weeks",
}
UNIT_SECONDS = {name: Decimal(s) for s, names in _UNIT_NAMES.items() for name in names.split()}

_MIN_EVENNESS_GAIN = Decimal("1.15")  # more than months of 28 and 31 days can account for

TimeKind = Literal[  # worded for messages
    "a number",
    "a length of time",
    "a clock time",
    "a clock time with a time zone",
    "a date with no time zone",
    "a date with a time zone",
]

_NUMBER = re.compile(r"[+-]?(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,2})?")
_YEAR_LAST = re.compile(r"([0-9]{1,2})([-/.])([0-9]{1,2})\2([0-9]{4}|[0-9]{2})(?![0-9])")
_LENGTH = re.compile(rf"({_NUMBER.pattern}) ?([^\W\d]+)")
_DAYS_AND_CLOCK = re.compile(r"([0-9]{1,6}) DAYS?,? ([0-9:.]+)")  # how a timedelta is printed
_ZONE = r"(?: ?(?P<zone>Z|UTC?|GMT|\(UTC\)|(?:UTC|GMT)? ?[+-][0-9]{1,2}(?::?[0-9]{2})?(?: UTC)?))?"
_CLOCK = re.compile(
    r"(?P<hour>[0-9]{1,6})(?::(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9]))?"
    r"(?P<fraction>\.[0-9]{1,30})?)?(?: ?(?P<half>[AP])\.?M\.?)?" + _ZONE
)
_CLOCK_AMONG_WORDS = re.compile(rf"(?<![0-9])[0-9]{{1,2}}:[0-9:.]+(?: ?[AP]\.?M\.?)?{_ZONE}")
_NUMERIC_DATE = re.compile(
    r"(?P<date>[0-9]{4}([-/._])[0-9]{1,2}\2[0-9]{1,2}|(?:19|20)[0-9]{2}:[01][0-9]:[0-3][0-9]"
    r"|[0-9]{1,2}([-/.])[0-9]{1,2}\3(?:[0-9]{4}|[0-9]{2})|[0-9]{8}"
    r"|[0-9]{4}-[0-9]{3}|[0-9]{4}-?W[0-9]{2}(?:-?[1-7])?)"
    r"(?:(?P<separator> AT | ?[,;] ?|[ T_:-])(?P<clock>.+))?"
)
# Clocks as file names and ISO 8601's basic format spell them: 12-05-30, 12.05.30, 120530, 1205.
_CLOCK_WITHOUT_COLONS = re.compile(
    r"([0-9]{1,2})([-._])([0-9]{2})\2([0-9]{2})|([0-9]{2})([0-9]{2})([0-9]{2})?(?![0-9])"
)
_COMPACT_DATE = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]([0-9]{2}){0,3}")
# Other dates that pass for plain numbers, by their count of digits.
_DIGIT_DATE_FORMATS = {
    4: ("%y%m", "%m%d"),
    5: ("%y%j",),
    6: ("%y%m%d", "%Y%m", "%G%V"),
    7: ("%Y%j",),
    8: ("%y%m%d%H", "%m%d%Y", "%d%m%Y"),
    9: ("%Y%j%H",),
    10: ("%y%m%d%H%M",),
    11: ("%Y%j%H%M",),
    12: ("%y%m%d%H%M%S",),
    13: ("%Y%j%H%M%S",),
    17: ("%Y%m%d%H%M%S%f",),
}
_DIGIT_CLOCK = re.compile(r"([0-2]?[0-9])([0-5][0-9])([0-5][0-9](?:\.[0-9]+)?)?")
DOTTED_CLOCK = re.compile(r"([0-2]?[0-9])(?:\.([0-5][0-9]?))?")  # 12.05, or 12.5 for 12.50
_MONTH_NAME = re.compile(r"(?<![A-Z])(JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)")


class _UnclearTimeError(ValueError):
    """A cell cannot be read for certain. The message is a sentence that lacks its subject."""


class Timestamp(NamedTuple):
    """The parsed value of one cell."""

    kind: TimeKind
    value: Decimal  # a number as written; otherwise seconds, for a date since day 0 in UTC
    offset_s: int = 0  # ahead of UTC


class _Notation(NamedTuple):
    """How to read ambiguous cells, if the heading or the other cells settle it, or else None."""

    day_first: bool | None = None  # in 01/02/2024
    minutes_first: bool | None = None  # in 12:05


@dataclass(frozen=True)
class TextColumn:
    """A column of the file as text, before it is parsed."""

    heading: str
    cells: list[str]

    @cached_property
    def words(self) -> list[str]:
        """The heading's words, in lower case."""
        return split_words(self.heading)

    @cached_property
    def content(self) -> str:
        """What the first cell holds: "number", "clock", "date", "datetime" or "text"."""
        cell = self.cells[0]
        if _NUMBER.fullmatch(cell):
            return "number"
        try:
            day_first = _find_day_first([cell]) is not False  # a guess will do here
            kind = _parse_cell(cell, _Notation(day_first, minutes_first=False)).kind
        except _UnclearTimeError:
            return "date" if _YEAR_LAST.fullmatch(cell) else "text"
        if "date" not in kind:
            return "clock"
        return "datetime" if re.search(r"[0-9][T_ ][0-9]+$|[^0-9][0-9]{1,2}:", cell) else "date"


@dataclass(frozen=True)
class TimeColumn:
    """A parsed column, with a timestamp for each row of the file."""

    path: Path
    lines: list[int]  # each row's line number in the file
    column: TextColumn  # as written, for messages
    timestamps: list[Timestamp]
    unit_s: Decimal | None = None  # the length of the values' unit; None if the file does not say

    def make_error(self, row: int, complaint: str) -> InputError:
        """Return an InputError that gives a row's line number and cell, and then `complaint`."""
        cell = self.column.cells[row][:60]
        return InputError(f"{self.path}, line {self.lines[row]}: {cell!r} {complaint}")


def parse_column(column: TextColumn, lines: list[int], path: Path) -> TimeColumn:
    """Parse a column, whose cells must all be of one kind. `lines` and `path` are for errors."""
    check_filled(column, lines, path)
    times = TimeColumn(path, lines, column, [], Decimal(1))
    notation = _find_notation(column)
    for row, cell in enumerate(column.cells):
        try:
            times.timestamps.append(_parse_cell(cell, notation))
        except _UnclearTimeError as error:
            raise times.make_error(row, str(error)) from None
        kind, first_kind = times.timestamps[row].kind, times.timestamps[0].kind
        if kind != first_kind:
            raise times.make_error(row, f"is {kind}, but the first is {first_kind}")
    if times.timestamps[0].kind != "a number":
        return times
    unit_s = _find_unit(column, path)
    is_compact = all(_COMPACT_DATE.fullmatch(cell) for cell in column.cells)
    if is_compact or ((unit_s is None or unit_s >= DAY_SECONDS) and _could_be_dates(column)):
        raise InputError(
            f"{path}, line {lines[0]}: {column.cells[0]} could be a date or a number;"
            " write dates as 2024-05-01T12:30, or numbers with a decimal point"
        )
    if unit_s in (None, HOUR_SECONDS) and _could_be_clocks(column):
        number = "a fraction of an hour as 12.500" if unit_s else 'head numbers "time (s)"'
        raise times.make_error(0, f"could be a clock time or a number; write 12:05, or {number}")
    return replace(times, unit_s=unit_s)


def check_filled(column: TextColumn, lines: list[int], path: Path) -> None:
    """Raise InputError if a cell of the column is empty."""
    if "" in column.cells:
        raise InputError(f"{path}, line {lines[column.cells.index('')]} has no time")


def split_words(heading: str) -> list[str]:
    """Split a heading such as "ElapsedTime-ms" into lower-case words, dropping any digits."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading)
    return re.findall(r"[^\W\d_]+", spaced.casefold())


def _find_notation(column: TextColumn) -> _Notation:
    """Work out the order of day and month, and of a clock's fields, for a whole column."""
    heading, units_s = column.heading.lower(), {UNIT_SECONDS.get(word) for word in column.words}
    day_first = _find_day_first(column.cells) if _YEAR_LAST.match(column.cells[0]) else None
    if order := re.search(r"\b(dd?|mm?)[-/.](dd?|mm?)[-/.]yy", heading):
        day_first = order[1].startswith("d")
    if HOUR_SECONDS in units_s or "hhmm" in heading:
        return _Notation(day_first, minutes_first=False)
    has_small_unit = MINUTE_SECONDS in units_s or 1 in units_s
    return _Notation(day_first, minutes_first=True if has_small_unit else None)


def _find_day_first(cells: Sequence[str]) -> bool | None:
    """Return whether dates such as 01/02/2024 start with the day, if a number over 12 shows it."""
    for cell in cells:
        if (match := _YEAR_LAST.match(cell)) and max(int(match[1]), int(match[3])) > 12:
            return int(match[1]) > 12
    return None


def _find_unit(column: TextColumn, path: Path) -> Decimal | None:
    """Return the unit that a heading gives to plain numbers, in seconds, or None if it has none."""
    heading = re.split(r"(?i)[ _(](?:since|after|from|of)[ _]", column.heading)
    bracketed = re.findall(r"[(\[][^)\]]*[)\]]", " ".join(heading[1:]))
    naming = " ".join([heading[0], *bracketed])
    words = split_words(naming)
    units_s = {UNIT_SECONDS[word] for word in words if word in UNIT_SECONDS}
    scaled = units_s and re.search(r"[(\[][^)\]]*[0-9]|[0-9] ?[a-z]", naming)
    if len(units_s) > 1 or scaled or {"m", "mm", "hhmm", "hhmmss"} & {*words}:
        raise InputError(
            f"{path}: the heading {column.heading[:60]!r} does not give one clear unit;"
            ' head numbers as "time (ms)", "time (s)" or "time (min)", or write 12:05'
        )
    return units_s.pop() if units_s else None


def _could_be_dates(column: TextColumn) -> bool:
    """Return whether numbers such as 240131, 240201 are dates by their heading or their spacing."""
    width = len(column.cells[0])
    is_headed = width in (6, 7, 8) and bool({"date", "dates", "month"} & {*column.words})
    for fmt in _DIGIT_DATE_FORMATS.get(width, ()):
        with suppress(ValueError):
            # A week needs its weekday. strptime also takes fields of one digit, hence the check.
            dates = [datetime.strptime(f"{cell} 1", f"{fmt} %u") for cell in column.cells]
            pairs = zip(dates, column.cells, strict=True)
            if all(1900 <= d.year < 2100 and f"{d:{fmt}}"[:width] == cell for d, cell in pairs):
                seconds = [Decimal((day - dates[0]).total_seconds()) for day in dates]
                if is_headed or _is_more_even(seconds, column.cells):
                    return True
    return False


def _could_be_clocks(column: TextColumn) -> bool:
    """Return whether numbers such as 1155, 1200 or 11.55, 12.00 are more even as clock times."""
    cells = column.cells
    if "year" in column.words or all(cell.endswith(".0") for cell in cells):
        return False
    has_two_decimals = any(re.search(r"\.[0-9]{2}$", cell) for cell in cells)
    if has_two_decimals and Decimal(cells[0]) >= 1 and all(map(DOTTED_CLOCK.fullmatch, cells)):
        cells = [f"{Decimal(cell) * 100:.0f}" for cell in cells]
    if not all(map(_DIGIT_CLOCK.fullmatch, cells)):
        return False
    counts = [n // 10_000 * 3600 + n // 100 % 100 * 60 + n % 100 for n in map(Decimal, cells)]
    return _is_more_even(counts, cells)


def _is_more_even(times: Sequence[Decimal], cells: Sequence[str]) -> bool:
    """Return whether `times` rise in clearly more even steps than `cells` do as plain numbers."""
    steps, plain = ([b - a for a, b in pairwise(each)] for each in (times, map(Decimal, cells)))
    if min(steps + plain) <= 0:
        return False
    return max(steps) / min(steps) * _MIN_EVENNESS_GAIN < max(plain) / min(plain)


def _parse_cell(cell: str, notation: _Notation) -> Timestamp:
    """Parse one cell, trying each form in turn. Raise _UnclearTimeError if none fits."""
    if _NUMBER.fullmatch(cell):
        return Timestamp("a number", Decimal(cell))
    text = " ".join(cell.upper().split())
    if match := _NUMERIC_DATE.fullmatch(text):
        day = _parse_numeric_date(match["date"], notation.day_first)
        return _join_date_and_clock(day, _add_colons(match["clock"], match["separator"]))
    if (clock := _CLOCK.fullmatch(text)) and (clock["minute"] or clock["half"]):
        return _parse_lone_clock(clock, notation.minutes_first)
    if (match := _DAYS_AND_CLOCK.fullmatch(text)) and (clock := _CLOCK.fullmatch(match[2])):
        return Timestamp("a length of time", int(match[1]) * DAY_SECONDS + _count_seconds(clock))
    if (match := _LENGTH.fullmatch(cell)) and (unit_s := UNIT_SECONDS.get(match[2].casefold())):
        return Timestamp("a length of time", Decimal(match[1]) * unit_s)
    if _MONTH_NAME.search(text):
        clock = _CLOCK_AMONG_WORDS.search(text)
        words = text.replace(clock[0], " ", 1) if clock else text
        return _join_date_and_clock(_parse_worded_date(words), clock[0] if clock else None)
    if re.fullmatch(r"[+-]?[0-9]+,[0-9]+(\.[0-9]+)?", cell):
        causes = "a decimal comma, a thousands comma or two columns"
        raise _UnclearTimeError(f"has {causes}; write one number, as 1200.5")
    raise _diagnose(cell)


def _diagnose(text: str) -> _UnclearTimeError:
    """Return an error with the likeliest reason why a text is not a time."""
    if re.search(r"[,;\t]", text):
        return _UnclearTimeError('has several columns; keep only one, or head only one "time"')
    if re.search(r":[0-9.]+ ?(?![AP]M|UTC|GMT)[A-Za-z/_]{3,}$", text):
        return _UnclearTimeError("names a time zone; write UTC, or an offset such as +02:00")
    expected = "one number, such as 1.5, or one ISO date, such as 2024-05-01T12:30"
    return _UnclearTimeError(f"is not {expected}")


@lru_cache(maxsize=64)
def _parse_numeric_date(text: str, day_first: bool | None) -> date:
    """Parse a date that is written in digits, such as 2024-05-01, 20240501 or 13/05/2024."""
    try:
        if match := _YEAR_LAST.fullmatch(text):
            first, second, year = int(match[1]), int(match[3]), match[4]
            if len(year) == 4 and (day_first is not None or first == second):
                day, month = (first, second) if day_first else (second, first)
                return date(int(year), month, day)
        elif re.fullmatch("[0-9]+(-[0-9]+)?|.*W.*", text):  # basic, ordinal and week dates
            return parser.isoparse(text).date()
        else:
            return date(*map(int, re.split(r"\D", text)))
    except (ValueError, OverflowError):
        raise _UnclearTimeError("is not a date in the calendar") from None
    raise _UnclearTimeError(
        "could have its day or its month first; write an ISO date, such as 2024-05-01"
    )


@lru_cache(maxsize=64)
def _parse_worded_date(text: str) -> date:
    """Parse a date with a month's name. Two defaults show whether dateutil filled anything in."""
    numbers = sorted(re.findall("[0-9]+", text), key=len)
    if len(numbers) != 2 or len(numbers[1]) != 4:
        raise _UnclearTimeError("needs one day and a year of four digits, as in 1 May 2024 12:30")
    with suppress(ValueError, OverflowError):
        defaults = datetime(2000, 1, 1), datetime(2004, 3, 2)
        one, other = (parser.parse(text, default=day, ignoretz=True) for day in defaults)
        if one == other and [one.day, one.year] == [int(number) for number in numbers]:
            return one.date()
    raise _diagnose(text.replace(",", ""))


def _add_colons(clock: str | None, separator: str | None) -> str | None:
    """Respell a clock such as 12-05-30 or 120530, after a date and `separator`, as 12:05:30."""
    if clock is None or ":" in clock[:3]:
        return clock
    if separator and separator.strip() in (",", ";"):
        raise _diagnose(separator)
    if match := _CLOCK_WITHOUT_COLONS.match(clock):
        fields = match.group(1, 3, 4) if match[1] else match.group(5, 6, 7)
        return ":".join(filter(None, fields)) + clock[match.end() :]
    if separator in ("_", "-") and re.fullmatch(r"[0-9]{2}[-_][0-9]{2}", clock):
        return f"{clock[:2]}:{clock[3:]}"
    if re.match(r"[0-9]{1,2}(\.[0-9]+|-[0-9]+$)", clock):
        other = "a fraction of an hour" if "." in clock else "a UTC offset"
        raise _UnclearTimeError(f"could end in minutes or in {other}; write the time as 12:05")
    return clock


def _join_date_and_clock(day: date, clock_text: str | None) -> Timestamp:
    """Return the timestamp of a date and the time of day, if any, that was written with it."""
    midnight_s = day.toordinal() * DAY_SECONDS
    if clock_text is None:
        return Timestamp("a date with no time zone", Decimal(midnight_s))
    clock = _CLOCK.fullmatch(clock_text)
    if not clock:
        raise _diagnose(clock_text)
    if clock["fraction"] and not clock["second"]:
        raise _UnclearTimeError("could end in seconds or in part of a minute; write 12:05:30")
    seconds = _count_seconds(clock)
    if seconds > DAY_SECONDS:
        raise _UnclearTimeError("has a time of day beyond 24:00")
    if not clock["zone"]:
        return Timestamp("a date with no time zone", midnight_s + seconds)
    offset_s = _parse_offset(clock["zone"])
    return Timestamp("a date with a time zone", midnight_s + seconds - offset_s, offset_s)


def _parse_lone_clock(clock: re.Match[str], minutes_first: bool | None) -> Timestamp:
    """Parse a clock time that has no date.

    Two fields are hours and minutes, unless the heading or a decimal point says otherwise.
    """
    seconds = _count_seconds(clock)
    if not (clock["second"] or clock["half"] or clock["zone"]):
        if minutes_first or (clock["fraction"] and minutes_first is None):
            seconds = int(clock["hour"]) * MINUTE_SECONDS + Decimal(clock[0].partition(":")[2])
            return Timestamp("a clock time", seconds)
        if minutes_first is None and seconds > DAY_SECONDS:
            raise _UnclearTimeError(
                'could start with hours or minutes; head it "time (hh:mm)" or "time (mm:ss)"'
            )
    if clock["fraction"] and not clock["second"]:
        raise _UnclearTimeError("could end in seconds or in part of a minute; write 12:05:30")
    if not clock["zone"]:
        return Timestamp("a clock time", seconds)
    if clock["zone"].startswith("-") and not clock["second"]:
        raise _UnclearTimeError("could be a span or have a UTC offset; write one time, as 12:05:00")
    offset_s = _parse_offset(clock["zone"])
    return Timestamp("a clock time with a time zone", seconds - offset_s, offset_s)


def _count_seconds(clock: re.Match[str]) -> Decimal:
    """Return the seconds since midnight of a match of `_CLOCK`, ignoring its zone."""
    hours = int(clock["hour"])
    if clock["half"]:
        if not 1 <= hours <= 12:
            raise _UnclearTimeError("has AM or PM, but an hour that is not from 1 to 12")
        hours = hours % 12 + (12 if clock["half"] == "P" else 0)
    minutes = hours * 60 + int(clock["minute"] or 0)
    return minutes * MINUTE_SECONDS + int(clock["second"] or 0) + Decimal(clock["fraction"] or 0)


@lru_cache(maxsize=64)
def _parse_offset(zone: str) -> int:
    """Return a zone's seconds ahead of UTC. "UTC+2" is ahead, as people mean it, unlike POSIX."""
    match = re.search(r"([+-])([0-9]{1,2}?):?([0-9]{2})?(?![0-9:])", zone)
    if not match:
        return 0
    hours, minutes = int(match[2]), int(match[3] or 0)
    offset_s = (hours * HOUR_SECONDS + minutes * MINUTE_SECONDS) * (-1 if match[1] == "-" else 1)
    if minutes not in (0, 30, 45) or not -12 * HOUR_SECONDS <= offset_s <= 14 * HOUR_SECONDS:
        raise _UnclearTimeError(f"ends in {zone}, which is the UTC offset of no time zone")
    return offset_s
