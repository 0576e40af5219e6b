"""One cell of a time file: a number, a clock time, or a date with or without one.

dateutil fills in whatever a text leaves out, and reads the "-05" of "12-05" as a UTC offset. So a
cell is first split into date, clock and zone, and a form that has two readings is refused.
"""

import re
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Literal, NamedTuple

from dateutil import parser

MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86_400
_UNIT_NAMES = {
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
UNITS_S = {name: Decimal(size) for size, names in _UNIT_NAMES.items() for name in names.split()}

Kind = Literal[
    "a number",
    "a length of time",
    "a clock time",
    "a clock time with a time zone",
    "a date with no time zone",
    "a date with a time zone",
]

NUMBER = re.compile(r"[+-]?(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,2})?")
YEAR_LAST = re.compile(r"([0-9]{1,2})([-/.])([0-9]{1,2})\2([0-9]{4}|[0-9]{2})(?![0-9])")
_LENGTH = re.compile(rf"({NUMBER.pattern}) ?([^\W\d]+)")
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
    r"(?:(?P<mark> AT | ?[,;] ?|[ T_:-])(?P<clock>.+))?"
)
# Clocks as file names and ISO 8601's basic format spell them: 12-05-30, 12.05.30, 120530, 1205.
_CLOCK_WITHOUT_COLONS = re.compile(
    r"([0-9]{1,2})([-._])([0-9]{2})\2([0-9]{2})|([0-9]{2})([0-9]{2})([0-9]{2})?(?![0-9])"
)
_MONTH_NAME = re.compile(r"(?<![A-Z])(JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)")
_UNREADABLE = "is not one number, such as 1.5, or one ISO date, such as 2024-05-01T12:30"


class UnclearTimeError(ValueError):
    """A cell cannot be read for certain. The message is a sentence that lacks its subject."""


class Moment(NamedTuple):
    kind: Kind
    value: Decimal  # a number as written; otherwise seconds, for a date since day 0 in UTC
    offset_s: int = 0  # ahead of UTC


class Notation(NamedTuple):
    """What a column's heading, or the column as a whole, settles about its cells."""

    day_first: bool | None = None  # in 01/02/2024
    minutes_first: bool | None = None  # in 12:05


def parse_moment(cell: str, notation: Notation) -> Moment:
    """Read one cell, or raise UnclearTimeError."""
    if NUMBER.fullmatch(cell):
        return Moment("a number", Decimal(cell))
    text = " ".join(cell.upper().split())
    if found := _NUMERIC_DATE.fullmatch(text):
        day = _parse_numeric_date(found["date"], notation.day_first)
        return _combine(day, _add_colons(found["clock"], found["mark"]))
    if (clock := _CLOCK.fullmatch(text)) and (clock["minute"] or clock["half"]):
        return _parse_lone_clock(clock, notation.minutes_first)
    if (found := _DAYS_AND_CLOCK.fullmatch(text)) and (clock := _CLOCK.fullmatch(found[2])):
        return Moment("a length of time", int(found[1]) * DAY_S + _count_seconds(clock))
    if (found := _LENGTH.fullmatch(cell)) and (unit_s := UNITS_S.get(found[2].casefold())):
        return Moment("a length of time", Decimal(found[1]) * unit_s)
    if _MONTH_NAME.search(text):
        clock = _CLOCK_AMONG_WORDS.search(text)
        words = text.replace(clock[0], " ", 1) if clock else text
        return _combine(_parse_worded_date(words), clock[0] if clock else None)
    if re.fullmatch(r"[+-]?[0-9]+,[0-9]+(\.[0-9]+)?", cell):
        causes = "a decimal comma, a thousands comma or two columns"
        raise UnclearTimeError(f"has {causes}; write one number, as 1200.5")
    raise _explain(cell)


def _explain(text: str) -> UnclearTimeError:
    if re.search(r"[,;\t]", text):
        return UnclearTimeError('has several columns; keep only one, or head only one "time"')
    if re.search(r":[0-9.]+ ?(?![AP]M|UTC|GMT)[A-Za-z/_]{3,}$", text):
        return UnclearTimeError("names a time zone; write UTC, or an offset such as +02:00")
    return UnclearTimeError(_UNREADABLE)


@lru_cache(maxsize=64)
def _parse_numeric_date(text: str, day_first: bool | None) -> date:
    try:
        if found := YEAR_LAST.fullmatch(text):
            first, second, year = int(found[1]), int(found[3]), found[4]
            if len(year) == 4 and (day_first is not None or first == second):
                day, month = (first, second) if day_first else (second, first)
                return date(int(year), month, day)
        elif re.fullmatch("[0-9]+(-[0-9]+)?|.*W.*", text):  # basic, ordinal and week dates
            return parser.isoparse(text).date()
        else:
            return date(*map(int, re.split(r"\D", text)))
    except (ValueError, OverflowError):
        raise UnclearTimeError("is not a date in the calendar") from None
    raise UnclearTimeError(
        "could have its day or its month first; write an ISO date, such as 2024-05-01"
    )


