"""The whole model: an autoencoder of frames, and a predictor of their features."""

import torch
from torch import Tensor, nn

from anytween.engines.npvp.autoencoder import Autoencoder
from anytween.engines.npvp.dimensions import Dimensions
from anytween.engines.npvp.predictor import Predictor

AT_ONCE = 128  # targets, whose attention to each other grows with the square of their number


class Network(nn.Module):
    def __init__(self, dimensions: Dimensions):
        super().__init__()
        self.dimensions = dimensions
        self.autoencoder, self.predictor = Autoencoder(dimensions), Predictor(dimensions)

    def forward(self, frames: Tensor, times: Tensor, at: Tensor, noise: Tensor) -> Tensor:
        """(B, T, H, W, C) at `times` to the frames at `at`. `noise` draws the event variable."""
        grids = self.autoencoder.encode(frames)  # (B, T, grid, grid, D)
        memory = self.predictor.remember(grids, times)
        event = self.predictor.prior(memory.values).sample(noise)
        parts = (self.predictor.predict(grids, times, memory, event, t) for t in at.split(AT_ONCE))
        return torch.cat([self.autoencoder.decode(part) for part in parts], 1)

    def noise(self, clips: int, generator: torch.Generator | None = None) -> Tensor:
        d = self.dimensions
        cells = 1 if self.predictor.prior.shared else d.grid
        return torch.randn(clips, 1, cells, cells, d.width, generator=generator)
