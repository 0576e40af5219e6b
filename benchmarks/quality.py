"""Picture quality through files, beside FFmpeg's minterpolate.

    python benchmarks/quality.py CLIP_OR_FOLDER... [--height 720] [--factor 4] [--frames 25]
    python benchmarks/quality.py meadow --height 1080

It keeps one frame in `factor`, restores the rest losslessly in YUV with `anytween retime` at each
quality and with minterpolate at its best settings, and gives the restored frames' PSNR as RGB.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import av
import cv2
import numpy as np
from rig import list_clips, scale_filter

import anytween
from anytween.data.synthetic import render_meadow

RATE = 24
METHODS = "fast", "balanced", "best", "minterpolate"
BEST = "mc_mode=aobmc:me_mode=bidir:vsbmc=1:scd=none"
LOSSLESS = ("-pix_fmt", "yuv420p", "-c:v", "libx264", "-preset", "ultrafast", "-qp", "0")


def ffmpeg(source, graph, target, *options):
    words = ["ffmpeg", "-v", "error", "-y", "-i", source, "-an", "-vf", graph, *options]
    subprocess.run([*words, *LOSSLESS, target], check=True)


def frames_of(path):
    with av.open(str(path)) as video:
        yield from (frame.to_ndarray(format="rgb24") for frame in video.decode(video=0))


def restored(clip, args, scratch):
    """The mean PSNR of each method's frames."""
    truth, thin, *ours, theirs = (scratch / f"{name}.mkv" for name in ("truth", "thin", *METHODS))
    if str(clip) == "meadow":
        clip, size = scratch / "%d.png", (args.height * 16 // 9 // 2 * 2, args.height)
        for number in range(args.frames):
            cv2.imwrite(str(clip) % number, render_meadow(number / 48, size)[..., ::-1])
    scale = scale_filter(args.height) if args.height else "null"
    graph = f"trim=end_frame={args.frames},{scale},settb=1/{RATE},setpts=N"
    ffmpeg(clip, graph, truth, "-r", str(RATE))
    ffmpeg(truth, f"framestep={args.factor}", thin)
    # Without the padding, the filter leaves out frames at both ends.
    graph = f"tpad=1:2:clone:clone,minterpolate={RATE}:{BEST},trim=start_frame={args.factor}"
    ffmpeg(thin, f"{graph},setpts=PTS-STARTPTS", theirs)
    for path in ours:
        job = anytween.open(thin).retime(RATE, quality=path.stem)
        job.save(path, lossless=True, overwrite=True)
    rows = enumerate(zip(*map(frames_of, (truth, *ours, theirs)), strict=False))
    scores = [[cv2.PSNR(real, m) for m in made] for i, (real, *made) in rows if i % args.factor]
    return np.minimum(scores, 50).mean(0)


def files(args):
    smallest = 0 if args.enlarge else args.height or 0
    clips = args.inputs if args.inputs == [Path("meadow")] else list_clips(args.inputs, smallest)
    with tempfile.TemporaryDirectory() as scratch:
        rows = [restored(clip, args, Path(scratch)) for clip in clips]
    for clip, row in zip(clips, rows, strict=True):
        print(f"{clip.stem:22}", row.round(2))
    means = zip(METHODS, np.mean(rows, 0), strict=True)
    print(", ".join(f"{method} {score:.2f} dB" for method, score in means))


def main():
    parser = argparse.ArgumentParser(description="Measure picture quality.")
    parser.add_argument("inputs", nargs="+", type=Path)
    parser.add_argument("--height", type=int, help="scale the shorter side to this first")
    parser.add_argument("--enlarge", action="store_true", help="or smaller clips are left out")
    parser.add_argument("--factor", type=int, default=2)
    parser.add_argument("--frames", type=int, default=25)
    files(parser.parse_args())


if __name__ == "__main__":
    main()
