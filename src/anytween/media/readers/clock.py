"""Exact frame times from a container's rounded timestamps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

Ticks = NDArray[np.int64]
JITTER = Fraction(1, 10)  # of a step: frames this near a grid, on either side, were meant for it
# Of a step: how far a frame may move once uneven steps have shifted the grid. It is over a quarter,
# so that every frame has a place at twice the rate.
SHIFTED_JITTER = Fraction(1, 3)
_USUAL_TOLERANCE = 0.15  # of the median step: a step this near to it can be a usual one
_USUAL_SHARE = 0.6  # of the steps, which must be usual for a clip to be mostly regular
_STRETCH = 30  # frames that share a grid, even if the clock wanders over minutes


@dataclass(frozen=True, eq=False)
class Clock:
    """When each frame starts. Frames beyond the last known one follow at the usual rate."""

    rate: Fraction
    unit: Fraction  # seconds
    edges: Ticks  # in units: each frame's start, then the last one's end
    jitter: Fraction = Fraction(0)  # as in `Video`

    @classmethod
    def regular(cls, rate: Fraction, count: int) -> "Clock":
        """`count` frames at a constant rate."""
        return cls(rate, 1 / rate, np.arange(count + 1))

    @classmethod
    def fit(
        cls, stamps: Ticks, last: int, tick: Fraction, declared: Sequence[Fraction] = ()
    ) -> "Clock":
        """From increasing timestamps and the last frame's length (0 if unknown), in ticks.

        Times go on the grid of a frame rate if rounding is all that keeps them off it. Times that
        jitter around a grid stay as they are, and the rate is that grid's. So do the times of a
        mostly regular clip, whose rate is that of its usual step.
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
                edges = np.append(slots, slots[-1] + max(1, round(held)))
                return cls(rate, 1 / rate, edges, JITTER if _is_slightly_off(rate) else Fraction(0))
        close = (rate for rate in map(_standard, declared) if abs(rate / measured - 1) < 0.03)
        rate, jitter = _fit_uneven(ticks * float(tick), tick, measured, declared) or (
            next(close, 1 / (usual * tick)),
            Fraction(0),
        )
        return cls(rate, tick, np.append(ticks, ticks[-1] + (last or usual)), jitter)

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
            if _is_slightly_off(rate) and round(rate, 2) != rate:  # an average of rounded times
                yield from sorted(_whole_and_ntsc(rate), key=lambda one: abs(one - rate))
            yield _standard(rate)
        yield rate
    if (1 / (measured * tick)).denominator == 1:
        yield measured
    yield from (*_whole_and_ntsc(measured), measured.limit_denominator(1001))


def _fit_uneven(
    times: NDArray[np.float64], tick: Fraction, measured: Fraction, declared: Sequence[Fraction]
) -> tuple[Fraction, Fraction] | None:
    """Return the rate and jitter of times that are off any exact grid, or None if it varies."""
    on_one_grid = _jittered(times, measured, declared)
    usual = _measure_usual_rate(times, tick)
    if usual is None:
        return on_one_grid
    rate, margin, has_odd_steps = usual
    if on_one_grid and (not has_odd_steps or abs(on_one_grid[0] - rate) <= margin):
        return on_one_grid
    standards = _whole_and_ntsc(rate)
    plausible = [one for one in standards if abs(one - rate) <= margin]
    if plausible:
        return next((one for one in plausible if one in declared), plausible[0]), SHIFTED_JITTER
    if _is_slightly_off(rate):
        return min(standards, key=lambda one: abs(one - rate)), SHIFTED_JITTER
    return rate.limit_denominator(1001), SHIFTED_JITTER


def _measure_usual_rate(
    times: NDArray[np.float64], tick: Fraction
) -> tuple[Fraction, float, bool] | None:
    """Fit a rate to the runs of usual steps, each with a phase of its own.

    Returns the rate, its margin of error and whether any step is unusual, or None if too many are.
    """
    steps = np.diff(times)
    if len(steps) < 3:
        return None
    median = np.sort(steps)[(len(steps) - 1) // 2]
    deviations, rounding = np.abs(steps - median), 1.001 * min(float(tick), 0.002)
    widest = max(_USUAL_TOLERANCE * median, rounding)
    if np.mean(deviations <= widest) < _USUAL_SHARE:
        return None
    # Where the clock is precise, a step that is only slightly long is no usual one either.
    jitter = 4 * np.median(deviations[deviations <= widest])
    is_usual = deviations <= max(min(jitter, 2 * widest), rounding)
    runs = np.append(0, np.cumsum(~is_usual))

    def centre(values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(values - (np.bincount(runs, values) / np.bincount(runs))[runs])

    numbers, offsets = centre(np.arange(len(times), dtype=np.float64)), centre(times)
    step = numbers @ offsets / (numbers @ numbers)
    variance = np.sum((offsets - step * numbers) ** 2) / max(1, is_usual.sum() - 1)
    step_error = np.sqrt(max(variance, rounding**2 / 12) / (numbers @ numbers))
    return Fraction(1 / float(step)), float(4 * step_error / step**2), not is_usual.all()


def _jittered(
    times: NDArray[np.float64], measured: Fraction, declared: Sequence[Fraction]
) -> tuple[Fraction, Fraction] | None:
    """The rate that fits the times best and their jitter, or None if the rate really varies."""
    steps = np.rint(np.diff(times) * float(measured))
    if len(steps) < 2 or steps.min() < 1:
        return None
    slots, spread = np.append(0, np.cumsum(steps)), 2.001 * float(JITTER)
    fitted = Fraction(float(np.var(slots) / np.cov(slots, times, bias=True)[0, 1]))

    def errors(rate: Fraction) -> NDArray[np.float64]:
        return np.asarray(times * float(rate) - slots)

    def misfit(rate: Fraction) -> float:
        """A few frames cannot tell 30 from 29.97, so there the file's own word counts."""
        return float(np.ptp(errors(rate))) * (1 if rate in declared else 1 + 2 / len(times))

    standard = min(_whole_and_ntsc(fitted), key=misfit)
    for rate in (standard, *(round(fitted, digits) for digits in range(1, 6))):
        if np.ptp(errors(rate)) <= spread:
            farthest = Fraction(float(np.abs(errors(rate)).max()))  # from the first frame's grid
            return rate, max(JITTER, round(farthest, 2) + Fraction(1, 100))
    stretches = np.lib.stride_tricks.sliding_window_view(errors(fitted), min(_STRETCH, len(times)))
    wanders = _is_slightly_off(fitted) and np.ptp(stretches, axis=1).max() <= spread
    return (standard, JITTER) if wanders else None


def _whole_and_ntsc(rate: Fraction) -> tuple[Fraction, Fraction]:
    whole = max(1, round(rate))
    return Fraction(whole), Fraction(whole * 1000, 1001)


def _is_slightly_off(rate: Fraction) -> bool:
    """Whether it is a camera's attempt at a standard rate, such as 30.02."""
    return 0 < min(abs(rate / standard - 1) for standard in _whole_and_ntsc(rate)) < 0.005


def _standard(rate: Fraction) -> Fraction:
    """The whole or NTSC rate that `rate` approximates, if there is one."""
    for standard in (Fraction(round(rate)), Fraction(round(rate * 1.001) * 1000, 1001)):
        if abs(standard / rate - 1) < 1e-4:
            return standard
    return rate
