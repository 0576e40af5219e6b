from anytween.jobs.repair import Faults, inspect
from anytween.timeline import format_frames
from tests.analysis.footage import shot
from tests.jobs.fakes import reel_of


def inspected(pictures, ticks=None):
    reel = reel_of(pictures, ticks)
    return inspect(reel.frames(), reel.info)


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
