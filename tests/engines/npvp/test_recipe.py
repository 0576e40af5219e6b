import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from anytween.engines.npvp import config
from anytween.engines.npvp.engine import PredictionBlock, schedule

moments = st.lists(
    st.integers(-400, 400).map(lambda n: n / 10), min_size=1, max_size=12, unique=True
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(moments, moments, st.integers(2, 19), st.integers(1, 10))
def test_every_target_is_made_from_what_is_known_within_the_span(times, at, span, history):
    times, at = sorted(times), [time for time in at if time not in times] or [50.0]
    made, last = set(), set()
    for step in schedule(times, at, span, history):
        assert step.context and step.targets and set(step.context) <= {*times, *last}
        assert np.ptp(step.context + step.targets) <= span + 1e-5
        assert not set(step.targets) & set(times)
        made, last = made | set(step.targets), {*step.context, *step.targets}
    assert made >= set(at)


def test_kth_10_to_20_is_two_blocks_of_ten():
    tens = [list(range(n, n + 10)) for n in (0, 10, 20)]
    steps = list(schedule(tens[0], tens[1] + tens[2], 19, 10))
    assert steps == [PredictionBlock(tens[0], tens[1]), PredictionBlock(tens[1], tens[2])]


def test_a_request_that_fits_is_one_step():
    assert list(schedule([1, 4], [6, 0, 2.5], 9, 2)) == [PredictionBlock([1, 4], [0, 2.5, 6])]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(0, 10**6), st.integers(3, 20), st.sampled_from([(2, 8), (5, 10), (4, 16)]))
def test_training_contexts_fit_their_clip(seed, length, counts):
    for choose in (config.scattered, config.varied):
        choice = choose(np.random.default_rng(seed), length, counts)
        assert choice.context and choice.targets and choice.frames <= length
        assert choice.step < 1 or sorted(choice.context + choice.targets) == [*range(length)]
