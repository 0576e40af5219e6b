from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anytween.engines.base import EngineSpec
from anytween.errors import ModelError
from anytween.frame import Frame
from anytween.jobs.extend import extend
from anytween.jobs.repair import repair
from anytween.jobs.retime import retime
from anytween.jobs.stream import silence, trim_edits
from anytween.timeline import Edit, TimedFrame
from tests.jobs.fakes import RATE, maker, quick, ramp, reel_of


def doubled(blender):
    return list(retime(reel_of(ramp(range(5))), blender, 2 * RATE, Fraction(1)).frames())


def test_each_request_has_its_own_repeatable_seed():
    makers = [maker(seed=seed) for seed in (0, 0, 1)]
    for blender in makers:
        doubled(blender)
    first, again, other = (blender.engine.seeds for blender in makers)
    assert first == again and len({*first, *other}) == 8


@pytest.mark.parametrize(
    ("needs", "words"),
    [
        (EngineSpec(2, 3, size=(64, 64)), "--size 64x64"),
        (EngineSpec(2, 3, grid=1), "1 steps apart"),
    ],
)
def test_a_request_that_the_engine_cannot_answer_names_the_way_out(needs, words):
    blender = maker()
    blender.engine.spec = needs
    with pytest.raises(ModelError, match=words):
        doubled(blender)


def test_chained_jobs_read_once_and_let_frames_go():
    blender, readings, alive = maker(), [], []

    def frames():
        readings.append(True)
        for n in range(150):
            frame = Frame.from_array(ramp([float("nan") if n % 7 == 3 else n])[0])
            blender.engine.alive.add(frame)
            yield TimedFrame(frame, n / RATE, 1 / RATE)

    reel = replace(reel_of(ramp(range(150))), frames=frames)
    reel = extend(repair(reel, blender, None), blender, after=2, before=2)
    for _ in retime(reel, blender, 2 * RATE, Fraction(1)).frames():
        alive.append(len(blender.engine.alive))
    assert len(alive) == 308 and len(readings) == 1
    assert max(alive[120:]) <= max(alive[:120]) < 80


@pytest.mark.parametrize("estimate", [2, 4, 9])
def test_progress_ends_full_whatever_the_estimate(estimate):
    reel, calls = reel_of(ramp(range(4))), []
    reel = replace(reel, info=replace(reel.info, count=estimate))
    list(reel.iter_with_progress("Stage", lambda *call: calls.append(call)))
    assert calls[0] == ("Stage", 0, estimate) and calls[-1] == ("Stage", 4, 4)


def test_trimming_an_edit_list_keeps_each_spans_own_clock():
    path, one = Path("a.mp4"), Fraction(1)
    edits = [silence(one), Edit(path, 5 * one, 7 * one, slow=2 * one)]
    assert trim_edits(edits, 2 * one, 6 * one) == [Edit(path, one * 11 / 2, 7, 2), silence(one)]


@quick
@given(st.lists(st.fractions(1, 3), max_size=4), st.fractions(0, 9), st.fractions(1, 9))
def test_a_trimmed_edit_list_lasts_as_long_as_was_asked(lengths, start, duration):
    edits = [Edit(Path("a.mp4"), end=length, slow=length) for length in lengths]
    kept = trim_edits(edits, start, start + duration)
    assert sum((span.end - span.start) * span.slow for span in kept) == duration
