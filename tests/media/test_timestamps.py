"""Frame rates and exact times, fitted to rounded, jittered and irregular timestamps."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anytween.media.timestamps import FrameTimes

MS = Fraction(1, 1000)


@pytest.mark.parametrize("rate", ["24", "24000/1001", "30000/1001", "60", "60000/1001", "25/2"])
def test_a_rate_is_recovered_from_milliseconds(rate):
    pts = np.rint(1400.3 + np.arange(5000) * 1000 / float(Fraction(rate))).astype(np.int64)
    times = FrameTimes.fit(pts, 0, MS)
    assert (times.rate, times.constant_rate) == (Fraction(rate), True)
    assert times.get_timing(4999) == (4999 / times.rate, 1 / times.rate)


def test_an_approximate_declared_rate_becomes_the_standard_one():
    times = FrameTimes.fit(np.array([0, 17, 33]), 16, MS, [Fraction(19001, 317)])
    assert times.rate == Fraction(60000, 1001)


def test_a_drop_is_a_long_frame_on_the_exact_grid():
    times = FrameTimes.fit(np.array([0, 42, 83, 208, 250]), 41, MS, [Fraction(24)])
    assert not times.constant_rate
    assert [times.get_timing(n)[1] * 24 for n in range(5)] == [1, 1, 3, 1, 1]


def test_jitter_keeps_its_true_times():
    times = FrameTimes.fit(np.array([10, 44, 80, 111, 144]), 30, MS, [Fraction(30)])
    assert (times.rate, times.constant_rate) == (30, False)
    assert [times.get_time(n) / MS for n in range(6)] == [0, 34, 70, 101, 134, 164]


def make_jittered_pts(rate, count, ticks, seed=0):
    """Timestamps that are up to 2 ms out, the first one too."""
    times = (
        np.arange(count) / float(rate) + np.random.default_rng(seed).uniform(-2, 2, count) / 1000
    )
    return np.rint(times * ticks).astype(np.int64)


@pytest.mark.parametrize("ticks", [600, 90_000])
@pytest.mark.parametrize(
    ("rate", "count", "declared"),
    [("30", 90, "30000/1001"), ("30000/1001", 90, "30"), ("30.02", 20_000, "30")],
)
def test_the_rate_is_the_one_that_jitter_lies_around(rate, count, declared, ticks):
    pts = make_jittered_pts(Fraction(rate), count, ticks)
    times = FrameTimes.fit(pts, 0, Fraction(1, ticks), [Fraction(declared)])
    assert times.rate == Fraction(rate)
    assert max(abs(times.get_time(n) * times.rate - n) for n in range(count)) <= times.jitter < 0.14
    assert [times.get_time(n) * ticks for n in range(count)] == list(pts - pts[0])


def test_a_tick_either_side_of_30_is_30_whatever_the_file_says():
    late = [
        "-0+".index(sign) - 1
        for sign in "0--0+--00000-+-+--0+000-00000000+----+000-+000+++000000++00"
    ]
    pts = 20 * np.arange(len(late)) + late
    assert FrameTimes.fit(pts, 0, Fraction(1, 600), [Fraction(30000, 1001)]).rate == 30


def test_a_clock_that_wanders_over_minutes_has_a_standard_rate():
    pts = make_jittered_pts(30, 9000, 90_000) + np.rint(
        9000 * np.sin(np.arange(9000) / 1500)
    ).astype(int)
    times = FrameTimes.fit(pts, 0, Fraction(1, 90_000))
    assert (times.rate, times.jitter) == (30, Fraction(1, 10))


@pytest.mark.parametrize("steps", [[33, 45, 22, 33] * 10, [30] * 20 + [36] * 20, [40] * 40])
def test_a_variable_or_exact_rate_has_no_jitter(steps):
    assert FrameTimes.fit(np.cumsum(steps), 0, MS).jitter == 0


MOSTLY_REGULAR = {
    "long steps": {10: 2.6, 25: 2.7, 40: 2.63},
    "slightly long steps": dict.fromkeys(range(20), 1.25),
    "short steps": {10: 0.6, 30: 0.7},
    "a long first frame": {0: 5.9},
    "a phase shift": {28: 1.5},
    "a small phase shift": {28: 1.2},
    "drops": {10: 2, 11: 3, 40: 2},
    "no odd step": {},
}


def make_mostly_regular_pts(rate, odd_steps, ticks, jitter_seconds=0.0, seed=0):
    """The timestamps of 58 frames, with some steps of other lengths."""
    times = np.cumsum([0, *(odd_steps.get(n, 1) for n in range(57))]) / float(rate)
    times += np.random.default_rng(seed).uniform(-1, 1, 58) * jitter_seconds
    return np.rint(times * ticks).astype(np.int64)


@pytest.mark.parametrize("kind", MOSTLY_REGULAR)
@pytest.mark.parametrize("ticks", [600, 1000, 90_000])
@pytest.mark.parametrize("jitter_seconds", [0, 0.001])
@pytest.mark.parametrize("last_steps", [1, 5.9])
def test_a_mostly_regular_clip_has_the_rate_of_its_usual_step(
    kind, ticks, jitter_seconds, last_steps
):
    pts = make_mostly_regular_pts(30, MOSTLY_REGULAR[kind], ticks, jitter_seconds)
    last = round(last_steps * ticks / 30)
    average = Fraction(58 * ticks, int(pts[-1] - pts[0]) + last)
    times = FrameTimes.fit(pts, last, Fraction(1, ticks), [average])
    assert times.rate == 30
    starts = [float(times.get_time(n)) for n in range(58)]
    assert starts == pytest.approx((pts - pts[0]) / ticks, abs=0.002)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from([15, 24, 25, 30, 60, Fraction(30000, 1001), Fraction(25, 2)]),
    st.dictionaries(st.integers(0, 56), st.floats(0.4, 0.9) | st.floats(1.1, 8), max_size=12),
)
def test_a_few_odd_steps_never_change_the_rate(rate, odd_steps):
    pts = make_mostly_regular_pts(rate, odd_steps, 90_000)
    average = Fraction(57 * 90_000, int(pts[-1]))
    assert FrameTimes.fit(pts, 0, Fraction(1, 90_000), [average]).rate == rate
