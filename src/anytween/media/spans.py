"""Reading one stream's packets around a span of time, without going through the rest of the file.

Most containers have an index. MPEG streams have none, and their timestamps may jump, so they are
entered at a byte that the scan of their discontinuities gives. Times are seconds on the clock that
a file's tracks share, with those discontinuities closed.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import chain, takewhile
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Stream

from anytween.media import demux
from anytween.media.demux import Packet
from anytween.media.discontinuities import TICK_SECONDS, Splices

_PREROLL_SECONDS = Fraction(1, 2)  # that an audio decoder needs to settle
_LEAD_SECONDS = 2  # read before a span, since streams are not stored quite in step
_SUBTITLE_MARGIN_SECONDS = 10  # the same for subtitles, on both sides
_EARLIER_CUES = 8  # looked up in the index, in case they last longer than that


@contextmanager
def open_span(
    path: Path, recording: range | None, index: int, start: Fraction | None, end: Fraction | None
) -> Iterator[Iterator[Packet]]:
    """Give a stream's packets from somewhat before `start` to somewhat after `end`.

    None stands for an end of the file. Of joined MPEG recordings, the one given is read. If a seek
    fails or lands too late, the stream is read from its start.
    """
    with demux.open_container(path, recording) as container:
        span = _Span(container, index, recording, end)
        if span.is_outside(start):
            yield iter(())
            return
        if (packets := span.read() if start is None else span.read_from(start)) is not None:
            yield packets
            return
    with open_span(path, recording, index, None, end) as packets:
        yield packets


def find_video_end(path: Path, start: Fraction, end: Fraction | None) -> Fraction:
    """Return when a file's last frame ends, or some time after `end` if it goes on beyond that.

    Reading begins near `start`.
    """
    if joins := demux.scan_recordings(path):
        return max(segment.end for segment in joins.splices.segments) * TICK_SECONDS
    with demux.open_container(path) as container:
        index = demux.find_video_stream(container, path).index
    with open_span(path, None, index, start, end) as packets:
        ends = (_get_time(p) + (p.duration or 0) * p.time_base for p in packets if not p.is_discard)
        return max(ends, default=Fraction(0))


class _Span:
    """One stream of an open container, up to a time."""

    def __init__(
        self, container: InputContainer, index: int, recording: range | None, end: Fraction | None
    ) -> None:
        path = demux.get_path(container)
        joins = demux.scan_recordings(path)
        self._container, self._stream = container, container.streams[index]
        self._video: Stream = demux.find_video_stream(container, path)
        self._splices: Splices | None = joins.splices if joins else None
        self._bytes = recording or range(path.stat().st_size)
        self._is_subtitle = self._stream.type == "subtitle"
        self._margin = _SUBTITLE_MARGIN_SECONDS if self._is_subtitle else _LEAD_SECONDS
        self._stop = None if end is None else end + self._margin

    def is_outside(self, start: Fraction | None) -> bool:
        """Whether this recording, of several, lies wholly before `start` or after the end."""
        if not self._splices:
            return False
        is_before = start is not None and self._locate(start - self._margin) >= self._bytes.stop
        return is_before or (
            self._stop is not None and self._locate(self._stop) < self._bytes.start
        )

    def read(self) -> Iterator[Packet]:
        """Yield the packets from where the container is."""
        if self._stop is None:
            return demux.read_packets(self._container, self._stream)
        return self._read_until(self._stop)

    def read_from(self, start: Fraction) -> Iterator[Packet] | None:
        """Seek, and return the packets from before `start`, or None if that fails."""
        time = start - self._margin
        try:
            if not self._seek(time):
                return self.read()
        except av.FFmpegError:
            return None
        if self._is_subtitle:
            return self.read() if self._splices else self._read_cues(time)
        packets = self.read()
        if (first := next(packets, None)) is None:
            return None
        found = _get_time(first)
        if self._splices:
            number = self._splices.find_packet(round(time / TICK_SECONDS))
            found = self._splices.shift_near(number, round(found / TICK_SECONDS)) * TICK_SECONDS
        return chain([first], packets) if found <= start - _PREROLL_SECONDS else None

    def _seek(self, time: Fraction) -> bool:
        """Go to a time or before it. Return False if that is the start, where it already is."""
        if self._splices:
            if (offset := self._locate(time) - self._bytes.start) > 0:
                self._container.seek(offset, unsupported_byte_offset=True)
            return offset > 0
        # Often only the video has an index.
        ticks = round(time / Fraction(self._video.time_base or 1))
        if is_later := ticks > (self._video.start_time or 0):
            self._container.seek(ticks, stream=self._video)
        return is_later

    def _locate(self, time: Fraction) -> int:
        """Return the byte of an MPEG stream at which the video reaches a time."""
        assert self._splices
        number = self._splices.find_packet(round(time / TICK_SECONDS))
        if number == len(self._splices.positions) - 1 and time == self._stop:
            return self._bytes.stop
        return int(self._splices.positions[number]) if number else 0

    def _read_until(self, stop: Fraction) -> Iterator[Packet]:
        """Yield the packets until the video reaches `stop`, however far off the next one is."""
        packets = demux.read_packets(self._container, *{self._stream, self._video})
        if self._splices:
            last = self._locate(stop) - self._bytes.start
            packets = takewhile(lambda packet: (packet.pos or 0) <= last, packets)
        else:
            packets = takewhile(
                lambda p: p.stream is not self._video or _get_time(p) <= stop, packets
            )
        return (packet for packet in packets if packet.stream is self._stream)

    def _read_cues(self, time: Fraction) -> Iterator[Packet]:
        """Yield the last few subtitles before `time` that the index lists, and then the rest."""
        entries, time_base = self._stream.index_entries, Fraction(self._stream.time_base or 1)
        count = entries.search_timestamp(round(time / time_base), any_frame=True) + 1
        latest = None
        with suppress(av.FFmpegError):
            for ticks in [one.timestamp for one in entries[max(0, count - _EARLIER_CUES) : count]]:
                self._container.seek(ticks, stream=self._stream)
                yield from (p for p in self._read_until(ticks * time_base + 1) if p.pts == ticks)
                latest = ticks
        self._seek(time)
        yield from (p for p in self.read() if latest is None or (p.pts or 0) > latest)


def _get_time(packet: Packet) -> Fraction:
    return ((packet.dts or 0) if packet.pts is None else packet.pts) * packet.time_base
