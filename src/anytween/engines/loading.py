"""The registry of engines, and loading a model by its name. Importing this needs no torch."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from anytween import hub
from anytween.engines.base import Engine, Guide
from anytween.engines.diffusion.pretrained_source import is_pretrained
from anytween.engines.model_files import MODEL_PATTERNS, read_export, read_model
from anytween.errors import ModelError, OptionError, format_option
from anytween.options import AUTO_MODEL, EngineOptions
from anytween.progress import Reporter

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class EngineEntry:
    """One engine in the registry. Its module is imported when one of its models is first used.

    The module defines two functions. `load_model(config, weights, device)` builds the network,
    which is cached between jobs. `create_engine(model, options, reporter)` wraps it for one job.

    If the engine `runs_exports`, the module imports no torch, and also defines
    `load_exported(config, networks)`. That takes the place of `load_model` on the CPU, for a model
    with ONNX graphs. It gets them by the stems of their files, and raises ValueError or KeyError if
    one is damaged or missing.

    If it `takes_guide`, `create_engine` has a fourth argument: a function that loads a `Guide`.
    """

    module: str
    bundled: tuple[str, ...]  # the names of its models in `BUNDLED_FOLDER`
    runs_exports: bool = False
    takes_guide: bool = False


ENGINES = {  # by the name that a model's config.json gives as "engine"
    "motion": EngineEntry(
        "anytween.engines.motion.engine", bundled=("default",), runs_exports=True
    ),
    "npvp": EngineEntry(
        "anytween.engines.npvp.entry",
        bundled=("radar", "digits"),
        runs_exports=True,
        takes_guide=True,
    ),
    "diffusion": EngineEntry("anytween.engines.diffusion.engine", bundled=("sparks",)),
}
FOOTAGE = "footage"  # the diffusion engine's model with no weights, and so no folder
BUNDLED = (*(name for entry in ENGINES.values() for name in entry.bundled), FOOTAGE)
TOY_MODELS = "digits", "sparks"  # which know only one generated scene each
BUNDLED_FOLDER = Path(__file__).parent.parent / "models"
EXPORT_DEVICES = "auto", "cpu", "cpu:0"  # the values of `device` for which an export is used
# What an engine raises for files that each parse, but are not one model.
_MISFIT_ERRORS = KeyError, IndexError, TypeError, ValueError, OverflowError, RuntimeError


def load_engine(options: EngineOptions, reporter: Reporter) -> Engine:
    """Load the model that `options` names, on its device, and return an engine that runs it.

    A model with an export runs through it on the CPU, without torch, unless a GPU is named.
    """
    options = name_model(options)
    if options.model == FOOTAGE:
        _check_options_match_engine(options, "diffusion")
        from anytween.engines.diffusion.footage.engine import FootageEngine

        return FootageEngine(options, reporter)
    if options.model not in BUNDLED and is_pretrained(options.model):
        name, model = "diffusion", _load_pretrained(options, reporter)
    else:
        name, model = _load_own_model(options, reporter)
        _check_options_match_engine(options, name)
    entry = ENGINES[name]
    arguments = model, options, reporter, *([load_guide] if entry.takes_guide else [])
    engine: Engine = import_module(entry.module).create_engine(*arguments)
    return engine


def load_guide() -> Guide:
    """Load the default model on the CPU, as the guide that another engine builds on."""
    return cast(Guide, load_engine(EngineOptions("default", device="cpu"), Reporter()))


def _load_pretrained(options: EngineOptions, reporter: Reporter) -> object:
    """Load a diffusers pipeline or VideoCrafter2, as a backbone of the diffusion engine."""
    _check_options_match_engine(options, "diffusion")  # before a download of gigabytes
    hub.require_extra(f"the model {options.model}", "diffusion", *hub.TORCH_MODULES)
    from anytween.engines.devices import choose_device
    from anytween.engines.diffusion.pretrained import load_backbone

    device = choose_device(options.device, reporter.note)
    return load_backbone(options.model, options.prompt or "", device, reporter.warn, options)


def _load_own_model(options: EngineOptions, reporter: Reporter) -> tuple[str, object]:
    """Load a model from its export or else its weights, and return its engine's name with it."""
    path = find_model(options.model)
    files = [path, *(file for pattern in MODEL_PATTERNS for file in path.glob(pattern))]
    mtimes = tuple(file.stat().st_mtime_ns for file in files)
    if str(options.device) not in EXPORT_DEVICES:
        purpose = format_option("device", str(options.device))
    elif path.is_dir() and (exported := _load_export(path, mtimes)):
        return exported
    else:
        purpose = f"the model {options.model}"
    hub.require_extra(purpose, "torch", *hub.TORCH_MODULES)
    from anytween.engines.devices import choose_device

    return _load_model(path, choose_device(options.device, reporter.note), mtimes)


