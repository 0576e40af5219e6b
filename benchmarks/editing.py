"""Parts of a long file, and motion blur beside FFmpeg: the figures of docs/performance.md.

    python benchmarks/editing.py CLIP_OR_FOLDER... [--lines 720]

The long file is the first clip with a tone, repeated for an hour. For motion blur each clip is
played at 60 fps. FFmpeg interpolates that to 240, and takes the mean of five frames in every ten.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from rig import Rig, list_clips

FRAMES = 60
PEER = "minterpolate=fps=240,tmix=frames=5,framestep=10"


def time_parts(rig, lines):
    once = rig.clip(lines, FRAMES)
    tone = "-f lavfi -i sine=d=3600 -c:a aac -aac_coder fast"
    hour = rig.made("hour.mp4", f"-stream_loop -1 -i {once} {tone} -c:v copy -t 3600")
    print(
        "| One second of an hour, at twice the rate | From 0:00:10 | From 0:59:50 |\n|---|--:|--:|"
    )
    for suffix in "mp4", "mkv", "ts":
        name = hour if suffix == "mp4" else rig.made(f"hour.{suffix}", f"-i {hour} -c copy")
        parts = (f"retime {name} --fps 2x --from {at}s --to {at + 1}s" for at in (10, 3590))
        print(f"| .{suffix} |", *(f"{rig.command(part).seconds:.1f} s |" for part in parts))


def main():
    parser = argparse.ArgumentParser(description="Time parts and motion blur.")
    parser.add_argument("clips", nargs="+", type=Path)
    parser.add_argument("--lines", type=int, default=720)
    args = parser.parse_args()
    ratios = []
    for number, clip in enumerate(list_clips(args.clips, args.lines)):
        with tempfile.TemporaryDirectory() as folder:
            rig = Rig(clip, folder, "cpu")
            if not number:
                print(rig.hardware())
                time_parts(rig, args.lines)
            fast = rig.made("60.mp4", f"-r 60 -i {rig.clip(args.lines, FRAMES)} -crf 18")
            ours = rig.command(f"retime {fast} --fps 24 --shutter 180").seconds
            theirs = rig.ffmpeg(fast, PEER).seconds
            ratios.append(theirs / ours)
            print(f"{clip.name}: {ours:.1f} s, and FFmpeg {theirs:.1f} s", flush=True)
    print(f"Times FFmpeg's speed: median {statistics.median(ratios):.1f}, worst {min(ratios):.1f}")


if __name__ == "__main__":
    main()
