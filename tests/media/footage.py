"""Small inputs with known contents, and ways to look into outputs."""

import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from anytween.conversion import convert
from anytween.frame import Frame, PixelFormat
from anytween.media import Source, open_source, write
from anytween.options import ReadOptions, SaveOptions
from anytween.timeline import Edit, TimedFrame, VideoInfo

RGB = PixelFormat("rgb", np.dtype(np.uint8), 8)
RGBA = replace(RGB, alpha=True)
YUV = PixelFormat("yuv", np.dtype(np.uint8), 8, False, (2, 2), False, 1, 1, 1)
MARKER = (200, 40, 60)
X264 = "-c:v libx264 -preset ultrafast -crf 10 -pix_fmt yuv420p"


def pan(count: int = 6, width: int = 64, height: int = 48) -> np.ndarray:
    """Return a smooth texture moving 2 pixels a frame, with a marker at the top left."""
    noise = np.random.default_rng(0).integers(40, 216, (4, 6 + count // 6, 3), np.uint8)
    texture = cv2.resize(noise, (width + 2 * count, height))
    frames = np.stack([texture[:, 2 * n : 2 * n + width] for n in range(count)])
    frames[:, :16, :16] = MARKER
    return frames


def with_alpha(frames: np.ndarray) -> np.ndarray:
    """Add alpha that is opaque on the left of an edge that moves left, and clear on its right."""
    time, _, across = np.indices(frames.shape[:3])
    return np.concatenate([frames, np.uint8(255) * (across < 48 - 2 * time)[..., None]], axis=-1)


def tone(seconds: float, pitch: int = 440, rate: int = 48000, during: str = "0,99") -> str:
    """Return FFmpeg's input for a sine of amplitude 0.5, which sounds between two times."""
    wave = f"0.5*sin(2*PI*{pitch}*t+1)*between(t,{during})".replace(",", "\\,")
    return f"-f lavfi -i 'aevalsrc={wave}:s={rate}:d={seconds}'"


def ffmpeg(path: Path, args: str, frames: np.ndarray | None = None, rate: str = "25") -> Path:
    """Have the ffmpeg command make `path`, with `frames` as its first input."""
    if not shutil.which("ffmpeg"):
        pytest.skip("needs the ffmpeg command")
    if frames is not None:
        _, height, width, channels = frames.shape
        pix_fmt = "rgba" if channels == 4 else "rgb24"
        args = f"-f rawvideo -pix_fmt {pix_fmt} -s {width}x{height} -framerate {rate} -i - {args}"
    command = ["ffmpeg", "-v", "error", *shlex.split(args), "-threads", "1", f"file:{path}"]
    data = b"" if frames is None else frames.tobytes()
    done = subprocess.run(command, input=data, cwd=path.parent, capture_output=True)
    if b"Unknown encoder" in done.stderr:
        pytest.skip("this ffmpeg lacks an encoder")
    assert done.returncode == 0, done.stderr.decode()
    return path


def as_frames(arrays: np.ndarray, pixel_format: PixelFormat | None = None) -> list[Frame]:
    """Return arrays as frames, converted to `pixel_format` if there is one."""
    frames = [Frame.from_array(array) for array in arrays]
    if pixel_format is None:
        return frames
    if len(frames[0].planes) == 4:
        frames = [Frame(frame.planes, RGBA) for frame in frames]
    return [convert(frame, pixel_format) for frame in frames]


def save(
    path: Path,
    frames: Sequence[Frame],
    rate: Fraction = Fraction(25),
    durations: Sequence[Fraction] | None = None,
    edits: Sequence[Edit] = (),
    options: SaveOptions | None = None,
    **facts: object,
) -> list[str]:
    """Write frames, and return the notes."""
    info = VideoInfo(frames[0].size, frames[0].format, rate, len(frames), not durations, **facts)
    durations = durations or [1 / rate] * len(frames)
    timed = map(TimedFrame, frames, accumulate(durations, initial=Fraction(0)), durations)
    notes: list[str] = []
    write(path, info, timed, edits, options or SaveOptions(), notes.append)
    return notes


def copy(source: Path, target: Path, **options: object) -> list[str]:
    """Read one file and write it unedited as another, and return the notes."""
    opened, notes = open_source(source), []
    frames = opened.frames(notes.append)
    write(target, opened.info, frames, [Edit(source)], SaveOptions(**options), notes.append)
    return notes


def read(path: Path, axes: str | None = None) -> tuple[Source, list[TimedFrame], list[str]]:
    """Return a source, all of its frames and the notes."""
    source, notes = open_source(path, ReadOptions(axes)), []
    return source, list(source.frames(notes.append)), notes


def colours(frames: Sequence[TimedFrame], pixel_format: PixelFormat = RGB) -> np.ndarray:
    """Return frames as (N, H, W, C) integers."""
    return np.stack([convert(timed.frame, pixel_format).to_array() for timed in frames]).astype(int)


def error(frames: Sequence[TimedFrame], expected: np.ndarray) -> float:
    """Return the mean difference of the worst frame, in 8-bit RGB levels."""
    return float(np.abs(colours(frames) - expected).mean(axis=(1, 2, 3)).max())


def sound(path: Path, track: int = 0) -> np.ndarray:
    """Return an audio track mixed to mono at 48 kHz, from the first frame's time on."""
    with av.open(str(path)) as container:
        origin = next(container.decode(video=0)).time
    with av.open(str(path)) as container:
        resampler = av.AudioResampler("flt", "mono", 48000)
        frames = [
            out for frame in container.decode(audio=track) for out in resampler.resample(frame)
        ]
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    lead = round((frames[0].time - origin) * 48000)
    return np.pad(samples, (lead, 0)) if lead > 0 else samples[-lead:]


def heard(samples: np.ndarray) -> tuple[float, float]:
    """Return the seconds at which the audio first and last reaches half of its peak."""
    loud = np.flatnonzero(np.abs(samples) > np.abs(samples).max() / 2)
    return loud[0] / 48000, loud[-1] / 48000
