#!/usr/bin/env python3
"""Run anytween from this folder, first installing pinned versions into .venv if need be.

python run.py demo                        any anytween command
python run.py retime my.mp4 --fps 60
python run.py test [PYTEST OPTIONS]       the tests
"""

import os
import signal
import subprocess
import sys
import venv
import zlib
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv"
PYTHON = HOME / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
PINS = ROOT / "constraints.txt"
EXTRAS = {"test": "[dev]", "train": "[train]", "eval": "[eval]"}


def install(extras: str) -> None:
    recipe = PINS.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)
    done = HOME / f"installed{extras}-{zlib.crc32(recipe):08x}"
    if done.exists():
        return
    print("Installing into .venv; this happens once.", file=sys.stderr)
    if not any(HOME.glob("installed*")):
        venv.create(HOME, with_pip=True, clear=True, symlinks=os.name != "nt")
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.call([*pip, "-c", PINS.name, "-e", f".{extras}"], cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed; pip's message is above.")
    done.touch()


def main(words: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("anytween needs Python 3.11 or newer.")
    install(EXTRAS.get(words[0] if words else "", ""))
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the child, which tidies up
    if words[:1] == ["test"]:
        return subprocess.call([PYTHON, "-m", "pytest", *words[1:]], cwd=ROOT)
    return subprocess.call([PYTHON, "-m", "anytween", *words])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
