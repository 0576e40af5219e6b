"""Ordering a folder's images, and finding missing frames, by the numbers in their names.

A plain natural sort is not enough, since a hyphen may be a minus or a separator (t_-1, frame-1),
and a point may be decimal or divide counters (0.25, v1.10). Each is judged from all the names that
have the same text before it. A token is a run of digits with any sign, points and exponent.
Dates, 12-hour clocks and numbers such as 0p25 are first respelled in a form that sorts.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np

from anytween.errors import InputError

_MAX_GAP_FRAMES = 1000  # a longer jump is a new numbering, not a loss
_MAX_COUNTER_DIGITS = 8  # a longer number is a time, and no frame number
# By the number of digits.
_DATE_FORMATS = {6: "%y%m%d", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_TOKEN = re.compile(r"((?:(?<![0-9])[-+])?[0-9]+(?:[.,][0-9]+)*(?:e[-+]?[0-9]{1,2}(?![0-9]))?)")
_P_FOR_POINT = re.compile(r"(?<![a-z0-9])(m|t|z|time)?[0-9]+p[0-9]|(?<![0-9])0p[0-9]")
_TWELVE_HOUR_CLOCK = re.compile(  # with any date before it, whose day could pass for the hour
    r"(?<![0-9])(?P<date>[0-9]{4}\D[0-9]{2}\D[0-9]{2}\D+|[0-9]{8})?(?P<hour>1[0-2]|0?[1-9])"
    r"(?:([.:_-]?)(?P<minute>[0-5][0-9])(?:\3(?P<second>[0-5][0-9](?:\.[0-9]+)?))?)?"
    r"[\s_-]?(?P<half>[ap])\.?m\.?(?![a-z])"
)
_WEEKDAY = re.compile(r"(?<![a-z])(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?(?![a-z])")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DATE_FIELDS = {  # by strftime's letters
    "Y": "(?P<year>(?:19|20)[0-9]{2})",
    "y": "(?P<year>[012][0-9])",
    "m": "(?P<month>[01][0-9]|(?<![0-9])[1-9](?![0-9]))",
    "b": f"(?<![a-z])(?P<month>{'|'.join(_MONTHS)})"
    "(?:r?uary|ch|il|[ety]|ust|t?ember|ober)?(?![a-z])",
    "d": "(?P<day>[0-3][0-9]|(?<![0-9])[1-9](?![0-9]))(?:st|nd|rd|th)?",
}
# Orders of those fields, the fullest first. Those in one group compete for the same names.
_DATE_LAYOUTS = ("Ymd dmY mdY Ybd dbY bdY", "bY Yb", "dby ybd", "ymd dmy mdy", "db bd", "b")
_MAX_SHORT_DATE_STEP_DAYS = 40  # on average; sparser names like 12-15-21 are rather clock times

# A name as pairs: some text, and the numbers that follow it. "v1.10" has the numbers 1 and 10.
ParsedName = list[tuple[str, list[str]]]


class _DateReading(NamedTuple):
    """The dates that a folder's names hold, if their fields are in one particular order."""

    layout: str
    pattern: re.Pattern[str]
    dates: dict[str, date]  # by stem
    order: list[str]  # the stems, by date
    start: int  # of the date within the last name
    span_days: int


def sort_frames(files: Sequence[Path]) -> list[Path]:
    """Return the files in playing order: 9 comes before 10, 0.25 before 0.5, and -2 before -1."""
    keys = {
        file: [(text, [Decimal(number) for number in numbers]) for text, numbers in name]
        for file, name in zip(files, _parse_names(files), strict=True)
    }
    return sorted(files, key=lambda file: (keys[file], file.name))


