"""What the user asks of training, and the footage that every engine's course draws on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from anytween.data.clips import draw_clip
from anytween.data.footage import picture
from anytween.data.material import Material, from_dataset, from_footage, from_scene
from anytween.data.shot import Shot
from anytween.engines.recipe import DrawClip, Recipe
from anytween.engines.tensors import Scale
from anytween.errors import InputError, OptionError
from anytween.frame import Frame
from anytween.timeline import Note

Config = dict[str, Any]
SCENE = Path("sparks")  # stands for the generated scene, unless there is such a file


@dataclass(frozen=True)
class Wishes:
    footage: Sequence[Path]
    engine: str | None
    start: str | Path | None
    dataset: str | None
    size: tuple[int, int] | None
    stride: int
    preset: str | None
    task: str | None
    ablation: str | None
    budget: float
    seed: int

    def refuse(self, reason: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise OptionError(f"--{name} does not go with {reason}")


@dataclass(frozen=True)
class Course:
    recipe: Recipe
    held_out: Sequence[Shot]
    tasks: Sequence[str]  # to try the result on


def material_for(wishes: Wishes, note: Note) -> Material:
    if list(wishes.footage) == [SCENE] and not (wishes.dataset or SCENE.exists()):
        wishes.refuse("the generated scene, which has its own size", "size")
        return from_scene()
    if wishes.dataset is None:
        rng = np.random.default_rng(wishes.seed)
        return from_footage(wishes.footage, partial(picture, size=wishes.size), rng, note)
    wishes.refuse("--dataset, which has its own size", "size")
    if len(wishes.footage) != 1:
        raise OptionError("--dataset takes one folder, the dataset's own")
    return from_dataset(wishes.dataset, wishes.footage[0])


def in_a_row(material: Material, wishes: Wishes, needed: int) -> int:
    """The most frames that a clip can have."""
    # Datasets have clips of the length that they are known for. Other footage may be short.
    longest = max(map(len, material.sample() if wishes.dataset else material.shots))
    available = (longest - 1) // wishes.stride + 1
    if available < needed:
        raise InputError(f"training needs {needed} frames in a row, and the most is {available}")
    return available


def sample_of(material: Material) -> list[Frame]:
    """Frames from all over the material."""
    shots = material.sample()
    places = [(shot, n) for shot in shots for n in range(0, len(shot), len(shots) // 2 + 4)]
    return [Frame.from_array(shot[n : n + 1][0]) for shot, n in places]


def clips_of(material: Material, stride: int, scale: Scale) -> DrawClip:
    return lambda *wanted: scale.inward(draw_clip(material.shots, stride, *wanted))
