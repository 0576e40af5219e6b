"""Settings that make jobs faster, but that a library must not impose on its caller's process."""

import gc
import sys
from importlib import import_module

import cv2

_ENGINES = "anytween.engines.models"


def prepare_for_engines() -> None:
    """Import torch with the collector off, and spare it those objects from then on, and at exit."""
    if _ENGINES in sys.modules:
        return
    gc.disable()
    try:
        import_module(_ENGINES)
        gc.freeze()
    finally:
        gc.enable()
    from anytween.engines.motion.engine import WORKERS

    cv2.setNumThreads(max(1, cv2.getNumThreads() // max(WORKERS)))  # each worker calls it
