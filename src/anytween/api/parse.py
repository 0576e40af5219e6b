"""Rates, lengths, sizes and frame lists as users type them."""

import re
import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import get_args

from anytween.analysis.faults import Repeats
from anytween.conversion import Side, SideName, check_output_size
from anytween.errors import OptionError, format_option
from anytween.limits import (
    MAX_BUDGET_DAYS,
    MAX_FPS,
    MAX_LIST_ITEMS,
    MAX_NEW_FRAMES,
    MAX_SAMPLES,
    MAX_SLOW_FACTOR,
    check_integer,
)

Value = str | int | float | Fraction
GivenSize = str | int | tuple[int, int]

_DECIMAL = r"[0-9]{1,12}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}"
_NUMBER = rf"({_DECIMAL})(?: ?/ ?([1-9][0-9]{{0,11}}))?"
_SECONDS: dict[str, Fraction | int]
_SECONDS = {"ms": Fraction(1, 1000), "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_SPELLINGS = {
    word + plural: unit
    for unit, words in {
        "f": ("fr", "frame"),
        "ms": ("msec", "millisecond"),
        "s": ("sec", "second"),
        "min": ("min", "minute"),
        "h": ("hr", "hour"),
        "d": ("day",),
    }.items()
    for word in words
    for plural in ("", "s")
}
_PIXELS, _BY = "([0-9]{1,30})", r" ?[x\N{MULTIPLICATION SIGN}:] ?"
_SIDES: dict[SideName, str] = {  # FFmpeg writes the other side as -1 or -2
    "width": f"{_PIXELS}(?:{_BY}-[12])?",
    "height": f"-[12]{_BY}{_PIXELS}",
    "shorter": f"{_PIXELS}p",
}
_NTSC = [Fraction(1000 * whole, 1001) for whole in (24, 30, 48, 60, 120, 240)]


@dataclass(frozen=True)
class Rate:
    value: Fraction
    relative: bool  # a multiple of the input's rate

    def given(self, rate: Fraction) -> Fraction:
        return self.value * rate if self.relative else self.value


@dataclass(frozen=True)
class Length:
    value: Fraction
    in_frames: bool  # otherwise in seconds
    needs_clock: bool = False  # minutes or more, which nobody means at a nominal rate

    def frames(self, rate: Fraction, clocked: bool = True) -> int:
        if self.needs_clock and not clocked:
            raise OptionError(
                "the input has no clock to count minutes, hours or days by; give the length in"
                f" frames, such as 3f, or give extend or loop each frame's time with {format_option('times')}"
            )
        count = max(1, round(self.value if self.in_frames else self.value * rate))
        if count > MAX_NEW_FRAMES:
            raise OptionError(
                f"that would be {count:,} new frames, and the limit is {MAX_NEW_FRAMES:,}"
            )
        return count


def parse_rate(value: Value) -> Rate:
    """60, 59.94 (which means 60000/1001), 60000/1001 or 2x."""
    number, unit = _split(value, "fps", ("", "x", "fps"), "a rate such as 60, 59.94 or 2x")
    if unit != "x" and "/" not in _text(value):
        number = next((rate for rate in _NTSC if abs(rate - number) < Fraction(1, 200)), number)
    if number > (MAX_SLOW_FACTOR if unit == "x" else MAX_FPS):
        raise OptionError(
            f"{format_option('fps')} can be at most {MAX_FPS:,}, or {MAX_SLOW_FACTOR}x"
        )
    return Rate(number, unit == "x")


def parse_slow(value: Value) -> Fraction:
    number, _ = _split(value, "slow", ("", "x"), "a factor such as 4 or 2.5")
    if not Fraction(1, MAX_SLOW_FACTOR) <= number <= MAX_SLOW_FACTOR:
        raise OptionError(
            f"{format_option('slow')} must be from {1 / MAX_SLOW_FACTOR} to {MAX_SLOW_FACTOR}"
        )
    return number


