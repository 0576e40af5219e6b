"""Series that step by calendar months or years, whose steps are uneven in seconds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from fractions import Fraction
from itertools import pairwise
from statistics import median_low
from typing import Any

from anytween.errors import InputError

MONTH_SECONDS = 2_629_746  # the Gregorian calendar's mean
_MAX_SCATTER = timedelta(days=2)  # of a series' dates about their place in the month
_SHORTEST_MONTH = timedelta(days=28)
_MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class Months:
    """A count of months, whose whole numbers fall on the same place in each.

    Attributes:
        like: Any date of the calendar and the zone.
        share: With `offset`, that place: 0 is the month's start, 0.5 its middle and 1 its end.
    """

    like: Any
    share: float = 0
    offset: timedelta = timedelta()

    def to_date(self, count: Fraction) -> Any:
        """Return the date at this count."""
        start, end = (self._mark(math.floor(count) + n) for n in (0, 1))
        return start + round((end - start) // _MICROSECOND * (count % 1)) * _MICROSECOND

    def to_count(self, date: Any) -> Fraction:
        """Undo `to_date`."""
        month = _get_month(date) + 1
        while self._mark(month) > date:
            month -= 1
        start, end = self._mark(month), self._mark(month + 1)
        return month + Fraction((date - start) // _MICROSECOND, (end - start) // _MICROSECOND)

    def _mark(self, month: int) -> Any:
        first = self.like.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        try:
            start, end = (first.replace(year=n // 12, month=n % 12 + 1) for n in (month, month + 1))
        except ValueError as error:
            raise InputError("the frames lie outside the years 1 to 9999") from error
        return start + (end - start) * self.share + self.offset


def fit_months(dates: Sequence[Any]) -> Months | None:
    """Return the months that rising dates keep to, unless even steps fit them better."""
    steps = (later - earlier for earlier, later in pairwise(dates))
    if len(dates) < 2 or any(step < _SHORTEST_MONTH - _MAX_SCATTER for step in steps):
        return None
    numbers = [_get_month(date) for date in dates]
    if len(set(numbers)) < len(numbers):
        return None
    fits = []
    for months in (Months(dates[0], share) for share in (0, 1, 0.5)):
        offsets = [date - months._mark(n) for date, n in zip(dates, numbers, strict=True)]
        fits.append((max(offsets) - min(offsets), replace(months, offset=median_low(offsets))))
    scatter, months = min(fits, key=lambda fit: fit[0])
    step = (dates[-1] - dates[0]) / (numbers[-1] - numbers[0])
    errors = [d - dates[0] - (n - numbers[0]) * step for d, n in zip(dates, numbers, strict=True)]
    return months if scatter <= min(_MAX_SCATTER, max(errors) - min(errors)) else None


def _get_month(date: Any) -> int:
    return int(12 * date.year + date.month - 1)
