"""Choosing a writer by the output's suffix."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import av

from anytween.errors import OptionError, OutputError
from anytween.files import replacing
from anytween.media.source import Source
from anytween.media.tracks.weaving import note_left_out
from anytween.media.writers.animations import write_apng, write_gif, write_webp
from anytween.media.writers.encoding import Encoding
from anytween.media.writers.fitting import HDR_TRANSFERS, is_numbers
from anytween.media.writers.images import FOLDER, write_folder, write_npy, write_tiff
from anytween.media.writers.movie import MUXERS, write_movie
from anytween.timeline import Note, Shown, Span, Video

_PICTURE_WRITERS = {
    "": write_folder,
    ".gif": write_gif,
    ".png": write_apng,
    ".apng": write_apng,
    ".webp": write_webp,
    ".tif": write_tiff,
    ".tiff": write_tiff,
    ".npy": write_npy,
}


def write(
    path: Path,
    video: Video,
    frames: Iterable[Shown],
    edits: Sequence[Span],
    options: Encoding,
    note: Note,
) -> None:
    """Stream frames to `path`, which appears only once it is complete.

    Whatever can be refused without seeing a frame is refused before the first is asked for.
    """
    suffix = path.suffix.lower()
    if suffix not in MUXERS and suffix not in _PICTURE_WRITERS:
        known = ", ".join(filter(None, [*MUXERS, *_PICTURE_WRITERS]))
        raise OutputError(f"cannot write {suffix}; use {known}, or no suffix for {FOLDER}")
    if path.is_dir() if suffix else path.is_file():
        raise OutputError(f"{path} is a {'folder' if suffix else 'file'}; choose another name")
    frames = _at_least_one(frames)
    with replacing(path, options.overwrite) as temporary:
        try:
            if suffix in MUXERS:
                write_movie(temporary, video, frames, edits, options, note)
                return
            holder = suffix or FOLDER
            if options.crf is not None or (options.codec and suffix):
                option = "--codec" if options.crf is None else "--crf"
                raise OptionError(f"{option} is for .mp4, .mov, .mkv and .webm, not {holder}")
            note_left_out(edits, holder, note)
            if video.format.transfer in HDR_TRANSFERS:
                note(f"HDR looks washed out in most viewers of {holder}; .mp4 and .mkv keep it.")
            _PICTURE_WRITERS[suffix](temporary, video, frames, options, note)
        except av.FFmpegError as error:
            raise OutputError(f"cannot write {path}: {error.strerror}") from error


def default_suffix(source: Source) -> str:
    """The input's own suffix if we write it, else one that holds all it has; "" for a folder."""
    suffix = source.path.suffix.lower()
    if source.path.is_dir():
        return ""
    still = source.video.count == 1 and suffix in (".png", ".webp")  # it would pass for another
    if suffix and not still and (suffix in MUXERS or suffix in _PICTURE_WRITERS):
        return suffix
    if is_numbers(source.video.format):
        return ".tif"
    return ".mkv" if source.video.clocked or source.video.format.alpha else ".mp4"


def _at_least_one(frames: Iterable[Shown]) -> Iterator[Shown]:
    empty = True
    for shown in frames:
        empty = False
        yield shown
    if empty:
        raise OutputError("there are no frames to write")
