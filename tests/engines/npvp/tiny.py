"""A model too small to learn anything, for tests of everything else."""

from dataclasses import replace

import torch

from anytween.engines.model_files import write_model
from anytween.engines.normalization import ValueScale
from anytween.engines.npvp.config import SMALL_PRESET, NpvpConfig
from anytween.engines.npvp.guided.config import GuidedArchitecture, GuidedConfig
from anytween.engines.npvp.guided.export import export_graphs
from anytween.engines.npvp.guided.network import GuidedNetwork
from anytween.engines.npvp.model import NpvpModel

TINY = replace(
    SMALL_PRESET.dimensions,
    side=16,
    base=12,
    window=2,
    encoders=1,
    decoders=1,
    conv_hidden=8,
    fourier=8,
)


def network(**changes):
    """With every weight random, so that no part is idle."""
    torch.manual_seed(0)
    made = NpvpModel(replace(TINY, **changes)).eval().requires_grad_(False)
    for weight in made.parameters():
        weight += 0.1 * torch.randn_like(weight)
    return made


def model(folder, channels=1, size=None, low=0.0, span=1.0, **changes):
    made = network(channels=channels, **changes)
    made.autoencoder.leave.weight *= 0.1
    made.autoencoder.leave.bias.fill_(0.5)
    scale = ValueScale([low] * channels, [span] * channels)
    folder.mkdir(exist_ok=True)
    write_model(folder, NpvpConfig(made.arch, scale, size, 3, 4).to_dict(), made.state_dict())
    return folder


def guided_model(folder, channels=1, trained=True, export=True, reach=4, **changes):
    """A guided model. If `trained`, its weights are random and it ignores its guide's frames."""
    torch.manual_seed(0)
    arch = GuidedArchitecture(channels=channels, width=16, fourier=4, decoders=1, **changes)
    config = GuidedConfig(arch, ValueScale([0.0] * channels, [1.0] * channels), 0.3, 2, 3, reach)
    made = GuidedNetwork(config).requires_grad_(False)
    if trained:
        made.head.weight += 0.02 * torch.randn_like(made.head.weight)
        made.head.bias[-1] = 3
    folder.mkdir(exist_ok=True)
    write_model(folder, config.to_dict(), made.state_dict(), export_graphs(made) if export else {})
    return folder
