"""VideoCrafter2, the CPAG paper's model: a UNet that predicts noise, over a VAE of stills."""

import pickle
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from accelerate import init_empty_weights
from diffusers import AutoencoderKL, UNet3DConditionModel
from diffusers.loaders import single_file_utils as ldm
from diffusers.models.embeddings import TimestepEmbedding
from torch import Tensor
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from anytween import hub
from anytween.engines.diffusion import latent_model
from anytween.engines.diffusion.backbone import BackboneConfig, NoiseLevels, ddpm_levels
from anytween.engines.diffusion.latent_model import Guided
from anytween.engines.diffusion.pretrained import CHECKPOINT
from anytween.errors import ModelError

# VideoCrafter2, the CPAG paper's model: a UNet that predicts noise, over a VAE of stills.

VOCABULARY = "laion/CLIP-ViT-H-14-laion2B-s32B-b79K"  # the checkpoint holds none
TOKENS, FPS, FLOOR, SCALE = 77, 8, 0.7, 0.18215


class VideoCrafter(Guided):
    guidance = 12.0

    def __init__(self, folder: Path, device: torch.device):
        self.device, self.dtype = device, latent_model.weight_type(device, torch.float16)
        weights = read_checkpoint(folder / CHECKPOINT)
        self.tokenizer = _tokenizer(folder / "tokenizer")
        self.unet = unet_of(weights).to(self.dtype)
        self.encoder = text_encoder_of(weights).to(self.dtype)
        self.vae = vae_of(weights).float()
        latent_model.place(device, self.vae, self.unet, self.encoder)
        cell = 2 ** (len(self.vae.config.block_out_channels) - 1)
        self.latent = self.vae.config.latent_channels, cell
        self.config = BackboneConfig((512, 320), multiple=8 * cell, rate=FPS, text_conditioned=True)

    def embed(self, prompt: str) -> Tensor:
        tokens = self.tokenizer(prompt, truncation=True, max_length=TOKENS).input_ids
        padded = F.pad(torch.tensor([tokens], device=self.device), (0, TOKENS - len(tokens)))
        text: Tensor = self.encoder(padded).last_hidden_state
        return text

    def levels(self, positions: Tensor) -> NoiseLevels:
        return ddpm_levels(positions, FLOOR)

    def denoise(self, noisy: Tensor, levels: NoiseLevels) -> Tensor:
        level = levels.per_pixel()
        return (noisy - level.b * self.guided(noisy, levels)) / level.a

    def predict(self, noisy: Tensor, timesteps: Tensor, text: Tensor) -> Tensor:
        return noise_in(self.unet, noisy.to(self.dtype), timesteps, text)

    def encode(self, pictures: Tensor) -> Tensor:
        latents = [self.vae.encode(2 * one - 1).latent_dist.mode() for one in pictures.split(1)]
        return SCALE * torch.cat(latents)

    def decode(self, latents: Iterable[Tensor]) -> Iterator[Tensor]:
        for latent in latents:
            yield (self.vae.decode(latent[None] / SCALE).sample[0].clamp(-1, 1) + 1) / 2


def noise_in(unet: Any, noisy: Tensor, timesteps: Tensor, text: Tensor) -> Tensor:
    """diffusers' UNet takes one timestep a window, so each block is handed the frames' own."""
    times = timesteps.flatten()
    waves = unet.time_proj(torch.cat([times, times.new_tensor([FPS])])).to(noisy.dtype)
    embedding = F.silu(unet.time_embedding(waves[:-1]) + unet.fps_embedding(waves[-1:]))
    with ExitStack() as hooks:
        for name, layer in unet.named_modules():
            if name.endswith("time_emb_proj"):
                hooks.enter_context(layer.register_forward_pre_hook(lambda *_: embedding))
        noise: Tensor = unet(noisy, 0, text).sample
    return noise


def _tokenizer(folder: Path) -> Any:
    if folder.is_dir():
        return CLIPTokenizer.from_pretrained(folder)
    try:
        return CLIPTokenizer.from_pretrained(hub.snapshot(VOCABULARY, ["vocab.json", "merges.txt"]))
    except ModelError as error:
        raise ModelError(f"{error}; put its vocab.json and merges.txt in {folder}") from error


# VideoCrafter2's model.ckpt as diffusers' networks. Their dimensions come from its tensors.

