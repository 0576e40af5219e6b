"""The table in a time file: which columns bear on the time, and the time that they give."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from itertools import pairwise, product, takewhile
from pathlib import Path

from anytween.api.time_values import (
    DAY_S,
    HOUR_S,
    MINUTE_S,
    NUMBER,
    UNITS_S,
    YEAR_LAST,
    Moment,
    Notation,
    UnclearTimeError,
    parse_moment,
)
from anytween.errors import InputError

MOST_HEADING_LINES = 3
_REMARK = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # and not a spreadsheet's error
_MISSING = {"nan", "nat", "na", "n/a", "null", "none", "inf"}
_COMPACT_DATE = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]([0-9]{2}){0,3}")
_AM_OR_PM = re.compile(r"[AP]\.?M\.?", re.IGNORECASE)
_ZONE = re.compile(r"UTC|GMT|[ECMP][SD]T|[CEW]ES?T|BST|(UTC|GMT)?[+-][0-9]{2}:[0-9]{2}")
_WEEKDAY = re.compile(
    r"(mon|tues?|wed|wednes|thu|thurs?|fri|sat|satur|sun)(day)?\.?", re.IGNORECASE
)

# Words in headings.
_TIME_WORDS = {"t", "time", "times", "timestamp", "timestamps", "datetime", "date", "dates"}
_CLOCK_WORDS = {"elapsed", "clock", "utc", "gmt", "epoch", "hhmm", "hhmmss"}
_ZONE_WORDS = {"zone", "timezone", "tz", "utcoffset", "dst"}
_DURATION_WORDS = {"exposure", "integration", "duration", "interval", "delta", "latency", "per"}
_FILLER_WORDS = {"of", "in", "the", "utc", "gmt", "local", "elapsed", "number", "no"}
_CALENDAR_WORDS = {"year": "year", "yyyy": "year", "yr": "year", "month": "month", "doy": "doy"}
_AMBIGUOUS_WORDS = {"d", "h", "hr", "s", "min", "us", "ps", "fs"}  # also height, minimum and so on
_TEMPERATURES = [["t", "k"], ["t", "c"], ["t", "f"]]
_FIELDS = {DAY_S: "day", HOUR_S: "hour", MINUTE_S: "minute", 1: "second"}
_ENCLOSING_S = {HOUR_S: DAY_S, MINUTE_S: HOUR_S, 1: MINUTE_S}

Row = tuple[int, str]  # a line's number and its text


@dataclass(frozen=True)
class Column:
    heading: str
    cells: list[str]

    @cached_property
    def words(self) -> list[str]:
        return _split_words(self.heading)

    @cached_property
    def content(self) -> str:
        """What the first cell holds: "number", "clock", "date", "datetime" or "text"."""
        cell = self.cells[0]
        if NUMBER.fullmatch(cell):
            return "number"
        try:
            kind = parse_moment(cell, Notation(_find_day_first([cell]) is not False, False)).kind
        except UnclearTimeError:
            return "date" if YEAR_LAST.fullmatch(cell) else "text"
        if "date" not in kind:
            return "clock"
        return "datetime" if re.search(r"[0-9][T_ ][0-9]+$|[^0-9][0-9]{1,2}:", cell) else "date"


@dataclass(frozen=True)
class Timetable:
    """A time for each row of a file."""

    path: Path
    lines: list[int]
    column: Column  # as written, for messages
    moments: list[Moment]
    unit_s: Decimal | None = None  # of the moments' values; None if the file does not say

    def refuse(self, row: int, fault: str) -> InputError:
        cell = self.column.cells[row][:60]
        return InputError(f"{self.path}, line {self.lines[row]}: {cell!r} {fault}")


def parse_timetable(text: str, path: Path) -> Timetable:
    """Read the time of each row, from one column or from several that each hold a part of it."""
    filled = [(n, line) for n, line in enumerate(text.splitlines(), 1) if _bare(line)]
    remarks = list(takewhile(lambda row: _is_remark(row[1]), filled))
    rows = [row for row in filled if not _is_remark(row[1])]
    if remarks and rows and not _is_heading(rows[0][1], rows[-1][1]):
        heading = remarks[-1][1].lstrip("# ")  # numpy.savetxt writes its heading as a remark
        if _is_heading(heading, "") and not re.search("[0-9]", heading):
            rows.insert(0, (remarks[-1][0], heading))
    lines, columns = _split_table(rows, path) or _take_whole_lines(rows)
    if len(lines) < 2:
        raise InputError(f"{path} must hold at least two times, one a line")
    if len(columns) == 1:
        return _parse_column(columns[0], lines, path)
    return _combine_columns(columns, lines, path)


def _bare(cell: str) -> str:
    return cell.strip().strip(",; \t").strip("\"' ")


def _is_remark(line: str) -> bool:
    return "#" in line and bool(_REMARK.match(_bare(line)))


def _is_heading(text: str, last: str) -> bool:
    """Whether `text` is words, and not a first time that is missing or starts with a name."""
    text = _bare(text)
    if _bare(last)[:1].isalpha() and re.search("[0-9]", text):
        return Column("", [text]).content == "text"
    return not text or ((text[0].isalpha() or text[0] in "_[(") and text.lower() not in _MISSING)


def _is_heading_row(cells: Sequence[str], last: Sequence[str]) -> bool:
    """Whether a row holds only words, or the signs that stand in a row of units."""
    signs = r"[-%#\N{DEGREE SIGN}][CF]?"
    pairs = zip(cells, last, strict=False)
    return all(re.fullmatch(signs, cell) or _is_heading(cell, below) for cell, below in pairs)


def _split_words(heading: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading)
    return re.findall(r"[^\W\d_]+", spaced.casefold())


def _split_cells(row: str, mark: str) -> list[str]:
    try:
        quoted = '"' in row
        reader = csv.reader([row], delimiter=mark, skipinitialspace=True) if quoted else None
        cells = next(reader) if reader else row.split(mark)
    except csv.Error:  # a cell far longer than any time
        return [row]
    return [cell.strip().strip("'") for cell in cells]


def _split_table(rows: list[Row], path: Path) -> tuple[list[int], list[Column]] | None:
    """The line numbers and columns of a table with a heading that means time, if it is one."""
    candidates: list[tuple[bool, int, int, str, list[str]]] = []
    for place, mark in product(range(min(len(rows) - 1, MOST_HEADING_LINES)), ",;\t|"):
        headings, last = _split_cells(rows[place][1], mark), _split_cells(rows[-1][1], mark)
        if len(last) == len(headings) + 1 and rows[place + 1][1].startswith('"1"'):
            headings.insert(0, "")  # R's write.table gives its row names no heading
        if len(headings) < 2 or not any(any(_split_cells(r, mark)[1:]) for _, r in rows[-2:]):
            continue  # a title, such as "Time, in seconds"
        if candidates and any(Column("", [cell]).content != "text" for cell in headings):
            continue  # the first row of values
        first = _split_cells(rows[place + 1][1], mark)[0]
        roles = {_name_role(heading) for heading in headings} - {None}
        if roles or (first and not headings[0]):
            # A title may start with "Time" too, and a row of units may follow the headings.
            rank = -1 - place if "time" in roles else place
            candidates.append((len(headings) != len(last), rank, place, mark, headings))
    if not candidates:
        return None
    _, _, place, mark, headings = min(candidates)
    table = [(line, _split_cells(row, mark)) for line, row in rows[place + 1 :]]
    for _ in range(MOST_HEADING_LINES - 1 - place):  # further headings, such as a row of units
        if len(table) > 1 and _is_heading_row(table[0][1], table[-1][1]):
            below = table.pop(0)[1] + [""] * len(headings)
            headings = [
                f"{top} {under}".strip() for top, under in zip(headings, below, strict=False)
            ]
    for line, cells in table:
        if any(cells[len(headings) :]):
            raise InputError(
                f"{path}, line {line} has more columns than headings; write 1.5, not 1,5"
            )
    columns = [
        Column(heading, [cells[n] if n < len(cells) else "" for _, cells in table])
        for n, heading in enumerate(headings)
    ]
    if not headings[0] and _counts_rows(columns[0].cells):  # the index of pandas or R
        del columns[0]
    return [line for line, _ in table], [c for c in columns if c.heading or any(c.cells)]


def _counts_rows(cells: Sequence[str]) -> bool:
    if not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    return all(int(later) - int(earlier) == 1 for earlier, later in pairwise(cells))


def _take_whole_lines(rows: list[Row]) -> tuple[list[int], list[Column]]:
    """A file of one column. Of its heading lines, only those that name the time can give a unit."""
    top = rows[:MOST_HEADING_LINES]
    titles = [_bare(row) for _, row in takewhile(lambda r: _is_heading(r[1], rows[-1][1]), top)]
    names = [title for title in titles if _name_role(title)]
    if titles and not names and re.fullmatch(r"[^0-9]*[(\[]\w+[)\]]", titles[-1]):
        names = titles[-1:]
    body = rows[len(titles) :]
    cells = [_bare(row).replace('"', "") for _, row in body]
    return [line for line, _ in body], [Column(" ".join(names), cells)]


def _name_role(heading: str) -> str | None:
    """What a heading names: "time", a field such as "hour", "zone", "unit" or a "related" time."""
    words = _split_words(heading)
    core = [word for word in words if word not in _FILLER_WORDS]
    if not words or heading[0].isdigit() or _DURATION_WORDS & {*words} or words in _TEMPERATURES:
        return None
    if _ZONE_WORDS & {*words} or words in (["utc", "offset"], ["gmt", "offset"]):
        return "zone"
    if core in (["unit"], ["units"], ["time", "unit"], ["time", "units"]):
        return "unit"
    if core == ["day", "year"]:
        return "doy"
    if words[0] in _TIME_WORDS:
        return "time"
    if core and core[0] in _CALENDAR_WORDS and len(core) == 1:
        return _CALENDAR_WORDS[core[0]]
    if core and core[0] in UNITS_S and (len(core) == 1 or core[0] not in _AMBIGUOUS_WORDS):
        return _FIELDS.get(int(UNITS_S[core[0]]), "fraction" if UNITS_S[core[0]] < 1 else "time")
    related = (_TIME_WORDS - {"t"}) | _CLOCK_WORDS | {"day", "hour", "hours", "minute", "minutes"}
    return "related" if related & {*words} and not re.search("[0-9]", heading) else None


def _parse_column(column: Column, lines: list[int], path: Path) -> Timetable:
    """Read a column whose cells are all of one kind."""
    if "" in column.cells:
        raise InputError(f"{path}, line {lines[column.cells.index('')]} has no time")
    table = Timetable(path, lines, column, [], Decimal(1))
    notation = _find_notation(column)
    for row, cell in enumerate(column.cells):
        try:
            table.moments.append(parse_moment(cell, notation))
        except UnclearTimeError as error:
            raise table.refuse(row, str(error)) from None
        if (kind := table.moments[row].kind) != table.moments[0].kind:
            raise table.refuse(row, f"is {kind}, but the first is {table.moments[0].kind}")
    if table.moments[0].kind != "a number":
        return table
    if all(_COMPACT_DATE.fullmatch(cell) for cell in column.cells):
        raise InputError(
            f"{path}, line {lines[0]}: {column.cells[0]} could be a date or a number;"
            " write dates as 2024-05-01T12:30, or numbers with a decimal point"
        )
    unit_s = _find_unit(column, path)
    if unit_s in (None, HOUR_S) and _are_clocks_without_colons(column):
        raise table.refuse(0, "could be a clock time or a number; write 12:05, or 1205.0")
    return replace(table, unit_s=unit_s)


def _find_notation(column: Column) -> Notation:
    heading, units_s = column.heading.lower(), {UNITS_S.get(word) for word in column.words}
    day_first = _find_day_first(column.cells) if YEAR_LAST.match(column.cells[0]) else None
    if order := re.search(r"\b(dd?|mm?)[-/.](dd?|mm?)[-/.]yy", heading):
        day_first = order[1].startswith("d")
    if HOUR_S in units_s or "hhmm" in heading:
        return Notation(day_first, minutes_first=False)
    return Notation(day_first, True if units_s & {Decimal(MINUTE_S), Decimal(1)} else None)


def _find_day_first(cells: Sequence[str]) -> bool | None:
    """Whether dates such as 01/02/2024 start with the day, if a number over 12 proves it."""
    for cell in cells:
        if (found := YEAR_LAST.match(cell)) and max(int(found[1]), int(found[3])) > 12:
            return int(found[1]) > 12
    return None


def _find_unit(column: Column, path: Path) -> Decimal | None:
    """The unit that a heading gives to plain numbers, in seconds."""
    heading = re.split(r"(?i)[ _(](?:since|after|from|of)[ _]", column.heading)
    bracketed = re.findall(r"[(\[][^)\]]*[)\]]", " ".join(heading[1:]))
    naming = " ".join([heading[0], *bracketed])
    words = _split_words(naming)
    units_s = {UNITS_S[word] for word in words if word in UNITS_S}
    scaled = units_s and re.search(r"[(\[][^)\]]*[0-9]|[0-9] ?[a-z]", naming)
    if len(units_s) > 1 or scaled or {"m", "mm", "hhmm", "hhmmss"} & {*words}:
        raise InputError(
            f"{path}: the heading {column.heading[:60]!r} does not give one clear unit;"
            ' head numbers as "time (ms)", "time (s)" or "time (min)", or write 12:05'
        )
    return units_s.pop() if units_s else None


def _are_clocks_without_colons(column: Column) -> bool:
    """Whether numbers such as 1150, 1155, 1200 are evenly spaced only when read as clock times."""
    clocks = r"[0-2][0-9][0-5][0-9]" + r"[0-5][0-9]" * (len(column.cells[0]) == 6)
    if not all(re.fullmatch(clocks, cell) for cell in column.cells):
        return False
    numbers = [int(cell) for cell in column.cells]
    counts = [n // 10_000 * 3600 + n // 100 % 100 * 60 + n % 100 for n in numbers]
    as_numbers, as_clocks = ({b - a for a, b in pairwise(each)} for each in (numbers, counts))
    return len(as_clocks) == 1 < len(as_numbers)


def _combine_columns(columns: list[Column], lines: list[int], path: Path) -> Timetable:
    """Use every column that bears on the time, or refuse the table."""
    roles = _assign_roles(columns, path)
    for column in roles.values():
        if "" in column.cells:
            raise InputError(f"{path}, line {lines[column.cells.index('')]} has no time")
    _join_calendar(roles, path)
    if "half" in roles and "clock" not in roles and "hour" in roles:
        fields = [roles.pop(name) for name in ("hour", "minute", "second") if name in roles]
        rows = zip(*(field.cells for field in fields), strict=True)
        roles["clock"] = Column("hh:mm", [":".join(c.zfill(2) for c in row) for row in rows])
    texts = ["datetime"] if "datetime" in roles else ["date", "clock"]
    parts = [roles.pop(name) for name in texts if name in roles]
    if "date" in roles and parts:  # a timestamp says all that a date beside it can
        del roles["date"]
    if not parts:
        names = [name for name in ("number", *_FIELDS.values(), "fraction") if name in roles]
        if not names:
            raise InputError(f'{path} has several columns; keep only one, or head only one "time"')
        parts = [roles.pop(names[0])]
        if unit := roles.pop("unit", None):
            parts.append(unit)
    if parts[-1].content in ("clock", "datetime"):
        parts += [roles.pop(name) for name in ("half", "zone") if name in roles]
    cells = [" ".join(row) for row in zip(*(part.cells for part in parts), strict=True)]
    table = _parse_column(Column(" ".join(part.heading for part in parts), cells), lines, path)
    roles.pop("unit", None)
    for name in ("day", "hour", "minute", "second", "number", "fraction"):
        if name in roles:
            table = _add_field(table, roles.pop(name))
    for column in roles.values():
        if len({*column.cells}) > 1:
            raise _refuse_columns(path, table.column, column)
    return table


def _assign_roles(columns: list[Column], path: Path) -> dict[str, Column]:
    """The columns that bear on the time, by what each holds."""
    named = [(_name_role(column.heading), column) for column in columns]
    if not columns[0].heading and columns[0].content.startswith("date"):  # a pandas DatetimeIndex
        named[0] = "time", columns[0]
    if all(role in (None, "related", "zone", "unit") for role, _ in named):
        named = [("time" if role == "related" else role, column) for role, column in named]
    has_maximum = any("max" in column.words for column in columns)
    has_time = any(role == "time" and column.content != "date" for role, column in named)
    roles: dict[str, Column] = {}
    others = []
    for role, column in named:
        first = column.cells[0]
        is_other_quantity = (has_time or has_maximum) and column.heading.lower() in _AMBIGUOUS_WORDS
        if _AM_OR_PM.fullmatch(first):
            role = "half"
        elif _ZONE.fullmatch(first):
            role = "zone"
        elif role == "unit" and first.casefold() not in UNITS_S:
            continue
        elif role == "zone" and column.content == "number":
            role = "numbered zone"
        elif _WEEKDAY.fullmatch(first):
            if not any(other.content.startswith("date") for other in columns):
                others.append((role, column))
            continue
        elif role in (None, "related") or is_other_quantity:
            others.append((role, column))
            continue
        elif role not in ("zone", "unit", "month") and column.content != "number":
            role = "datetime" if column.content == "text" else column.content
        elif (
            role in ("time", "day")
            and re.fullmatch("[0-9]{8}", first)
            and column.words[0][0] == "d"
        ):
            role, column = "date", _add_hyphens(column)
        elif role == "time":
            role = "number"
        assert role is not None
        if role in roles:
            raise _refuse_columns(path, roles[role], column)
        roles[role] = column
    _refuse_missed_columns(roles, others, path)
    return roles


def _add_hyphens(column: Column) -> Column:
    return Column(column.heading, [f"{c[:4]}-{c[4:6]}-{c[6:]}" for c in column.cells])


def _refuse_missed_columns(
    roles: dict[str, Column], others: list[tuple[str | None, Column]], path: Path
) -> None:
    """Refuse a column with an unknown heading that holds the date or the clock that is lacking."""
    has_day = bool({"date", "day", "doy"} & {*roles})
    has_clock = bool({"clock", "hour"} & {*roles})
    if "datetime" in roles or has_day == has_clock:
        return
    lacking = "clock" if has_day else "date"
    for role, column in others:
        if role == "related" and column.content == lacking and lacking not in roles:
            roles[lacking] = column
        elif (role or column.content in (lacking, "datetime")) and len({*column.cells}) > 1:
            raise _refuse_columns(path, next(iter(roles.values())), column)


def _join_calendar(roles: dict[str, Column], path: Path) -> None:
    """Replace columns of years, months and days by one of dates."""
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
        roles["date"] = Column("date", dates)
    elif "year" in roles and "doy" in roles:
        ordinals = zip(roles.pop("year").cells, roles.pop("doy").cells, strict=True)
        roles["date"] = Column("date", [f"{year}-{day:0>3}" for year, day in ordinals])
    elif "doy" in roles and "day" not in roles:
        roles["day"] = Column("day", roles.pop("doy").cells)


def _add_field(table: Timetable, column: Column) -> Timetable:
    """Add a column of days, hours or a smaller unit to times that lack just that field."""
    field = _parse_column(column, table.lines, table.path)
    unit_s, own_s = field.unit_s, table.unit_s
    if unit_s is None or own_s is None:
        raise _refuse_columns(table.path, table.column, column)
    known_s = [moment.value * own_s + moment.offset_s for moment in table.moments]
    added_s = [moment.value * unit_s for moment in field.moments]
    kind = table.moments[0].kind
    if unit_s == DAY_S:
        fits = "clock" in kind and max(known_s) <= DAY_S and not any(s % DAY_S for s in added_s)
    else:
        enclosing_s = _ENCLOSING_S.get(int(unit_s), 1)
        if [s % enclosing_s // unit_s * unit_s for s in known_s] == added_s:
            return table  # the column repeats a field of the times
        is_lacking = not any(s % enclosing_s for s in known_s)
        is_within = min(added_s) >= 0 and max(added_s) < enclosing_s + (unit_s == HOUR_S) * HOUR_S
        counts_from_one_start = len({*known_s}) == 1 and unit_s != HOUR_S
        fits = (is_lacking and is_within) or counts_from_one_start
    if not fits:
        raise _refuse_columns(table.path, table.column, column)
    moments = [
        Moment(kind, known + added - moment.offset_s, moment.offset_s)
        for moment, known, added in zip(table.moments, known_s, added_s, strict=True)
    ]
    cells = [", ".join(pair) for pair in zip(table.column.cells, column.cells, strict=True)]
    both = Column(f"{table.column.heading} {column.heading}", cells)
    return Timetable(table.path, table.lines, both, moments, Decimal(1))


def _refuse_columns(path: Path, one: Column, other: Column) -> InputError:
    return InputError(
        f"{path}: the columns {one.heading[:60]!r} and {other.heading[:60]!r} both bear on the"
        " time, and do not add up to one; remove one, or join them as 2024-05-01T12:30"
    )
