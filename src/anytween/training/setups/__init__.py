"""From what the user asks for to an engine's recipe and its footage."""

import torch

from anytween.engines.models import load_engine, open_model
from anytween.errors import OptionError
from anytween.timeline import Note
from anytween.training.setups.contract import Options, Setup
from anytween.training.setups.diffusion import diffusion_setup
from anytween.training.setups.motion import motion_setup
from anytween.training.setups.npvp import npvp_setup

ENGINES = {"motion": motion_setup, "npvp": npvp_setup, "diffusion": diffusion_setup}


def setup_for(options: Options, note: Note) -> Setup:
    config = weights = None
    if options.start is not None:
        config, weights = open_model(options.start)
        load_engine(options.start, "cpu")  # which refuses a damaged model
    own = config and config.get("engine")
    implied = options.preset or options.dataset or options.task or options.ablation
    engine = (
        options.engine or own or ("npvp" if implied else "diffusion" if options.scene else "motion")
    )
    if engine not in ENGINES:
        raise OptionError(f"unknown engine {engine!r}; use one of: {', '.join(ENGINES)}")
    if own and own != engine:
        raise OptionError(f"--from names a model of the {own} engine, not of {engine}")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(options.seed)
        setup = ENGINES[engine](options, config, note)
    if weights:
        setup.recipe.network.load_state_dict(weights)
    return setup
