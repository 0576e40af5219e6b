"""Reading files as streams of frames, and writing streams of frames as files.

`open_source` recognises an input by its content, and `write` chooses an output's format by its
suffix. Both stream, so memory follows the frame size and not the length. Pillow and tifffile are
imported only for the formats that need them, since they would slow the start of every video job.
"""

from anytween.media.open_input import open_source
from anytween.media.output_formats import (
    SEQUENCE_FORMATS,
    SUFFIXES,
    WrittenFrame,
    choose_default_suffix,
    find_output_format,
    find_written_size,
    get_output_suffix,
    is_for_viewing,
    is_suffix_inherited,
    write,
)
from anytween.media.source import Source
from anytween.media.y4m import PIPE, check_stdout

__all__ = [
    "PIPE",
    "SEQUENCE_FORMATS",
    "SUFFIXES",
    "Source",
    "WrittenFrame",
    "check_stdout",
    "choose_default_suffix",
    "find_output_format",
    "find_written_size",
    "get_output_suffix",
    "is_for_viewing",
    "is_suffix_inherited",
    "open_source",
    "write",
]
