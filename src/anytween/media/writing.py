"""Choosing a writer by the output's suffix."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from anytween.files import replacing
from anytween.media.source import Source
from anytween.media.writers.encoding import Encoding
from anytween.media.writers.movie import MUXERS, write_movie
from anytween.timeline import Note, Shown, Span, Video


def write(
    path: Path,
    video: Video,
    frames: Iterable[Shown],
    edits: Sequence[Span],
    options: Encoding,
    note: Note,
) -> None:
    """Stream frames to `path`, which appears only once it is complete."""
    with replacing(path, options.overwrite) as temporary:
        write_movie(temporary, video, frames, edits, options, note)


def default_suffix(source: Source) -> str:
    """The suffix for an output beside the input."""
    suffix = source.path.suffix.lower()
    return suffix if suffix in MUXERS else ".mkv"
