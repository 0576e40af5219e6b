"""Telling a pretrained backbone from anytween's own models, which takes no torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anytween import hub
from anytween.errors import ModelError

MODEL_INDEX, CHECKPOINT = "model_index.json", "model.ckpt"
VIDEOCRAFTER_ID = "VideoCrafter/VideoCrafter2"


@dataclass(frozen=True)
class PretrainedSource:
    """Where a pretrained model's files are, and which kind they are."""

    name: str  # a folder, or a Hugging Face id
    is_remote: bool
    is_pipeline: bool  # of diffusers, as opposed to VideoCrafter2's checkpoint

    @property
    def patterns(self) -> list[str]:
        """Globs for the files that are needed. A pipeline's match no code and no pickle."""
        pipeline_files = [MODEL_INDEX, "*/*.json", "*/*.model", "*/*.safetensors"]
        return pipeline_files if self.is_pipeline else [CHECKPOINT]

    def read_json(self, name: str) -> dict[str, Any]:
        """Read one of a pipeline's JSON files, without fetching any weights."""
        path = hub.download_file(self.name, name) if self.is_remote else Path(self.name, name)
        try:
            return dict(json.loads(path.read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise ModelError(f"the model in {self.name} is damaged: cannot read {name}") from error


def is_pretrained(model: str | Path) -> bool:
    """Return whether a folder or Hugging Face id holds a diffusers pipeline or VideoCrafter2."""
    return find_source(model) is not None


def find_source(model: str | Path) -> PretrainedSource | None:
    """Return where a pretrained model is, or None if `model` names something else."""
    # A clone of the authors' code is a folder named like the id's first half.
    if str(model).lower() == VIDEOCRAFTER_ID.lower() and not Path(model).exists():
        return PretrainedSource(VIDEOCRAFTER_ID, is_remote=True, is_pipeline=False)
    if not hub.is_repo_id(model):
        path = Path(model)
        folder = path.parent if path.name == CHECKPOINT else path
        is_pipeline = (folder / MODEL_INDEX).is_file()
        if is_pipeline or (folder / CHECKPOINT).is_file():
            return PretrainedSource(str(folder), is_remote=False, is_pipeline=is_pipeline)
        return None
    try:
        hub.download_file(str(model), MODEL_INDEX)
    except ModelError:
        return None
    return PretrainedSource(str(model), is_remote=True, is_pipeline=True)
