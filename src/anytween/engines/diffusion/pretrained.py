"""Loading pretrained backbones: VideoCrafter2, and the Wan and SkyReels-V2 pipelines.

A model is a local folder or a Hugging Face id. Before any weights are fetched, the user is warned
of a large download, or of a run that would take hours on the CPU. diffusers is imported only when
a model is loaded.
"""

import math
import timeit
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch

from anytween import hub
from anytween.engines.base import MAX_AREA_RATIO, suggest_size
from anytween.engines.diffusion.backbone import Backbone, BackboneConfig
from anytween.engines.diffusion.pretrained_source import (
    CHECKPOINT,
    MODEL_INDEX,
    PretrainedSource,
    find_source,
)
from anytween.engines.diffusion.text_to_video import TextToVideoBackbone
from anytween.errors import ModelError, format_option
from anytween.options import EngineOptions
from anytween.progress import Note

FORCING_PIPELINE = "SkyReelsV2DiffusionForcingPipeline"
PIPELINES = ("WanPipeline", "SkyReelsV2Pipeline", FORCING_PIPELINE)
VIDEOCRAFTER_SIZE, WAN_SIZE = (512, 320), (832, 480)
SKYREELS_SIZE, TI2V_SIZE = (960, 544), (1280, 704)
MAX_RATE_RATIO = 1.25  # between the footage's rate and the model's, beyond which the user is told
WAN_TEXT_TOKENS = 512
LARGE_DOWNLOAD_BYTES = 500e6
VIDEOCRAFTER_FLOP = 25.2e12  # in one evaluation, with CFG
CPU_WARNING_FLOP = 1e12  # in one evaluation; above this, a run on the CPU gets a warning
MIN_LOOP_NFE, MAX_LOOP_NFE = 66, 454  # by the clean and the cpag sampler


def load_backbone(
    model: str | Path,
    prompt: str,
    device: torch.device,
    warn: Note,
    options: EngineOptions | None = None,
) -> Backbone:
    """Download a pretrained model if need be, and return it on `device`, conditioned on `prompt`.

    `options` has any negative prompt, and the footage's size and rate. `warn` is told beforehand of
    a large download, a slow run, or footage that the model does not suit. The networks are cached,
    so that another prompt loads nothing. Raises ModelError if the model is unsupported or damaged.
    """
    options, own_size = options or EngineOptions(), VIDEOCRAFTER_SIZE
    source = find_source(model)
    if source is None:
        raise ModelError(f"{model} is neither a diffusers pipeline nor VideoCrafter2")
    if source.is_pipeline:
        index = source.read_json(MODEL_INDEX)
        kind, own_size = index.get("_class_name"), get_pipeline_size(index)
        if kind not in PIPELINES:
            raise ModelError(
                f"{source.name} is a {kind}; anytween runs VideoCrafter2, and the text-to-video"
                " pipelines of Wan and SkyReels-V2"
            )
    packages = "diffusers", "transformers", "accelerate", "ftfy"
    hub.require_extra(f"the model {model}", "diffusion", *packages)
    footage = options.source
    size = footage.size if footage else options.size or own_size
    if math.prod(size) > MAX_AREA_RATIO * math.prod(own_size):
        better = format_option(
            "size", "{}x{}".format(*suggest_size(size, own_size, 32 if source.is_pipeline else 64))
        )
        warn(
            "{}x{} is far larger than the {}x{} that this model learned on,".format(
                *size, *own_size
            )
            + f" which costs memory and spoils the picture; use {better}."
        )
    _warn_of_costs(source, size, device, warn)
    name, patterns = source.name, source.patterns
    folder = hub.download_snapshot(name, patterns) if source.is_remote else Path(name).absolute()
    mtime = max(path.stat().st_mtime_ns for pattern in patterns for path in folder.glob(pattern))
    rate = float(footage.rate) if footage and footage.has_timestamps and footage.count > 1 else None
    backbone = _load_networks(source, folder, device, mtime).for_job(options.negative_prompt, rate)
    if shortfall := backbone.placement.find_shortfall(math.prod(size)):
        warn(
            f"Decoding frames this large needs about {shortfall / 1e9:.1f} GB more than the GPU"
            f" has free; use a smaller {format_option('size')}."
        )
    told = backbone.get_told_rate()
    if rate and max(rate / told, told / rate) > MAX_RATE_RATIO:
        warn(
            f"This model makes motion for {told:g} fps and the clip has {rate:.4g}, so the new"
            f" frames may move {'faster' if rate > told else 'slower'}; retime it to that first."
        )
    return backbone.with_prompt(prompt)


def get_pipeline_size(index: Mapping[str, Any]) -> tuple[int, int]:
    """Return the size that a pipeline of the Wan family learned on, from its model_index.json."""
    if str(index.get("_class_name")).startswith("SkyReels"):
        return SKYREELS_SIZE
    return TI2V_SIZE if index.get("expand_timesteps") else WAN_SIZE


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


def _warn_of_costs(
    source: PretrainedSource, size: tuple[int, int], device: torch.device, warn: Note
) -> None:
    """Warn of a large download, and of how long a large model would take on this CPU."""
    flop = _estimate_flop(source, size)
    missing = hub.count_missing_bytes(source.name, source.patterns) if source.is_remote else 0
    if missing > LARGE_DOWNLOAD_BYTES:
        from huggingface_hub.constants import HF_HUB_CACHE

        warn(f"Downloading {missing / 1e9:.1f} GB of {source.name} into {HF_HUB_CACHE}, once.")
    if device.type == "mps" and flop > CPU_WARNING_FLOP:
        warn(
            f"On a Mac's GPU, a loop from {source.name} may take hours ({MIN_LOOP_NFE} or"
            f" more evaluations of {flop / 1e12:.0f} TFLOP)."
        )
    if device.type == "cpu" and flop > CPU_WARNING_FLOP:
        hours = flop / _measure_flop_per_second() / 3600
        width, height = size
        warn(
            f"On this CPU at its best, a loop at {width}x{height} from {source.name} takes"
            f" {MIN_LOOP_NFE * hours:,.1f} to {MAX_LOOP_NFE * hours:,.0f} hours ({MIN_LOOP_NFE} to"
            f" {MAX_LOOP_NFE} evaluations of {flop / 1e12:.0f} TFLOP)."
            f" Use a GPU, or try {format_option('model', 'footage')}."
        )


def _estimate_flop(source: PretrainedSource, size: tuple[int, int]) -> float:
    """Return the floating-point operations in one evaluation with CFG, for frames of `size`."""
    if not source.is_pipeline:
        checkpoint = Path(source.name, CHECKPOINT)
        is_large = source.is_remote or checkpoint.stat().st_size > LARGE_DOWNLOAD_BYTES
        return VIDEOCRAFTER_FLOP * math.prod(size) / math.prod(VIDEOCRAFTER_SIZE) if is_large else 0
    try:
        patch = 2 * source.read_json("vae/config.json").get("scale_factor_spatial", 8)
        tokens = BackboneConfig.window * (size[0] // patch) * (size[1] // patch)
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
