"""The learned engines on whichever accelerators are present, against the CPU."""

from functools import partial

import numpy as np
import pytest
import torch

import anytween
from anytween.data.shots import draw_clip
from anytween.data.synthetic import SparkShot
from anytween.engines.diffusion.pixel_model import PixelModelConfig
from anytween.engines.diffusion.recipe import DiffusionRecipe
from anytween.engines.diffusion.samplers import SAMPLERS
from anytween.engines.normalization import ValueScale
from anytween.engines.npvp.config import SMALL_PRESET
from anytween.engines.npvp.recipe import NpvpRecipe
from anytween.frame import Frame
from tests.engines.helpers import engine_for

ACCELERATORS = [
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.mps.is_available(), reason="no MPS")),
]
CLIP = SparkShot((2, 0))[:16]
FRAMES = [Frame.from_array(picture) for picture in CLIP]
DRAW = partial(draw_clip, [CLIP], 1)


def distance(one, other):
    return np.abs(np.subtract(one, other, dtype=float)).mean()


@pytest.mark.parametrize("device", ACCELERATORS)
def test_npvp_makes_the_same_frames_in_tiles_and_in_the_past(device):
    grey, at = CLIP[:4, :, :, 0].repeat(3, 2), [*range(-8, 0), 1.5, 4]
    made = (anytween.synthesize(grey, range(4), at, "digits", device=d) for d in ("cpu", device))
    assert distance(*made) < 3


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("device", ACCELERATORS)
def test_every_sampler_makes_the_same_frames(device, sampler):
    def made(where):
        engine, times = engine_for("sparks", where, sampler=sampler), [0, 1, 8, 9]
        frames = engine.synthesize([FRAMES[n] for n in times], times, range(2, 8), 0)
        return [frame.to_array() for frame in frames]

    assert distance(made("cpu"), made(device)) < 3


def npvp():
    return NpvpRecipe(
        DRAW,
        SMALL_PRESET.make_config(ValueScale([0] * 3, [1] * 3), None),
        SMALL_PRESET,
        10,
        60,
        True,
    )


def diffusion():
    return DiffusionRecipe(DRAW, PixelModelConfig.from_frames(FRAMES))


@pytest.mark.parametrize("make", [npvp, diffusion])
@pytest.mark.parametrize("device", ["cpu", *ACCELERATORS])
def test_every_stage_takes_a_step(device, make):
    recipe, rng = make(), np.random.default_rng(0)
    recipe.network.to(device)
    optimizers = recipe.build_optimizers()
    for stage in recipe.stages:
        recipe.begin_stage(stage.name)
        before = torch.nn.utils.parameters_to_vector(recipe.network.parameters())
        batch = recipe.draw_batch(rng, stage.name, 0)
        batch = {key: part.to(device) for key, part in batch.items()}
        recipe.compute_losses(batch, stage.name)["loss"].backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        after = torch.nn.utils.parameters_to_vector(recipe.network.parameters())
        assert after.isfinite().all() and not after.equal(before)
