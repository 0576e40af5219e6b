"""Wan 2.1, Wan 2.2 and SkyReels-V2 as backbones: flow-matching transformers with a causal VAE."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from diffusers import DiffusionPipeline
from diffusers.models.autoencoders.autoencoder_kl_wan import unpatchify
from torch import Tensor, nn

from anytween.engines.diffusion import text_to_video
from anytween.engines.diffusion.backbone import BackboneConfig, NoiseLevels
from anytween.engines.diffusion.pretrained import (
    FORCING_PIPELINE,
    WAN_TEXT_TOKENS,
    get_pipeline_size,
)

SKYREELS_SHIFT = 8.0  # of the schedule, as its authors advise for text to video
SKYREELS_RATES = 16, 24  # the frames a second that it can be told, by class
SKYREELS_PREFIX_LATENTS = 5  # its authors' overlap of 17 frames
SMALL_WAN_WIDTH = 1536  # of the transformer of Wan 2.1's 1.3B model
LOW_NOISE_GUIDANCE = 3.0  # of the second of Wan 2.2's experts
PRIMED_ALPHA = 0.048  # the signal that is left at VideoCrafter2's top level, where CPAG starts
VAE_BYTES_PER_PIXEL = {8: 19.6e3, 16: 21.6e3}  # at the peak of decoding, by spatial compression
# The kinds of fault that the authors of Wan and SkyReels guide against.
NEGATIVE_PROMPT = (
    "static, a still picture, overexposed, garish, grey overall, blurred, low quality, compression"
    " artefacts, subtitles, a painting, deformed limbs, hands or faces, walking backwards"
)


class WanBackbone(text_to_video.TextToVideoBackbone):
    """The networks of a diffusers pipeline of the Wan family, loaded from `folder`."""

    negative_prompt = NEGATIVE_PROMPT

    def __init__(self, folder: Path, device: torch.device):
        self.device, self.dtype = device, text_to_video.choose_weight_dtype(device, torch.bfloat16)
        self.pipeline = pipeline = DiffusionPipeline.from_pretrained(
            folder, dtype={"default": self.dtype, "vae": torch.float32}, use_safetensors=True
        )
        kind, scheduler, self.vae = type(pipeline).__name__, pipeline.scheduler.config, pipeline.vae
        self.is_skyreels = kind.startswith("SkyReels")
        self.boundary = 1000 * (pipeline.config.get("boundary_ratio") or 0)  # between two experts
        self.experts = [pipeline.transformer]
        if self.boundary:
            self.experts.append(pipeline.transformer_2)
        self.shift = scheduler.get("flow_shift", scheduler.get("shift", 1.0))
        self.guidance_scale, rate, prefix = 5.0, 16, 0
        shape = pipeline.transformer.config
        if self.is_skyreels:
            pipeline.transformer.register_to_config(num_frame_per_block=1)  # or it looks only back
            self.shift = SKYREELS_SHIFT if self.shift == 1 else self.shift
            self.guidance_scale, rate = 6.0, 24
            prefix = SKYREELS_PREFIX_LATENTS if kind == FORCING_PIPELINE else 0
        elif pipeline.config.expand_timesteps:  # Wan 2.2 TI2V
            rate, prefix = 24, 1
        elif self.boundary:
            self.guidance_scale, self.shift = 4.0, 12.0
        elif shape.num_attention_heads * shape.attention_head_dim == SMALL_WAN_WIDTH:
            self.guidance_scale, self.shift = 6.0, 8.0
        self.patch = pipeline.transformer.config.patch_size[-1]
        self.latent_channels = self.vae.config.z_dim
        self.spatial_compression = pipeline.vae_scale_factor_spatial
        vae_bytes = VAE_BYTES_PER_PIXEL.get(
            self.spatial_compression, max(VAE_BYTES_PER_PIXEL.values())
        )
        self.placement = text_to_video.Placement(
            device, self.vae, self.experts, pipeline.text_encoder, vae_bytes
        )
        self.config = BackboneConfig(
            get_pipeline_size({**pipeline.config, "_class_name": kind}),
            multiple=self.patch * self.spatial_compression,
            temporal_compression=pipeline.vae_scale_factor_temporal,
            per_frame=prefix > 0,
            prefix_latents=prefix,
            primed_position=(1 - PRIMED_ALPHA) / (1 + (self.shift - 1) * PRIMED_ALPHA),
            eta=0.0,
            rate=rate,
            text_conditioned=True,
        )
        statistics = [self.vae.config.latents_mean, self.vae.config.latents_std]
        self.mean, self.std = torch.tensor(statistics, device=device)[..., None, None]

    def encode_prompt(self, prompt: str) -> Tensor:
        options = {"do_classifier_free_guidance": False, "max_sequence_length": WAN_TEXT_TOKENS}
        embeds: Tensor = self.pipeline.encode_prompt(prompt, device=self.device, **options)[0]
        return embeds

    def get_guidance_scale(self, levels: NoiseLevels) -> Tensor:
        is_low_noise = levels.unsqueeze().timestep < self.boundary
        return torch.where(is_low_noise, LOW_NOISE_GUIDANCE, self.guidance_scale)

    def get_told_rate(self) -> float:
        if self.config.prefix_latents != SKYREELS_PREFIX_LATENTS:  # only that model has the classes
            return self.config.rate
        return min(SKYREELS_RATES, key=lambda rate: abs(rate - (self.rate or self.config.rate)))

    def get_levels(self, positions: Tensor) -> NoiseLevels:
        """Return flow matching's levels, alpha = 1 - sigma, with the scheduler's shift."""
        linear = 0.001 + 0.999 * positions
        sigma = (self.shift * linear / (1 + (self.shift - 1) * linear)).clamp(max=1 - 1e-6)
        return NoiseLevels((1000 * sigma).floor(), 1 - sigma, sigma, torch.ones_like(sigma))

    def denoise(self, latents: Tensor, levels: NoiseLevels) -> Tensor:
        sigma: Tensor = levels.unsqueeze().sigma
        return latents - sigma * self.predict_with_cfg(latents, levels)

    def predict(self, latents: Tensor, timesteps: Tensor, prompt_embeds: Tensor) -> Tensor:
        """Predict the velocity. With Wan 2.2's two experts, each frame takes that of its level."""
        is_low_noise = (timesteps < self.boundary)[:, None, :, None, None]
        needed = not is_low_noise.all(), is_low_noise.any()
        outputs = [
            self._run_expert(expert, latents.to(self.dtype), timesteps, prompt_embeds)
            for expert, is_needed in zip(self.experts, needed, strict=False)
            if is_needed
        ]
        return torch.where(is_low_noise, outputs[-1], outputs[0])

    def encode(self, images: Tensor) -> Tensor:
        self.placement.prepare_vae(images[0, 0].numel())
        clip = (2 * images - 1).transpose(0, 1)[None]
        latents: Tensor = self.vae.encode(clip).latent_dist.mode()[0].transpose(0, 1)
        return latents.sub(self.mean).div(self.std)

    def decode(self, latents: Iterable[Tensor]) -> Iterator[Tensor]:
        """Decode one latent at a time. The VAE's own `decode` would hold the whole clip."""
        vae = self.vae
        cache = [None] * sum(isinstance(layer, nn.Conv3d) for layer in vae.decoder.modules())
        for index, latent in enumerate(latents):
            if not index:
                self.placement.prepare_vae(latent[0].numel() * self.spatial_compression**2)
            x = vae.post_quant_conv((latent * self.std + self.mean)[None, :, None])
            x = vae.decoder(x, feat_cache=cache, feat_idx=[0], first_chunk=index == 0)
            x = unpatchify(x, vae.config.patch_size or 1)
            yield from (x[0].transpose(0, 1).clamp(-1, 1) + 1) / 2

    def _run_expert(self, expert: nn.Module, z: Tensor, timesteps: Tensor, text: Tensor) -> Tensor:
        """Run one transformer. SkyReels takes a timestep for each frame, and Wan for each token."""
        if self.is_skyreels:
            fps = [int(self.get_told_rate() > SKYREELS_RATES[0])]  # its class, for the whole batch
            out = expert(z, timesteps, text, enable_diffusion_forcing=True, fps=fps)
        else:
            tokens_per_frame = z[0, 0, 0].numel() // self.patch**2
            out = expert(z, timesteps.repeat_interleave(tokens_per_frame, 1), text)
        velocity: Tensor = out.sample
        return velocity