@lru_cache(maxsize=64)
def _parse_worded_date(text: str) -> date:
    """Read a date with a month's name. Two defaults show whether dateutil filled anything in."""
    numbers = sorted(re.findall("[0-9]+", text), key=len)
    if len(numbers) != 2 or len(numbers[1]) != 4:
        raise UnclearTimeError("needs one day and a year of four digits, as in 1 May 2024 12:30")
    with suppress(ValueError, OverflowError):
        defaults = datetime(2000, 1, 1), datetime(2004, 3, 2)
        one, other = (parser.parse(text, default=day, ignoretz=True) for day in defaults)
        if one == other and [one.day, one.year] == [int(number) for number in numbers]:
            return one.date()
    raise _explain(text.replace(",", ""))


def _add_colons(clock: str | None, mark: str | None) -> str | None:
    """Respell the clock that follows a date and `mark` as 12:05:30."""
    if clock is None or ":" in clock[:3]:
        return clock
    if mark and mark.strip() in (",", ";"):
        raise _explain(mark)
    if found := _CLOCK_WITHOUT_COLONS.match(clock):
        fields = found.group(1, 3, 4) if found[1] else found.group(5, 6, 7)
        return ":".join(filter(None, fields)) + clock[found.end() :]
    if mark in ("_", "-") and re.fullmatch(r"[0-9]{2}[-_][0-9]{2}", clock):
        return f"{clock[:2]}:{clock[3:]}"
    if re.match(r"[0-9]{1,2}(\.[0-9]+|-[0-9]+$)", clock):
        other = "a fraction of an hour" if "." in clock else "a UTC offset"
        raise UnclearTimeError(f"could end in minutes or in {other}; write the time as 12:05")
    return clock


def _combine(day: date, clock_text: str | None) -> Moment:
    midnight_s = day.toordinal() * DAY_S
    if clock_text is None:
        return Moment("a date with no time zone", Decimal(midnight_s))
    if not (clock := _CLOCK.fullmatch(clock_text)):
        raise _explain(clock_text)
    if clock["fraction"] and not clock["second"]:
        raise UnclearTimeError("could end in seconds or in part of a minute; write 12:05:30")
    if (seconds := _count_seconds(clock)) > DAY_S:
        raise UnclearTimeError("has a time of day beyond 24:00")
    if not clock["zone"]:
        return Moment("a date with no time zone", midnight_s + seconds)
    offset_s = _parse_offset(clock["zone"])
    return Moment("a date with a time zone", midnight_s + seconds - offset_s, offset_s)


def _parse_lone_clock(clock: re.Match[str], minutes_first: bool | None) -> Moment:
    """Two fields are hours and minutes, unless the heading or a decimal point says otherwise."""
    seconds = _count_seconds(clock)
    if not (clock["second"] or clock["half"] or clock["zone"]):
        if minutes_first or (clock["fraction"] and minutes_first is None):
            seconds = int(clock["hour"]) * MINUTE_S + Decimal(clock[0].partition(":")[2])
            return Moment("a clock time", seconds)
        if minutes_first is None and seconds > DAY_S:
            raise UnclearTimeError(
                'could start with hours or minutes; head it "time (hh:mm)" or "time (mm:ss)"'
            )
    if clock["fraction"] and not clock["second"]:
        raise UnclearTimeError("could end in seconds or in part of a minute; write 12:05:30")
    if not clock["zone"]:
        return Moment("a clock time", seconds)
    if clock["zone"].startswith("-") and not clock["second"]:
        raise UnclearTimeError("could be a span or have a UTC offset; write one time, as 12:05:00")
    offset_s = _parse_offset(clock["zone"])
    return Moment("a clock time with a time zone", seconds - offset_s, offset_s)


def _count_seconds(clock: re.Match[str]) -> Decimal:
    hour, minute, second, fraction, half = clock.group(
        "hour", "minute", "second", "fraction", "half"
    )
    hours = int(hour)
    if half:
        if not 1 <= hours <= 12:
            raise UnclearTimeError("has AM or PM, but an hour that is not from 1 to 12")
        hours = hours % 12 + (12 if half == "P" else 0)
    whole = hours * HOUR_S + int(minute or 0) * MINUTE_S + int(second or 0)
    return whole + Decimal(fraction or 0)


@lru_cache(maxsize=64)
def _parse_offset(zone: str) -> int:
    """Seconds ahead of UTC. "UTC+2" is two hours ahead, as people mean it, and not as in POSIX."""
    found = re.search(r"([+-])([0-9]{1,2}?):?([0-9]{2})?(?![0-9:])", zone)
    if not found:
        return 0
    hours, minutes = int(found[2]), int(found[3] or 0)
    offset_s = (hours * HOUR_S + minutes * MINUTE_S) * (-1 if found[1] == "-" else 1)
    if minutes not in (0, 30, 45) or not -12 * HOUR_S <= offset_s <= 14 * HOUR_S:
        raise UnclearTimeError(f"ends in {zone}, which is the UTC offset of no time zone")
    return offset_s
