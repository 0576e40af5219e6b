from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from anytween.errors import OptionError
from anytween.jobs.repair import Faults, inspect, repair
from anytween.jobs.repair_plan import MAX_GAP_FRAMES, OutputFrame, RepairLog, plan
from anytween.timeline import format_frames
from tests.analysis.footage import shot, timed
from tests.jobs.fakes import RATE, fake_runner, gapless, made, moments, quick, ramp, stream_of


def repaired(stream, named=None):
    notes = []
    return list(repair(stream, fake_runner(notes), named).frames()), notes


@quick
@given(st.lists(st.tuples(st.sampled_from("ggbbc"), st.integers(1, 15)), min_size=1, max_size=7))
@example([("b", 1), ("c", 1), ("g", 1)])
def test_bad_frames_are_rebuilt_from_their_own_shot_or_left_and_all_are_accounted_for(runs):
    kinds = "".join(kind * (1 if kind == "c" else count) for kind, count in runs)
    truth = np.arange(len(kinds)) + 1000 * np.cumsum([kind == "c" for kind in kinds])
    source = timed(ramp(np.where([kind == "b" for kind in kinds], -1, truth)))
    layout = (
        OutputFrame(frame, n, faulty=kinds[n] == "b", usable=kinds[n] != "b", cut=kinds[n] == "c")
        for n, frame in enumerate(source)
    )
    runner, log = fake_runner(), RepairLog()
    frames = list(runner.run_plan(plan(layout, runner, log), RATE))
    rebuilt = made(frames)
    assert gapless(frames) and len(frames) == len(source)
    assert all(frames[n] is source[n] for n in range(len(source)) if n not in rebuilt)
    assert [moments(frames)[n] for n in rebuilt] == pytest.approx(truth[rebuilt], abs=1e-9)
    assert log.frames[None, False] == set(rebuilt)
    assert set().union(*log.frames.values()) == {n for n, k in enumerate(kinds) if k == "b"}


def test_stalls_and_solid_frames_are_found_and_listed():
    pictures = shot(24)
    pictures[5], pictures[11:14], pictures[19] = pictures[4], pictures[10], (0, 200, 0)
    frames, notes = repaired(stream_of(pictures))
    assert made(frames) == [5, 11, 12, 13, 19]
    assert notes == [
        "Rebuilt frames 5,11-13,19.",
        'Replaced 4 repeated frames; `repeats="keep"` leaves repeats alone.',
    ]


def test_sound_footage_passes_through():
    stream = stream_of(shot(8))
    assert repaired(stream) == (list(stream.frames()), ["No frame needed repair."])


def test_dropped_frames_are_put_back():
    ticks = [0, 1, 2, 5, 6, 7]
    frames, notes = repaired(stream_of(ramp(ticks), ticks))
    assert moments(frames) == pytest.approx(range(8)) and gapless(frames)
    assert notes == ["Rebuilt what was dropped after frame 2."]


def test_a_last_frame_that_lingers_is_not_a_gap():
    stream = stream_of(ramp(range(5)))
    *rest, last = stream.frames()
    source = [*rest, replace(last, duration=3 * last.duration)]
    assert repaired(replace(stream, frames=lambda: iter(source)))[0] == source


def test_a_long_drop_is_reported():
    ticks = [0, 1, 2, 4 + MAX_GAP_FRAMES, 5 + MAX_GAP_FRAMES]
    stream = stream_of(ramp(ticks), ticks)
    frames, notes = repaired(stream)
    assert frames == list(stream.frames())
    assert notes == ["Did not rebuild what was dropped after frame 2: the gap is too long."]


def test_a_drop_at_a_cut_is_reported():
    stream = stream_of([*shot(5), *shot(5, seed=1)], [0, 1, 2, 3, 4, 6, 7, 8, 9, 10])
    frames, notes = repaired(stream)
    assert frames == list(stream.frames())
    assert notes == ["Did not rebuild what was dropped after frame 4: the gap spans a cut."]


