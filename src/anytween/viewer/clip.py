"""`ViewerClip`, which describes one clip to the viewer, and the small videos that it plays."""

import io
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import numpy as np
from numpy.typing import NDArray

_BT601 = 6  # H.273's code for the matrix with which FFmpeg converts RGB by default
_X264_OPTIONS = {"crf": "16", "preset": "veryfast", "g": "8", "bf": "0"}  # quick to seek in


@dataclass(frozen=True)
class ViewerClip:
    """A video that browsers play, and what is known of its frames. The viewer gets it as JSON.

    Attributes:
        title: Its label on the picture.
        url: Of the video.
        size: The width and height at which it is shown.
        times: When each frame starts in the video, and then when the last one ends, in seconds.
        pace: Seconds of the video for each second of the clip, which may be too slow to watch.
        kinds: For each frame of a result, "real", "made" or "held".
        confidence: For each frame of a result, its model's, or None.
        doubtful: The made frames whose confidence is poor.
        origins: For each input of a result, and each frame of the result, the input's time that
            the frame shows, or None. Without it, the inputs have the result's own times.
        cuts: The first frame of each shot but the first.
        faults: The frames that are stalled or damaged, or that come before dropped ones.
    """

    title: str = ""
    url: str = ""
    size: tuple[int, int] = (0, 0)
    times: Sequence[float] = ()
    pace: float = 1.0
    kinds: Sequence[str] = ()
    confidence: Sequence[float | None] = ()
    doubtful: Sequence[int] = ()
    origins: Sequence[Sequence[float | None]] = ()
    cuts: Sequence[int] = ()
    faults: Sequence[int] = ()

    @classmethod
    def from_images(
        cls, title: str, images: Sequence[NDArray[np.uint8]], rate: int | Fraction
    ) -> Self:
        """Return a clip whose URL holds the video itself. See `encode_video` for the arguments."""
        url = f"data:video/mp4;base64,{b64encode(encode_video(images, rate)).decode()}"
        times = [round(float(number / rate), 6) for number in range(len(images) + 1)]
        return cls(title, url, (images[0].shape[1], images[0].shape[0]), times)

    def with_video(self, path: Path, size: tuple[int, int]) -> Self:
        """Return the clip with the frame times of a video, and that file's name as its URL."""
        return replace(self, url=path.name, size=size, times=read_frame_times(path))


def read_frame_times(path: Path) -> list[float]:
    """Return a video's timestamps in seconds, and then its end, without decoding it."""
    with path.open("rb") as file, av.open(file, "r") as container:
        stream = container.streams.video[0]
        packets = sorted((p.pts, p.duration) for p in container.demux(stream) if p.pts is not None)
        tick = stream.time_base or 1
    starts = [pts for pts, _ in packets]
    last_duration = packets[-1][1] or (starts[-1] - starts[-2] if starts[1:] else 1)
    return [round(float(pts * tick), 6) for pts in (*starts, starts[-1] + last_duration)]


def encode_video(images: Sequence[NDArray[np.uint8]], rate: int | Fraction) -> bytes:
    """Encode (H, W, 3) RGB images, whose sides are even, as an MP4 of `rate` frames a second."""
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", rate, options=_X264_OPTIONS)
        stream.height, stream.width = images[0].shape[:2]
        stream.pix_fmt, stream.codec_context.colorspace = "yuv420p", _BT601
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    return file.getvalue()
