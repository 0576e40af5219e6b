"""Reading a time file as a table: finding its headings, and the columns that hold the time.

Loggers and spreadsheets spread a time over several columns, such as "date", "hour" and "minute".
Each column is given a role from its heading and its first cell, and those with a role are combined.
A table in which some column might change the time in an unknown way is refused, never guessed at.
`time_values.py` parses the cells.
"""

import csv
import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise, product, takewhile, zip_longest
from pathlib import Path

from anytween.api.time_values import (
    DAY_SECONDS,
    DOTTED_CLOCK,
    HOUR_SECONDS,
    MINUTE_SECONDS,
    UNIT_SECONDS,
    TextColumn,
    TimeColumn,
    Timestamp,
    check_filled,
    parse_column,
    split_words,
)
from anytween.errors import InputError

MAX_HEADING_LINES = 3
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # and not a spreadsheet's error
_MISSING_VALUES = {"nan", "nat", "na", "n/a", "null", "none", "inf"}
_AM_OR_PM = re.compile(r"[AP]\.?M\.?", re.IGNORECASE)
_ZONE = re.compile(r"UTC|GMT|[ECMP][SD]T|[CEW]ES?T|BST|(UTC|GMT)?[+-][0-9]{2}:[0-9]{2}")
_WEEKDAY = re.compile(  # in English, German, French or Spanish
    r"((mon|tues?|wed|wednes|thu|thurs?|fri|sat|satur|sun)(day)?|mo|tu|we|th|fr|sa|su|di|mi|do|so"
    r"|(mon|diens|donners|frei|sams|sonn)tag|mittwoch|(lun|mar|mercre|jeu|vendre|same)(di|t?es)?"
    r"|mer|ven|sam|dim(anche)?|mi[eé](rcoles)?|jue(ves)?|vie(rnes)?|s[aá]b(ado)?|dom(ingo)?)\.?",
    re.IGNORECASE,
)
# A date that is incomplete or has no separators: May, 1 May, 05/01, 1.5., Day 3, 20240501.
_PARTIAL_DATE = re.compile(
    r"[0-9 ./-]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(r?uary|ch|il|[ety]|ust|t?ember|ober)?[0-9 ,./-]*|[0-3]?[0-9](/[0-3]?[0-9]|\.[01]?[0-9]\.)"
    r"|[01][0-9]-[0-3][0-9]|(day|week)[ _]?[0-9]+|(19|20)[0-9]{2}[01][0-9][0-3][0-9]",
    re.IGNORECASE,
)

# Words in headings.
_TIME_WORDS = {"t", "time", "times", "timestamp", "timestamps", "datetime", "date", "dates"}
_RELATED_WORDS = {"elapsed", "clock", "utc", "gmt", "epoch", "hhmm", "hhmmss", "day", "hour"}
_RELATED_WORDS |= {"hours", "minute", "minutes"} | (_TIME_WORDS - {"t"})
_RELATED_WORDS |= {"weekday", "dayofweek", "dow", "wday", "yday", "dayofyear", "julian", "jday"}
_SUBSECOND_HEADING = re.compile(r"(sub|centi|frac(tion(al)?)?)sec|(hundredths|tenths)$")
_ZONE_WORDS = {"zone", "timezone", "tz", "utcoffset", "dst"}
_DURATION_WORDS = {"exposure", "integration", "duration", "interval", "delta", "latency", "per"}
_FILLER_WORDS = {"of", "in", "the", "utc", "gmt", "local", "elapsed", "number", "no"}
_CALENDAR_WORDS = {"year": "year", "yyyy": "year", "yr": "year", "month": "month", "doy": "doy"}
_AMBIGUOUS_WORDS = {"d", "h", "hr", "s", "min", "us", "ps", "fs"}  # also height, minimum and so on
_TEMPERATURE_HEADINGS = [["t", "k"], ["t", "c"], ["t", "f"]]
_FIELD_NAMES = {DAY_SECONDS: "day", HOUR_SECONDS: "hour", MINUTE_SECONDS: "minute", 1: "second"}
_NEXT_UNIT_SECONDS = {HOUR_SECONDS: DAY_SECONDS, MINUTE_SECONDS: HOUR_SECONDS, 1: MINUTE_SECONDS}

_Row = tuple[int, str]  # a line's number and its text


