"""Settings of the process that every test needs."""

import os
import signal
from functools import partialmethod

import pytest

# Parallel workers already use every core. Libraries that also start a thread for each core spend
# their time waiting for one another, which makes some tests ten times as slow.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

# The command leaves ignored signals ignored, so its tests must not inherit any, as from nohup.
for name, handler in ("SIGINT", signal.default_int_handler), ("SIGHUP", signal.SIG_DFL):
    if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_IGN:
        signal.signal(getattr(signal, name), handler)


@pytest.fixture
def few_noise_levels(monkeypatch):
    """Sample with 16 noise levels in place of 64, for tests that do not judge the frames."""
    from anytween.engines.diffusion.denoiser import Denoiser
    from anytween.evaluation.sampler_benchmark import BatchDenoiser

    for kind in Denoiser, BatchDenoiser:
        few_levels = partialmethod(kind.__init__, positions=tuple(k / 15 for k in range(16)))
        monkeypatch.setattr(kind, "__init__", few_levels)
