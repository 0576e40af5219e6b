"""Something that a browser can show, for any footage."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import anytween
from anytween import Clip
from anytween.api.clip import RunContext
from anytween.conversion import convert, find_value_range, stretch_contrast
from anytween.frame import Frame, PixelFormat
from anytween.jobs.stream import VideoStream
from anytween.progress import Progress

AREA = 1280 * 720  # pixels, at most, in a copy
STAGE = "Making a preview"
_VIDEOS = {(".mp4", "h264"), (".m4v", "h264"), (".webm", "vp8"), (".webm", "vp9")}
_IMAGES = {(".gif", "gif"), (".webp", "webp"), (".jpg", "jpg"), (".jpeg", "jpeg")}
_IMAGES |= {(".png", "png"), (".png", "apng"), (".apng", "apng")}


@dataclass(frozen=True)
class Preview:
    path: Path
    is_image: bool = False
    remark: str = ""  # how it differs from the file itself


def preview(path: Path, spare: Path, progress: Progress) -> Preview:
    """The file itself if every browser shows it, or else a copy written to `spare`."""
    clip = anytween.open(path)
    (source,) = clip.sources
    facts, form = source.describe(), source.info.format
    kind = path.suffix.lower(), facts.get("codec")
    if form.depth <= 8 and kind in _IMAGES:
        return Preview(path, is_image=True)
    codec = source.info.codec
    lossless_h264 = codec is not None and codec.name == "h264" and codec.lossless
    if form.depth == 8 and kind in _VIDEOS and facts["chroma"] == "420" and not lossless_h264:
        return Preview(path)
    plain = form.dtype == np.uint8 and form.colour != "bands"
    stretch = not (plain or source.info.has_timestamps or form.colour == "yuv")
    _copy(clip, stretch).save(spare, progress=lambda _, done, total: progress(STAGE, done, total))
    remark = "Shown as an 8-bit copy" if form.depth > 8 else "Shown as a copy"
    remark += " of the first band" if form.colour == "bands" else ""
    return Preview(spare, remark=remark + (", with its contrast stretched." if stretch else "."))


def _copy(clip: Clip, stretch: bool) -> Clip:
    """In 8 bits and 4:2:0, of an even size, and not in the input's codec."""

    def build(run: RunContext) -> VideoStream:
        reel = clip.build(run)
        picture = _stretched(reel, run.reporter.progress) if stretch else lambda frame: frame
        first = picture(next(reel.frames()).frame)
        width, height = (max(2, side // 2 * 2) for side in first.size_within(AREA))
        form = replace(first.format, dtype=np.dtype(np.uint8), depth=8, alpha=False)
        form = replace(form, subsampling=(2, 2)) if form.colour == "yuv" else form
        video = replace(reel.info, size=(width, height), format=form, codec=None)
        return reel.map_frames(video, lambda frame: convert(picture(frame), form, video.size))

    return replace(clip, build=build)


def _stretched(reel: VideoStream, progress: Progress) -> Callable[[Frame], Frame]:
    """Maps the range that the whole stack uses to black and white. Missing values are black."""
    black, white = find_value_range(
        shown.frame for shown in reel.iter_with_progress(STAGE, progress)
    )
    form = PixelFormat("rgb" if reel.info.format.colour == "rgb" else "grey", np.dtype(np.uint8), 8)
    return lambda frame: stretch_contrast(frame, black, white, form)
