"""Put faults into real clips, encode them with x264, and count what `inspect` finds.

Usage: python benchmarks/detection.py FOLDER [--seed N] [--verbose]

Each clip must be one shot with no faults of its own.
"""

import argparse
import io
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.analysis.faults import FrameFlags, find_faults
from anytween.frame import Frame, PixelFormat
from anytween.timeline import TimedFrame, VideoInfo

Picture = NDArray[np.uint8]  # yuv420p as one (height * 3 / 2, width) array

RATE = 24
YUV = PixelFormat("yuv", np.dtype(np.uint8), 8, subsampling=(2, 2), full_range=False)
ENCODINGS = (("medium", 18), ("veryfast", 23), ("medium", 28), ("veryfast", 28))
LENGTHS = {"stall": 1, "freeze": 3, "solid": 1, "garbled": 1}
FLAGS = {"stall": "repeat", "freeze": "repeat", "solid": "solid", "garbled": "garbled"}
SLOT = 10  # frames that hold one fault
CLEARANCE = 3  # good frames at least, between two faults


def inject(
    pictures: Sequence[Picture], rng: np.random.Generator
) -> tuple[list[Picture], dict[int, str]]:
    """The clip with faults in it, and the kind of fault in each frame that was replaced."""
    faulty, truth = list(pictures), {}
    kinds = rng.permutation(list(LENGTHS))
    slots = np.array_split(np.arange(len(pictures)), max(1, len(pictures) // SLOT))
    for number, slot in enumerate(slots):
        kind = str(kinds[number % len(kinds)])
        first = slot[0] + (CLEARANCE if number else kind != "solid")
        # With no good frame after them, a freeze is a scene that stops and garble is a cut.
        last = slot[-1] + 1 - LENGTHS[kind] - (kind in ("freeze", "garbled"))
        start = int(rng.integers(first, last + 1))
        for index in range(start, start + LENGTHS[kind]):
            truth[index] = kind
            if kind == "solid":
                faulty[index] = solid(pictures[index], rng)
            elif kind == "garbled":
                faulty[index] = garbled(pictures[index], rng)
            else:
                faulty[index] = pictures[start - 1]
    return faulty, truth


def solid(picture: Picture, rng: np.random.Generator) -> Picture:
    """Black, grey or any other colour. White would be a flash, which is no fault."""
    rgb = cv2.cvtColor(picture, cv2.COLOR_YUV2RGB_I420)
    rgb[:] = (0, 128, rng.integers(0, 256, 3))[rng.integers(3)]
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)


def garbled(picture: Picture, rng: np.random.Generator) -> Picture:
    """Blocks of noise, a smeared or displaced slice, or a green lower half."""
    rgb = cv2.cvtColor(picture, cv2.COLOR_YUV2RGB_I420)
    height, width = rgb.shape[:2]
    top = int(rng.integers(height // 4, height // 2))
    band = rgb[top : top + height // 3]
    match rng.integers(4):
        case 0:
            for row, column in rng.integers(0, 8, (12, 2)) * (height // 8, width // 8):
                block = rgb[row : row + height // 8, column : column + width // 8]
                block[:] = rng.integers(0, 256, block.shape)
        case 1:
            band[:] = band[0]
        case 2:
            band[:] = np.roll(band, width // 4, axis=1)
        case _:
            rgb[height // 2 :] = (0, 135, 0)
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)


def decode(file: Path | io.BytesIO) -> list[Picture]:
    with av.open(file) as container:
        return [frame.to_ndarray(format="yuv420p") for frame in container.decode(video=0)]


def encode(pictures: Sequence[Picture], preset: str, crf: int) -> io.BytesIO:
    """An MP4 file in memory. One thread keeps it the same on every machine."""
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        options = {"preset": preset, "crf": str(crf), "threads": "1"}
        stream = container.add_stream("libx264", RATE, options)
        stream.height, stream.width = len(pictures[0]) * 2 // 3, pictures[0].shape[1]
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="yuv420p")))
        container.mux(stream.encode())
    file.seek(0)
    return file


def timeline(pictures: Sequence[Picture]) -> Iterator[TimedFrame]:
    for index, picture in enumerate(pictures):
        luma, chroma = np.split(picture, [len(picture) * 2 // 3])
        frame = Frame((luma, *chroma.reshape(2, len(luma) // 2, -1)), YUV)
        yield TimedFrame(frame, Fraction(index, RATE), Fraction(1, RATE))


def flag(finding: FrameFlags) -> str | None:
    return finding.damage or ("repeat" if finding.repeat else "cut" if finding.cut else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="list every mistake")
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("*.mp4"))
    if not paths:
        parser.error(f"no .mp4 files in {arguments.folder}")
    cv2.setNumThreads(1)
    rng = np.random.default_rng(arguments.seed)
    put, found, false = Counter[str](), Counter[str](), Counter[str]()
    good, seconds = 0, 0.0
    for number, path in enumerate(paths):
        source = decode(path)
        trials = [("as it is", source, {}, None)]
        trials.append(("undamaged", source, {}, ENCODINGS[number % len(ENCODINGS)]))
        trials += [("damaged", *inject(source, rng), encoding) for encoding in ENCODINGS]
        for name, pictures, truth, encoding in trials:
            frames = list(timeline(decode(encode(pictures, *encoding)) if encoding else pictures))
            video = VideoInfo(frames[0].frame.size, YUV, Fraction(RATE), len(frames))
            start = time.process_time()
            flags = [flag(finding) for finding in find_faults(frames, video)]
            seconds += time.process_time() - start
            good += len(flags) - len(truth)
            put.update(truth.values())
            for index, got in enumerate(flags):
                kind = truth.get(index)
                if kind and got == FLAGS[kind]:
                    found[kind] += 1
                elif kind or got:
                    false.update([got] if got else [])
                    if arguments.verbose:
                        print(path.name, name, encoding, index, f"is {kind}, found {got}")
    print("fault     frames  found")
    for kind in filter(put.get, LENGTHS):
        print(f"{kind:9} {put[kind]:6} {found[kind]:6}  {found[kind] / put[kind]:.1%}")
    wrong = ", ".join(f"{false[got]} {got}" for got in ("repeat", "solid", "garbled", "cut"))
    print(f"false flags, with {good} good frames: {wrong}")
    print(f"{1000 * seconds / (good + put.total()):.2f} ms a frame")


if __name__ == "__main__":
    main()
