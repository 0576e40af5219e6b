"""The `Backbone` interface, the DDPM noise schedule and the DDIM step.

A *backbone* takes noisy latents, each frame at a noise level of its own, and returns denoised
ones. Latents are (F, C, h, w) and images are (F, C, H, W), with white at 1. They are torch's
tensors for a network, and NumPy's arrays for `footage`, so importing this needs no torch.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from anytween.engines.arrays import Array, get_namespace, make_like
from anytween.engines.normalization import ValueScale

if TYPE_CHECKING:
    import torch

RGB_SCALE = ValueScale(low=(0, 0, 0), span=(1, 1, 1))
VIDEOCRAFTER_RESCALE = 0.7  # the factor that VideoCrafter2's dynamic rescaling falls to


@dataclass(frozen=True)
class BackboneConfig:
    """The properties of a backbone. Sizes are width and height in pixels."""

    size: tuple[int, int]  # that it was trained at, and generates unless told another
    multiple: int | None = None  # it takes any sides that are multiples of this; None: only `size`
    channels: int = 3  # of an image
    window: int = 16  # latent frames that it sees at a time
    queue_levels: int | None = None  # of FIFO's queue beside one context, if not the paper's 64
    temporal_compression: int = 1  # images in each latent after a clip's first
    per_frame: bool = False  # trained with a noise level for each frame (diffusion forcing)
    prefix_latents: int = 0  # if set, it learned only this many clean latents and then one level
    primed_position: float = 1.0  # the highest on its schedule at which a trace of x is left
    eta: float = 1.0  # DDIM's: 0 is deterministic, like Euler, and 1 is ancestral
    rate: int = 16  # frames a second of what it generates
    dtype: str = "uint8"  # of what it generates
    text_conditioned: bool = False  # whether it takes a prompt
    scale: ValueScale = RGB_SCALE  # of the values that it learned from, in each of `channels`


class LatentModel(Protocol):
    """The part of a backbone that the samplers use."""

    config: BackboneConfig

    def get_levels(self, positions: Array) -> "NoiseLevels":
        """Return the levels at positions on its schedule, from 0 (least noise, sigma > 0) to 1."""
        ...

    def denoise(self, latents: Array, levels: "NoiseLevels") -> Array:
        """Predict x from windows of latents (B, F, C, h, w), whose frames are at `levels` (B, F).

        F is at most `window`, except under the time-reversal samplers. A clean frame has timestep
        0, alpha 1 and sigma 0.
        """
        ...

    def get_batch_size(self, values: int) -> int:
        """Return how many windows of `values` numbers each fit in one `denoise`; perhaps 0."""
        ...


class Backbone(LatentModel, Protocol):
    """A video diffusion network and its VAE, with any prompt and guidance already applied.

    It is called in inference mode, with float32 tensors that lie on `device`.
    """

    device: "torch.device"

    def get_latent_shape(self, size: tuple[int, int]) -> tuple[int, int, int]:
        """Return the (C, h, w) of a latent, for images of this width and height."""
        ...

    def encode(self, images: "torch.Tensor") -> "torch.Tensor":
        """Encode a clip of 1 + n * temporal_compression images as 1 + n latents."""
        ...

    def decode(self, latents: Iterable["torch.Tensor"]) -> Iterator["torch.Tensor"]:
        """Decode a clip's latents (C, h, w) to images (C, H, W), holding few at a time."""
        ...


@dataclass(frozen=True)
class NoiseLevels:
    """Noise levels, at which a clean latent x becomes z = alpha * x + sigma * noise.

    The four arrays have one shape, and indexing applies to all of them.
    """

    timestep: Array  # what the network is told
    alpha: Array
    sigma: Array
    rescale: Array  # the factor within alpha that is dynamic rescaling; 1 in most schedules

    def map(self, function: Callable[[Array], Array]) -> "NoiseLevels":
        """Apply `function` to each of the arrays."""
        return NoiseLevels(*map(function, (self.timestep, self.alpha, self.sigma, self.rescale)))

    def __getitem__(self, index: Any) -> "NoiseLevels":
        return self.map(lambda field: field[index])

    def unsqueeze(self) -> "NoiseLevels":
        """Add three axes, so that the levels broadcast against latents (..., C, h, w)."""
        return self[..., None, None, None]

    def prepend_clean(self) -> "NoiseLevels":
        """Return a one-dimensional schedule with level 0, which has no noise, put first."""
        fields = ((self.timestep, 0), (self.alpha, 1), (self.sigma, 0), (self.rescale, 1))
        concat = get_namespace(self.alpha).concat
        return NoiseLevels(*(concat([make_like([n], field), field]) for field, n in fields))


def get_ddpm_levels(positions: Array, min_rescale: float = 1.0) -> NoiseLevels:
    """Return the levels at `positions`, from 0 to 1, on Stable Diffusion's scaled-linear schedule.

    With dynamic rescaling, as in VideoCrafter2, x is also scaled down to `min_rescale` by t = 400.
    """
    import torch

    betas = torch.linspace(0.00085**0.5, 0.012**0.5, 1000, dtype=torch.float64) ** 2
    timestep = (999 * positions.cpu().double()).round()
    alpha_bar = (1 - betas).cumprod(0)[timestep.long()]
    rescale = 1 - (1 - min_rescale) * (timestep / 399).clamp(max=1)
    levels = NoiseLevels(timestep, rescale * alpha_bar.sqrt(), (1 - alpha_bar).sqrt(), rescale)
    return levels.map(lambda field: field.float().to(positions.device))


def add_noise(clean: Array, level: NoiseLevels, noise: Array) -> Array:
    """Return alpha * clean + sigma * noise, for latents (..., C, h, w) and levels (...)."""
    level = level.unsqueeze()
    return level.alpha * clean + level.sigma * noise


def ddim_step(
    latents: Array,
    denoised: Array,
    target: Array,
    level: NoiseLevels,
    next_level: NoiseLevels,
    noise: Array,
    eta: float,
) -> Array:
    """Take one DDIM step from `level` down to `next_level` (Eq. 4).

    The step heads for `target`, which is `denoised` or a guided edit of it. The predicted noise
    always comes from the unedited `denoised`. `eta` sets how much of it fresh `noise` replaces.
    """
    old, new = level.unsqueeze(), next_level.unsqueeze()
    eps = (latents - old.alpha * denoised) / old.sigma
    ratio = (old.alpha / old.rescale * new.sigma) / (new.alpha / new.rescale * old.sigma)
    fresh = (eta**2 * (1 - ratio**2)).clip(0, 1)  # the share of the variance
    return new.alpha * target + new.sigma * ((1 - fresh) ** 0.5 * eps + fresh**0.5 * noise)


def renoise(latents: Array, level: NoiseLevels, next_level: NoiseLevels, noise: Array) -> Array:
    """Run the forward process from `level` up to the noisier `next_level`."""
    old, new = level.unsqueeze(), next_level.unsqueeze()
    gain = new.alpha / old.alpha
    return gain * latents + (new.sigma**2 - (gain * old.sigma) ** 2).clip(min=0) ** 0.5 * noise
