"""The command with a fake engine and no torch, for tests that need a process of their own.

With STALL set, the engine stops at a clip of that width, and says so on standard output.
"""

import os
import sys
import threading
from pathlib import Path

from anytween.cli import main
from anytween.engines import loading
from tests.jobs.fakes import Blender

COMMAND = [sys.executable, "-m", "tests.cli.faked"]
ROOT = Path(__file__).parents[2]
PATH = os.pathsep.join([str(ROOT / "src"), str(ROOT)])
ENVIRONMENT = {**os.environ, "PYTHONPATH": PATH, "OMP_NUM_THREADS": "1"}


class Stalling(Blender):
    def synthesize(self, context, times, at, seed):
        if os.environ.get("STALL") == str(context[0].size[0]) and len(self.seeds) > 6:
            print("stalled", flush=True)
            while not threading.Event().wait(0.05):
                pass
        return super().synthesize(context, times, at, seed)


if __name__ == "__main__":
    loading.load_engine = lambda *_: Stalling()
    main()
