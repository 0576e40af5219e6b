"""What a job takes and gives: frames that can be played again, and their sound."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from anytween.frame import Frame
from anytween.progress import UNKNOWN, Progress
from anytween.timeline import Edit, TimedFrame, VideoInfo, output_ranges


@dataclass(frozen=True)
class VideoStream:
    info: VideoInfo
    frames: Callable[[], Iterator[TimedFrame]]  # each call starts from the beginning
    edits: Sequence[Edit]

    def iter_with_progress(self, stage: str, progress: Progress) -> Iterator[TimedFrame]:
        """The frames, counted off to `progress`."""
        done, counted = 0, self.info.count_known
        progress(stage, done, self.info.count if counted else UNKNOWN)
        for done, shown in enumerate(self.frames(), 1):
            yield shown
            progress(stage, done, max(done, self.info.count) if counted else UNKNOWN)
        if done < self.info.count or not counted:
            progress(stage, done, done)

    def map_frames(self, video: VideoInfo, change: Callable[[Frame], Frame]) -> "VideoStream":
        """With each picture changed, to the size and format of `video`."""

        def frames() -> Iterator[TimedFrame]:
            return (replace(shown, frame=change(shown.frame)) for shown in self.frames())

        return VideoStream(video, frames, self.edits)

    def with_rate(self, rate: Fraction) -> "VideoStream":
        """The same frames, played at another rate. The edit list stays as it is."""
        scale = self.info.rate / rate

        def frames() -> Iterator[TimedFrame]:
            for shown in self.frames():
                yield replace(shown, time=shown.time * scale, duration=shown.duration * scale)

        return VideoStream(replace(self.info, rate=rate, has_timestamps=True), frames, self.edits)


def slow_edits(edits: Sequence[Edit], slow: Fraction) -> list[Edit]:
    return [replace(span, slow=span.slow * slow) for span in edits]


def trim_edits(edits: Sequence[Edit], start: Fraction, end: Fraction) -> list[Edit]:
    """What plays from `start` to `end`, with silence where the edit list has run out."""
    kept = []
    for span, at, until in output_ranges([*edits, Edit(None)]):
        part = max(start, at), end if until is None else min(end, until)
        if part[0] < part[1]:
            first, last = (span.start + (time - at) / span.slow for time in part)
            kept.append(replace(span, start=first, end=last))
    return kept


def silence(duration: Fraction) -> Edit:
    return Edit(None, end=duration)
