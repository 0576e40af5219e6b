import numpy as np
import pytest

from anytween import ModelError
from anytween.engines.base import EngineSpec
from anytween.evaluation.predict import select_context
from anytween.training.validate import score_engine
from tests.jobs.fakes import Blender, ramp


def test_a_perfect_engine_beside_holding():
    frames = ramp(range(12))[..., None]
    scores = score_engine(Blender(), [frames], ["2+2:1", "2:1", "2:3@2x", "3r:4", "9:9"], 4)
    assert list(scores) == ["2+2:1", "2:1", "2:3@2x", "3r:4"]
    for task in scores.values():
        assert task["model"] == pytest.approx(80, abs=1e-3)
    one_step = 20 * np.log10(np.ptp(frames))
    assert scores["2:1"]["hold"] == pytest.approx(one_step, abs=0.02)


def test_the_engines_spec_is_checked():
    engine = Blender()
    engine.spec = EngineSpec(2, 2, size=(64, 64))
    with pytest.raises(ModelError, match='size="64x64"'):
        score_engine(engine, [ramp(range(4))[..., None]], ["2:1"], 1)


def test_an_engine_is_shown_only_the_nearest_frames_that_it_can_use():
    spec = EngineSpec(context_frames=1, history_frames=2)
    assert select_context(spec, [0, 1, 2, 5, 6], [3, 4]) == [2, 5]
    assert select_context(spec, [0, 1, 2], [3]) == [1, 2]
    assert select_context(spec, [1, 2, 3, 4, 6, 7], [0, 5]) == [1, 2, 4, 6]
