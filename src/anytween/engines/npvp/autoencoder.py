"""NPVP's frame autoencoder (section 4.1): Pix2Pix's, with SAGAN's self-attention in the encoder.

The paper takes these from Isola et al., "Image-to-image translation with conditional adversarial
networks" (2017), and Zhang et al., "Self-attention generative adversarial networks" (2019).
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anytween.engines.npvp.config import NpvpArchitecture


class Autoencoder(nn.Module):
    """Encodes each frame on its own as a small grid of features, and decodes it again."""

    def __init__(self, arch: NpvpArchitecture):
        super().__init__()
        self.arch = arch
        channels, kernel = arch.channels * arch.patch**2, 7 if arch.patch == 1 else 3
        widths = [arch.base << level for level in range(arch.downsamplings)]
        self.enter = ConvNorm(_make_reflect_conv(channels, arch.base, kernel))
        self.down = nn.ModuleList(
            ConvNorm(nn.Conv2d(w, 2 * w, 3, stride=2, padding=1, bias=False)) for w in widths
        )
        self.attend_down = nn.ModuleList(NonLocalBlock(w) for w in widths[1:])
        self.attend_deep = nn.ModuleList(NonLocalBlock(arch.width) for _ in range(arch.residuals))
        self.deep = nn.ModuleList(ResnetBlock(arch.width) for _ in range(arch.residuals))
        self.up = nn.ModuleList(
            ConvNorm(nn.ConvTranspose2d(2 * w, w, 3, 2, 1, 1, bias=False)) for w in widths[::-1]
        )
        self.leave = _make_reflect_conv(arch.base, channels, kernel, bias=True)

    def encode(self, frames: Tensor) -> Tensor:
        """Encode frames (B, T, H, W, C) as features (B, T, grid, grid, D)."""
        x: Tensor = F.pixel_unshuffle(frames.flatten(0, 1).movedim(3, 1), self.arch.patch)
        x = self.enter(x.contiguous(memory_format=torch.channels_last)).relu_()
        for attend, down in zip((nn.Identity(), *self.attend_down), self.down, strict=True):
            x = down(attend(x)).relu_()
        for attend, deep in zip(self.attend_deep, self.deep, strict=True):
            x = deep(attend(x))
        return torch.unflatten(x.relu().movedim(1, 3), 0, frames.shape[:2])

    def decode(self, features: Tensor) -> Tensor:
        """Decode features (B, T, grid, grid, D) to float32 frames (B, T, H, W, C)."""
        x = features.flatten(0, 1).movedim(3, 1)
        for up in self.up:
            x = up(x).relu_()
        x = F.pixel_shuffle(self.leave(x), self.arch.patch).float()
        if self.arch.output != "linear":
            x = x.tanh() if self.arch.output == "tanh" else x.sigmoid()
        return torch.unflatten(x.movedim(1, 3), 0, features.shape[:2])


class ConvNorm(nn.Module):
    """A convolution followed by batch normalisation."""

    def __init__(self, conv: nn.Conv2d | nn.ConvTranspose2d):
        super().__init__()
        self.conv = conv
        self.norm: nn.Module = nn.BatchNorm2d(conv.out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))  # type: ignore[no-any-return]


class NonLocalBlock(nn.Module):
    """A residual convolution, then self-attention over the whole of each (C, H, W) feature map."""

    def __init__(self, width: int):
        super().__init__()
        self.local = ConvNorm(nn.Conv2d(width, width, 3, padding=1))
        self.query, self.key, self.value = (nn.Conv2d(width, width // n, 1) for n in (8, 8, 2))
        self.out = ConvNorm(nn.Conv2d(width // 2, width, 1))
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        h: Tensor = x + self.local(x).relu_()
        maps = self.query(h), F.max_pool2d(self.key(h), 2), F.max_pool2d(self.value(h), 2)
        query, key, value = (each.flatten(2).mT for each in maps)  # (B, pixels, C)
        attended = ((query @ key.mT).softmax(-1) @ value).unflatten(1, x.shape[2:]).movedim(3, 1)
        return torch.addcmul(x + h, self.out(attended).relu_(), self.gain.to(x.dtype))


class ResnetBlock(nn.Module):
    """Two 3x3 convolutions with a skip connection."""

    def __init__(self, width: int):
        super().__init__()
        self.first, self.second = (ConvNorm(_make_reflect_conv(width, width, 3)) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(x, self.second(self.first(x).relu_()))


def _make_reflect_conv(inputs: int, outputs: int, size: int, bias: bool = False) -> nn.Conv2d:
    """Create a convolution that keeps its input's size by reflection padding."""
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, padding_mode="reflect", bias=bias)
