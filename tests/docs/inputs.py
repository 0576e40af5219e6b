"""Tiny generated inputs, under the names that the manual's examples use."""

from datetime import datetime, timedelta
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import tifffile
from PIL import Image

import anytween
from anytween.data.synthetic import render_meadow
from tests.analysis.footage import shot
from tests.measured import make_rain

SIZE = 64, 48


def write_pulldown(path, film):
    """Write film as a DVD holds it, with three fields of one frame and then two of the next."""
    with av.open(path, "w", "vob") as container:
        stream = container.add_stream("mpeg2video", Fraction(30000, 1001), {"flags": "+ilme+ildct"})
        stream.height, stream.width, stream.bit_rate = *film.shape[1:3], 4_000_000
        for number in range(len(film) * 5 // 4):
            woven = film[number * 4 // 5].copy()
            woven[1::2] = film[(number * 4 + 2) // 5, 1::2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(woven, "rgb24")))
        container.mux(stream.encode(None))


def make_inputs(folder: Path) -> None:
    def film(name, frames, fps=None):
        (folder / name).parent.mkdir(exist_ok=True)
        np.save(stack := folder / "stack.npy", frames)
        anytween.open(stack, fps=fps).save(folder / name)
        stack.unlink()

    scene = np.stack([render_meadow(number / 25, SIZE) for number in range(100)])
    film("in.mp4", scene[:12])
    film("a.mp4", scene[:4])
    film("b.mp4", scene[8:12])
    film("b.mov", scene[8:12])
    film("clips/long.mp4", scene[:30])
    film("take.mp4", scene[:40], 24)
    film("sixty.mp4", scene[:15], 60)
    film("cartoon.mp4", scene[:16:2].repeat(2, 0), 24)
    film("interview.mp4", scene[[*range(12), *range(18, 30)]])
    write_pulldown(folder / "dvd.vob", shot(32, speed=6))
    recording = scene.copy()
    for first, last in (5, 5), (11, 13), (19, 19), (60, 74):
        recording[first : last + 1] = scene[first - 1]
    film("recording.mp4", recording)
    (folder / "notes.txt").write_text("Not a video.\n")

    (folder / "middlebury/meadow").mkdir(parents=True)
    triplet = [f"middlebury/meadow/frame{name}.png" for name in ("10", "10i11", "11")]
    for name, frame in zip([*triplet, "a.png", "b.png"], scene, strict=False):
        Image.fromarray(frame).save(folder / name)

    Image.fromarray(np.tri(*SIZE[::-1], dtype=bool)).save(folder / "mask.png")

    np.save(folder / "digits.npy", [render_meadow(n / 25, (64, 64))[..., 1] for n in range(6)])
    radar = scene[:20, ..., 1].astype(np.uint16) * 100
    tifffile.imwrite(folder / "radar.tif", radar)
    np.save(folder / "radar.npy", radar[[0, 1, 3, 4, 5, 6]])
    make_rain(12).drop_isel(time=9).to_netcdf(folder / "rain.nc")
    times = (datetime(2024, 5, 1, 12) + timedelta(minutes=5 * n) for n in (0, 1, 3, 4, 5, 6))
    (folder / "times.txt").write_text("".join(f"{time.isoformat()}\n" for time in times))
