"""Our backbones against the reference code and diffusers' own pipelines."""

import csv
from copy import deepcopy

import diffusers
import pytest
import torch
from safetensors.torch import load_file

from anytween.engines.diffusion import videocrafter
from anytween.engines.diffusion.backbone import ddim_step
from anytween.engines.diffusion.pretrained import load_backbone
from tests.engines.diffusion.pretrained import tiny
from tests.test_corpus import SHARED

CPU, PROMPT = torch.device("cpu"), "a red kite"
FIXTURES = SHARED / "fixtures"
needs_fixtures = pytest.mark.skipif(not FIXTURES.is_dir(), reason="needs the fixtures")


@pytest.fixture(autouse=True)
def inference():
    with torch.inference_mode():
        yield


def sampled(backbone, noise, positions):
    """Plain deterministic sampling, from noise (1, C, F, h, w) to images."""
    z, levels = noise.transpose(1, 2), backbone.get_levels(positions).prepend_clean()
    for k in range(len(positions), 0, -1):
        now, then = (levels[torch.full(z.shape[:2], n)] for n in (k, k - 1))
        clean = backbone.denoise(z, now)
        z = ddim_step(z, clean, clean, now, then, torch.zeros_like(z), eta=0)
    return torch.stack(list(backbone.decode(z[0])))


@pytest.mark.parametrize("name", tiny.WAN)
def test_the_wan_family_samples_as_its_pipelines_do(saved, name):
    backbone = load_backbone(saved(name), PROMPT, CPU, print)
    channels, *sides = backbone.get_latent_shape((64, 32))
    noise = torch.randn(1, channels, 3, *sides, generator=torch.manual_seed(1))
    pipeline = tiny.wan_pipeline(name)
    options = {"width": 64, "height": 32, "num_frames": 9, "num_inference_steps": 5}
    options["negative_prompt"] = backbone.negative_prompt
    if name == "wan2.2-experts":  # its authors' settings
        options |= {"guidance_scale": 4, "guidance_scale_2": 3}
        pipeline.scheduler.register_to_config(flow_shift=12.0)
    theirs = pipeline(PROMPT, generator=torch.manual_seed(1), output_type="pt", **options).frames[0]
    positions = torch.arange(1, 6) / 5
    assert (sampled(backbone, noise, positions) - theirs).abs().max() < 1e-4
    other = load_backbone(saved(name), "something else", CPU, print)
    assert (sampled(other, noise, positions) - theirs).abs().max() > 1e-3
    clip = 2 * theirs.transpose(0, 1)[None] - 1
    latents = pipeline.vae.encode(clip).latent_dist.mode()
    returned = (pipeline.vae.decode(latents).sample[0].transpose(0, 1) + 1) / 2
    assert torch.stack([*backbone.decode(backbone.encode(theirs))]).allclose(returned, atol=1e-5)


def test_videocrafter_samples_as_the_pipeline_of_its_unet_does(saved, monkeypatch):
    """That pipeline has no frame rate, which is folded into a bias, and does not rescale."""
    monkeypatch.setattr(videocrafter.backbone, "VIDEOCRAFTER_RESCALE", 1.0)
    backbone = load_backbone(saved("videocrafter"), PROMPT, CPU, print)
    unet = deepcopy(backbone.unet)
    unet.time_embedding.linear_2.bias += unet.fps_embedding(unet.time_proj(torch.tensor([8])))[0]
    scheduler = diffusers.DDIMScheduler(
        1000, 0.00085, 0.012, "scaled_linear", clip_sample=False, timestep_spacing="trailing"
    )
    parts = backbone.vae, backbone.text_encoder, backbone.tokenizer, unet, scheduler
    noise, options = torch.randn(1, 4, 3, 8, 16), {"num_inference_steps": 4, "guidance_scale": 12}
    pipeline = diffusers.TextToVideoSDPipeline(*parts)
    theirs = pipeline(PROMPT, 16, 32, 3, latents=noise, output_type="pt", **options).frames[0]
    ours = sampled(backbone, noise, torch.tensor([249, 499, 749, 999]) / 999)
    assert (ours - theirs).abs().max() < 1e-3 < theirs.std() / 100


def test_videocrafter_reads_prompts_as_open_clip_does(saved):
    backbone, tower = load_backbone(saved("videocrafter"), "", CPU, print), tiny.OpenClip()
    weights = videocrafter.read_checkpoint(saved("videocrafter") / "model.ckpt")
    tower.load_state_dict(
        {key: weights[videocrafter.TEXT_PREFIX + key] for key in tower.state_dict()}
    )
    tokens = torch.tensor([53, 1, 4, 54] + [0] * 73)
    assert backbone.encode_prompt("AB")[0].allclose(tower(tokens), atol=1e-5)
    assert backbone.encode_prompt("far too long " * 50).shape == (1, 77, 16)


@pytest.mark.parametrize("name", ["videocrafter", "wan2.1", "wan2.2-experts", "skyreels-forcing"])
def test_each_window_of_a_batch_has_its_own_level_for_each_frame(saved, name):
    backbone = load_backbone(saved(name), PROMPT, CPU, print)
    noisy = torch.randn(1, 3, *backbone.get_latent_shape((32, 32))).expand(2, -1, -1, -1, -1)
    schedule = backbone.get_levels(torch.tensor([0.3, 0.9])).prepend_clean()
    levels = schedule[torch.tensor([[0, 1, 2], [0, 2, 2]])]
    both = backbone.denoise(noisy, levels)
    for n in range(2):
        assert backbone.denoise(noisy[:1], levels[n : n + 1])[0].allclose(both[n], atol=2e-3)
    assert both[:, 0].equal(noisy[:, 0])
    outputs = backbone.predict_with_cfg(noisy, levels)
    assert (outputs[0, 1] - outputs[1, 1]).abs().max() > 0.01


@needs_fixtures
def test_videocrafter_matches_its_reference_code():
    stored = load_file(FIXTURES / "videocrafter2_tiny.safetensors")
    stored = {key: tensor.float() for key, tensor in stored.items()}
    unet, (noisy, text) = (
        videocrafter.build_unet(stored),
        (stored["test.sample"], stored["test.context"]),
    )
    for times, output in ("timesteps", "output"), ("uniform_timestep", "uniform_output"):
        ours = videocrafter.predict_noise(unet, noisy, stored[f"test.{times}"].expand(1, 6), text)
        assert (ours - stored[f"test.{output}"]).abs().max() < 1e-4


@needs_fixtures
def test_every_tensor_of_the_real_videocrafter_has_its_place():
    with (FIXTURES / "videocrafter2_keys.tsv").open() as file:
        rows = list(csv.reader(file, delimiter="\t"))[1:]
    assert [videocrafter.convert_unet_key(row[0]) for row in rows] == [row[2] for row in rows]
    empty = {row[0]: torch.empty(*map(int, row[1].split(",")), device="meta") for row in rows}
    tensors = videocrafter.build_unet(empty).state_dict().values()
    assert (len(tensors), sum(tensor.numel() for tensor in tensors)) == (1484, 1_413_284_420)
