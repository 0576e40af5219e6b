"""Parsing the values of options as users type them: rates, lengths, sizes and frame lists.

Each parser takes text or a number, and raises an OptionError that names the option. Batch digests
hash the `repr` of `Rate`, `Length` and `Position`, so their names and their fields' must stay.
"""

import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import get_args

from anytween.conversion import Side, SideName, check_output_size
from anytween.errors import OptionError, format_option
from anytween.jobs.part import Position
from anytween.limits import (
    MAX_BUDGET_DAYS,
    MAX_FPS,
    MAX_LIST_ITEMS,
    MAX_NEW_FRAMES,
    MAX_RAMP_KEYS,
    MAX_SAMPLES,
    MAX_SLOW_FACTOR,
    check_integer,
)

NumberLike = str | int | float | Fraction
SizeLike = str | int | tuple[int, int]
SpeedLike = NumberLike | Mapping[str, NumberLike]

_DECIMAL = r"[0-9]{1,12}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}"
_NUMBER = rf"({_DECIMAL})(?: ?/ ?([1-9][0-9]{{0,11}}))?"  # with any denominator
_CLOCK_TIME = r"(?:([0-9]{1,6}):(?=[0-5]?[0-9]:))?([0-9]{1,6}):([0-5][0-9](?:\.[0-9]{0,20})?)"
_UNIT_SECONDS: dict[str, Fraction | int]
_UNIT_SECONDS = {"ms": Fraction(1, 1000), "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_UNIT_ALIASES = {"fr": "f", "frame": "f", "msec": "ms", "millisecond": "ms", "sec": "s"}
_UNIT_ALIASES |= {"second": "s", "min": "min", "minute": "min", "hr": "h", "hour": "h", "day": "d"}
_UNIT_ALIASES |= {f"{word}s": unit for word, unit in _UNIT_ALIASES.items()}  # plurals
_PIXELS, _BY = "([0-9]{1,30})", r" ?[x\N{MULTIPLICATION SIGN}:] ?"
_SIDE_PATTERNS: dict[SideName, str] = {  # FFmpeg writes the other side as -1 or -2
    "width": f"{_PIXELS}(?:{_BY}-[12])?",
    "height": f"-[12]{_BY}{_PIXELS}",
    "shorter": f"{_PIXELS}p",
}
_NTSC_RATES = [Fraction(1000 * whole, 1001) for whole in (24, 30, 48, 60, 120, 240)]


@dataclass(frozen=True)
class Rate:
    """A frame rate that the user asked for: in frames a second, or as a multiple such as 2x."""

    value: Fraction
    relative: bool  # a multiple of the input's rate

    def resolve(self, rate: Fraction) -> Fraction:
        """Return the rate in frames a second, for an input whose own is `rate`."""
        return self.value * rate if self.relative else self.value


@dataclass(frozen=True)
class Length:
    """A duration that the user asked for, in frames or in seconds."""

    value: Fraction
    in_frames: bool  # otherwise in seconds
    needs_clock: bool = False  # minutes or more, which nobody means at a nominal rate

    def count_frames(self, rate: Fraction, has_timestamps: bool = True) -> int:
        """Return the length as a number of frames at `rate`, which is at least 1."""
        if self.needs_clock and not has_timestamps:
            raise OptionError(
                "the input has no clock to count minutes, hours or days by; give the length in"
                " frames, such as 3f, or give extend or loop each frame's time with"
                f" {format_option('times')}"
            )
        count = max(1, round(self.value if self.in_frames else self.value * rate))
        if count > MAX_NEW_FRAMES:
            limit = f"the limit is {MAX_NEW_FRAMES:,}"
            raise OptionError(f"that would be {count:,} new frames, and {limit}")
        return count


def parse_rate(value: NumberLike, option: str = "fps") -> Rate:
    """Parse a frame rate: 60, 59.94 (which means 60000/1001), 60000/1001 or 2x."""
    expected = "a rate such as 60, 59.94 or 2x" if option == "fps" else "a rate such as 24"
    units = ("", "x", "fps") if option == "fps" else ("", "fps")  # an input's is no multiple
    number, unit = _parse_quantity(value, option, units, expected)
    if unit != "x" and "/" not in _normalise(value):
        near = (rate for rate in _NTSC_RATES if abs(rate - number) < Fraction(1, 200))
        number = next(near, number)
    if number > (MAX_SLOW_FACTOR if unit == "x" else MAX_FPS):
        raise _option_error(option, f"can be at most {MAX_FPS:,}, or {MAX_SLOW_FACTOR}x")
    return Rate(number, unit == "x")


def parse_slow(value: NumberLike) -> Fraction:
    """Parse a slow-motion factor, such as 4 or 2.5x."""
    number, _ = _parse_quantity(value, "slow", ("", "x"), "a factor such as 4 or 2.5")
    if not Fraction(1, MAX_SLOW_FACTOR) <= number <= MAX_SLOW_FACTOR:
        raise _option_error("slow", f"must be from {1 / MAX_SLOW_FACTOR} to {MAX_SLOW_FACTOR}")
    return number


def parse_speed(value: SpeedLike) -> list[tuple[Position, Fraction]]:
    """Parse a speed (0.25, 25%, 1/4) or a ramp (0s=1,0.7s=1/8) into speeds at rising positions."""
    pairs: list[Sequence[NumberLike]]
    if isinstance(value, Mapping):
        pairs = [*islice(value.items(), MAX_RAMP_KEYS + 1)]
    elif "=" in (text := _normalise(value)):
        pairs = [
            key.split("=") for key in re.split("[,;]", text.rstrip(",;"), maxsplit=MAX_RAMP_KEYS)
        ]
    else:
        pairs = [(0, value)]
    if len(pairs) > MAX_RAMP_KEYS:
        raise _option_error("speed", f"takes at most {MAX_RAMP_KEYS} speeds")
    if not pairs or any(len(pair) != 2 for pair in pairs):
        expected = "a ramp such as 0s=1,0.7s=1/8,1.2s=1"
        raise _option_error("speed", f"takes {expected}, not {_quote(value)}")
    return [(parse_position(place, "speed"), _parse_one_speed(speed)) for place, speed in pairs]


def _parse_one_speed(value: NumberLike) -> Fraction:
    expected = "a speed such as 0.25, 25% or 1/4, or a ramp such as 0s=1,0.7s=1/8"
    number, unit = _parse_quantity(value, "speed", ("", "x", "%"), expected)
    speed = number / 100 if unit == "%" else number
    if not Fraction(1, MAX_SLOW_FACTOR) <= speed <= MAX_SLOW_FACTOR:
        raise _option_error("speed", f"must be from 1/{MAX_SLOW_FACTOR} to {MAX_SLOW_FACTOR}")
    return speed


def parse_shutter(value: NumberLike) -> Fraction:
    """Parse a shutter angle in degrees into the part of a frame's time for which it is open."""
    text = re.sub(r" ?(\N{DEGREE SIGN}|deg(rees?)?)$", "", _normalise(value))
    if not re.fullmatch(_DECIMAL, text) or not (Fraction(text) == 0 or 1 <= Fraction(text) <= 360):
        expected = "an angle from 1 to 360 degrees, such as 180, or 0 for none"
        raise _option_error("shutter", f"takes {expected}, not {_quote(value)}")
    return Fraction(text) / 360


def parse_position(value: NumberLike, option: str) -> Position:
    """Parse a place in a clip for the keyword `option`: 90f, 1.5s, 2:03 or 1:02:03.5."""
    text = _normalise(value)
    if match := re.fullmatch(_CLOCK_TIME, text):
        hours, minutes, seconds = (Fraction(part or 0) for part in match.groups())
        return Position(3600 * hours + 60 * minutes + seconds, in_frames=False)
    if re.fullmatch(rf"0+(\.0*)? ?(f|{'|'.join([*_UNIT_SECONDS, *_UNIT_ALIASES])})?", text):
        return Position(Fraction(0), in_frames=False)
    length = parse_length(value, option, "a time or a frame, such as 1.5s, 1:02:03.5 or 90f")
    return Position(length.value, length.in_frames)


def parse_length(
    value: NumberLike, option: str, expected: str = "a length with a unit, such as 1.5s or 12f"
) -> Length:
    """Parse a number of frames such as 12f, or a time such as 1.5s, for the keyword `option`."""
    number, unit = _parse_quantity(value, option, ("f", *_UNIT_SECONDS), expected)
    if unit != "f":
        unit_seconds = _UNIT_SECONDS[unit]
        return Length(number * unit_seconds, in_frames=False, needs_clock=unit_seconds > 1)
    if number.denominator != 1:
        raise _option_error(option, f"takes whole frames, not {_quote(value)}")
    return Length(number, in_frames=True)


def parse_budget(value: NumberLike) -> float:
    """Parse a training time, such as 20m or 2h, into seconds."""
    expected = "a time with a unit, such as 20m or 2h"
    number, unit = _parse_quantity(value, "budget", tuple(_UNIT_SECONDS), expected)
    seconds = number * _UNIT_SECONDS[unit]
    if seconds > MAX_BUDGET_DAYS * _UNIT_SECONDS["d"]:
        raise _option_error("budget", f"can be at most {MAX_BUDGET_DAYS}d")
    return float(seconds)


def parse_size(value: SizeLike) -> tuple[int, int] | Side:
    """Parse 640x360, or one side: the width (640, 640x-1), height (-1x360) or shorter (360p)."""
    sides: Iterable[object] = [value]
    if isinstance(value, Iterable) and not isinstance(value, str):
        sides = islice(value, 3)  # enough to see that there are too many
    text = "x".join(map(_normalise, sides))
    if match := re.fullmatch(_PIXELS + _BY + _PIXELS, text):
        return check_output_size((int(match[1]), int(match[2])))
    for which, pattern in _SIDE_PATTERNS.items():
        if match := re.fullmatch(pattern, text):
            pixels, _ = check_output_size((int(match[1]), 1))
            return Side(pixels, which)
    expected = "WIDTHxHEIGHT, or 640 or 360p to keep the shape"
    raise _option_error("size", f"takes {expected}, not {_quote(value)}")


def parse_frames(frames: str | Iterable[int], option: str = "frames") -> list[range]:
    """Parse frame numbers, or text such as 60-65,90 whose ranges include both ends."""
    if isinstance(frames, Iterable) and not isinstance(frames, str):
        words = [_normalise(number) for number in islice(frames, MAX_LIST_ITEMS + 1)]
        if len(words) > MAX_LIST_ITEMS:
            raise _option_error(option, f"takes at most {MAX_LIST_ITEMS:,} numbers; give ranges")
        frames = ",".join(words)
    ranges = []
    joined = re.sub(r" ?[-\N{EN DASH}] ?", "-", " ".join(_normalise(frames).split()))
    for part in re.findall(r"[^\s,;]+", joined) or [""]:
        match = re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12}))?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            expected = "numbers and rising ranges, as in 60-65,90"
            expected = "frame numbers, as in 120,455, or none" if option == "cuts" else expected
            raise _option_error(option, f"takes {expected}, not {_quote(part)}")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return ranges


