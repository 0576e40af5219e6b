"""The bundled rain model, on generated rain that it has not seen."""

import numpy as np
import pytest

import anytween
from anytween import ModelError
from anytween.data.rain import generate_rain


def test_its_ensemble_beats_the_default_and_spreads_as_far_as_it_errs():
    crps = default_error = variance = squared_error = 0
    for seed in range(4):
        rain = generate_rain(np.random.default_rng([99, seed]), 14, 96)
        request, truth = (rain[:6], range(6), [13]), rain[13]
        members = np.concatenate([anytween.synthesize(*request, "radar", n) for n in range(6)])
        assert members.min() >= 0
        crps += abs(members - truth).mean() - abs(members - members[:, None]).mean() / 2
        default_error += abs(anytween.synthesize(*request) - truth).mean()
        variance += members.var(0).mean()
        squared_error += np.mean((members.mean(0) - truth) ** 2)
    assert crps < 0.8 * default_error
    assert 0.5 < np.sqrt(variance / squared_error) < 1.4


def test_samples_come_in_pairs_that_err_in_opposite_directions():
    rain = generate_rain(np.random.default_rng(2), 3, 64)
    by_seed = [anytween.synthesize(rain, range(3), [3], "radar", seed)[0] for seed in range(8)]
    extended = anytween.open(rain).extend("1f", samples=8, model="radar").to_array()
    for samples in by_seed, extended[:, -1]:
        correlation = np.corrcoef((samples - np.mean(samples, 0)).reshape(8, -1))
        assert correlation.diagonal(1)[::2].mean() < -0.4  # independent samples would give -1/7


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16"])
def test_integers_are_refused_since_they_have_no_unit(dtype):
    rain = generate_rain(np.random.default_rng(0), 2, 32).astype(dtype)
    with pytest.raises(ModelError, match="give it floats in the same unit"):
        anytween.synthesize(rain, range(2), [3], "radar")
