"""Frames in time: what readers give, jobs transform and writers take."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from anytween.frame import Format, Frame

Note = Callable[[str], None]  # takes one sentence for the user
Progress = Callable[[str, int, int], None]  # takes a stage's name, its frames done and expected
UNKNOWN = 0  # in place of what is expected: the input does not tell its length
WARNING = -1  # in place of what is expected: the name is a sentence to show before a long wait


@dataclass(frozen=True)
class Shown:
    """A frame and when it is on screen, in seconds from the clip's first frame."""

    frame: Frame
    time: Fraction
    duration: Fraction  # until the next frame, or the end of the clip
    made_by: str | None = None  # the model, or "hold" for a repeat; None for a real frame
    broken: bool = False  # the decoder failed here, so `frame` is only a stand-in


@dataclass(frozen=True)
class Video:
    """What holds for every frame of a clip, and is known before any is made."""

    size: tuple[int, int]  # width and height in samples, upright
    format: Format
    rate: Fraction  # frames a second; where steps vary, that of the usual step
    count: int  # frames; an estimate, for progress and limits only
    steady: bool = True  # every step is 1 / rate
    clocked: bool = True  # false for images and stacks, whose rate is nominal
    pixel_aspect: Fraction = Fraction(1)
    loops: bool = False  # the end leads back to the start
    hdr: tuple[tuple[str, bytes], ...] = ()  # mastering and light levels, by side-data name
    counted: bool = True  # false for a pipe, whose `count` is only of the frames seen so far
    jitter: Fraction = Fraction(0)  # of a step: how far out a nearly regular clock's times may be


@dataclass(frozen=True)
class Span:
    """One entry of an edit list: a stretch of a file's sound, subtitles and chapters.

    Spans play one after another. Times are seconds from that file's first frame.
    """

    source: Path | None  # None is silence
    start: Fraction = Fraction(0)
    end: Fraction | None = None  # None, in the last span only, is the end of the file
    slow: Fraction = Fraction(1)  # it lasts this many times as long as in the source


def placed(edits: Sequence[Span]) -> Iterator[tuple[Span, Fraction, Fraction | None]]:
    """Each span, with where it starts and ends in the output."""
    at = Fraction(0)
    for span in edits:
        end = None if span.end is None else at + (span.end - span.start) * span.slow
        yield span, at, end
        if end is None:
            return
        at = end
