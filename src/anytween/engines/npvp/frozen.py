"""Making a trained network fast, at the price of never training it again."""

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from anytween.engines.npvp.autoencoder import Normed
from anytween.engines.npvp.network import Network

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


def freeze(network: Network, device: torch.device, dtype: torch.dtype) -> None:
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
