"""What a file holds besides its pictures, on a clock that starts at its first frame."""

import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer, OutputContainer
from av.stream import AttachmentStream, Disposition, Stream

from anytween.errors import InputError
from anytween.media.demuxing import extras, first_frame_time, open_container, packets, video_stream
from anytween.media.tracks.timecode import Timecode
from anytween.timeline import Span

Packets = Generator["av.Packet[Any]", None, None]
# Tags about the old encoding, which would be false of the new one.
_STALE = re.compile(
    "encoder|major_brand|minor_version|compatible_brands|vendor_id|handler_name|timecode"
    "|duration|bps|number_of_|_statistics_|alpha_mode",
    re.IGNORECASE,
)
_SPLICE = 1  # seconds; timestamps that fall back further belong to a new clock


@dataclass(frozen=True)
class Track:
    """One sound or subtitle stream of a file."""

    path: Path
    index: int
    origin: Fraction
    codec: str | None  # None if FFmpeg does not know it
    header: bytes | None
    tags: Mapping[str, str]
    disposition: Disposition
    sample_rate: int = 0
    channels: int = 0

    def packets(self) -> Packets:
        """Its packets, timed from the file's first frame, and never going backwards."""
        with open_container(self.path) as container:
            stream = container.streams[self.index]
            tick = Fraction(stream.time_base or 1)
            shift, last, expected = -round(self.origin / tick), None, 0
            for packet in packets(container, stream):
                stamp = expected if packet.pts is None else packet.pts + shift
                if last is not None and stream.type == "audio":
                    if (last - stamp) * tick > _SPLICE:
                        shift, stamp = shift + expected - stamp, expected
                    stamp = max(stamp, last + 1)
                packet.pts = packet.dts = last = stamp
                expected = stamp + (packet.duration or 0)
                yield packet

    def add_copy(self, output: OutputContainer) -> Stream:
        """A stream of `output` that takes this track's packets as they are."""
        with open_container(self.path) as container:
            return self.label(output.add_stream_from_template(container.streams[self.index]))

    def label(self, stream: Stream) -> Stream:
        """Give `stream` this track's language, title and disposition."""
        stream.metadata.update(self.tags)
        stream.disposition = self.disposition
        return stream


@dataclass(frozen=True)
class Contents:
    """A file's tracks and tags. Images, stacks and silence have none."""

    sounds: Sequence[Track] = ()
    subtitles: Sequence[Track] = ()
    attachments: Sequence[tuple[str, str, bytes]] = ()  # name, media type, data
    chapters: Sequence[tuple[Fraction, Fraction, dict[str, str]]] = ()  # start, end, tags
    tags: Mapping[str, str] = field(default_factory=dict)
    video_tags: Mapping[str, str] = field(default_factory=dict)
    timecode: Timecode | None = None
    others: Sequence[str] = ()  # the kinds of stream that no output carries


def contents_of(path: Path | None) -> Contents:
    """Read a file's header."""
    if path is None or path.is_dir():
        return Contents()
    if not path.exists():
        raise InputError(f"{path} was not found")
    try:
        container = open_container(path)
    except InputError:  # an image or a stack
        return Contents()
    with closing(container):
        streams, marks = container.streams, container.chapters()
        timed = streams.audio or streams.subtitles or marks
        origin = first_frame_time(path) if timed else Fraction(0)
        video = video_stream(container, path)
        return Contents(
            [_track(path, stream, origin) for stream in streams.audio],
            [_track(path, stream, origin) for stream in streams.subtitles],
            list(_attachments(container)),
            [
                (mark["start"] * tick - origin, mark["end"] * tick - origin, mark["metadata"])
                for mark in marks
                if (tick := mark["time_base"])
            ],
            _current(container.metadata),
            _current(video.metadata),
            Timecode.of(container, video),
            [
                f"{kind} ({codec})" if codec else kind
                for kind, codec in extras(container, video)
                if kind != "timecode"
            ],
        )


def moved(
    span: Span, at: Fraction, start: Fraction, end: Fraction
) -> tuple[Fraction, Fraction] | None:
    """Where the part of a source interval inside a span lands, if the span starts at `at`."""
    first, last = max(start, span.start), end if span.end is None else min(end, span.end)
    if first > last or (first == last and (start != end or first == span.end)):
        return None
    return at + (first - span.start) * span.slow, at + (last - span.start) * span.slow


def _attachments(container: InputContainer) -> Iterator[tuple[str, str, bytes]]:
    for stream in container.streams:
        if isinstance(stream, AttachmentStream):
            kind = stream.mimetype or "application/octet-stream"
            yield stream.name or "attachment", kind, stream.data
    covers = [s for s in container.streams.video if s.disposition & Disposition.attached_pic]
    for packet in islice(packets(container, *covers), len(covers)):
        data = bytes(packet)
        suffix, kind = ("png", "image/png") if data[1:4] == b"PNG" else ("jpg", "image/jpeg")
        yield packet.stream.metadata.get("filename", f"cover.{suffix}"), kind, data


def _track(path: Path, stream: Stream, origin: Fraction) -> Track:
    decoder = stream.codec_context
    sound = (
        (decoder.sample_rate, decoder.channels)
        if isinstance(decoder, av.AudioCodecContext)
        else (0, 0)
    )
    codec, header = (decoder.codec.canonical_name, decoder.extradata) if decoder else (None, None)
    tags = _current(stream.metadata)
    return Track(path, stream.index, origin, codec, header, tags, stream.disposition, *sound)


def _current(tags: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if not _STALE.match(key)}
