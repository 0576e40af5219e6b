"""Recognising a pretrained model, and getting its files."""

import json
import timeit
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch

from anytween import hub
from anytween.engines.diffusion.backbone import Backbone, BackboneConfig
from anytween.engines.diffusion.latent_model import Guided
from anytween.errors import ModelError, format_option
from anytween.hub import require_extra
from anytween.progress import Note

# Recognising a pretrained model, and getting its files.

INDEX, CHECKPOINT = "model_index.json", "model.ckpt"
VIDEOCRAFTER = "VideoCrafter/VideoCrafter2"
FORCING = "SkyReelsV2DiffusionForcingPipeline"
PIPELINES = ("WanPipeline", "SkyReelsV2Pipeline", FORCING)


@dataclass(frozen=True)
class PretrainedSource:
    name: str
    remote: bool
    pipeline: bool  # as opposed to VideoCrafter2's checkpoint

    @property
    def files(self) -> list[str]:
        """Of pipelines, nothing that is code or a pickle."""
        return (
            [INDEX, "*/*.json", "*/*.model", "*/*.safetensors"] if self.pipeline else [CHECKPOINT]
        )

    def folder(self) -> Path:
        return hub.snapshot(self.name, self.files) if self.remote else Path(self.name).absolute()

    def check(self) -> None:
        """Refuse a pipeline of another kind."""
        if self.pipeline and (kind := self.config(INDEX).get("_class_name")) not in PIPELINES:
            raise ModelError(
                f"{self.name} is a {kind}; anytween runs VideoCrafter2, and the text-to-video"
                " pipelines of Wan and SkyReels-V2"
            )

    def config(self, name: str) -> dict[str, Any]:
        """One of a pipeline's JSON files, which can be had before any weights."""
        path = hub.fetch(self.name, name) if self.remote else Path(self.name, name)
        try:
            return dict(json.loads(path.read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise ModelError(f"the model in {self.name} is damaged: cannot read {name}") from error


def find_source(model: str | Path) -> PretrainedSource | None:
    path = Path(model)
    if not hub.is_id(model):
        path = path.parent if path.name == CHECKPOINT else path
        pipeline = (path / INDEX).is_file()
        return (
            PretrainedSource(str(path), False, pipeline)
            if pipeline or (path / CHECKPOINT).is_file()
            else None
        )
    if str(model).lower() == VIDEOCRAFTER.lower():
        return PretrainedSource(VIDEOCRAFTER, True, False)
    try:
        hub.fetch(str(model), INDEX)
    except ModelError:
        return None
    return PretrainedSource(str(model), True, True)


# What a pretrained model will take to download and to run, worked out before either.

LARGE = 500e6  # bytes
HOPELESS = 1e12  # operations in one evaluation
FEWEST, MOST = 66, 454  # evaluations of a loop, by the clean and the cpag sampler
VIDEOCRAFTER_COST = 25.2e12, (512, 320)  # operations in one evaluation, with guidance, at that size
SIZE, TEXT = (832, 480), 512  # pixels and tokens of text, for the Wan family


def warnings(source: PretrainedSource, device: torch.device) -> Iterator[str]:
    operations, size = _operations(source)
    if source.remote and (missing := hub.missing_bytes(source.name, source.files)) > LARGE:
        from huggingface_hub.constants import HF_HUB_CACHE

        yield f"Downloading {missing / 1e9:.1f} GB of {source.name} into {HF_HUB_CACHE}, once."
    if device.type == "cpu" and operations > HOPELESS:
        hours = operations / _speed() / 3600
        yield (
            f"On this CPU at its best, a loop at {size[0]}x{size[1]} from {source.name} takes"
            f" {FEWEST * hours:,.1f} to {MOST * hours:,.0f} hours ({FEWEST} to {MOST} evaluations"
            f" of {operations / 1e12:.0f} TFLOP). Use a GPU, or try {format_option('model', 'sparks')}."
        )


def transformer_operations(config: Mapping[str, Any], tokens: int) -> float:
    """In one pass through the blocks of a Wan transformer. A multiply-add counts as two."""
    width = config["num_attention_heads"] * config["attention_head_dim"]
    each = 6 * width + 2 * config["ffn_dim"] + 2 * (tokens + TEXT)
    return float(2 * config["num_layers"] * width * (tokens * each + 2 * TEXT * width))


def _operations(source: PretrainedSource) -> tuple[float, tuple[int, int]]:
    if not source.pipeline:
        whole = source.remote or Path(source.name, CHECKPOINT).stat().st_size > LARGE
        return VIDEOCRAFTER_COST if whole else (0, SIZE)
    try:
        patch = 2 * source.config("vae/config.json").get("scale_factor_spatial", 8)
        tokens = BackboneConfig.window * (SIZE[0] // patch) * (SIZE[1] // patch)
        return 2 * transformer_operations(source.config("transformer/config.json"), tokens), SIZE
    except (ArithmeticError, KeyError, TypeError) as error:
        raise ModelError(f"the model in {source.name} is damaged: {error}") from error


@cache
def _speed() -> float:
    """Operations a second in a large matrix product, which no network beats."""
    matrix = torch.ones(1024, 1024)
    return 2 * 1024**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=4))


# Other people's video diffusion models as backbones, through diffusers.


def is_pretrained(model: str | Path) -> bool:
    """Whether a folder or Hugging Face id holds a diffusers pipeline or VideoCrafter2's file."""
    return find_source(model) is not None


def load_backbone(model: str | Path, prompt: str, device: torch.device, note: Note) -> Backbone:
    """`note` hears of a large download or a slow run beforehand. Another prompt loads nothing."""
    source = find_source(model)
    if source is None:
        raise ModelError(f"{model} is neither a diffusers pipeline nor VideoCrafter2")
    source.check()
    require_extra(
        f"the model {model}", "diffusion", "diffusers", "transformers", "accelerate", "ftfy"
    )
    for warning in warnings(source, device):
        note(warning)
    folder = source.folder()
    stamp = max(path.stat().st_mtime_ns for name in source.files for path in folder.glob(name))
    return _load(source, folder, device, stamp).prompted(prompt)


@lru_cache(maxsize=1)
@torch.random.fork_rng(devices=[])  # building a network draws from the caller's generator
def _load(source: PretrainedSource, folder: Path, device: torch.device, stamp: int) -> Guided:
    """`stamp` is only there so that a model which has been rewritten is read again."""
    with hub.quiet("diffusers", "transformers"):
        from anytween.engines.diffusion.videocrafter import VideoCrafter
        from anytween.engines.diffusion.wan import Wan

        try:
            return Wan(folder, device) if source.pipeline else VideoCrafter(folder, device)
        except (ModelError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # each reader of foreign files fails in its own way
            reason = str(error).strip().partition("\n")[0]
            raise ModelError(f"cannot load {source.name}: {reason}") from error
