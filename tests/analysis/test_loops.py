import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from anytween.frame import Frame
from anytween.jobs import loop
from tests.jobs.fakes import quick

POSES = [
    Frame.from_array(p) for p in np.random.default_rng(0).integers(0, 256, (400, 18, 32), "u1")
]


def points(poses, shortest):
    return loop.loop_points((POSES[pose] for pose in poses), len(poses), shortest)


@quick
@given(st.integers(3, 12), st.integers(26, 300))
def test_a_cycle_loops_over_as_many_whole_periods_as_fit(period, count):
    start, end, read = points([number % period for number in range(count)], count // 2)
    assert read == count and (end - start) % period == 0 and end - start > count - 2 - period


def test_the_same_picture_moving_the_other_way_is_no_match():
    swing = [*range(9), *range(7, 0, -1), 0, 1, 2, 3, 20, 21, 22, 23]
    start, end, _ = points(swing, 12)
    assert end - start == 16


def test_a_long_clip_tries_only_so_many_starts(monkeypatch):
    monkeypatch.setattr(loop, "STARTS", 8)
    poses = np.arange(400)
    poses[74:77] = poses[349:352] = 0, 1, 2
    assert points(poses, 200) == (75, 350, 400)
