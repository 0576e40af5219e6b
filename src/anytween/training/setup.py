"""Turning the user's training options into an engine's recipe and the data that it learns from.

Engines know nothing of files or datasets, so each has a function here, listed in `SETUPS`, that
checks the options, loads the data and builds its `Recipe`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from anytween.conversion import SizeSpec
from anytween.data.augment import draw_synthetic_clip, get_luma, pack_frame, stretch_to_uint8
from anytween.data.datasets import get_dataset_root, read_dataset
from anytween.data.shots import Shot, draw_clip, frame_to_image
from anytween.data.splits import MIN_SHOT_FRAMES, Splits, split_footage
from anytween.data.synthetic import list_spark_shots
from anytween.engines.diffusion.pixel_model import WINDOW_FRAMES, PixelModelConfig
from anytween.engines.diffusion.recipe import DiffusionRecipe
from anytween.engines.loading import load_engine, open_model
from anytween.engines.motion.recipe import MotionRecipe
from anytween.engines.motion.refine import MotionConfig
from anytween.engines.normalization import ValueScale, check_channels
from anytween.engines.npvp.config import (
    MAX_CLIP_FRAMES,
    PAPER_PRESETS,
    ContextLayout,
    NpvpConfig,
    choose_preset,
)
from anytween.engines.npvp.recipe import NpvpRecipe
from anytween.engines.recipe import DrawClip, Recipe
from anytween.errors import InputError, OptionError, format_option
from anytween.evaluation.tasks import parse_tasks
from anytween.frame import Frame
from anytween.options import EngineOptions
from anytween.progress import Note, Reporter

BaseConfig = dict[str, Any] | None  # the config.json of the model to fine-tune, if there is one

SPARKS = Path("sparks")  # as footage, it means the generated scene unless there is such a file
MAX_VAL_SIDE_PIXELS = 256  # NPVP covers frames in small tiles, so larger ones are cropped


@dataclass(frozen=True)
class TrainOptions:
    """The arguments of `anytween.train` that decide what is learned, parsed."""

    footage: Sequence[Path]
    engine: str | None
    start: str | Path | None
    dataset: str | None
    size: SizeSpec | None
    stride: int
    preset: str | None
    task: str | None
    ablation: str | None
    budget: float  # seconds
    seed: int

    @property
    def is_sparks(self) -> bool:
        return list(self.footage) == [SPARKS] and not (self.dataset or SPARKS.exists())

    def list_resume_options(self) -> dict[str, str]:
        """Return the options that must match on resume, as text. Files may move, so go by name."""
        values = {
            "footage": sorted(path.resolve().name for path in self.footage),
            "start": [Path(self.start).resolve().name] if self.start else [],
        }
        for keyword in "dataset", "size", "stride", "preset", "task", "ablation", "seed":
            values[keyword] = getattr(self, keyword)
        return {keyword: str(value) for keyword, value in values.items()}

    def refuse(self, *keywords: str, conflict: str) -> None:
        """Raise OptionError if any of these options is set, since it clashes with `conflict`."""
        for keyword in keywords:
            if getattr(self, keyword) is not None:
                raise OptionError(f"{format_option(keyword)} does not go with {conflict}")


@dataclass(frozen=True)
class TrainingSetup:
    """A recipe that is ready to run, and what to validate its model on."""

    recipe: Recipe
    val_shots: Sequence[Shot]
    val_tasks: Sequence[str]  # in the notation of `anytween eval`, such as "2+2:5"


def set_up_training(options: TrainOptions, note: Note) -> TrainingSetup:
    """Choose the engine, load the data, and build the recipe with seeded or fine-tuned weights."""
    base = weights = None
    if options.start is not None:
        base, weights = open_model(options.start)
        load_engine(EngineOptions(options.start, device="cpu"), Reporter())  # raises if damaged
    set_up = SETUPS[_choose_engine(options, base["engine"] if base else None)]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(options.seed)
        setup = set_up(options, base, note)
    if weights:
        setup.recipe.network.load_state_dict(weights)
    return setup


def _choose_engine(options: TrainOptions, base_engine: str | None) -> str:
    """Return the engine that was asked for, or else the one that the other options imply."""
    engine = options.engine or base_engine
    if not engine:
        if options.preset or options.dataset or options.task or options.ablation:
            return "npvp"
        return "diffusion" if options.is_sparks else "motion"
    if engine not in SETUPS:
        raise OptionError(f"unknown engine {engine!r}; use one of: {', '.join(SETUPS)}")
    if base_engine not in (None, engine):
        raise OptionError(
            f"{format_option('start')} names a model of the {base_engine} engine, not of {engine}"
        )
    return engine


def _set_up_motion(options: TrainOptions, base: BaseConfig, note: Note) -> TrainingSetup:
    """Set up the motion engine, which learns from synthetic clips made of the footage."""
    conflict = format_option("engine", "motion")
    options.refuse("dataset", "size", "preset", "task", "ablation", conflict=conflict)
    splits = split_footage(options.footage, pack_frame, options.seed, note, options.stride)
    _check_clip_length(splits, options, MIN_SHOT_FRAMES)
    shots = [stretch_to_uint8(shot[:: options.stride]) for shot in splits.train]
    config = MotionConfig(**base["dimensions"]) if base else MotionConfig()
    recipe = MotionRecipe(partial(draw_synthetic_clip, shots), config, fresh=not base)
    return TrainingSetup(recipe, [get_luma(shot[:]) for shot in splits.val], ["1+1:1@2x", "2+2:5"])


def _set_up_npvp(options: TrainOptions, base: BaseConfig, note: Note) -> TrainingSetup:
    """Set up NPVP, from a preset or the base model, for one task or for every context layout."""
    base_config, preset_name = NpvpConfig.from_dict(base) if base else None, options.preset
    task = _parse_task(options.task) if options.task else None
    if base_config:
        conflict = f"{format_option('start')}, whose model keeps its shape"
        options.refuse("preset", "ablation", conflict=conflict)
        if base_config.dimensions.variant != "quick" and options.dataset in PAPER_PRESETS:
            preset_name = options.dataset
    max_length = base_config.dimensions.length if base_config else MAX_CLIP_FRAMES
    if task and sum(task) > max_length:
        raise OptionError(
            f"{format_option('task')} spans {sum(task)} frames, and the model at most {max_length}"
        )
    preset = choose_preset(preset_name, options.dataset, options.ablation)
    splits = _load_splits(options, note)
    frames = _sample_frames(splits)
    size = frames[0].size if options.dataset else None  # any other model works in tiles
    if base_config:
        _check_base_channels(frames, base_config.dimensions.channels)
        config = replace(base_config, scale=base_config.scale.adapt_to(frames), size=size)
    else:
        config = preset.make_config(ValueScale.from_frames(frames), size)
    available = _check_clip_length(splits, options, sum(task) if task else MIN_SHOT_FRAMES)
    length = sum(task) if task else min(config.dimensions.length, available)
    config = config.for_training(length, task, fresh=not base)
    draw = _make_clip_sampler(splits, options.stride, config.scale)
    preset = replace(preset, task=task)
    recipe = NpvpRecipe(draw, config, preset, length, options.budget, fresh=not base)
    layouts = [task] if task else _choose_val_layouts(config, splits, options.stride)
    val_shots = splits.val if size else [_crop_centre(shot, note) for shot in splits.val]
    return TrainingSetup(recipe, val_shots, [_format_task(one, options.stride) for one in layouts])


def _parse_task(text: str) -> ContextLayout:
    """Parse the `task` option, which takes only one plain task of `eval`'s notation."""
    with suppress(OptionError):  # whose message would name eval's option
        task, *others = parse_tasks(text)
        if not (others or task.scattered or task.stride > 1):
            return ContextLayout(task.before, task.hidden, task.after)
    raise OptionError(
        f"{format_option('task')} takes one task such as 5+5:5, 5:10 or 0+5:10, not {text!r}"
    )


