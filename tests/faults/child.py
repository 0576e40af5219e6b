"""The command in a process of its own, stalled at a chosen point until a signal comes."""

import os
import sys
import time
from pathlib import Path

from anytween.cli import main

point = os.environ["STALL"]


def idle() -> None:
    while True:
        time.sleep(0.01)


def stall() -> None:
    print("stalled", flush=True)
    idle()


class Importer:
    def find_spec(self, name, *_):
        if name == "numpy":
            try:
                stall()
            except KeyboardInterrupt as error:  # as extension modules do
                raise ImportError("numpy failed to import") from error


class Finaliser:
    __del__ = staticmethod(stall)


def stalling_engine() -> None:
    from anytween.engines import loading
    from tests.jobs.fakes import Blender

    blend = Blender._frame

    def frame(engine, *request):
        if len(engine.seeds) > 12 and point != "never":
            if point == "finaliser":
                Finaliser()
                idle()
            try:
                stall()
            finally:
                if point == "stuck":
                    stall()
        return blend(engine, *request)

    Blender._frame, loading.load_engine = frame, lambda *_: Blender()


def stalling_training() -> None:
    write, written = Path.write_bytes, []

    def write_bytes(path, data):
        written.append(path)
        if len(written) == 2:  # in the middle of the second checkpoint
            write(path, data[:1000])
            stall()
        return write(path, data)

    Path.write_bytes = write_bytes


if point == "import":
    sys.meta_path.insert(0, Importer())
elif point == "checkpoint":
    stalling_training()
else:
    stalling_engine()
if limit := int(os.environ.get("LARGEST_FILE", 0)):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
main()