def parse_cuts(cuts: str | Iterable[int]) -> list[int]:
    """Parse the frames that start a shot, or "none", into rising numbers."""
    if isinstance(cuts, Iterable) and not isinstance(cuts, str):
        cuts = [*islice(cuts, MAX_LIST_ITEMS + 1)] or "none"
    if isinstance(cuts, str) and _normalise(cuts) == "none":
        return []
    ranges = parse_frames(cuts, "cuts")
    if any(len(numbers) > 1 for numbers in ranges):
        raise _option_error("cuts", "takes the first frame of each shot, and no ranges")
    return sorted({numbers.start for numbers in ranges})


def is_path(value: object) -> bool:
    """Return whether a value names a file, and is not the data itself."""
    return isinstance(value, str | PathLike)


def as_paths(given: str | Path | Sequence[str | Path]) -> list[Path]:
    """Return one path, or several, as a list."""
    return [Path(given)] if isinstance(given, str | Path) else [*map(Path, given)]


def check_choice(value: object, option: str, choices: object) -> None:
    """Raise OptionError unless a keyword's value is one of those of the Literal `choices`."""
    *others, last = get_args(choices)
    if not isinstance(value, str) or value not in (*others, last):
        raise _option_error(option, f"takes {', '.join(others)} or {last}, not {_quote(value)}")


