from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anytween import OptionError
from anytween.evaluation.tasks import parse_tasks, plan_windows
from tests.jobs.fakes import quick

RNG = np.random.default_rng(0)
COUNT = r"[0-4](-[0-6])?"
WORDS = st.from_regex(rf"{COUNT}(\+{COUNT}|r)?:[1-9](@[1-3]x)?", fullmatch=True)


def parsed(text):
    try:
        return parse_tasks(text)
    except OptionError as error:
        assert "\n" not in str(error)
        return []


@pytest.mark.parametrize(
    ("text", "kind", "context", "hidden", "horizons"),
    [
        ("2+1:3", "interpolation", [0, 1, 5], [2, 3, 4], [1, 2, 3]),
        ("2 -> 2", "future", [0, 1], [2, 3], [1, 2]),
        ("0+2:2", "past", [2, 3], [0, 1], [2, 1]),
        ("2:3@2x", "future", [0, 2], [3, 4, 5], [1, 2, 3]),
        ("2+2:1@2x", "interpolation", [0, 2, 4, 6], [3], [1]),
    ],
)
def test_the_notation(text, kind, context, hidden, horizons):
    (task,) = parse_tasks(text)
    assert (task.kind, *task.split_window(RNG)) == (kind, context, hidden)
    assert task.list_horizons(context, hidden) == horizons


@pytest.mark.parametrize(
    "text", ["", "5", "5:0", "0:5", "0+0:5", "3-1:5", "1-2+1-3:5", "2+2:2@2x", "4r:4@2x", "a:b"]
)
def test_bad_tasks_are_refused(text):
    with pytest.raises(OptionError, match="task"):
        parse_tasks(text)


@quick
@given(WORDS | st.text("0123456789+-:@xr, ", max_size=9))
def test_a_task_fits_its_window_and_reads_back_from_its_name(text):
    for task in parsed(text):
        context, hidden = task.split_window(RNG)
        assert (len(context), len(hidden)) == (task.before + task.after, task.hidden)
        assert context == sorted(set(context) - set(hidden))
        assert set(context + hidden) <= set(range(task.length))
        assert not any((place - context[0]) % task.stride for place in context)
        assert [str(again) for again in parse_tasks(str(task))] == [str(task)]


def test_a_sweep_hides_the_same_frames_whatever_the_context():
    tasks = parse_tasks("1-3+1-3:2")
    assert [str(task) for task in tasks] == ["1+1:2", "2+2:2", "3+3:2"]
    assert {(task.length, *task.split_window(RNG)[1]) for task in tasks} == {(8, 3, 4)}


@quick
@given(st.lists(st.integers(0, 60), max_size=6), st.lists(WORDS, max_size=3), st.integers(1, 9))
def test_windows_lie_within_shots_apart_and_in_order(lengths, words, max_windows):
    tasks = list({task for word in words for task in parsed(word)})
    windows = plan_windows(lengths, tasks, max_windows)
    assert all((a.shot, a.start) <= (b.shot, b.start) for a, b in pairwise(windows))
    for task in tasks:
        own = [window for window in windows if window.task == task]
        assert len(own) == min(max_windows, sum(length // task.length for length in lengths))
        assert all(0 <= w.start <= lengths[w.shot] - task.length for w in own)
        assert all(a.shot < b.shot or a.start + task.length <= b.start for a, b in pairwise(own))


def test_few_windows_are_spread_over_the_whole():
    assert [(w.shot, w.start) for w in plan_windows([23, 1, 20], parse_tasks("2:3"), 2)] == [
        (0, 11),
        (2, 10),
    ]
