"""Exact frame times from a container's rounded timestamps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

Ticks = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Clock:
    """When each frame starts. Frames beyond the last known one follow at the usual rate."""

    rate: Fraction
    unit: Fraction  # seconds
    edges: Ticks  # in units: each frame's start, then the last one's end

    @classmethod
    def regular(cls, rate: Fraction, count: int) -> "Clock":
        """`count` frames at a constant rate."""
        return cls(rate, 1 / rate, np.arange(count + 1))

    @classmethod
    def fit(
        cls, stamps: Ticks, last: int, tick: Fraction, declared: Sequence[Fraction] = ()
    ) -> "Clock":
        """From increasing timestamps and the last frame's length (0 if unknown), in ticks.

        Times go on the grid of a frame rate if rounding is all that keeps them off it.
        """
        ticks = stamps - stamps[0]
        steps = np.diff(ticks) if len(ticks) > 1 else np.array([last or 1])
        usual = int(np.sort(steps)[(len(steps) - 1) // 2])
        near = steps[np.abs(steps - usual) <= usual / 3]
        measured = len(near) / (int(near.sum()) * tick)
        for rate in _candidates(declared, measured, tick):
            position = ticks * float(tick * rate)
            slots = np.rint(position).astype(np.int64)
            slack = min(float(max(tick, Fraction(1, 1000)) * rate), 0.25)
            on_grid = np.ptp(position - slots) <= slack * 1.001 and (np.diff(slots) > 0).all()
            held = last * tick * rate  # muxers are careless about it, unless it is a real pause
            on_grid &= held < 1.5 or abs(held - round(held)) <= slack
            if on_grid and round(usual * tick * rate) == 1:
                return cls(rate, 1 / rate, np.append(slots, slots[-1] + max(1, round(held))))
        close = (rate for rate in map(_standard, declared) if abs(rate / measured - 1) < 0.03)
        return cls(
            next(close, 1 / (usual * tick)), tick, np.append(ticks, ticks[-1] + (last or usual))
        )

    @property
    def count(self) -> int:
        """How many frames there are."""
        return len(self.edges) - 1

    @property
    def steady(self) -> bool:
        """Whether every frame lasts 1 / rate."""
        return self.unit * self.rate == 1 and int(self.edges[-1]) == self.count

    def time(self, index: int) -> Fraction:
        """When a frame starts."""
        known = min(index, self.count)
        return int(self.edges[known]) * self.unit + (index - known) / self.rate

    def slot(self, index: int) -> tuple[Fraction, Fraction]:
        """A frame's start and duration."""
        start = self.time(index)
        return start, self.time(index + 1) - start


def _candidates(
    declared: Sequence[Fraction], measured: Fraction, tick: Fraction
) -> Iterator[Fraction]:
    """Rates to try, the most trusted first."""
    for rate in declared:
        if (1 / (rate * tick)).denominator != 1:  # whole ticks cannot be a rounded rate
            yield _standard(rate)
        yield rate
    if (1 / (measured * tick)).denominator == 1:
        yield measured
    whole = max(1, round(measured))
    yield from (Fraction(whole), Fraction(whole * 1000, 1001), measured.limit_denominator(1001))


def _standard(rate: Fraction) -> Fraction:
    """The whole or NTSC rate that `rate` approximates, if there is one."""
    for standard in (Fraction(round(rate)), Fraction(round(rate * 1.001) * 1000, 1001)):
        if abs(standard / rate - 1) < 1e-4:
            return standard
    return rate
