"""`TimeMap`: which moment of a source each moment of an output shows, at a speed that may vary."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Self

PIECES_PER_EASE = 256  # even from 1/1000 to 1, the speed then changes by under 5% at a knot
_TICKS_PER_SECOND = 10**12  # to which knots are rounded, so that their fractions stay small


@dataclass(frozen=True)
class TimeMap:
    """A rising, piecewise linear function from source seconds to output seconds.

    It passes through two or more knots, and its first and last pieces go on without end.

    Attributes:
        sources: Each knot's time in the source.
        outputs: And in the output.
    """

    sources: tuple[Fraction, ...]
    outputs: tuple[Fraction, ...]

    @classmethod
    def from_slow(cls, slow: Fraction) -> Self:
        """Return the map under which everything lasts `slow` times as long."""
        return cls((Fraction(0), Fraction(1)), (Fraction(0), slow))

    @classmethod
    def from_speeds(cls, keys: Sequence[tuple[Fraction, Fraction]]) -> Self:
        """Return a ramp through speeds at rising source times, which maps 0 to 0.

        The speed is held before the first key and after the last. Between two keys its logarithm
        follows a smoothstep, so that it changes by even ratios, and starts and stops gently.
        """
        if len({speed for _, speed in keys}) == 1:
            return cls.from_slow(1 / keys[0][1])
        sources, outputs = [keys[0][0] - 1, keys[0][0]], [Fraction(0), 1 / keys[0][1]]
        for (start, speed), (end, next_speed) in pairwise([*keys, (keys[-1][0] + 1, keys[-1][1])]):
            pieces = 1 if speed == next_speed else PIECES_PER_EASE
            for piece in range(pieces):
                x, length = (piece + 0.5) / pieces, (end - start) / pieces
                lasts = length / speed
                if pieces > 1:
                    eased = lasts * (speed / next_speed) ** (x * x * (3 - 2 * x))
                    lasts = Fraction(math.ceil(eased * _TICKS_PER_SECOND), _TICKS_PER_SECOND)
                sources.append(sources[-1] + length)
                outputs.append(outputs[-1] + lasts)
        origin = _interpolate(Fraction(0), sources, outputs)
        return cls(tuple(sources), tuple(output - origin for output in outputs))

    @property
    def slow(self) -> Fraction | None:
        """How many times as long everything lasts, or None if the speed varies."""
        return self.max_slow if len(self.sources) == 2 else None

    @property
    def max_slow(self) -> Fraction:
        """How many times as long the slowest piece lasts."""
        pieces = zip(pairwise(self.sources), pairwise(self.outputs), strict=True)
        return max((end - start) / (last - first) for (first, last), (start, end) in pieces)

    def to_output(self, source_time: Fraction) -> Fraction:
        """Return when a moment of the source is shown."""
        return _interpolate(source_time, self.sources, self.outputs)

    def to_source(self, output_time: Fraction) -> Fraction:
        """Return the moment of the source that is shown at a time."""
        return _interpolate(output_time, self.outputs, self.sources)


def _interpolate(x: Fraction, xs: Sequence[Fraction], ys: Sequence[Fraction]) -> Fraction:
    """Evaluate the piecewise linear function through the knots (`xs`, `ys`), exactly."""
    n = bisect_right(xs, x, 1, len(xs) - 1)
    return ys[n - 1] + (x - xs[n - 1]) * (ys[n] - ys[n - 1]) / (xs[n] - xs[n - 1])


@dataclass(frozen=True)
class OutputGrid:
    """The evenly spaced frames of an output, and the moment of the source that each shows.

    Attributes:
        rate: The output's frames a second.
        timing: From the source's seconds to the output's.
        first: The index of the first frame to make.
        stop: And of the first not to make, or None to go on to the source's end.
    """

    rate: Fraction
    timing: TimeMap
    first: int = 0
    stop: int | None = None

    def locate(self, index: Fraction | int) -> Fraction:
        """Return the source time that is shown at a frame's index, which need not be whole."""
        return self.timing.to_source(index / self.rate)

    def find(self, source_time: Fraction) -> Fraction:
        """Return the index at which a source time is shown, with its fraction."""
        return self.timing.to_output(source_time) * self.rate

    def count_until(self, source_time: Fraction) -> int:
        """Return how many frames an output has whose source ends at that time."""
        return count_frames(self.timing.to_output(source_time), self.rate)


def count_frames(duration: Fraction, rate: Fraction) -> int:
    """Return the number of frames, at least 1, that comes nearest to `duration` seconds."""
    return max(1, math.floor(duration * rate + Fraction(1, 2)))
