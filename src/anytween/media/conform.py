"""Fitting frames to what an output can hold, and saying what that costs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np

from anytween.conversion import convert, is_measured, is_numbers
from anytween.errors import OutputError, format_option
from anytween.frame import UNSPECIFIED, Frame, PixelFormat
from anytween.media.icc import are_equivalent, colour_space, convert_profile, effective_profile
from anytween.media.matroska_elements import WEBM_STEREO_MODES
from anytween.media.mp4_boxes import STEREO_MODES
from anytween.media.pixels import CHROMA, dtype_for
from anytween.media.side_data import AMBIENT_VIEWING
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo

# Fitting frames to what an output can hold, and saying what that costs.


def as_image(form: PixelFormat, depth: int = 16) -> PixelFormat:
    """The nearest grey or RGB format of 8 or 16 bits, and of no more than `depth`."""
    depth = 8 if form.depth <= 8 else depth
    return replace(
        form,
        colour="grey" if form.colour == "grey" else "rgb",
        dtype=dtype_for(depth),
        depth=depth,
        subsampling=(1, 1),
        full_range=True,
        matrix=UNSPECIFIED,
    )


def is_exact(old: PixelFormat, new: PixelFormat) -> bool:
    """Whether the old samples can be had back from the new ones."""
    if is_numbers(old):
        return old == new
    return (
        (new.colour == old.colour or (old.colour, new.colour) == ("grey", "rgb"))
        and (new.subsampling, new.full_range) == (old.subsampling, old.full_range)
        and new.depth >= old.depth
        and new.alpha >= old.alpha
    )


def refuse_measured(form: PixelFormat, holder: str) -> None:
    """Raise if showing the values as a picture would need a scale that nobody chose."""
    if is_measured(form):
        kind = "bands of measurements" if form.colour == "bands" else f"{form.dtype} values"
        raise OutputError(f"{holder} cannot hold {kind}; .tif and .npy can")


def inexact(form: PixelFormat, holder: str) -> OutputError:
    """The refusal of `--lossless`."""
    colour = "grey" if form.colour == "grey" else form.colour.upper()
    kind = f"{form.depth}-bit {colour}{' with alpha' if form.alpha else ''}"
    keeper = ".tif" if is_numbers(form) or (form.colour == "grey" and form.alpha) else ".mkv"
    if form.subsampling not in CHROMA:  # 4:1:1 on its side
        keeper = "no format"
    return OutputError(f"{holder} cannot hold these frames ({kind}) exactly; {keeper} can")


def conform_frames(
    frames: Iterable[TimedFrame],
    video: VideoInfo,
    target: VideoInfo,
    holder: str,
    lossless: bool,
    note: Note,
) -> Iterator[TimedFrame]:
    """Frames in the target's format and size. Losses are reported before any frame is read."""
    old, new = video.format, target.format
    if lossless and not is_exact(old, new):
        raise inexact(old, holder)
    if old.alpha and not new.alpha:
        note(f"Transparency (alpha) becomes black in {holder}; .mov and .webm keep it.")
    quantised = old.dtype.kind == "f" and new.dtype.kind != "f"
    if quantised:
        note(f"Floats from 0 to 1 become {new.depth}-bit levels in {holder}; .tif keeps them.")
    elif new.depth < old.depth:
        keeper = f".mkv with {format_option('lossless', True)}" if old.colour == "yuv" else ".tif"
        note(
            f"The depth falls from {old.depth} to {new.depth} bits in {holder}; {keeper} keeps it."
        )
    if target.size != video.size:
        width, height = target.size
        note(f"Pixels are made square, at {width}x{height}, in {holder}; .mp4 keeps their aspect.")
    elif target.pixel_aspect != video.pixel_aspect:
        note(
            f"The pixel aspect of {video.pixel_aspect} is not recorded in {holder}; it is in .mp4."
        )
    if quantised:
        frames = _watched(frames, holder, note)
    return (replace(one, frame=convert(one.frame, new, target.size)) for one in frames)


