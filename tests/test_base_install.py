"""Every job, and the footage model, runs where only the base install's packages can be imported."""

import subprocess
import sys

from tests.cli.faked import ENVIRONMENT

SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["torch", "einops", "safetensors", "onnx", "lightning"]))
sys.modules.update(dict.fromkeys(["xarray", "netCDF4", "zarr"]))

import subprocess
from pathlib import Path
import numpy as np
import anytween
from anytween.cli import main
from anytween.studio import workspace
from tests.analysis.footage import shot

def run(line):
    try:
        main(line.split())
    except SystemExit as stop:
        assert not stop.code, line

if sys.argv[1:]:
    sys.exit(run(sys.argv[1]))
frames = shot(16)
np.save("in.npy", frames)
anytween.open("in.npy").save("a.mp4")
anytween.open("in.npy").save("b.mp4")
for line in [
    "--help", "retime --help", "train --help", "eval --help",
    "retime a.mp4 --fps 2x --report report.csv",
    "retime a.mp4 --slow 2 --quality best --device cpu -o slow.gif",
    "repair a.mp4 --frames 5-6",
    "extend a.mp4 --before 2f --after 2f",
    "loop a.mp4",
    "bridge a.mp4 b.mp4 --duration 3f",
    "extend a.mp4 --after 14f -o chosen.mp4",
    "loop a.mp4 --keep-all --duration 4f --model footage --sampler cpag -o cpag.mp4",
    "inspect a.mp4",
    "retime a.mp4 b.mp4 --fps 2x --quality fast -o batch",
    "demo",
]:
    run(line)
again = [sys.executable, __file__]
stream = subprocess.check_output([*again, "repair a.mp4 --frames 5 -o -"])
stream = subprocess.check_output([*again, "retime - --fps 2x"], input=stream)
assert stream.count(b"FRAME\\n") == 32
assert anytween.synthesize(frames[:2], [0, 1], [0.5, 2]).shape == frames[:2].shape
assert anytween.synthesize(frames[:2, ..., 0] / 50, [0, 1], [3], "radar").max() > 1
"""


def test_every_job_runs_without_torch(tmp_path):
    (script := tmp_path / "jobs.py").write_text(SCRIPT)
    command = [sys.executable, script]
    done = subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_onnxruntime_keeps_no_telemetry(tmp_path):
    """Its uploader would put a device ID in the home folder, and a session in the temporary one."""
    code = "import anytween, numpy; anytween.synthesize(numpy.ones((2, 8, 8)), [0, 2], [1])"
    env = {k: v for k, v in ENVIRONMENT.items() if not k.startswith(("ORT_", "XDG_"))}
    env |= dict.fromkeys(["HOME", "TMPDIR"], str(tmp_path))
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
    assert not [*tmp_path.iterdir()]
