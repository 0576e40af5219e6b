"""Work that misbehaves. A worker process imports this module, so it must not import Gradio."""

import os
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
    os._exit(1)
