"""Stops, full disks and damaged checkpoints in training, and the files of released versions."""

import errno
import re
import shutil
import signal
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import anytween
from anytween import ModelError, OutOfMemoryError, OutputError

records = pytest.importorskip("tensorboard.summary.writer.record_writer")
pytest.importorskip("lightning")

# Made by release 0.1.0: a tiny model of each engine, and its fine-tuning, stopped after two steps.
VERSION_1 = Path(__file__).parents[1] / "version1"
ENGINES = "motion", "npvp", "diffusion"
CHECKPOINT = Path("npvp-tuned-training/checkpoint.ckpt")


@pytest.fixture(autouse=True)
def released(desk, monkeypatch):
    shutil.copytree(VERSION_1, desk.folder, dirs_exist_ok=True)
    monkeypatch.setattr("anytween.training.validate.compare_models", lambda *_: {})


def train(engine="npvp", output=None, **options):
    options = {"start": engine, "budget": "1ms", "device": "cpu", **options}
    return anytween.train("in.npy", output or f"{engine}-tuned", **options)


def hidden(desk):
    return [name for name in desk.contents() if ".anytween" in name]


@pytest.mark.parametrize("engine", ENGINES)
def test_models_and_checkpoints_of_format_version_1_still_open(engine):
    frames = np.load("in.npy")[:2]
    made = anytween.synthesize(frames, [0, 2], [1], engine, device="cpu", step=1)
    assert made.shape == (1, 16, 16) and made.any()
    trained = train(engine)
    assert trained.steps > 2 and "goes on from" in trained.notes[-1]


@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_run_stopped_while_it_saves_goes_on_from_its_last_checkpoint(desk, name, status):
    train(output="model")
    old = {file: data for file, data in desk.contents().items() if file.startswith("model/")}
    line = "train in.npy -o model --from npvp --budget 1s --device cpu --overwrite"
    child = desk.start(line, "checkpoint")
    with pytest.raises(OutputError, match="another run is training"):
        train(output="model", overwrite=True)
    said = "anytween: terminated\n" if status > 0 else ""
    assert desk.end(child, getattr(signal, name)) == (status, said)
    assert old.items() < desk.contents().items() and bool(hidden(desk)) == (status < 0)
    assert "goes on from" in train(output="model", overwrite=True).notes[0]
    assert not hidden(desk) and not any(path.is_file() for path in Path("temp").rglob("*"))


def test_sigterm_is_no_success_for_a_program_that_trains():
    with pytest.raises(SystemExit) as stop:
        train(budget="1h", progress=lambda _, __, total: total > 0 and signal.raise_signal(15))
    assert stop.value.code == 143 and not Path("npvp-tuned").exists()


@pytest.mark.parametrize("full", [".ckpt", ".safetensors", "curves"])
def test_a_full_disk_keeps_the_checkpoint(desk, monkeypatch, capfd, recwarn, full):
    error, write = OSError(errno.ENOSPC, "No space left on device"), Path.write_bytes
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

    def write_bytes(path, data):
        write(path, data[:1000] if path.suffix == full else data)
        if path.suffix == full:
            raise error

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_bytes)
        if full == "curves":
            patch.setattr(records.RecordWriter, "write", Mock(side_effect=error))
        with pytest.raises(OutputError, match=r"cannot write .*npvp-tuned.*: No space left"):
            train(budget="1h" if full == "curves" else "1ms")
    assert capfd.readouterr() == ("", "") and not recwarn
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    assert not Path("npvp-tuned").exists() and not hidden(desk)
    assert "goes on from" in train().notes[0]


def test_a_gpu_out_of_memory_keeps_the_checkpoint(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "backward", Mock(side_effect=torch.OutOfMemoryError()))
    with pytest.raises(OutOfMemoryError, match="on the GPU"):
        train()
    assert CHECKPOINT.read_bytes() == (VERSION_1 / CHECKPOINT).read_bytes()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": 2}, "upgrade anytween"),
        ({"state_dict": {}}, "damaged"),
        ({"optimizer_states": [{}]}, "damaged"),
        ({"loops": 3}, "damaged"),
        ({"stage": 9}, "damaged"),
        ({"steps": None}, "damaged"),
        ({"elapsed": float("nan")}, "damaged"),
    ],
)
def test_a_checkpoint_that_is_too_new_or_makes_no_sense(change, words):
    torch.save(torch.load(CHECKPOINT, weights_only=True) | change, CHECKPOINT)
    with pytest.raises(ModelError, match=words) as refusal:
        train()
    assert re.fullmatch(r".*checkpoint\.ckpt.*", str(refusal.value))


def test_one_wrong_bit_in_a_checkpoint():
    weights = torch.load(CHECKPOINT, weights_only=True)["state_dict"].values()
    stored = bytearray(CHECKPOINT.read_bytes())
    stored[stored.index(max(weights, key=torch.numel).numpy().tobytes())] ^= 1
    CHECKPOINT.write_bytes(stored)
    with pytest.raises(ModelError, match="damaged; delete it"):
        train()


def test_a_new_run_starts_its_curves_afresh():
    curves = train().workshop / "curves"
    (curves / "notes.txt").touch()
    first = {*curves.glob("events.*")}
    train(overwrite=True)
    assert first and len(second := {*curves.glob("events.*")}) == 1 and not first & second
    assert (curves / "notes.txt").exists()
