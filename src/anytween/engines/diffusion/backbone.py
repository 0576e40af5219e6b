"""Noise levels, and the one step between them that every sampler takes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Protocol

import torch
from torch import Tensor

from anytween.engines.tensors import ValueScale
from anytween.errors import ModelError, format_option

# Noise levels, and the one step between them that every sampler takes.


@dataclass(frozen=True)
class NoiseLevels:
    """A frame x at a level is z = a x + b ε. The fields have one shape, and are indexed as one."""

    timestep: Tensor  # what the network is told
    a: Tensor
    b: Tensor
    rescale: Tensor  # the factor of `a` that scales the frame itself; 1 in most schedules

    def map(self, change: Callable[[Tensor], Tensor]) -> "NoiseLevels":
        return NoiseLevels(*map(change, (self.timestep, self.a, self.b, self.rescale)))

    def __getitem__(self, index: Any) -> "NoiseLevels":
        return self.map(lambda field: field[index])

    def per_pixel(self) -> "NoiseLevels":
        """Shaped to multiply latents (..., C, h, w)."""
        return self[..., None, None, None]

    def from_finished(self) -> "NoiseLevels":
        """With level 0, that of a finished frame, put first."""
        timestep, a, b, rescale = self.timestep, self.a, self.b, self.rescale
        firsts = ((timestep, 0), (a, 1), (b, 0), (rescale, 1))
        return NoiseLevels(*(torch.cat([field.new_full((1,), n), field]) for field, n in firsts))


def ddpm_levels(positions: Tensor, floor: float = 1.0) -> NoiseLevels:
    """Stable Diffusion's schedule. VideoCrafter2 also scales frames down to `floor` by t = 400."""
    betas = torch.linspace(0.00085**0.5, 0.012**0.5, 1000, dtype=torch.float64) ** 2
    timestep = (999 * positions.cpu().double()).round()
    kept = (1 - betas).cumprod(0)[timestep.long()]
    rescale = 1 - (1 - floor) * (timestep / 399).clamp(max=1)
    levels = NoiseLevels(timestep, rescale * kept.sqrt(), (1 - kept).sqrt(), rescale)
    return levels.map(lambda field: field.float().to(positions.device))


def add_noise(clean: Tensor, level: NoiseLevels, noise: Tensor) -> Tensor:
    level = level.per_pixel()
    return level.a * clean + level.b * noise


def step(
    noisy: Tensor,
    clean: Tensor,
    goal: Tensor,
    now: NoiseLevels,
    then: NoiseLevels,
    noise: Tensor,
    eta: float,
) -> Tensor:
    """DDIM, one level down towards `goal`: the model's estimate `clean`, edited or not."""
    now, then = now.per_pixel(), then.per_pixel()
    held = (noisy - now.a * clean) / now.b  # ε, always from the unedited estimate
    ratio = (now.a / now.rescale * then.b) / (then.a / then.rescale * now.b)
    renewed = (eta**2 * (1 - ratio**2)).clamp(0, 1)
    return then.a * goal + then.b * ((1 - renewed).sqrt() * held + renewed.sqrt() * noise)


def renoised(noisy: Tensor, now: NoiseLevels, then: NoiseLevels, noise: Tensor) -> Tensor:
    """Back up to a noisier level."""
    now, then = now.per_pixel(), then.per_pixel()
    gain = then.a / now.a
    return gain * noisy + (then.b**2 - (gain * now.b) ** 2).clamp(min=0).sqrt() * noise


# What the samplers need from a video diffusion model: noisy frames in, clean estimates out.

PICTURES = ValueScale((0, 0, 0), (1, 1, 1))


@dataclass(frozen=True)
class BackboneConfig:
    """What a backbone is like. Sizes are width and height in pixels."""

    size: tuple[int, int]  # that it was trained at, and generates unless told another
    multiple: int | None = None  # it takes any sides that are multiples of this; None: only `size`
    channels: int = 3  # of a picture
    window: int = 16  # latents that it is shown at a time
    temporal_compression: int = 1  # pictures in each latent after a clip's first, which holds one
    per_frame: bool = False  # whether it was trained with a noise level for each frame
    eta: float = 1.0  # how much of its noise a step renews: 0 is DDIM or Euler, 1 is ancestral
    rate: int = 16  # frames a second of what it generates
    dtype: str = "uint8"  # of what it generates
    text_conditioned: bool = False  # whether it takes a prompt
    scale: ValueScale = PICTURES  # of the values that it learned from, in each of `channels`


