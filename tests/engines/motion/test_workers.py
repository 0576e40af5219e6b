"""Worker processes, each test in a Python of its own, since forking is a setting of the process."""

import os
import subprocess
import sys

import numpy as np
import pytest

import anytween
from tests.analysis.footage import shot

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")

PRELUDE = """
import os, signal, sys, time
import numpy as np
from pathlib import Path
import anytween
from anytween.engines.motion import engine, workers
from anytween.frame import Frame

def children():
    return [*map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split())]

def start(serve):
    workers.allow_forking()
    return workers.find_workers("network", (8, 8), serve)

frames = [Frame.from_array(np.full((512, 512), n, np.uint8)) for n in range(40)]
"""


def run(code, folder):
    command, env = [sys.executable, "-c", PRELUDE + code], os.environ | {"OMP_NUM_THREADS": "2"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=120)
    assert done.stderr == ""
    return done.stdout.strip()


def test_the_command_forks_and_makes_the_frames_that_threads_make(tmp_path):
    np.save(tmp_path / "in.npy", shot(14, size=(96, 64)))
    anytween.open(tmp_path / "in.npy").retime("1x").save(tmp_path / "in.y4m")
    anytween.open(tmp_path / "in.y4m").retime("3x").save(tmp_path / "threads.y4m")
    code = """
import atexit, anytween.cli
atexit.register(lambda: print(len(children())))
sys.argv[1:] = "retime in.y4m --fps 3x -o forked.y4m".split()
sys.stderr = sys.stdout
anytween.cli.main()
"""
    assert run(code, tmp_path).endswith("\n2")
    assert (tmp_path / "forked.y4m").read_bytes() == (tmp_path / "threads.y4m").read_bytes()


def test_the_library_never_forks(tmp_path):
    code = """
anytween.synthesize(np.random.rand(4, 32, 32, 3), range(4), [1.5])
print(children())
"""
    assert run(code, tmp_path) == "[]"


def test_answers_reach_their_requests_in_any_order_and_errors_too(tmp_path):
    code = """
def serve(context, index):
    return [context[index]]

pool = start(serve)
pending = [pool.submit(frames[n : n + 3], 1, 5 if n == 7 else 1) for n in range(30)]
for n in reversed(range(1, 30)):  # the first is abandoned
    try:
        assert next(pending[n]).planes[0][0, 0] == n + 1
    except IndexError:
        print(n)
"""
    assert run(code, tmp_path) == "7"


def test_a_killed_worker_is_one_clear_error_and_threads_take_over(tmp_path):
    code = """
pool = start(lambda context: os.kill(os.getpid(), signal.SIGKILL))
try:
    list(pool.submit(frames[:2], 1))
except anytween.AnytweenError as error:
    print(error, workers.find_workers("network", (8, 8), print))
"""
    assert run(code, tmp_path) == "a worker process was killed, perhaps for lack of memory None"


def test_busy_workers_end_with_a_killed_parent(tmp_path):
    code = """
reading, writing = os.pipe()
if os.fork() == 0:
    start(lambda context: time.sleep(100)).submit(frames[:2], 1)
    os.write(writing, " ".join(map(str, children())).encode())
    os.kill(os.getpid(), signal.SIGKILL)
pids = os.read(reading, 100).decode().split()

def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False

deadline = time.monotonic() + 60
while any(map(is_alive, pids)) and time.monotonic() < deadline:
    time.sleep(0.01)
print([*map(is_alive, pids)])
"""
    assert run(code, tmp_path) == "[False, False]"
