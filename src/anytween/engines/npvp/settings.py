"""All that an NPVP model's config.json holds."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from anytween.engines.folder import check_counts
from anytween.engines.npvp.contexts import Task
from anytween.engines.npvp.dimensions import LONGEST, Dimensions
from anytween.engines.tensors import Scale
from anytween.limits import WIDEST


@dataclass(frozen=True)
class Settings:
    dimensions: Dimensions
    scale: Scale
    size: tuple[int, int] | None  # of the frames that it takes; without one, it works in tiles
    context: int  # frames that it uses on each side of a gap
    history: int  # and for the future or the past

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        size = None if config["size"] is None else (int(config["size"][0]), int(config["size"][1]))
        dimensions = Dimensions(**config["dimensions"])
        counts = config["context"], config["history"]
        check_counts(1, LONGEST, *counts)
        check_counts(1, WIDEST, *size or ())
        return cls(dimensions, Scale.read(config["scale"], dimensions.channels), size, *counts)

    def config(self) -> dict[str, Any]:
        return {"engine": "npvp", **asdict(self)}

    def teaching(self, length: int, task: Task | None, fresh: bool) -> Self:
        """As it will be after learning from clips of `length`. A used model keeps its own clock."""
        dimensions = replace(self.dimensions, length=length) if fresh else self.dimensions
        context = history = max(task.before, task.after) if task else 0
        context = context or min(self.context, max(1, length // 2 - 1))
        history = history or min(self.history, length - 1)
        return replace(self, dimensions=dimensions, context=context, history=history)
