"""Files to frames and back."""

from anytween.media.animation_writer import Timed, add_written_times, cap_frame_rate
from anytween.media.input_formats import open_source
from anytween.media.output_formats import (
    SUFFIXES,
    default_suffix,
    is_for_viewing,
    keeps_suffix,
    suffix_of,
    write,
    written_size,
)
from anytween.media.source import Source
from anytween.media.y4m import PIPE, check_pipe

__all__ = [
    "PIPE",
    "SUFFIXES",
    "Source",
    "Timed",
    "add_written_times",
    "cap_frame_rate",
    "check_pipe",
    "default_suffix",
    "is_for_viewing",
    "keeps_suffix",
    "open_source",
    "suffix_of",
    "write",
    "written_size",
]
