"""The exact denoiser of a Gaussian video: a first estimate, which the network only corrects.

It carries what is known of one frame to its neighbours more exactly than a small network learns to.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from anytween.engines.devices import mixed_precision
from anytween.engines.diffusion.backbone import BackboneConfig, NoiseLevels, ddpm_levels
from anytween.engines.model_files import check_counts
from anytween.engines.tensors import ValueScale, frame_to_array
from anytween.errors import InputError, format_option
from anytween.frame import Frame
from anytween.limits import MAX_CHANNELS

# The exact denoiser of a Gaussian video: a first estimate, which the network only corrects.
#
# It carries what is known of one frame to its neighbours more exactly than a small network learns to.

BANDS = 12  # of spatial frequency, each with its own covariance in time


class Wiener(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Logarithms, for a passing, a lasting and a flickering part of each band.
        fall = torch.linspace(0, -9, BANDS)[:, None]
        self.variances = nn.Parameter(fall + torch.tensor([1.0, 0, -6]))
        self.lengths = nn.Parameter(torch.tensor([6.0, 40, 0.1]).log().repeat(BANDS, 1))

    def forward(self, noisy: Tensor, levels: NoiseLevels) -> tuple[Tensor, Tensor]:
        """K A (A K A + B²)⁻¹ z for (B, F, C, H, W), and the variance that it leaves, (B, F)."""
        _, frames, _, height, width = noisy.shape
        prior = self._covariance(frames)
        a, b = levels.a[:, None, :, None], levels.b[:, None, :]
        observed = a * prior * a.mT + torch.diag_embed(b**2)  # (B, bands, F, F)
        gains = torch.linalg.solve_ex(observed, a * prior).result.mT  # `solve` waits for a GPU
        left = prior.diagonal(dim1=1, dim2=2) - (gains * a.mT * prior).sum(-1)  # (B, bands, F)

        down, across = _cosines(height, noisy.device), _cosines(width, noisy.device)
        order, back, counts = _bands(height, width, noisy.device)
        spectrum = _reordered((down @ noisy @ across.T).flatten(3), order)
        parts = zip(gains.unbind(1), spectrum.split(counts, 3), strict=True)
        kept = torch.cat([(gain @ part.flatten(2)).view_as(part) for gain, part in parts], 3)
        estimate = down.T @ _reordered(kept, back).view_as(noisy) @ across
        return estimate, (left.new_tensor(counts) @ left / len(order)).clamp(min=0)

    def _covariance(self, frames: int) -> Tensor:
        """(bands, F, F): a sum of Matérn kernels."""
        steps = torch.arange(frames, device=self.lengths.device)
        apart = (steps[:, None] - steps).abs() / self.lengths.exp()[..., None, None]
        prior = (self.variances.exp()[..., None, None] * (1 + apart) * (-apart).exp()).sum(1)
        return prior + torch.diag_embed(1e-4 * prior.diagonal(dim1=1, dim2=2) + 1e-7)


def _reordered(x: Tensor, order: Tensor) -> Tensor:
    """Along the last axis. On a CPU, index_select is ten times as slow."""
    return x.gather(-1, order.expand_as(x))


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _cosines(side: int, device: torch.device) -> Tensor:
    """The orthonormal DCT-II."""
    steps = torch.arange(side, device=device)
    waves = torch.cos(math.pi / side * steps[:, None] * (steps + 0.5))
    return waves / waves.square().sum(1, keepdim=True).sqrt()


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _bands(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor, list[int]]:
    """The frequencies in order of band, the inverse of that order, and each band's count."""
    down, across = (torch.arange(side) * (32 / side) for side in (height, width))
    band = (2.2 * torch.hypot(down[:, None], across).log1p() / math.log(2)).round().long()
    band = band.clamp(max=BANDS - 1).flatten()
    order = band.argsort(stable=True).to(device)
    return order, order.argsort(), band.bincount(minlength=BANDS).tolist()


# A small video denoiser in pixel space, with a noise level for each frame.

