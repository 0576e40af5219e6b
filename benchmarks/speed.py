"""Wall time and peak memory of each job, beside FFmpeg in the same run. Linux or macOS.

    python benchmarks/speed.py CLIP [--only PATTERN]

CLIP should be a few seconds of 720p. Other sizes and lengths are made from it with ffmpeg.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av

X264 = "-c:v libx264 -preset veryfast -crf 18"
FFMPEG = "ffmpeg -v error -y"
PYTHON = shlex.quote(sys.executable)
COMMAND = f"{PYTHON} -m anytween"
LIBRARY = (
    f"{PYTHON} -c \"import anytween; anytween.open('in.mp4').%s.save('o.mp4', overwrite=True)\""
)
POINTS = f"""{PYTHON} -c "
from pathlib import Path
from anytween.analysis.loops import loop_points
from anytween.media import open_source
source = open_source(Path('%s'))
count = source.video.count
loop_points((shown.frame for shown in source.frames(print)), count, count // 2)"
"""
INPUTS = {
    "144p.mp4": f"-i in.mp4 -an -vf scale=-2:144 {X264}",
    "1080p.mp4": f"-i in.mp4 -an -frames:v 30 -vf scale=-2:1080 {X264}",
    "4k.mp4": f"-i in.mp4 -an -frames:v 8 -vf scale=-2:2160 {X264}",
    "short.mp4": f"-i in.mp4 -an -frames:v 20 {X264}",
    "long.mp4": "-stream_loop 4 -i in.mp4 -an -c copy",
    "30s.mp4": "-stream_loop -1 -i in.mp4 -an -t 30 -c copy",
    "5min.mp4": "-stream_loop -1 -i in.mp4 -an -t 300 -c copy",
}


def job(words):
    return f"{COMMAND} {words} -o o.mp4 --overwrite"


def cases(rate):
    """Each row's name, our command, and the peer's name and command."""

    def minterpolate(clip, factor=2):
        graph = f"minterpolate=fps={factor * rate}"
        return "minterpolate", f"{FFMPEG} -i {clip} -vf {graph} {X264} -c:a copy o.mp4"

    def decoding(clip):
        return "decoding", f"{FFMPEG} -i {clip} -an -f null -"

    copying = "re-encoding", f"{FFMPEG} -i in.mp4 {X264} -c:a copy o.mp4"
    yield "retime 2x", job("retime in.mp4 --fps 2x"), minterpolate("in.mp4")
    yield "retime 2x, library", LIBRARY % "retime('2x')", minterpolate("in.mp4")
    yield "retime 2x, 5 times as long", job("retime long.mp4 --fps 2x"), None
    for size in ("144p", "1080p", "4k"):
        yield f"retime 2x, {size}", job(f"retime {size}.mp4 --fps 2x"), minterpolate(f"{size}.mp4")
    yield (
        "retime --slow 8, 20 frames",
        job("retime short.mp4 --slow 8"),
        minterpolate("short.mp4", 8),
    )
    yield "inspect", f"{COMMAND} inspect in.mp4", decoding("in.mp4")
    yield "repair", job("repair in.mp4"), copying
    yield "extend --after 8f", job("extend in.mp4 --after 8f"), copying
    yield "loop", job("loop in.mp4"), copying
    yield "bridge --duration 8f", job("bridge in.mp4 short.mp4 --duration 8f"), copying
    for length in ("30s", "5min"):
        yield f"loop points, {length}", POINTS % f"{length}.mp4", decoding(f"{length}.mp4")
    yield "demo", f"{COMMAND} demo", None


def measure(command, folder):
    """Seconds, and peak resident megabytes."""
    with tempfile.TemporaryFile() as said:
        start = time.perf_counter()
        child = subprocess.Popen(shlex.split(command), cwd=folder, stdout=said, stderr=said)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            said.seek(0)
            sys.exit(f"{command} failed:\n{said.read().decode()}")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main():
    parser = argparse.ArgumentParser(description="Time each job beside FFmpeg.")
    parser.add_argument("clip", type=Path)
    parser.add_argument("--only", default="", help="a regular expression for the rows to run")
    args = parser.parse_args()
    with av.open(str(args.clip)) as video:
        rate = video.streams.video[0].average_rate
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "in.mp4").symlink_to(args.clip.resolve())
        peers = {}
        print("| Job | Seconds | Peak MB | FFmpeg | Seconds | Its time over ours |")
        print("|---|--:|--:|---|--:|--:|")
        for name, command, peer in cases(rate):
            if not re.search(args.only, name):
                continue
            for clip, options in INPUTS.items():
                if clip in command and not (Path(scratch) / clip).exists():
                    measure(f"{FFMPEG} {options} {clip}", scratch)
            seconds, memory = measure(command, scratch)
            beside = " | | "
            if peer:
                peers[peer] = peers.get(peer) or measure(peer[1], scratch)[0]
                beside = f"{peer[0]} | {peers[peer]:.1f} | {peers[peer] / seconds:.2f}"
            print(f"| {name} | {seconds:.1f} | {memory:.0f} | {beside} |", flush=True)


if __name__ == "__main__":
    main()
