"""Setting up the training of NPVP: a guided model, or one with the paper's autoencoder."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from anytween.data.rain import RAIN_KNEE, RAIN_SPAN, draw_rain
from anytween.data.shots import Shot, draw_clip
from anytween.data.splits import MIN_SHOT_FRAMES, Splits
from anytween.engines.loading import load_guide
from anytween.engines.normalization import FloatArray, ValueScale, frame_to_array
from anytween.engines.npvp.config import (
    MAX_CLIP_FRAMES,
    PAPER_PRESETS,
    ContextLayout,
    NpvpConfig,
    ablate,
    choose_preset,
)
from anytween.engines.npvp.guided.config import (
    GUIDED_PRESETS,
    SMALL_FRAMES_PRESET,
    GuidedConfig,
    GuidedPreset,
    is_guided,
)
from anytween.engines.npvp.guided.examples import DrawLongClip
from anytween.engines.npvp.guided.recipe import GuidedRecipe
from anytween.engines.npvp.recipe import NpvpRecipe
from anytween.errors import InputError, OptionError, format_option
from anytween.evaluation.tasks import parse_tasks
from anytween.frame import Frame
from anytween.progress import Note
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

MAX_VAL_SIDE_PIXELS = 256  # larger frames are cropped, so that the closing trial is quick


def set_up_npvp(options: TrainOptions, base: BaseConfig, note: Note) -> TrainingSetup:
    """Set up NPVP, from a preset or the base model, for one task or for every context layout.

    It is guided, unless the preset, the base model or the stopped run that it resumes is not.
    """
    task = _parse_task(options.task) if options.task else None
    presets = [*GUIDED_PRESETS, "small", *PAPER_PRESETS]
    if options.preset not in (None, *presets):
        raise OptionError(f"unknown preset {options.preset!r}; use one of: {', '.join(presets)}")
    is_resumed = options.stopped and options.stopped.get("engine") == "npvp" and not options.preset
    stored = base or (options.stopped if is_resumed else None)
    guided = is_guided(stored) if stored else options.preset in (None, *GUIDED_PRESETS)
    return (_set_up_guided if guided else _set_up_unguided)(options, base, task, note)


def _set_up_guided(
    options: TrainOptions, base: BaseConfig, task: ContextLayout | None, note: Note
) -> TrainingSetup:
    """Set up guided NPVP. With a base model, a preset changes only how it is trained."""
    base_config, is_rain = GuidedConfig.from_dict(base) if base else None, options.preset == "radar"
    if base:
        refused = "ablation", *([] if options.preset in GUIDED_PRESETS else ["preset"])
        options.refuse(*refused, conflict=f"{format_option('start')}, whose model keeps its shape")
    preset = GUIDED_PRESETS[options.preset or "guided"]
    if options.dataset and not is_rain:
        preset = replace(SMALL_FRAMES_PRESET, flips=PAPER_PRESETS[options.dataset].flips)
    preset = ablate(preset, options.ablation)
    splits = load_splits(options, note)
    frames = sample_frames(splits)
    available = check_clip_length(splits, options, sum(task) if task else MIN_SHOT_FRAMES)
    if is_rain:
        if any(len(frame.planes) > 1 or frame.format.dtype.kind != "f" for frame in frames):
            raise InputError("the radar preset takes rain rates in mm/h, as one channel of floats")
        config = preset.make_config(ValueScale([0.0], [RAIN_SPAN]), RAIN_KNEE / RAIN_SPAN)
    else:
        scale = (
            base_config.scale.adapt_to(frames) if base_config else ValueScale.from_frames(frames)
        )
        config = preset.make_config(scale, _measure_knee(frames, scale))
    if base_config:
        check_base_channels(frames, base_config.dimensions.channels)
        has_same_units = config.scale == base_config.scale
        config = (
            base_config
            if has_same_units
            else replace(base_config, scale=config.scale, knee=config.knee)
        )
    else:
        config = replace(config, reach=max(2, min(config.reach, available - 2)))
    if task:
        side = max(task.before, task.after)
        counts = {"context": side, "history": side, "reach": task.hidden + 1}
        if base_config:  # which can still do all that it could
            counts = {name: max(count, getattr(config, name)) for name, count in counts.items()}
        config = replace(config, **counts)  # type: ignore[arg-type]
        preset = replace(preset, task=task, max_stride=1)
    draw = _make_long_clip_sampler(splits, options, config, preset, frames)
    recipe = GuidedRecipe(draw, load_guide(), config, preset, fresh=not base)
    length = config.reach + 1
    layouts = [task] if task else _choose_val_layouts(config, length, splits, options.stride)
    val_shots = splits.val if options.dataset else [_crop_centre(s, note) for s in splits.val]
    return TrainingSetup(recipe, val_shots, [_format_task(one, options.stride) for one in layouts])


def _measure_knee(frames: Sequence[Frame], scale: ValueScale) -> float:
    """Return the median of the normalised values that are not black."""
    arrays = (scale.normalize(frame_to_array(frame, len(scale.low))[::4, ::4]) for frame in frames)
    lit = np.concatenate([array[(array > 1e-4) & (array <= 1)] for array in arrays])
    return float(np.median(lit)) if lit.size else 1.0


def _make_long_clip_sampler(
    splits: Splits,
    options: TrainOptions,
    config: GuidedConfig,
    preset: GuidedPreset,
    frames: Sequence[Frame],
) -> DrawLongClip:
    """Return the function that draws square clips, each as long as is wanted or as its shot is."""
    stride, needed = options.stride, sum(preset.task) if preset.task else MIN_SHOT_FRAMES
    side = min(preset.side, int(np.median([min(frame.size) for frame in frames])))
    shots = splits.train
    if not options.dataset:
        shots = [shot[:][::stride] for shot in shots if len(shot) > (needed - 1) * stride]

    def draw(rng: np.random.Generator, most: int) -> FloatArray:
        if options.preset == "radar":
            return config.scale.normalize(draw_rain(shots, rng, max(most, needed), side, needed))
        shot, step = shots[int(rng.integers(len(shots)))], stride if options.dataset else 1
        count = max(needed, min(most, (len(shot) - 1) // step + 1))
        chosen = [shot] if len(shot) > (count - 1) * step else shots
        return config.scale.normalize(draw_clip(chosen, step, rng, count, (side, side)))

    return draw


def _set_up_unguided(
    options: TrainOptions, base: BaseConfig, task: ContextLayout | None, note: Note
) -> TrainingSetup:
    """Set up NPVP with an autoencoder: the small preset, or one of the paper's."""
    base_config, preset_name = NpvpConfig.from_dict(base) if base else None, options.preset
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
    splits = load_splits(options, note)
    frames = sample_frames(splits)
    size = frames[0].size if options.dataset else None  # any other model works in tiles
    if base_config:
        check_base_channels(frames, base_config.dimensions.channels)
        config = replace(base_config, scale=base_config.scale.adapt_to(frames), size=size)
    else:
        config = preset.make_config(ValueScale.from_frames(frames), size)
    available = check_clip_length(splits, options, sum(task) if task else MIN_SHOT_FRAMES)
    length = sum(task) if task else min(config.dimensions.length, available)
    config = config.for_training(length, task, fresh=not base)
    draw = make_clip_sampler(splits, options.stride, config.scale)
    preset = replace(preset, task=task)
    recipe = NpvpRecipe(draw, config, preset, length, options.budget, fresh=not base)
    layouts = (
        [task]
        if task
        else _choose_val_layouts(config, config.dimensions.length, splits, options.stride)
    )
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


def _choose_val_layouts(
    config: NpvpConfig | GuidedConfig, length: int, splits: Splits, stride: int
) -> list[ContextLayout]:
    """Return an interpolation and a prediction within `length` frames and the validation shots."""
    available = (max(map(len, splits.val), default=0) - 1) // stride + 1
    length = max(MIN_SHOT_FRAMES, min(length, available))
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
