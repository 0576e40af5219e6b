from anytween.engines.base import EngineSpec
from anytween.evaluation.predict import select_context


def test_an_engine_is_shown_only_the_nearest_frames_that_it_can_use():
    spec = EngineSpec(context_frames=1, history_frames=2)
    assert select_context(spec, [0, 1, 2, 5, 6], [3, 4]) == [2, 5]
    assert select_context(spec, [0, 1, 2], [3]) == [1, 2]
    assert select_context(spec, [1, 2, 3, 4, 6, 7], [0, 5]) == [1, 2, 4, 6]
