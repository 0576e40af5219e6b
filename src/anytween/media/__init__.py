"""Reading files as streams of frames, and writing streams of frames as files.

`open_source` recognises an input by its content, and `write` chooses an output's format by its
suffix. Both stream, so memory follows the frame size and not the length.
"""

from anytween.media.input_formats import open_source
from anytween.media.output_formats import (
    SUFFIXES,
    WrittenFrame,
    default_suffix,
    find_output_format,
    find_written_size,
    is_for_viewing,
    keeps_suffix,
    suffix_of,
    write,
)
from anytween.media.source import Source
from anytween.media.y4m import PIPE, check_pipe

__all__ = [
    "PIPE",
    "SUFFIXES",
    "Source",
    "WrittenFrame",
    "check_pipe",
    "default_suffix",
    "find_output_format",
    "find_written_size",
    "is_for_viewing",
    "keeps_suffix",
    "open_source",
    "suffix_of",
    "write",
]
