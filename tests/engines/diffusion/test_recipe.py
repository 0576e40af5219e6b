import numpy as np
import pytest
import torch

import anytween
from anytween.data.synthetic import SparkShot
from anytween.engines.diffusion.backbone import add_noise, get_ddpm_levels
from anytween.engines.diffusion.pixel_model import WienerFilter
from anytween.engines.loading import find_model
from anytween.engines.model_files import read_model

GREY = SparkShot((2, 1))[:100][:, 4:20, 4:28, 1].astype(np.uint16) * 8 + 20_000


@pytest.mark.usefixtures("few_noise_levels")
def test_a_model_of_any_footage_generates_in_that_footages_range(tmp_path):
    np.save(tmp_path / "in.npy", GREY)
    trained = anytween.train(tmp_path / "in.npy", tmp_path / "m", engine="diffusion", budget="1s")
    assert trained.scores["4+4:8"]["model"] > trained.scores["4+4:8"]["hold"]
    anytween.generate("16f", model=trained.path).save(tmp_path / "out.npy")
    frames = np.load(tmp_path / "out.npy")
    assert frames.shape == (16, 16, 24) and frames.dtype == np.uint16
    assert GREY.min() < frames.mean() < GREY.max()


@pytest.mark.usefixtures("few_noise_levels")
def test_fine_tuning_on_the_generated_scene_starts_from_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("anytween.training.validate.MAX_WINDOWS", 1)
    trained = anytween.train("sparks", "m", start="sparks", budget="0.3s")
    (config, weights), (old_config, old) = (
        read_model(trained.path),
        read_model(find_model("sparks")),
    )
    change = (weights["stem.weight"] - old["stem.weight"]).norm() / old["stem.weight"].norm()
    assert config == old_config and 0 < change < 0.1


def test_the_generated_scene_implies_this_engine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("anytween.training.validate.MAX_WINDOWS", 1)
    assert read_model(anytween.train("sparks", "m", budget="1ms").path)[0]["engine"] == "diffusion"


def test_fine_tuning_follows_footage_in_other_units(tmp_path):
    np.save(tmp_path / "in.npy", kelvin := 270 + SparkShot((2, 1))[:30][..., 1] / np.float32(10))
    trained = anytween.train(tmp_path / "in.npy", tmp_path / "m", start="sparks", budget="1ms")
    config, _ = read_model(trained.path)
    assert config["dtype"] == "float32"
    assert config["scale"]["low"] == pytest.approx([kelvin.mean()] * 3, abs=1)


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        (GREY[:, :, :22], {"engine": "diffusion"}, "not 22x16; use `size=.24x16.`"),
        (GREY[:12], {"engine": "diffusion"}, "needs 16 frames in a row"),
        (GREY, {"start": "sparks"}, "use `size=.32x32.`"),
    ],
)
def test_footage_that_does_not_suit(tmp_path, frames, options, message):
    np.save(tmp_path / "in.npy", frames)
    with pytest.raises(anytween.InputError, match=message):
        anytween.train(tmp_path / "in.npy", tmp_path / "m", **options)


def test_the_first_estimate_keeps_finished_frames_and_carries_them_to_their_neighbours():
    clean = torch.from_numpy(SparkShot((2, 0))[:8] / 255).float().movedim(-1, 1)[None]
    levels = get_ddpm_levels(torch.ones(1)).prepend_clean()[
        torch.tensor([[0, 0, 0, 1, 0, 0, 0, 1]])
    ]
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    estimate, variance = WienerFilter()(add_noise(clean, levels, noise), levels)
    errors = (estimate - clean).abs().mean((2, 3, 4))[0]
    assert errors[:3].max() < 1e-3 and errors[3] < 0.01
    assert variance[0, 0] < 1e-6 < variance[0, 3] < variance[0, 7]
