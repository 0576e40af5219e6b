"""Peak memory of `repair` on a stack that is larger than the memory it is allowed. Linux only.

    python benchmarks/stack_memory.py FOLDER

Each stack is 1024x1024 in 16 bits, with a fill value, and one frame in a hundred lacks its lower
half. The process may allocate 1 GB. FOLDER needs room for 9 GB, and is left as it was.
"""

import os
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import netCDF4
import numpy as np
import tifffile

SIDE, FILL, LIMIT_BYTES = 1024, 65535, 10**9


def draw(count):
    wave = np.sin(np.arange(SIDE + count) / 23)
    for time in range(count):
        frame = (2000 + 1000 * np.outer(wave[:SIDE], wave[time:][:SIDE])).astype(np.uint16)
        if time % 100 == 50:
            frame[SIDE // 2 :] = FILL
        yield frame


def write_imagej(path, count):
    options = {"metadata": {"axes": "TYX"}, "extratags": [(42113, "s", 0, str(FILL), True)]}
    shape = count, SIDE, SIDE
    tifffile.imwrite(
        path, draw(count), shape=shape, dtype="u2", imagej=True, truncate=True, **options
    )


def write_netcdf(path, count):
    with netCDF4.Dataset(path, "w") as file:
        for name, length in ("time", count), ("y", SIDE), ("x", SIDE):
            file.createDimension(name, length)
        variable = file.createVariable("counts", "u2", ("time", "y", "x"), fill_value=FILL)
        for time, frame in enumerate(draw(count)):
            variable[time] = frame


def measure_peak_mb(path, output):
    command = [sys.executable, "-m", "anytween", "repair", path, "-o", output]
    limit = resource.RLIMIT_DATA, (LIMIT_BYTES,) * 2
    process = subprocess.Popen(
        command, stderr=sys.stdout, preexec_fn=lambda: resource.setrlimit(*limit)
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    return usage.ru_maxrss / 1000


def main(folder):
    for write, source, suffix in (
        (write_imagej, "in.tif", ".tif"),
        (write_netcdf, "in.nc", ".nc"),
    ):
        for count in 200, 2100:
            with TemporaryDirectory(dir=folder) as scratch:
                write(path := Path(scratch, source), count)
                peak = measure_peak_mb(path, Path(scratch, f"out{suffix}"))
                print(f"{source}, {path.stat().st_size / 1e9:.1f} GB: {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
