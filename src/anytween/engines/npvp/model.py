"""The whole model: an autoencoder of frames, and a predictor of their features."""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from anytween.engines.npvp.autoencoder import Autoencoder, Normed
from anytween.engines.npvp.config import NpvpArchitecture
from anytween.engines.npvp.predictor import Predictor

# The whole model: an autoencoder of frames, and a predictor of their features.

AT_ONCE = 128  # targets, whose attention to each other grows with the square of their number


class NpvpModel(nn.Module):
    def __init__(self, dimensions: NpvpArchitecture):
        super().__init__()
        self.dimensions = dimensions
        self.autoencoder, self.predictor = Autoencoder(dimensions), Predictor(dimensions)

    def forward(self, frames: Tensor, times: Tensor, at: Tensor, noise: Tensor) -> Tensor:
        """(B, T, H, W, C) at `times` to the frames at `at`. `noise` draws the event variable."""
        grids = self.autoencoder.encode(frames)  # (B, T, grid, grid, D)
        memory = self.predictor.remember(grids, times)
        event = self.predictor.prior(memory.values).sample(noise)
        parts = (self.predictor.predict(grids, times, memory, event, t) for t in at.split(AT_ONCE))
        return torch.cat([self.autoencoder.decode(part) for part in parts], 1)

    def noise(self, clips: int, generator: torch.Generator | None = None) -> Tensor:
        d = self.dimensions
        cells = 1 if self.predictor.prior.shared else d.grid
        return torch.randn(clips, 1, cells, cells, d.width, generator=generator)


# Making a trained network fast, at the price of never training it again.

ROWS = 640  # about as many as a linear layer is given at once


class PackedLinear(nn.Module):
    """A linear layer whose weight is laid out for oneDNN once, and not at every call."""

    def __init__(self, linear: nn.Linear):
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.contiguous(), ROWS)
        self.bias = linear.bias.contiguous()

    def forward(self, x: Tensor) -> Tensor:
        made: Tensor = torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")
        return made


def freeze(network: NpvpModel, device: torch.device, dtype: torch.dtype) -> None:
    """Fold the batch norms away, and change all but the coordinates' network to `dtype`."""
    network.to(device, torch.float32).eval().requires_grad_(False)
    for module in list(network.modules()):
        if isinstance(module, Normed):
            transposed = isinstance(module.conv, nn.ConvTranspose2d)
            module.conv = fuse_conv_bn_eval(module.conv, module.norm, transposed)  # type: ignore[arg-type]
            module.norm = nn.Identity()
    for part in (network.autoencoder, *network.predictor.children()):
        if part is not network.predictor.coordinates:
            part.to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        for name, module in list(network.named_modules()):
            if isinstance(module, nn.Linear):
                network.set_submodule(name, PackedLinear(module))


# Running a network that sees one square on frames of any size.

OVERLAP = 0.375  # the least part of a tile that its neighbour shares
PIXELS = 16 * 64 * 64  # in a batch of tiles


def in_tiles(run: Callable[[Tensor], Tensor], frames: Tensor, targets: int, side: int) -> Tensor:
    """From (T, H, W, C) to (targets, H, W, C). `run` takes a batch of tiles."""
    _, height, width, channels = frames.shape
    for axis, pixels in ((1, height), (2, width)):
        if pixels < side:
            mirrored = np.pad(np.arange(pixels), (0, side - pixels), "symmetric")
            frames = frames.index_select(axis, torch.from_numpy(mirrored).to(frames.device))
    tiles = list(product(*(_spans(pixels, side) for pixels in frames.shape[1:3])))
    ramp = torch.linspace(0, torch.pi, side + 2, device=frames.device)[1:-1].sin().square()
    weight = (ramp[:, None] * ramp)[..., None]
    total = frames.new_zeros(targets, *frames.shape[1:3], channels)
    cover = frames.new_zeros(*frames.shape[1:3], 1)
    count = max(1, PIXELS * 10 // max(10, targets) // side**2)
    for start in range(0, len(tiles), count):
        batch = tiles[start : start + count]
        made = run(torch.stack([frames[:, y, x] for y, x in batch]))
        for (y, x), tile in zip(batch, made, strict=True):
            total[:, y, x] += tile * weight
            cover[y, x] += weight
    return total.div_(cover)[:, :height, :width]


def _spans(pixels: int, side: int) -> list[slice]:
    count = int(np.ceil((pixels - side) / (side * (1 - OVERLAP)))) + 1
    return [slice(n, n + side) for n in np.linspace(0, pixels - side, count).round().astype(int)]
