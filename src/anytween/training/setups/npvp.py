"""Setting NPVP's recipe up on footage."""

from contextlib import suppress
from dataclasses import replace

from anytween.data.shot import Shot
from anytween.engines.npvp import presets
from anytween.engines.npvp.contexts import Task
from anytween.engines.npvp.dimensions import LONGEST
from anytween.engines.npvp.recipe import NpvpRecipe
from anytween.engines.npvp.settings import Settings
from anytween.engines.tensors import Scale
from anytween.errors import OptionError
from anytween.evaluation.tasks import parse_tasks
from anytween.timeline import Note
from anytween.training.setups.contract import Config, Options, Setup
from anytween.training.setups.material import check_fit, clips_of, in_a_row, material_for, sample_of

TRIED = 256  # pixels on a side of the part of large frames that the closing trial covers in tiles


def npvp_setup(options: Options, config: Config | None, note: Note) -> Setup:
    start, name = Settings.read(config) if config else None, options.preset
    task = _task(options.task) if options.task else None
    if start:
        options.refuse("--from, whose model keeps its shape", "preset", "ablation")
        if start.dimensions.variant != "quick" and options.dataset in presets.PAPER:
            name = options.dataset
    longest = start.dimensions.length if start else LONGEST
    if task and sum(task) > longest:
        raise OptionError(f"--task spans {sum(task)} frames, and the model at most {longest}")
    preset = presets.choose(name, options.dataset, options.ablation)
    material = material_for(options, note)
    frames = sample_of(material)
    size = frames[0].size if options.dataset else None
    if start:
        check_fit(frames, start.dimensions.channels)
        settings = replace(start, scale=start.scale.covering(frames), size=size)
    else:
        settings = preset.settings(Scale.of(frames), size)
    available = in_a_row(material, options, needed=sum(task) if task else 3)
    length = sum(task) if task else min(settings.dimensions.length, available)
    settings = settings.teaching(length, task, fresh=not config)
    preset = replace(preset, task=task)
    draw = clips_of(material, options.stride, settings.scale)
    recipe = NpvpRecipe(draw, settings, preset, length, options.budget, fresh=not config)
    room = max(map(len, material.held_out), default=0)
    held_out = material.held_out if size else [_middle(shot, note) for shot in material.held_out]
    return Setup(recipe, held_out, _trials(settings, task, room, options.stride))


def _middle(shot: Shot, note: Note) -> Shot:
    sides = shot[:1].shape[1:3]
    if max(sides) <= TRIED:
        return shot
    note(f"The closing trial covers the middle of each frame, up to {TRIED}x{TRIED} pixels.")
    top, left = (max(0, side - TRIED) // 2 for side in sides)
    return shot[:][:, top : top + TRIED, left : left + TRIED]


def _task(text: str) -> Task:
    with suppress(OptionError):  # which would speak of eval's --tasks
        task, *others = parse_tasks(text)
        if not (others or task.scattered or task.stride > 1):
            return Task(task.before, task.hidden, task.after)
    raise OptionError(f"--task takes one task such as 5+5:5, 5:10 or 0+5:10, not {text!r}")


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
