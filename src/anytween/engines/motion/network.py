"""The network: three U-Nets in torch, one for each stage of `refine`.

This is what is trained, and what runs on a GPU. On a CPU, `export` turns it into 8-bit ONNX graphs,
which need no torch. The attributes' names are those of stored weights, so they cannot change.
"""

import threading
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anytween.engines.motion.ops import FINE_CELL, Field
from anytween.engines.motion.refine import STAGES, MotionConfig, StageSpec


class Conv(nn.Module):
    """A convolution whose weight is stored as a matrix, as the Muon optimiser needs."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1, gain: float = 1):
        super().__init__()
        self.size, self.stride = size, stride
        fan = size * size * inputs
        self.weight = nn.Parameter(torch.randn(outputs, fan) * gain / fan**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    @property
    def kernel(self) -> Tensor:
        """The weight as (outputs, inputs, size, size)."""
        return self.weight.view(len(self.weight), self.size, self.size, -1).permute(0, 3, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(
            x, self.kernel.to(x.dtype), self.bias.to(x.dtype), self.stride, self.size // 2
        )


class PixelShuffle(nn.Module):
    """(B, 4C, H, W) to (B, C, 2H, 2W), moving whole runs of channels in channels-last memory."""

    def forward(self, x: Tensor, like: Tensor) -> Tensor:
        """The result is cropped to the size of `like`, whose sides may be odd."""
        batch, _, height, width = x.shape
        cells = x.permute(0, 2, 3, 1).reshape(batch, height, width, 2, -1).transpose(2, 3)
        cells = cells.reshape(batch, 2 * height, 2 * width, -1).permute(0, 3, 1, 2)
        return cells[..., : like.shape[2], : like.shape[3]]


class UNet(nn.Module):
    """A residual U-Net. `Stage` applies the first convolution, `enter`."""

    def __init__(self, inputs: int, widths: Sequence[int]):
        super().__init__()
        self.enter = Conv(inputs, widths[0], gain=1.4)
        pairs = list(pairwise(widths))
        self.down = nn.ModuleList(Conv(fine, coarse, stride=2, gain=1.4) for fine, coarse in pairs)
        self.think = nn.ModuleList(Conv(coarse, coarse, gain=0.7) for _, coarse in pairs)
        self.up = nn.ModuleList(Conv(coarse, 4 * fine, size=1, gain=0.7) for fine, coarse in pairs)
        self.merge = nn.ModuleList(Conv(fine, fine, gain=0.7) for fine, _ in pairs)
        self.shuffle = PixelShuffle()

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for down, think in zip(self.down, self.think, strict=True):
            skips.append(x)
            x = down(x).relu_()
            x = x + think(x).relu_()
        for up, merge in zip(list(self.up)[::-1], list(self.merge)[::-1], strict=True):
            skip = skips.pop()
            x = skip + self.shuffle(up(x), skip)
            x = x + merge(x).relu_()
        return x


class Stage(nn.Module):
    """One stage: a U-Net over its features and the last stage's hidden state, and a head."""

    def __init__(self, spec: StageSpec, widths: Sequence[int], hidden_width: int | None):
        super().__init__()
        self.is_fine = spec.cell == FINE_CELL
        self.unet = UNet(spec.inputs, widths)
        recalled = (4 if self.is_fine else 1) * widths[0]
        self.recall = Conv(hidden_width, recalled, size=1, gain=0.3) if hidden_width else None
        self.head = Conv(widths[0], spec.outputs, size=3 if self.is_fine else 1, gain=0.01)

    def forward(self, features: Tensor, hidden: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the outputs and the new hidden state. All are (tiles, channels, height, width)."""
        x = self.unet.enter(features)
        if self.recall is not None:
            recalled = self.recall(hidden)
            x = x + (self.unet.shuffle(recalled, x) if self.is_fine else recalled)
        x = self.unet(x.relu_())
        return self.head(x), x


class MotionNet(nn.Module):
    """The three stages, whose state dict is a model's weights."""

    def __init__(self, config: MotionConfig):
        super().__init__()
        widths = config.choose, config.correct, config.polish
        hidden_widths = None, config.choose[0], config.correct[0]
        self.stages = nn.ModuleList(map(Stage, STAGES, widths, hidden_widths))

    def forward(self, index: int, features: Tensor, hidden: Tensor | None) -> tuple[Tensor, Tensor]:
        """Run a stage on a mosaic that is split into tiles, (channels, height, count, width)."""
        tiles = features.permute(2, 0, 1, 3).contiguous(memory_format=torch.channels_last)
        outputs, next_hidden = self.stages[index](tiles, hidden)
        return outputs.permute(1, 2, 0, 3).float().contiguous(), next_hidden


class TorchNetwork:
    """A `MotionNet` as a `refine.Network`, on the device and in the type of its weights.

    One thread uses it at a time: Metal requires that, and on a CPU torch has threads of its own.
    """

    survives_fork = False

    def __init__(self, network: MotionNet):
        self.network, self.lock = network, threading.Lock()

    def run_stage(self, index: int, features: Field, hidden: Tensor | None) -> tuple[Field, Tensor]:
        """Return a stage's outputs on the CPU, and its hidden state, which stays on the device."""
        with self.lock, torch.inference_mode():
            weight = next(self.network.parameters())
            outputs, next_hidden = self.network(
                index, torch.from_numpy(features).to(weight), hidden
            )
            return outputs.cpu().numpy(), next_hidden
