"""Speeds and ramps, against the moments that they should show."""

from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anytween
from anytween.api import parse
from anytween.errors import OptionError
from anytween.jobs.part import Position, trim
from anytween.jobs.retime import make_timing, retime
from anytween.jobs.stream import retime_edits, trim_edits
from anytween.timeline import Edit, iter_output_ranges, make_locator
from anytween.timemap import TimeMap
from tests.analysis.footage import shot
from tests.jobs.fakes import RATE, fake_runner, gapless, moments, quick, ramp, stream_of

SPEEDS = st.sampled_from([Fraction(n) for n in ("1/1000", "1/8", "1", "5/2", "1000")])
TIMES = st.fractions(-2, 9, max_denominator=50)
RAMPS = st.dictionaries(TIMES, SPEEDS, min_size=1, max_size=3).map(
    lambda keys: TimeMap.from_speeds(sorted(keys.items()))
)


def ramped(stream, speed, notes=None):
    runner = fake_runner(notes)
    return retime(stream, runner, RATE, make_timing(stream, parse.parse_speed(speed), runner.note))


def test_a_ramp_shows_the_moments_that_its_speeds_add_up_to():
    stream = ramped(stream_of(ramp(range(36))), "0.25s=1,0.75s=1/16,24f=200%")
    frames = list(stream.frames())
    source = np.linspace(0, 1.5, 150_001)
    position = np.interp(source, [0.25, 0.75, 1], [0, 1, 2])
    key, x = np.divmod(position, 1)
    speed = 2 ** np.interp(key + x * x * (3 - 2 * x), [0, 1, 2], [0, -4, 1])
    output = np.cumsum(1 / speed) * source[1]
    truth = 24 * np.interp(np.arange(len(frames)) / 24, output, source)
    assert moments(frames) == pytest.approx(truth, abs=0.025)
    assert len(frames) == stream.info.count == round(output[-1] * 24) and gapless(frames)
    assert "hold" not in {timed.made_by for timed in frames}
    locate = make_locator(stream.edits, stream.edits[0].source)  # by which sound follows
    assert [24 * locate(timed.time) for timed in frames] == pytest.approx(truth, abs=0.005)


@pytest.mark.parametrize(("speed", "count"), [("1/1000", 3000), ("100", 3)])
def test_the_slowest_and_the_fastest_move_evenly(speed, count):
    length = round(count * Fraction(speed))
    frames = list(ramped(stream_of(ramp(range(length))), speed).frames())
    assert moments(frames) == pytest.approx(np.arange(count) * length / count)


def test_a_part_keeps_the_times_of_its_ramp():
    stream, notes = stream_of(ramp(range(60))), []
    part = trim(stream, Position(Fraction(24), True), Position(Fraction(48), True))
    steps = np.diff(moments(ramped(part, "1.25s=1,1.5s=1/4", notes).frames()))
    assert steps[:5] == pytest.approx(1) and steps[-5:] == pytest.approx(0.25) and not notes
    ramped(part, "0s=1,0.5s=1/4", notes)
    assert "lies outside" in notes[0]


@settings(quick, max_examples=15)
@given(RAMPS, TIMES)
def test_a_map_rises_from_zero_and_has_an_exact_inverse(timing, time):
    assert timing.to_output(Fraction(0)) == 0
    assert all(a < b for knots in (timing.sources, timing.outputs) for a, b in pairwise(knots))
    assert timing.to_source(timing.to_output(time)) == time


@settings(quick, max_examples=6)
@given(RAMPS, RAMPS, st.fractions(0, 3, max_denominator=50))
def test_ramps_and_parts_of_an_edit_list_compose(first, second, time):
    edits = retime_edits([Edit(None, end=Fraction(1)), Edit(None, Fraction(5))], first)
    edits = retime_edits(trim_edits(edits, first.to_output(Fraction(1, 2)), None), second)
    (edit, start, _) = list(iter_output_ranges(edits))[1]
    expected = second.to_output(first.to_output(1 + time) - first.to_output(Fraction(1, 2)))
    assert start + edit.to_output(5 + time) == expected


def test_given_times_that_slow_a_stretch_sixteen_times_do_not_freeze():
    ticks = np.cumsum([0, *[1] * 6, 16, 16, 16, *[1] * 3]).tolist()
    stream = stream_of(np.repeat(ramp(range(len(ticks)))[..., None], 3, 3), ticks)
    stream = replace(stream, info=replace(stream.info, measured=True))
    frames = list(retime(stream, fake_runner(), RATE, Fraction(1)).frames())
    assert moments(frames) == pytest.approx(np.interp(range(58), ticks, range(len(ticks))))


def test_a_pause_in_slow_motion_is_noted():
    notes = []
    list(ramped(stream_of(ramp(range(4)), [0, 1, 21, 22]), "50%", notes).frames())
    assert notes[-1].startswith("The picture stands still in output frames 3-39:")


@pytest.mark.parametrize("speed", [0.25, "25%", " 1/4 ", "0.25x", "25 %", "0=.25", {"2s": "1/4"}])
def test_a_speed_is_the_inverse_of_slow(speed):
    assert [value for _, value in parse.parse_speed(speed)] == [Fraction(1, 4)]


def test_a_ramp_may_be_typed_with_spaces():
    typed = parse.parse_speed("0 = 100%, 0:01.5 = 1/8; 90F=2,")
    assert typed == parse.parse_speed({"0s": 1, "1.5s": 0.125, "90f": 2})


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"speed": 0}, "more than 0"),
        ({"speed": "-1"}, "takes a speed"),
        ({"speed": "1/1001"}, "from 1/1000 to 1000"),
        ({"speed": "0s=1,2"}, "takes a ramp"),
        ({"speed": "0s=1,0,5s=2"}, "takes a ramp"),
        ({"speed": "1=1,2=2"}, "a time or a frame"),
        ({"speed": "0.2s=1,3f=2"}, "3f follows 0.2s"),
        ({"speed": "1s=1," * 201}, "at most 200"),
        ({"speed": 2, "slow": 2}, "not both"),
        ({"speed": "1/1000", "fps": "2x"}, "slow it down less"),
        ({"speed": 2, "sound": "loud"}, "stretch, tape or mute"),
    ],
)
def test_a_wrong_speed_is_refused(keywords, words):
    with pytest.raises(OptionError, match=words):
        anytween.open(shot(4)).retime(**keywords).to_array()
