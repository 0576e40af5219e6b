"""Turning the user's training options into an engine's recipe and the data that it learns from.

Engines know nothing of files or datasets, so each has a function here, listed in `SETUPS`, that
checks the options, loads the data and builds its `Recipe`.
"""

from collections.abc import Callable
from functools import partial

import torch

from anytween.data.augment import draw_synthetic_clip, get_luma, pack_frame, stretch_to_uint8
from anytween.data.splits import MIN_SHOT_FRAMES, split_footage
from anytween.engines.diffusion.pixel_model import WINDOW_FRAMES, PixelModelConfig
from anytween.engines.diffusion.recipe import DiffusionRecipe
from anytween.engines.loading import load_engine, open_model
from anytween.engines.motion.recipe import MotionRecipe
from anytween.engines.motion.refine import MotionConfig
from anytween.errors import InputError, OptionError, format_option
from anytween.evaluation.tasks import parse_tasks, plan_windows
from anytween.options import EngineOptions
from anytween.progress import Note, Reporter
from anytween.training.inputs import (
    BaseConfig,
    TrainingSetup,
    TrainOptions,
    check_base_channels,
    check_clip_length,
    load_splits,
    make_clip_sampler,
    sample_frames,
)
from anytween.training.npvp_setup import set_up_npvp

TOO_LITTLE_TO_HOLD_OUT = (
    "There is too little footage to hold some out, so nothing will show whether the model is good."
)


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
    if not plan_windows([len(shot) for shot in setup.val_shots], parse_tasks(setup.val_tasks), 1):
        note(TOO_LITTLE_TO_HOLD_OUT)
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
    check_clip_length(splits, options, MIN_SHOT_FRAMES)
    shots = [stretch_to_uint8(shot[:: options.stride]) for shot in splits.train]
    config = MotionConfig(**base["dimensions"]) if base else MotionConfig()
    recipe = MotionRecipe(partial(draw_synthetic_clip, shots), config, fresh=not base)
    return TrainingSetup(
        recipe, [get_luma(shot[:]) for shot in splits.val], ["1+1:1@2x", "2+2:5", "3:3"]
    )


def _set_up_diffusion(options: TrainOptions, base: BaseConfig, note: Note) -> TrainingSetup:
    """Set up the pixel-space diffusion model, which learns whole frames of one size."""
    options.refuse("preset", "task", "ablation", conflict=format_option("engine", "diffusion"))
    splits = load_splits(options, note)
    frames = sample_frames(splits)
    config = PixelModelConfig.from_dict(base) if base else PixelModelConfig.from_frames(frames)
    if any(frame.size != config.size for frame in frames):
        size = "{}x{}".format(*config.size)
        raise InputError(f"the model learns one size; use {format_option('size', size)}")
    if base:
        check_base_channels(frames, config.dimensions.channels)
        config = config.adapt_to(frames)
    check_clip_length(splits, options, WINDOW_FRAMES)
    recipe = DiffusionRecipe(make_clip_sampler(splits, options.stride, config.scale), config)
    val_shots = [shot[:][:: options.stride] for shot in splits.val[:32]]
    return TrainingSetup(recipe, val_shots, ["4+4:8", "8:4"])


SETUPS: dict[str, Callable[[TrainOptions, BaseConfig, Note], TrainingSetup]] = {
    "motion": _set_up_motion,  # one for each key of `engines.loading.ENGINES`
    "npvp": set_up_npvp,
    "diffusion": _set_up_diffusion,
}
