import signal

import numpy as np
import pytest
import torch

import anytween
from anytween import ModelError, OptionError, OutputError
from tests.analysis.footage import shot

loop = pytest.importorskip("anytween.training.loop")


class Line:
    """A recipe with one weight to learn."""

    def __init__(self, name="line"):
        self.network, self.name = torch.nn.Linear(1, 1, bias=False), name
        torch.nn.init.zeros_(self.network.weight)

    def config(self):
        return {"engine": self.name}

    def optimizers(self):
        return [torch.optim.SGD(self.network.parameters(), 0.1)]

    def batches(self, draw, rng):
        while True:
            yield {"x": torch.ones(1)}

    def losses(self, batch):
        return {"loss": (self.network(batch["x"]) - 1).square().sum()}


def fit(workshop, budget, report=lambda elapsed: None, name="line"):
    learner, notes = loop.Learner(Line(name), None, budget, 0, report), []
    loop.fit(learner, workshop, torch.device("cpu"), notes.append)
    return learner, notes


def test_ctrl_c_reaches_the_caller_and_the_run_goes_on_later(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    steps, handler = [], signal.getsignal(signal.SIGINT)

    def interrupt(elapsed):
        steps.append(elapsed)
        if len(steps) == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, 3600, interrupt)
    assert signal.getsignal(signal.SIGINT) == handler
    learner, notes = fit(tmp_path, 1e-9)  # spent already, so one step that learns nothing
    assert learner.steps == 4 and "went on from" in notes[0]
    assert learner.network.weight.item() == pytest.approx(0.02, abs=0.002)
    with pytest.raises(ModelError, match="another kind of model"):
        fit(tmp_path, 1, name="other")


def test_a_damaged_checkpoint(tmp_path):
    (tmp_path / loop.CHECKPOINT).write_bytes(b"half a file")
    with pytest.raises(ModelError, match="delete it"):
        fit(tmp_path, 1)


@pytest.fixture
def clip(tmp_path):
    np.save(tmp_path / "in.npy", shot(3, size=(40, 24)))
    return tmp_path / "in.npy"


def test_training_is_silent_and_its_model_runs(tmp_path, clip, capfd, recwarn):
    calls = []
    trained = anytween.train(
        clip, tmp_path / "model", budget="1ms", device="cpu", progress=lambda *c: calls.append(c)
    )
    assert capfd.readouterr() == ("", "") and not recwarn
    assert trained.steps == len(calls) == 1
    assert [path.name for path in trained.workshop.iterdir()] == ["curves"]
    result = anytween.open(clip).retime("2x", model=trained.path).save()
    assert (result.frames, result.made) == (6, 3)


@pytest.mark.parametrize(
    ("output", "options", "error", "words"),
    [
        ("model", {"budget": "20"}, OptionError, "--budget"),
        ("model", {"engine": "other"}, OptionError, "unknown engine"),
        ("model", {"seed": 2**64}, OptionError, "--seed"),
        ("absent/model", {}, OutputError, "does not exist"),
        (".", {}, OutputError, "holds the input"),
        ("taken-training", {"overwrite": True}, OutputError, "is a file"),
        ("taken", {}, OutputError, "cannot write .*taken-training"),
    ],
)
def test_bad_arguments_are_refused_before_training(tmp_path, clip, output, options, error, words):
    (tmp_path / "taken-training").touch()
    with pytest.raises(error, match=words):
        anytween.train(clip, tmp_path / output, **{"budget": "1ms", **options})
