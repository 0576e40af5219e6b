"""Setting the diffusion engine's recipe up on footage."""

from anytween.engines.diffusion.network import WINDOW
from anytween.engines.diffusion.recipe import DiffusionRecipe
from anytween.engines.diffusion.settings import Settings
from anytween.errors import InputError
from anytween.timeline import Note
from anytween.training.setups.contract import Config, Options, Setup
from anytween.training.setups.material import check_fit, clips_of, in_a_row, material_for, sample_of


def diffusion_setup(options: Options, config: Config | None, note: Note) -> Setup:
    options.refuse("--engine diffusion", "preset", "task", "ablation")
    material = material_for(options, note)
    frames = sample_of(material)
    settings = Settings.read(config) if config else Settings.suiting(frames)
    if any(frame.size != settings.size for frame in frames):
        raise InputError("the model learns one size; use --size {}x{}".format(*settings.size))
    if config:
        check_fit(frames, settings.dimensions.channels)
        settings = settings.following(frames)
    in_a_row(material, options, needed=WINDOW)
    recipe = DiffusionRecipe(clips_of(material, options.stride, settings.scale), settings)
    held_out = [shot[:][:: options.stride] for shot in material.held_out[:32]]
    return Setup(recipe, held_out, ["4+4:8", "8:4"])