class Backbone(Protocol):
    """Its prompt and guidance are bound. Latents are float32 and pictures have white at 1.

    It is called in inference mode, and what it is given lies on `device`.
    """

    config: BackboneConfig
    device: torch.device

    def levels(self, positions: Tensor) -> NoiseLevels:
        """The levels at positions along its schedule, from 0 (faint, yet b > 0) to 1 (the most)."""
        ...

    def denoise(self, noisy: Tensor, levels: NoiseLevels) -> Tensor:
        """Clean estimates of windows (B, F, C, h, w), whose frames are at `levels` (B, F).

        F is `window` at most, except under the flipping samplers. A finished frame has timestep 0,
        a = 1 and b = 0.
        """
        ...

    def shape(self, size: tuple[int, int]) -> tuple[int, int, int]:
        """The (C, h, w) of a latent for pictures of that size."""
        ...

    def batch(self, values: int) -> int:
        """How many windows of that many values there is room for in `denoise`; perhaps none."""
        ...

    def encode(self, pictures: Tensor) -> Tensor:
        """A clip of 1 + n * stride pictures (F, C, H, W), as 1 + n latents."""
        ...

    def decode(self, latents: Iterable[Tensor]) -> Iterator[Tensor]:
        """A clip's 1 + n latents (C, h, w), as 1 + n * stride pictures, holding few at a time."""
        ...


# Pictures to latents and back, across a causal VAE's blocks and without its cast of colour.


def encode_before(backbone: Backbone, pictures: Tensor) -> Tensor:
    """As many of the latest pictures as make whole latents."""
    return backbone.encode(pictures[(len(pictures) - 1) % backbone.config.temporal_compression :])


def encode_after(backbone: Backbone, pictures: Tensor) -> Tensor:
    """A clip's first latent is unlike the rest, so a lead-in takes that place and is dropped.

    Too few pictures for one latent are held at the last.
    """
    stride, last = backbone.config.temporal_compression, len(pictures) - 1
    if stride == 1:
        return backbone.encode(pictures)
    count = max(1, len(pictures) // stride) * stride
    return backbone.encode(pictures[[0, *(min(i, last) for i in range(count))]])[1:]


def latents_for(backbone: Backbone, length: int, before: Tensor) -> int:
    """That hold `length` pictures. With none before, a causal VAE's first is one more."""
    stride = backbone.config.temporal_compression
    return length // stride + (stride > 1 and not len(before))


def decode(backbone: Backbone, before: Tensor, latents: Iterable[Tensor]) -> Iterator[Tensor]:
    """The gap's pictures. A causal VAE runs through the context first."""
    stride = backbone.config.temporal_compression
    if stride == 1:
        return backbone.decode(latents)
    known = 1 + max(0, len(before) - 1) * stride
    return islice(backbone.decode(chain(before, latents)), known, None)


def correction(backbone: Backbone, picture: Tensor) -> Tensor:
    """The gain and offset, (2, C, 1, 1), that undo what the VAE does to this picture's colours."""
    still = picture.expand(1 + backbone.config.temporal_compression, *picture.shape)
    *_, echo = backbone.decode(backbone.encode(still))
    (spread, mean), (own_spread, own_mean) = (
        torch.std_mean(x, (1, 2), correction=0, keepdim=True) for x in (picture, echo)
    )
    gain = ((spread + 0.01) / (own_spread + 0.01)).clamp(0.8, 1.25)
    return torch.stack([gain, mean - gain * own_mean])


def finite(picture: Tensor) -> Tensor:
    if not picture.isfinite().all():
        raise ModelError(
            f"the model made values that are not finite; try another {format_option('seed')}"
        )
    return picture
