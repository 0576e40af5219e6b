"""Files to frames and back."""

from anytween.conversion import convert
from anytween.media.opening import open_source
from anytween.media.source import Source
from anytween.media.writers.animations import watchable
from anytween.media.writers.encoding import Encoding
from anytween.media.writing import default_suffix, write

__all__ = ["Encoding", "Source", "convert", "default_suffix", "open_source", "watchable", "write"]
