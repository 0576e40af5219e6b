import errno
import json
import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from anytween.engines.loading import BUNDLED_FOLDER, ENGINES, find_model, resolve_model
from anytween.engines.model_files import CONFIG_FILE, WEIGHTS_FILE, read_model, write_model
from anytween.errors import ModelError, OptionError, OutputError
from anytween.options import EngineOptions
from tests.engines.helpers import engine_for
from tests.engines.npvp.tiny import model


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(find_model("default"), tmp_path / "models" / "mine"))


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", download := Mock())
    return download


def test_a_model_is_loaded_once_until_it_is_rewritten(folder):
    network = engine_for("models/mine", "cpu").network
    assert engine_for(folder, "cpu", quality="best").network is network
    assert resolve_model(EngineOptions("models/mine")).model == folder
    write_model(folder, *read_model(folder))
    assert engine_for(folder, "cpu").network is not network


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": 2}, "upgrade anytween"),
        ({"format_version": None}, "not made by anytween"),
        ({"engine": "other"}, "needs the engine 'other'"),
        ({"dimensions": {}, "engine": ["motion"]}, "needs the engine"),
        ({"dimensions": None}, "damaged"),
        ({"dimensions": {"choose": [8]}, "export": None}, "damaged"),
    ],
)
def test_a_wrong_configuration(folder, change, words):
    (folder / CONFIG_FILE).write_text(
        json.dumps(json.loads((folder / CONFIG_FILE).read_text()) | change)
    )
    with pytest.raises(ModelError, match=words):
        engine_for(folder, "cpu")


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("default", "dimensions.choose", [10**6] * 4),
        ("sparks", "dimensions.width", 10**6),
        ("sparks", "dimensions.dilations", [1, 0, 4, 1]),
        ("sparks", "size", [80_000, 80_000]),
        ("sparks", "size", [float("inf"), 8]),
        ("sparks", "dtype", "object"),
        ("sparks", "scale.span", [1, 0, 1]),
        ("npvp", "dimensions.length", 1),
        ("npvp", "dimensions.length", 10**12),
        ("npvp", "dimensions.encoders", 10**9),
        ("npvp", "dimensions.heads", 5),
        ("npvp", "dimensions.window", 0),
        ("npvp", "dimensions.side", 17),
        ("npvp", "dimensions.output", "relu"),
        ("npvp", "scale", {"low": [0, 0], "span": [1, 1]}),
        ("npvp", "scale.low", [None]),
        ("npvp", "history", 10**30),
        ("npvp", "dimensions.dropout", float("nan")),
        ("npvp", "dimensions.conv_hidden", 0),
        ("npvp", "scale.span", [1e-300]),
        ("npvp", "size", [0, 0]),
        ("sparks", "dimensions.dilations", [True, 2, 4, 1]),
    ],
)
def test_numbers_that_no_model_has(tmp_path, name, key, value):
    path = tmp_path / name
    model(path) if name == "npvp" else shutil.copytree(find_model(name), path)
    config, (group, _, key) = json.loads((path / CONFIG_FILE).read_text()), key.rpartition(".")
    config.get(group, config)[key] = value
    (path / CONFIG_FILE).write_text(json.dumps(config))
    with pytest.raises(ModelError, match="damaged"):
        engine_for(path, "cpu")


@pytest.mark.parametrize("name", [CONFIG_FILE, WEIGHTS_FILE])
def test_a_truncated_or_absent_file(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-40])
    with pytest.raises(ModelError, match="damaged"):
        engine_for(folder, "cpu")
    (folder / name).unlink()
    with pytest.raises(ModelError, match=f"has no {name}"):
        engine_for(folder, "cpu")


def test_a_folder_whose_path_is_not_utf8(folder):
    try:
        renamed = folder.rename(folder.with_name(os.fsdecode(b"caf\xe9")))
    except (OSError, UnicodeError):
        pytest.skip("this file system takes only Unicode names")
    assert engine_for(renamed, "cpu").spec.context_frames == 2
    torch.testing.assert_close(read_model(renamed)[1], read_model(find_model("default"))[1])


def test_weights_that_are_not_numbers(folder):
    config, weights = read_model(folder)
    write_model(folder, config, {name: tensor * torch.nan for name, tensor in weights.items()})
    with pytest.raises(ModelError, match="not finite"):
        engine_for(folder, "cpu")


def test_a_hub_id_fetches_only_the_models_files(folder, hub):
    hub.return_value = str(folder)
    assert find_model("someone/model") == folder
    assert resolve_model(EngineOptions("someone/model")).model == "someone/model"
    hub.assert_called_once_with(
        "someone/model", allow_patterns=[CONFIG_FILE, WEIGHTS_FILE, "*.onnx"]
    )


def test_a_hub_failure_is_one_line(folder, hub):
    hub.side_effect = ConnectionError("many\nlines")
    with pytest.raises(ModelError, match=r"Hugging Face did not serve it$"):
        find_model("someone/absent")


def test_a_full_disk_is_not_blamed_on_the_hub(folder, hub):
    hub.side_effect = OSError(errno.ENOSPC, "No space left on device")
    with pytest.raises(OutputError, match=r"HF_HOME.*No space left"):
        find_model("someone/large")


@pytest.mark.parametrize("name", ["defualt", "models/mien", "../a/b", Path("someone/model")])
def test_a_mistyped_name_is_not_sent_to_the_hub(folder, hub, name):
    with pytest.raises(ModelError, match=r"model not found.*default"):
        find_model(name)
    hub.assert_not_called()


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "cpu:1", ""])
def test_a_device_that_is_not_there(name):
    with pytest.raises(OptionError, match="cpu"):
        engine_for("default", name)


def test_the_list_of_bundled_models_is_true():
    configs = {
        path.parent.name: json.loads(path.read_text()) for path in BUNDLED_FOLDER.glob("*/*.json")
    }
    listed = {name: engine for engine, entry in ENGINES.items() for name in entry.bundled}
    assert {name: config["engine"] for name, config in configs.items()} == listed