PATCH = 4
MULTIPLE = 2 * PATCH  # of a frame's sides
SPREAD = 0.2  # about the standard deviation of pictures with white at 1
LEAST = 1e-5  # variance of an estimate
CODE = 64  # numbers that describe a level
WINDOW = 16  # frames that it learns from at a time
FLOOR = 0.7  # of the dynamic rescale: the schedule is VideoCrafter2's, as in the paper


@dataclass(frozen=True)
class PixelArchitecture:
    channels: int = 3
    width: int = 64  # at a quarter of the frame's size; twice this at an eighth
    dilations: tuple[int, ...] = (1, 2, 4, 1)  # in time, of the blocks at an eighth

    def __post_init__(self) -> None:
        check_counts(1, MAX_CHANNELS, self.channels)
        check_counts(1, 512, self.width)
        check_counts(1, 32, len(self.dilations), *self.dilations)


class ResidualBlock(nn.Module):
    """Mixes along time, then across the picture. Kernels are kept as matrices, for Muon."""

    def __init__(self, width: int, dilation: int = 1):
        super().__init__()
        self.dilation = dilation
        self.modulation = nn.Linear(CODE, 2 * width)
        self.time, self.space = nn.Linear(3 * width, width), nn.Linear(9 * width, width)

    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        b, f, h, w, c = x.shape
        scale, shift = self.modulation(code).chunk(2, -1)
        y = torch.addcmul(shift, F.layer_norm(x, (c,)), 1 + scale)
        y = _convolve(y.view(b, f, h * w, c), self.time, 1, self.dilation)
        return x + _convolve(F.silu(y).view(b * f, h, w, c), self.space, 3, 1).view_as(x)


class PixelDenoiser(nn.Module):
    def __init__(self, dimensions: PixelArchitecture):
        super().__init__()
        values, width = dimensions.channels * PATCH**2, dimensions.width
        self.wiener = Wiener()
        self.code = nn.Sequential(nn.Linear(32, CODE), nn.SiLU(), nn.Linear(CODE, CODE), nn.SiLU())
        self.stem, self.first = nn.Linear(2 * values, width), ResidualBlock(width)
        self.down, self.up = nn.Linear(4 * width, 2 * width), nn.Linear(2 * width, 4 * width)
        self.middle = nn.ModuleList(ResidualBlock(2 * width, step) for step in dimensions.dilations)
        self.last, self.head = ResidualBlock(width), nn.Linear(width, values)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, noisy: Tensor, levels: NoiseLevels) -> Tensor:
        """Clean estimates of (B, F, C, H, W)."""
        first, variance = self.wiener(noisy, levels)
        return self.correct(first, variance, noisy, levels)

    def correct(
        self, first: Tensor, variance: Tensor, noisy: Tensor, levels: NoiseLevels
    ) -> Tensor:
        """By as much as the first estimate is in doubt, so rounding errors shrink with it."""
        level, doubt = levels.per_pixel(), (variance + LEAST).sqrt()[..., None, None, None]
        shown = torch.cat([first / SPREAD, 0.5 * (noisy - level.a * first) / (level.b + 0.01)], 2)
        patches = rearrange(shown, "b f c (h p) (w q) -> b f h w (c p q)", p=PATCH, q=PATCH)
        rates = torch.arange(1, 9, device=noisy.device) / 4
        angles = torch.cat([(level.b / level.a + 0.01).log() * rates, doubt.log() * rates], -1)
        with mixed_precision(noisy.device):
            code = self.code(torch.cat([angles.sin(), angles.cos()], -1))
            fine = self.first(self.stem(patches), code)
            x = self.down(rearrange(fine, "b f (h p) (w q) c -> b f h w (p q c)", p=2, q=2))
            for block in self.middle:
                x = block(x, code)
            x = fine + rearrange(self.up(x), "b f h w (p q c) -> b f (h p) (w q) c", p=2, q=2)
            x = self.head(self.last(x, code))
        change: Tensor = rearrange(x, "b f h w (c p q) -> b f c (h p) (w q)", p=PATCH, q=PATCH)
        return first + doubt * change


