"""Models with ONNX exports, loaded by a stand-in engine that records what it is given."""

import json
import os
import sys
from types import SimpleNamespace

import pytest
import torch

from anytween.engines import devices, loading
from anytween.engines.model_files import CONFIG_FILE, WEIGHTS_FILE, read_model, write_model
from anytween.errors import AnytweenError, ModelError
from tests.engines.helpers import engine_for

CONFIG = {"format_version": 1, "engine": "fake"}
NETWORKS = {"first": b"graph 1", "second": b"graph 2"}
WEIGHTS = {"bias": torch.zeros(2)}


def load_exported(config, networks):
    if not all(networks[name].startswith(b"graph") for name in NETWORKS):
        raise ValueError("not a graph")
    return "export", config, networks


@pytest.fixture
def folder(tmp_path, monkeypatch):
    module = SimpleNamespace(
        load_exported=load_exported,
        load_model=lambda config, weights, device: ("weights", config, device.type),
        create_engine=lambda model, options, reporter: model,
    )
    monkeypatch.setitem(sys.modules, "fake_engine", module)
    monkeypatch.setitem(loading.ENGINES, "fake", loading.EngineEntry("fake_engine", (), True))
    write_model(tmp_path, CONFIG, WEIGHTS, NETWORKS)
    return tmp_path


def rewrite(path, content):
    path.write_bytes(content)
    os.utime(path, (1, 1))  # a file's clock may be too coarse to show the change


@pytest.mark.parametrize("device", ["auto", "cpu", torch.device("cpu")])
def test_the_cpu_runs_the_export_without_torch(folder, monkeypatch, device):
    monkeypatch.setitem(sys.modules, "torch", None)
    (folder / "mine.onnx").write_bytes(b"the user's")
    assert engine_for(folder, device) == ("export", CONFIG, NETWORKS)


def test_a_named_gpu_runs_the_weights(folder, monkeypatch):
    monkeypatch.setattr(devices, "choose_device", lambda name, note: torch.device(name))
    assert engine_for(folder, "cuda") == ("weights", CONFIG, "cuda")


def test_an_engine_that_runs_no_exports_gets_the_weights(folder, monkeypatch):
    monkeypatch.setitem(loading.ENGINES, "fake", loading.EngineEntry("fake_engine", ()))
    assert engine_for(folder, "cpu")[0] == "weights"


def test_replaced_weights_are_used_in_place_of_the_export(folder):
    assert engine_for(folder, "cpu")[0] == "export"
    (other := folder / "other").mkdir()
    write_model(other, CONFIG, {"bias": torch.ones(2)})
    rewrite(folder / WEIGHTS_FILE, (other / WEIGHTS_FILE).read_bytes())
    assert engine_for(folder, "cpu") == ("weights", CONFIG, "cpu")


def test_a_damaged_or_missing_graph(folder):
    assert engine_for(folder, "cpu")[0] == "export"
    rewrite(folder / "first.onnx", b"junk")
    with pytest.raises(ModelError, match="damaged"):
        engine_for(folder, "cpu")
    (folder / "first.onnx").unlink()
    with pytest.raises(ModelError, match="damaged"):
        engine_for(folder, "cpu")


@pytest.mark.parametrize("record", [None, [], "first", {"networks": 3}, {"networks": ["../x"]}])
def test_a_malformed_record_of_the_export_leaves_the_weights(folder, record):
    (folder / CONFIG_FILE).write_text(json.dumps(CONFIG | {"export": record}))
    assert engine_for(folder, "cpu")[0] == "weights"


def test_rewriting_a_model_removes_only_its_own_graphs(folder):
    (folder / "mine.onnx").write_bytes(b"the user's")
    write_model(folder, *read_model(folder))
    assert {path.name for path in folder.iterdir()} == {CONFIG_FILE, WEIGHTS_FILE, "mine.onnx"}
    assert json.loads((folder / CONFIG_FILE).read_text()) == CONFIG


@pytest.mark.parametrize(
    ("model", "device", "subject"),
    [("digits", "auto", "the model digits"), ("default", "cuda", '`device="cuda"`')],
)
def test_what_needs_torch_says_how_to_get_it(monkeypatch, model, device, subject):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(AnytweenError, match=rf'^{subject} needs .*pip install "\.\[torch\]".*GB'):
        engine_for(model, device)
