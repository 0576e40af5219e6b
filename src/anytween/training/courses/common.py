"""What the user asks of training, and the footage that every engine's course draws on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from anytween.data.clips import draw_clip
from anytween.data.footage import picture
from anytween.data.material import Material, Picture, from_dataset, from_footage, from_scene
from anytween.data.shot import Shot
from anytween.engines.recipe import DrawClip, Recipe
from anytween.engines.tensors import Scale, check_channels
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

    @property
    def scene(self) -> bool:
        return list(self.footage) == [SCENE] and not (self.dataset or SCENE.exists())

    def options(self) -> dict[str, str]:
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
class Course:
    recipe: Recipe
    held_out: Sequence[Shot]
    tasks: Sequence[str]  # to try the result on


def footage_for(wishes: Wishes, way: Picture, note: Note) -> Material:
    rng = np.random.default_rng(wishes.seed)
    return from_footage(wishes.footage, way, rng, note, wishes.stride)


def material_for(wishes: Wishes, note: Note) -> Material:
    if wishes.scene:
        wishes.refuse("the generated scene, which has its own size", "size")
        return from_scene()
    if wishes.dataset is None:
        return footage_for(wishes, partial(picture, size=wishes.size), note)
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
        apart = f" at --stride {wishes.stride}" * (wishes.stride > 1)
        raise InputError(
            f"training needs {needed} frames in a row{apart},"
            f" and the most outside the held-out part is {available}"
        )
    return available


def sample_of(material: Material) -> list[Frame]:
    """Frames from all over the material."""
    shots = material.sample()
    places = [(shot, n) for shot in shots for n in range(0, len(shot), len(shots) // 2 + 4)]
    return [Frame.from_array(shot[n : n + 1][0]) for shot, n in places]


def check_fit(frames: Sequence[Frame], channels: int) -> None:
    """Refuse footage that a model with that many channels cannot go on learning from."""
    for frame in frames:
        check_channels(frame, channels, "leave out --from")


def clips_of(material: Material, stride: int, scale: Scale) -> DrawClip:
    return lambda *wanted: scale.inward(draw_clip(material.shots, stride, *wanted))
