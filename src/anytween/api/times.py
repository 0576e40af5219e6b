"""Time files: when each frame of measured data was taken."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from anytween.errors import InputError
from anytween.jobs.reel import Reel
from anytween.timeline import Shown

LARGEST_FILE = 100_000_000  # bytes: millions of lines
_NUMBER = re.compile(r"[+-]?(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,2})?")
_MICROSECOND = timedelta(microseconds=1)

Moment = Fraction | datetime


@dataclass(frozen=True)
class Times:
    path: Path
    origin: Moment
    seconds: list[Fraction]  # since the origin; plain numbers count as seconds

    def label(self, seconds: Fraction) -> str:
        """A time in the file's own terms."""
        if isinstance(self.origin, datetime):
            return (self.origin + round(seconds * 1_000_000) * _MICROSECOND).isoformat()
        return f"{float(self.origin + seconds):.15g}"

    def applied(self, reel: Reel) -> Reel:
        """The reel on this clock. Sound belongs to the old clock, so it is left out."""
        steps = [later - earlier for earlier, later in pairwise(self.seconds)]
        usual = median_low(steps)
        steps.append(usual)

        def frames() -> Iterator[Shown]:
            count = 0
            for count, shown in enumerate(reel.frames(), 1):
                if count <= len(steps):
                    yield replace(shown, time=self.seconds[count - 1], duration=steps[count - 1])
            if count != len(steps):
                raise InputError(
                    f"{self.path} has {len(steps)} times, but there are {count} frames"
                )

        video = replace(reel.video, rate=1 / usual, steady=len(set(steps)) == 1, clocked=True)
        return Reel(video, frames, [])


def read_times(path: Path) -> Times:
    """One number or ISO date a line. A heading, blank lines and empty columns are passed over."""
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(f"{path} is too large for a list of times")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    return parse_times(text, path)


def parse_times(text: str, path: Path) -> Times:
    cells = (line.strip().rstrip(",; \t").strip("\"' ") for line in text.splitlines())
    rows = [(line, cell) for line, cell in enumerate(cells, 1) if cell and cell[0] != "#"]
    if rows and _is_heading(rows[0][1]):
        del rows[0]
    if len(rows) < 2:
        raise InputError(f"{path} must hold at least two times, one a line")
    moments = [_moment(cell, f"{path}, line {line}") for line, cell in rows]
    origin, seconds = moments[0], [Fraction(0)]
    for (line, cell), moment in list(zip(rows, moments, strict=True))[1:]:
        if _kind(moment) != _kind(origin):
            raise InputError(
                f"{path}, line {line}: {cell!r} is {_kind(moment)}, but the first is {_kind(origin)}"
            )
        since = moment - origin  # type: ignore[operator]
        seconds.append(
            Fraction(since // _MICROSECOND, 10**6) if isinstance(since, timedelta) else since
        )
        if seconds[-1] <= seconds[-2]:
            raise InputError(f"{path}, line {line}: {cell!r} is not later than the time before it")
    return Times(path, origin, seconds)


def _is_heading(cell: str) -> bool:
    """Words, as opposed to a mistyped or missing first time."""
    return (cell[0].isalpha() or cell[0] in "_[(") and cell.lower() not in (
        "nan",
        "nat",
        "na",
        "inf",
    )


def _moment(cell: str, where: str) -> Moment:
    if _NUMBER.fullmatch(cell):
        return Fraction(Decimal(cell))
    try:
        return datetime.fromisoformat(cell.upper())
    except ValueError:
        raise InputError(
            f"{where}: {cell[:60]!r} is not one number, such as 1.5, or one ISO date,"
            " such as 2024-05-01T12:30"
        ) from None


def _kind(moment: Moment) -> str:
    if not isinstance(moment, datetime):
        return "a number"
    return "a date with a time zone" if moment.tzinfo else "a date with no time zone"
