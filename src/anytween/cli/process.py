"""Process-wide settings that speed the command up, and that a library must not impose."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def tune_process() -> Iterator[None]:
    """Wrap the command's first imports, and set the process up for making frames.

    The motion engine has a worker on every core, so OpenBLAS and OpenCV get no threads of their
    own. The garbage collector is off during the imports, and what they made is then frozen, so that
    no later collection walks it.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # read when NumPy and OpenCV are imported
    gc.disable()
    try:
        import cv2

        cv2.setNumThreads(1)
        yield
        gc.freeze()
    finally:
        gc.enable()