def parse_table(text: str, path: Path) -> TimeColumn:
    """Return the time of each row of a file's text, from one column or from several."""
    filled = [(n, line) for n, line in enumerate(text.splitlines(), 1) if _strip_cell(line)]
    comments = list(takewhile(lambda row: _is_comment(row[1]), filled))
    rows = [row for row in filled if not _is_comment(row[1])]
    if comments and rows and not _is_heading(rows[0][1], rows[-1][1]):
        heading = comments[-1][1].lstrip("# ")  # numpy.savetxt writes its heading as a comment
        if _is_heading(heading, "") and not re.search("[0-9]", heading):
            rows.insert(0, (comments[-1][0], heading))
    lines, columns = _split_table(rows, path)
    if len(lines) < 2:
        raise InputError(f"{path} must hold at least two times, one a line")
    if len(columns) == 1:
        return parse_column(columns[0], lines, path)
    return _combine_columns(columns, lines, path)


def _strip_cell(cell: str) -> str:
    """Remove the spaces, delimiters and quotes around a cell or a line."""
    return cell.strip().strip(",; \t").strip("\"' ")


def _is_comment(line: str) -> bool:
    """Return whether a line starts with #, and is not a spreadsheet's error such as #N/A."""
    return "#" in line and bool(_COMMENT.match(_strip_cell(line)))


def _is_heading(text: str, last: str) -> bool:
    """Return whether `text` is a heading, and not a time that is missing or starts with a name.

    `last` is the same column's last cell, which shows what the data looks like.
    """
    text = _strip_cell(text)
    if _strip_cell(last)[:1].isalpha() and re.search("[0-9]", text):
        return TextColumn("", [text]).content == "text"
    return not text or (
        (text[0].isalpha() or text[0] in "_[(") and text.lower() not in _MISSING_VALUES
    )


def _is_heading_row(cells: Sequence[str], last: Sequence[str]) -> bool:
    """Return whether a row holds only headings, or the signs that stand in a row of units."""
    signs = r"[-%#\N{DEGREE SIGN}][CF]?"
    pairs = zip(cells, last, strict=False)
    return all(re.fullmatch(signs, cell) or _is_heading(cell, below) for cell, below in pairs)


def _split_cells(row: str, delimiter: str) -> list[str]:
    """Split one line into cells, honouring CSV's quotes."""
    try:
        reader = csv.reader([row], delimiter=delimiter, skipinitialspace=True)
        cells = next(reader) if '"' in row else row.split(delimiter)
    except csv.Error:  # a cell far longer than any time
        return [row]
    return [cell.strip().strip("'") for cell in cells]


def _find_headings(rows: list[_Row]) -> tuple[int, str, list[str]] | None:
    """Return the index, delimiter and cells of the row that heads a table of times, if any does."""
    candidates: list[tuple[tuple[bool, int], int, str, list[str]]] = []
    for index, delimiter in product(range(min(len(rows) - 1, MAX_HEADING_LINES)), ",;\t|"):
        headings = _split_cells(rows[index][1], delimiter)
        next_to_last, last = (_split_cells(row, delimiter) for _, row in rows[-2:])
        if len(last) == len(headings) + 1 and rows[index + 1][1].startswith('"1"'):
            headings.insert(0, "")  # R's write.table gives its row names no heading
        if len(headings) < 2 or not any(next_to_last[1:] + last[1:]):
            continue  # a title, such as "Time, in seconds"
        if candidates and any(TextColumn("", [cell]).content != "text" for cell in headings):
            continue  # the first row of values
        first = _split_cells(rows[index + 1][1], delimiter)[0]
        roles = {_classify_heading(heading) for heading in headings} - {None}
        if roles or (first and not headings[0]):
            # Prefer a row as wide as the data. Then take the last that names the time, since a
            # title may start with "Time" too, or else the first, since a row of units may follow.
            rank = len(headings) != len(last), -1 - index if "time" in roles else index
            candidates.append((rank, index, delimiter, headings))
    return min(candidates)[1:] if candidates else None


