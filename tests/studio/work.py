"""Work that misbehaves. It is apart from the tests, since a worker process imports it."""

import os
import signal
import tempfile
import time
from pathlib import Path

from anytween.progress import TOTAL_WARNING


def stuck(folder, progress):
    """Half writes a file, and then never asks whether to go on."""
    Path(tempfile.gettempdir(), "half.mp4").touch()
    progress("This will take <b>long</b>.", 0, TOTAL_WARNING)
    progress("Making frames", 1, 4)
    time.sleep(600)


def crashing(folder, progress):
    os._exit(3)


def killed(folder, progress):
    os.kill(os.getpid(), signal.SIGKILL)


def buggy(folder, progress):
    raise KeyError("plane")
