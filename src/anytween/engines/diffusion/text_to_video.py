"""Base class of the text-to-video backbones: classifier-free guidance, dtype and GPU memory."""

from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from typing import Self

import torch
from torch import Tensor, nn

from anytween.engines.devices import choose_compute_dtype
from anytween.engines.diffusion.backbone import Backbone, NoiseLevels

BYTES_PER_LATENT_VALUE = 16_000  # that the activations of a forward pass may take
RESERVED_BYTES = 9e9  # of a GPU, left free for forward passes
WORKSPACE_FACTOR = 1.15  # of the memory that a VAE needs, to that of its tensors alone
ASSUMED_FREE_BYTES = 2e9  # on a device that does not report its memory


class TextToVideoBackbone(Backbone):
    """A latent text-to-video model with classifier-free guidance. Give it a prompt before use."""

    guidance_scale: float
    negative_prompt = ""  # that guidance leads away from; at first, the model's own
    rate: float | None = None  # of the footage, in frames a second, if it has one
    _has_own_negative = False  # the user gave it, so it guides even with no prompt
    placement: "Placement"
    latent_channels: int
    spatial_compression: int  # pixels along each side of a latent's cell
    prompt_embeds: list[Tensor]  # of the negative prompt if there is guidance, and of the prompt

    @abstractmethod
    def encode_prompt(self, prompt: str) -> Tensor:
        """Return a prompt's embedding, (1, tokens, width)."""

    @abstractmethod
    def predict(self, latents: Tensor, timesteps: Tensor, prompt_embeds: Tensor) -> Tensor:
        """Return the network's noise or velocity for (B, C, F, h, w) at `timesteps` (B, F)."""

    def get_guidance_scale(self, levels: NoiseLevels) -> Tensor | float:
        """Return the scale of guidance, or one for each frame that broadcasts against latents."""
        return self.guidance_scale

    def get_told_rate(self) -> float:
        """Return the frames a second at which the model believes that it is making video."""
        return self.config.rate

    def for_job(self, negative_prompt: str | None, rate: float | None) -> Self:
        """Return a backbone that shares these networks, for footage at `rate`. Prompt it next."""
        backbone = copy(self)
        backbone.rate = rate
        if negative_prompt is not None:
            backbone.negative_prompt, backbone._has_own_negative = (
                negative_prompt,
                bool(negative_prompt),
            )
        return backbone

    @torch.inference_mode()
    def with_prompt(self, prompt: str) -> Self:
        """Return a backbone that shares these networks, and is conditioned on `prompt`."""
        backbone = copy(self)
        prompts = [self.negative_prompt, prompt] if prompt or self._has_own_negative else [""]
        backbone.prompt_embeds = [self.encode_prompt(text) for text in prompts]
        return backbone

    def predict_with_cfg(self, latents: Tensor, levels: NoiseLevels) -> Tensor:
        """Return `predict` under classifier-free guidance, for latents (B, F, C, h, w)."""
        self.placement.prepare_denoiser()
        windows = latents.transpose(1, 2)
        outputs = [
            self.predict(windows, levels.timestep, embeds.expand(len(latents), -1, -1)).float()
            for embeds in self.prompt_embeds
        ]
        negative, positive = (outputs[i].transpose(1, 2) for i in (0, -1))
        return negative.lerp(positive, self.get_guidance_scale(levels))

    def get_latent_shape(self, size: tuple[int, int]) -> tuple[int, int, int]:
        width, height = (side // self.spatial_compression for side in size)
        return self.latent_channels, height, width

    def get_batch_size(self, values: int) -> int:
        self.placement.prepare_denoiser()
        return int(_get_free_bytes(self.device) / (BYTES_PER_LATENT_VALUE * values))


def choose_weight_dtype(device: torch.device, preferred: torch.dtype) -> torch.dtype:
    """Return float32 for a CPU, float16 for a device without bfloat16, or else `preferred`."""
    if device.type == "cpu":
        return torch.float32
    return preferred if choose_compute_dtype(device) == torch.bfloat16 else torch.float16


class Placement:
    """Decides which of a model's networks lie on the GPU.

    The VAE always does. The text encoder runs only twice, so it stays in RAM and is copied over a
    layer at a time, as is a denoiser that does not fit. One that fits makes way while the VAE runs,
    if the frames are too large for both.
    """

    def __init__(
        self,
        device: torch.device,
        vae: nn.Module,
        denoisers: Sequence[nn.Module],
        text_encoder: nn.Module,
        vae_bytes_per_pixel: float,
    ):
        from accelerate import cpu_offload

        self.device, self.vae_bytes_per_pixel = device, WORKSPACE_FACTOR * vae_bytes_per_pixel
        self.resident: list[nn.Module] = []
        self._is_away = False
        vae.to(device)
        if device.type != "cpu":
            cpu_offload(text_encoder, device)
        for denoiser in denoisers:
            if _has_room(denoiser, device):
                self.resident.append(denoiser.to(device))
            else:
                cpu_offload(denoiser, device)

    def prepare_vae(self, pixels: int) -> None:
        """Make room for the VAE to encode or decode frames of this area."""
        if (
            self.device.type == "cuda"
            and _get_free_bytes(self.device) < pixels * self.vae_bytes_per_pixel
        ):
            self._move(away=True)

    def prepare_denoiser(self) -> None:
        """Bring back any denoiser that made way."""
        self._move(away=False)

    def find_shortfall(self, pixels: int) -> float:
        """Return the bytes that a GPU lacks for frames of this area, with the denoiser away."""
        if self.device.type != "cuda":
            return 0
        movable = 0 if self._is_away else sum(map(_count_bytes, self.resident))
        return max(0, pixels * self.vae_bytes_per_pixel - _get_free_bytes(self.device) - movable)

    @torch.inference_mode(False)  # or the moved weights could be used in that mode only
    def _move(self, away: bool) -> None:
        if away != self._is_away:
            for denoiser in self.resident:
                denoiser.to("cpu" if away else self.device)
            self._is_away = away


def _count_bytes(network: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in network.parameters())


def _has_room(network: nn.Module, device: torch.device) -> bool:
    return device.type != "cuda" or _count_bytes(network) + RESERVED_BYTES < _get_free_bytes(device)


def _get_free_bytes(device: torch.device) -> float:
    """Return the device's free memory, including what torch has cached but is not using."""
    if device.type != "cuda":
        return ASSUMED_FREE_BYTES
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return float(torch.cuda.mem_get_info(device)[0] + cached)
