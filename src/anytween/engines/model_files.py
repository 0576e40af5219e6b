"""Reading and writing a model's folder: config.json, model.safetensors and any ONNX exports.

An export is a copy of the networks that onnxruntime runs, so a model that has one needs no torch.
The weights stay the original: config.json records the CRC-32 of the weights file that the export
was made from, and the export is ignored beside any other. Importing this needs no torch.

The weights pass through bytes both ways, because safetensors opens only paths that are UTF-8.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anytween.errors import ModelError

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 1
CONFIG_FILE, WEIGHTS_FILE, NETWORK_SUFFIX = "config.json", "model.safetensors", ".onnx"
MODEL_PATTERNS = CONFIG_FILE, WEIGHTS_FILE, f"*{NETWORK_SUFFIX}"  # globs for all of a model's files
_EXPORT_KEY = "export"  # in config.json. It describes the files, so engines are never given it.


def write_model(
    folder: Path,
    config: Mapping[str, Any],
    weights: Mapping[str, "Tensor"],
    networks: Mapping[str, bytes] = {},
) -> None:
    """Write a model into `folder`, which must exist, in place of any model that is there.

    `networks` are ONNX graphs exported from `weights`, by the stems of their files.
    """
    from safetensors.torch import save

    for path in list_network_files(folder):
        path.unlink()
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()}
    weights_bytes, stored = save(tensors), {"format_version": FORMAT_VERSION, **config}
    if networks:
        stored[_EXPORT_KEY] = {"networks": [*networks], "weights_crc32": zlib.crc32(weights_bytes)}
    (folder / CONFIG_FILE).write_text(json.dumps(stored, indent=2) + "\n", encoding="utf-8")
    (folder / WEIGHTS_FILE).write_bytes(weights_bytes)
    for name, graph in networks.items():
        (folder / f"{name}{NETWORK_SUFFIX}").write_bytes(graph)


def read_model(folder: Path) -> tuple[dict[str, Any], dict[str, "Tensor"]]:
    """Return a model's configuration and weights. Raise ModelError if either is absent or bad."""
    from safetensors import SafetensorError
    from safetensors.torch import load

    config, _ = _read_config(folder)
    with _as_damaged(folder, RuntimeError, SafetensorError):
        weights = load((folder / WEIGHTS_FILE).read_bytes())
        finite = all(tensor.isfinite().all() for tensor in weights.values())
    if not finite:
        raise ModelError(f"the model in {folder} is damaged: some weights are not finite")
    return config, weights


def read_export(folder: Path) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return a model's configuration, and its ONNX graphs by the stems of their files.

    There are no graphs if it has no export, or if its weights have changed since that was made.
    Raises ModelError if the folder is not a model, or cannot be read.
    """
    config, export = _read_config(folder)
    paths = list_network_files(folder)
    with _as_damaged(folder):
        if not paths or export["weights_crc32"] != zlib.crc32((folder / WEIGHTS_FILE).read_bytes()):
            return config, {}
        return config, {path.stem: path.read_bytes() for path in paths}


def list_network_files(folder: Path) -> list[Path]:
    """List the ONNX files that a folder's config.json names. Any others there are the user's."""
    with suppress(OSError, KeyError, TypeError, ValueError):  # no model, or one with no export
        names = json.loads((folder / CONFIG_FILE).read_bytes())[_EXPORT_KEY]["networks"]
        return sorted(path for path in folder.glob(f"*{NETWORK_SUFFIX}") if path.stem in names)
    return []


def _read_config(folder: Path) -> tuple[dict[str, Any], Any]:
    """Return the engine's part of a model's config.json, and the record of its export or None."""
    for name in (CONFIG_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise ModelError(f"{folder} is not a model: it has no {name}")
    with _as_damaged(folder):
        config = json.loads((folder / CONFIG_FILE).read_bytes())
    check_version(config, folder)
    export = config.pop(_EXPORT_KEY, None)
    return config, export


@contextmanager
def _as_damaged(folder: Path, *others: type[Exception]) -> Iterator[None]:
    """Turn a failure to read or parse one of a model's files into ModelError."""
    errors: tuple[type[Exception], ...] = (OSError, KeyError, ValueError, RecursionError, *others)
    try:
        yield
    except errors as error:
        raise ModelError(f"the model in {folder} is damaged: {error}") from error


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
