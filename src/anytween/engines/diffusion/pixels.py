"""The small denoiser as a backbone. Its latents are the pictures themselves, scaled."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from anytween.engines.diffusion.backbone import Traits
from anytween.engines.diffusion.levels import Levels, ddpm_levels
from anytween.engines.diffusion.network import FLOOR, WINDOW, Network
from anytween.engines.diffusion.settings import Settings

AT_ONCE = 2**22  # values in a batch of windows


class PixelBackbone:
    def __init__(
        self, config: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device
    ):
        settings, self.device = Settings.read(config), device
        self.network = Network(settings.dimensions).to(device)
        self.network.load_state_dict(weights)
        channels, scale = settings.dimensions.channels, settings.scale
        self.traits = Traits(
            settings.size, None, channels, WINDOW, per_frame=True, dtype=settings.dtype, scale=scale
        )
        self.low, self.span = (
            torch.tensor([scale.low, scale.span]).view(2, channels, 1, 1).to(device)
        )

    def levels(self, positions: Tensor) -> Levels:
        """Spaced quadratically, as DDIM's are for pixels: joins are smoothed at faint levels."""
        return ddpm_levels(positions**2, FLOOR)

    def denoise(self, noisy: Tensor, levels: Levels) -> Tensor:
        return self.network.forward(noisy, levels)

    def shape(self, size: tuple[int, int]) -> tuple[int, int, int]:
        return self.traits.channels, size[1], size[0]

    def batch(self, values: int) -> int:
        return AT_ONCE // values

    def encode(self, pictures: Tensor) -> Tensor:
        return torch.div(pictures - self.low, self.span)

    def decode(self, latents: Iterable[Tensor]) -> Iterator[Tensor]:
        return (latent * self.span + self.low for latent in latents)
