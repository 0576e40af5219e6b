"""What a pretrained model is told and shown, and where its networks lie."""

from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import anytween
from anytween import hub
from anytween.engines.base import EngineSpec, check_size
from anytween.engines.diffusion import text_to_video
from anytween.engines.diffusion.denoiser import Denoiser, LatentGap, NfeCounter
from anytween.engines.diffusion.pretrained import load_backbone
from anytween.engines.diffusion.pretrained_source import VIDEOCRAFTER_ID, find_source
from anytween.engines.diffusion.samplers import SAMPLERS
from anytween.engines.diffusion.wan import WanBackbone
from anytween.engines.normalization import reorder
from anytween.errors import ModelError
from anytween.options import EngineOptions
from anytween.timeline import VideoInfo
from tests.analysis.footage import shot

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def inference():
    with torch.inference_mode():
        yield


def load(folder, prompt="kites", size=(32, 32), rate=24, **options):
    """The backbone for such footage, and what the user is told."""
    told, source = [], VideoInfo(size, None, Fraction(rate), 9)
    backbone = load_backbone(
        folder, prompt, CPU, told.append, EngineOptions(source=source, **options)
    )
    return backbone, " ".join(told)


def predict(backbone):
    noisy = torch.randn(1, 2, *backbone.get_latent_shape((32, 32)), generator=torch.manual_seed(0))
    return backbone.denoise(noisy, backbone.get_levels(torch.tensor([[0.5, 0.5]])))


def test_the_negative_prompt_is_the_models_own_unless_given(saved):
    own, empty, given = (
        load(saved("wan2.1"), negative_prompt=text)[0] for text in (None, "", "rain")
    )
    assert not predict(own).equal(predict(empty)) and not predict(given).equal(predict(empty))
    assert predict(own).equal(
        predict(load(saved("wan2.1"), negative_prompt=own.negative_prompt)[0])
    )
    assert len(load(saved("wan2.1"), "")[0].prompt_embeds) == 1
    assert len(load(saved("wan2.1"), "", negative_prompt="rain")[0].prompt_embeds) == 2


@pytest.mark.parametrize("name", ["videocrafter", "skyreels-forcing"])
def test_the_footages_rate_reaches_a_model_that_takes_one(saved, name):
    (slow, told), (usual, _) = (load(saved(name), rate=rate) for rate in (15, 24))
    assert not predict(slow).equal(predict(usual)) and not told
    assert "may move faster" in load(saved(name), rate=60)[1]


def test_size_advice_leads_to_the_area_that_the_model_learned(saved):
    assert 'use `size="832x480"`' in load(saved("wan2.1"), size=(1280, 720), rate=16)[1]
    spec = EngineSpec(1, 1, size_multiple=16, trained_size=(832, 480))
    for size, advice in ((1920, 1080), "848x480"), ((640, 360), "640x352"):
        with pytest.raises(ModelError, match=advice):
            check_size(spec, size)


def sample(backbone, sampler, before, length, after, monkeypatch):
    """Run a sampler on latents of 1, and return each window's timesteps and mean alpha."""
    seen = []

    def denoise(self, latents, levels):
        seen.extend(zip(levels.timestep.tolist(), levels.alpha.tolist(), strict=True))
        return torch.ones_like(latents)

    monkeypatch.setattr(WanBackbone, "denoise", denoise)
    gap = LatentGap(torch.ones(before, 1, 1, 1), length, torch.ones(after, 1, 1, 1))
    model = Denoiser(backbone, torch.Generator(), lambda *_: None, NfeCounter())
    assert len([*reorder(SAMPLERS[sampler](model, gap), wait=True)]) == length
    return seen


@pytest.mark.parametrize(("name", "prefix"), [("skyreels-forcing", 5), ("wan2.2-ti2v", 1)])
@pytest.mark.parametrize(
    ("sampler", "length", "after"), [("clean", 9, 8), ("clean", 31, 8), ("fifo", 20, 0)]
)
def test_a_window_is_clean_latents_and_then_one_level(
    saved, monkeypatch, name, prefix, sampler, length, after
):
    seen = sample(load(saved(name))[0], sampler, 8, length, after, monkeypatch)
    for timesteps, _ in seen:
        assert len(timesteps) <= 16 and timesteps[:prefix] == [0] * prefix
        assert len(set(timesteps[prefix:-1])) == 1 and timesteps[prefix] > 0
    assert (seen[-1][0][-1] == 0) == bool(after)


def test_primed_frames_keep_a_trace_of_their_mean_on_a_flow_model(saved, monkeypatch):
    seen = sample(load(saved("wan2.1"))[0], "fast", 4, 4, 4, monkeypatch)
    assert min(min(alphas) for _, alphas in seen) == pytest.approx(0.048, abs=0.001)


def test_a_still_reaches_ti2v_clean_and_decoding_waits_for_sampling(saved, monkeypatch):
    events, placement = [], text_to_video.Placement
    monkeypatch.setattr(placement, "prepare_vae", lambda *_: events.append("vae"))
    monkeypatch.setattr(
        WanBackbone, "denoise", lambda _, z, at: events.append(at.timestep[0, 0].item()) or 0 * z
    )
    made = anytween.synthesize(shot(1, size=(32, 32)), [0], range(1, 65), saved("wan2.2-ti2v"))
    steps = [i for i, event in enumerate(events) if event != "vae"]
    assert len(made) == 64 and events[-1] == "vae" and events[steps[0] : steps[-1] + 1] == [0] * 60


def test_a_denoiser_makes_way_only_for_frames_that_need_it(monkeypatch):
    class Network(torch.nn.Linear):
        place = "cpu"

        def to(self, device):
            self.place = str(device)
            return self

    offloaded, (vae, denoiser, encoder) = [], (Network(1, 1) for _ in range(3))
    monkeypatch.setattr("accelerate.cpu_offload", lambda network, _: offloaded.append(network))
    monkeypatch.setattr(text_to_video, "_count_bytes", lambda _: 10e9)
    monkeypatch.setattr(
        text_to_video, "_get_free_bytes", lambda _: 23e9 - 10e9 * (denoiser.place == "cuda")
    )
    placement = text_to_video.Placement(torch.device("cuda"), vae, [denoiser], encoder, 21.6e3)
    placement.prepare_vae(832 * 480)
    assert (offloaded, vae.place, denoiser.place) == ([encoder], "cuda", "cuda")
    placement.prepare_vae(1280 * 704)
    assert denoiser.place == "cpu" and not placement.find_shortfall(1280 * 704)
    placement.prepare_denoiser()
    assert denoiser.place == "cuda" and placement.find_shortfall(1920 * 1088) > 20e9


def test_a_clone_of_the_authors_code_does_not_hide_their_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("VideoCrafter").mkdir()
    assert find_source(VIDEOCRAFTER_ID).is_remote


def test_a_failed_download_says_why():
    cause, error = OSError(), ModelError()
    cause.response, error.__cause__ = SimpleNamespace(status_code=429), cause
    assert "too many requests" in hub.explain_failure(error) and not hub.explain_failure(OSError())


def test_a_toy_model_says_so_only_for_footage_that_was_resized_for_it(tmp_path):
    def notes(side, size):
        np.save(path := tmp_path / "in.npy", shot(6, size=(side, side))[..., 0])
        return " ".join(anytween.open(path, size).extend("1f", model="digits").inspect()["notes"])

    assert "is a toy" in notes(96, 64) and "is a toy" not in notes(64, None)
