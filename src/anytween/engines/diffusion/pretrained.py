"""Loading pretrained backbones: VideoCrafter2, and the Wan and SkyReels-V2 pipelines.

A model is a local folder or a Hugging Face id. Before any weights are fetched, the user is warned
of a large download, or of a run that would take hours on the CPU. diffusers is imported only when
a model is loaded.
"""

import timeit
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch

from anytween import hub
from anytween.engines.diffusion.backbone import Backbone, BackboneConfig
from anytween.engines.diffusion.pretrained_source import (
    CHECKPOINT,
    MODEL_INDEX,
    PretrainedSource,
    find_source,
)
from anytween.engines.diffusion.text_to_video import TextToVideoBackbone
from anytween.errors import ModelError, format_option
from anytween.progress import Note

FORCING_PIPELINE = "SkyReelsV2DiffusionForcingPipeline"
PIPELINES = ("WanPipeline", "SkyReelsV2Pipeline", FORCING_PIPELINE)
VIDEOCRAFTER_SIZE, WAN_SIZE = (512, 320), (832, 480)
WAN_TEXT_TOKENS = 512
LARGE_DOWNLOAD_BYTES = 500e6
VIDEOCRAFTER_FLOP = 25.2e12  # in one evaluation, with CFG
CPU_WARNING_FLOP = 1e12  # in one evaluation; above this, a run on the CPU gets a warning
MIN_LOOP_NFE, MAX_LOOP_NFE = 66, 454  # by the clean and the cpag sampler


def load_backbone(model: str | Path, prompt: str, device: torch.device, warn: Note) -> Backbone:
    """Download a pretrained model if need be, and return it on `device`, conditioned on `prompt`.

    `warn` is told of a large download or a slow run beforehand. The networks are cached, so that
    another prompt loads nothing. Raises ModelError for a model that is unsupported or damaged.
    """
    source = find_source(model)
    if source is None:
        raise ModelError(f"{model} is neither a diffusers pipeline nor VideoCrafter2")
    if source.is_pipeline:
        kind = source.read_json(MODEL_INDEX).get("_class_name")
        if kind not in PIPELINES:
            raise ModelError(
                f"{source.name} is a {kind}; anytween runs VideoCrafter2, and the text-to-video"
                " pipelines of Wan and SkyReels-V2"
            )
    packages = "diffusers", "transformers", "accelerate", "ftfy"
    hub.require_extra(f"the model {model}", "diffusion", *packages)
    _warn_of_costs(source, device, warn)
    name, patterns = source.name, source.patterns
    folder = hub.download_snapshot(name, patterns) if source.is_remote else Path(name).absolute()
    mtime = max(path.stat().st_mtime_ns for pattern in patterns for path in folder.glob(pattern))
    return _load_networks(source, folder, device, mtime).with_prompt(prompt)


@lru_cache(maxsize=1)
@torch.random.fork_rng(devices=[])  # building a network draws from the caller's generator
def _load_networks(
    source: PretrainedSource, folder: Path, device: torch.device, mtime: int
) -> TextToVideoBackbone:
    """Build a backbone. `mtime` is only in the cache's key, so a rewritten model is read again."""
    with hub.silence_logging("diffusers", "transformers"):
        from anytween.engines.diffusion.videocrafter import VideoCrafterBackbone
        from anytween.engines.diffusion.wan import WanBackbone

        try:
            return (WanBackbone if source.is_pipeline else VideoCrafterBackbone)(folder, device)
        except (ModelError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # each reader of foreign files fails in its own way
            reason = str(error).strip().partition("\n")[0]
            raise ModelError(f"cannot load {source.name}: {reason}") from error


def _warn_of_costs(source: PretrainedSource, device: torch.device, warn: Note) -> None:
    """Warn of a large download, and of how long a large model would take on this CPU."""
    flop = _estimate_flop(source)
    missing = hub.count_missing_bytes(source.name, source.patterns) if source.is_remote else 0
    if missing > LARGE_DOWNLOAD_BYTES:
        from huggingface_hub.constants import HF_HUB_CACHE

        warn(f"Downloading {missing / 1e9:.1f} GB of {source.name} into {HF_HUB_CACHE}, once.")
    if device.type == "cpu" and flop > CPU_WARNING_FLOP:
        hours = flop / _measure_flop_per_second() / 3600
        width, height = WAN_SIZE if source.is_pipeline else VIDEOCRAFTER_SIZE
        warn(
            f"On this CPU at its best, a loop at {width}x{height} from {source.name} takes"
            f" {MIN_LOOP_NFE * hours:,.1f} to {MAX_LOOP_NFE * hours:,.0f} hours ({MIN_LOOP_NFE} to"
            f" {MAX_LOOP_NFE} evaluations of {flop / 1e12:.0f} TFLOP)."
            f" Use a GPU, or try {format_option('model', 'sparks')}."
        )


def _estimate_flop(source: PretrainedSource) -> float:
    """Return the floating-point operations in one evaluation with CFG, at the model's own size."""
    if not source.is_pipeline:
        checkpoint = Path(source.name, CHECKPOINT)
        is_large = source.is_remote or checkpoint.stat().st_size > LARGE_DOWNLOAD_BYTES
        return VIDEOCRAFTER_FLOP if is_large else 0
    try:
        patch = 2 * source.read_json("vae/config.json").get("scale_factor_spatial", 8)
        tokens = BackboneConfig.window * (WAN_SIZE[0] // patch) * (WAN_SIZE[1] // patch)
        return 2 * count_transformer_flop(source.read_json("transformer/config.json"), tokens)
    except (ArithmeticError, KeyError, TypeError) as error:
        raise ModelError(f"the model in {source.name} is damaged: {error}") from error


def count_transformer_flop(config: Mapping[str, Any], tokens: int) -> float:
    """Return the operations in one pass of a Wan transformer's blocks. A multiply-add is two."""
    width, text = config["num_attention_heads"] * config["attention_head_dim"], WAN_TEXT_TOKENS
    per_token = 6 * width + 2 * config["ffn_dim"] + 2 * (tokens + text)
    return float(2 * config["num_layers"] * width * (tokens * per_token + 2 * text * width))


@cache
def _measure_flop_per_second() -> float:
    """Time a large matrix product on the CPU, which no network runs faster than."""
    matrix = torch.ones(1024, 1024)
    return 2 * 1024**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=4))