Weights = Mapping[str, Tensor]
UNET, VAE, TEXT = "model.diffusion_model.", "first_stage_model.", "cond_stage_model.model."
LAYER = ("resnets", "attentions", "temp_attentions")
MIDDLE = ("resnets.0", "attentions.0", "temp_attentions.0", "resnets.1")
RENAMED = {
    r"^time_embed\.": "time_embedding.",
    r"_embedding\.0": "_embedding.linear_1",
    r"_embedding\.2": "_embedding.linear_2",
    r"^input_blocks\.0\.0": "conv_in",
    r"^init_attn\.0": "transformer_in",
    r"^out\.0": "conv_norm_out",
    r"^out\.2": "conv_out",
    r"in_layers\.0": "norm1",
    r"in_layers\.2": "conv1",
    r"emb_layers\.1": "time_emb_proj",
    r"out_layers\.0": "norm2",
    r"out_layers\.3": "conv2",
    r"skip_connection": "conv_shortcut",
}


def read_checkpoint(path: Path) -> Weights:
    try:
        stored = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (pickle.UnpicklingError, EOFError) as error:
        raise ModelError(f"{path} is damaged, or holds code beside its weights") from error
    weights: Weights = stored.get("state_dict", stored)
    if f"{UNET}fps_embedding.0.weight" not in weights:
        raise ModelError(f"{path} is not a checkpoint of VideoCrafter2")
    return weights


def unet_key(key: str) -> str:
    """diffusers' name for one of the UNet's tensors."""
    key = key.removeprefix(UNET)
    for old, new in RENAMED.items():
        key = re.sub(old, new, key)
    if found := re.fullmatch(r"middle_block\.(\d)\.(.+)", key):
        key = f"mid_block.{MIDDLE[int(found[1])]}.{found[2]}"
    elif found := re.fullmatch(r"(in|out)put_blocks\.(\d+)\.(\d)\.(.+)", key):
        way, rest = "down" if found[1] == "in" else "up", found[4]
        block, layer = divmod(int(found[2]) - (way == "down"), 3)
        if rest.startswith(("op.", "conv.")):
            return f"{way}_blocks.{block}.{way}samplers.0.conv.{rest.partition('.')[2]}"
        key = f"{way}_blocks.{block}.{LAYER[int(found[3])]}.{layer}.{rest}"
    return re.sub(r"resnets(\.\d)\.temopral_conv", r"temp_convs\1", key)  # sic


def unet_of(weights: Weights) -> Any:
    """diffusers' UNet3DConditionModel, with an `fps_embedding` added."""
    own = {unet_key(key): tensor for key, tensor in weights.items() if key.startswith(UNET)}
    for name in ("transformer_in.proj_in.weight", "transformer_in.proj_out.weight"):
        own[name] = own[name].squeeze(-1)
    widths = [len(own[f"down_blocks.{block}.resnets.0.conv1.bias"]) for block in range(4)]
    keys = own["mid_block.attentions.0.transformer_blocks.0.attn2.to_k.weight"]
    with init_empty_weights():
        unet = UNet3DConditionModel(
            block_out_channels=widths,
            cross_attention_dim=keys.shape[1],
            attention_head_dim=len(own["transformer_in.proj_in.bias"]) // 8,
        )
        unet.fps_embedding = TimestepEmbedding(widths[0], 4 * widths[0])
    return _filled(unet, own)


def vae_of(weights: Weights) -> Any:
    blocks = _count(weights, rf"{VAE}encoder\.down\.\d+\.block\.0\.conv1\.bias")
    with init_empty_weights():
        vae = AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * blocks,
            up_block_types=["UpDecoderBlock2D"] * blocks,
            block_out_channels=[
                len(weights[f"{VAE}encoder.down.{n}.block.0.conv1.bias"]) for n in range(blocks)
            ],
            layers_per_block=_count(weights, rf"{VAE}encoder\.down\.0\.block\.\d+\.conv1\.bias"),
        )
    return _filled(vae, ldm.convert_ldm_vae_checkpoint(weights, vae.config))


def text_encoder_of(weights: Weights) -> Any:
    """OpenCLIP's text tower, without its last layer but with its final norm."""
    words, width = weights[f"{TEXT}token_embedding.weight"].shape
    config = CLIPTextConfig(
        vocab_size=words,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=_count(weights, rf"{TEXT}transformer\.resblocks\.\d+\.ln_1\.bias") - 1,
        num_attention_heads=max(1, width // 64),
        hidden_act="gelu",
    )
    with init_empty_weights():
        encoder = CLIPTextModel(config)
    converted = ldm.convert_open_clip_checkpoint(encoder, weights, TEXT)
    own = {key.removeprefix("text_model."): tensor for key, tensor in converted.items()}
    return _filled(encoder, {key: own[key] for key in encoder.state_dict()})


def _count(weights: Weights, pattern: str) -> int:
    return sum(bool(re.fullmatch(pattern, key)) for key in weights)


def _filled(network: Any, weights: Weights) -> Any:
    network.load_state_dict(weights, assign=True)
    return network.eval().requires_grad_(False)
