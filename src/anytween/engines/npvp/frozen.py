"""Making a trained network fast, at the price of never training it again."""

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from anytween.engines.npvp.autoencoder import Normed
from anytween.engines.npvp.network import Network


def freeze(network: Network, dtype: torch.dtype) -> None:
    """Fold the batch norms away, and change all but the coordinates' network to `dtype`."""
    network.eval().requires_grad_(False)
    for module in list(network.modules()):
        if isinstance(module, Normed):
            transposed = isinstance(module.conv, nn.ConvTranspose2d)
            module.conv = fuse_conv_bn_eval(module.conv, module.norm, transposed)  # type: ignore[arg-type]
            module.norm = nn.Identity()
    for part in (network.autoencoder, *network.predictor.children()):
        if part is not network.predictor.coordinates:
            part.to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
