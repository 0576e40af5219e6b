"""When an output shows each frame, which is not always when it was asked to."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

from anytween.media.writers.animations import _delays
from anytween.media.writers.encoding import Encoding
from anytween.timeline import Shown, Video

Timed = tuple[Shown, Fraction, Fraction]  # a frame, and its start and duration in the output
_LONGEST_DELAY_MS = {".gif": 655_350, ".webp": 2**24 - 1}


def add_written_times(
    frames: Iterable[Shown], suffix: str, video: Video, options: Encoding
) -> Iterator[Timed]:
    """Pair each frame that will be written with its start and duration in the file, in seconds.

    GIF and WebP round their delays, and y4m has one rate and no timestamps.
    """
    end = Fraction(0)
    for shown in frames:
        if suffix in _LONGEST_DELAY_MS:
            ((_, delay_ms),) = _delays([shown], suffix, video, options, lambda sentence: None)
            start, duration = end, Fraction(min(delay_ms, _LONGEST_DELAY_MS[suffix]), 1000)
        elif suffix == ".y4m":
            start, duration = end, 1 / video.rate
        else:
            start, duration = shown.time, shown.duration
        end = start + duration
        yield shown, start, duration