def _convolve(x: Tensor, kernel: nn.Linear, columns: int, dilation: int) -> Tensor:
    """(N, rows, columns, C) by a kernel three rows tall, with channels last throughout."""
    weight = kernel.weight.view(len(kernel.weight), 3, columns, -1).permute(0, 3, 1, 2)
    padding = (dilation, columns // 2)
    y = F.conv2d(x.permute(0, 3, 1, 2), weight, kernel.bias, 1, padding, (dilation, 1))
    return y.permute(0, 2, 3, 1).contiguous()


# All that the config.json of a small diffusion model holds.

USUAL = 64  # pixels on a side
LARGEST = 256 * 256  # pixels


@dataclass(frozen=True)
class PixelModelConfig:
    dimensions: PixelArchitecture
    scale: ValueScale  # 0 is the footage's mean, which even the most noise would leave a trace of
    size: tuple[int, int]
    dtype: str  # of the footage

    @classmethod
    def suiting(cls, frames: Sequence[Frame]) -> Self:
        """For a new model of footage like this."""
        size = width, height = frames[0].size
        if not _fits(width, height):
            shrink = min(1, USUAL / (width * height) ** 0.5)
            near = (max(2, round(side * shrink / MULTIPLE)) * MULTIPLE for side in size)
            nearest = "{}x{}".format(*near)
            raise InputError(
                f"this engine learns small frames whose sides are multiples of {MULTIPLE},"
                f" not {width}x{height}; use {format_option('size', nearest)}"
            )
        span = ValueScale.of(frames).span
        values = np.concatenate(
            [frame_to_array(f, len(span)).reshape(-1, len(span)) for f in frames]
        )
        mean = values.mean(0, np.float64, where=np.isfinite(values))
        dtype = frames[0].format.dtype.name
        return cls(PixelArchitecture(len(span)), ValueScale(mean.tolist(), span), size, dtype)

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        width, height = map(int, config["size"])
        dimensions, dtype = PixelArchitecture(**config["dimensions"]), np.dtype(config["dtype"])
        if not _fits(width, height) or dtype.kind not in "uif":
            raise ValueError("the network cannot make such frames")
        scale = ValueScale.read(config["scale"], dimensions.channels)
        return cls(dimensions, scale, (width, height), dtype.name)

    def config(self) -> dict[str, Any]:
        return {"engine": "diffusion", **asdict(self)}

    def following(self, frames: Sequence[Frame]) -> Self:
        """For more training, on footage of this size whose type and units may be others."""
        own, scale = self.suiting(frames), self.scale.covering(frames)
        if scale is not self.scale:
            scale = replace(scale, low=np.resize(own.scale.low, len(scale.low)).tolist())
        return replace(self, scale=scale, dtype=own.dtype)


def _fits(width: int, height: int) -> bool:
    return width > 0 and 0 < width * height <= LARGEST and not width % MULTIPLE + height % MULTIPLE


# The small denoiser as a backbone. Its latents are the pictures themselves, scaled.

AT_ONCE = 2**22  # values in a batch of windows


class PixelBackbone:
    def __init__(
        self, config: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device
    ):
        settings, self.device = PixelModelConfig.read(config), device
        self.network = PixelDenoiser(settings.dimensions).to(device)
        self.network.load_state_dict(weights)
        channels, scale = settings.dimensions.channels, settings.scale
        self.config = BackboneConfig(
            settings.size, None, channels, WINDOW, per_frame=True, dtype=settings.dtype, scale=scale
        )
        self.low, self.span = (
            torch.tensor([scale.low, scale.span]).view(2, channels, 1, 1).to(device)
        )

    def levels(self, positions: Tensor) -> NoiseLevels:
        """Spaced quadratically, as DDIM's are for pixels: joins are smoothed at faint levels."""
        return ddpm_levels(positions**2, FLOOR)

    def denoise(self, noisy: Tensor, levels: NoiseLevels) -> Tensor:
        return self.network.forward(noisy, levels)

    def shape(self, size: tuple[int, int]) -> tuple[int, int, int]:
        return self.config.channels, size[1], size[0]

    def batch(self, values: int) -> int:
        return AT_ONCE // values

    def encode(self, pictures: Tensor) -> Tensor:
        return torch.div(pictures - self.low, self.span)

    def decode(self, latents: Iterable[Tensor]) -> Iterator[Tensor]:
        return (latent * self.span + self.low for latent in latents)
