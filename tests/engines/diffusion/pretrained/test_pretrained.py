import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import diffusers
import huggingface_hub
import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import anytween
from anytween import hub
from anytween.cli import main
from anytween.engines.diffusion import pretrained, text_to_video
from anytween.engines.diffusion.pretrained import load_backbone
from anytween.engines.diffusion.pretrained_source import is_pretrained
from tests.analysis.footage import shot

CPU = torch.device("cpu")
WAN = {"num_attention_heads": 12, "attention_head_dim": 128, "ffn_dim": 8960, "num_layers": 30}


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", shot(5, size=(32, 32)))

    def command(model, line="loop in.npy --keep-all --duration 4f -o out.npy"):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), "--model", str(model)])
        return stop.value.code, *capfd.readouterr()

    return command


@pytest.mark.parametrize("name", ["videocrafter", "wan2.1", "skyreels-forcing"])
@pytest.mark.usefixtures("few_noise_levels")
def test_a_loop_from_the_command_line(run, saved, name):
    np.save("in.npy", clip := shot(2, size=(16, 16)))
    line = "loop in.npy --keep-all --duration 4f --prompt kites -o out.npy"
    status, _, errors = run(saved(name), line)
    assert (status, errors) == (0, "")
    looped = np.load("out.npy")
    assert looped.shape == (6, 16, 16, 3) and np.array_equal(looped[:2], clip)
    assert len({frame.tobytes() for frame in looped}) == 6


@pytest.mark.usefixtures("few_noise_levels")
def test_prompts_are_evaluated_on_a_causal_backbone(run, saved):
    Path("prompts.txt").write_text("kites\nrain\n")
    line = "eval --tasks two-bound:4 --samplers clean --metrics seam --size 16x16 --json out.json"
    assert run(saved("skyreels-forcing"), f"{line} --prompts prompts.txt")[0] == 0
    task = json.loads(Path("out.json").read_text())["tasks"]["two-bound:4"]
    assert [video["clip"] for video in task["windows"]] == ["kites", "rain"]
    assert len(task["curves"]["clean"]["step"]) == 61 + 4 + 61
    assert "ask for 4f or 8f" in run(saved("skyreels-forcing"), "eval --tasks loop:6")[2]


@pytest.mark.parametrize("name", ["videocrafter", "wan2.1", "skyreels-forcing"])
@pytest.mark.usefixtures("few_noise_levels")
def test_half_precision_with_offload_gives_nearly_the_same(saved, tmp_path, monkeypatch, name):
    def estimate(folder):
        backbone = load_backbone(folder, "kites", CPU, print)
        noisy = torch.randn(
            1, 2, *backbone.get_latent_shape((32, 16)), generator=torch.manual_seed(0)
        )
        with torch.inference_mode():
            clean = backbone.denoise(noisy, backbone.get_levels(torch.tensor([[0.2, 0.5]])))
        return clean, backbone.unet if name == "videocrafter" else backbone.experts[0]

    full, _ = estimate(saved(name))
    monkeypatch.setattr(text_to_video, "choose_weight_dtype", lambda device, half: half)
    monkeypatch.setattr(text_to_video, "_has_room", lambda *_: False)
    half, network = estimate(shutil.copytree(saved(name), tmp_path / "copy"))
    assert all(weight.is_meta for weight in network.parameters())
    assert half.dtype == torch.float32 and 0 < (half - full).norm() < 0.03 * full.norm()


def test_costs_are_told_before_any_weights_are_fetched(run, tmp_path, monkeypatch, capfd):
    stored = {"model_index.json": {"_class_name": "WanPipeline"}, "transformer/config.json": WAN}
    told = []

    def download(repository, name):
        (tmp_path / "file").write_text(json.dumps(stored.get(name, {})))
        return tmp_path / "file"

    def snapshot(repository, allow_patterns, dry_run=False):
        if dry_run:
            return [SimpleNamespace(file_size=14e9, will_download=new) for new in (1, 1, 0)]
        told.append(capfd.readouterr().err)
        raise OSError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    monkeypatch.setattr(pretrained, "_measure_flop_per_second", lambda: 1e11)
    line = "generate -o out.npy"
    assert run("some/wan", line) == (1, "", "anytween: Hugging Face did not serve some/wan\n")
    assert "Downloading 28.0 GB of some/wan" in told[0] and "65.9 to 453 hours" in told[0]


def test_the_estimate_of_operations_agrees_with_a_count():
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = diffusers.WanTransformer3DModel(**(config := WAN | {"num_layers": 4}))
        network(torch.empty(1, 16, 16, 60, 104), torch.empty(1), torch.empty(1, 512, 4096))
    estimate = pretrained.count_transformer_flop(config, 16 * 30 * 52)
    assert estimate == pytest.approx(counter.get_total_flops(), rel=0.01)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("model.ckpt", {"state_dict": Trap()}, "holds code"),
        ("model.ckpt", {"weight": torch.ones(1)}, "not a checkpoint of VideoCrafter2"),
        ("model.ckpt", b"", "is damaged"),
        ("model_index.json", b"{", "is damaged"),
        ("model_index.json", b'{"_class_name": "FluxPipeline"}', "is a FluxPipeline"),
        ("vae/diffusion_pytorch_model.safetensors", b"cut short", "cannot load"),
    ],
)
def test_a_bad_model_gets_one_line(run, saved, file, content, words):
    path = Path("bad", file)
    shutil.copytree(saved("wan2.1"), "bad") if "/" in file else path.parent.mkdir()
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    status, _, errors = run("bad")
    assert status == 1 and words in errors and errors.count("\n") == 1
    assert not Path("sprung").exists()


def test_diffusers_is_needed_only_to_load(run, saved, monkeypatch):
    assert is_pretrained(saved("videocrafter") / "model.ckpt") and not is_pretrained(Path())
    monkeypatch.setattr(hub, "find_spec", lambda _: None)
    with pytest.raises(anytween.AnytweenError, match=r'pip install "\.\[diffusion\]"'):
        load_backbone(saved("wan2.1"), "", CPU, print)
    check = (
        "import sys, anytween.engines.diffusion.pretrained; sys.exit('diffusers' in sys.modules)"
    )
    assert subprocess.call([sys.executable, "-c", check]) == 0
