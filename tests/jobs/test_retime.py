from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from anytween.analysis.faults import FrameFlags
from anytween.errors import InputError, OptionError
from anytween.jobs.intervals import iter_intervals
from anytween.jobs.retime import plan, retime
from anytween.timemap import OutputGrid, TimeMap, count_frames
from tests.analysis.footage import shot
from tests.jobs.fakes import RATE, fake_runner, gapless, made, moments, quick, ramp, stream_of

RATES = st.sampled_from([Fraction(n) for n in ("1", "10", "24", "25", "48", "60000/1001")])
SLOWS = st.sampled_from([Fraction(n) for n in ("1", "1/3", "5/2", "4")])


def retimed(stream, rate, slow=1, notes=None):
    return list(retime(stream, fake_runner(notes), Fraction(rate), Fraction(slow)).frames())


@settings(quick, max_examples=20)
@given(st.integers(2, 12), RATES, SLOWS)
@example(8, Fraction(4), Fraction(1))  # a frame at 0.25 s would mostly lie beyond the end
def test_the_length_is_the_nearest_whole_count(count, rate, slow):
    stream = retime(stream_of(ramp(range(count))), fake_runner(), rate, slow)
    frames = list(stream.frames())
    assert len(frames) == stream.info.count == count_frames(count / RATE * slow, rate)
    assert gapless(frames) and {timed.duration for timed in frames} == {1 / rate}


@quick
@given(st.lists(st.tuples(st.integers(1, 30), st.booleans()), min_size=1, max_size=9), RATES, SLOWS)
def test_each_frame_shows_its_own_moment_and_none_mixes_two_shots(steps, rate, slow):
    ticks = np.cumsum([0, *(step for step, _ in steps)]).tolist()
    shots = np.cumsum([0, *(cut for _, cut in steps)])
    stream = stream_of(ramp(ticks + 10_000 * shots), ticks)
    cuts = [False, *(cut for _, cut in steps)]
    flagged, runner = map(FrameFlags, stream.frames(), cuts), fake_runner()
    grid, spec = OutputGrid(rate, TimeMap.from_slow(slow)), runner.engine.spec
    intervals = iter_intervals(flagged, stream.info, spec, runner.note)
    items = plan(intervals, stream.info, spec, grid, runner.note)
    frames = list(runner.run_plan(items, RATE))
    assert gapless(frames)
    for timed, value in zip(frames, moments(frames), strict=True):
        tick = float(timed.time / slow * RATE)
        last = np.searchsorted(ticks, tick + 0.0201 * min(1, RATE / rate / slow)) - 1
        expected = ticks[last] if timed.made_by in (None, "hold") else tick
        value -= 10_000 * shots[last]
        if timed.made_by == "blend" and np.diff(ticks)[max(0, last - 1) : last + 1].max() > 13:
            assert ticks[last] < value < ticks[last] + 60  # beside a pause, the pace is its own
        else:
            assert value == pytest.approx(expected)


def test_doubling_keeps_every_known_frame():
    stream = stream_of(ramp(range(5)))
    frames = retimed(stream, 48)
    assert [s.frame for s in frames[::2]] == [s.frame for s in stream.frames()]
    assert moments(frames) == pytest.approx([0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 4.5])
    assert [s.made_by for s in frames[-3:]] == ["blend", None, "blend"]


def test_slow_motion_runs_on_to_the_end_and_slows_the_sound():
    stream = retime(stream_of(ramp(range(4))), fake_runner(), RATE, Fraction(4))
    assert moments(stream.frames()) == pytest.approx(np.arange(16) / 4)
    assert [edit.slow for edit in stream.edits] == [4]


def test_a_variable_rate_comes_out_even():
    ticks = [0, 1, 3, 4, 7, 8]
    assert moments(retimed(stream_of(ramp(ticks), ticks), 24)) == pytest.approx(range(9))


def from_a_phone(ticks):
    stream = stream_of(ramp(ticks), ticks)
    return replace(stream, info=replace(stream.info, jitter=Fraction(1, 10)))


