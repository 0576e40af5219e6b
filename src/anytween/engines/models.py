"""Finding a model by name and loading its engine on a device."""

import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor

from anytween import hub
from anytween.cluster import Cluster
from anytween.engines.bundled import BUNDLED, FOLDER
from anytween.engines.contract import Engine, Quality
from anytween.engines.diffusion.engine import DiffusionEngine, Direction
from anytween.engines.diffusion.pixels import PixelBackbone
from anytween.engines.diffusion.pretrained import is_pretrained, load_backbone
from anytween.engines.folder import CONFIG, WEIGHTS, read_model
from anytween.engines.motion.engine import MotionEngine
from anytween.engines.motion.planner import Planner
from anytween.engines.npvp.authors import read_checkpoint
from anytween.engines.npvp.engine import NpvpEngine
from anytween.errors import ModelError, OptionError

Loaded = Planner | NpvpEngine | PixelBackbone  # what is kept of a model between jobs
ENGINES: dict[str, Callable[[Mapping[str, Any], Mapping[str, Tensor], torch.device], Loaded]]
ENGINES = {"motion": Planner, "npvp": NpvpEngine, "diffusion": PixelBackbone}


def load_engine(
    model: str | Path,
    device: str,
    direction: Direction | None = None,
    quality: Quality = "balanced",
) -> Engine:
    """The engine of a bundled name, a folder or a Hugging Face id."""
    if quality not in get_args(Quality):
        raise OptionError(f"unknown quality {quality!r}; use {', '.join(get_args(Quality))}")
    where, direction = choose_device(device), direction or Direction()
    if model not in BUNDLED and is_pretrained(model):
        _refuse_quality(quality)
        backbone = load_backbone(model, direction.prompt or "", where, direction.warn)
        return DiffusionEngine(backbone, direction)
    folder = find_model(model)
    files = [folder, *folder.glob(CONFIG), *folder.glob(WEIGHTS)]
    loaded = _load(folder, where, tuple(path.stat().st_mtime_ns for path in files))
    if not isinstance(loaded, Planner):
        _refuse_quality(quality)
    if isinstance(loaded, PixelBackbone):
        if direction.prompt:
            direction.note(f"The model {model} reads no text, so the prompt was not used.")
        return DiffusionEngine(loaded, direction)
    if direction.prompt or direction.sampler:
        raise OptionError("--prompt and --sampler need a diffusion model, such as --model sparks")
    return MotionEngine(loaded, quality) if isinstance(loaded, Planner) else loaded


def _refuse_quality(quality: Quality) -> None:
    if quality != "balanced":
        raise OptionError("--quality needs a motion model, such as --model default")


def open_model(model: str | Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A model's configuration and weights. A single file is a checkpoint of NPVP's authors."""
    path = find_model(model)
    return read_checkpoint(path) if path.is_file() else read_model(path)


@lru_cache(maxsize=2)
def _load(folder: Path, device: torch.device, stamps: tuple[int, ...]) -> Loaded:
    """`stamps` is only there so that a model which has been rewritten is read again."""
    config, weights = open_model(folder)
    name = str(config.get("engine"))
    if name not in ENGINES:
        raise ModelError(
            f"{folder} needs the engine {name!r}; this release has {', '.join(ENGINES)}"
        )
    try:
        return ENGINES[name](config, weights, device)
    except (KeyError, IndexError, TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ModelError(f"the model in {folder} is damaged: its two files do not fit") from error


def find_model(model: str | Path) -> Path:
    if model in BUNDLED:
        return FOLDER / model
    if Path(model).exists():
        return Path(model).absolute()
    if hub.is_id(model):
        return _download(str(model))
    names = ", ".join(BUNDLED)
    raise ModelError(f"model not found: {model}; give a folder, a Hugging Face id or: {names}")


def model_name(model: str | Path) -> str:
    """For reports. A folder goes by its whole path, which no spreadsheet takes for a formula."""
    is_path = model not in BUNDLED and Path(model).exists()
    return str(Path(model).absolute() if is_path else model)


@cache
def _download(repository: str) -> Path:
    try:
        return hub.snapshot(repository, [CONFIG, WEIGHTS])
    except ModelError as error:
        raise ModelError(
            f"model not found: {repository} is not a folder, and Hugging Face did not serve it"
        ) from error


def choose_device(name: str) -> torch.device:
    """`auto` is the accelerator if there is one. Each of torchrun's processes takes its own GPU."""
    present = {
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        name = next(kind for kind, count in present.items() if count)
    found = re.fullmatch(r"(cpu|mps|cuda)(?::([0-9]{1,3}))?", name)
    if not found:
        raise OptionError(f"unknown device {name!r}; use auto, cpu, cuda, cuda:N or mps")
    if int(found[2] or 0) >= present[found[1]]:
        raise OptionError(f"this machine has no {name} device; use --device cpu")
    if name == "cuda" and (cluster := Cluster.of_torchrun()).size > 1:
        return torch.device(name, cluster.local_rank % present[name])
    return torch.device(name)
