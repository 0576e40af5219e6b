import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from anytween.engines.npvp.recipe import draw_mixed_split, draw_random_split


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(0, 10**6), st.integers(3, 20), st.sampled_from([(2, 8), (5, 10), (4, 16)]))
def test_training_contexts_fit_their_clip(seed, length, counts):
    for draw in (draw_random_split, draw_mixed_split):
        split = draw(np.random.default_rng(seed), length, counts)
        assert split.context and split.targets and split.length <= length
        assert split.step < 1 or sorted(split.context + split.targets) == [*range(length)]
