"""What a job takes and gives: frames that can be played again, and their sound."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from anytween.timeline import UNKNOWN, Progress, Shown, Span, Video


@dataclass(frozen=True)
class Reel:
    video: Video
    frames: Callable[[], Iterator[Shown]]  # each call starts from the beginning
    edits: Sequence[Span]

    def play(self, stage: str, progress: Progress) -> Iterator[Shown]:
        """The frames, counted off to `progress`."""
        done, counted = 0, self.video.counted
        progress(stage, done, self.video.count if counted else UNKNOWN)
        for done, shown in enumerate(self.frames(), 1):
            yield shown
            progress(stage, done, max(done, self.video.count) if counted else UNKNOWN)
        if done < self.video.count or not counted:
            progress(stage, done, done)


def slowed(edits: Sequence[Span], slow: Fraction) -> list[Span]:
    return [replace(span, slow=span.slow * slow) for span in edits]


def trimmed(edits: Sequence[Span], start: Fraction, end: Fraction) -> list[Span]:
    """What plays from `start` to `end`, with silence where the edit list has run out."""
    kept, clock = [], Fraction(0)
    for span in [*edits, Span(None)]:
        stop = end if span.end is None else min(end, clock + (span.end - span.start) * span.slow)
        if stop > max(start, clock):
            first, last = (span.start + (t - clock) / span.slow for t in (max(start, clock), stop))
            kept.append(replace(span, start=first, end=last))
        clock = stop
    return kept


def silence(duration: Fraction) -> Span:
    return Span(None, end=duration)