@pytest.mark.parametrize("length", [5, 9, 25])
@pytest.mark.parametrize("colour", [0, (0, 200, 0)])
def test_a_long_solid_stretch_is_reported(length, colour):
    pictures = shot(12 + length)
    pictures[6:-6] = colour
    frames, notes = repaired(stream_of(pictures))
    assert not made(frames)
    assert notes == [f"Did not rebuild frames 6-{5 + length}: the solid stretch is too long."]


@pytest.mark.parametrize("length", [8, 14, 30])
def test_a_long_freeze_is_reported(length):
    pictures = shot(12 + length)
    pictures[6:-6] = pictures[5]
    frames, notes = repaired(stream_of(pictures))
    assert not made(frames)
    assert notes == [f"Did not rebuild frames 6-{5 + length}: the freeze is too long."]


def test_only_named_frames_are_rebuilt_even_at_the_ends():
    pictures = ramp([-9, -9, 2, 3, 4, np.nan, 6, 7, 8, -9])
    frames, notes = repaired(stream_of(pictures), [range(2), range(9, 10)])
    assert moments(frames) == pytest.approx([0, 1, 2, 3, 4, np.nan, 6, 7, 8, 9], nan_ok=True)
    assert notes == ["Rebuilt frames 0-1,9."]


@pytest.mark.parametrize(
    ("named", "why"),
    [
        (range(4), "0-3: the gap is too long"),
        (range(7, 9), "7-8: the gap spans a cut"),
        (range(16), "0-15: the gap is too long"),
    ],
)
def test_named_frames_that_cannot_be_rebuilt_stay_as_they_were(named, why):
    stream = stream_of([*shot(8), *shot(8, seed=1)])
    assert repaired(stream, [named]) == (list(stream.frames()), [f"Did not rebuild frames {why}."])


def test_named_frames_may_overlap_in_any_order():
    named = [range(8, 9), range(2, 6), range(3, 4), range(2, 3)]
    assert made(repaired(stream_of(ramp(range(11))), named)[0]) == [2, 3, 4, 5, 8]


def test_a_list_of_frames_is_not_read_again_for_each_frame():
    class Counted(list):
        readings = 0

        def __iter__(self):
            self.readings += 1
            return super().__iter__()

    named = Counted(range(n, n + 1) for n in range(1, 59, 2))
    assert made(repaired(stream_of(ramp(range(60))), named)[0]) == list(range(1, 59, 2))
    assert named.readings < 8


def test_a_frame_past_the_end_is_refused_before_any_work():
    with pytest.raises(OptionError, match="no frame 5: the clip has frames 0 to 4"):
        repair(stream_of(ramp(range(5))), fake_runner(), [range(3, 6)])


def test_an_estimated_count_does_not_refuse_a_frame_that_exists():
    stream = stream_of(ramp(range(6)))
    frames, _ = repaired(replace(stream, info=replace(stream.info, count=3)), [range(4, 5)])
    assert made(frames) == [4]


def inspected(pictures, ticks=None):
    stream = stream_of(pictures, ticks)
    return inspect(stream.frames(), stream.info)


def test_each_kind_of_fault_is_listed():
    first, second = shot(20), shot(12, seed=1)
    first[4], first[10] = first[3], 0
    ticks = [*range(15), *range(17, 32)]
    pictures = [*first[:15], *first[17:], *second]
    assert inspected(pictures, ticks) == Faults(
        frames=30,
        duration=32 / 24,
        cuts=[18],
        stalls=[4],
        dropped=[{"after": 14, "count": 2}],
        damaged=[{"frame": 10, "kind": "solid"}],
    )


def test_long_freezes_and_solid_stretches_are_listed():
    pictures = shot(36)
    pictures[5:15], pictures[22:29] = pictures[4], 0
    faults = inspected(pictures)
    assert faults.stalls == list(range(5, 15))
    assert [entry["frame"] for entry in faults.damaged] == list(range(22, 29))


def test_lists_of_frames_are_short_enough_to_read():
    assert format_frames([4]) == "frame 4"
    assert format_frames([0, 1, 2, 9]) == "frames 0-2,9"
    assert format_frames(range(0, 4000, 2)).endswith(",36,38,... (2,000 in all)")
