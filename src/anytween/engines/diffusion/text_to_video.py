"""Base class of the text-to-video backbones: classifier-free guidance, dtype and CPU offload."""

from abc import abstractmethod
from copy import copy
from typing import Self

import torch
from torch import Tensor, nn

from anytween.engines.devices import choose_compute_dtype
from anytween.engines.diffusion.backbone import Backbone, NoiseLevels

BYTES_PER_LATENT_VALUE = 16_000  # that the activations of a forward pass may take
RESERVED_BYTES = 8e9  # of a GPU, left free for forward passes and decoding
ASSUMED_FREE_BYTES = 2e9  # on a device that does not report its memory


class TextToVideoBackbone(Backbone):
    """A latent text-to-video model with classifier-free guidance. Give it a prompt before use."""

    guidance_scale: float
    latent_channels: int
    spatial_compression: int  # pixels along each side of a latent's cell
    prompt_embeds: list[Tensor]  # of the empty prompt and then, if there is one, of the prompt

    @abstractmethod
    def encode_prompt(self, prompt: str) -> Tensor:
        """Return a prompt's embedding, (1, tokens, width)."""

    @abstractmethod
    def predict(self, latents: Tensor, timesteps: Tensor, prompt_embeds: Tensor) -> Tensor:
        """Return the network's noise or velocity for (B, C, F, h, w) at `timesteps` (B, F)."""

    @torch.inference_mode()
    def with_prompt(self, prompt: str) -> Self:
        """Return a backbone that shares these networks, and is conditioned on `prompt`."""
        backbone = copy(self)
        prompts = ["", prompt] if prompt else [""]
        backbone.prompt_embeds = [self.encode_prompt(text) for text in prompts]
        return backbone

    def predict_with_cfg(self, latents: Tensor, levels: NoiseLevels) -> Tensor:
        """Return `predict` under classifier-free guidance, for latents (B, F, C, h, w)."""
        windows = latents.transpose(1, 2)
        outputs = [
            self.predict(windows, levels.timestep, embeds.expand(len(latents), -1, -1)).float()
            for embeds in self.prompt_embeds
        ]
        return outputs[0].lerp(outputs[-1], self.guidance_scale).transpose(1, 2)

    def get_latent_shape(self, size: tuple[int, int]) -> tuple[int, int, int]:
        width, height = (side // self.spatial_compression for side in size)
        return self.latent_channels, height, width

    def get_batch_size(self, values: int) -> int:
        return int(_get_free_bytes(self.device) / (BYTES_PER_LATENT_VALUE * values))


def choose_weight_dtype(device: torch.device, preferred: torch.dtype) -> torch.dtype:
    """Return float32 for a CPU, float16 for a device without bfloat16, or else `preferred`."""
    if device.type == "cpu":
        return torch.float32
    return preferred if choose_compute_dtype(device) == torch.bfloat16 else torch.float16


def move_or_offload(device: torch.device, vae: nn.Module, *networks: nn.Module) -> None:
    """Move the VAE to `device`, and then each network that fits.

    The others stay in RAM, and are copied over a layer at a time as they run.
    """
    from accelerate import cpu_offload

    vae.to(device)
    for network in networks:
        if _has_room(network, device):
            network.to(device)
        else:
            cpu_offload(network, device)


def _has_room(network: nn.Module, device: torch.device) -> bool:
    weight_bytes = sum(tensor.nbytes for tensor in network.parameters())
    return device.type != "cuda" or weight_bytes + RESERVED_BYTES < _get_free_bytes(device)


def _get_free_bytes(device: torch.device) -> float:
    """Return the device's free memory, including what torch has cached but is not using."""
    if device.type != "cuda":
        return ASSUMED_FREE_BYTES
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return float(torch.cuda.mem_get_info(device)[0] + cached)
