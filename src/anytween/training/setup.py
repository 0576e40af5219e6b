"""What the user asks of training, and what an engine's setup makes of it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from anytween.conversion import Size
from anytween.data.augment import draw_synthetic_clip, grey, run_of
from anytween.data.datasets import dataset_root
from anytween.data.shots import Shot, draw_clip, frame_to_picture
from anytween.data.splits import Prepare, Splits, from_dataset, from_footage, from_scene
from anytween.engines.diffusion.pixel_model import WINDOW, PixelModelConfig
from anytween.engines.diffusion.recipe import DiffusionRecipe
from anytween.engines.loading import load_engine, open_model
from anytween.engines.motion.network import MotionConfig
from anytween.engines.motion.recipe import MotionRecipe
from anytween.engines.npvp.config import (
    MAX_CLIP_FRAMES,
    PAPER_PRESETS,
    ContextLayout,
    NpvpConfig,
    choose_preset,
)
from anytween.engines.npvp.recipe import NpvpRecipe
from anytween.engines.recipe import DrawClip, Recipe
from anytween.engines.tensors import ValueScale, check_channels
from anytween.errors import InputError, OptionError, format_option
from anytween.evaluation.tasks import parse_tasks
from anytween.frame import Frame
from anytween.options import EngineOptions
from anytween.progress import Note, Reporter

# What the user asks of training, and what an engine's setup makes of it.

Config = dict[str, Any]
SCENE = Path("sparks")  # stands for the generated scene, unless there is such a file


@dataclass(frozen=True)
class TrainOptions:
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
                raise OptionError(f"{format_option(name)} does not go with {reason}")


@dataclass(frozen=True)
class TrainingSetup:
    recipe: Recipe
    held_out: Sequence[Shot]
    tasks: Sequence[str]  # to try the result on


# The footage that the options name, and the clips that a recipe draws from it.


def footage_for(options: TrainOptions, prepare: Prepare, note: Note) -> Splits:
    rng = np.random.default_rng(options.seed)
    return from_footage(options.footage, prepare, rng, note, options.stride)


def material_for(options: TrainOptions, note: Note) -> Splits:
    if options.scene:
        options.refuse("the generated scene, which has its own size", "size")
        return from_scene()
    if options.dataset is None:
        return footage_for(options, partial(frame_to_picture, size=options.size), note)
    options.refuse(f"{format_option('dataset')}, which has its own size", "size")
    return from_dataset(options.dataset, dataset_root(options.footage))


def in_a_row(material: Splits, options: TrainOptions, needed: int) -> int:
    """The most frames that a clip can have."""
    # Datasets have clips of the length that they are known for. Other footage may be short.
    longest = max(map(len, material.sample() if options.dataset else material.train))
    available = (longest - 1) // options.stride + 1
    if available < needed:
        apart = f" at {format_option('stride', options.stride)}" * (options.stride > 1)
        raise InputError(
            f"training needs {needed} frames in a row{apart},"
            f" and the most outside the held-out part is {available}"
        )
    return available


def sample_of(material: Splits) -> list[Frame]:
    """Frames from all over the material."""
    shots = material.sample()
    places = [(shot, n) for shot in shots for n in range(0, len(shot), len(shots) // 2 + 4)]
    return [Frame.from_array(shot[n : n + 1][0]) for shot, n in places]


def check_fit(frames: Sequence[Frame], channels: int) -> None:
    """Refuse footage that a model with that many channels cannot go on learning from."""
    for frame in frames:
        check_channels(frame, channels, f"leave out {format_option('start')}")


def clips_of(material: Splits, stride: int, scale: ValueScale) -> DrawClip:
    return lambda *wanted: scale.normalize(draw_clip(material.train, stride, *wanted))


# Setting the motion engine's recipe up on footage.


def motion_setup(options: TrainOptions, config: Config | None, note: Note) -> TrainingSetup:
    options.refuse(
        f"{format_option('engine', 'motion')}", "dataset", "size", "preset", "task", "ablation"
    )
    material = footage_for(options, grey, note)
    in_a_row(material, options, needed=3)
    runs = [run_of(shot[:: options.stride]) for shot in material.train]
    dimensions = MotionConfig(**config["dimensions"] if config else {})
    recipe = MotionRecipe(partial(draw_synthetic_clip, runs), dimensions, fresh=not config)
    return TrainingSetup(recipe, material.val, ["1+1:1@2x", "2+2:5"])


# Setting NPVP's recipe up on footage.

TRIED = 256  # pixels on a side of the part of large frames that the closing trial covers in tiles


def npvp_setup(options: TrainOptions, config: Config | None, note: Note) -> TrainingSetup:
    start, name = NpvpConfig.read(config) if config else None, options.preset
    task = _task(options.task) if options.task else None
    if start:
        options.refuse(
            f"{format_option('start')}, whose model keeps its shape", "preset", "ablation"
        )
        if start.dimensions.variant != "quick" and options.dataset in PAPER_PRESETS:
            name = options.dataset
    longest = start.dimensions.length if start else MAX_CLIP_FRAMES
    if task and sum(task) > longest:
        raise OptionError(
            f"{format_option('task')} spans {sum(task)} frames, and the model at most {longest}"
        )
    preset = choose_preset(name, options.dataset, options.ablation)
    material = material_for(options, note)
    frames = sample_of(material)
    size = frames[0].size if options.dataset else None
    if start:
        check_fit(frames, start.dimensions.channels)
        settings = replace(start, scale=start.scale.covering(frames), size=size)
    else:
        settings = preset.settings(ValueScale.of(frames), size)
    available = in_a_row(material, options, needed=sum(task) if task else 3)
    length = sum(task) if task else min(settings.dimensions.length, available)
    settings = settings.teaching(length, task, fresh=not config)
    preset = replace(preset, task=task)
    draw = clips_of(material, options.stride, settings.scale)
    recipe = NpvpRecipe(draw, settings, preset, length, options.budget, fresh=not config)
    room = max(map(len, material.val), default=0)
    held_out = material.val if size else [_middle(shot, note) for shot in material.val]
    return TrainingSetup(recipe, held_out, _trials(settings, task, room, options.stride))


def _middle(shot: Shot, note: Note) -> Shot:
    sides = shot[:1].shape[1:3]
    if max(sides) <= TRIED:
        return shot
    note(f"The closing trial covers the middle of each frame, up to {TRIED}x{TRIED} pixels.")
    top, left = (max(0, side - TRIED) // 2 for side in sides)
    return shot[:][:, top : top + TRIED, left : left + TRIED]


def _task(text: str) -> ContextLayout:
    with suppress(OptionError):  # which would speak of eval's --tasks
        task, *others = parse_tasks(text)
        if not (others or task.scattered or task.stride > 1):
            return ContextLayout(task.before, task.hidden, task.after)
    raise OptionError(
        f"{format_option('task')} takes one task such as 5+5:5, 5:10 or 0+5:10, not {text!r}"
    )


def _trials(settings: NpvpConfig, task: ContextLayout | None, room: int, stride: int) -> list[str]:
    """The model's tasks at its own rate, cut down to held-out shots of `room` frames."""
    length, rate = settings.dimensions.length, f"@{stride}x" if stride > 1 else ""
    if task:
        tasks = [task]
    else:
        length = max(3, min(length, (room - 1) // stride + 1))
        side, past = min(settings.context, length // 3), min(settings.history, length // 2 + 1)
        tasks = [
            ContextLayout(side, length - 2 * side, side),
            ContextLayout(past, length - past, 0),
        ]
    # Between frames a stride apart, each hidden step hides that many frames, and so does the last.
    return [
        f"{before}+{after}:{hidden * stride + (stride - 1) * bool(before and after)}{rate}"
        for before, hidden, after in tasks
    ]


# Setting the diffusion engine's recipe up on footage.


def diffusion_setup(options: TrainOptions, config: Config | None, note: Note) -> TrainingSetup:
    options.refuse(f"{format_option('engine', 'diffusion')}", "preset", "task", "ablation")
    material = material_for(options, note)
    frames = sample_of(material)
    settings = PixelModelConfig.read(config) if config else PixelModelConfig.suiting(frames)
    if any(frame.size != settings.size for frame in frames):
        width, height = settings.size
        raise InputError(
            f"the model learns one size; use {format_option('size', f'{width}x{height}')}"
        )
    if config:
        check_fit(frames, settings.dimensions.channels)
        settings = settings.following(frames)
    in_a_row(material, options, needed=WINDOW)
    recipe = DiffusionRecipe(clips_of(material, options.stride, settings.scale), settings)
    held_out = [shot[:][:: options.stride] for shot in material.val[:32]]
    return TrainingSetup(recipe, held_out, ["4+4:8", "8:4"])


# From what the user asks for to an engine's recipe and its footage.

ENGINES = {"motion": motion_setup, "npvp": npvp_setup, "diffusion": diffusion_setup}


def setup_for(options: TrainOptions, note: Note) -> TrainingSetup:
    config = weights = None
    if options.start is not None:
        config, weights = open_model(options.start)
        # Loading it refuses a damaged model.
        load_engine(EngineOptions(options.start, device="cpu"), Reporter())
    own = config and config.get("engine")
    implied = options.preset or options.dataset or options.task or options.ablation
    engine = (
        options.engine or own or ("npvp" if implied else "diffusion" if options.scene else "motion")
    )
    if engine not in ENGINES:
        raise OptionError(f"unknown engine {engine!r}; use one of: {', '.join(ENGINES)}")
    if own and own != engine:
        raise OptionError(
            f"{format_option('start')} names a model of the {own} engine, not of {engine}"
        )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(options.seed)
        setup = ENGINES[engine](options, config, note)
    if weights:
        setup.recipe.network.load_state_dict(weights)
    return setup
