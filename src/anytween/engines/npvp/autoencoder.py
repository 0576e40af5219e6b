"""The frame autoencoder (section 4.1): Pix2Pix's, with SAGAN's attention in the encoder."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anytween.engines.npvp.config import NpvpArchitecture


class Normed(nn.Module):
    """A convolution and its batch norm."""

    def __init__(self, conv: nn.Conv2d | nn.ConvTranspose2d):
        super().__init__()
        self.conv = conv
        self.norm: nn.Module = nn.BatchNorm2d(conv.out_channels)

    def forward(self, x: Tensor) -> Tensor:
        normed: Tensor = self.norm(self.conv(x))
        return normed


class NonLocal(nn.Module):
    """A convolution, then attention over the whole frame."""

    def __init__(self, width: int):
        super().__init__()
        self.local = Normed(nn.Conv2d(width, width, 3, padding=1))
        self.query, self.key, self.value = (nn.Conv2d(width, width // n, 1) for n in (8, 8, 2))
        self.out = Normed(nn.Conv2d(width // 2, width, 1))
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        u: Tensor = x + self.local(x).relu_()
        grids = self.query(u), F.max_pool2d(self.key(u), 2), F.max_pool2d(self.value(u), 2)
        query, key, value = (grid.flatten(2).mT for grid in grids)  # (B, pixels, C)
        seen = ((query @ key.mT).softmax(-1) @ value).unflatten(1, x.shape[2:])
        return torch.addcmul(x + u, self.out(seen.movedim(3, 1)).relu_(), self.gain.to(x.dtype))


class Residual(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.first, self.second = (Normed(_reflecting(width, width, 3)) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(x, self.second(self.first(x).relu_()))


class Autoencoder(nn.Module):
    def __init__(self, dimensions: NpvpArchitecture):
        super().__init__()
        self.dimensions = d = dimensions
        inputs, kernel = d.channels * d.patch**2, 7 if d.patch == 1 else 3
        widths = [d.base << level for level in range(d.downsamplings)]
        self.enter = Normed(_reflecting(inputs, d.base, kernel))
        self.down = nn.ModuleList(Normed(nn.Conv2d(w, 2 * w, 3, 2, 1, bias=False)) for w in widths)
        self.attend_down = nn.ModuleList(NonLocal(w) for w in widths[1:])
        self.attend_deep = nn.ModuleList(NonLocal(d.width) for _ in range(d.residuals))
        self.deep = nn.ModuleList(Residual(d.width) for _ in range(d.residuals))
        self.up = nn.ModuleList(
            Normed(nn.ConvTranspose2d(2 * w, w, 3, 2, 1, 1, bias=False)) for w in widths[::-1]
        )
        self.leave = _reflecting(d.base, inputs, kernel, bias=True)

    def encode(self, frames: Tensor) -> Tensor:
        """(B, T, H, W, C) to (B, T, grid, grid, D)."""
        x = F.pixel_unshuffle(frames.flatten(0, 1).movedim(3, 1), self.dimensions.patch)
        x = self.enter(x.contiguous(memory_format=torch.channels_last)).relu_()
        for attend, down in zip((nn.Identity(), *self.attend_down), self.down, strict=True):
            x = down(attend(x)).relu_()
        for attend, deep in zip(self.attend_deep, self.deep, strict=True):
            x = deep(attend(x))
        return x.relu().movedim(1, 3).unflatten(0, frames.shape[:2])  # type: ignore[no-any-return]

    def decode(self, grids: Tensor) -> Tensor:
        x = grids.flatten(0, 1).movedim(3, 1)
        for up in self.up:
            x = up(x).relu_()
        x = F.pixel_shuffle(self.leave(x), self.dimensions.patch).float()
        if self.dimensions.output != "linear":
            x = {"tanh": torch.tanh, "sigmoid": torch.sigmoid}[self.dimensions.output](x)
        return x.movedim(1, 3).unflatten(0, grids.shape[:2])  # type: ignore[no-any-return]


def _reflecting(inputs: int, outputs: int, size: int, bias: bool = False) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, padding_mode="reflect", bias=bias)
