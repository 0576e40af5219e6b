"""Rates, lengths, sizes and frame lists as users type them."""

import re
from dataclasses import dataclass
from fractions import Fraction

from anytween.errors import OptionError

Value = str | int | float | Fraction

HIGHEST_RATE = 10_000  # frames a second
SLOWEST = 1000  # times; the fastest is its inverse
LONGEST = 100_000  # new frames at one end of a clip, or in one bridge
MOST_SAMPLES = 1000
WIDEST = 16_384  # pixels

_DECIMAL = r"[0-9]{1,12}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}"
_NUMBER = rf"({_DECIMAL})(?: ?/ ?([1-9][0-9]{{0,11}}))?"
_SECONDS: dict[str, Fraction | int]
_SECONDS = {"ms": Fraction(1, 1000), "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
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

    def frames(self, rate: Fraction) -> int:
        count = max(1, round(self.value if self.in_frames else self.value * rate))
        if count > LONGEST:
            raise OptionError(f"that would be {count:,} new frames, and the limit is {LONGEST:,}")
        return count


def parse_rate(value: Value) -> Rate:
    """60, 59.94 (which means 60000/1001), 60000/1001 or 2x."""
    number, unit = _split(value, "--fps", ("", "x", "fps"), "a rate such as 60, 59.94 or 2x")
    if unit != "x" and "/" not in str(value):
        number = next((rate for rate in _NTSC if abs(rate - number) < Fraction(1, 200)), number)
    if number > (SLOWEST if unit == "x" else HIGHEST_RATE):
        raise OptionError(f"--fps can be at most {HIGHEST_RATE:,}, or {SLOWEST}x")
    return Rate(number, unit == "x")


def parse_slow(value: Value) -> Fraction:
    number, _ = _split(value, "--slow", ("", "x"), "a factor such as 4 or 2.5")
    if not Fraction(1, SLOWEST) <= number <= SLOWEST:
        raise OptionError(f"--slow must be from {1 / SLOWEST} to {SLOWEST}")
    return number


def parse_length(value: Value, option: str) -> Length:
    """12f, or a time such as 1.5s."""
    number, unit = _split(
        value, option, ("f", *_SECONDS), "a length with a unit, such as 1.5s or 12f"
    )
    if unit != "f":
        return Length(number * _SECONDS[unit], in_frames=False)
    if number.denominator != 1:
        raise OptionError(f"{option} takes whole frames, not {value!r}")
    return Length(number, in_frames=True)


def parse_seconds(value: Value, option: str) -> float:
    number, unit = _split(value, option, tuple(_SECONDS), "a time with a unit, such as 20m or 2h")
    return float(number * _SECONDS[unit])


def parse_size(value: str | tuple[int, int]) -> tuple[int, int]:
    text = value if isinstance(value, str) else "x".join(map(str, value))
    found = re.fullmatch(
        r"([0-9]{1,9}) ?[x\N{MULTIPLICATION SIGN}:] ?([0-9]{1,9})", text.strip().lower()
    )
    if not found or not all(1 <= int(side) <= WIDEST for side in found.groups()):
        raise OptionError(f"--size takes WIDTHxHEIGHT, each from 1 to {WIDEST:,}, not {value!r}")
    return int(found[1]), int(found[2])


def parse_frames(text: str) -> list[range]:
    """60-65,90: ranges include both ends."""
    spans = []
    joined = re.sub(r"\s*[-\N{EN DASH}]\s*", "-", text)
    for part in re.findall(r"[^\s,;]+", joined) or [""]:
        found = re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12}))?", part)
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise OptionError(
                f"--frames takes numbers and rising ranges, as in 60-65,90, not {part!r}"
            )
        spans.append(range(int(found[1]), int(found[2] or found[1]) + 1))
    return spans


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise OptionError(f"--seed must be from 0 to {2**63 - 1}")


def check_samples(samples: int) -> None:
    if not 1 <= samples <= MOST_SAMPLES:
        raise OptionError(f"--samples must be from 1 to {MOST_SAMPLES:,}")


def _split(value: Value, option: str, units: tuple[str, ...], wanted: str) -> tuple[Fraction, str]:
    """A positive number and its unit."""
    found = re.fullmatch(rf"{_NUMBER} ?([a-z]*)", str(value).strip().lower())
    if not found or found[3] not in units:
        raise OptionError(f"{option} takes {wanted}, not {value!r}")
    if not Fraction(found[1]):
        raise OptionError(f"{option} must be more than 0")
    return Fraction(found[1]) / int(found[2] or 1), found[3]
