"""What latent text-to-video models share: a prompt, and classifier-free guidance."""

from abc import abstractmethod
from copy import copy
from typing import Self

import torch
from torch import Tensor

from anytween.engines.diffusion.backbone import Backbone
from anytween.engines.diffusion.levels import Levels
from anytween.engines.diffusion.pretrained.placement import batch_size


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

    def guided(self, noisy: Tensor, levels: Levels) -> Tensor:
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
