import pytest

from anytween import ModelError, hub
from anytween.engines import loading
from tests.jobs.fakes import Blender


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(repository, name):
        raise ModelError(f"Hugging Face did not serve {repository}")

    monkeypatch.setattr(hub, "download_file", refuse)


@pytest.fixture
def engine(tmp_path, monkeypatch):
    """Stands for every model, in an empty working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "load_engine", lambda *_: blender)
    return (blender := Blender())
