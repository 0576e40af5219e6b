"""What the user asks of training, and what an engine's setup makes of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anytween.conversion import Size
from anytween.data.shot import Shot
from anytween.engines.recipe import Recipe
from anytween.errors import OptionError

Config = dict[str, Any]
SCENE = Path("sparks")  # stands for the generated scene, unless there is such a file


@dataclass(frozen=True)
class Options:
    footage: Sequence[Path]
    engine: str | None
    start: str | Path | None
    dataset: str | None
    size: Size | None
    stride: int
    preset: str | None
    task: str | None
    ablation: str | None
    budget: float
    seed: int

    @property
    def scene(self) -> bool:
        return list(self.footage) == [SCENE] and not (self.dataset or SCENE.exists())

    def lasting(self) -> dict[str, str]:
        """Those that a stopped run must keep. Files go by name, since they may have moved."""
        paths = {"footage": self.footage, "--from": [self.start] if self.start else []}
        names = {key: sorted(Path(p).resolve().name for p in paths[key]) for key in paths}
        plain = "dataset", "size", "stride", "preset", "task", "ablation", "seed"
        chosen = names | {f"--{name}": getattr(self, name) for name in plain}
        return {option: str(value) for option, value in chosen.items()}

    def refuse(self, reason: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise OptionError(f"--{name} does not go with {reason}")


@dataclass(frozen=True)
class Setup:
    recipe: Recipe
    held_out: Sequence[Shot]
    tasks: Sequence[str]  # to try the result on
