"""The package as users install it, away from the checkout."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import run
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
    assert (tmp_path / "site/anytween/studio/static/index.html").exists()
    assert (tmp_path / "site/anytween/viewer/static/viewer.js").exists()


@pytest.mark.parametrize(
    ("commands", "installs"),
    [
        (["test", "demo", "studio", "install diffusion"], [".[dev]"]),
        (["demo", "loop", "studio", "studio", "test"], [".", ".[studio]", ".[dev]"]),
        (["install diffusion", "demo", "train"], [".[diffusion]", ".[train]"]),
        (["install all", "eval", "test"], [".[all]", ".[dev]"]),
        (["studio", "install torch", "demo"], [".[studio]", ".[torch]"]),
        (["train", "install torch"], [".[train]"]),
    ],
)
def test_run_installs_only_what_is_missing(tmp_path, monkeypatch, commands, installs):
    """A script that logs its arguments stands in for the environment's Python."""
    python, log = tmp_path / "python", tmp_path / "log"
    python.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\n')
    python.chmod(0o755)
    monkeypatch.setattr(run, "HOME", tmp_path)
    monkeypatch.setattr(run, "PYTHON", python)
    monkeypatch.setattr(run.venv, "create", lambda *_, **__: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    assert not any(run.main(command.split()) for command in commands)
    calls = [line.split() for line in log.read_text().splitlines()]
    assert [call[-1] for call in calls if call[1] == "pip"] == installs
    assert all("--only-binary=:all:" in call for call in calls if call[1] == "pip")


@pytest.mark.parametrize(
    ("extra", "covered", "pattern"),
    [
        ("", set(), r"about \d+ MB"),
        ("studio", {""}, r"about \d+ MB"),
        ("torch", {""}, r"PyTorch.* GB .*"),
        ("train", set(), r"about \d+ MB and PyTorch.* GB .*"),
        ("train", {"", "torch"}, r"about \d+ MB"),
    ],
)
def test_run_counts_torch_only_where_it_is_downloaded(extra, covered, pattern):
    assert re.fullmatch(pattern, run.describe_download(extra, covered))
