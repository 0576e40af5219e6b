"""Time files: when each frame of measured data was taken."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, count, pairwise
from pathlib import Path
from statistics import median_low

from dateutil import tz

from anytween.api.time_table import Timetable, parse_timetable
from anytween.api.time_values import DAY_S, HOUR_S, Moment
from anytween.errors import InputError
from anytween.jobs.stream import VideoStream
from anytween.limits import MAX_STEP_RATIO, MAX_TIME_FILE_BYTES
from anytween.timeline import Edit, TimedFrame, output_ranges

# Time files: when each frame of measured data was taken.

_MICROSECOND = timedelta(microseconds=1)
_EXACT = Context(prec=400)  # digits enough for sums of any numbers that a cell can hold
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
    path: Path
    origin: Fraction | datetime  # the first time; a number is in seconds
    seconds: list[Fraction]  # since the origin; numbers with no unit count as seconds
    unit_s: Fraction | None = None  # of the times as written; None if the file does not say

    @cached_property
    def _grid(self) -> tuple[Fraction, list[Fraction]]:
        """The usual step and each frame's start, in seconds. Times are rounded as written."""
        if self.unit_s is None or self.unit_s == 1:
            return snap_to_grid(self.seconds)
        usual, starts = snap_to_grid([time / self.unit_s for time in self.seconds])
        return usual * self.unit_s, [start * self.unit_s for start in starts]

    def applied(self, reel: VideoStream) -> VideoStream:
        """The reel on this clock. In the edit list, this file takes the place of the sound."""
        self._check(reel.info.count)
        usual, starts = self._grid
        steps = [later - earlier for earlier, later in pairwise(starts)] + [usual]

        def frames() -> Iterator[TimedFrame]:
            count = 0
            for count, shown in enumerate(reel.frames(), 1):
                if count <= len(steps):
                    yield replace(shown, time=starts[count - 1], duration=steps[count - 1])
            self._check(count)  # a damaged video may not have the frames that it lists

        steady = len(set(steps)) == 1
        video = replace(reel.info, rate=1 / usual, constant_rate=steady, jitter=Fraction(0))
        video = replace(video, has_timestamps=True, measured=True)
        if (stated := video.calibration) and stated.axes and self.unit_s:
            imagej = {**stated.imagej, "finterval": float(usual), "tunit": "sec"}
            video = replace(video, calibration=replace(stated, imagej=imagej))
        return VideoStream(video, frames, [Edit(self.path)])

    def labels(self, edits: Sequence[Edit]) -> Callable[[Fraction], str | float]:
        """What turns a time in a result with this edit list back into the file's own terms."""
        stated = dict(zip(self._grid[1], self.seconds, strict=True))
        spans = output_ranges([*edits, Edit(None)])
        span, lead = next((s, at) for s, at, end in spans if s.source == self.path or end is None)

        def label(time: Fraction) -> str | float:
            seconds = span.start + (time - lead) / span.slow
            seconds = stated.get(seconds, seconds)
            if isinstance(self.origin, datetime):
                try:
                    return (self.origin + round(seconds * 1_000_000) * _MICROSECOND).isoformat()
                except OverflowError as error:
                    raise InputError("the new frames lie outside the years 1 to 9999") from error
            return float((self.origin + seconds) / (self.unit_s or 1))

        return label

    def _check(self, frames: int) -> None:
        if frames != len(self.seconds):
            raise InputError(
                f"{self.path} has {len(self.seconds)} times, but there are {frames} frames"
            )


def read_times(path: Path) -> TimeFile:
    """Read one time a line. Headings, blank lines and unrelated columns are passed over."""
    try:
        with path.open("rb") as file:
            stored = file.read(MAX_TIME_FILE_BYTES + 1)
        if len(stored) > MAX_TIME_FILE_BYTES:
            raise InputError(f"{path} is too large for a list of times")
        text = stored.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    return parse_times(text, path)


def parse_times(text: str, path: Path) -> TimeFile:
    with localcontext(_EXACT):
        table = parse_timetable(text, path)
        first, unit_s = table.moments[0], table.unit_s or 1
        seconds = [(moment.value - first.value) * unit_s for moment in table.moments]
        _check_steps(table, [later - earlier for earlier, later in pairwise(seconds)])
        origin = (
            _to_datetime(first, table) if "date" in first.kind else Fraction(first.value * unit_s)
        )
    stated_s = None if table.unit_s is None else Fraction(table.unit_s)
    return TimeFile(path, origin, [Fraction(time) for time in seconds], stated_s)