def _choose_val_layouts(config: NpvpConfig, splits: Splits, stride: int) -> list[ContextLayout]:
    """Return an interpolation and a prediction that fit both the model and the validation shots."""
    available = (max(map(len, splits.val), default=0) - 1) // stride + 1
    length = max(MIN_SHOT_FRAMES, min(config.dimensions.length, available))
    side, past = min(config.context, length // 3), min(config.history, length // 2 + 1)
    return [ContextLayout(side, length - 2 * side, side), ContextLayout(past, length - past, 0)]


def _format_task(layout: ContextLayout, stride: int) -> str:
    """Write a layout, in the model's steps of `stride` frames, as a task on every frame."""
    hidden = layout.hidden * stride
    if layout.before and layout.after:  # a gap has one more step than it has hidden frames
        hidden += stride - 1
    return f"{layout.before}+{layout.after}:{hidden}" + (f"@{stride}x" if stride > 1 else "")


def _crop_centre(shot: Shot, note: Note) -> Shot:
    """Crop a validation shot to at most `MAX_VAL_SIDE_PIXELS` on each side."""
    limit, sides = MAX_VAL_SIDE_PIXELS, shot[:1].shape[1:3]
    if max(sides) <= limit:
        return shot
    note(f"The closing trial covers the middle of each frame, up to {limit}x{limit} pixels.")
    top, left = (max(0, side - limit) // 2 for side in sides)
    return shot[:][:, top : top + limit, left : left + limit]


def _set_up_diffusion(options: TrainOptions, base: BaseConfig, note: Note) -> TrainingSetup:
    """Set up the pixel-space diffusion model, which learns whole frames of one size."""
    options.refuse("preset", "task", "ablation", conflict=format_option("engine", "diffusion"))
    splits = _load_splits(options, note)
    frames = _sample_frames(splits)
    config = PixelModelConfig.from_dict(base) if base else PixelModelConfig.from_frames(frames)
    if any(frame.size != config.size for frame in frames):
        size = "{}x{}".format(*config.size)
        raise InputError(f"the model learns one size; use {format_option('size', size)}")
    if base:
        _check_base_channels(frames, config.dimensions.channels)
        config = config.adapt_to(frames)
    _check_clip_length(splits, options, WINDOW_FRAMES)
    recipe = DiffusionRecipe(_make_clip_sampler(splits, options.stride, config.scale), config)
    val_shots = [shot[:][:: options.stride] for shot in splits.val[:32]]
    return TrainingSetup(recipe, val_shots, ["4+4:8", "8:4"])


def _load_splits(options: TrainOptions, note: Note) -> Splits:
    """Load the sparks scene, the user's footage or a dataset, with all of its channels."""
    if options.is_sparks:
        options.refuse("size", conflict="the generated scene, which has its own size")
        return Splits(list_spark_shots("train"), list_spark_shots("val"))
    if options.dataset is None:
        preprocess = partial(frame_to_image, size=options.size)
        return split_footage(options.footage, preprocess, options.seed, note, options.stride)
    options.refuse("size", conflict=f"{format_option('dataset')}, which has its own size")
    name, root = options.dataset, get_dataset_root(options.footage)
    splits = Splits(read_dataset(name, root, "train"), read_dataset(name, root, "val"))
    if not splits.train:
        raise InputError(f"{root} has none of the training clips of {name}")
    return splits


def _check_clip_length(splits: Splits, options: TrainOptions, needed: int) -> int:
    """Return the most frames that a training clip can have. Raise InputError below `needed`."""
    # A dataset's shots can be too many to measure, and are of similar lengths.
    longest = max(map(len, splits.sample_shots() if options.dataset else splits.train))
    available = (longest - 1) // options.stride + 1
    if available < needed:
        at_stride = f" at {format_option('stride', options.stride)}" if options.stride > 1 else ""
        raise InputError(
            f"training needs {needed} frames in a row{at_stride},"
            f" and the most outside the held-out part is {available}"
        )
    return available


def _sample_frames(splits: Splits) -> list[Frame]:
    """Return frames from all over the training shots, to measure their size and range."""
    shots = splits.sample_shots()
    step = len(shots) // 2 + 4
    return [Frame.from_array(s[n : n + 1][0]) for s in shots for n in range(0, len(s), step)]


def _check_base_channels(frames: Sequence[Frame], channels: int) -> None:
    """Raise ModelError if a base model with that many channels cannot learn from these frames."""
    for frame in frames:
        check_channels(frame, channels, f"leave out {format_option('start')}")


def _make_clip_sampler(splits: Splits, stride: int, scale: ValueScale) -> DrawClip:
    """Return the function with which a recipe draws random clips, normalised by `scale`."""
    return lambda rng, count, size: scale.normalize(
        draw_clip(splits.train, stride, rng, count, size)
    )


SETUPS: dict[str, Callable[[TrainOptions, BaseConfig, Note], TrainingSetup]] = {
    "motion": _set_up_motion,  # one for each key of `engines.loading.ENGINES`
    "npvp": _set_up_npvp,
    "diffusion": _set_up_diffusion,
}
