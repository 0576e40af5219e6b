"""Telling what kind of footage a path is, by its content."""

from pathlib import Path

from anytween.media.readers.movie import open_movie
from anytween.media.source import Source


def open_source(path: Path) -> Source:
    """Open a video."""
    return open_movie(path)
