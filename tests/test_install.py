"""The package as users install it, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.analysis.footage import shot

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_makes_frames(tmp_path, origin):
    def python(*words):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        command = [sys.executable, *map(str, words)]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    offline = "--quiet", "--no-deps", "--no-build-isolation", "--no-index"
    if origin == "wheel":
        python("-m", "pip", "wheel", *offline, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    python("-m", "pip", "install", *offline, "--target", "site", package)
    assert python("-c", "import anytween; print(anytween.__file__)").startswith(str(tmp_path))
    np.save(tmp_path / "in.npy", shot(3))
    assert "6 frames, 3 of them new" in python("-m", "anytween", "retime", "in.npy", "--fps", "2x")
