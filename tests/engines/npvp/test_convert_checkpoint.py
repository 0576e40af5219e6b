"""Against what the authors' code makes of a tiny random model, and the shapes of their files."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import anytween
from anytween.engines.normalization import ValueScale
from anytween.engines.npvp import convert_checkpoint, engine
from anytween.engines.npvp.config import PAPER_PRESETS, NpvpArchitecture, NpvpConfig
from anytween.engines.npvp.model import NpvpModel
from anytween.frame import Frame

FIXTURES = Path(__file__).parents[4] / "shared" / "fixtures"
TINY = NpvpArchitecture(
    channels=1,
    length=7,
    base=4,
    output="tanh",
    encoders=2,
    decoders=2,
    heads=4,
    conv_hidden=128,
    mlp_hidden=48,
    fourier=24,
    event_hidden=12,
    dropout=0,
    variant="authors",
)
pytestmark = pytest.mark.skipif(not FIXTURES.is_dir(), reason="needs the reference outputs")


@pytest.fixture(scope="module")
def stored():
    tensors = load_file(FIXTURES / "npvp_tiny.safetensors")
    return {key: value for key, value in tensors.items() if not key.startswith("test.")}


@pytest.fixture(scope="module")
def case():
    """The reference's inputs and results, with channels last as we have them."""
    tensors = load_file(FIXTURES / "npvp_tiny.safetensors")

    def read(name):
        tensor = tensors[f"test.{name}"]
        tensor = tensor[:, None] if tensor.ndim == 4 and "grad" not in name else tensor
        return tensor.movedim(2, 4) if tensor.ndim == 5 else tensor

    return read


def load_network(stored, dimensions=TINY):
    network = NpvpModel(dimensions).eval()
    network.load_state_dict(convert_checkpoint.convert_weights(stored, dimensions))
    return network


def close(ours, theirs, tolerance=1e-4):
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=0)


def test_the_autoencoder(stored, case):
    autoencoder = load_network(stored).autoencoder
    close(features := autoencoder.encode(case("in.context")), case("ae.context_features"))
    close(autoencoder.decode(features), case("ae.reconstruction"))


@pytest.mark.parametrize("name", ["stoch", "det"])
def test_frames_at_unsorted_and_fractional_times(stored, case, name):
    kept = {key: value for key, value in stored.items() if name == "stoch" or "prior" not in key}
    network = load_network(kept, replace(TINY, stochastic=name == "stoch"))
    given = ("context", "context_times", "target_times", "eps_prior")
    close(network(*(case(f"in.{part}") for part in given)), case(f"{name}.frames"))


def test_one_context_frame(stored, case):
    network, times = load_network(stored), case("in.context_times")[:1]
    made = network(case("in.context")[:, :1], times, case("in.target_times"), case("in.eps_prior"))
    close(made, network.autoencoder.decode(case("single_context.features")))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.04)])
def test_the_engine_rolls_out_block_by_block(stored, case, monkeypatch, dtype, tolerance):
    monkeypatch.setattr(engine, "choose_compute_dtype", lambda _: dtype)
    config = NpvpConfig(TINY, ValueScale([0], [1]), (64, 64), 2, 3).to_dict()
    made = engine.NpvpEngine(
        config, convert_checkpoint.convert_weights(stored, TINY), torch.device("cpu")
    )
    noises = iter([case("in.eps_prior")[:1], case("in.eps_block2")[:1]])
    made.network.draw_noise = lambda *_: next(noises)
    context = [Frame.from_array(frame.numpy()) for frame in case("in.context")[0]]
    frames = [frame.to_array() for frame in made.synthesize(context, [0, 1, 2], range(3, 11), 0)]
    close(torch.from_numpy(np.stack(frames[:6])), case("rollout.frames")[0], tolerance)


def test_training_losses_and_gradients(stored, case):
    network, times, at = load_network(stored), case("in.context_times"), case("in.target_times")
    predictor, truth = network.predictor.train(), case("ae.target_features")
    memory = predictor.encode_context(features := case("ae.context_features"), times)
    prior = predictor.prior(memory.values)
    posterior = predictor.encode_posterior(truth, at, prior)
    made = predictor.predict(
        features, times, memory, posterior.sample(case("in.eps_posterior")), at
    )
    pixels = (network.autoencoder.decode(made) - case("in.target")).abs().mean()
    loss = pixels + 0.01 * (made - truth).abs().mean() + 0.001 * prior.kl_divergence(posterior)
    loss.backward()
    close(loss, case("train.loss"))
    close(predictor.coordinates.frequencies.grad, case("train.grad.predictor.nrmlp.B"))
    close(predictor.norm.weight.grad, case("train.grad.predictor.EVT_Former.norm.weight"))


def test_a_whole_checkpoint_of_theirs_runs(tmp_path):
    with (FIXTURES / "npvp_keys.tsv").open() as file:
        rows = [r for r in csv.DictReader(file, delimiter="\t") if r["checkpoint"] != "autoencoder"]
    shapes = {r["key"]: [int(n) for n in r["shape"].split("x") if n != "scalar"] for r in rows}
    stored = {key: torch.full((), 0.001).expand(shape) for key, shape in shapes.items()}
    torch.save({"state_dict": stored}, path := tmp_path / "Predictor-epoch=449.ckpt")
    config = NpvpConfig.from_dict(convert_checkpoint.read_checkpoint(path)[0])
    assert config.dimensions == replace(
        PAPER_PRESETS["kth"].dimensions, variant="authors", output="tanh"
    )
    made = anytween.synthesize(np.zeros((1, 64, 64), np.uint8), [0], [1], model=path)
    assert made.shape == (1, 64, 64) and abs(made.mean() - 255 * 0.604) < 3  # near KTH's mean
    torch.save({"state_dict": {k: v for k, v in stored.items() if "VPTR" in k}}, path)
    with pytest.raises(anytween.ModelError, match="holds no NPVP predictor"):
        convert_checkpoint.read_checkpoint(path)
