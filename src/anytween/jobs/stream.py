"""The video stream that jobs take and return, and simple changes to its frames and its audio."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

from anytween.conversion import Side, convert, resize_nearest
from anytween.errors import format_option
from anytween.frame import Frame
from anytween.media.source import Source
from anytween.progress import TOTAL_UNKNOWN, Note, Progress
from anytween.timeline import Edit, TimedFrame, VideoInfo, iter_output_ranges
from anytween.timemap import TimeMap

MIN_SUSTAINED_SECONDS = Fraction(1, 2)  # of new frames; under fewer, sound is left as it is


@dataclass(frozen=True)
class VideoStream:
    """A clip whose frames are decoded or made only as they are read, and can be read again.

    Attributes:
        info: The size, format, rate and estimated length.
        frames: Returns a new iterator over the frames, from the first.
        edits: The edit list, which says what parts of which files supply the audio, subtitles and
            chapters. Jobs only rewrite this list, and `media` applies it.
        seek: Returns an iterator from a time in seconds or somewhat earlier, without making all
            the frames before. None if there is no such shortcut. Use `read_from`.
        get_time: When a frame starts, by its index, if that is known without reading it.
        end: Only for a part that stops before its input does: its length in seconds. `seek`
            reaches the frames on both sides of a part, and `frames` does not.
    """

    info: VideoInfo
    frames: Callable[[], Iterator[TimedFrame]]
    edits: Sequence[Edit]
    seek: Callable[[Fraction], Iterator[TimedFrame]] | None = None
    get_time: Callable[[int], Fraction] | None = None
    end: Fraction | None = None

    @classmethod
    def from_source(cls, source: Source, note: Note) -> "VideoStream":
        """Return the frames of an opened input, with an empty edit list."""
        seek = partial(source.seek, note) if source.seek else None
        return cls(source.info, partial(source.frames, note), [], seek, source.get_time)

    def read_from(self, time: Fraction) -> Iterator[TimedFrame]:
        """Yield the frames from the one that is shown at `time` seconds, seeking if it can."""
        frames = self.seek(time) if self.seek else self.frames()
        return (timed for timed in frames if timed.time + timed.duration > time)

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

        def apply(frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
            return (replace(timed, frame=transform(timed.frame)) for timed in frames)

        seek = (lambda time: apply(self.read_from(time))) if self.seek else None
        return replace(self, info=info, frames=lambda: apply(self.frames()), seek=seek)

    def with_rate(self, rate: Fraction) -> "VideoStream":
        """Return the same frames, played faster or slower at `rate`. The edit list is unchanged."""
        info, get_time = self.info, self.get_time
        scale = info.rate / rate

        def apply(frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
            for timed in frames:
                time, duration = timed.time * scale, timed.duration * scale
                stored_time = timed.stored_time and timed.stored_time * scale
                yield replace(timed, time=time, duration=duration, stored_time=stored_time)

        return VideoStream(
            replace(info, rate=rate, has_timestamps=True, first_time=info.first_time * scale),
            lambda: apply(self.frames()),
            self.edits,
            (lambda time: apply(self.read_from(time / scale))) if self.seek else None,
            (lambda index: get_time(index) * scale) if get_time else None,
            None if self.end is None else self.end * scale,
        )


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


def renumber(stream: VideoStream) -> VideoStream:
    """Count a job's frames from 0, where they no longer match those of its input."""
    info = replace(stream.info, first_number=0, first_time=Fraction(0))
    return replace(stream, info=info)


def shift_frames(frames: Iterable[TimedFrame], seconds: Fraction) -> Iterator[TimedFrame]:
    """Yield the frames with `seconds` added to their times."""
    return (replace(timed, time=timed.time + seconds) for timed in frames)


def slow_edits(edits: Sequence[Edit], slow: Fraction) -> list[Edit]:
    """Return an edit list that lasts `slow` times as long."""
    return [replace(edit, slow=edit.slow * slow) for edit in edits]


def retime_edits(edits: Sequence[Edit], timing: TimeMap) -> list[Edit]:
    """Return an edit list whose every moment has moved to the time that `timing` gives it."""
    if timing.slow:
        return slow_edits(edits, timing.slow)
    retimed = []
    for edit, start, _ in iter_output_ranges(edits):
        knots = {edit.to_source(time - start) for time in timing.sources}
        sources = tuple(sorted(knots.union(edit.ramp.sources if edit.ramp else ())))
        outputs = tuple(timing.to_output(start + edit.to_output(time)) for time in sources)
        retimed.append(replace(edit, slow=Fraction(1), ramp=TimeMap(sources, outputs)))
    return retimed


def trim_edits(edits: Sequence[Edit], start: Fraction, end: Fraction | None) -> list[Edit]:
    """Return the part of an edit list that plays from `start` to `end`, padded with silence.

    An `end` of None is the end of the list.
    """
    trimmed = []
    for edit, edit_start, edit_end in iter_output_ranges([*edits, Edit(None)]):
        first = max(start, edit_start)
        last = min((time for time in (end, edit_end) if time is not None), default=None)
        if last is None or first < last:
            stop = None if last is None else edit.to_source(last - edit_start)
            trimmed.append(replace(edit, start=edit.to_source(first - edit_start), end=stop))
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
