"""Checks against material that cannot be shipped. They skip unless it lies beside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"


@pytest.mark.skipif(not (SHARED.is_dir() and shutil.which("ffmpeg")), reason="needs the corpus")
def test_every_awkward_input_is_handled(tmp_path):
    for script in ("make_inputs.py", "check_inputs.py"):
        command = [sys.executable, SHARED / "inputs" / script, tmp_path]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
