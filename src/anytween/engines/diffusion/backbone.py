"""What the samplers need from a video diffusion model: noisy frames in, clean estimates out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from anytween.engines.diffusion.levels import Levels
from anytween.engines.tensors import Scale

PICTURES = Scale((0, 0, 0), (1, 1, 1))


@dataclass(frozen=True)
class Traits:
    """What a backbone is like. Sizes are width and height in pixels."""

    size: tuple[int, int]  # that it was trained at, and generates unless told another
    multiple: int | None = None  # it takes any sides that are multiples of this; None: only `size`
    channels: int = 3  # of a picture
    window: int = 16  # latents that it is shown at a time
    stride: int = 1  # pictures in each latent after a clip's first, which holds one
    per_frame: bool = False  # whether it was trained with a noise level for each frame
    eta: float = 1.0  # how much of its noise a step renews: 0 is DDIM or Euler, 1 is ancestral
    rate: int = 16  # frames a second of what it generates
    dtype: str = "uint8"  # of what it generates
    reads: bool = False  # whether it takes a prompt
    scale: Scale = PICTURES  # of the values that it learned from, in each of `channels`


class Backbone(Protocol):
    """Its prompt and guidance are bound. Latents are float32 and pictures have white at 1.

    It is called in inference mode, and what it is given lies on `device`.
    """

    traits: Traits
    device: torch.device

    def levels(self, positions: Tensor) -> Levels:
        """The levels at positions along its schedule, from 0 (faint, yet b > 0) to 1 (the most)."""
        ...

    def denoise(self, noisy: Tensor, levels: Levels) -> Tensor:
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