def find_frame_steps(files: Sequence[Path]) -> list[int]:
    """Return the frames from each sorted image to the next: 1, unless a number is skipped.

    Only a plain counter can skip. That is a single number in which the names differ, which is no
    date and goes up by multiples of one increment, and by the increment itself a third of the time.
    """
    no_gaps, numbers = [1] * (len(files) - 1), _read_varying_numbers(files)
    if not numbers:
        return no_gaps
    values = [Fraction(Decimal(number)) for number in numbers]
    steps = [later - earlier for earlier, later in pairwise(values)]
    increment = min(steps)
    if increment <= 0 or any(step % increment for step in steps):
        return no_gaps
    if max(steps) > increment * _MAX_GAP_FRAMES:
        return no_gaps
    is_whole = all(number.isdigit() for number in numbers)
    if 3 * steps.count(increment) < len(steps) or (is_whole and _are_dates(numbers)):
        return no_gaps
    return [step // increment for step in steps]


def find_first_number(files: Sequence[Path]) -> int | None:
    """Return the first sorted image's number, if the names count by ones and not in decimals."""
    numbers = _read_varying_numbers(files)
    if not all(number.isdigit() and len(number) <= _MAX_COUNTER_DIGITS for number in numbers):
        return None
    by_ones = any(int(later) - int(earlier) == 1 for earlier, later in pairwise(numbers))
    return int(numbers[0]) if by_ones else None


def _read_varying_numbers(files: Sequence[Path]) -> Sequence[str]:
    """Return each name's number if the names differ in just one, or else nothing."""
    names = _parse_names(files)
    if len({tuple((text, len(numbers)) for text, numbers in name) for name in names}) > 1:
        return ()
    fields = [[number for _, numbers in name for number in numbers] for name in names]
    varying = [column for column in zip(*fields, strict=True) if len(set(column)) > 1]
    return varying[0] if len(varying) == 1 else ()


def _parse_names(files: Sequence[Path]) -> list[ParsedName]:
    """Split each file's stem into its text and its numbers."""
    stems = _respell_dates([file.stem.lower().replace("\N{MINUS SIGN}", "-") for file in files])
    stems = [_TWELVE_HOUR_CLOCK.sub(_respell_clock, stem) for stem in stems]
    if any(map(_P_FOR_POINT.search, stems)):  # m0p25 is -0.25
        stems = [re.sub("(?<=[0-9])p(?=[0-9])", ".", stem) for stem in stems]
        stems = [re.sub("(?<=[_=])m(?=[0-9])", "-", stem) for stem in stems]
    # In a split name, text and tokens alternate. Tokens are grouped by all the text before them.
    splits = [_TOKEN.split(stem) for stem in stems]
    columns: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for parts in splits:
        for place in range(1, len(parts), 2):
            columns[tuple(parts[:place:2])].append(parts[place])
    numbers = {texts: _parse_numbers(tokens, texts[-1]) for texts, tokens in columns.items()}
    names = []
    for parts in splits:
        name = [
            (parts[place - 1], numbers[tuple(parts[:place:2])][parts[place]])
            for place in range(1, len(parts), 2)
        ]
        names.append([*name, (parts[-1], [])])
    return names


def _respell_clock(clock: re.Match[str]) -> str:
    """Return a match of `_TWELVE_HOUR_CLOCK` on the 24-hour clock."""
    hour = int(clock["hour"]) % 12 + (12 if clock["half"] == "p" else 0)
    return f"{clock['date'] or ''} {hour}h{clock['minute'] or 0}m{clock['second'] or 0}s"


def _respell_dates(stems: list[str]) -> list[str]:
    """Put the year first in the names' dates, if they have any.

    The first date in a name counts. Of several readings, the one that spans the least time wins,
    and InputError is raised if another comes close to it and gives a different order.
    """
    for layouts in _DATE_LAYOUTS:
        readings = [found for layout in layouts.split() if (found := _read_dates(stems, layout))]
        if readings:
            break
    else:
        return stems
    best, *rivals = sorted(readings, key=lambda reading: (reading.start, reading.span_days))
    if best.layout in ("Ymd", "ymd"):
        return stems
    for rival in rivals:
        is_close = rival.start == best.start and rival.span_days <= 2 * best.span_days
        if is_close and rival.order != best.order:
            raise InputError(
                f"names such as {best.order[-1]!r} could have the day or the month first, so the"
                " order of the images is unclear; name them with dates such as 2024-05-01"
            )
    respelled = {
        stem: _WEEKDAY.sub("", best.pattern.sub(f" {day}_", stem, count=1))
        for stem, day in best.dates.items()
    }
    return [respelled.get(stem, stem) for stem in stems]


def _read_dates(stems: Sequence[str], layout: str) -> _DateReading | None:
    """Read a date in each name, or return None if a name with digits has none in this layout."""
    is_short = layout in ("ymd", "dmy", "mdy")
    fields = "[ _.,-]{0,2}".join(_DATE_FIELDS[letter] for letter in layout)
    guard = r"(?=[0-9]{2}\D[0-9]{2}\D[0-9]{2})" if is_short else ""
    before = "" if layout[0] == "b" else "(?<![0-9])"
    after = "" if layout[-1] == "b" else "(?![0-9])"
    pattern, dates, start = re.compile(before + guard + fields + after), {}, 0
    for stem in stems:
        if match := pattern.search(stem):
            found, start = {"year": "00", "day": "1"} | match.groupdict(), match.start()
            month = _MONTHS.index(found["month"]) + 1 if "b" in layout else int(found["month"])
            try:
                dates[stem] = date(int(f"20{found['year']}"[-4:]), month, int(found["day"]))
            except ValueError:
                return None
        elif re.search("[0-9]", stem):
            return None
    days = sorted(day.day for day in dates.values())
    if len(dates) < 2 or (layout == "db" and days == list(range(1, len(days) + 1))):
        return None  # 01_apr, 02_may are numbered already
    if "y" not in layout.lower():  # Nov, Dec, Jan, Feb run into the next year
        months = sorted({day.month for day in dates.values()})
        first = next((b for a, b in pairwise(months) if b - a > 6), 13)
        dates |= {stem: day.replace(year=1999) for stem, day in dates.items() if day.month >= first}
    span_days = (max(dates.values()) - min(dates.values())).days
    if is_short and span_days > _MAX_SHORT_DATE_STEP_DAYS * (len(dates) - 1):
        return None
    order = sorted(dates, key=dates.__getitem__)
    return _DateReading(layout, pattern, dates, order, start, span_days)


def _parse_numbers(tokens: Sequence[str], prefix: str) -> dict[str, list[str]]:
    """Map the tokens that follow `prefix` to their numbers: one real number each, or counters."""
    is_signed = _are_signed(tokens, prefix)
    unsigned = [token.lstrip("+-").replace(",", ".") for token in tokens]
    if not _are_real(unsigned, prefix, is_signed):
        return {token: re.findall("[0-9]+", token) for token in tokens}
    return {
        token: [f"-{magnitude}" if is_signed and token.startswith("-") else magnitude]
        for token, magnitude in zip(tokens, unsigned, strict=True)
    }


def _are_signed(tokens: Sequence[str], prefix: str) -> bool:
    """Tell whether a leading hyphen is a minus, as in t_-1, and no separator, as in frame-1."""
    hyphens = [token.startswith("-") for token in tokens]
    if not all(hyphens):
        return any(hyphens)
    is_padded = any(re.fullmatch("-0[0-9]*", token) for token in tokens)
    return prefix[-1:] in ("", "_", "=") and not is_padded


def _are_real(tokens: Sequence[str], prefix: str, is_signed: bool) -> bool:
    """Tell whether tokens such as 1.25 and 1e-3 are reals, and not versions, dates or counters."""
    if any(token.count(".") > 1 for token in tokens):
        return False
    if any("e" in token for token in tokens):  # s01e02 is an episode
        is_label = prefix[-1:].isalpha() and all(re.match("[0-9]+e", token) for token in tokens)
        return not is_label
    if is_signed:
        return True
    decimals = [token.partition(".")[2] for token in tokens]
    if len({len(digits) for digits in decimals}) == 1:  # both readings give one order
        return False
    if any(len(digits) > 1 and digits.endswith("0") for digits in decimals):  # 1.9, 1.10
        return False
    if any(re.match(r"0\.|[0-9]+$|.*\.0[0-9]", token) for token in tokens):  # 0.5, 2, 1.05
        return True
    return not re.search(r"(?<![a-z])(v|ver|version)[ _]?$", prefix) and not _are_counters(tokens)


def _are_counters(tokens: Sequence[str]) -> bool:
    """Tell whether the digits after the point count by ones, more evenly than as decimals."""
    halves = (token.partition(".") for token in tokens)
    pairs = sorted({(int(before), int(after)) for before, _, after in halves})
    counts = [b[1] - a[1] for a, b in pairwise(pairs) if a[0] == b[0]]
    rises = [b - a for a, b in pairwise(sorted({Decimal(token) for token in tokens}))]
    if not counts or not rises:
        return False
    return median_low(counts) == 1 and max(counts) < max(rises) / min(rises)


def _are_dates(tokens: Sequence[str]) -> bool:
    """Tell whether all are dates or times of day, which skip at the end of a month or an hour."""
    width = len(tokens[0])
    if width in (4, 6) and _are_times_of_day(tokens):
        return True
    if width not in _DATE_FORMATS or (width == 6 and tokens[0].startswith("00")):
        return False
    try:
        return all(datetime.strptime(token, _DATE_FORMATS[width]).year > 1900 for token in tokens)
    except ValueError:
        return False


def _are_times_of_day(tokens: Sequence[str]) -> bool:
    """Tell whether the tokens are evenly spaced when read as HHMM or HHMMSS."""
    digit_pairs = np.array([[int(token) // 100**n % 100 for n in range(3)] for token in tokens])
    return bool(digit_pairs.max() < 60 and np.ptp(np.diff(digit_pairs @ [1, 60, 3600])) == 0)
