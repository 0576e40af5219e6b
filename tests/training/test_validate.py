import re
from itertools import count

import numpy as np
import pytest

from anytween import ModelError
from anytween.engines.base import EngineSpec
from anytween.frame import Frame
from anytween.training.inputs import TrainingSetup
from anytween.training.validate import compare_models, format_verdict, list_psnr
from tests.jobs.fakes import Blender, ramp


class Guesser:
    """Predicts a level of 0.5, with a fixed error of its own or, if stochastic, with noise."""

    def __init__(self, error=0.0, noise=0.0, salt=0):
        self.spec = EngineSpec(2, 2, stochastic=bool(noise))
        self.error, self.noise, self.salt = error, noise, salt

    def synthesize(self, context, times, at, seed):
        rng = np.random.default_rng([seed, self.salt])
        for _ in at:
            values = rng.normal(0.5, np.hypot(self.error, self.noise), context[0].planes[0].shape)
            yield Frame.from_array(values.astype(np.float32))


def compare(new, default, tasks=("2:2",), seconds=1e6, frames=40):
    shot = np.random.default_rng(9).normal(0.5, 0.1, (frames, 16, 16, 1)).astype(np.float32)
    return compare_models(new, default, TrainingSetup(None, [shot], tasks), seconds)


def test_a_perfect_engine_beside_holding():
    frames = ramp(range(12))[..., None]
    setup = TrainingSetup(None, [frames], ["2+2:1", "2:1", "2:3@2x", "3r:4", "9:9"])
    scores = list_psnr(compare_models(Blender(), Blender(), setup, 1e6))
    assert list(scores) == ["2+2:1", "2:1", "2:3@2x", "3r:4"]
    assert all(task["model"] == pytest.approx(80, abs=1e-3) for task in scores.values())
    assert scores["2:1"]["hold"] == pytest.approx(20 * np.log10(np.ptp(frames)), abs=0.02)


def test_the_engines_spec_is_checked():
    engine = Blender()
    engine.spec = EngineSpec(2, 2, size=(64, 64))
    with pytest.raises(ModelError, match='size="64x64"'):
        compare(engine, Blender())


@pytest.mark.parametrize(
    ("new", "default", "words"),
    [
        (Guesser(), Guesser(0.1), r"it beats the default model at 2:2 \([23]\.\d\d dB better\)\.$"),
        (
            Guesser(0.1),
            Guesser(),
            r"not beat the default model: it loses at 2:2 \([23]\.\d\d dB worse\)",
        ),
        (Guesser(0.005), Guesser(0.006), "not beat .* within the noise"),  # sure, but tiny
        (
            Guesser(noise=0.1),
            Guesser(),
            r"it beats the default model at 2:2 \(1\d% better in CRPS\). That is for several",
        ),
        (Guesser(noise=0.5), Guesser(), r"loses at 2:2 \(\d+% worse in CRPS\)"),
    ],
)
def test_the_verdict(new, default, words):
    assert re.search(words, format_verdict(compare(new, default)))


def test_luck_is_seldom_called_a_win():
    trials = [compare(Guesser(0.1, salt=n), Guesser(0.1, salt=n + 99))["2:2"] for n in range(30)]
    assert sum(trial.gain > 0.01 for trial in trials) >= 3
    assert sum(trial.outcome == "won" for trial in trials) <= 1


def test_one_small_window_proves_nothing():
    verdict = format_verdict(compare(Guesser(), Guesser(0.1), frames=4))
    assert re.search(r"not beat .* too little to be sure at 2:2 \(\d\.\d\d dB better", verdict)


@pytest.mark.parametrize(("seconds", "windows"), [(1, 1), (250, 3), (1e6, 10)])
def test_the_trial_stays_within_a_tenth_of_the_budget(monkeypatch, seconds, windows):
    clock = count(step=8)  # a window of each task takes 8 seconds
    monkeypatch.setattr("anytween.training.validate.monotonic", lambda: next(clock))
    trials = compare(Guesser(), Guesser(), ["2:2", "1+1:2"], seconds)
    assert [len(trial.errors) for trial in trials.values()] == [windows, windows]
