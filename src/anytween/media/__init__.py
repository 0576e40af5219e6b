"""Files to frames and back."""

from anytween.media.opening import open_source
from anytween.media.source import Source
from anytween.media.writers.animations import watchable
from anytween.media.writers.encoding import Encoding
from anytween.media.writers.timing import Timed, add_written_times
from anytween.media.writers.y4m import check_pipe
from anytween.media.writing import (
    SUFFIXES,
    default_suffix,
    is_for_viewing,
    keeps_suffix,
    suffix_of,
    write,
    written_size,
)
from anytween.media.y4m import PIPE

__all__ = [
    "PIPE",
    "SUFFIXES",
    "Encoding",
    "Source",
    "Timed",
    "add_written_times",
    "check_pipe",
    "default_suffix",
    "is_for_viewing",
    "keeps_suffix",
    "open_source",
    "suffix_of",
    "watchable",
    "write",
    "written_size",
]
