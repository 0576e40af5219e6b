"""What a job takes and gives: frames that can be played again, and their sound."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from anytween.frame import Frame
from anytween.timeline import UNKNOWN, Progress, Shown, Span, Video, placed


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

    def mapped(self, video: Video, change: Callable[[Frame], Frame]) -> "Reel":
        """With each picture changed, to the size and format of `video`."""

        def frames() -> Iterator[Shown]:
            return (replace(shown, frame=change(shown.frame)) for shown in self.frames())

        return Reel(video, frames, self.edits)

    def clocked(self, rate: Fraction) -> "Reel":
        """The same frames, played at another rate. The edit list stays as it is."""
        scale = self.video.rate / rate

        def frames() -> Iterator[Shown]:
            for shown in self.frames():
                yield replace(shown, time=shown.time * scale, duration=shown.duration * scale)

        return Reel(replace(self.video, rate=rate, clocked=True), frames, self.edits)


def slowed(edits: Sequence[Span], slow: Fraction) -> list[Span]:
    return [replace(span, slow=span.slow * slow) for span in edits]


def trimmed(edits: Sequence[Span], start: Fraction, end: Fraction) -> list[Span]:
    """What plays from `start` to `end`, with silence where the edit list has run out."""
    kept = []
    for span, at, until in placed([*edits, Span(None)]):
        part = max(start, at), end if until is None else min(end, until)
        if part[0] < part[1]:
            first, last = (span.start + (time - at) / span.slow for time in part)
            kept.append(replace(span, start=first, end=last))
    return kept


def silence(duration: Fraction) -> Span:
    return Span(None, end=duration)
