"""Settings of the process that every test needs."""

import os
import signal

# Parallel workers already use every core. Libraries that also start a thread for each core spend
# their time waiting for one another, which makes some tests ten times as slow.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

# The command leaves ignored signals ignored, so its tests must not inherit any, as from nohup.
for name, handler in ("SIGINT", signal.default_int_handler), ("SIGHUP", signal.SIG_DFL):
    if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_IGN:
        signal.signal(getattr(signal, name), handler)
