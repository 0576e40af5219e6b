"""Setting the motion engine's recipe up on footage."""

from functools import partial

from anytween.data.takes import draw_take, grey, run_of
from anytween.engines.motion.network import Dimensions
from anytween.engines.motion.recipe import MotionRecipe
from anytween.timeline import Note
from anytween.training.courses.common import Config, Course, Wishes, footage_for, in_a_row


def motion_course(wishes: Wishes, config: Config | None, note: Note) -> Course:
    wishes.refuse("--engine motion", "dataset", "size", "preset", "task", "ablation")
    material = footage_for(wishes, grey, note)
    in_a_row(material, wishes, needed=3)
    runs = [run_of(shot[:: wishes.stride]) for shot in material.shots]
    dimensions = Dimensions(**config["dimensions"] if config else {})
    recipe = MotionRecipe(partial(draw_take, runs), dimensions)
    return Course(recipe, material.held_out, ["1+1:1@2x", "2+2:5"])
