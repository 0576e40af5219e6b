from dataclasses import replace

import numpy as np
import pytest

from anytween.errors import InputError
from anytween.frame import Frame
from anytween.jobs.extend import extend
from anytween.jobs.stream import make_silent_edit
from tests.analysis.footage import shot
from tests.jobs.fakes import (
    RATE,
    Dreamer,
    fake_runner,
    gapless,
    lingering,
    made,
    moments,
    ramp,
    stream_of,
)


def extended(pictures, after=0, before=0):
    notes = []
    return list(extend(stream_of(pictures), fake_runner(notes), after, before).frames()), notes


def test_both_ends_carry_on_and_the_sound_waits():
    source = stream_of(ramp(range(25)))
    stream = extend(source, fake_runner(notes := []), after=3, before=2)
    frames = list(stream.frames())
    assert moments(frames) == pytest.approx(range(-2, 28)) and gapless(frames)
    assert made(frames) == [0, 1, 27, 28, 29] and stream.info.count == 30
    assert stream.edits == [make_silent_edit(2 / RATE), *source.edits]
    assert not notes


def test_the_user_hears_when_the_model_fails_its_trial():
    _, notes = extended(shot(12, speed=6), after=5)
    assert len(notes) == 1 and "own end, the model did not clearly beat a held" in notes[0]


def test_a_stochastic_model_is_tried_by_the_mean_of_its_samples():
    class Scattered(Dreamer):
        def synthesize(self, context, times, at, seed):
            offset = -1000 if seed % 2 else 1000
            made = super(Dreamer, self).synthesize(context, times, at, seed)
            return (Frame.from_array(frame.to_array() + offset) for frame in made)

    runner = replace(fake_runner(notes := []), engine=Scattered())
    frames = list(extend(stream_of(ramp(range(25))), runner, after=3, before=0).frames())
    assert abs(moments(frames)[-1] - 27) > 10 and not notes


@pytest.mark.parametrize(("count", "words"), [(2, "too short to try"), (7, "for 4 of the 9")])
def test_the_user_hears_when_the_clip_is_too_short_for_the_trial(count, words):
    frames, notes = extended(ramp(range(count)), before=9)
    assert moments(frames) == pytest.approx(range(-9, count))
    assert len(notes) == 1 and words in notes[0]


def test_missing_frames_at_the_end_are_not_context():
    frames, _ = extended(ramp([0, 1, 2, 3, 4, 5, np.nan, np.nan, np.nan]), after=1)
    assert moments(frames)[-1] == pytest.approx(9)


def test_motion_resumes_after_a_closing_pause_without_a_jump():
    frames = list(extend(lingering(ramp(range(9)), 30), fake_runner(), 2, 0).frames())
    assert moments(frames) == pytest.approx(range(11)) and gapless(frames)


def test_a_last_shot_of_one_frame_is_held():
    pictures = [*shot(8), *shot(1, seed=1)]
    frames, notes = extended(pictures, after=2)
    assert np.array_equal(frames[-1].frame.to_array(), pictures[-1])
    assert frames[-1].made_by == "hold" and "is held" in notes[0]


@pytest.mark.parametrize(("times", "words"), [([0], "one frame"), ([np.nan] * 2, "missing")])
def test_footage_with_no_motion_to_go_on_is_refused(times, words):
    with pytest.raises(InputError, match=words):
        extended(ramp(times), after=1)
