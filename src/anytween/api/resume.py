"""Making an output in segments, so that a stopped job goes on and several processes can share one.

Each segment of a video has an encoder of its own, so it starts with a keyframe and its packets can
be copied later. Only the picture is stored. The writer is always given the whole output, from its
first frame, so sound is made in one piece and a report lists every frame.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain, islice
from time import monotonic

from anytween.api.segments import OutputSegment, SegmentStore, SegmentWriter
from anytween.distributed import ProcessGroup
from anytween.jobs.stream import VideoStream
from anytween.media.conform import Encode, WriteRequest
from anytween.media.demux import Packet
from anytween.media.video_writer import VideoEncoder
from anytween.progress import Reporter
from anytween.timeline import TimedFrame

# A stop loses at most the sum of these two, in seconds of work.
UNSTORED_SECONDS = 10.0  # at the start of a first run, so that a short job stores nothing
SEGMENT_SECONDS = 15.0
MAKING_STAGE, READING_STAGE = "Making frames", "Reading finished frames"


class SegmentedRun:
    """One run at an output whose frames are evenly spaced, and can be made from any of them on.

    Give the writer `iter_frames()` as its frames and, if it writes a video, `encode` too.
    """

    def __init__(
        self, stream: VideoStream, store: SegmentStore, reporter: Reporter, is_video: bool
    ):
        self.stream, self.store, self.reporter, self.is_video = stream, store, reporter, is_video
        self._segments: Sequence[OutputSegment] = ()
        self._stage = MAKING_STAGE

    def prepare(self, group: ProcessGroup | None, request: WriteRequest) -> None:
        """Find what is stored. With a `group`, each of its processes makes a share of the rest.

        `request` says how that share is encoded, if the output is a video.
        """
        if not group or group.is_main:
            self._segments = self.store.plan()
            if done := sum((one.stop or 0) - one.first for one in self._segments if one.path):
                self.reporter.note(
                    f"Went on from a stopped run, which had finished {done:,} frames; notes on the"
                    " input cover only the others."
                )
        if not group:
            return
        encode = VideoEncoder(request).encode if self.is_video else None
        gaps = group.all_gather([one for one in self._segments if not one.path])
        for gap in _choose_share(gaps, self.stream.info.count, group):
            frames = self._report_share(gap)
            for chunk, writer in self._split(frames, gap.first, is_stored=True):
                deque(_encode_chunk(chunk, writer, encode) if encode else chunk, maxlen=0)
        group.all_gather([])
        self._segments = self.store.plan() if group.is_main else ()

    def iter_frames(self) -> Iterator[TimedFrame]:
        """Yield all the output's frames, reading those that are stored and making the rest."""
        whole = VideoStream(self.stream.info, self._join_frames, [])
        return whole.iter_with_progress(
            "", lambda _, done, total: self.reporter.progress(self._stage, done, total)
        )

    def encode(self, frames: Iterator[TimedFrame], encode: Encode) -> Iterator[Packet]:
        """Yield the packets of `iter_frames`: stored ones, or new ones, which are then stored."""
        for segment in self._segments:
            own = _take(frames, segment)
            if segment.path:
                for packet in segment.iter_packets():
                    next(own, None)
                    yield packet
                deque(own, maxlen=0)
            else:
                for chunk, writer in self._split(own, segment.first, len(self._segments) > 1):
                    yield from _encode_chunk(chunk, writer, encode)

    @contextmanager
    def keep_if_stopped(self, is_writer: bool) -> Iterator[None]:
        """Wrap the writing. Remove the segments if it succeeds, and else say where they are."""
        if not is_writer:  # one of a group's other processes, which leave that to the first
            yield
            return
        try:
            yield
        except BaseException:
            self.store.remove_unfinished()
            if self.store.has_segments():
                with suppress(OSError):  # the terminal may be gone
                    self.reporter.warn(
                        f"The finished frames are kept in {self.store.folder}, and the same job"
                        " goes on from them."
                    )
            raise
        self.store.remove()

    def _join_frames(self) -> Iterator[TimedFrame]:
        for segment in self._segments:
            self._stage = READING_STAGE if segment.path else MAKING_STAGE
            if segment.path:
                yield from segment.iter_frames(self.stream.info)
            elif self.is_video:  # `encode` stores them
                yield from self._make(segment)
            else:
                chunks = self._split(self._make(segment), segment.first, len(self._segments) > 1)
                yield from chain.from_iterable(chunk for chunk, _ in chunks)

    def _make(self, gap: OutputSegment) -> Iterator[TimedFrame]:
        start = gap.first / self.stream.info.rate
        return _take(self.stream.read_from(start) if start else self.stream.frames(), gap)

    def _report_share(self, gap: OutputSegment) -> Iterator[TimedFrame]:
        """Yield a gap's frames, and report progress through that gap alone."""
        total = (gap.stop or self.stream.info.count) - gap.first
        for done, timed in enumerate(self._make(gap), 1):
            yield timed
            self.reporter.progress(MAKING_STAGE, done, max(done, total))

    def _split(
        self, frames: Iterator[TimedFrame], first: int, is_stored: bool
    ) -> Iterator[tuple[Iterator[TimedFrame], SegmentWriter | None]]:
        """Divide frames into chunks by the time that they take, and store each as it is read.

        Each comes with its writer, and must be read to its end. Unless `is_stored`, the first chunk
        has no writer.
        """
        position = first

        def read_chunk(head: TimedFrame, writer: SegmentWriter | None) -> Iterator[TimedFrame]:
            nonlocal position
            deadline = started + (SEGMENT_SECONDS if writer else UNSTORED_SECONDS)
            for timed in chain([head], frames):
                position += 1
                if writer:
                    writer.add_frame(timed)
                yield timed
                if monotonic() >= deadline:
                    return

        started = monotonic()
        for head in frames:
            storing = self.store.create(position, not self.is_video) if is_stored else nullcontext()
            with storing as writer:
                yield read_chunk(head, writer), writer
            started, is_stored = monotonic(), True


def _take(frames: Iterator[TimedFrame], segment: OutputSegment) -> Iterator[TimedFrame]:
    """Yield as many of the next frames as a segment has."""
    return islice(frames, None if segment.stop is None else segment.stop - segment.first)


def _encode_chunk(
    chunk: Iterator[TimedFrame], writer: SegmentWriter | None, encode: Encode
) -> Iterator[Packet]:
    for packet in encode(chunk):
        if writer:
            writer.add_packet(packet)
        yield packet


def _choose_share(
    gaps: Sequence[OutputSegment], count: int, group: ProcessGroup
) -> Iterator[OutputSegment]:
    """Yield this process's part of the gaps, in an output of about `count` frames."""
    lengths = [max(1, (gap.stop or count) - gap.first) for gap in gaps]
    first, stop = (
        math.ceil(sum(lengths) * rank / group.world_size) for rank in (group.rank, group.rank + 1)
    )
    for gap, length in zip(gaps, lengths, strict=True):
        if max(first, 0) < min(stop, length):
            yield OutputSegment(
                gap.first + max(first, 0), gap.first + stop if stop < length else gap.stop
            )
        first, stop = first - length, stop - length
