"""VideoCrafter2, the CPAG paper's model: a UNet that predicts noise, over a VAE of stills."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import CLIPTokenizer

from anytween import hub
from anytween.engines.diffusion.backbone import Traits
from anytween.engines.diffusion.levels import Levels, ddpm_levels
from anytween.engines.diffusion.pretrained import checkpoint, placement
from anytween.engines.diffusion.pretrained.guided import Guided
from anytween.engines.diffusion.pretrained.sources import CHECKPOINT
from anytween.errors import ModelError

VOCABULARY = "laion/CLIP-ViT-H-14-laion2B-s32B-b79K"  # the checkpoint holds none
TOKENS, FPS, FLOOR, SCALE = 77, 8, 0.7, 0.18215


class VideoCrafter(Guided):
    guidance = 12.0

    def __init__(self, folder: Path, device: torch.device):
        self.device, self.dtype = device, placement.weight_type(device, torch.float16)
        weights = checkpoint.read_checkpoint(folder / CHECKPOINT)
        self.tokenizer = _tokenizer(folder / "tokenizer")
        self.unet = checkpoint.unet_of(weights).to(self.dtype)
        self.encoder = checkpoint.text_encoder_of(weights).to(self.dtype)
        self.vae = checkpoint.vae_of(weights).float()
        placement.place(device, self.vae, self.unet, self.encoder)
        cell = 2 ** (len(self.vae.config.block_out_channels) - 1)
        self.latent = self.vae.config.latent_channels, cell
        self.traits = Traits((512, 320), multiple=8 * cell, rate=FPS, reads=True)

    def embed(self, prompt: str) -> Tensor:
        tokens = self.tokenizer(prompt, truncation=True, max_length=TOKENS).input_ids
        padded = F.pad(torch.tensor([tokens], device=self.device), (0, TOKENS - len(tokens)))
        text: Tensor = self.encoder(padded).last_hidden_state
        return text

    def levels(self, positions: Tensor) -> Levels:
        return ddpm_levels(positions, FLOOR)

    def denoise(self, noisy: Tensor, levels: Levels) -> Tensor:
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
