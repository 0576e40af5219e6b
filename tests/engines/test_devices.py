"""GPUs that torch counts but cannot use. The failures are mocked, in torch's own words."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import anytween
from anytween import ModelError, OptionError
from anytween.engines import devices
from tests.analysis.footage import shot
from tests.engines.helpers import engine_for

FAILURES = {
    "driver is too old": RuntimeError(
        "The NVIDIA driver on your system is too old (found version 12020). Please update it."
    ),
    "no kernels for the GPU's architecture": torch.AcceleratorError(
        "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors"
    ),
    "busy or unavailable": RuntimeError("CUDA error: device(s) is/are busy or unavailable\nmore"),
}


@pytest.fixture(params=FAILURES)
def cause(request, monkeypatch):
    def fail(device):
        warnings.warn("CUDA initialization", stacklevel=1)
        raise FAILURES[request.param]

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(devices, "_run_kernel", fail)
    return request.param


@pytest.fixture
def clip(tmp_path):
    np.save(path := tmp_path / "in.npy", shot(12, speed=1, size=(32, 32)))
    return path


def evaluate(clip, **options):
    return anytween.evaluate(clip, tasks="2+2:1", metrics="psnr", windows=1, **options)


@pytest.mark.filterwarnings("error:CUDA")
def test_auto_takes_the_cpu_with_a_note(cause, clip):
    model = Path(__file__).parents[1] / "version1" / "motion"  # which has no export
    saved = anytween.open(clip).retime("2x", model=model).save(clip.with_name("out.npy"))
    for notes in saved.notes, evaluate(clip, model=model).notes:
        assert sum("The CPU was used" in note and cause in note for note in notes) == 1


@pytest.mark.parametrize("device", ["cuda", torch.device("cuda", 0)])
def test_a_named_gpu_is_refused_with_the_cause(cause, clip, device):
    for call in (
        lambda: anytween.open(clip).retime("2x", device=device).save(clip.with_name("out.npy")),
        lambda: evaluate(clip, device=device),
        lambda: anytween.train(clip, clip.with_name("model"), device=device),
    ):
        with pytest.raises(OptionError, match=rf"^the cuda.*{cause}.*use `device=.cpu.`$"):
            call()


@pytest.mark.skipif(torch.cuda.is_available(), reason="this GPU works")
@pytest.mark.parametrize("model", ["default", "digits", "sparks"])
def test_a_device_that_fails_later_is_no_damaged_model(monkeypatch, model):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert devices.choose_device("auto").type != "cuda"
    monkeypatch.setattr(devices, "_run_kernel", lambda device: None)
    with pytest.raises(ModelError, match=r"^the cuda device failed to load the model"):
        engine_for(model, "cuda")


def test_a_torch_device_is_taken(clip):
    cpu, frames = torch.device("cpu"), np.load(clip)[:2]
    made = [anytween.synthesize(frames, [0, 1], [0.5], device=d) for d in (cpu, "cpu")]
    assert np.array_equal(*made)
    assert anytween.open(clip).retime("2x", device=cpu).save(clip.with_name("out.npy")).frames == 24
    assert evaluate(clip, device=cpu) == evaluate(clip, device="cpu")


@pytest.mark.parametrize("cause", ["driver is too old"], indirect=True)
def test_training_takes_the_cpu_with_a_note(cause, tmp_path):
    np.save(path := tmp_path / "in.npy", shot(25, size=(40, 24)))
    trained = anytween.train(path, tmp_path / "model", budget="1ms")
    assert sum("The CPU was used" in note and cause in note for note in trained.notes) == 1
