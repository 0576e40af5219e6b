import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from anytween.engines.folder import CONFIG, WEIGHTS, read_model, write_model
from anytween.engines.models import BUNDLED, choose_device, find_model, load_engine, model_name
from anytween.errors import ModelError, OptionError


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(BUNDLED / "default", tmp_path / "models" / "mine"))


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", download := Mock())
    return download


def test_a_model_is_loaded_once_until_it_is_rewritten(folder):
    engine = load_engine("models/mine", "cpu")
    assert load_engine(folder, "cpu") is engine and model_name("models/mine") == str(folder)
    write_model(folder, *read_model(folder))
    assert load_engine(folder, "cpu") is not engine


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": 2}, "upgrade anytween"),
        ({"format_version": None}, "not made by anytween"),
        ({"engine": "other"}, "needs the engine 'other'"),
        ({"dimensions": {}, "engine": ["motion"]}, "needs the engine"),
        ({"dimensions": None}, "damaged"),
        ({"dimensions": {"choose": [8]}}, "damaged"),
    ],
)
def test_a_wrong_configuration(folder, change, words):
    (folder / CONFIG).write_text(json.dumps(json.loads((folder / CONFIG).read_text()) | change))
    with pytest.raises(ModelError, match=words):
        load_engine(folder, "cpu")


@pytest.mark.parametrize("name", [CONFIG, WEIGHTS])
def test_a_truncated_or_absent_file(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-40])
    with pytest.raises(ModelError, match="damaged"):
        load_engine(folder, "cpu")
    (folder / name).unlink()
    with pytest.raises(ModelError, match=f"has no {name}"):
        load_engine(folder, "cpu")


def test_weights_that_are_not_numbers(folder):
    config, weights = read_model(folder)
    write_model(folder, config, {name: tensor * torch.nan for name, tensor in weights.items()})
    with pytest.raises(ModelError, match="not finite"):
        load_engine(folder, "cpu")


def test_a_hub_id_fetches_only_the_two_files(folder, hub):
    hub.return_value = str(folder)
    assert find_model("someone/model") == folder and model_name("someone/model") == "someone/model"
    hub.assert_called_once_with("someone/model", allow_patterns=[CONFIG, WEIGHTS])


def test_a_hub_failure_is_one_line(folder, hub):
    hub.side_effect = ConnectionError("many\nlines")
    with pytest.raises(ModelError, match=r"Hugging Face did not serve it$"):
        find_model("someone/absent")


@pytest.mark.parametrize("name", ["defualt", "models/mien", "../a/b", Path("someone/model")])
def test_a_mistyped_name_is_not_sent_to_the_hub(folder, hub, name):
    with pytest.raises(ModelError, match=r"model not found.*default"):
        find_model(name)
    hub.assert_not_called()


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "cpu:1", ""])
def test_a_device_that_is_not_there(name):
    with pytest.raises(OptionError, match="cpu"):
        choose_device(name)
