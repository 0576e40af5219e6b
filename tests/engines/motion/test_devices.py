"""The network in torch, as accelerators run it. Tests that need a real one skip without it."""

import numpy as np
import pytest
import torch

import anytween
from anytween.data.synthetic import render_meadow
from anytween.engines.loading import open_model
from anytween.engines.motion.engine import MotionEngine, load_model
from anytween.engines.motion.presets import PRESETS
from anytween.engines.motion.refine import STAGES
from anytween.frame import Frame
from tests.analysis.footage import shot
from tests.engines.helpers import engine_for
from tests.engines.motion.test_engine import psnr
from tests.engines.test_accelerators import ACCELERATORS

EVERY_KIND = [0, 1, 9, 10], [-2, 0.5, 5, 12]  # the past, a gap, a seam and the future


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_weights_give_the_picture_that_their_export_gives(dtype):
    frames = [Frame.from_array(render_meadow(step / 12, (228, 128))) for step in range(3)]
    network = load_model(*open_model("default"), torch.device("cpu"))
    network.network.to(dtype)
    engines = MotionEngine(network, PRESETS["fast"]), engine_for("default", "cpu", quality="fast")
    made = [next(iter(e.synthesize(frames, [0, 1, 2], [0.5], 0))).to_array() for e in engines]
    assert 42 < psnr(*made) < 100


def test_the_stages_run_on_a_device_without_reading_back_from_it():
    """The meta device holds no values, so it refuses any step that would wait for one."""
    network, hidden = load_model(*open_model("default"), torch.device("meta")).network, None
    for index, stage in enumerate(STAGES):
        side = 36 // stage.cell
        features = torch.empty(stage.inputs, side, 3, side, dtype=torch.float16, device="meta")
        outputs, hidden = network(index, features, hidden)
        assert outputs.shape == (stage.outputs, side, 3, side) and hidden.dtype == torch.float16


@pytest.mark.parametrize("device", ACCELERATORS)
@pytest.mark.parametrize("quality", PRESETS)
def test_an_accelerator_agrees_with_the_cpu(device, quality):
    frames = shot(16)[[14, 15, 0, 1]]
    made = [
        anytween.synthesize(frames, *EVERY_KIND, device=d, quality=quality) for d in ("cpu", device)
    ]
    assert psnr(*made) > 40


@pytest.mark.parametrize("device", ACCELERATORS)
def test_an_accelerator_runs_the_network_in_half_precision(device, tmp_path):
    np.save(tmp_path / "in.npy", np.stack([render_meadow(n / 12, (320, 180)) for n in range(9)]))
    network, seen = engine_for("default", device).network.network, []
    with network.register_forward_pre_hook(lambda _, given: seen.append(given[1])):
        anytween.open(tmp_path / "in.npy").retime("2x", device=device).save(tmp_path / "out.npy")
    assert {(features.device.type, features.itemsize) for features in seen} == {(device, 2)}
