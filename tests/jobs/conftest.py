import pytest

from anytween.engines import loading
from tests.jobs.fakes import Blender


@pytest.fixture(autouse=True)
def fake_engine(request, monkeypatch):
    """Give the public functions a `Blender`, so that only tests marked slow load a real model."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(loading, "load_engine", lambda *_: Blender())