def _to_datetime(moment: Moment, table: Timetable) -> datetime:
    """The date and time of day as written, to the microsecond."""
    has_zone = moment.kind == "a date with a time zone"
    zone = timezone(timedelta(seconds=moment.offset_s)) if has_zone else None
    microseconds = int((moment.value + moment.offset_s - DAY_S) * 1_000_000)
    try:
        return datetime(1, 1, 1, tzinfo=zone) + microseconds * _MICROSECOND
    except OverflowError:
        raise InputError(f"{table.path} has a time outside the years 1 to 9999") from None


def _check_steps(table: Timetable, steps_s: Sequence[Decimal]) -> None:
    """Refuse times that do not rise, or whose steps suggest a slip or a change of the clocks."""
    kind, usual_s = table.moments[0].kind, median_low(steps_s)
    offsets_s = {moment.offset_s for moment in table.moments}
    if len(offsets_s) > 2 and max(offsets_s) < 0 and "T" not in table.column.cells[0]:
        raise table.refuse(0, "could be a span or have a UTC offset; write 2024-05-01T12:30")
    is_local = kind == "a date with no time zone" and not {"utc", "gmt"} & {*table.column.words}
    slack_s = min(usual_s / 2, Decimal(600))
    for row, step_s in enumerate(steps_s, 1):
        is_an_hour_off = abs(abs(step_s - usual_s) - HOUR_S) <= slack_s
        if is_local and is_an_hour_off and _clocks_changed(table, row, step_s > usual_s):
            raise table.refuse(
                row,
                "may follow a change to or from daylight saving time; give each time its UTC"
                ' offset, as in 2024-05-01T12:30+02:00, or head the column "time (UTC)"',
            )
        if step_s <= 0:
            hint = "; past midnight or noon, add dates or AM and PM" if "clock" in kind else ""
            raise table.refuse(row, f"is not later than the time before it{hint}")
    for row, step_s in enumerate(steps_s, 1):
        if step_s > usual_s * MAX_STEP_RATIO or usual_s > step_s * MAX_STEP_RATIO:
            leap = f"{float(step_s / usual_s):.3g} usual steps after the time before it"
            raise table.refuse(row, f"is {leap}; is it mistyped?")


def _clocks_changed(table: Timetable, row: int, forward: bool) -> bool:
    """Whether some country's clocks were put forward, or back, just before this row."""
    before, after = (_to_datetime(moment, table) for moment in table.moments[row - 1 : row + 1])
    change = timedelta(hours=1 if forward else -1)
    for zone in filter(None, map(tz.gettz, _DAYLIGHT_SAVING_ZONES)):
        ends = before.replace(tzinfo=zone), after.replace(tzinfo=zone, fold=1)
        earlier, later = (end.utcoffset() or timedelta() for end in ends)
        if later - earlier == change and all(map(tz.datetime_exists, ends)):
            return True
    return False


# The frame rate behind a list of times that may be rounded, noisy or uneven.

NOISE = Fraction(1, 1000)  # of a step: what floating point may do to a time
ROUNDING = Fraction(1, 8)  # of a step: the most that is put down to too few decimals


def snap_to_grid(times: Sequence[Fraction]) -> tuple[Fraction, list[Fraction]]:
    """The usual step, and the decimal times: on its grid, if only rounding keeps them off it."""
    steps = [later - earlier for earlier, later in pairwise(times)]
    median = median_low(steps)
    near = [step for step in steps if abs(step - median) <= median / 3]
    mean = sum(near) / Fraction(len(near))
    usual = _simplest(mean, max((max(near) - min(near)) / len(near), mean / 10**9))
    digit = next(unit for n in count() if _divides(unit := Fraction(1, 10**n), steps))
    rounded = digit <= ROUNDING * usual and not _divides(digit, [usual])
    grid = list(accumulate((max(1, round(s / usual)) * usual for s in steps), initial=times[0]))
    errors = [time - place for time, place in zip(times, grid, strict=True)]
    fits = max(errors) - min(errors) <= max(NOISE * usual, digit if rounded else 0)
    return usual, grid if fits else list(times)


def _divides(unit: Fraction, steps: Sequence[Fraction]) -> bool:
    return not any(step % unit for step in steps)


def _simplest(step: Fraction, slack: Fraction) -> Fraction:
    """The plainest step, or step of the plainest rate, that lies within `slack` of this one."""
    tries = (
        step.limit_denominator(2**n) if step >= 1 else 1 / (1 / step).limit_denominator(2**n)
        for n in count()
    )
    return next(plain for plain in tries if abs(plain - step) <= slack)
