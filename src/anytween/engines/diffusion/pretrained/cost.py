"""What a pretrained model will take to download and to run, worked out before either."""

import timeit
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import torch

from anytween import hub
from anytween.engines.diffusion.backbone import Traits
from anytween.engines.diffusion.pretrained.sources import CHECKPOINT, Source
from anytween.errors import ModelError

LARGE = 500e6  # bytes
HOPELESS = 1e12  # operations in one evaluation
FEWEST, MOST = 66, 454  # evaluations of a loop, by the clean and the cpag sampler
VIDEOCRAFTER = 25.2e12, (512, 320)  # operations in one evaluation, with guidance, at that size
SIZE, TEXT = (832, 480), 512  # pixels and tokens of text, for the Wan family


def warnings(source: Source, device: torch.device) -> Iterator[str]:
    operations, size = _operations(source)
    if source.remote and (missing := hub.missing_bytes(source.name, source.files)) > LARGE:
        from huggingface_hub.constants import HF_HUB_CACHE

        yield f"Downloading {missing / 1e9:.1f} GB of {source.name} into {HF_HUB_CACHE}, once."
    if device.type == "cpu" and operations > HOPELESS:
        hours = operations / _speed() / 3600
        yield (
            f"On this CPU at its best, a loop at {size[0]}x{size[1]} from {source.name} takes"
            f" {FEWEST * hours:,.1f} to {MOST * hours:,.0f} hours ({FEWEST} to {MOST} evaluations"
            f" of {operations / 1e12:.0f} TFLOP). Use a GPU, or try --model sparks."
        )


def transformer_operations(config: Mapping[str, Any], tokens: int) -> float:
    """In one pass through the blocks of a Wan transformer. A multiply-add counts as two."""
    width = config["num_attention_heads"] * config["attention_head_dim"]
    each = 6 * width + 2 * config["ffn_dim"] + 2 * (tokens + TEXT)
    return float(2 * config["num_layers"] * width * (tokens * each + 2 * TEXT * width))


def _operations(source: Source) -> tuple[float, tuple[int, int]]:
    if not source.pipeline:
        whole = source.remote or Path(source.name, CHECKPOINT).stat().st_size > LARGE
        return VIDEOCRAFTER if whole else (0, SIZE)
    try:
        patch = 2 * source.config("vae/config.json").get("scale_factor_spatial", 8)
        tokens = Traits.window * (SIZE[0] // patch) * (SIZE[1] // patch)
        return 2 * transformer_operations(source.config("transformer/config.json"), tokens), SIZE
    except (ArithmeticError, KeyError, TypeError) as error:
        raise ModelError(f"the model in {source.name} is damaged: {error}") from error


@cache
def _speed() -> float:
    """Operations a second in a large matrix product, which no network beats."""
    matrix = torch.ones(1024, 1024)
    return 2 * 1024**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=4))
