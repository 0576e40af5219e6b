"""A small video diffusion model in pixel space, such as `sparks`, that a CPU can train.

Each frame has its own noise level. A Wiener filter, which is the exact denoiser of a Gaussian
video, gives a first estimate: it carries what is known of one frame to its neighbours more exactly
than a small network learns to. A two-level U-Net then predicts a residual. The noise schedule is
VideoCrafter2's, as in the CPAG paper.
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
from anytween.engines.diffusion import backbone
from anytween.engines.model_files import check_counts
from anytween.engines.normalization import ValueScale, frame_to_array
from anytween.errors import InputError, format_option
from anytween.frame import Frame
from anytween.limits import MAX_CHANNELS

WINDOW_FRAMES = 16  # frames in a training clip
PATCH_PIXELS = 4
SIDE_MULTIPLE_PIXELS = 2 * PATCH_PIXELS  # since the U-Net downsamples its patches once
SUGGESTED_SIDE_PIXELS = 64
MAX_FRAME_PIXELS = 256 * 256
MAX_BATCH_VALUES = 2**22  # in a batch of windows
FREQUENCY_BANDS = 12  # of spatial frequency, each with its own covariance in time
EMBEDDING_WIDTH = 64  # of a noise level
SIGMA_DATA = 0.2  # about the standard deviation of images with white at 1
MIN_VARIANCE = 1e-5  # of the Wiener filter's error


@dataclass(frozen=True)
class PixelArchitecture:
    """The shape of the U-Net."""

    channels: int = 3
    width: int = 64  # at a quarter of the frame's size; twice this at an eighth
    dilations: tuple[int, ...] = (1, 2, 4, 1)  # in time, of the blocks at an eighth

    def __post_init__(self) -> None:
        check_counts(1, MAX_CHANNELS, self.channels)
        check_counts(1, 512, self.width)
        check_counts(1, 32, len(self.dilations), *self.dilations)


@dataclass(frozen=True)
class PixelModelConfig:
    """The contents of a small diffusion model's config.json."""

    dimensions: PixelArchitecture
    scale: ValueScale  # 0 is the footage's mean, which even the most noise would leave a trace of
    size: tuple[int, int]
    dtype: str  # of the footage

    @classmethod
    def from_frames(cls, frames: Sequence[Frame]) -> Self:
        """Configure a new model for footage like `frames`. Raise InputError for a bad size."""
        size = width, height = frames[0].size
        if not _is_supported_size(width, height):
            shrink = min(1, SUGGESTED_SIDE_PIXELS / (width * height) ** 0.5)
            multiple = SIDE_MULTIPLE_PIXELS
            nearest = "x".join(str(max(2, round(n * shrink / multiple)) * multiple) for n in size)
            raise InputError(
                f"this engine learns small frames whose sides are multiples of {multiple},"
                f" not {width}x{height}; use {format_option('size', nearest)}"
            )
        span = ValueScale.from_frames(frames).span
        channels = len(span)
        pixels = np.concatenate([frame_to_array(f, channels).reshape(-1, channels) for f in frames])
        mean = pixels.mean(0, np.float64, where=np.isfinite(pixels))
        dtype = frames[0].format.dtype.name
        return cls(PixelArchitecture(channels), ValueScale(mean.tolist(), span), size, dtype)

    @classmethod
    def from_dict(cls, config: Mapping[str, Any]) -> Self:
        """Parse a config.json. A damaged one raises ValueError, KeyError or TypeError."""
        width, height = map(int, config["size"])
        arch, dtype = PixelArchitecture(**config["dimensions"]), np.dtype(config["dtype"])
        if not _is_supported_size(width, height) or dtype.kind not in "uif":
            raise ValueError("the network cannot make such frames")
        scale = ValueScale.from_dict(config["scale"], arch.channels)
        return cls(arch, scale, (width, height), dtype.name)

    def to_dict(self) -> dict[str, Any]:
        """Return what is written to config.json."""
        return {"engine": "diffusion", **asdict(self)}

    def adapt_to(self, frames: Sequence[Frame]) -> Self:
        """Return the configuration for fine-tuning on `frames`, whose type and units may differ."""
        own, scale = self.from_frames(frames), self.scale.adapt_to(frames)
        if scale is not self.scale:
            scale = replace(scale, low=np.resize(own.scale.low, len(scale.low)).tolist())
        return replace(self, scale=scale, dtype=own.dtype)


def _is_supported_size(width: int, height: int) -> bool:
    is_whole = width % SIDE_MULTIPLE_PIXELS == 0 and height % SIDE_MULTIPLE_PIXELS == 0
    return is_whole and width > 0 and 0 < width * height <= MAX_FRAME_PIXELS


