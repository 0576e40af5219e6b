"""Setting the diffusion engine's recipe up on footage."""

from anytween.engines.diffusion.network import WINDOW
from anytween.engines.diffusion.recipe import DiffusionRecipe
from anytween.engines.diffusion.settings import Settings
from anytween.errors import InputError
from anytween.timeline import Note
from anytween.training.courses.common import (
    Config,
    Course,
    Wishes,
    check_fit,
    clips_of,
    in_a_row,
    material_for,
    sample_of,
)


def diffusion_course(wishes: Wishes, config: Config | None, note: Note) -> Course:
    wishes.refuse("--engine diffusion", "preset", "task", "ablation")
    material = material_for(wishes, note)
    frames = sample_of(material)
    settings = Settings.read(config) if config else Settings.suiting(frames)
    if any(frame.size != settings.size for frame in frames):
        raise InputError("the model learns one size; use --size {}x{}".format(*settings.size))
    if config:
        check_fit(frames, settings.dimensions.channels)
        settings = settings.following(frames)
    in_a_row(material, wishes, needed=WINDOW)
    recipe = DiffusionRecipe(clips_of(material, wishes.stride, settings.scale), settings)
    held_out = [shot[:][:: wishes.stride] for shot in material.held_out[:32]]
    return Course(recipe, held_out, ["4+4:8", "8:4"])
