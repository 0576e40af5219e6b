"""Taking a part of a clip, as `--from` and `--to` do.

A part keeps its input's frame numbers, for what the user types and is told. The real frames on both
sides of it stay within reach, so that a job can use them as context.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, dropwhile, takewhile

from anytween.errors import OptionError, format_option
from anytween.jobs.stream import VideoStream, shift_frames, trim_edits
from anytween.limits import MAX_INPUT_FRAMES
from anytween.timeline import TimedFrame, VideoInfo, is_inside

CONTEXT_STEPS = 16  # read on each side of a part: enough for the detectors, and to span any gap
MAX_EDGE_SHIFT_STEPS = 2  # a part's edge moves no further to meet a frame's start


@dataclass(frozen=True)
class Position:
    """A place in a clip that the user named: a frame's number, or seconds from the first frame."""

    value: Fraction
    in_frames: bool  # otherwise in seconds

    def __str__(self) -> str:
        return f"{self.value}f" if self.in_frames else f"{float(self.value):.10g}s"


@dataclass(frozen=True)
class FrameClock:
    """Converts between a stream's times and the input's frame numbers.

    Attributes:
        get_time: When the stream's nth frame starts. Those past its end follow at the usual step.
        first_number: The input's number for the stream's first frame.
        first_time: The input's time for it.
        count: The stream's frames, or None for a pipe, whose length is not known.
    """

    get_time: Callable[[int], Fraction]
    first_number: int
    first_time: Fraction
    count: int | None

    @classmethod
    def from_stream(cls, stream: VideoStream) -> "FrameClock":
        """Return a stream's clock. If only its frames know their uneven times, all are read."""
        info, get_time = stream.info, stream.get_time
        rate, count = info.rate, info.count
        if get_time is None:
            edges = [Fraction(0)]
            if not info.constant_rate:
                edges += (timed.time + timed.duration for timed in stream.frames())
                count = len(edges) - 1

            def get_time(index: int) -> Fraction:
                known = min(index, len(edges) - 1)
                return edges[known] + (index - known) / rate

        known_count = count if info.count_known else None
        return cls(get_time, info.first_number, info.first_time, known_count)

    def find_index(self, position: Position) -> int:
        """Return the index in the stream of the frame that starts nearest to a position, from 0."""
        if position.in_frames:
            return max(0, int(position.value) - self.first_number)
        return bisect_left(
            range(MAX_INPUT_FRAMES),
            True,
            key=lambda n: (
                self.get_time(n) + self.get_time(n + 1) > 2 * (position.value - self.first_time)
            ),
        )

    def find_within(self, position: Position | None, step: Fraction) -> tuple[int, Fraction] | None:
        """Return the index and the time of a position that lies deep inside a long frame, if so."""
        if position is None or position.in_frames:
            return None
        time, nearest = self.find_time(position), self.find_index(position)
        if time <= 0 or abs(self.get_time(nearest) - time) <= MAX_EDGE_SHIFT_STEPS * step:
            return None
        index = nearest - (self.get_time(nearest) > time)
        start = self.get_time(index)
        return index, start + round((time - start) / step) * step

    def find_time(self, position: Position) -> Fraction:
        """Return a position's exact time in the stream, which is negative before a part."""
        if not position.in_frames:
            return position.value - self.first_time
        if position.value < self.first_number:
            return (position.value / self.first_number - 1) * self.first_time
        return self.get_time(self.find_index(position))