def _split_table(rows: list[_Row], path: Path) -> tuple[list[int], list[TextColumn]]:
    """Split the rows into columns, and return the data's line numbers with them."""
    found = _find_headings(rows)
    if not found:
        return _read_single_column(rows)
    index, delimiter, headings = found
    table = [(line, _split_cells(row, delimiter)) for line, row in rows[index + 1 :]]
    for _ in range(MAX_HEADING_LINES - 1 - index):  # further headings, such as a row of units
        if len(table) > 1 and _is_heading_row(table[0][1], table[-1][1]):
            below = table.pop(0)[1][: len(headings)]
            headings = [" ".join(two).strip() for two in zip_longest(headings, below, fillvalue="")]
    for line, cells in table:
        if any(cells[len(headings) :]):
            complaint = "has more columns than headings; write 1.5, not 1,5"
            raise InputError(f"{path}, line {line} {complaint}")
    columns = [
        TextColumn(heading, [cells[n] if n < len(cells) else "" for _, cells in table])
        for n, heading in enumerate(headings)
    ]
    if not headings[0] and _is_row_index(columns[0].cells):
        del columns[0]
    return [line for line, _ in table], [c for c in columns if c.heading or any(c.cells)]


def _is_row_index(cells: Sequence[str]) -> bool:
    """Return whether the cells count up by one, like the index that pandas and R write."""
    if not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    return all(int(later) - int(earlier) == 1 for earlier, later in pairwise(cells))


def _read_single_column(rows: list[_Row]) -> tuple[list[int], list[TextColumn]]:
    """Take each line as one cell. Only the heading lines that name the time can give it a unit."""
    top = [row for _, row in rows[:MAX_HEADING_LINES]]
    titles = [_strip_cell(row) for row in takewhile(lambda row: _is_heading(row, rows[-1][1]), top)]
    names = [title for title in titles if _classify_heading(title)]
    if titles and not names and re.fullmatch(r"[^0-9]*[(\[]\w+[)\]]", titles[-1]):
        names = titles[-1:]  # in another language, such as "Zeit (min)"
    body = rows[len(titles) :]
    cells = [_strip_cell(row).replace('"', "") for _, row in body]
    return [line for line, _ in body], [TextColumn(" ".join(names), cells)]


def _classify_heading(heading: str) -> str | None:
    """Return the role that a heading suggests, or None if it has nothing to do with the time.

    The roles are "time"; the fields "year", "month", "doy" (day of the year), "day", "hour",
    "minute", "second", "fraction" (in a stated unit) and "subsecond"; "zone"; "unit"; and
    "related", which only mentions a time.
    """
    words = split_words(heading)
    core = [word for word in words if word not in _FILLER_WORDS]
    if (
        not words
        or heading[0].isdigit()
        or _DURATION_WORDS & {*words}
        or words in _TEMPERATURE_HEADINGS
    ):
        return None
    if _ZONE_WORDS & {*words} or words in (["utc", "offset"], ["gmt", "offset"]):
        return "zone"
    if core in (["unit"], ["units"], ["time", "unit"], ["time", "units"]):
        return "unit"
    if _SUBSECOND_HEADING.match("".join(core)):
        return "subsecond"
    if core == ["day", "year"]:
        return "doy"
    if words[0] in _TIME_WORDS:
        return "time"
    if core and core[0] in _CALENDAR_WORDS and len(core) == 1:
        return _CALENDAR_WORDS[core[0]]
    if core and core[0] in UNIT_SECONDS and (len(core) == 1 or core[0] not in _AMBIGUOUS_WORDS):
        unit_s = UNIT_SECONDS[core[0]]
        return "fraction" if unit_s < 1 else _FIELD_NAMES.get(int(unit_s), "time")
    return "related" if _RELATED_WORDS & {*words} and not re.search("[0-9]", heading) else None


def _combine_columns(columns: list[TextColumn], lines: list[int], path: Path) -> TimeColumn:
    """Combine every column that bears on the time into one, or raise InputError."""
    roles = _assign_roles(columns, path)
    for column in roles.values():
        check_filled(column, lines, path)
    _join_calendar(roles, path)
    if "am_pm" in roles and "clock" not in roles and "hour" in roles:
        fields = [roles.pop(name) for name in ("hour", "minute", "second") if name in roles]
        rows = zip(*(field.cells for field in fields), strict=True)
        roles["clock"] = TextColumn("hh:mm", [":".join(c.zfill(2) for c in row) for row in rows])
    # The cells of the main columns are joined into one text a row, and parsed together.
    texts = ["datetime"] if "datetime" in roles else ["date", "clock"]
    parts = [roles.pop(name) for name in texts if name in roles]
    if "date" in roles and parts:  # a timestamp says all that a date beside it can
        del roles["date"]
    if not parts:
        names = [name for name in ("number", *_FIELD_NAMES.values(), "fraction") if name in roles]
        if not names:
            raise InputError(f'{path} has several columns; keep only one, or head only one "time"')
        parts = [roles.pop(names[0])]
        if unit := roles.pop("unit", None):
            parts.append(unit)
    if parts[-1].content in ("clock", "datetime"):
        parts += [roles.pop(name) for name in ("am_pm", "zone") if name in roles]
    cells = [" ".join(row) for row in zip(*(part.cells for part in parts), strict=True)]
    times = parse_column(TextColumn(" ".join(part.heading for part in parts), cells), lines, path)
    roles.pop("unit", None)
    # Numeric fields are then added to that, and any column that is left over must be constant.
    for name in ("day", "hour", "minute", "second", "number", "fraction"):
        if name in roles:
            times = _add_field(times, roles.pop(name))
    for column in roles.values():
        if len({*column.cells}) > 1:
            raise _conflict_error(path, times.column, column)
    return times


