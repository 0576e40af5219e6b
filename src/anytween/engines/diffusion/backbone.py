"""The `Backbone` interface, the DDPM noise schedule and DDIM step, and VAE encoding and decoding.

A *backbone* takes noisy latents, each frame at a noise level of its own, and returns denoised
ones. Latents are (F, C, h, w) and images are (F, C, H, W), with white at 1.

A causal VAE compresses time: with a `temporal_compression` of 4, a clip's first latent holds one
image, and each later latent holds four. The functions at the end hide that from the samplers.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Protocol

import torch
from torch import Tensor

from anytween.engines.normalization import ValueScale
from anytween.errors import ModelError, format_option

RGB_SCALE = ValueScale(low=(0, 0, 0), span=(1, 1, 1))
VIDEOCRAFTER_RESCALE = 0.7  # the factor that VideoCrafter2's dynamic rescaling falls to


@dataclass(frozen=True)
class BackboneConfig:
    """The properties of a backbone. Sizes are width and height in pixels."""

    size: tuple[int, int]  # that it was trained at, and generates unless told another
    multiple: int | None = None  # it takes any sides that are multiples of this; None: only `size`
    channels: int = 3  # of an image
    window: int = 16  # latent frames that it sees at a time
    temporal_compression: int = 1  # images in each latent after a clip's first
    per_frame: bool = False  # trained with a noise level for each frame (diffusion forcing)
    eta: float = 1.0  # DDIM's: 0 is deterministic, like Euler, and 1 is ancestral
    rate: int = 16  # frames a second of what it generates
    dtype: str = "uint8"  # of what it generates
    text_conditioned: bool = False  # whether it takes a prompt
    scale: ValueScale = RGB_SCALE  # of the values that it learned from, in each of `channels`


class Backbone(Protocol):
    """A video diffusion model, with its prompt and classifier-free guidance already applied.

    It is called in inference mode, with float32 tensors that lie on `device`.
    """

    config: BackboneConfig
    device: torch.device

    def get_levels(self, positions: Tensor) -> "NoiseLevels":
        """Return the levels at positions on its schedule, from 0 (least noise, sigma > 0) to 1."""
        ...

    def denoise(self, latents: Tensor, levels: "NoiseLevels") -> Tensor:
        """Predict x from windows of latents (B, F, C, h, w), whose frames are at `levels` (B, F).

        F is at most `window`, except under the time-reversal samplers. A clean frame has timestep
        0, alpha 1 and sigma 0.
        """
        ...

    def get_latent_shape(self, size: tuple[int, int]) -> tuple[int, int, int]:
        """Return the (C, h, w) of a latent, for images of this width and height."""
        ...

    def get_batch_size(self, values: int) -> int:
        """Return how many windows of `values` numbers each fit in one `denoise`; perhaps 0."""
        ...

    def encode(self, images: Tensor) -> Tensor:
        """Encode a clip of 1 + n * temporal_compression images as 1 + n latents."""
        ...

    def decode(self, latents: Iterable[Tensor]) -> Iterator[Tensor]:
        """Decode a clip's latents (C, h, w) to images (C, H, W), holding few at a time."""
        ...


@dataclass(frozen=True)
class NoiseLevels:
    """Noise levels, at which a clean latent x becomes z = alpha * x + sigma * noise.

    The four tensors have one shape, and indexing applies to all of them.
    """

    timestep: Tensor  # what the network is told
    alpha: Tensor
    sigma: Tensor
    rescale: Tensor  # the factor within alpha that is dynamic rescaling; 1 in most schedules

    def map(self, function: Callable[[Tensor], Tensor]) -> "NoiseLevels":
        """Apply `function` to each of the tensors."""
        return NoiseLevels(*map(function, (self.timestep, self.alpha, self.sigma, self.rescale)))

    def __getitem__(self, index: Any) -> "NoiseLevels":
        return self.map(lambda field: field[index])

    def unsqueeze(self) -> "NoiseLevels":
        """Add three axes, so that the levels broadcast against latents (..., C, h, w)."""
        return self[..., None, None, None]

    def prepend_clean(self) -> "NoiseLevels":
        """Return a one-dimensional schedule with level 0, which has no noise, put first."""
        fields = ((self.timestep, 0), (self.alpha, 1), (self.sigma, 0), (self.rescale, 1))
        return NoiseLevels(*(torch.cat([field.new_full((1,), n), field]) for field, n in fields))