class PixelBackbone:
    """A `PixelDenoiser` as a `Backbone`. It has no VAE: its latents are the normalised images."""

    def __init__(
        self, config: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device
    ):
        stored, self.device = PixelModelConfig.from_dict(config), device
        self.network = PixelDenoiser(stored.dimensions).to(device)
        self.network.load_state_dict(weights)
        scale = stored.scale
        self.config = backbone.BackboneConfig(
            stored.size,
            channels=stored.dimensions.channels,
            window=WINDOW_FRAMES,
            per_frame=True,
            dtype=stored.dtype,
            scale=scale,
        )
        self.low, self.span = torch.tensor([scale.low, scale.span])[..., None, None].to(device)

    def get_levels(self, positions: Tensor) -> backbone.NoiseLevels:
        """Space levels quadratically, as DDIM does for pixels: joins are smoothed at low noise."""
        return backbone.get_ddpm_levels(positions**2, backbone.VIDEOCRAFTER_RESCALE)

    def denoise(self, latents: Tensor, levels: backbone.NoiseLevels) -> Tensor:
        return self.network.forward(latents, levels)

    def get_latent_shape(self, size: tuple[int, int]) -> tuple[int, int, int]:
        return self.config.channels, size[1], size[0]

    def get_batch_size(self, values: int) -> int:
        return MAX_BATCH_VALUES // values

    def encode(self, images: Tensor) -> Tensor:
        return torch.div(images - self.low, self.span)

    def decode(self, latents: Iterable[Tensor]) -> Iterator[Tensor]:
        return (latent * self.span + self.low for latent in latents)


class PixelDenoiser(nn.Module):
    """A Wiener filter, and a U-Net on 4x4 patches that corrects its estimate."""

    def __init__(self, arch: PixelArchitecture):
        super().__init__()
        patch, width, embedding = arch.channels * PATCH_PIXELS**2, arch.width, EMBEDDING_WIDTH
        self.wiener = WienerFilter()
        self.code = nn.Sequential(  # embeds the noise level
            nn.Linear(32, embedding), nn.SiLU(), nn.Linear(embedding, embedding), nn.SiLU()
        )
        self.stem, self.first = nn.Linear(2 * patch, width), SpaceTimeBlock(width)
        self.down, self.up = nn.Linear(4 * width, 2 * width), nn.Linear(2 * width, 4 * width)
        self.middle = nn.ModuleList(SpaceTimeBlock(2 * width, step) for step in arch.dilations)
        self.last, self.head = SpaceTimeBlock(width), nn.Linear(width, patch)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, noisy: Tensor, levels: backbone.NoiseLevels) -> Tensor:
        """Predict the clean frames from `noisy` (B, F, C, H, W), at `levels` (B, F)."""
        estimate, variance = self.wiener(noisy, levels)
        return self.refine(estimate, variance, noisy, levels)

    def refine(
        self, estimate: Tensor, variance: Tensor, noisy: Tensor, levels: backbone.NoiseLevels
    ) -> Tensor:
        """Add the U-Net's residual to the Wiener filter's `estimate`.

        The residual is scaled by the estimate's expected error, so rounding errors shrink with it.
        """
        level, std = levels.unsqueeze(), (variance + MIN_VARIANCE).sqrt()[..., None, None, None]
        eps = 0.5 * (noisy - level.alpha * estimate) / (level.sigma + 0.01)
        inputs, side = torch.cat([estimate / SIGMA_DATA, eps], 2), PATCH_PIXELS
        patches = rearrange(inputs, "b f c (h p) (w q) -> b f h w (c p q)", p=side, q=side)
        log_noise = (level.sigma / level.alpha + 0.01).log()
        frequencies = torch.arange(1, 9, device=noisy.device) / 4
        angles = torch.cat([log_noise * frequencies, std.log() * frequencies], -1)
        with mixed_precision(noisy.device):
            embedding = self.code(torch.cat([angles.sin(), angles.cos()], -1))
            skip = self.first(self.stem(patches), embedding)
            x = self.down(rearrange(skip, "b f (h p) (w q) c -> b f h w (p q c)", p=2, q=2))
            for block in self.middle:
                x = block(x, embedding)
            x = skip + rearrange(self.up(x), "b f h w (p q c) -> b f (h p) (w q) c", p=2, q=2)
            x = self.head(self.last(x, embedding))
        residual: Tensor = rearrange(x, "b f h w (c p q) -> b f c (h p) (w q)", p=side, q=side)
        return estimate + std * residual


class SpaceTimeBlock(nn.Module):
    """A residual block on (B, F, H, W, C): adaptive layer norm, then a (2+1)D convolution.

    Its kernels are stored as the matrices of linear layers, which the Muon optimiser needs.
    """

    def __init__(self, width: int, dilation: int = 1):
        super().__init__()
        self.dilation = dilation
        self.modulation = nn.Linear(EMBEDDING_WIDTH, 2 * width)
        self.time, self.space = nn.Linear(3 * width, width), nn.Linear(9 * width, width)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        b, f, h, w, c = x.shape
        scale, shift = self.modulation(embedding).chunk(2, -1)
        y = torch.addcmul(shift, F.layer_norm(x, (c,)), 1 + scale)
        y = _convolve(y.view(b, f, h * w, c), self.time, 1, self.dilation)
        return x + _convolve(F.silu(y).view(b * f, h, w, c), self.space, 3, 1).view_as(x)


