from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anytween.jobs.stream import make_silent_edit, trim_edits
from anytween.timeline import Edit
from tests.jobs.fakes import quick, ramp, stream_of


@pytest.mark.parametrize("estimate", [2, 4, 9])
def test_progress_ends_full_whatever_the_estimate(estimate):
    stream, calls = stream_of(ramp(range(4))), []
    stream = replace(stream, info=replace(stream.info, count=estimate))
    list(stream.iter_with_progress("Stage", lambda *call: calls.append(call)))
    assert calls[0] == ("Stage", 0, estimate) and calls[-1] == ("Stage", 4, 4)


def test_trimming_an_edit_list_keeps_each_edits_own_clock():
    path, one = Path("a.mp4"), Fraction(1)
    edits = [make_silent_edit(one), Edit(path, 5 * one, 7 * one, slow=2 * one)]
    assert trim_edits(edits, 2 * one, 6 * one) == [
        Edit(path, one * 11 / 2, 7, 2),
        make_silent_edit(one),
    ]


@quick
@given(st.lists(st.fractions(1, 3), max_size=4), st.fractions(0, 9), st.fractions(1, 9))
def test_a_trimmed_edit_list_lasts_as_long_as_was_asked(lengths, start, duration):
    edits = [Edit(Path("a.mp4"), end=length, slow=length) for length in lengths]
    kept = trim_edits(edits, start, start + duration)
    assert sum((edit.end - edit.start) * edit.slow for edit in kept) == duration
