import signal
from unittest.mock import Mock

import pytest
import torch

from anytween import ModelError, OptionError
from anytween.engines.recipe import TrainingStage

trainer = pytest.importorskip("anytween.training.trainer")


class Line:
    """A recipe with one weight to learn."""

    def __init__(self, name="line", stages=("only",)):
        self.network, self.name, self.begun = torch.nn.Linear(1, 1, bias=False), name, []
        self.stages = [TrainingStage(stage, 1 / len(stages)) for stage in stages]
        torch.nn.init.zeros_(self.network.weight)

    def get_config(self):
        return {"engine": self.name}

    def export_networks(self):
        return {}

    def build_optimizers(self):
        return [torch.optim.SGD(self.network.parameters(), 0.1)]

    def draw_batch(self, rng, stage, progress):
        return {"x": torch.ones(1)}

    def begin_stage(self, stage):
        self.begun.append(stage)

    def compute_losses(self, batch, stage):
        loss = (self.network(batch["x"]) - 1).square().sum()
        return {"loss": loss, "picture": torch.zeros(2, 2, 1)}


def fit(run_dir, budget, on_step=lambda stage, elapsed: None, stride="1", **recipe):
    module, notes = trainer.TrainingModule(Line(**recipe), budget, 0, on_step), []
    trainer.fit(module, run_dir, {"stride": stride}, torch.device("cpu"), notes.append)
    return module, notes


def interrupt_at(step):
    steps = iter(range(1, step))

    def on_step(stage, elapsed):
        if not next(steps, None):
            raise KeyboardInterrupt

    return on_step


def test_ctrl_c_reaches_the_caller_and_the_run_goes_on_later(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, 3600, interrupt_at(4))
    assert signal.getsignal(signal.SIGINT) == handler
    module, notes = fit(tmp_path, 1e-9)  # spent already, so one step that learns nothing
    assert module.steps == 4 and "goes on from" in notes[0]
    assert module.network.weight.item() == pytest.approx(0.02, abs=0.002)
    with pytest.raises(ModelError, match="another kind of model"):
        fit(tmp_path, 1, name="other")
    with pytest.raises(OptionError, match="differs in its `stride`;"):
        fit(tmp_path, 1, stride="2")


def test_every_stage_begins_once_even_across_a_stop(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, 1e-9, interrupt_at(3), stages="abcd")
    assert fit(tmp_path, 1e-9, stages="abcd")[0].recipe.begun == ["c", "d"]


def test_a_damaged_checkpoint(tmp_path):
    (tmp_path / trainer.CHECKPOINT_FILE).write_bytes(b"half a file")
    with pytest.raises(ModelError, match="delete it"):
        fit(tmp_path, 1)


@pytest.mark.parametrize(
    ("step", "error", "raised", "words"),
    [
        ("zipfile.ZipFile", PermissionError(13, "Permission denied"), ModelError, "cannot read"),
        (
            "anytween.training.trainer.TrainingModule.to",
            torch.AcceleratorError("the device is busy"),
            torch.AcceleratorError,
            "busy",
        ),
    ],
)
def test_a_whole_checkpoint_is_not_called_damaged(
    tmp_path, monkeypatch, step, error, raised, words
):
    fit(tmp_path, 1e-9)
    monkeypatch.setattr(step, Mock(side_effect=error))
    with pytest.raises(raised, match=words):
        fit(tmp_path, 1)


def test_more_processes_than_gpus(tmp_path, monkeypatch):
    for name, value in {"RANK": 0, "WORLD_SIZE": 2}.items():
        monkeypatch.setenv(name, str(value))
        monkeypatch.setenv(f"LOCAL_{name}", str(value))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    with pytest.raises(OptionError, match="need a GPU each, and it has 1"):
        trainer.fit(
            trainer.TrainingModule(Line(), 1, 0, print), tmp_path, {}, torch.device("cuda"), print
        )
