"""LPIPS (Zhang et al. 2018): its published linear heads over VGG-16's features."""

from importlib.metadata import distribution

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor

from anytween.evaluation.metrics.pixels import undefined
from anytween.evaluation.pictures import as_rgb
from anytween.hub import fetch

BACKBONE = "timm/vgg16.tv_in1k"  # torchvision's weights, on which the heads were trained
HEADS = "torchmetrics/functional/image/lpips_models/vgg.pth"  # a copy of the lpips package's
NETWORK = f"VGG-16 ({BACKBONE}) with the LPIPS 0.1 heads, on frames of at most 1280x720 pixels"
BLOCKS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))  # VGG-16's convolutions
MEAN, SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SMALLEST, AREA = 16, 1280 * 720  # larger frames are shrunk, as their features take gigabytes


class Lpips:
    def __init__(self, device: torch.device):
        with safe_open(fetch(BACKBONE, "model.safetensors"), "pt") as file:
            self.layers = {
                layer: [
                    file.get_tensor(f"features.{layer}.{p}").to(device) for p in ("weight", "bias")
                ]
                for block in BLOCKS
                for layer in block
            }
        path = str(distribution("torchmetrics").locate_file(HEADS))
        heads = torch.load(path, device, weights_only=True)
        self.heads = [heads[f"lin{block}.model.1.weight"] for block in range(len(BLOCKS))]
        self.truth: Tensor | None = None
        self.real: list[Tensor] = []  # the features of `truth`, which several calls share

    def __call__(self, made: Tensor, truth: Tensor, known: Tensor) -> Tensor:
        if min(truth.shape[2:]) < SMALLEST:
            return undefined(made)
        if truth is not self.truth:
            self.truth, self.real = truth, self._features(truth)
        layers = zip(self._features(made), self.real, self.heads, strict=True)
        distances = [F.conv2d((a - b).square_(), head).mean((1, 2, 3)) for a, b, head in layers]
        return torch.stack(distances).sum(0)

    def _features(self, frames: Tensor) -> list[Tensor]:
        x = as_rgb(frames)
        if (scale := (AREA / x[0, 0].numel()) ** 0.5) < 1:
            x = F.interpolate(x, scale_factor=scale, mode="bilinear", antialias=True)
        x = (x - x.new_tensor(MEAN)[:, None, None]) / x.new_tensor(SPREAD)[:, None, None]
        found: list[Tensor] = []
        for block in BLOCKS:
            x = F.max_pool2d(x, 2) if found else x
            for layer in block:
                weight, bias = self.layers[layer]
                x = F.conv2d(x, weight, bias, padding=1).relu_()
            found.append(x * (x.square().sum(1, keepdim=True) + 1e-20).rsqrt())
        return found
