import numpy as np
import pytest
import torch

from anytween.engines.motion import warping
from anytween.engines.motion.flow import match
from tests.analysis.footage import shot

FLOW = torch.tensor([1.3, -0.6]).view(1, 2, 1, 1).expand(1, 2, 6, 8)


@pytest.mark.parametrize(
    "operation",
    [
        warping.halve,
        warping.soften,
        lambda field: warping.warp(field, FLOW.expand(len(field), 3, -1, -1, -1) * 9, 4),
        lambda field: warping.resize(field, (31, 45)),
        lambda field: warping.carry(field, FLOW.expand(len(field), -1, -1, -1), 2)[..., 2:-2, 2:-2],
    ],
)
def test_opencv_gives_what_torch_gives_in_training_and_on_a_gpu(operation):
    batch = torch.rand(2, 3, 12, 16, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        by_opencv = operation(batch)
    assert torch.allclose(by_opencv, operation(batch), atol=1e-4)


def test_a_splat_moves_values_and_lets_the_heavier_win():
    values = torch.arange(4.0).view(1, 1, 1, 4)
    flow = torch.tensor([[8.0, 4, 4, 400], [0, 0, 0, 0]]).view(1, 2, 1, 4)
    landed, weight = warping.splat(values, torch.tensor([3.0, 1, 1, 1]).view(1, 1, 1, 4), flow, 4)
    assert weight.flatten().tolist() == [0, 0, 4, 1]
    assert landed.flatten().tolist() == pytest.approx([0, 1, 0.25, 2], abs=1e-3)


def test_the_search_finds_a_thin_fast_thing_that_optical_flow_misses():
    first, second = np.repeat(shot(1)[..., 0] // 4, 2, 0)
    first[36:50, 60:64] = second[36:50, 70:74] = 255
    flow, _, _, found, _, gain = match(first, second)[:, 19:24, 30:32].mean((1, 2))
    assert abs(flow - 20) > 10 and found == pytest.approx(20, abs=2) and gain > 0.3
