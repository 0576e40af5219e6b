"""Recognising a pretrained model, and getting its files."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anytween import hub
from anytween.errors import ModelError

INDEX, CHECKPOINT = "model_index.json", "model.ckpt"
VIDEOCRAFTER = "VideoCrafter/VideoCrafter2"
FORCING = "SkyReelsV2DiffusionForcingPipeline"
PIPELINES = ("WanPipeline", "SkyReelsV2Pipeline", FORCING)


@dataclass(frozen=True)
class Source:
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


def find_source(model: str | Path) -> Source | None:
    path = Path(model)
    if not hub.is_id(model):
        path = path.parent if path.name == CHECKPOINT else path
        pipeline = (path / INDEX).is_file()
        return (
            Source(str(path), False, pipeline)
            if pipeline or (path / CHECKPOINT).is_file()
            else None
        )
    if str(model).lower() == VIDEOCRAFTER.lower():
        return Source(VIDEOCRAFTER, True, False)
    try:
        hub.fetch(str(model), INDEX)
    except ModelError:
        return None
    return Source(str(model), True, True)