def check_samples(samples: int) -> None:
    """Raise OptionError unless `samples` is a whole number within the limit."""
    check_integer(samples, "samples", 1, MAX_SAMPLES)


def _parse_quantity(
    value: NumberLike, option: str, units: tuple[str, ...], expected: str
) -> tuple[Fraction, str]:
    """Parse a positive number and one of `units`. `expected` describes that for the error."""
    match = re.fullmatch(rf"{_NUMBER} ?([a-z]*|%)", _normalise(value))
    unit = _UNIT_ALIASES.get(match[3], match[3]) if match else ""
    if not match or unit not in units:
        raise _option_error(option, f"takes {expected}, not {_quote(value)}")
    if not Fraction(match[1]):
        raise _option_error(option, "must be more than 0")
    return Fraction(match[1]) / int(match[2] or 1), unit


def _normalise(value: object) -> str:
    """Return any value as lower-case text with no space around it."""
    try:
        return str(value).strip().lower()
    except ValueError:  # Python will not write out a number of thousands of digits
        return "..."


def _quote(value: object) -> str:
    """Quote a value for a message, shortened if it is long."""
    return reprlib.repr(value if isinstance(value, str) else _normalise(value))


def _option_error(option: str, complaint: str) -> OptionError:
    """Return an error whose message is the option's name followed by `complaint`."""
    return OptionError(f"{format_option(option)} {complaint}")