def with_square_pixels(video: VideoInfo, resize: bool) -> VideoInfo:
    """For outputs with no pixel aspect: stretched to look the same, or else just relabelled."""
    width, height = video.size
    if resize and video.pixel_aspect != 1:
        width = max(2, 2 * round(width * video.pixel_aspect / 2))
    return replace(video, size=(width, height), pixel_aspect=Fraction(1))


def _watched(frames: Iterable[TimedFrame], holder: str, note: Note) -> Iterator[TimedFrame]:
    """Float frames, with a note at the first value that will be clipped."""
    clipped = False
    for index, shown in enumerate(frames):
        if not clipped:
            values = shown.frame.to_array()
            outside = np.mean((values < -0.002) | (values > 1.002))
            if outside > 0.5 and index == 0:
                raise OutputError(
                    f"{holder} would clip most values, which are outside 0 to 1; use .tif or .npy"
                )
            if outside or np.isnan(values).any():
                clipped = True
                note("Values outside 0 to 1 are clipped, and NaN is black; .tif keeps them.")
        yield shown


# Keeping or applying what tells a player how to show the picture, and naming what is lost.

FOLDER = "a folder of images"
_MP4 = ".mp4", ".m4v", ".mov"
_MOVIES = (*_MP4, ".mkv", ".webm")
_WITH_COLOUR_TAGS = (*_MOVIES, ".png", "y4m")  # y4m's are passed on by the user
_WITH_PROFILES = FOLDER, ".png", ".tif", ".webp"


def fit_display(
    video: VideoInfo, frames: Iterable[TimedFrame], holder: str, lossless: bool, note: Note
) -> tuple[VideoInfo, Iterable[TimedFrame]]:
    """The video with only the display metadata that `holder` records, and frames to match."""
    display = video.display
    if display.dropped:
        note(f"Left out of the output: {'; '.join(sorted(display.dropped, key=str.lower))}.")
    if display.projection and holder not in _MOVIES:
        note(f"The 360-degree projection is not recorded in {holder}; it is in .mp4 and .mkv.")
        display = replace(display, projection=None)
    if display.stereo and not _holds_stereo(holder, display.stereo):
        note(f"The stereo layout ({display.stereo}) is not recorded in {holder}; it is in .mkv.")
        display = replace(display, stereo=None)
    if AMBIENT_VIEWING in dict(video.hdr) and holder not in _MP4:
        note(f"The HDR ambient viewing data is not recorded in {holder}; it is in .mp4 and .mov.")
    return _fit_profile(replace(video, display=display), frames, holder, lossless, note)


def _holds_stereo(holder: str, mode: str) -> bool:
    if holder in _MP4:
        return mode in STEREO_MODES
    return holder == ".mkv" or (holder == ".webm" and mode in WEBM_STEREO_MODES)


def _fit_profile(
    video: VideoInfo, frames: Iterable[TimedFrame], holder: str, lossless: bool, note: Note
) -> tuple[VideoInfo, Iterable[TimedFrame]]:
    """Embed the profile where viewers honour it, and elsewhere convert the colours to sRGB."""
    own = video.display.icc_profile
    profile = own if holder in (*_WITH_COLOUR_TAGS, ".npy") else effective_profile(video)
    if profile is None:
        return video, frames
    embedded = holder in _WITH_PROFILES or (lossless and holder in _MP4)
    if embedded and not (holder == ".webp" and colour_space(profile) == "GRAY"):
        return replace(video, display=replace(video.display, icc_profile=profile)), frames
    video = replace(video, display=replace(video.display, icc_profile=None))
    if are_equivalent(profile, None):
        return video, frames
    if lossless or holder == ".npy":
        note(
            f"The ICC profile is not recorded in {holder} and the values are unchanged, so colours"
            " will look different; .png and .tif keep it."
        )
        return video, frames
    note(
        f"Colours are converted from {'the ICC profile' if own else 'their colour space'} to sRGB"
        f" in {holder}; .png and .tif keep them as they are."
    )
    form = replace(video.format, primaries=UNSPECIFIED, transfer=UNSPECIFIED)

    def to_srgb(shown: TimedFrame) -> TimedFrame:
        return replace(shown, frame=Frame(convert_profile(shown.frame, profile, None).planes, form))

    return replace(video, format=form), map(to_srgb, frames)