def _convolve(x: Tensor, kernel: nn.Linear, kernel_width: int, dilation: int) -> Tensor:
    """Convolve (N, H, W, C) with a kernel of 3 x `kernel_width`, dilated along H."""
    weight = kernel.weight.view(len(kernel.weight), 3, kernel_width, -1).permute(0, 3, 1, 2)
    padding = (dilation, kernel_width // 2)
    y = F.conv2d(x.permute(0, 3, 1, 2), weight, kernel.bias, 1, padding, (dilation, 1))
    return y.permute(0, 2, 3, 1).contiguous()


class WienerFilter(nn.Module):
    """The posterior mean of a Gaussian video, whose DCT coefficients are independent in space.

    Each band of spatial frequency has a learned covariance in time, K: a sum of three Matérn
    kernels, for what passes, what lasts and what flickers. The parameters are logarithms.
    """

    def __init__(self) -> None:
        super().__init__()
        falloff = torch.linspace(0, -9, FREQUENCY_BANDS)[:, None]
        self.variances = nn.Parameter(falloff + torch.tensor([1.0, 0, -6]))
        self.lengths = nn.Parameter(torch.tensor([6.0, 40, 0.1]).log().repeat(FREQUENCY_BANDS, 1))

    def forward(self, noisy: Tensor, levels: backbone.NoiseLevels) -> tuple[Tensor, Tensor]:
        """Return K A (A K A + S²)⁻¹ z for z (B, F, C, H, W), and its error's variance, (B, F).

        A and S are the diagonal matrices of the frames' alpha and sigma.
        """
        _, frames, _, height, width = noisy.shape
        prior = self._build_covariance(frames)
        alpha, sigma = levels.alpha[:, None, :, None], levels.sigma[:, None, :]
        observed = alpha * prior * alpha.mT + torch.diag_embed(sigma**2)  # (B, bands, F, F)
        gains = torch.linalg.solve_ex(observed, alpha * prior).result.mT  # `solve` waits for a GPU
        variance = prior.diagonal(dim1=1, dim2=2) - (gains * alpha.mT * prior).sum(-1)

        dct_y, dct_x = _build_dct(height, noisy.device), _build_dct(width, noisy.device)
        order, inverse, counts = _sort_into_bands(height, width, noisy.device)
        spectrum = _permute((dct_y @ noisy @ dct_x.T).flatten(3), order)
        bands = zip(gains.unbind(1), spectrum.split(counts, 3), strict=True)
        filtered = torch.cat([(gain @ band.flatten(2)).view_as(band) for gain, band in bands], 3)
        estimate = dct_y.T @ _permute(filtered, inverse).view_as(noisy) @ dct_x
        return estimate, (variance.new_tensor(counts) @ variance / len(order)).clamp(min=0)

    def _build_covariance(self, frames: int) -> Tensor:
        """Return K for every band, (bands, F, F), with a little added to its diagonal."""
        steps = torch.arange(frames, device=self.lengths.device)
        lag = (steps[:, None] - steps).abs() / self.lengths.exp()[..., None, None]
        prior = (self.variances.exp()[..., None, None] * (1 + lag) * (-lag).exp()).sum(1)
        return prior + torch.diag_embed(1e-4 * prior.diagonal(dim1=1, dim2=2) + 1e-7)


def _permute(x: Tensor, order: Tensor) -> Tensor:
    """Return `x[..., order]`. On a CPU, index_select is ten times as slow."""
    return x.gather(-1, order.expand_as(x))


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _build_dct(side: int, device: torch.device) -> Tensor:
    """Return the matrix of the orthonormal DCT-II."""
    steps = torch.arange(side, device=device)
    basis = torch.cos(math.pi / side * steps[:, None] * (steps + 0.5))
    return basis / basis.square().sum(1, keepdim=True).sqrt()


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _sort_into_bands(
    height: int, width: int, device: torch.device
) -> tuple[Tensor, Tensor, list[int]]:
    """Return the order that sorts DCT coefficients by band, its inverse, and each band's size."""
    freq_y, freq_x = (torch.arange(side) * (32 / side) for side in (height, width))
    band = (2.2 * torch.hypot(freq_y[:, None], freq_x).log1p() / math.log(2)).round().long()
    band = band.clamp(max=FREQUENCY_BANDS - 1).flatten()
    order = band.argsort(stable=True).to(device)
    return order, order.argsort(), band.bincount(minlength=FREQUENCY_BANDS).tolist()
