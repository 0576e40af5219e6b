from dataclasses import replace

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from anytween.engines.npvp import config
from anytween.engines.npvp.model import NpvpModel, predict_in_tiles
from anytween.engines.npvp.predictor import EventDistribution
from tests.engines.npvp.tiny import network


@pytest.mark.parametrize(("stochastic", "count"), [(False, 102_266_880), (True, 103_913_472)])
@pytest.mark.parametrize("name", config.PAPER_PRESETS)
def test_the_papers_sizes(name, stochastic, count):
    with torch.device("meta"):
        model = NpvpModel(replace(config.PAPER_PRESETS[name].dimensions, stochastic=stochastic))
    assert sum(weight.numel() for weight in model.predictor.parameters()) == count


@pytest.mark.parametrize("variant", ["paper", "quick", "authors"])
def test_only_the_authors_variant_minds_the_order_of_its_context(variant):
    model, order = network(variant=variant), [2, 0, 3, 1]
    frames, times, at = (
        torch.rand(1, 4, 16, 16, 1),
        torch.tensor([0.0, 1, 3, 7]),
        torch.tensor([2.0]),
    )
    noise = model.draw_noise(1)
    change = model(frames, times, at, noise) - model(frames[:, order], times[order], at, noise)
    assert (change.abs().max() > 1e-4) == (variant == "authors")


def test_the_divergence_is_from_the_event_that_it_is_called_on():
    torch.manual_seed(0)
    posterior, prior = (EventDistribution(*torch.randn(2, 3, 1, 2, 2, 4)) for _ in range(2))
    normals = (Normal(e.mean, (e.log_variance / 2).exp()) for e in (posterior, prior))
    torch.testing.assert_close(posterior.kl_divergence(prior), kl_divergence(*normals).sum() / 3)


def test_each_row_of_table_9_adds_one_thing():
    rows = [config.choose_preset("kth", None, row) for row in (*config.ABLATIONS, None)]
    found = [(r.dimensions, r.pixel_loss) for r in rows]
    assert [(d.fourier, pixels, d.decoders, d.encoders, d.stochastic) for d, pixels in found] == [
        (0, False, 6, 0, False),
        (256, False, 6, 0, False),
        (256, True, 6, 0, False),
        (256, True, 8, 0, False),
        (256, True, 8, 4, False),
        (256, True, 8, 4, True),
    ]


@pytest.mark.parametrize("size", [(3, 5), (16, 16), (17, 50), (70, 70)])
def test_tiles_put_every_pixel_back_in_its_place(size):
    frames = torch.rand(3, *size, 2)
    torch.testing.assert_close(
        predict_in_tiles(lambda tiles: tiles[:, 1:], frames, 2, 16), frames[1:]
    )
