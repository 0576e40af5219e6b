"""How well loops close and bridges join, beside a plain trim and a cross-fade.

python benchmarks/seams.py loops FOLDER... [--sheet FILE.png]
python benchmarks/seams.py bridges FOLDER... [--sheet FILE.png]
"""

import argparse
import re
import tempfile
from pathlib import Path

import av
import cv2
import numpy as np
from rig import list_clips

import anytween

FADE = 8  # frames in a cross-fade, and in the hole that is bridged
LARGEST, SMALLEST, DETAIL = 1.25, 0.5, 0.85  # a loop's bars, against the source's extremes


def read(path):
    with av.open(str(path)) as video:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])


def steps_and_detail(frames):
    """The mean absolute change to each frame from the one before, around a loop; and its edges."""
    grey = np.stack([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames])
    steps = [cv2.absdiff(grey[i], grey[i - 1]).mean() for i in range(len(grey))]
    edges = [
        cv2.absdiff(g[1:], g[:-1]).mean() + cv2.absdiff(g.T[1:], g.T[:-1]).mean() for g in grey
    ]
    return np.array(steps), np.array(edges)


def cross_fade(leaving, arriving):
    weight = (np.arange(1, FADE + 1) / (FADE + 1)).reshape(-1, 1, 1, 1)
    return np.rint(leaving * (1 - weight) + arriving * weight).astype(np.uint8)


def strip(frames):
    picks = np.linspace(0, len(frames) - 1, 6).round().astype(int)
    return np.hstack([cv2.resize(frames[i], (384, 216), None, 0, 0, cv2.INTER_AREA) for i in picks])


def loops(clips, scratch):
    """The trim and the cross-fade use the loop points that anytween found."""
    rows, strips = {"anytween": [], "trim": [], "cross-fade": []}, []
    for path in clips:
        source = read(path)
        steps, edges = steps_and_detail(source)
        result = anytween.open(path).loop().save(scratch / "loop.mp4", overwrite=True)
        first, last = map(int, re.search(r"frames (\d+)-(\d+)", " ".join(result.notes)).groups())
        trim, made = source[max(0, first - 2) : last + 3], read(result.path)
        faded = np.concatenate([trim[FADE:-FADE], cross_fade(trim[-FADE:], trim[:FADE])])
        for name, frames in zip(rows, (made, trim, faded), strict=True):
            own, detail = steps_and_detail(frames)
            ratios = own.max() / steps[1:].max(), own.min() / steps[1:].min()
            rows[name].append([*ratios, detail.min() / edges.min()])
        print(f"{path.stem:22}{result.made:3} new", np.round(rows["anytween"][-1], 2), flush=True)
        strips.append(strip([*made[-result.made - 1 :], made[0]]))
    print(f"{'':12}{'pass':>8}{'largest':>9}{'smallest':>9}{'detail':>8}   (medians)")
    for name, figures in rows.items():
        large, small, detail = np.transpose(figures)
        passed = (
            f"{np.sum((large <= LARGEST) & (small >= SMALLEST) & (detail >= DETAIL))}/{len(clips)}"
        )
        print(f"{name:12}{passed:>8}" + "".join(f"{x:9.2f}" for x in np.median(figures, 0)))
    return strips


def bridges(clips, scratch):
    """Eight frames are cut from the middle of each clip. Figures are PSNR on RGB."""
    rows, strips = [], []
    for path in clips:
        source = read(path)
        start = (len(source) - FADE) // 2
        np.save(scratch / "a.npy", source[:start])
        np.save(scratch / "b.npy", source[start + FADE :])
        clip = anytween.bridge(scratch / "a.npy", scratch / "b.npy", f"{FADE}f")
        joined = np.load(clip.save(scratch / "joined.npy", overwrite=True).path)
        truth, faded = source[start:], cross_fade(source[start - 1], source[start + FADE])
        ways = joined[start : start + FADE], faded
        rows.append([np.mean(list(map(cv2.PSNR, frames, truth))) for frames in ways])
        print(f"{path.stem:22}", np.round(rows[-1], 2), flush=True)
        strips.append(strip(joined[start - 1 : start + FADE + 1]))
    print("anytween {:.2f} dB, cross-fade {:.2f} dB".format(*np.mean(rows, 0)))
    return strips


def main():
    parser = argparse.ArgumentParser(description="Measure loops and bridges.")
    parser.add_argument("job", choices=("loops", "bridges"))
    parser.add_argument("clips", nargs="+", type=Path)
    parser.add_argument("--sheet", help="write a picture of each seam to this file")
    args = parser.parse_args()
    clips = list_clips(args.clips)
    with tempfile.TemporaryDirectory() as scratch:
        strips = (loops if args.job == "loops" else bridges)(clips, Path(scratch))
    if args.sheet:
        cv2.imwrite(args.sheet, np.vstack(strips)[..., ::-1])


if __name__ == "__main__":
    main()
