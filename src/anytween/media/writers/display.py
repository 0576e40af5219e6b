"""Keeping or applying what tells a player how to show the picture, and naming what is lost."""

from collections.abc import Iterable
from dataclasses import replace

from anytween.frame import UNSPECIFIED, Frame
from anytween.media.headers.matroska import WEBM_STEREO_MODES
from anytween.media.headers.mp4 import STEREO_MODES
from anytween.media.headers.track import AMBIENT_VIEWING
from anytween.media.profiles import are_equivalent, colour_space, convert_profile, effective_profile
from anytween.timeline import Note, Shown, Video

FOLDER = "a folder of images"
_MP4 = ".mp4", ".m4v", ".mov"
_MOVIES = (*_MP4, ".mkv", ".webm")
_WITH_COLOUR_TAGS = (*_MOVIES, ".png", "y4m")  # y4m's are passed on by the user
_WITH_PROFILES = FOLDER, ".png", ".tif", ".webp"


def fit_display(
    video: Video, frames: Iterable[Shown], holder: str, lossless: bool, note: Note
) -> tuple[Video, Iterable[Shown]]:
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
    video: Video, frames: Iterable[Shown], holder: str, lossless: bool, note: Note
) -> tuple[Video, Iterable[Shown]]:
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

    def to_srgb(shown: Shown) -> Shown:
        return replace(shown, frame=Frame(convert_profile(shown.frame, profile, None).planes, form))

    return replace(video, format=form), map(to_srgb, frames)
