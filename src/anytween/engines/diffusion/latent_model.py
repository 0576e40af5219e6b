"""Fitting large networks on a device: half precision, CPU offload and batch size."""

from abc import abstractmethod
from copy import copy
from typing import Self

import torch
from torch import Tensor, nn

from anytween.engines.devices import compute_dtype
from anytween.engines.diffusion.backbone import Backbone, NoiseLevels

# Fitting large networks on a device: half precision, CPU offload and batch size.

WORKING = 16_000  # bytes that a pass may take for each value of its latents
RESERVE = 8e9  # bytes to leave free for passes and decoding
UNKNOWN = 2e9  # bytes taken to be free where the device does not say


def weight_type(device: torch.device, half: torch.dtype) -> torch.dtype:
    """The `half` that a network prefers, unless only float16 is native."""
    if device.type == "cpu":
        return torch.float32
    return half if compute_dtype(device) == torch.bfloat16 else torch.float16


def place(device: torch.device, vae: nn.Module, *others: nn.Module) -> None:
    """Those of `others` that do not fit, in order, stay in RAM and cross a layer at a time."""
    from accelerate import cpu_offload

    vae.to(device)
    for network in others:
        if fits(network, device):
            network.to(device)
        else:
            cpu_offload(network, device)


def fits(network: nn.Module, device: torch.device) -> bool:
    weights = sum(tensor.nbytes for tensor in network.parameters())
    return device.type != "cuda" or weights + RESERVE < _free(device)


def batch_size(values: int, device: torch.device) -> int:
    return int(_free(device) / (WORKING * values))


def _free(device: torch.device) -> float:
    if device.type != "cuda":
        return UNKNOWN
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return float(torch.cuda.mem_get_info(device)[0] + cached)


# What latent text-to-video models share: a prompt, and classifier-free guidance.


class Guided(Backbone):
    guidance: float
    latent: tuple[int, int]  # its channels, and the pixels along each side of one of its cells
    texts: list[Tensor]  # the embeddings of no prompt and, if there is one, of the prompt

    @abstractmethod
    def embed(self, prompt: str) -> Tensor:
        """(1, tokens, width)."""

    @abstractmethod
    def predict(self, noisy: Tensor, timesteps: Tensor, text: Tensor) -> Tensor:
        """The network's own output for windows (B, C, F, h, w) at timesteps (B, F)."""

    @torch.inference_mode()
    def prompted(self, prompt: str) -> Self:
        """The same networks, with that prompt bound."""
        bound = copy(self)
        bound.texts = [self.embed(text) for text in dict.fromkeys(("", prompt))]
        return bound

    def guided(self, noisy: Tensor, levels: NoiseLevels) -> Tensor:
        windows = noisy.transpose(1, 2)
        outputs = [
            self.predict(windows, levels.timestep, text.expand(len(noisy), -1, -1)).float()
            for text in self.texts
        ]
        return outputs[0].lerp(outputs[-1], self.guidance).transpose(1, 2)

    def shape(self, size: tuple[int, int]) -> tuple[int, int, int]:
        channels, cell = self.latent
        return channels, size[1] // cell, size[0] // cell

    def batch(self, values: int) -> int:
        return batch_size(values, self.device)
