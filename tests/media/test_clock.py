from fractions import Fraction

import numpy as np
import pytest

from anytween.media.readers.clock import Clock

MS = Fraction(1, 1000)


@pytest.mark.parametrize("rate", ["24", "24000/1001", "30000/1001", "60", "60000/1001", "25/2"])
def test_a_rate_is_recovered_from_milliseconds(rate):
    stamps = np.rint(1400.3 + np.arange(5000) * 1000 / float(Fraction(rate))).astype(np.int64)
    clock = Clock.fit(stamps, 0, MS)
    assert (clock.rate, clock.steady) == (Fraction(rate), True)
    assert clock.slot(4999) == (4999 / clock.rate, 1 / clock.rate)


def test_an_approximate_declared_rate_becomes_the_standard_one():
    clock = Clock.fit(np.array([0, 17, 33]), 16, MS, [Fraction(19001, 317)])
    assert clock.rate == Fraction(60000, 1001)


def test_a_drop_is_a_long_frame_on_the_exact_grid():
    clock = Clock.fit(np.array([0, 42, 83, 208, 250]), 41, MS, [Fraction(24)])
    assert not clock.steady
    assert [clock.slot(n)[1] * 24 for n in range(5)] == [1, 1, 3, 1, 1]


def test_jitter_keeps_its_true_times():
    clock = Clock.fit(np.array([10, 44, 80, 111, 144]), 30, MS, [Fraction(30)])
    assert (clock.rate, clock.steady) == (30, False)
    assert [clock.time(n) / MS for n in range(6)] == [0, 34, 70, 101, 134, 164]