def _check_options_match_engine(options: EngineOptions, engine: str) -> None:
    """Raise OptionError if an option that belongs to another engine has been set."""
    for keyword, (option, default) in options.list_options().items():
        if option.engine not in ("", engine) and getattr(options, keyword) not in (default, ""):
            model = ENGINES[option.engine].bundled[0]
            if option.engine == "diffusion" and options.source and "prompt" not in keyword:
                model = FOOTAGE  # which, unlike the toy, suits the user's clip
            example = format_option("model", model)
            raise OptionError(
                f"{format_option(keyword)} needs a {option.engine} model, such as {example}"
            )


def open_model(model: str | Path) -> tuple[dict[str, Any], dict[str, "torch.Tensor"]]:
    """Read a model's configuration and weights. A single file is a checkpoint of NPVP's authors."""
    path = find_model(model)
    if not path.is_file():
        return read_model(path)
    from anytween.engines.npvp.convert_checkpoint import read_checkpoint

    return read_checkpoint(path)


@lru_cache(maxsize=2)
def _load_export(path: Path, mtimes: tuple[int, ...]) -> tuple[str, object] | None:
    """Load a model's ONNX graphs, and return its engine's name with them, or None if it has none.

    `mtimes` is only part of the cache's key, so that a rewritten model is read again.
    """
    config, networks = read_export(path)
    name = _get_engine_name(config, path)
    if not (networks and ENGINES[name].runs_exports):
        return None
    try:
        return name, import_module(ENGINES[name].module).load_exported(config, networks)
    except _MISFIT_ERRORS as error:
        raise ModelError(f"the model in {path} is damaged: its files do not fit") from error


@lru_cache(maxsize=2)
def _load_model(path: Path, device: "torch.device", mtimes: tuple[int, ...]) -> tuple[str, object]:
    """Build a model's network, and return its engine's name with it.

    `mtimes` is only part of the cache's key, so that a rewritten model is read again.
    """
    import torch

    from anytween.engines.devices import describe_device_error

    with torch.random.fork_rng(devices=[]):  # building a network draws from the host's generator
        config, weights = open_model(path)
        name = _get_engine_name(config, path)
        try:
            return name, import_module(ENGINES[name].module).load_model(config, weights, device)
        except _MISFIT_ERRORS as error:
            if device.type == "cpu":
                raise ModelError(f"the model in {path} is damaged: its files do not fit") from error
            _load_model(path, torch.device("cpu"), mtimes)  # raises if the files are at fault
            raise ModelError(
                f"the {device} device failed to load the model: {describe_device_error(error)};"
                f" use {format_option('device', 'cpu')}"
            ) from error


def _get_engine_name(config: dict[str, Any], path: Path) -> str:
    """Return the engine that a model's configuration names. Raise ModelError if it is unknown."""
    name = str(config.get("engine"))
    if name not in ENGINES:
        raise ModelError(f"{path} needs the engine {name!r}; this release has {', '.join(ENGINES)}")
    return name


def find_model(model: str | Path) -> Path:
    """Return the path of a bundled name, a folder, a file, or a Hugging Face id, downloaded."""
    if model == FOOTAGE:
        raise ModelError(f"the model {FOOTAGE} has no weights: it works from each clip as it comes")
    if model in BUNDLED:
        return BUNDLED_FOLDER / model
    if Path(model).exists():
        return Path(model).absolute()
    if hub.is_repo_id(model):
        return _download(str(model))
    names = ", ".join(BUNDLED)
    raise ModelError(f"model not found: {model}; give a folder, a Hugging Face id or: {names}")


def name_model(options: EngineOptions) -> EngineOptions:
    """Return the options with the default model, if they name none."""
    return replace(options, model="default") if options.model == AUTO_MODEL else options


def resolve_model(options: EngineOptions) -> EngineOptions:
    """Make a model's path absolute, so that a later change of directory cannot swap the model.

    Reports name the model by that path too. It cannot start with = or +, so a spreadsheet never
    takes it for a formula.
    """
    if options.model in (AUTO_MODEL, *BUNDLED) or not Path(options.model).exists():
        return options
    return replace(options, model=Path(options.model).absolute())


@cache
def _download(repository: str) -> Path:
    """Fetch a model's files from Hugging Face, and return their folder."""
    try:
        return hub.download_snapshot(repository, MODEL_PATTERNS)
    except ModelError as error:
        raise ModelError(
            f"model not found: {repository} is not a folder, and Hugging Face did not serve it"
            + hub.explain_failure(error)
        ) from error
