"""Setting NPVP's recipe up on footage."""

from dataclasses import replace

from anytween.engines.npvp import presets
from anytween.engines.npvp.recipe import NpvpRecipe
from anytween.engines.npvp.settings import Settings, Task
from anytween.engines.tensors import Scale, check_channels
from anytween.errors import OptionError
from anytween.evaluation.tasks import parse_tasks
from anytween.timeline import Note
from anytween.training.courses.common import (
    Config,
    Course,
    Wishes,
    clips_of,
    in_a_row,
    material_for,
    sample_of,
)


def npvp_course(wishes: Wishes, config: Config | None, note: Note) -> Course:
    if config:
        wishes.refuse("--from, whose model keeps its shape", "preset", "ablation")
    preset = presets.choose(wishes.preset, wishes.dataset, wishes.ablation)
    task = _task(wishes.task) if wishes.task else None
    material = material_for(wishes, note)
    frames = sample_of(material)
    if config:
        settings = Settings.read(config)
        for frame in frames:
            check_channels(frame, settings.dimensions.channels)
        if not wishes.dataset:
            settings = replace(settings, scale=settings.scale.covering(frames), size=None)
    else:
        settings = preset.settings(Scale.of(frames), frames[0].size if wishes.dataset else None)
    available = in_a_row(material, wishes, needed=sum(task) if task else 3)
    length = sum(task) if task else min(settings.dimensions.length, available)
    settings = settings.teaching(length, task, fresh=not config)
    preset = replace(preset, task=task)
    draw = clips_of(material, wishes.stride, settings.scale)
    recipe = NpvpRecipe(draw, settings, preset, length, wishes.budget, fresh=not config)
    room = max(map(len, material.held_out), default=0)
    return Course(recipe, material.held_out, _trials(settings, task, room, wishes.stride))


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
