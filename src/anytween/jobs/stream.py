"""The video stream that jobs take and return, and simple changes to its frames and its audio."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from anytween.conversion import Side, convert, resize_nearest
from anytween.errors import format_option
from anytween.frame import Frame
from anytween.progress import TOTAL_UNKNOWN, Note, Progress
from anytween.timeline import Edit, TimedFrame, VideoInfo, iter_output_ranges

MIN_SUSTAINED_SECONDS = Fraction(1, 2)  # of new frames; under fewer, sound is left as it is


@dataclass(frozen=True)
class VideoStream:
    """A clip whose frames are decoded or made only as they are read, and can be read again.

    Attributes:
        info: The size, format, rate and estimated length.
        frames: Returns a new iterator over the frames, from the first.
        edits: The edit list, which says what parts of which files supply the audio, subtitles and
            chapters. Jobs only rewrite this list, and `media` applies it.
    """

    info: VideoInfo
    frames: Callable[[], Iterator[TimedFrame]]
    edits: Sequence[Edit]

    def iter_with_progress(self, stage: str, progress: Progress) -> Iterator[TimedFrame]:
        """Yield the frames, and report each to `progress`. The last report has the true total."""
        done, count_known = 0, self.info.count_known
        progress(stage, done, self.info.count if count_known else TOTAL_UNKNOWN)
        for done, timed in enumerate(self.frames(), 1):
            yield timed
            progress(stage, done, max(done, self.info.count) if count_known else TOTAL_UNKNOWN)
        if done < self.info.count or not count_known:
            progress(stage, done, done)

    def map_frames(self, info: VideoInfo, transform: Callable[[Frame], Frame]) -> "VideoStream":
        """Return the stream with `transform` applied to each frame. `info` describes the result."""

        def frames() -> Iterator[TimedFrame]:
            return (replace(timed, frame=transform(timed.frame)) for timed in self.frames())

        return VideoStream(info, frames, self.edits)

    def with_rate(self, rate: Fraction) -> "VideoStream":
        """Return the same frames, played faster or slower at `rate`. The edit list is unchanged."""
        scale = self.info.rate / rate

        def frames() -> Iterator[TimedFrame]:
            for timed in self.frames():
                yield replace(timed, time=timed.time * scale, duration=timed.duration * scale)

        return VideoStream(replace(self.info, rate=rate, has_timestamps=True), frames, self.edits)


def resize_stream(stream: VideoStream, size: tuple[int, int] | Side, note: Note) -> VideoStream:
    """Scale a stream to square pixels, given a width and height, or one side to keep its shape."""
    info = stream.info
    if isinstance(size, Side):
        size = size(info.size, info.pixel_aspect, even=info.format.subsampling != (1, 1))
    else:
        width, height = size
        undistorted_height = width * info.size[1] / (info.size[0] * info.pixel_aspect)
        if abs(height - undistorted_height) > max(2, height / 50):  # more than rounding
            option = format_option("size", width)
            note(f"The picture was stretched to {width}x{height}; {option} keeps its shape.")
    resized = replace(info, size=size, pixel_aspect=Fraction(1))
    if info.measurement and info.measurement.labels:
        return stream.map_frames(resized, lambda frame: resize_nearest(frame, size))
    return stream.map_frames(resized, lambda frame: convert(frame, info.format, size))


def shift_frames(frames: Iterable[TimedFrame], seconds: Fraction) -> Iterator[TimedFrame]:
    """Yield the frames with `seconds` added to their times."""
    return (replace(timed, time=timed.time + seconds) for timed in frames)


def slow_edits(edits: Sequence[Edit], slow: Fraction) -> list[Edit]:
    """Return an edit list that lasts `slow` times as long."""
    return [replace(edit, slow=edit.slow * slow) for edit in edits]


def trim_edits(edits: Sequence[Edit], start: Fraction, end: Fraction) -> list[Edit]:
    """Return the part of an edit list that plays from `start` to `end`, padded with silence."""
    trimmed = []
    for edit, edit_start, edit_end in iter_output_ranges([*edits, Edit(None)]):
        overlap = max(start, edit_start), end if edit_end is None else min(end, edit_end)
        if overlap[0] < overlap[1]:
            first, last = (edit.start + (time - edit_start) / edit.slow for time in overlap)
            trimmed.append(replace(edit, start=first, end=last))
    return trimmed


def sustain_edits(edits: Sequence[Edit], seconds: Fraction) -> Sequence[Edit]:
    """Let ambient sound go on past the last edit's own, if new frames add that many seconds."""
    if seconds < MIN_SUSTAINED_SECONDS:
        return edits
    last = edits[-1]
    if last.end is not None:
        return [*edits, Edit(None, ambient=True)]
    return [*edits[:-1], replace(last, ambient=True)]


def make_silent_edit(duration: Fraction) -> Edit:
    """Return an edit that plays `duration` seconds of silence."""
    return Edit(None, end=duration)
