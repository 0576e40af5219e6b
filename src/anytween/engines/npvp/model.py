"""The whole NPVP network, its optimisation for inference, and tiling for frames of any size."""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from anytween.engines.npvp.autoencoder import Autoencoder, ConvNorm
from anytween.engines.npvp.config import NpvpArchitecture
from anytween.engines.npvp.predictor import PREDICTORS

MAX_TARGETS_PER_PASS = 128  # their attention to each other grows with the square of their number
TYPICAL_LINEAR_ROWS = 640  # about as many as a linear layer is given at once
MIN_TILE_OVERLAP_FRACTION = 0.375  # of a tile's side
TILE_BATCH_PIXELS = 16 * 64 * 64  # in a batch of tiles, for up to 10 targets


class NpvpModel(nn.Module):
    """A frame autoencoder, and a predictor that works on its features (Fig. 1)."""

    def __init__(self, arch: NpvpArchitecture):
        super().__init__()
        self.arch = arch
        self.autoencoder = Autoencoder(arch)
        self.predictor = PREDICTORS[arch.variant](arch)

    def forward(self, frames: Tensor, times: Tensor, at: Tensor, noise: Tensor) -> Tensor:
        """Predict frames (B, len(at), H, W, C) from `frames` (B, T, H, W, C) at `times` (Eq. 6).

        `noise`, from `draw_noise`, selects the event variable that all the targets share.
        """
        features = self.autoencoder.encode(frames)
        memory = self.predictor.encode_context(features, times)
        event = self.predictor.prior(memory.values).sample(noise)
        chunks = at.split(MAX_TARGETS_PER_PASS)
        predicted = (self.predictor.predict(features, times, memory, event, t) for t in chunks)
        return torch.cat([self.autoencoder.decode(chunk) for chunk in predicted], 1)

    def draw_noise(self, batch_size: int, generator: torch.Generator | None = None) -> Tensor:
        """Draw standard normal noise for the event variable, on the CPU."""
        cells = 1 if self.predictor.prior.shared_noise else self.arch.grid
        return torch.randn(batch_size, 1, cells, cells, self.arch.width, generator=generator)


def optimize_for_inference(model: NpvpModel, device: torch.device, dtype: torch.dtype) -> None:
    """Make a model fast on `device`, in place. It cannot be trained or saved afterwards.

    Batch norms are folded into their convolutions, all but the Fourier feature network is cast to
    `dtype`, and linear layers are packed for oneDNN where it can run them.
    """
    model.to(device, torch.float32).eval().requires_grad_(False)
    for module in list(model.modules()):
        if isinstance(module, ConvNorm):
            transposed = isinstance(module.conv, nn.ConvTranspose2d)
            module.conv = fuse_conv_bn_eval(module.conv, module.norm, transposed)  # type: ignore[arg-type]
            module.norm = nn.Identity()
    for module in (model.autoencoder, *model.predictor.children()):
        if module is not model.predictor.coordinates:
            module.to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if device.type == "cpu" and _has_onednn_kernels(dtype):
        for name, module in list(model.named_modules()):
            if isinstance(module, nn.Linear):
                model.set_submodule(name, PackedLinear(module))


def _has_onednn_kernels(dtype: torch.dtype) -> bool:
    """Return whether oneDNN can run a packed linear layer of `dtype` on this CPU."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    return dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


class PackedLinear(nn.Module):
    """A linear layer whose weight is laid out for oneDNN once, and not at every call."""

    def __init__(self, linear: nn.Linear):
        super().__init__()
        weight, self.bias = linear.weight.contiguous(), linear.bias.contiguous()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_LINEAR_ROWS)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")
        return y


def predict_in_tiles(
    predict: Callable[[Tensor], Tensor], frames: Tensor, target_count: int, side: int
) -> Tensor:
    """Map frames (T, H, W, C) of any size to (target_count, H, W, C), in square tiles.

    `predict` maps tiles (B, T, side, side, C) to (B, target_count, side, side, C). Tiles overlap,
    and are blended with a Hann window. Frames smaller than a tile are padded by mirroring.
    """
    _, height, width, channels = frames.shape
    for axis, pixels in ((1, height), (2, width)):
        if pixels < side:
            mirrored = np.pad(np.arange(pixels), (0, side - pixels), "symmetric")
            frames = frames.index_select(axis, torch.from_numpy(mirrored).to(frames.device))
    tiles = list(product(*(_split_axis(pixels, side) for pixels in frames.shape[1:3])))
    hann = torch.linspace(0, torch.pi, side + 2, device=frames.device)[1:-1].sin().square()
    weight = (hann[:, None] * hann)[..., None]
    total = frames.new_zeros(target_count, *frames.shape[1:3], channels)
    total_weight = frames.new_zeros(*frames.shape[1:3], 1)
    batch_size = max(1, TILE_BATCH_PIXELS * 10 // max(10, target_count) // side**2)
    for start in range(0, len(tiles), batch_size):
        batch = tiles[start : start + batch_size]
        predicted = predict(torch.stack([frames[:, y, x] for y, x in batch]))
        for (y, x), tile in zip(batch, predicted, strict=True):
            total[:, y, x] += tile * weight
            total_weight[y, x] += weight
    return total.div_(total_weight)[:, :height, :width]


def _split_axis(pixels: int, side: int) -> list[slice]:
    """Return the fewest evenly spaced slices of length `side` that cover `pixels` with overlap."""
    count = int(np.ceil((pixels - side) / (side * (1 - MIN_TILE_OVERLAP_FRACTION)))) + 1
    return [slice(n, n + side) for n in np.linspace(0, pixels - side, count).round().astype(int)]
