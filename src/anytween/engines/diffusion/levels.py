"""Noise levels, and the one step between them that every sampler takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Levels:
    """A frame x at a level is z = a x + b ε. The fields have one shape, and are indexed as one."""

    timestep: Tensor  # what the network is told
    a: Tensor
    b: Tensor
    rescale: Tensor  # the factor of `a` that scales the frame itself; 1 in most schedules

    def map(self, change: Callable[[Tensor], Tensor]) -> "Levels":
        return Levels(*map(change, (self.timestep, self.a, self.b, self.rescale)))

    def __getitem__(self, index: Any) -> "Levels":
        return self.map(lambda field: field[index])

    def per_pixel(self) -> "Levels":
        """Shaped to multiply latents (..., C, h, w)."""
        return self[..., None, None, None]

    def from_finished(self) -> "Levels":
        """With level 0, that of a finished frame, put first."""
        timestep, a, b, rescale = self.timestep, self.a, self.b, self.rescale
        firsts = ((timestep, 0), (a, 1), (b, 0), (rescale, 1))
        return Levels(*(torch.cat([field.new_full((1,), n), field]) for field, n in firsts))


def ddpm_levels(positions: Tensor, floor: float = 1.0) -> Levels:
    """Stable Diffusion's schedule. VideoCrafter2 also scales frames down to `floor` by t = 400."""
    betas = torch.linspace(0.00085**0.5, 0.012**0.5, 1000, dtype=torch.float64) ** 2
    timestep = (999 * positions.cpu().double()).round()
    kept = (1 - betas).cumprod(0)[timestep.long()]
    rescale = 1 - (1 - floor) * (timestep / 399).clamp(max=1)
    levels = Levels(timestep, rescale * kept.sqrt(), (1 - kept).sqrt(), rescale)
    return levels.map(lambda field: field.float().to(positions.device))


def noised(clean: Tensor, level: Levels, noise: Tensor) -> Tensor:
    level = level.per_pixel()
    return level.a * clean + level.b * noise


def step(
    noisy: Tensor, clean: Tensor, goal: Tensor, now: Levels, then: Levels, noise: Tensor, eta: float
) -> Tensor:
    """DDIM, one level down towards `goal`: the model's estimate `clean`, edited or not."""
    now, then = now.per_pixel(), then.per_pixel()
    held = (noisy - now.a * clean) / now.b  # ε, always from the unedited estimate
    ratio = (now.a / now.rescale * then.b) / (then.a / then.rescale * now.b)
    renewed = (eta**2 * (1 - ratio**2)).clamp(0, 1)
    return then.a * goal + then.b * ((1 - renewed).sqrt() * held + renewed.sqrt() * noise)


def renoised(noisy: Tensor, now: Levels, then: Levels, noise: Tensor) -> Tensor:
    """Back up to a noisier level."""
    now, then = now.per_pixel(), then.per_pixel()
    gain = then.a / now.a
    return gain * noisy + (then.b**2 - (gain * now.b) ** 2).clamp(min=0).sqrt() * noise