def parse_length(value: Value, option: str) -> Length:
    """12f, or a time such as 1.5s."""
    number, unit = _split(
        value, option, ("f", *_SECONDS), "a length with a unit, such as 1.5s or 12f"
    )
    if unit != "f":
        return Length(number * _SECONDS[unit], in_frames=False, needs_clock=_SECONDS[unit] > 1)
    if number.denominator != 1:
        raise OptionError(f"{format_option(option)} takes whole frames, not {_quoted(value)}")
    return Length(number, in_frames=True)


def parse_budget(value: Value) -> float:
    """A time, in seconds."""
    number, unit = _split(value, "budget", tuple(_SECONDS), "a time with a unit, such as 20m or 2h")
    seconds = number * _SECONDS[unit]
    if seconds > MAX_BUDGET_DAYS * _SECONDS["d"]:
        raise OptionError(f"{format_option('budget')} can be at most {MAX_BUDGET_DAYS}d")
    return float(seconds)


def parse_size(value: GivenSize) -> tuple[int, int] | Side:
    """640x360, or one side: a width (640, 640x-1), a height (-1x360) or the shorter (360p)."""
    sides = (
        islice(value, 3) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    )
    text = "x".join(map(_text, sides))
    if found := re.fullmatch(_PIXELS + _BY + _PIXELS, text):
        return check_output_size((int(found[1]), int(found[2])))
    for which, pattern in _SIDES.items():
        if found := re.fullmatch(pattern, text):
            pixels, _ = check_output_size((int(found[1]), 1))
            return Side(pixels, which)
    raise OptionError(
        f"{format_option('size')} takes WIDTHxHEIGHT, or 640 or 360p to keep the shape, not {_quoted(value)}"
    )


def parse_frames(frames: str | Iterable[int]) -> list[range]:
    """Numbers, or text such as 60-65,90, whose ranges include both ends."""
    if isinstance(frames, Iterable) and not isinstance(frames, str):
        if len(words := [*map(_text, islice(frames, MAX_LIST_ITEMS + 1))]) > MAX_LIST_ITEMS:
            raise OptionError(
                f"{format_option('frames')} takes at most {MAX_LIST_ITEMS:,} numbers; give ranges"
            )
        frames = ",".join(words)
    spans = []
    joined = re.sub(r" ?[-\N{EN DASH}] ?", "-", " ".join(_text(frames).split()))
    for part in re.findall(r"[^\s,;]+", joined) or [""]:
        found = re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12}))?", part)
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise OptionError(
                f"{format_option('frames')} takes numbers and rising ranges, as in 60-65,90, not {_quoted(part)}"
            )
        spans.append(range(int(found[1]), int(found[2] or found[1]) + 1))
    return spans


def as_paths(given: str | Path | Sequence[str | Path]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | Path) else [*map(Path, given)]


def check_repeats(repeats: Repeats) -> None:
    if not isinstance(repeats, str) or repeats not in get_args(Repeats):
        raise OptionError(
            f"{format_option('repeats')} takes auto, smooth or keep, not {_quoted(repeats)}"
        )


def check_samples(samples: int) -> None:
    check_integer(samples, "samples", 1, MAX_SAMPLES)


def _split(value: Value, option: str, units: tuple[str, ...], wanted: str) -> tuple[Fraction, str]:
    """A positive number and its unit."""
    found = re.fullmatch(rf"{_NUMBER} ?([a-z]*)", _text(value))
    if not found or (unit := _SPELLINGS.get(found[3], found[3])) not in units:
        raise OptionError(f"{format_option(option)} takes {wanted}, not {_quoted(value)}")
    if not Fraction(found[1]):
        raise OptionError(f"{format_option(option)} must be more than 0")
    return Fraction(found[1]) / int(found[2] or 1), unit


def _text(value: object) -> str:
    try:
        return str(value).strip().lower()
    except ValueError:  # Python will not write out a number of thousands of digits
        return "..."


def _quoted(value: object) -> str:
    return reprlib.repr(value if isinstance(value, str) else _text(value))