def _assign_roles(columns: list[TextColumn], path: Path) -> dict[str, TextColumn]:
    """Return the columns that bear on the time, by role. Raise InputError if two share one.

    The first cell refines a heading's role: "time" becomes "number", "clock", "date" or "datetime",
    and a column of AM and PM, or of zones, is known by its cells alone.
    """
    classified = [(_classify_heading(column.heading), column) for column in columns]
    if not columns[0].heading and columns[0].content.startswith("date"):  # a pandas DatetimeIndex
        classified[0] = "time", columns[0]
    if all(role in (None, "related", "zone", "unit", "subsecond") for role, _ in classified):
        has_subseconds = any(role == "subsecond" for role, _ in classified)
        for n, (role, column) in enumerate(classified):
            if role == "related" or (has_subseconds and column.content in ("clock", "datetime")):
                classified[n] = "time", column
    has_maximum = any("max" in column.words for column in columns)
    has_time = any(role == "time" and column.content != "date" for role, column in classified)
    roles: dict[str, TextColumn] = {}
    others: list[tuple[str | None, TextColumn]] = []
    for role, column in classified:
        first = column.cells[0]
        is_other_quantity = (has_time or has_maximum) and column.heading.lower() in _AMBIGUOUS_WORDS
        is_compact_date = re.fullmatch("[0-9]{8}", first) and "".join(column.words).startswith("d")
        if _AM_OR_PM.fullmatch(first):
            role = "am_pm"
        elif _ZONE.fullmatch(first):
            role = "zone"
        elif role == "unit" and first.casefold() not in UNIT_SECONDS:
            continue
        elif role == "zone" and column.content == "number":
            role = "numbered zone"
        elif _WEEKDAY.fullmatch(first) and role != "month":
            others.append((None, column))
            continue
        elif role in (None, "related") or is_other_quantity:
            others.append((role, column))
            continue
        elif role not in ("zone", "unit", "month") and column.content != "number":
            role = "datetime" if column.content == "text" else column.content
        elif role in ("time", "day") and is_compact_date:
            dates = [f"{cell[:4]}-{cell[4:6]}-{cell[6:]}" for cell in column.cells]
            role, column = "date", TextColumn(column.heading, dates)
        elif "subsectime" in "".join(column.words) and all(map(str.isdecimal, column.cells)):
            milliseconds = [f"0.{digits}e3" for digits in column.cells]  # EXIF's 5 is 0.5 s
            role, column = "fraction", TextColumn("subseconds (ms)", milliseconds)
        elif role == "time":
            role = "number"
        assert role is not None
        if role in roles and roles[role] != column:
            raise _conflict_error(path, roles[role], column)
        roles[role] = column
    _check_other_columns(roles, others, path)
    _check_unused_dates(roles, [column for _, column in others], path)
    return roles


def _check_other_columns(
    roles: dict[str, TextColumn], others: list[tuple[str | None, TextColumn]], path: Path
) -> None:
    """Look among the other columns for the date or the clock, if `roles` has only one of them.

    One with a related heading is added to `roles`. Any other that may hold it raises InputError.
    """
    has_day = bool({"date", "day", "doy"} & {*roles})
    has_clock = bool({"clock", "hour"} & {*roles})
    if "datetime" in roles or has_day == has_clock:
        return
    missing = "clock" if has_day else "date"
    for role, column in others:
        if role == "related" and column.content == missing and missing not in roles:
            roles[missing] = column
        elif (role or column.content in (missing, "datetime")) and len({*column.cells}) > 1:
            raise _conflict_error(path, next(iter(roles.values())), column)


