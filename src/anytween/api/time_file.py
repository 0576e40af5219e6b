"""Time files, which give the real time of each frame of measured data such as radar or microscopy.

`read_times` parses and checks one, with `time_table.py`. The `TimeFile` then replaces a stream's
timestamps, and turns the output's times back into the file's own terms for a report.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, count, pairwise
from pathlib import Path
from statistics import median_low
from typing import Any

from dateutil import tz

from anytween.api.time_table import parse_table
from anytween.api.time_values import DAY_SECONDS, HOUR_SECONDS, TimeColumn, Timestamp
from anytween.errors import InputError
from anytween.jobs.stream import VideoStream
from anytween.limits import MAX_STEP_RATIO, MAX_TIME_FILE_BYTES
from anytween.months import MONTH_SECONDS, Months, fit_months
from anytween.timeline import Clock, Edit, TimedFrame, make_locator

FLOAT_NOISE_STEPS = Fraction(1, 1000)  # how far floating point may move a time
MAX_ROUNDING_STEPS = Fraction(1, 8)  # the most that is put down to too few decimals
_MICROSECOND = timedelta(microseconds=1)
_EXACT_CONTEXT = Context(prec=400)  # digits enough for sums of any numbers that a cell can hold
# One zone for each of the widespread rules of daylight saving.
_DAYLIGHT_SAVING_ZONES = (
    "America/New_York",
    "America/Santiago",
    "Australia/Sydney",
    "Europe/Berlin",
    "Europe/Helsinki",
    "Europe/London",
    "Pacific/Auckland",
)


@dataclass(frozen=True)
class TimeFile:
    """The times that one file gives, a time for each frame of the input."""

    path: Path
    origin: Any  # the first time: a Fraction of seconds, or a date in any calendar
    seconds: list[Fraction]  # since the origin; numbers with no unit count as seconds
    unit_s: Fraction | None = None  # of the times as written; None if the file does not say

    @cached_property
    def _months(self) -> tuple[Months, list[int]] | None:
        """For dates that step by calendar months, the count of those, and each frame's."""
        if isinstance(self.origin, Fraction):
            return None
        dates = [self.origin + round(time * 1_000_000) * _MICROSECOND for time in self.seconds]
        months = fit_months(dates)
        return (months, [round(months.to_count(date)) for date in dates]) if months else None

    @cached_property
    def _grid(self) -> tuple[Fraction, list[Fraction]]:
        """The usual step and each frame's start, in seconds, with the file's rounding undone."""
        if len(self.seconds) == 1:  # a lone scan
            return Fraction(1), self.seconds
        if self._months:  # to the jobs, all months are equally long
            counts = self._months[1]
            starts = [Fraction((n - counts[0]) * MONTH_SECONDS) for n in counts]
            return median_low(later - earlier for earlier, later in pairwise(starts)), starts
        if self.unit_s is None or self.unit_s == 1:
            return snap_to_grid(self.seconds)
        usual, starts = snap_to_grid([time / self.unit_s for time in self.seconds])
        return usual * self.unit_s, [start * self.unit_s for start in starts]

    def apply(self, stream: VideoStream) -> VideoStream:
        """Return the stream with these timestamps in place of its own.

        Its audio is dropped. The edit list names this file instead, and so records for
        `make_labeller` what the jobs do to the times.
        """
        self._check_count(stream.info.count)
        usual, starts = self._grid
        steps = [later - earlier for earlier, later in pairwise(starts)] + [usual]

        def frames() -> Iterator[TimedFrame]:
            count = 0
            for count, timed in enumerate(stream.frames(), 1):
                if count <= len(steps):
                    yield replace(timed, time=starts[count - 1], duration=steps[count - 1])
            self._check_count(count)  # a damaged video may not have the frames that it lists

        info = replace(stream.info, rate=1 / usual, constant_rate=len(set(steps)) == 1)
        info = replace(info, jitter=Fraction(0), has_timestamps=True, measured=True)
        if info.calibration and self.unit_s:
            info = replace(info, calibration=info.calibration.with_interval(usual))
        return VideoStream(info, frames, [Edit(self.path)])

    def make_clock(self, edits: Sequence[Edit]) -> Clock:
        """Return the clock of an output with this edit list. Real frames keep their own times."""
        (usual, starts), locate = self._grid, make_locator(edits, self.path)
        as_written = dict(zip(starts, self.seconds, strict=True))

        def find_seconds(time: Fraction) -> Fraction:
            start = locate(time)
            if start in as_written or not self._months:
                return as_written.get(start, start)
            months, counts = self._months
            date = months.to_date(counts[0] + start / MONTH_SECONDS)
            return Fraction((date - self.origin) // _MICROSECOND, 1_000_000)

        return Clock(
            find_seconds,
            usual,
            self.origin,
            self.unit_s,
            is_in_seconds=self.unit_s is not None,
        )

    def make_labeller(self, edits: Sequence[Edit]) -> Callable[[Fraction], str | float]:
        """Return a function from seconds in the output to an ISO date or a number, as in the file.

        `edits` is the output's edit list.
        """
        locate = self.make_clock(edits).locate

        def label(time: Fraction) -> str | float:
            if isinstance(self.origin, Fraction):
                return float((self.origin + locate(time)) / (self.unit_s or 1))
            try:
                date = self.origin + round(locate(time) * 1_000_000) * _MICROSECOND
            except OverflowError as error:
                raise InputError("the new frames lie outside the years 1 to 9999") from error
            return str(date.isoformat())

        return label

    def _check_count(self, frames: int) -> None:
        """Raise InputError unless there is exactly one time for each frame."""
        if frames != len(self.seconds):
            times = len(self.seconds)
            raise InputError(f"{self.path} has {times} times, but there are {frames} frames")


def read_times(path: Path) -> TimeFile:
    """Read a time file. Raise InputError if it is unreadable or ambiguous, or does not rise."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_TIME_FILE_BYTES + 1)
        if len(content) > MAX_TIME_FILE_BYTES:
            raise InputError(f"{path} is too large for a list of times")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    return parse_times(text, path)


def parse_times(text: str, path: Path) -> TimeFile:
    """Parse and check the text of a time file. `path` names it in errors and in edit lists."""
    with localcontext(_EXACT_CONTEXT):
        column = parse_table(text, path)
        first, unit_s = column.timestamps[0], column.unit_s or 1
        seconds = [(stamp.value - first.value) * unit_s for stamp in column.timestamps]
        _check_steps(column, [later - earlier for earlier, later in pairwise(seconds)])
        is_date = "date" in first.kind
        origin = _to_datetime(first, path) if is_date else Fraction(first.value * unit_s)
    stated_s = None if column.unit_s is None else Fraction(column.unit_s)
    return TimeFile(path, origin, [Fraction(time) for time in seconds], stated_s)


def _to_datetime(stamp: Timestamp, path: Path) -> datetime:
    """Return a date's timestamp as a datetime in its own zone, to the microsecond."""
    has_zone = stamp.kind == "a date with a time zone"
    zone = timezone(timedelta(seconds=stamp.offset_s)) if has_zone else None
    microseconds = int((stamp.value + stamp.offset_s - DAY_SECONDS) * 1_000_000)
    try:
        return datetime(1, 1, 1, tzinfo=zone) + microseconds * _MICROSECOND
    except OverflowError:
        raise InputError(f"{path} has a time outside the years 1 to 9999") from None


def _check_steps(times: TimeColumn, steps_s: Sequence[Decimal]) -> None:
    """Raise InputError if the times do not rise, or suggest a typo or a change of the clocks."""
    kind, usual_s = times.timestamps[0].kind, median_low(steps_s)
    offsets_s = {stamp.offset_s for stamp in times.timestamps}
    if len(offsets_s) > 2 and max(offsets_s) < 0 and "T" not in times.column.cells[0]:
        raise times.make_error(0, "could be a span or have a UTC offset; write 2024-05-01T12:30")
    is_local = kind == "a date with no time zone" and not {"utc", "gmt"} & {*times.column.words}
    tolerance_s = min(usual_s / 2, Decimal(600))
    for row, step_s in enumerate(steps_s, 1):
        is_an_hour_off = abs(abs(step_s - usual_s) - HOUR_SECONDS) <= tolerance_s
        if is_local and is_an_hour_off and _is_clock_change(times, row, step_s > usual_s):
            raise times.make_error(
                row,
                "may follow a change to or from daylight saving time; give each time its UTC"
                ' offset, as in 2024-05-01T12:30+02:00, or head the column "time (UTC)"',
            )
        if step_s <= 0:
            hint = "; past midnight or noon, add dates or AM and PM" if "clock" in kind else ""
            raise times.make_error(row, f"is not later than the time before it{hint}")
    for row, step_s in enumerate(steps_s, 1):
        if step_s > usual_s * MAX_STEP_RATIO or usual_s > step_s * MAX_STEP_RATIO:
            leap = f"{float(step_s / usual_s):.3g} usual steps after the time before it"
            raise times.make_error(row, f"is {leap}; is it mistyped?")


def _is_clock_change(column: TimeColumn, row: int, forward: bool) -> bool:
    """Return whether daylight saving began (`forward`) or ended somewhere just before `row`."""
    before, after = (_to_datetime(column.timestamps[n], column.path) for n in (row - 1, row))
    change = timedelta(hours=1 if forward else -1)
    for zone in filter(None, map(tz.gettz, _DAYLIGHT_SAVING_ZONES)):
        ends = before.replace(tzinfo=zone), after.replace(tzinfo=zone, fold=1)
        earlier, later = (end.utcoffset() or timedelta() for end in ends)
        if later - earlier == change and all(map(tz.datetime_exists, ends)):
            return True
    return False


def snap_to_grid(times: Sequence[Fraction]) -> tuple[Fraction, list[Fraction]]:
    """Find the usual step between rising decimal times, and return it with the times.

    These are moved onto multiples of the step if only rounding keeps them off: 0, 0.033, 0.067
    become 0, 1/30, 2/30. Times that are really uneven stay as they are.
    """
    steps = [later - earlier for earlier, later in pairwise(times)]
    median = median_low(steps)
    near = [step for step in steps if abs(step - median) <= median / 3]
    mean = sum(near) / Fraction(len(near))
    usual = _simplify_step(mean, max((max(near) - min(near)) / len(near), mean / 10**9))
    decimal_places = (Fraction(1, 10**n) for n in count())
    last_digit = next(unit for unit in decimal_places if not any(step % unit for step in steps))
    is_rounded = last_digit <= MAX_ROUNDING_STEPS * usual and usual % last_digit != 0
    grid = list(accumulate((max(1, round(s / usual)) * usual for s in steps), initial=times[0]))
    errors = [time - point for time, point in zip(times, grid, strict=True)]
    tolerance = max(FLOAT_NOISE_STEPS * usual, last_digit if is_rounded else 0)
    return usual, grid if max(errors) - min(errors) <= tolerance else list(times)


def _simplify_step(step: Fraction, tolerance: Fraction) -> Fraction:
    """Return the simplest fraction within `tolerance` of `step`. Under 1, its inverse is simple."""
    candidates = (
        step.limit_denominator(2**n) if step >= 1 else 1 / (1 / step).limit_denominator(2**n)
        for n in count()
    )
    return next(simple for simple in candidates if abs(simple - step) <= tolerance)