def trim(stream: VideoStream, start: Position | None, end: Position | None) -> VideoStream:
    """Return the frames from `start` up to, and not including, `end`. None is that end of the clip.

    A time deep inside a long frame, as in a screen recording, shortens that frame. Raises
    OptionError if the part has no frames.
    """
    info, clock = stream.info, FrameClock.from_stream(stream)
    opening, closing = (
        None if info.measured else clock.find_within(edge, 1 / info.rate) for edge in (start, end)
    )
    first = 0 if start is None else clock.find_index(start)
    first, offset = opening or (first, clock.get_time(first))
    stop = closing[0] + 1 if closing else None if end is None else clock.find_index(end)
    end_time = closing[1] if closing else None if stop is None else clock.get_time(stop)
    if end_time is not None and end_time <= offset:
        after = format_option("start", str(start)) if start else "the start"
        raise OptionError(
            f"{format_option('end', str(end))} must lie a frame or more after {after}"
        )
    beyond = f"{format_option('start', str(start))} lies beyond the end of the clip"
    if clock.count is not None and first >= clock.count:
        seconds = float(clock.first_time + clock.get_time(clock.count))
        length = f"{clock.first_number + clock.count:,} frames ({seconds:.6g} s)"
        raise OptionError(f"{beyond}, which has {length}")
    if stop is not None and clock.count is not None and stop >= clock.count and not closing:
        stop = None
    end_time = stream.end if stop is None else end_time
    duration = None if end_time is None else end_time - offset

    origin = offset if opening else None  # when its first picture starts

    def read(time: Fraction) -> Iterator[TimedFrame]:
        limits = (edge[1] if edge else None for edge in (opening, closing))
        return _shorten(stream.read_from(time), *limits)

    def seek(time: Fraction) -> Iterator[TimedFrame]:
        """Read from a time. Film that was freed from a cadence starts at its nearest own frame."""
        nonlocal origin
        if origin is None and time > 0:
            seek(Fraction(0))
        if origin is not None:
            return shift_frames(read(time + origin), -origin)
        source = read(time + offset)
        head = _read_until(source, lambda timed: timed.time + timed.duration / 2 > offset)
        if not head or head[-1].time + head[-1].duration <= offset:
            raise OptionError(beyond)
        origin = head[-1].time
        return shift_frames(_put_back(head, source), -origin)

    def frames() -> Iterator[TimedFrame]:
        onward = dropwhile(lambda timed: timed.time < 0, seek(Fraction(0)))
        return takewhile(lambda timed: is_inside(timed, duration), onward)

    def get_time(index: int) -> Fraction:
        early = clock.get_time(closing[0] + 1) - closing[1] if closing else 0
        is_after = closing is not None and first + index > closing[0]
        return max(Fraction(0), clock.get_time(first + index) - offset - early * is_after)

    last = stop or clock.count  # None for a pipe, whose `count` is only of its first frames
    part = replace(
        info,
        count=info.count if last is None else last - first,
        loops=info.loops and not offset and stop is None,
        first_number=info.first_number + first,
        first_time=info.first_time + offset,
    )
    return VideoStream(
        part,
        frames,
        trim_edits(stream.edits, offset, end_time),
        seek,
        get_time,
        duration,
    )


def _shorten(
    frames: Iterable[TimedFrame], start: Fraction | None, end: Fraction | None
) -> Iterator[TimedFrame]:
    """Yield what is shown between two times. In a wait, the frames beyond are of no use."""
    for timed in frames:
        first, last = timed.time, timed.time + timed.duration
        if end is not None and first >= end:
            return
        first, last = max(first, start or first), min(last, end or last)
        if last - first == timed.duration:
            yield timed
        elif first < last:
            yield replace(timed, time=first, duration=last - first, shortened=True)


def read_with_context(stream: VideoStream, start: Fraction = Fraction(0)) -> Iterator[TimedFrame]:
    """Yield a stream's frames from `start` seconds on, with any that lie shortly before and after.

    Those before a part have negative times, and those after it start at `stream.end` or later.
    """
    margin, after = CONTEXT_STEPS / stream.info.rate, 0
    for timed in stream.read_from(start - margin):
        yield timed
        after += stream.end is not None and timed.time >= stream.end
        if after == CONTEXT_STEPS:
            return


def find_first_number(
    frames: Iterable[TimedFrame], info: VideoInfo
) -> tuple[int, Iterator[TimedFrame]]:
    """Return the input's number for the first of `read_with_context`'s frames, and all of them."""
    source = iter(frames)
    head = _read_until(source, lambda timed: timed.time >= 0)
    return info.first_number - sum(timed.time < 0 for timed in head), _put_back(head, source)


def _read_until(
    frames: Iterator[TimedFrame], is_last: Callable[[TimedFrame], bool]
) -> deque[TimedFrame]:
    """Read frames up to and with the first that `is_last`, or to the end."""
    head = deque[TimedFrame]()
    for timed in frames:
        head.append(timed)
        if is_last(timed):
            break
    return head


def _put_back(head: deque[TimedFrame], rest: Iterator[TimedFrame]) -> Iterator[TimedFrame]:
    """Yield the frames that were read ahead, letting go of each, and then the rest."""
    return chain((head.popleft() for _ in range(len(head))), rest)


def set_cuts(stream: VideoStream, cuts: Sequence[int] | None) -> VideoStream:
    """Name the input's frames that start a shot, in place of those found. None changes nothing."""
    if cuts is None:
        return stream
    clock = FrameClock.from_stream(stream)
    is_whole = clock.count is not None and stream.end is None
    if cuts and is_whole and cuts[-1] >= (count := clock.first_number + (clock.count or 0)):
        raise OptionError(f"there is no frame {cuts[-1]}: the clip has frames 0 to {count - 1}")
    times = tuple(clock.find_time(Position(Fraction(cut), in_frames=True)) for cut in cuts)
    return replace(stream, info=replace(stream.info, cuts=times))
