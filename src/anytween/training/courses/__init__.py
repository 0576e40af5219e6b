"""From what the user asks for to an engine's recipe and its footage."""

import torch

from anytween.engines.models import load_engine, open_model
from anytween.errors import OptionError
from anytween.timeline import Note
from anytween.training.courses.common import Course, Wishes
from anytween.training.courses.diffusion import diffusion_course
from anytween.training.courses.motion import motion_course
from anytween.training.courses.npvp import npvp_course

ENGINES = {"motion": motion_course, "npvp": npvp_course, "diffusion": diffusion_course}


def course_for(wishes: Wishes, note: Note) -> Course:
    config, weights = (None, None) if wishes.start is None else open_model(wishes.start)
    if wishes.start is not None:
        load_engine(wishes.start, "cpu")  # which refuses a damaged model
    own = config and config.get("engine")
    implied = wishes.preset or wishes.dataset or wishes.task or wishes.ablation
    engine = (
        wishes.engine or own or ("npvp" if implied else "diffusion" if wishes.scene else "motion")
    )
    if engine not in ENGINES:
        raise OptionError(f"unknown engine {engine!r}; use one of: {', '.join(ENGINES)}")
    if own and own != engine:
        raise OptionError(f"--from names a model of the {own} engine, not of {engine}")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(wishes.seed)
        course = ENGINES[engine](wishes, config, note)
    if weights:
        course.recipe.network.load_state_dict(weights)
    return course