def _check_unused_dates(roles: dict[str, TextColumn], others: list[TextColumn], path: Path) -> None:
    """Raise InputError if `roles` has no date, and another column's cells name several days."""
    if not roles or {"date", "datetime", "doy"} & {*roles} or {"month", "day"} <= {*roles}:
        return
    for column in others:
        cells = {*column.cells} - {""}
        are_days = all(_WEEKDAY.fullmatch(cell) or _PARTIAL_DATE.fullmatch(cell) for cell in cells)
        if len(cells) > 1 and (are_days or column.content == "date"):
            raise _conflict_error(path, next(iter(roles.values())), column)


def _join_calendar(roles: dict[str, TextColumn], path: Path) -> None:
    """Replace the columns of years, months and days in `roles` by one column of dates."""
    if "date" in roles or "datetime" in roles:
        for name in ("year", "month", "day", "doy"):
            roles.pop(name, None)
    elif "year" in roles and "month" in roles:
        years, months = roles.pop("year").cells, roles.pop("month").cells
        days = roles.pop("day").cells if "day" in roles else ["1"] * len(years)
        roles.pop("doy", None)
        rows = zip(years, months, days, strict=True)
        dates = ["-".join(cell.removesuffix(".0") for cell in row) for row in rows]
        if len(years[0].removesuffix(".0")) != 4:
            raise InputError(f"{path}: the year {years[0][:60]!r} must have four digits")
        roles["date"] = TextColumn("date", dates)
    elif "year" in roles and "doy" in roles:
        ordinals = zip(roles.pop("year").cells, roles.pop("doy").cells, strict=True)
        roles["date"] = TextColumn("date", [f"{year}-{day:0>3}" for year, day in ordinals])
    elif "doy" in roles and "day" not in roles:
        roles["day"] = TextColumn("day", roles.pop("doy").cells)


def _add_field(times: TimeColumn, column: TextColumn) -> TimeColumn:
    """Add a column of days, hours or a smaller unit to times that lack just that field."""
    field = parse_column(column, times.lines, times.path)
    unit_s, own_s = field.unit_s, times.unit_s
    if unit_s is None or own_s is None:
        raise _conflict_error(times.path, times.column, column)
    if unit_s == HOUR_SECONDS and all(map(DOTTED_CLOCK.fullmatch, column.cells)):
        for row, cell in enumerate(column.cells):
            if cell.partition(".")[2] not in ("", "0", "00", "5"):
                readings = "could end in minutes or in a fraction of an hour"
                raise field.make_error(row, f"{readings}; write 12:50, or a fraction as 12.500")
    known_s = [stamp.value * own_s + stamp.offset_s for stamp in times.timestamps]
    added_s = [stamp.value * unit_s for stamp in field.timestamps]
    kind = times.timestamps[0].kind
    if unit_s == DAY_SECONDS:
        is_time_of_day = "clock" in kind and max(known_s) <= DAY_SECONDS
        fits = is_time_of_day and not any(s % DAY_SECONDS for s in added_s)
    else:
        enclosing_s = _NEXT_UNIT_SECONDS.get(int(unit_s), 1)
        if [s % enclosing_s // unit_s * unit_s for s in known_s] == added_s:
            return times  # the column repeats a field of the times
        is_lacking = not any(s % enclosing_s for s in known_s)
        limit_s = 25 * HOUR_SECONDS if unit_s == HOUR_SECONDS else enclosing_s  # hour 24 is allowed
        is_within = min(added_s) >= 0 and max(added_s) < limit_s
        has_one_start = len({*known_s}) == 1 and unit_s != HOUR_SECONDS
        fits = (is_lacking and is_within) or has_one_start
    if not fits:
        raise _conflict_error(times.path, times.column, column)
    timestamps = [
        Timestamp(kind, known + added - stamp.offset_s, stamp.offset_s)
        for stamp, known, added in zip(times.timestamps, known_s, added_s, strict=True)
    ]
    cells = [", ".join(pair) for pair in zip(times.column.cells, column.cells, strict=True)]
    both = TextColumn(f"{times.column.heading} {column.heading}", cells)
    return TimeColumn(times.path, times.lines, both, timestamps, Decimal(1))


def _conflict_error(path: Path, one: TextColumn, other: TextColumn) -> InputError:
    """Return the error for two columns that cannot be combined into one time."""
    return InputError(
        f"{path}: the columns {one.heading[:60]!r} and {other.heading[:60]!r} both bear on the"
        " time, and do not add up to one; remove one, or join them as 2024-05-01T12:30"
    )
