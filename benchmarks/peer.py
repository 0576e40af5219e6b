"""Doubling the frame rate beside FFmpeg's minterpolate, as whole commands on many clips.

    python benchmarks/peer.py CLIP_OR_FOLDER... --lines 720 [--qualities fast,best] [--frames 30]

Each clip is scaled so that its shorter side is `--lines`. Smaller ones are left out, unless
`--enlarge` is given. It prints minterpolate's time over ours for each clip, and then the median,
the worst and the peak memory. `quality.py` scores the same clips.
"""

import argparse
import tempfile
from pathlib import Path

import av
import numpy as np
from rig import Rig, list_clips


def measure(clip, args):
    """Return minterpolate's seconds, each quality's speed beside that, and its peak megabytes."""
    with av.open(str(clip)) as video:
        rate = video.streams.video[0].guessed_rate
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(clip, folder, args.device)
        scaled = rig.clip(args.lines, args.frames)
        theirs = rig.ffmpeg(scaled, f"minterpolate=fps={2 * rate}").seconds
        ours = [rig.command(f"retime {scaled} --fps 2x --quality {q}") for q in args.qualities]
    speeds = [theirs / cost.seconds for cost in ours]
    print(f"{clip.stem:22}{theirs:7.2f} s", np.round(speeds, 2), flush=True)
    return speeds, [cost.megabytes for cost in ours]


def main():
    parser = argparse.ArgumentParser(description="Time retime beside minterpolate.")
    parser.add_argument("inputs", nargs="+", type=Path)
    parser.add_argument("--lines", type=int, required=True)
    parser.add_argument("--enlarge", action="store_true")
    parser.add_argument("--frames", type=int, default=64, help="the most to take from a clip")
    parser.add_argument("--qualities", type=lambda text: text.split(","), default="fast,balanced")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    clips = list_clips(args.inputs, 0 if args.enlarge else args.lines)
    speeds, megabytes = np.transpose([measure(clip, args) for clip in clips], (1, 2, 0))
    for quality, speed, memory in zip(args.qualities, speeds, megabytes, strict=True):
        figures = f"median {np.median(speed):.2f}, worst {speed.min():.2f}, {memory.max():.0f} MB"
        print(f"{quality} on {len(clips)} clips: {figures}")


if __name__ == "__main__":
    main()
