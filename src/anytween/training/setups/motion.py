"""Setting the motion engine's recipe up on footage."""

from functools import partial

from anytween.data.takes import draw_take, grey, run_of
from anytween.engines.motion.network import Dimensions
from anytween.engines.motion.recipe import MotionRecipe
from anytween.timeline import Note
from anytween.training.setups.contract import Config, Options, Setup
from anytween.training.setups.material import footage_for, in_a_row


def motion_setup(options: Options, config: Config | None, note: Note) -> Setup:
    options.refuse("--engine motion", "dataset", "size", "preset", "task", "ablation")
    material = footage_for(options, grey, note)
    in_a_row(material, options, needed=3)
    runs = [run_of(shot[:: options.stride]) for shot in material.shots]
    dimensions = Dimensions(**config["dimensions"] if config else {})
    recipe = MotionRecipe(partial(draw_take, runs), dimensions, fresh=not config)
    return Setup(recipe, material.held_out, ["1+1:1@2x", "2+2:5"])
