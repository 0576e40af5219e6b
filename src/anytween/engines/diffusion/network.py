"""A small video denoiser in pixel space, with a noise level for each frame."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from anytween.engines.diffusion.levels import Levels
from anytween.engines.diffusion.wiener import Wiener
from anytween.engines.folder import check_counts
from anytween.engines.precision import mixed_precision
from anytween.limits import MOST_CHANNELS

PATCH = 4
MULTIPLE = 2 * PATCH  # of a frame's sides
SPREAD = 0.2  # about the standard deviation of pictures with white at 1
LEAST = 1e-5  # variance of an estimate
CODE = 64  # numbers that describe a level
WINDOW = 16  # frames that it learns from at a time
FLOOR = 0.7  # of the dynamic rescale: the schedule is VideoCrafter2's, as in the paper


@dataclass(frozen=True)
class Dimensions:
    channels: int = 3
    width: int = 64  # at a quarter of the frame's size; twice this at an eighth
    dilations: tuple[int, ...] = (1, 2, 4, 1)  # in time, of the blocks at an eighth

    def __post_init__(self) -> None:
        check_counts(1, MOST_CHANNELS, self.channels)
        check_counts(1, 512, self.width)
        check_counts(1, 32, len(self.dilations), *self.dilations)


class Block(nn.Module):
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


class Network(nn.Module):
    def __init__(self, dimensions: Dimensions):
        super().__init__()
        values, width = dimensions.channels * PATCH**2, dimensions.width
        self.wiener = Wiener()
        self.code = nn.Sequential(nn.Linear(32, CODE), nn.SiLU(), nn.Linear(CODE, CODE), nn.SiLU())
        self.stem, self.first = nn.Linear(2 * values, width), Block(width)
        self.down, self.up = nn.Linear(4 * width, 2 * width), nn.Linear(2 * width, 4 * width)
        self.middle = nn.ModuleList(Block(2 * width, step) for step in dimensions.dilations)
        self.last, self.head = Block(width), nn.Linear(width, values)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, noisy: Tensor, levels: Levels) -> Tensor:
        """Clean estimates of (B, F, C, H, W)."""
        first, variance = self.wiener(noisy, levels)
        return self.correct(first, variance, noisy, levels)

    def correct(self, first: Tensor, variance: Tensor, noisy: Tensor, levels: Levels) -> Tensor:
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
