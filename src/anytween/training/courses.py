"""From what the user asks for to an engine's recipe and its footage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from anytween.data.clips import draw_clip
from anytween.data.footage import picture
from anytween.data.material import Material, from_dataset, from_footage, from_scene
from anytween.data.shot import Shot
from anytween.data.takes import draw_take, grey, run_of
from anytween.engines.diffusion.network import WINDOW
from anytween.engines.diffusion.recipe import DiffusionRecipe
from anytween.engines.diffusion.settings import Settings as DiffusionSettings
from anytween.engines.models import open_model
from anytween.engines.motion.network import Dimensions as MotionDimensions
from anytween.engines.motion.recipe import MotionRecipe
from anytween.engines.npvp import presets
from anytween.engines.npvp.recipe import NpvpRecipe
from anytween.engines.npvp.settings import Settings, Task
from anytween.engines.recipe import DrawClip, Recipe
from anytween.engines.tensors import Scale, check_channels
from anytween.errors import InputError, OptionError
from anytween.evaluation.tasks import parse_tasks
from anytween.frame import Frame
from anytween.timeline import Note

Config = dict[str, Any]
LONGEST_STRIDE = 20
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


def course_for(wishes: Wishes, note: Note) -> Course:
    config, weights = (None, None) if wishes.start is None else open_model(wishes.start)
    own = config and config.get("engine")
    implied = wishes.preset or wishes.dataset or wishes.task or wishes.ablation
    engine = wishes.engine or own or ("npvp" if implied else "motion")
    if engine not in ENGINES:
        raise OptionError(f"unknown engine {engine!r}; use one of: {', '.join(ENGINES)}")
    if own and own != engine:
        raise OptionError(f"--from names a model of the {own} engine, not of {engine}")
    if not 1 <= wishes.stride <= LONGEST_STRIDE:
        raise OptionError(f"--stride must be from 1 to {LONGEST_STRIDE}")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(wishes.seed)
        course = ENGINES[engine](wishes, config, note)
    if weights:
        course.recipe.network.load_state_dict(weights)
    return course


def _motion(wishes: Wishes, config: Config | None, note: Note) -> Course:
    wishes.refuse("--engine motion", "dataset", "size", "preset", "task", "ablation")
    material = from_footage(wishes.footage, grey, np.random.default_rng(wishes.seed), note)
    runs = [run_of(shot[:: wishes.stride]) for shot in material.shots]
    dimensions = MotionDimensions(**config["dimensions"] if config else {})
    recipe = MotionRecipe(partial(draw_take, runs), dimensions)
    return Course(recipe, material.held_out, ["1+1:1@2x", "2+2:5"])


def _npvp(wishes: Wishes, config: Config | None, note: Note) -> Course:
    if config:
        wishes.refuse("--from, whose model keeps its shape", "preset", "ablation")
    preset = presets.choose(wishes.preset, wishes.dataset, wishes.ablation)
    task = _task(wishes.task) if wishes.task else None
    material = _material(wishes, note)
    frames = _sample(material)
    if config:
        settings = Settings.read(config)
        for frame in frames:
            check_channels(frame, settings.dimensions.channels)
        if not wishes.dataset:
            settings = replace(settings, scale=settings.scale.covering(frames), size=None)
    else:
        settings = preset.settings(Scale.of(frames), frames[0].size if wishes.dataset else None)
    available = _in_a_row(material, wishes, needed=sum(task) if task else 3)
    length = sum(task) if task else min(settings.dimensions.length, available)
    settings = settings.teaching(length, task, fresh=not config)
    preset = replace(preset, task=task)
    draw = _clips(material, wishes.stride, settings.scale)
    recipe = NpvpRecipe(draw, settings, preset, length, wishes.budget, fresh=not config)
    room = max(map(len, material.held_out), default=0)
    return Course(recipe, material.held_out, _trials(settings, task, room, wishes.stride))


def _diffusion(wishes: Wishes, config: Config | None, note: Note) -> Course:
    wishes.refuse("--engine diffusion", "preset", "task", "ablation")
    material = _material(wishes, note)
    frames = _sample(material)
    settings = DiffusionSettings.read(config) if config else DiffusionSettings.suiting(frames)
    for frame in frames:
        check_channels(frame, settings.dimensions.channels)
        if frame.size != settings.size:
            raise InputError("the model learns one size; use --size {}x{}".format(*settings.size))
    _in_a_row(material, wishes, needed=WINDOW)
    recipe = DiffusionRecipe(_clips(material, wishes.stride, settings.scale), settings)
    held_out = [shot[:][:: wishes.stride] for shot in material.held_out[:32]]
    return Course(recipe, held_out, ["4+4:8", "8:4"])


def _in_a_row(material: Material, wishes: Wishes, needed: int) -> int:
    """The most frames that a clip can have."""
    # Datasets have clips of the length that they are known for. Other footage may be short.
    longest = max(map(len, material.sample() if wishes.dataset else material.shots))
    available = (longest - 1) // wishes.stride + 1
    if available < needed:
        raise InputError(f"training needs {needed} frames in a row, and the most is {available}")
    return available


def _material(wishes: Wishes, note: Note) -> Material:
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


def _sample(material: Material) -> list[Frame]:
    """Frames from all over the material."""
    shots = material.sample()
    places = [(shot, n) for shot in shots for n in range(0, len(shot), len(shots) // 2 + 4)]
    return [Frame.from_array(shot[n : n + 1][0]) for shot, n in places]


def _clips(material: Material, stride: int, scale: Scale) -> DrawClip:
    return lambda *wanted: scale.inward(draw_clip(material.shots, stride, *wanted))


def _task(text: str) -> Task:
    task, *others = parse_tasks(text)
    if others or task.scattered or task.stride > 1:
        raise OptionError(f"--task takes one task such as 5+5:5, 5:10 or 0+5:10, not {text!r}")
    return Task(task.before, task.hidden, task.after)


def _trials(settings: Settings, task: Task | None, room: int, stride: int) -> list[str]:
    """The model's tasks at its own rate, cut down to held-out shots of `room` frames."""
    length, rate = settings.dimensions.length, f"@{stride}x" if stride > 1 else ""
    if task:
        tasks = [task]
    else:
        length = max(3, min(length, (room - 1) // stride + 1))
        side, past = min(settings.context, length // 3), min(settings.history, length // 2 + 1)
        tasks = [Task(side, length - 2 * side, side), Task(past, length - past, 0)]
    # Between frames a stride apart, each hidden step hides that many frames, and so does the last.
    return [
        f"{before}+{after}:{hidden * stride + (stride - 1) * bool(before and after)}{rate}"
        for before, hidden, after in tasks
    ]


ENGINES: dict[str, Callable[[Wishes, Config | None, Note], Course]]
ENGINES = {"motion": _motion, "npvp": _npvp, "diffusion": _diffusion}