@pytest.mark.parametrize(("rate", "slow"), [(24, 1), (48, 1), (24, 4), (48, 4)])
def test_jitter_costs_no_real_frame(rate, slow):
    ticks = [n + Fraction(late, 100) for n, late in enumerate([0, 6, -6, 3, -10, 10, -5, 0])]
    frames = retimed(from_a_phone(ticks), rate, slow)
    assert len(frames) == 8 * slow * rate / RATE and gapless(frames)
    assert moments(s for s in frames if not s.made_by) == pytest.approx(list(map(float, ticks)))


def after_a_phase_shift():
    """Frames whose later steps are a quarter of a step late, give or take some jitter."""
    ticks = [n + (n > 3) * Fraction(25 + 3 * (-1) ** n, 100) for n in range(12)]
    stream = stream_of(ramp(ticks), ticks)
    return replace(stream, info=replace(stream.info, jitter=Fraction(1, 3)))


def test_real_frames_stay_evenly_spaced_after_a_phase_shift():
    frames = retimed(after_a_phase_shift(), 48)
    real = [number for number, timed in enumerate(frames) if not timed.made_by]
    assert real == [0, 2, 4, 6, *range(9, 24, 2)]


def test_a_phase_shift_adds_no_judder_at_other_rates():
    frames = retimed(after_a_phase_shift(), 30)[:-2]
    assert moments(frames) == pytest.approx(np.arange(len(frames)) * 0.8, abs=1 / 7)


def test_a_drifting_clock_keeps_the_frames_near_a_target_and_stays_in_sync():
    ticks = [n * Fraction(99, 100) for n in range(60)]
    frames = retimed(from_a_phone(ticks), 48)[:-2]
    real = [round(moment / 0.99) for moment in moments(s for s in frames if not s.made_by)]
    assert real == [*range(11), *range(40, 59)]
    assert moments(frames) == pytest.approx(np.arange(len(frames)) / 2, abs=0.1001)


def test_a_pause_waits_and_then_moves_in_one_step():
    frames = retimed(stream_of(ramp(range(4)), [0, 1, 21, 22]), 48)
    assert moments(frames) == pytest.approx([0, 0.5, *[1] * 39, 1.5, 2, 2.5, 3, 3.5])


def test_a_cut_stays_a_cut():
    pictures = np.concatenate([shot(6), shot(6, seed=1)])
    frames = retimed(stream_of(pictures), 48)
    assert np.array_equal(frames[11].frame.to_array(), pictures[5])
    assert np.array_equal(frames[12].frame.to_array(), pictures[6])


def test_animation_on_twos_is_looked_through_to_its_end():
    frames = retimed(stream_of(shot(25).repeat(2, axis=0)), 24)
    assert [s.made_by for s in frames] == [None, "blend"] * 25


def test_holes_are_filled_even_at_the_ends():
    pictures, notes = ramp(range(9)), []
    pictures[[0, 1, 4, 8]] = np.nan
    frames = retimed(stream_of(pictures), 24, notes=notes)
    assert moments(frames) == pytest.approx([2, 2, 2, 3, 4, 5, 6, 7, 8])
    assert made(frames) == [0, 1, 4, 8] and "filled in" in notes[0]


def test_a_loop_leads_back_to_its_start():
    stream = stream_of(ramp([0, 1, 2, 1]))
    frames = retimed(replace(stream, info=replace(stream.info, loops=True)), 48)
    assert moments(frames)[-1] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("pictures", "rate", "error", "words"),
    [
        (ramp([0]), 48, InputError, "only one frame"),
        (ramp([np.nan] * 3), 48, InputError, "every frame"),
        (ramp([0, 1]), 48_000, OptionError, "2,000 frames for each"),
    ],
)
def test_what_cannot_be_retimed_is_refused(pictures, rate, error, words):
    with pytest.raises(error, match=words):
        retimed(stream_of(pictures), rate)
