"""Previews for the studio: the file itself where browsers play it, or else an H.264 copy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Literal

import av
import numpy as np

import anytween
from anytween import Clip
from anytween.api.run_context import RunContext
from anytween.api.save import FALLBACK_FPS, MAX_PLAYABLE_FPS, MIN_PLAYABLE_FPS
from anytween.conversion import convert, find_value_range, stretch_contrast
from anytween.frame import Frame, PixelFormat
from anytween.jobs.stream import VideoStream
from anytween.media import Source
from anytween.progress import Progress, Reporter
from anytween.timeline import VideoInfo
from anytween.viewer import read_frame_times

Levels = tuple[float, float]  # the values that are shown as black and as white

MAX_AREA_PIXELS = 1920 * 1080  # of a copy
STAGE = "Making a copy to show"
# The suffixes and codecs that every browser plays.
_VIDEOS = {(".mp4", "h264"), (".m4v", "h264"), (".webm", "vp8"), (".webm", "vp9")}


@dataclass(frozen=True)
class Preview:
    """A video that a browser can play and step through, frame for frame like the real file."""

    path: Path
    pace: float = 1.0  # its seconds for each of the real file's
    remark: str = ""  # tells the user how it differs from the real file


def make_preview(
    clip: Clip, copy_path: Path, progress: Progress, uploads: Sequence[Path] = ()
) -> Preview:
    """Return an opened file itself if every browser plays it, or else a copy at `copy_path`.

    Measurements are stretched as the `uploads` that they were made from are, so that they compare.
    """
    (source,) = clip.sources
    if _is_playable(source):
        return Preview(source.path)
    fmt, pace = source.info.format, Fraction(1)
    levels = _choose_levels(clip, uploads, progress) if _needs_stretch(source.info) else None

    def build(run: RunContext) -> VideoStream:
        nonlocal pace
        stream = _convert_for_browser(clip.build(run), levels)
        if clip.times and not MIN_PLAYABLE_FPS <= stream.info.rate <= MAX_PLAYABLE_FPS:
            pace, stream = stream.info.rate / FALLBACK_FPS, stream.with_rate(FALLBACK_FPS)
        return replace(stream, edits=[]) if clip.times else stream

    copy = replace(clip, build=build, times=None)
    copy.save(copy_path, progress=lambda _, done, total: progress(STAGE, done, total))
    remark = "Shown as an 8-bit copy" if fmt.depth > 8 else "Shown as a copy"
    remark += " of the first band" if fmt.colour == "bands" else ""
    remark += ", with its contrast stretched." if levels else "."
    return Preview(copy_path, float(pace), remark)


def _is_playable(source: Source) -> bool:
    """Whether browsers play a file, and count its time from its first frame as anytween does."""
    facts, codec = source.describe(), source.info.codec
    if (source.path.suffix.lower(), facts.get("codec")) not in _VIDEOS or facts["interlaced"]:
        return False
    is_lossless_h264 = codec is not None and codec.name == "h264" and codec.lossless
    if (facts["depth"], facts["chroma"]) != (8, "420") or is_lossless_h264:
        return False
    try:
        return read_frame_times(source.path)[0] == 0
    except av.FFmpegError:  # it is damaged, and the copy has what can be read
        return False


def _needs_stretch(info: VideoInfo) -> bool:
    """Whether frames are measurements, which may use only a small part of their type's range."""
    is_picture = info.format.dtype == np.uint8 and info.format.colour != "bands"
    is_video = info.has_timestamps and not info.dataset
    return not (is_picture or is_video or info.format.colour == "yuv")


def _choose_levels(clip: Clip, uploads: Sequence[Path], progress: Progress) -> Levels:
    """Return the range of the uploads, or the clip's own if it is of another type or scale."""

    def measure(clips: Sequence[Clip]) -> Levels:
        streams = (each.build(RunContext(Reporter(None))) for each in clips)
        frames = (timed for each in streams for timed in each.iter_with_progress(STAGE, progress))
        return find_value_range(timed.frame for timed in frames)

    own, dtype = measure([clip]), clip.sources[0].info.format.dtype
    opened = map(anytween.open, uploads)
    low, high = measure([each for each in opened if each.sources[0].info.format.dtype == dtype])
    width = high - low
    return (low, high) if low - width < own[0] and own[1] < high + width else own


def _convert_for_browser(stream: VideoStream, levels: Levels | None) -> VideoStream:
    """Return a stream in 8-bit 4:2:0 of an even size, with no codec, so that it saves as H.264."""
    tone_map = _make_stretcher(stream.info, levels) if levels else lambda frame: frame
    first = tone_map(next(stream.frames()).frame)
    width, height = (max(2, side // 2 * 2) for side in first.size_within_area(MAX_AREA_PIXELS))
    fmt = replace(first.format, dtype=np.dtype(np.uint8), depth=8, alpha=False)
    fmt = replace(fmt, subsampling=(2, 2)) if fmt.colour == "yuv" else fmt
    info = replace(stream.info, size=(width, height), format=fmt, codec=None)
    return stream.map_frames(info, lambda frame: convert(tone_map(frame), fmt, info.size))


def _make_stretcher(info: VideoInfo, levels: Levels) -> Callable[[Frame], Frame]:
    """Return a function that stretches the range `levels` to 8 bits. NaN becomes black."""
    colour: Literal["rgb", "grey"] = "rgb" if info.format.colour == "rgb" else "grey"
    fmt = PixelFormat(colour, np.dtype(np.uint8), 8)
    return lambda frame: stretch_contrast(frame, *levels, fmt)
