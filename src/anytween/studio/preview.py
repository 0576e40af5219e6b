"""Previews for the studio: the file itself where browsers play it, or else a small H.264 copy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

import anytween
from anytween import Clip
from anytween.api.run_context import RunContext
from anytween.conversion import convert, find_value_range, stretch_contrast
from anytween.frame import Frame, PixelFormat
from anytween.jobs.stream import VideoStream
from anytween.progress import Progress

MAX_AREA_PIXELS = 1280 * 720  # of a copy
STAGE = "Making a preview"
# The suffixes and codecs that every browser shows.
_VIDEOS = {(".mp4", "h264"), (".m4v", "h264"), (".webm", "vp8"), (".webm", "vp9")}
_IMAGES = {(".gif", "gif"), (".webp", "webp"), (".jpg", "jpg"), (".jpeg", "jpeg")}
_IMAGES |= {(".png", "png"), (".png", "apng"), (".apng", "apng")}


@dataclass(frozen=True)
class Preview:
    """A file that a browser can show, in an <img> or else a <video>."""

    path: Path
    is_image: bool = False
    remark: str = ""  # tells the user how it differs from the real file


def make_preview(path: Path, copy_path: Path, progress: Progress) -> Preview:
    """Return the file itself if every browser shows it, or else a copy written to `copy_path`."""
    clip = anytween.open(path)
    (source,) = clip.sources
    facts, fmt, codec = source.describe(), source.info.format, source.info.codec
    kind = path.suffix.lower(), facts.get("codec")
    if fmt.depth <= 8 and kind in _IMAGES:
        return Preview(path, is_image=True)
    is_lossless_h264 = codec is not None and codec.name == "h264" and codec.lossless
    if fmt.depth == 8 and kind in _VIDEOS and facts["chroma"] == "420" and not is_lossless_h264:
        return Preview(path)
    # Measurements, unlike pictures and video, may use only a small part of their type's range.
    is_picture = fmt.dtype == np.uint8 and fmt.colour != "bands"
    stretch = not (is_picture or source.info.has_timestamps or fmt.colour == "yuv")
    copy = _convert_for_browser(clip, stretch)
    copy.save(copy_path, progress=lambda _, done, total: progress(STAGE, done, total))
    remark = "Shown as an 8-bit copy" if fmt.depth > 8 else "Shown as a copy"
    remark += " of the first band" if fmt.colour == "bands" else ""
    remark += ", with its contrast stretched." if stretch else "."
    return Preview(copy_path, remark=remark)


def _convert_for_browser(clip: Clip, stretch: bool) -> Clip:
    """Convert a clip to 8-bit 4:2:0 of an even size, and forget its codec, so it saves as H.264."""

    def build(run: RunContext) -> VideoStream:
        stream = clip.build(run)
        tone_map = _fit_contrast(stream, run.reporter.progress) if stretch else lambda frame: frame
        first = tone_map(next(stream.frames()).frame)
        width, height = (max(2, side // 2 * 2) for side in first.size_within_area(MAX_AREA_PIXELS))
        fmt = replace(first.format, dtype=np.dtype(np.uint8), depth=8, alpha=False)
        fmt = replace(fmt, subsampling=(2, 2)) if fmt.colour == "yuv" else fmt
        info = replace(stream.info, size=(width, height), format=fmt, codec=None)
        return stream.map_frames(info, lambda frame: convert(tone_map(frame), fmt, info.size))

    return replace(clip, build=build)


def _fit_contrast(stream: VideoStream, progress: Progress) -> Callable[[Frame], Frame]:
    """Return a function that stretches the stream's whole range to 8 bits. NaN becomes black."""
    frames = (timed.frame for timed in stream.iter_with_progress(STAGE, progress))
    black, white = find_value_range(frames)
    colour: Literal["rgb", "grey"] = "rgb" if stream.info.format.colour == "rgb" else "grey"
    fmt = PixelFormat(colour, np.dtype(np.uint8), 8)
    return lambda frame: stretch_contrast(frame, black, white, fmt)
