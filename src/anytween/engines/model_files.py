"""Reading and writing a model's folder: config.json and model.safetensors."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from anytween.errors import ModelError

FORMAT_VERSION = 1
CONFIG, WEIGHTS = "config.json", "model.safetensors"


def write_model(folder: Path, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
    """Write both files into `folder`, which exists."""
    text = json.dumps({"format_version": FORMAT_VERSION, **config}, indent=2)
    (folder / CONFIG).write_text(text + "\n", encoding="utf-8")
    (folder / WEIGHTS).write_bytes(
        save({k: v.detach().cpu().contiguous() for k, v in weights.items()})
    )


def read_model(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The configuration and the weights."""
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).is_file():
            raise ModelError(f"{folder} is not a model: it has no {name}")
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        check_version(config, folder)
        weights = load_file(folder / WEIGHTS)
        finite = all(tensor.isfinite().all() for tensor in weights.values())
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise ModelError(f"the model in {folder} is damaged: {error}") from error
    if not finite:
        raise ModelError(f"the model in {folder} is damaged: some weights are not finite")
    return config, weights


def check_counts(least: int, most: int, *counts: object) -> None:
    """Refuse numbers from a configuration before anything of their size is built."""
    if not all(type(count) is int and least <= count <= most for count in counts):
        raise ValueError(f"{counts} are not all whole numbers from {least} to {most}")


def check_version(stored: object, path: Path) -> None:
    """Refuse a model or checkpoint that this release cannot open whole."""
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if type(version) is not int or version < 1:
        raise ModelError(f"{path} was not made by anytween: it has no format_version")
    if version > FORMAT_VERSION:
        raise ModelError(f"{path} has format version {version}; upgrade anytween to open it")
