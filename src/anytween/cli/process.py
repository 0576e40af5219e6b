"""Process-wide settings that speed the command up, and that a library must not impose."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from anytween.distributed import count_threads

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # parameters of glibc's mallopt
MAX_RECYCLED_BLOCK_BYTES = 8_000_000  # over the engine's temporary arrays, and under a plane of 4K
MAX_IDLE_HEAP_BYTES, MAX_IDLE_TRAINING_BYTES = 32_000_000, 1_000_000_000


@contextmanager
def tune_process() -> Iterator[None]:
    """Wrap the command's first imports, and set the process up for making frames.

    The motion engine has a worker on every core, so OpenBLAS and OpenCV get no threads of their
    own. Those workers may be forked processes. The garbage collector is off during the imports, and
    what they made is then frozen, so that no later collection walks it.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # read when NumPy and OpenCV are imported
    if platform.libc_ver()[0] == "glibc":
        _tune_malloc(MAX_RECYCLED_BLOCK_BYTES, MAX_IDLE_HEAP_BYTES)
    gc.disable()
    try:
        import cv2

        cv2.setNumThreads(1)
        yield
        from anytween.engines.motion.workers import allow_forking

        allow_forking()
        gc.freeze()
    finally:
        gc.enable()


def keep_freed_memory() -> None:
    """Let glibc reuse a training step's tensors. Mapping them anew takes a fifth of its time."""
    if platform.libc_ver()[0] == "glibc":
        _tune_malloc(4 * MAX_RECYCLED_BLOCK_BYTES, MAX_IDLE_TRAINING_BYTES)


def _tune_malloc(block_bytes: int, idle_bytes: int) -> None:
    """Fix the size up to which glibc reuses freed blocks, which it otherwise adapts as it goes.

    Too low, and every temporary array costs page faults. Too high, and 4K frames fragment the heap.
    """
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, block_bytes)
    libc.mallopt(_M_TRIM_THRESHOLD, idle_bytes)
    libc.mallopt(_M_ARENA_MAX, max(1, count_threads() // 2))  # each keeps its own freed blocks
