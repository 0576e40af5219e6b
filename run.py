#!/usr/bin/env python3
"""Run anytween from this folder, first installing pinned versions into .venv if need be.

python run.py demo                        any anytween command
python run.py retime my.mp4 --fps 60
python run.py test [PYTEST OPTIONS]       the tests
python run.py install diffusion           an extra, such as that for pretrained models, or all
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
EXTRAS = {"test": "dev", "train": "train", "eval": "eval", "studio": "studio"}  # by command
INSTALLABLE = "all", "diffusion", "eval", "studio", "train"


def install(extra: str) -> None:
    """Install anytween with `extra`, or bare if that is "", unless an earlier run covered it."""
    recipe = PINS.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)
    prefix = f"installed-{zlib.crc32(recipe):08x}-"
    had = {mark.name.removeprefix(prefix) for mark in HOME.glob(f"{prefix}*")}
    if extra in had or "dev" in had or ("all" in had and extra != "dev") or (had and not extra):
        return
    print("Installing into .venv; this happens once.", file=sys.stderr)
    if not any(HOME.glob("installed*")):
        venv.create(HOME, with_pip=True, clear=True, symlinks=os.name != "nt")
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    project = f".[{extra}]" if extra else "."
    if subprocess.call([*pip, "-c", PINS.name, "-e", project], cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed; pip's message is above.")
    (HOME / f"{prefix}{extra}").touch()


def main(words: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("anytween needs Python 3.11 or newer.")
    if words[:1] == ["install"]:
        if not words[1:] or not set(words[1:]) <= set(INSTALLABLE):
            sys.exit(f"Say what to install: {', '.join(INSTALLABLE)}.")
        for extra in words[1:]:
            install(extra)
        return 0
    install(EXTRAS.get(words[0] if words else "", ""))
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the child, which tidies up
    if words[:1] == ["test"]:
        whole = not any(word.startswith("tests") for word in words[1:])
        workers = ["-n", "auto", "--maxprocesses", "4", "--dist", "worksteal"] if whole else []
        return subprocess.call([PYTHON, "-m", "pytest", *workers, *words[1:]], cwd=ROOT)
    child = subprocess.Popen([PYTHON, "-m", "anytween", *words])
    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    return child.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
