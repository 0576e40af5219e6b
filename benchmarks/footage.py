"""The speed and memory of the footage model at 720p, through the command line.

    python benchmarks/footage.py CLIP... [--seconds 5]

Each clip is scaled to 1280x720 at 30 fps and extended, by that length and by ten times as much. It
prints the table of docs/footage.md. Times are of the whole command, with trial and encoding.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(*words):
    """Return a command's wall seconds, CPU seconds and peak megabytes."""
    start, command = time.perf_counter(), [sys.executable, "-m", "anytween", *map(str, words)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description="Time the footage model at 720p.")
    parser.add_argument("clips", type=Path, nargs="+")
    parser.add_argument("--seconds", type=float, default=5)
    given = parser.parse_args()
    print("| Clip | New seconds | Of real time | CPU ms a new frame | Peak MB |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        source, output = Path(scratch, "in.mp4"), Path(scratch, "out.mp4")
        for clip in given.clips:
            scale = [
                "-vf",
                "scale=1280:720,setsar=1,setpts=N/30/TB",
                "-r",
                "30",
                "-an",
                "-crf",
                "16",
            ]
            subprocess.run(["ffmpeg", "-v", "error", "-y", "-i", clip, *scale, source], check=True)
            for seconds in given.seconds, 10 * given.seconds:
                wall, cpu, peak = measure(
                    "extend", source, "--after", f"{seconds}s", "-o", output, "--overwrite"
                )
                speed = f"{seconds / wall:.2f} | {1000 * cpu / seconds / 30:.0f}"
                print(f"| {clip.stem} | {seconds:g} | {speed} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
