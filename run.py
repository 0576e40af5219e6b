#!/usr/bin/env python3
"""Run anytween from this folder, first installing pinned versions into .venv if need be.

python run.py demo                        any anytween command
python run.py retime my.mp4 --fps 60
python run.py test [PYTEST OPTIONS]       the tests
python run.py install diffusion           an extra: torch, diffusion, eval, studio, train or all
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
INSTALLABLE = "all", "diffusion", "eval", "science", "studio", "torch", "train"
# Download sizes of the pinned wheels on x86-64 Linux, where PyPI's torch brings CUDA.
BASE_MEGABYTES, TORCH_MEGABYTES = 170, 3000
EXTRA_MEGABYTES = {"train": 30, "eval": 50, "diffusion": 30, "studio": 1, "science": 35}
EXTRA_MEGABYTES |= {"all": 120, "dev": 210}
WITHOUT_TORCH = {"", "science", "studio"}


def describe_download(extra: str, covered: set[str]) -> str:
    """Say how much `extra` will download, given the extras that are installed. "" is the base."""
    megabytes = EXTRA_MEGABYTES.get(extra, 0) + (0 if "" in covered else BASE_MEGABYTES)
    parts = [f"about {megabytes} MB"] if megabytes else []
    if extra not in WITHOUT_TORCH and "torch" not in covered:
        parts.append(f"PyTorch, which on Linux is {TORCH_MEGABYTES / 1000:g} GB with its CUDA")
    return " and ".join(parts)


def install(extra: str) -> None:
    """Install anytween with `extra`, or bare if that is "", unless an earlier run covered it."""
    recipe = PINS.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)
    prefix = f"installed-{zlib.crc32(recipe):08x}-"
    had = {mark.name.removeprefix(prefix) for mark in HOME.glob(f"{prefix}*")}
    covered = had | ({""} if had else set()) | ({"torch"} if had - WITHOUT_TORCH else set())
    if extra in covered or "dev" in had or ("all" in had and extra != "dev"):
        return
    size = describe_download(extra, covered)
    print(f"Installing into .venv, once. The download is {size}.", file=sys.stderr)
    if not any(HOME.glob("installed*")):
        venv.create(HOME, with_pip=True, clear=True, symlinks=os.name != "nt")
    pip = [PYTHON, "-m", "pip", "install", "--only-binary=:all:", "--disable-pip-version-check"]
    project = f".[{extra}]" if extra else "."
    if subprocess.call([*pip, "-c", PINS.name, "-e", project], cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed; pip's message is above. README.md lists the platforms.")
    # pip compiles every package but an editable one, which PYTHONDONTWRITEBYTECODE would leave so.
    subprocess.call([PYTHON, "-m", "compileall", "-q", "src"], cwd=ROOT, stdout=sys.stderr)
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
