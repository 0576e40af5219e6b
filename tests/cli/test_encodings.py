"""Names that the terminal's encoding cannot show."""

import io
import os
import subprocess
import sys
from contextlib import redirect_stdout

import numpy as np
import pytest

from anytween.cli import main
from tests.cli import faked
from tests.media.footage import pan

NAME = "видео動画"


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
@pytest.mark.parametrize("line", ["--help", "help eval", f"inspect {NAME}.npy {NAME}.npy"])
def test_standard_output_escapes_what_it_cannot_encode(tmp_path, monkeypatch, encoding, line):
    monkeypatch.chdir(tmp_path)
    np.save(NAME, pan())
    written = io.BytesIO()
    stream = io.TextIOWrapper(written, encoding)
    with redirect_stdout(stream), pytest.raises(SystemExit) as stop:
        main(line.split())
    assert stop.value.code == 0
    assert (rb"\u52d5" if NAME in line else b"Usage") in written.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a disk that takes any bytes as a name")
@pytest.mark.parametrize(
    ("name", "variables"),
    [
        (NAME, {"PYTHONIOENCODING": "cp1252"}),
        (NAME, {"LC_ALL": "C", "PYTHONUTF8": "0"}),
        (os.fsdecode(b"caf\xe9"), {"PYTHONIOENCODING": "utf-8"}),
    ],
    ids=["cp1252", "C locale", "undecodable"],
)
def test_a_batch_with_its_bar_and_an_error(tmp_path, name, variables):
    np.save(tmp_path / name, pan())
    line = ["retime", f"{name}.npy", f"{name}.mov", "--fps", "2x", "--format", "mp4"]
    environment = faked.ENVIRONMENT | variables | {"TTY_COMPATIBLE": "1"}
    done = subprocess.run(
        [*faked.COMMAND, *line], cwd=tmp_path, env=environment, capture_output=True, timeout=240
    )
    assert done.stdout.endswith(b"1 done, 0 skipped, 1 failed.\n"), done.stderr
    assert b"was not found" in done.stderr and b"Traceback" not in done.stderr
    assert [*tmp_path.glob(f"{name}*-2x.mp4")]
