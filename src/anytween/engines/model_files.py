"""Reading and writing a model's folder: config.json and model.safetensors.

The weights pass through bytes both ways, because safetensors opens only paths that are UTF-8.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from anytween.errors import ModelError

FORMAT_VERSION = 1
CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"


def write_model(folder: Path, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
    """Write a model's two files into `folder`, which must exist."""
    text = json.dumps({"format_version": FORMAT_VERSION, **config}, indent=2)
    (folder / CONFIG_FILE).write_text(text + "\n", encoding="utf-8")
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()}
    (folder / WEIGHTS_FILE).write_bytes(save(tensors))


def read_model(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return a model's configuration and weights. Raise ModelError if either is absent or bad."""
    for name in (CONFIG_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise ModelError(f"{folder} is not a model: it has no {name}")
    try:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
        check_version(config, folder)
        weights = load((folder / WEIGHTS_FILE).read_bytes())
        finite = all(tensor.isfinite().all() for tensor in weights.values())
    except (OSError, KeyError, ValueError, RuntimeError, SafetensorError) as error:
        raise ModelError(f"the model in {folder} is damaged: {error}") from error
    if not finite:
        raise ModelError(f"the model in {folder} is damaged: some weights are not finite")
    return config, weights


def check_counts(minimum: int, maximum: int, *counts: object) -> None:
    """Raise ValueError unless every count is an int from `minimum` to `maximum`.

    Numbers from a stored configuration pass through this before anything of their size is built.
    """
    if not all(type(count) is int and minimum <= count <= maximum for count in counts):
        raise ValueError(f"{counts} are not all whole numbers from {minimum} to {maximum}")


def check_version(stored: object, path: Path) -> None:
    """Raise ModelError unless this release can read the format of a configuration or checkpoint."""
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if type(version) is not int or version < 1:
        raise ModelError(f"{path} was not made by anytween: it has no format_version")
    if version > FORMAT_VERSION:
        raise ModelError(f"{path} has format version {version}; upgrade anytween to open it")
