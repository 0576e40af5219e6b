"""Finding a model by name and loading its engine on a device."""

import re
import warnings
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
from anytween.timeline import Note

Loaded = Planner | NpvpEngine | PixelBackbone  # what is kept of a model between jobs
ENGINES: dict[str, Callable[[Mapping[str, Any], Mapping[str, Tensor], torch.device], Loaded]]
ENGINES = {"motion": Planner, "npvp": NpvpEngine, "diffusion": PixelBackbone}


def load_engine(
    model: str | Path,
    device: str | torch.device,
    direction: Direction | None = None,
    quality: Quality = "balanced",
) -> Engine:
    """The engine of a bundled name, a folder or a Hugging Face id."""
    if quality not in get_args(Quality):
        raise OptionError(f"unknown quality {quality!r}; use {', '.join(get_args(Quality))}")
    direction = direction or Direction()
    where = choose_device(device, direction.note)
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
@torch.random.fork_rng(devices=[])  # building a network draws from the caller's generator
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
        if device.type != "cpu":
            _load(folder, torch.device("cpu"), stamps)  # which raises if the files are at fault
            raise ModelError(
                f"the {device} device failed to load the model: {_describe_failure(error)};"
                " use --device cpu"
            ) from error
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


def choose_device(given: str | torch.device, note: Note = lambda sentence: None) -> torch.device:
    """`auto` is the accelerator if one works, and otherwise the CPU; `note` then hears the cause.

    Each of torchrun's processes takes its own GPU.
    """
    with warnings.catch_warnings(action="ignore"):  # torch also warns of what is reported here
        present = {
            "cuda": torch.cuda.device_count(),
            "mps": int(torch.backends.mps.is_available()),
            "cpu": 1,
        }
        name = str(given)
        if name == "auto":
            name = next(kind for kind, count in present.items() if count)
        found = re.fullmatch(r"(cpu|mps|cuda)(?::(0|[1-9][0-9]{0,2}))?", name)
        if not found:
            raise OptionError(f"unknown device {given!r}; use auto, cpu, cuda, cuda:N or mps")
        if int(found[2] or 0) >= present[found[1]]:
            raise OptionError(f"this machine has no {name} device; use --device cpu")
        if found[1] == "cpu":
            return torch.device("cpu")
        device = tried = torch.device(name)
        if name == "cuda" and (cluster := Cluster.current()).size > 1:
            # Training under SLURM takes the GPU of its rank too, and must leave the others alone.
            tried = torch.device(name, cluster.local_rank % present[name])
            device = tried if Cluster.of_torchrun().size > 1 else device
        try:
            _run_kernel(tried)
        except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
            cause = _describe_failure(error)
            if given != "auto":
                raise OptionError(
                    f"the {name} device cannot be used: {cause}; use --device cpu"
                ) from error
            note(f"The CPU was used, since the GPU cannot be: {cause}.")
            return torch.device("cpu")
    return device


def _run_kernel(device: torch.device) -> None:
    """torch counts GPUs that it cannot use, and only running something on one tells."""
    torch.ones(1, device=device).add_(1).item()


def _describe_failure(error: Exception) -> str:
    """The cause of a device's failure, in one line."""
    text = str(error).strip()
    if re.search("driver.* (too old|insufficient)", text):
        return (
            f"the NVIDIA driver is too old for this PyTorch's CUDA {torch.version.cuda}"
            " (update the driver, or install a PyTorch built for an older CUDA)"
        )
    if "no kernel image" in text:
        return "this PyTorch has no kernels for the GPU's architecture (install a build that has)"
    return re.split(r"\n|\. ", text)[0].rstrip(".") or type(error).__name__
