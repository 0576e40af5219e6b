"""Choosing a writer by the output's suffix."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import av
from av.codec.codec import UnknownCodecError

from anytween.conversion import HDR_TRANSFERS, is_numbers
from anytween.errors import OptionError, OutputError, format_option
from anytween.files import atomic_write
from anytween.media.animation_writer import write_apng, write_gif, write_webp
from anytween.media.conform import is_exact, refuse_measured, with_square_pixels
from anytween.media.encoders import choose_encoder, keep_codec
from anytween.media.image_writer import (
    FOLDER,
    note_calibration,
    write_folder,
    write_npy,
    write_tiff,
)
from anytween.media.input_codec import EDITING_CODECS, should_keep_codec
from anytween.media.matroska_elements import record_pixel_aspect
from anytween.media.mux import note_left_out
from anytween.media.source import Source
from anytween.media.video_writer import MUXERS, write_movie
from anytween.media.y4m import PIPE, write_y4m
from anytween.options import SaveOptions
from anytween.progress import Note
from anytween.timeline import Edit, TimedFrame, VideoInfo

# Choosing a writer by the output's suffix.

_PICTURE_WRITERS = {
    "": write_folder,
    ".gif": write_gif,
    ".png": write_apng,
    ".apng": write_apng,
    ".webp": write_webp,
    ".tif": write_tiff,
    ".tiff": write_tiff,
    ".npy": write_npy,
    ".y4m": write_y4m,
}
SUFFIXES = tuple(filter(None, [*MUXERS, *_PICTURE_WRITERS]))
_ALSO_STILLS = ".png", ".webp"


def write(
    path: Path,
    video: VideoInfo,
    frames: Iterable[TimedFrame],
    edits: Sequence[Edit],
    options: SaveOptions,
    note: Note,
    seal: Callable[[Path], None] | None = None,
    inputs: Sequence[Path] = (),
) -> None:
    """Stream frames to standard output, or to `path`, which appears only once it is complete.

    Whatever can be refused without seeing a frame is refused before the first is asked for.
    `seal` is shown the complete output just before it takes its name. The output is no more
    readable than the `inputs`.
    """
    suffix, frames = suffix_of(path), _at_least_one(frames)

    def encode(place: Path) -> None:
        note_calibration(video, suffix, note)
        if suffix in MUXERS:
            write_movie(place, video, frames, edits, options, note)
            aspect_unset = suffix in (".mkv", ".webm") and video.pixel_aspect != 1
            if (
                aspect_unset
                and choose_encoder(video, MUXERS[suffix], suffix, options).preserves_input
            ):
                record_pixel_aspect(place, video.size, video.pixel_aspect)
            return
        holder = suffix or FOLDER
        if options.crf is not None or (options.codec and suffix):
            option = format_option("codec" if options.crf is None else "crf")
            raise OptionError(f"{option} is for .mp4, .mov, .mkv and .webm, not {holder}")
        note_left_out(edits, holder, note)
        if video.format.transfer in HDR_TRANSFERS:
            note(f"HDR looks washed out in most viewers of {holder}; .mp4 and .mkv keep it.")
        _PICTURE_WRITERS[suffix](place, video, frames, options, note)

    if path == PIPE:
        try:
            encode(path)
        except BrokenPipeError:  # the reader has had enough, which is no fault
            raise
        except OSError as error:
            raise OutputError(f"cannot write standard output: {error.strerror}") from error
        if seal:
            seal(path)
        return
    if suffix and suffix not in SUFFIXES:
        known = ", ".join(SUFFIXES)
        raise OutputError(f"cannot write {suffix}; use {known}, or no suffix for {FOLDER}")
    if path.is_dir() if suffix else path.is_file():
        raise OutputError(f"{path} is a {'folder' if suffix else 'file'}; choose another name")
    with atomic_write(path, options.overwrite, inputs=inputs) as temporary:
        try:
            encode(temporary)
        except av.FFmpegError as error:
            raise OutputError(f"cannot write {path}: {error.strerror}") from error
        except UnknownCodecError as error:
            raise OutputError(f"cannot write {path}: this FFmpeg has no {error} codec") from error
        if seal:
            seal(temporary)


def suffix_of(path: Path) -> str:
    """What chooses an output's format."""
    return ".y4m" if path == PIPE else path.suffix.lower()


def written_size(video: VideoInfo, suffix: str, options: SaveOptions) -> tuple[int, int]:
    """The output's width and height, which are stretched where it has no pixel aspect."""
    if video.pixel_aspect == 1 or suffix == ".y4m":
        return video.size
    if suffix in MUXERS:
        refuse_measured(video.format, suffix)
        if choose_encoder(video, MUXERS[suffix], suffix, options).holds_aspect:
            return video.size
    return with_square_pixels(video, resize=not options.lossless).size


def is_for_viewing(video: VideoInfo, suffix: str, options: SaveOptions) -> bool:
    """Whether an output gives up the exact values of deep frames, to be watched."""
    if options.lossless:
        return False
    if suffix in MUXERS:
        return not is_exact(
            video.format, choose_encoder(video, MUXERS[suffix], suffix, options).format
        )
    return suffix in (".gif", ".webp")


def keeps_suffix(path: Path) -> bool:
    """Whether the default output of this file has the same suffix, whatever the file holds."""
    return suffix_of(path) in {*SUFFIXES} - {*_ALSO_STILLS, ".y4m"}


def default_suffix(source: Source, options: SaveOptions | None = None) -> str:
    """The input's own suffix if it suits, else one that holds all it has; "" for a folder."""
    suffix = suffix_of(source.path)
    if source.path.is_dir():
        return ""
    # A still's output would pass for another still.
    if keeps_suffix(source.path) or (suffix in _ALSO_STILLS and source.info.count != 1):
        return suffix
    if is_numbers(source.info.format):
        return ".tif"
    if _belongs_in_mov(source.info, options or SaveOptions()):
        return ".mov"
    return ".mkv" if source.info.has_timestamps or source.info.format.alpha else ".mp4"


def _belongs_in_mov(video: VideoInfo, options: SaveOptions) -> bool:
    """Whether the input's codec is to be kept, and is at home in MOV or fits only there."""
    codec = video.codec
    if not codec or not should_keep_codec(video) or options.codec or options.crf is not None:
        return False
    if (options.lossless and not codec.lossless) or not keep_codec(video, "mov"):
        return False
    return codec.name in EDITING_CODECS or not keep_codec(video, "matroska")


def _at_least_one(frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
    empty = True
    for shown in frames:
        empty = False
        yield shown
    if empty:
        raise OutputError("there are no frames to write")
