"""Wan 2.1, Wan 2.2 and SkyReels-V2: flow transformers over a VAE that is causal in time."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from diffusers import DiffusionPipeline
from diffusers.models.autoencoders.autoencoder_kl_wan import unpatchify
from torch import Tensor, nn

from anytween.engines.diffusion import latent_model
from anytween.engines.diffusion.backbone import BackboneConfig, NoiseLevels
from anytween.engines.diffusion.latent_model import Guided
from anytween.engines.diffusion.pretrained import FORCING

SKYREELS_SHIFT = 8.0  # as its authors advise for text to video
AT_24_FPS = [1]  # SkyReels' class of frame rate: one for the whole batch


class Wan(Guided):
    def __init__(self, folder: Path, device: torch.device):
        self.device, self.dtype = device, latent_model.weight_type(device, torch.bfloat16)
        self.pipeline = pipeline = DiffusionPipeline.from_pretrained(
            folder, dtype={"default": self.dtype, "vae": torch.float32}, use_safetensors=True
        )
        kind, schedule, self.vae = type(pipeline).__name__, pipeline.scheduler.config, pipeline.vae
        self.skyreels = kind.startswith("SkyReels")
        self.boundary = 1000 * (pipeline.config.get("boundary_ratio") or 0)
        self.experts = [pipeline.transformer, *([pipeline.transformer_2] if self.boundary else [])]
        latent_model.place(device, self.vae, *self.experts, pipeline.text_encoder)
        self.shift = schedule.get("flow_shift", schedule.get("shift", 1.0))
        self.guidance, size, rate = 5.0, (832, 480), 16
        if self.skyreels:
            pipeline.transformer.register_to_config(num_frame_per_block=1)  # or it looks only back
            self.shift = SKYREELS_SHIFT if self.shift == 1 else self.shift
            self.guidance, size, rate = 6.0, (960, 544), 24
        elif pipeline.config.expand_timesteps:
            size, rate = (1280, 704), 24
        self.patch = pipeline.transformer.config.patch_size[-1]
        self.latent = self.vae.config.z_dim, pipeline.vae_scale_factor_spatial
        self.config = BackboneConfig(
            size,
            multiple=self.patch * pipeline.vae_scale_factor_spatial,
            temporal_compression=pipeline.vae_scale_factor_temporal,
            per_frame=kind == FORCING,
            eta=0.0,
            rate=rate,
            text_conditioned=True,
        )
        statistics = [self.vae.config.latents_mean, self.vae.config.latents_std]
        self.mean, self.spread = torch.tensor(statistics, device=device)[..., None, None]

    def embed(self, prompt: str) -> Tensor:
        text: Tensor = self.pipeline.encode_prompt(
            prompt, do_classifier_free_guidance=False, max_sequence_length=512, device=self.device
        )[0]
        return text

    def levels(self, positions: Tensor) -> NoiseLevels:
        even = 0.001 + 0.999 * positions
        sigma = (self.shift * even / (1 + (self.shift - 1) * even)).clamp(max=1 - 1e-6)
        return NoiseLevels((1000 * sigma).floor(), 1 - sigma, sigma, torch.ones_like(sigma))

    def denoise(self, noisy: Tensor, levels: NoiseLevels) -> Tensor:
        return noisy - levels.per_pixel().b * self.guided(noisy, levels)

    def predict(self, noisy: Tensor, timesteps: Tensor, text: Tensor) -> Tensor:
        """Wan 2.2's two experts each answer for the frames at their own levels."""
        faint = (timesteps < self.boundary)[:, None, :, None, None]
        outputs = [
            self._flow(expert, noisy.to(self.dtype), timesteps, text)
            for expert, needed in zip(self.experts, (not faint.all(), faint.any()), strict=False)
            if needed
        ]
        return torch.where(faint, outputs[-1], outputs[0])

    def encode(self, pictures: Tensor) -> Tensor:
        clip = (2 * pictures - 1).transpose(0, 1)[None]
        latents: Tensor = self.vae.encode(clip).latent_dist.mode()[0].transpose(0, 1)
        return latents.sub(self.mean).div(self.spread)

    def decode(self, latents: Iterable[Tensor]) -> Iterator[Tensor]:
        """The VAE's own `decode` would hold the whole clip."""
        vae = self.vae
        past = [None] * sum(isinstance(layer, nn.Conv3d) for layer in vae.decoder.modules())
        for number, latent in enumerate(latents):
            x = vae.post_quant_conv((latent * self.spread + self.mean)[None, :, None])
            x = vae.decoder(x, feat_cache=past, feat_idx=[0], first_chunk=not number)
            x = unpatchify(x, vae.config.patch_size or 1)
            yield from (x[0].transpose(0, 1).clamp(-1, 1) + 1) / 2

    def _flow(self, expert: nn.Module, noisy: Tensor, timesteps: Tensor, text: Tensor) -> Tensor:
        if self.skyreels:
            output = expert(noisy, timesteps, text, enable_diffusion_forcing=True, fps=AT_24_FPS)
        else:
            tokens = noisy[0, 0, 0].numel() // self.patch**2  # of a frame
            output = expert(noisy, timesteps.repeat_interleave(tokens, 1), text)
        flow: Tensor = output.sample
        return flow
