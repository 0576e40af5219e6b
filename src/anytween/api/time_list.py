"""Times that are given as values: a list of numbers or dates, or a dataset's time coordinate."""

from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anytween.api.time_file import TimeFile
from anytween.errors import InputError
from anytween.limits import MAX_STEP_RATIO, MAX_TIME_VALUE
from anytween.media import Source

LIST_NAME = Path("`times`")  # in place of a time file's path, as messages call it
_UNIT_SECONDS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), Fraction(1, 1000)),
    **dict.fromkeys(("s", "sec", "second", "seconds"), Fraction(1)),
    **dict.fromkeys(("min", "minute", "minutes"), Fraction(60)),
    **dict.fromkeys(("h", "hr", "hour", "hours"), Fraction(3600)),
    **dict.fromkeys(("d", "day", "days"), Fraction(86_400)),
}
_MICROSECOND = timedelta(microseconds=1)


def read_coordinate(source: Source) -> TimeFile | None:
    """Return the times of a dataset's frames, or None if it has no such coordinate."""
    time = source.info.dataset.time
    if time is None:
        return None
    return read_list(time.values, source.path, _UNIT_SECONDS.get(time.attrs.get("units")))


def read_list(values: Any, name: Path, unit_s: Fraction | None = None) -> TimeFile:
    """Check rising numbers, durations or dates. `unit_s` is that of numbers, if it is known."""
    times = to_python(values, name)
    first = times[0]
    try:
        if isinstance(first, Fraction):
            origin, seconds = first * (unit_s or 1), [(t - first) * (unit_s or 1) for t in times]
        else:
            origin = count_seconds(first) if isinstance(first, timedelta) else first
            seconds, unit_s = [count_seconds(time - first) for time in times], Fraction(1)
    except TypeError as error:
        raise InputError(f"{name} mixes kinds of times, or dates with and without zones") from error
    steps = [later - earlier for earlier, later in pairwise(seconds)]
    usual = median_low(steps or [0])
    for number, step in enumerate(steps, 1):
        if step <= 0:
            raise InputError(f"in {name}, the time of frame {number} is not later than the last")
        if usual > 0 and not 1 / MAX_STEP_RATIO < step / usual < MAX_STEP_RATIO:
            raise InputError(f"in {name}, the time of frame {number} is far from all the others")
    return TimeFile(name, origin, seconds, unit_s)


def count_seconds(duration: timedelta) -> Fraction:
    """Return a duration in seconds, exactly."""
    return Fraction(duration // _MICROSECOND, 10**6)


def to_python(values: Any, name: object) -> list[Any]:
    """Return times as Fractions, timedeltas or dates, to the microsecond. Text is ISO dates."""
    try:
        array = np.atleast_1d(np.asarray(values))
        if array.ndim != 1 or not array.size:
            raise ValueError
        return [_convert_time(time) for time in _round_to_microseconds(array)]
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{name} must have a list of numbers or dates, with none missing"
        ) from error


def _round_to_microseconds(array: NDArray[Any]) -> list[Any] | NDArray[Any]:
    if array.dtype.kind not in "mM":
        return array
    if np.datetime_data(array.dtype)[0] == "ns":
        array = array + np.timedelta64(500, "ns")
    return list(array.astype(f"{array.dtype.kind}8[us]").tolist())


def _convert_time(time: Any) -> Any:
    if isinstance(time, np.datetime64 | np.timedelta64):
        (time,) = _round_to_microseconds(np.array([time]))
    if isinstance(time, str):
        time = datetime.fromisoformat(time)
    if time is None or time != time:  # NaN and NaT
        raise ValueError
    if isinstance(time, datetime):  # in UTC, since Python subtracts wall clocks within one zone
        time = time.astimezone(UTC) if time.tzinfo else time
        return datetime.combine(time.date(), time.timetz())
    if isinstance(time, date):
        return datetime(time.year, time.month, time.day)
    if isinstance(time, timedelta) or hasattr(time, "calendar"):  # as cftime's dates have
        return time
    number = Fraction(str(time))  # a float's shortest decimal, so that 0.1 is a tenth
    if abs(number) > MAX_TIME_VALUE:
        raise ValueError
    return number
