"""Other people's video diffusion models as backbones, through diffusers."""

from functools import lru_cache
from pathlib import Path

import torch

from anytween import hub
from anytween.engines.diffusion.backbone import Backbone
from anytween.engines.diffusion.pretrained import cost
from anytween.engines.diffusion.pretrained.guided import Guided
from anytween.engines.diffusion.pretrained.sources import Source, find_source
from anytween.errors import ModelError
from anytween.extras import require
from anytween.timeline import Note


def is_pretrained(model: str | Path) -> bool:
    """Whether a folder or Hugging Face id holds a diffusers pipeline or VideoCrafter2's file."""
    return find_source(model) is not None


def load_backbone(model: str | Path, prompt: str, device: torch.device, note: Note) -> Backbone:
    """`note` hears of a large download or a slow run beforehand. Another prompt loads nothing."""
    source = find_source(model)
    if source is None:
        raise ModelError(f"{model} is neither a diffusers pipeline nor VideoCrafter2")
    source.check()
    require(f"the model {model}", "diffusion", "diffusers", "transformers", "accelerate", "ftfy")
    for warning in cost.warnings(source, device):
        note(warning)
    folder = source.folder()
    stamp = max(path.stat().st_mtime_ns for name in source.files for path in folder.glob(name))
    return _load(source, folder, device, stamp).prompted(prompt)


@lru_cache(maxsize=1)
@torch.random.fork_rng(devices=[])  # building a network draws from the caller's generator
def _load(source: Source, folder: Path, device: torch.device, stamp: int) -> Guided:
    """`stamp` is only there so that a model which has been rewritten is read again."""
    with hub.quiet("diffusers", "transformers"):
        from anytween.engines.diffusion.pretrained.videocrafter import VideoCrafter
        from anytween.engines.diffusion.pretrained.wan import Wan

        try:
            return Wan(folder, device) if source.pipeline else VideoCrafter(folder, device)
        except (ModelError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # each reader of foreign files fails in its own way
            reason = str(error).strip().partition("\n")[0]
            raise ModelError(f"cannot load {source.name}: {reason}") from error
