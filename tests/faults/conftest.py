import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.analysis.footage import shot
from tests.cli.faked import PATH


class Desk:
    """A working folder with in.npy, and a temporary folder inside it."""

    def __init__(self, folder: Path):
        self.folder, self.children = folder, []
        (folder / "temp").mkdir()
        np.save(folder / "in.npy", shot(25, size=(48, 32)))

    def contents(self) -> dict[str, bytes | bool]:
        paths = self.folder.rglob("*")
        return {str(p.relative_to(self.folder)): p.is_file() and p.read_bytes() for p in paths}

    def start(self, line: str, stall: str = "engine", **variables: str) -> subprocess.Popen:
        """The command, once it has stalled."""
        if os.name != "posix":
            pytest.skip("needs POSIX signals and limits")
        variables |= {"STALL": stall, "TMPDIR": str(self.folder / "temp"), "PYTHONPATH": PATH}
        usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # SIG_IGN is inherited
        child = subprocess.Popen(
            [sys.executable, "-B", "-m", "tests.faults.child", *line.split()],
            cwd=self.folder,
            env=os.environ | {"OMP_NUM_THREADS": "1", "TTY_COMPATIBLE": "0"} | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        signal.signal(signal.SIGINT, usual)
        self.children.append(child)
        assert stall == "never" or child.stdout.readline() == "stalled\n", child.stderr.read()
        return child

    def end(self, child: subprocess.Popen, *signals: int) -> tuple[int, str]:
        """Its status and standard error."""
        for number in signals:
            child.send_signal(number)
        errors = child.communicate(timeout=240)[1]
        return child.returncode, errors


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield (made := Desk(tmp_path))
    for child in made.children:
        with child:
            child.kill()
