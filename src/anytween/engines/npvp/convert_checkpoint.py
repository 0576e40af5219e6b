"""Converting the checkpoints that NPVP's authors published to our configuration and weights."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from anytween.engines.normalization import ValueScale
from anytween.engines.npvp.config import PAPER_PRESETS, NpvpArchitecture, NpvpConfig
from anytween.errors import ModelError

DATASET_SCALES = {  # the means and standard deviations that the authors' code normalises with
    "kth": ValueScale([0.6013795], [2.7570653]),
    "smmnist": ValueScale([0.0], [1.0]),
    "bair": ValueScale([0.61749697, 0.6050092, 0.52180636], [2.1824553, 2.1553133, 1.9115673]),
    "kitti": ValueScale([0.44812047, 0.47147775, 0.4677183], [1.5147436, 1.5871466, 1.5925455]),
    "cityscapes": ValueScale(
        [0.31604213, 0.35114038, 0.3104223], [1.2172801, 1.3219808, 1.2082524]
    ),
}
_KEY_SUBSTITUTIONS: dict[str, Any] = {  # for re.sub, in order: from their weights' names to ours
    r"VPTR_Enc\.block0\.1": "enter.conv",
    r"VPTR_Enc\.block0\.2": "enter.norm",
    r"VPTR_Enc\.block(\d)_3dConvAttn": lambda match: f"attend_down.{int(match[1]) - 2}",
    r"VPTR_Enc\.block(\d)(_conv)?": lambda match: f"down.{int(match[1]) - 1}",
    r"VPTR_Enc\.res_3dConvAttn_": "attend_deep.",
    r"VPTR_Enc\.res_conv_(\d)\.conv_block\.([1256])": lambda match: (
        f"deep.{match[1]}.{'first' if match[2] < '5' else 'second'}.{int(match[2] in '26')}"
    ),
    r"VPTR_Dec\.model\.(\d+)": lambda match: "up.{}.{}".format(*divmod(int(match[1]), 3)),
    r"^(?!predictor)": "autoencoder.",
    "spatial_conv": "local",
    r"attn2d\.Wq": "query",
    r"attn2d\.Wk": "key",
    r"attn2d\.Wv": "value",
    r"attn2d\.out_proj": "out.conv",
    r"attn2d\.norm_func": "out.norm",
    r"attn2d\.gamma": "gain",
    r"nrmlp\.B": "coordinates.frequencies",
    r"nrmlp\.MLP\.(\d)": lambda match: f"coordinates.hidden.{int(match[1]) // 2}",
    r"nrmlp\.mlp_beta": "coordinates.out",
    r"(EVT_Former|transformer)\.norm": "norm",
    r"EVT_Former\.layers": "encoder",
    r"transformer\.layers": "decoder",
    r"SLMHSA\.attn": "window",
    "temporal_MHSA": "temporal",
    "EncDecAttn": "cross",
    "SpatialFFN1": "conv_after",
    "SpatialFFN": "conv",
    "out_proj": "out",
    "fc1|linear1": "widen",
    "fc2|linear2": "narrow",
    "dw3x3": "spread",
    r"norm(\d)": lambda match: f"norms.{int(match[1]) - 1}",
    r"evt_(\w+)\.(conv1|conv2|MLP_0)": lambda match: (
        f"{match[1]}.layers.{('conv1', 'conv2', 'MLP_0').index(match[2])}"
    ),
    r"evt_(\w+)\.mu_net": r"\1.mean",
    r"evt_(\w+)\.logvar_net": r"\1.log_variance",
    r"((?:down|up|layers)\.\d|local|first|second)\.([01])": lambda match: (
        f"{match[1]}.{('conv', 'norm')[int(match[2])]}"
    ),
}


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return a `Predictor-epoch=N.ckpt` as a model's configuration and weights.

    The file holds no configuration, so its preset is recognised by the shapes of its tensors.
    Raises ModelError for any other file.
    """
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)["state_dict"]
    except Exception as error:  # torch has no common base for the ways in which a file can be bad
        raise ModelError(f"{path} is not a model's folder, nor an NPVP checkpoint") from error
    lengths = [len(stored[key]) for key in stored if re.fullmatch(r"predictor\.\w+_coor", key)]
    if not lengths:
        raise ModelError(f"{path} holds no NPVP predictor; use a Predictor-epoch=N.ckpt")
    length = len(stored["predictor.all_coor"]) if "predictor.all_coor" in stored else sum(lengths)
    base, channels = stored.get("VPTR_Enc.block0.1.weight", torch.empty(0, 0)).shape[:2]
    for name, preset in PAPER_PRESETS.items():
        arch = preset.dimensions
        if (arch.base, arch.channels, arch.length) == (base, channels, length):
            stochastic = any("evt_prior" in key for key in stored)
            arch = replace(arch, variant="authors", stochastic=stochastic)
            arch = replace(arch, output="sigmoid" if name == "smmnist" else "tanh")
            scale, size = DATASET_SCALES[name], (arch.side, arch.side)
            model_config = NpvpConfig(arch, scale, size, preset.context, preset.history)
            return model_config.to_dict(), convert_weights(stored, arch)
    raise ModelError(f"{path} has the shape of none of the NPVP paper's models")


def convert_weights(stored: Mapping[str, Tensor], arch: NpvpArchitecture) -> dict[str, Tensor]:
    """Return the authors' state dict with the names and tensor layouts of `NpvpModel`."""
    weights = {}
    for key, tensor in stored.items():
        if key.endswith("_coor") or ("evt_posterior.logvar" in key and not arch.stochastic):
            continue
        for pattern, replacement in _KEY_SUBSTITUTIONS.items():
            key = re.sub(pattern, replacement, key)
        key = key.replace(f"up.{arch.downsamplings}.norm", "leave")
        if not arch.stochastic:  # their only event encoder then reads the context
            key = key.replace("posterior", "prior")
        if "in_proj_" in key:
            for name, part in zip(("query", "key", "value"), tensor.chunk(3), strict=True):
                weights[key.replace("in_proj_", f"{name}.")] = part
        elif key.startswith("autoencoder") and tensor.ndim == 2:
            weights[key] = tensor[:, :, None, None]
        elif ".norms." in key and tensor.ndim == 3:
            weights[key] = tensor.movedim(0, 2).contiguous()
        else:
            weights[key] = tensor.flatten(1) if re.search("(widen|narrow).weight", key) else tensor
    return weights
