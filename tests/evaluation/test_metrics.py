import hashlib

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torchmetrics.functional.image import lpips as reference

import anytween
from anytween import hub
from anytween.evaluation import metrics
from anytween.evaluation.metrics import PIXEL_METRICS
from anytween.evaluation.scoring import score_predictions
from tests.analysis.footage import shot

CPU = torch.device("cpu")


def score_frame(made, real, extent=(0, 255)):
    return dict(
        zip(
            PIXEL_METRICS,
            score_predictions([made], real, extent, PIXEL_METRICS, CPU)[:, 0],
            strict=True,
        )
    )


def test_scores_that_can_be_worked_out():
    real = shot(1, size=(32, 24))[0] // 4 * 2
    off = score_frame(real + 3, real)
    assert [off[name] for name in ("psnr", "mae", "ie", "detail")] == pytest.approx(
        [20 * np.log10(255 / 3), 3, 27**0.5, 1], rel=1e-4
    )
    half = score_frame(real // 2, real)
    assert (half["detail"], half["brightness"]) == pytest.approx((0.5, 0.5))
    assert half["ssim"] < off["ssim"] < 1


def test_unknown_truth_is_left_out_and_unknown_answers_are_not():
    real = 1000 + shot(1, size=(32, 24))[0].astype(np.float32)
    holed = real.copy()
    holed[:8, :16] = np.nan
    assert score_frame(real + 3, holed, (1000, 1255))["mae"] == pytest.approx(3, rel=1e-4)
    perfect = score_frame(real, holed, (1000, 1255))
    assert [perfect[name] for name in ("psnr", "ssim", "detail")] == pytest.approx([80, 1, 1])
    assert score_frame(holed, real, (1000, 1255))["psnr"] < 20


def test_lpips_agrees_with_torchmetrics_on_the_same_backbone(tmp_path, monkeypatch):
    torch.manual_seed(0)
    layers, inputs = [], 3
    for block, width in zip(metrics.VGG_BLOCKS, (64, 128, 256, 512, 512), strict=True):
        for _ in block:
            layers += [nn.Conv2d(inputs, inputs := width, 3, padding=1), nn.ReLU()]
            nn.init.kaiming_uniform_(layers[-2].weight)
        layers.append(nn.MaxPool2d(2))
    vgg = nn.Sequential(*layers)
    save_file(vgg.state_dict(prefix="features."), tmp_path / "vgg")
    monkeypatch.setattr(hub, "download_file", lambda *_: tmp_path / "vgg")
    monkeypatch.setattr(reference, "_get_tv_model_features", lambda *_: vgg)
    ours, theirs = metrics.Lpips(CPU), reference._LPIPS(net="vgg")
    for made, truth in torch.rand(2, 2, 1, 3, 16, 24):
        expected = theirs(made, truth, normalize=True).item()
        assert ours(made, truth, truth >= 0).item() == pytest.approx(expected, rel=1e-4)


def test_frechet_distance_of_a_shifted_and_scaled_sample():
    features = np.random.default_rng(0).normal(size=(5, 9))
    features -= features.mean(0)
    expected = 9 * 2**2 + features.var(0, ddof=1).sum()
    assert metrics.frechet_distance(features, 2 * features + 2) == pytest.approx(expected, rel=1e-5)


class StandIn(nn.Module):
    def forward(self, x, rescale: bool, resize: bool, return_features: bool):
        assert x.shape[1:] == [3, 9, 224, 224] and x.min() >= -1 and x.min() < 0
        return x[:, 0, :, 100, 100]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_fvd_runs_only_the_known_file(tmp_path, monkeypatch, engine):
    np.save("in.npy", shot(24, size=(48, 32)))
    torch.jit.script(StandIn()).save("i3d.pt")
    options = {"tasks": "2:9,2:2", "metrics": "psnr", "i3d": "i3d.pt"}
    with pytest.raises(anytween.ModelError, match="SHA-256 differs"):
        anytween.evaluate("in.npy", **options)
    digest = hashlib.sha256((tmp_path / "i3d.pt").read_bytes()).hexdigest()
    monkeypatch.setattr(metrics, "I3D_SHA256", digest)
    result = anytween.evaluate("in.npy", **options)
    long, short = (task.means for task in result.tasks.values())
    assert 0 < long["hold"]["fvd"] == long["blend"]["fvd"] != long["model"]["fvd"]
    assert short["model"]["fvd"] is None and "2:2 has no FVD" in result.notes[0]
    assert "I3D" in result.metrics["fvd"].network