def get_ddpm_levels(positions: Tensor, min_rescale: float = 1.0) -> NoiseLevels:
    """Return the levels at `positions`, from 0 to 1, on Stable Diffusion's scaled-linear schedule.

    With dynamic rescaling, as in VideoCrafter2, x is also scaled down to `min_rescale` by t = 400.
    """
    betas = torch.linspace(0.00085**0.5, 0.012**0.5, 1000, dtype=torch.float64) ** 2
    timestep = (999 * positions.cpu().double()).round()
    alpha_bar = (1 - betas).cumprod(0)[timestep.long()]
    rescale = 1 - (1 - min_rescale) * (timestep / 399).clamp(max=1)
    levels = NoiseLevels(timestep, rescale * alpha_bar.sqrt(), (1 - alpha_bar).sqrt(), rescale)
    return levels.map(lambda field: field.float().to(positions.device))


def add_noise(clean: Tensor, level: NoiseLevels, noise: Tensor) -> Tensor:
    """Return alpha * clean + sigma * noise, for latents (..., C, h, w) and levels (...)."""
    level = level.unsqueeze()
    return level.alpha * clean + level.sigma * noise


def ddim_step(
    latents: Tensor,
    denoised: Tensor,
    target: Tensor,
    level: NoiseLevels,
    next_level: NoiseLevels,
    noise: Tensor,
    eta: float,
) -> Tensor:
    """Take one DDIM step from `level` down to `next_level` (Eq. 4).

    The step heads for `target`, which is `denoised` or a guided edit of it. The predicted noise
    always comes from the unedited `denoised`. `eta` sets how much of it fresh `noise` replaces.
    """
    old, new = level.unsqueeze(), next_level.unsqueeze()
    eps = (latents - old.alpha * denoised) / old.sigma
    ratio = (old.alpha / old.rescale * new.sigma) / (new.alpha / new.rescale * old.sigma)
    fresh = (eta**2 * (1 - ratio**2)).clamp(0, 1)  # the share of the variance
    return new.alpha * target + new.sigma * ((1 - fresh).sqrt() * eps + fresh.sqrt() * noise)


def renoise(latents: Tensor, level: NoiseLevels, next_level: NoiseLevels, noise: Tensor) -> Tensor:
    """Run the forward process from `level` up to the noisier `next_level`."""
    old, new = level.unsqueeze(), next_level.unsqueeze()
    gain = new.alpha / old.alpha
    return gain * latents + (new.sigma**2 - (gain * old.sigma) ** 2).clamp(min=0).sqrt() * noise


def encode_before(backbone: Backbone, images: Tensor) -> Tensor:
    """Encode the context before a gap, without any first images that make no whole latent."""
    return backbone.encode(images[(len(images) - 1) % backbone.config.temporal_compression :])


def encode_after(backbone: Backbone, images: Tensor) -> Tensor:
    """Encode the context after a gap, as latents from the middle of a clip.

    A causal VAE's first latent is unlike the rest, so a copy of the first image takes that place
    and is dropped. If there are too few images for one latent, the last is repeated.
    """
    compression, last = backbone.config.temporal_compression, len(images) - 1
    if compression == 1:
        return backbone.encode(images)
    count = max(1, len(images) // compression) * compression
    return backbone.encode(images[[0, *(min(i, last) for i in range(count))]])[1:]


def count_latents(backbone: Backbone, length: int, before: Tensor) -> int:
    """Return how many latents a gap of `length` images needs, after the latents `before`.

    With none before, a causal VAE needs one more to open the clip.
    """
    compression = backbone.config.temporal_compression
    return length // compression + (1 if compression > 1 and not len(before) else 0)


def decode_gap(backbone: Backbone, before: Tensor, latents: Iterable[Tensor]) -> Iterator[Tensor]:
    """Decode a gap's latents to images. A causal VAE first runs through the latents `before`."""
    compression = backbone.config.temporal_compression
    if compression == 1:
        return backbone.decode(latents)
    skipped = 1 + max(0, len(before) - 1) * compression
    return islice(backbone.decode(chain(before, latents)), skipped, None)


def estimate_colour_correction(backbone: Backbone, image: Tensor) -> Tensor:
    """Return the gain and offset, (2, C, 1, 1), that undo the VAE's shift of an image's colours."""
    still = image.expand(1 + backbone.config.temporal_compression, *image.shape)
    *_, decoded = backbone.decode(backbone.encode(still))
    std, mean = torch.std_mean(image, (1, 2), correction=0, keepdim=True)
    decoded_std, decoded_mean = torch.std_mean(decoded, (1, 2), correction=0, keepdim=True)
    gain = ((std + 0.01) / (decoded_std + 0.01)).clamp(0.8, 1.25)
    return torch.stack([gain, mean - gain * decoded_mean])


def check_finite(image: Tensor) -> Tensor:
    """Return a generated image unchanged, or raise ModelError if it holds NaN or infinity."""
    if not image.isfinite().all():
        seed = format_option("seed")
        raise ModelError(f"the model made values that are not finite; try another {seed}")
    return image
