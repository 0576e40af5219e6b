"""The paths that accelerators take. Tests that need a real one skip without it."""

import numpy as np
import pytest
import torch

import anytween
from anytween.data.synthetic import render_meadow
from anytween.engines.loading import open_model
from anytween.engines.motion import warping
from anytween.engines.motion.context import Context
from anytween.engines.motion.engine import MotionEngine
from anytween.engines.motion.flow_cache import Sightings
from anytween.engines.motion.inference import Planner
from anytween.engines.motion.presets import EFFORTS
from anytween.engines.motion.render import render
from anytween.frame import Frame
from tests.analysis.footage import shot
from tests.engines.helpers import engine_for
from tests.engines.motion.test_engine import psnr
from tests.engines.test_accelerators import ACCELERATORS

EVERY_KIND = [0, 1, 9, 10], [-2, 0.5, 5, 12]  # the past, a gap, a seam and the future


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_half_precision_gives_the_same_picture(half):
    frames = [Frame.from_array(render_meadow(step / 12, (160, 90))) for step in range(3)]
    made = []
    for dtype in (half, torch.float32):
        planner = Planner(*open_model("default"), torch.device("cpu"))
        planner.network.to(dtype)
        (frame,) = MotionEngine(planner, "balanced").synthesize(frames, [0, 1, 2], [0.5], 0)
        made.append(frame.to_array())
    assert 45 < psnr(*made) < 100


def test_the_operations_that_accelerators_use_agree_at_an_odd_size(monkeypatch):
    frames = shot(16)[[14, 15, 0, 1], :95, :159]
    expected = anytween.synthesize(frames, *EVERY_KIND, device="cpu")
    monkeypatch.setattr(warping, "_plain", lambda _: False)
    assert psnr(anytween.synthesize(frames, *EVERY_KIND, device="cpu"), expected) > 40


def test_a_batch_is_planned_and_rendered_without_reading_back_from_the_device():
    """The meta device holds no values, so it refuses any step that would wait for one."""
    planner, frames = Planner(*open_model("default"), torch.device("meta")), shot(3)
    known = Context([Frame.from_array(frame) for frame in frames], [0, 1, 2])
    sightings = Sightings(EFFORTS["balanced"].usual[0])
    planes = torch.empty(1, 3, *frames.shape[1:3], dtype=torch.uint8, device="meta")
    with torch.inference_mode():
        plans = planner.plans([(sightings.evidence(known, place), 0.5) for place in (1, 2, 2)])
        made = [render(planes, planes, *plan, 255) for plan in plans]
    assert next(planner.network.parameters()).dtype == torch.float16
    assert [(m.shape, m.dtype, m.is_meta) for m in made] == [(planes.shape, torch.uint8, True)] * 3


@pytest.mark.parametrize("device", ACCELERATORS)
@pytest.mark.parametrize("quality", EFFORTS)
@pytest.mark.parametrize(("dtype", "scale"), [("u1", 1), ("u2", 257), ("f4", 1)])
def test_an_accelerator_agrees_with_the_cpu(device, quality, dtype, scale):
    frames = shot(16)[[14, 15, 0, 1]].astype(dtype) * scale
    made = [
        anytween.synthesize(frames, *EVERY_KIND, device=where, quality=quality) / scale
        for where in ("cpu", device)
    ]
    assert psnr(*made) > 40


@pytest.mark.parametrize("device", ACCELERATORS)
def test_an_accelerator_makes_a_clip_in_full_batches_of_half_precision(device, tmp_path):
    np.save(tmp_path / "in.npy", shot(33))
    network, batches = engine_for("default", device).planner.network, []
    with network.register_forward_pre_hook(lambda _, given: batches.append(len(given[1]))):
        anytween.open(tmp_path / "in.npy").retime("2x", device=device).save(tmp_path / "out.npy")
    assert batches == [8] * 4 and next(network.parameters()).itemsize == 2
