"""The frame rate behind a list of times that may be rounded, noisy or uneven."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate, count, pairwise
from statistics import median_low

NOISE = Fraction(1, 1000)  # of a step: what floating point may do to a time
ROUNDING = Fraction(1, 8)  # of a step: the most that is put down to too few decimals


def regularised(times: Sequence[Fraction]) -> tuple[Fraction, list[Fraction]]:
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
