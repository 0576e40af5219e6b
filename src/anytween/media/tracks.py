"""The SMPTE timecode of a file's first frame."""

import re
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import groupby, islice
from pathlib import Path
from typing import Any, Self, cast

import av
from av.container import InputContainer, OutputContainer
from av.stream import AttachmentStream, Disposition, Stream

from anytween.errors import InputError
from anytween.media.demux import (
    Joins,
    extras,
    find_joins,
    first_frame_time,
    locate_packets,
    open_container,
    packets,
    video_stream,
)
from anytween.media.discontinuities import TICK_SECONDS, Follower
from anytween.timeline import Edit

# The SMPTE timecode of a file's first frame.

_LABEL = re.compile(r"(\d+:\d\d:\d\d[:;])(\d+)")  # a semicolon means drop-frame
_FASTEST = 255  # frames a second; MP4 holds no more
_DROP_RATE = Fraction(30000, 1001)


@dataclass(frozen=True)
class Timecode:
    clock: str  # up to the frame's number
    frame: int
    base: int  # frames in each of its seconds

    @classmethod
    def of(cls, container: InputContainer, video: av.VideoStream) -> Self | None:
        tags = video.metadata, container.metadata, *(s.metadata for s in container.streams)
        labels = (text for one in tags for key, text in one.items() if key.lower() == "timecode")
        found = _LABEL.fullmatch(next(labels, ""))
        base = max(1, round(video.average_rate or 1))
        return cls(found[1], int(found[2]), base) if found else None

    def __str__(self) -> str:
        return f"{self.clock}{self.frame:02}"

    def at(self, rate: Fraction) -> Self | None:
        """The same moment at another rate, which must be a whole multiple of its own."""
        base, drops = round(rate), self.clock.endswith(";")
        if base not in range(self.base, _FASTEST + 1, self.base) or (drops and rate % _DROP_RATE):
            return None
        return type(self)(self.clock, self.frame * base // self.base, base)


# What a file holds besides its pictures, on a clock that starts at its first frame.

Packets = Generator["av.Packet[Any]", None, None]
# Tags about the old encoding, which would be false of the new one.
_STALE = re.compile(
    "encoder|major_brand|minor_version|compatible_brands|vendor_id|handler_name|timecode"
    "|duration|bps|number_of_|_statistics_|alpha_mode",
    re.IGNORECASE,
)
# Tags that say where a recording was made. FFmpeg reads 3GPP's loci and ©xyz as "location".
_LOCATION = re.compile(
    r"(?<![a-z])(location|loci|xyz)(?![a-z])|(?<![a-z-])(geo|lat|lon|lng)(?![a-z])"
    "|gps|iso.?6709|latitude|longitude|altitude|coordinates|geo.?(tag|loc|pos|data)"
    "|location.?(name|created|shown|info)|(sub|recording)location",
    re.IGNORECASE,
)
_EMBEDDED_LOCATION = re.compile(
    r"gps.?(latitude|longitude|coordinates|position)|[+-]\d{2,6}\.\d+[+-]\d{3,7}\.\d+",  # ISO 6709
    re.IGNORECASE,
)
DRIFT_SECONDS = 0.02  # by which timestamps may differ from the count of samples
_SPLICE = 1  # seconds; timestamps that fall back further belong to a new clock


@dataclass(frozen=True)
class TrackWindow:
    """The time that a piece of a track has to itself. None stands for an end of the file."""

    start: Fraction | None = None
    end: Fraction | None = None


@dataclass(frozen=True)
class Track:
    """One sound or subtitle stream of a file, or one from each of its joined recordings."""

    path: Path
    streams: Sequence[tuple[range | None, int]]  # each one's recording and index
    origin: Fraction
    codec: str | None  # None if FFmpeg does not know it
    header: bytes | None
    tags: Mapping[str, str]
    disposition: Disposition
    formats: frozenset[tuple[int, str]] = frozenset()  # of sound: sample rates and layouts
    joins: Joins | None = None
    has_gaps: bool = False  # or overlaps, which players of a copy might not keep to

    @property
    def is_uniform(self) -> bool:
        """Whether it has one clock and one format, so that its packets can be copied."""
        joins = self.joins
        joined = joins and (len(joins.recordings) > 1 or len(joins.splices.segments) > 1)
        return not joined and not self.has_gaps and len(self.formats) == 1

    def packets(self) -> Packets:
        """Its packets, timed from the file's first frame, and never going backwards."""
        latest = None
        for window, piece in self.read_pieces():
            for packet in piece:
                stamp = packet.pts or 0
                if window.end is not None and stamp * packet.time_base >= window.end:
                    continue
                if self.joins:  # a cue may come before its segment's first picture
                    latest = stamp if latest is None else max(stamp, latest)
                    packet.pts = packet.dts = latest
                yield packet

    def read_pieces(self) -> Iterator[tuple[TrackWindow, Iterator["av.Packet[Any]"]]]:
        """Yield the packets between discontinuities, timed from the file's first frame."""
        for recording, index in self.streams:
            with open_container(self.path, recording) as container:
                stream = container.streams[index]
                windowed = self._close_splices(packets(container, stream), recording)
                for window, piece in groupby(windowed, lambda pair: pair[0]):
                    yield window, self._rebase((packet for _, packet in piece), stream)

    def _close_splices(
        self, source: Iterator["av.Packet[Any]"], recording: range | None
    ) -> Iterator[tuple[TrackWindow, "av.Packet[Any]"]]:
        """Shift each packet as far as the picture that it goes with."""
        if self.joins is None or recording is None:
            yield from ((TrackWindow(), packet) for packet in source)
            return
        segments = self.joins.splices.segments
        windows = {
            segment: TrackWindow(
                None if segment is segments[0] else segment.start * TICK_SECONDS - self.origin,
                None if segment is segments[-1] else segment.end * TICK_SECONDS - self.origin,
            )
            for segment in segments
        }
        follower, window = Follower(self.joins.splices, recording), None
        for position, packet in locate_packets(source, recording):
            if packet.pts is not None:
                segment, packet.pts = follower.place(position, packet.pts, packet.duration or 0)
                window = windows[segment]
            if window:
                yield window, packet

    def _rebase(self, source: Iterator["av.Packet[Any]"], stream: Stream) -> Packets:
        tick = Fraction(stream.time_base or 1)
        shift, last, expected = -round(self.origin / tick), None, 0
        for packet in source:
            stamp = expected if packet.pts is None else packet.pts + shift
            if last is not None and stream.type == "audio":
                if (last - stamp) * tick > _SPLICE:
                    shift, stamp = shift + expected - stamp, expected
                stamp = max(stamp, last + 1)
            packet.pts = packet.dts = stamp
            if packet.pos is not None or self.is_uniform:  # see `decode_sound`
                last = stamp
            expected = stamp + (packet.duration or 0)
            yield packet

    def add_copy(self, output: OutputContainer) -> Stream:
        """A stream of `output` that takes this track's packets as they are."""
        recording, index = self.streams[0]
        with open_container(self.path, recording) as container:
            return self.label(output.add_stream_from_template(container.streams[index]))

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
    has_location: bool = False  # whether tags that give one were left out
    leaps: Sequence[Fraction] = ()  # the times at which discontinuities were closed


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
        marks, joins = container.chapters(), find_joins(path)
        timed = container.streams.audio or container.streams.subtitles or marks or joins
        origin = first_frame_time(path) if timed else Fraction(0)
        video = video_stream(container, path)
        tracks = _list_tracks(path, origin, joins)
        all_tags = [container.metadata, *(stream.metadata for stream in container.streams)]
        all_tags += [mark["metadata"] for mark in marks]
        leaps = joins.splices.leaps if joins else []
        return Contents(
            tracks["audio"],
            tracks["subtitle"],
            list(_attachments(container)),
            [
                (
                    mark["start"] * tick - origin,
                    mark["end"] * tick - origin,
                    _drop_location(mark["metadata"]),
                )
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
            any(_drop_location(tags) != tags for tags in all_tags),
            [segment.start * TICK_SECONDS - origin for segment in leaps],
        )


def decode_sound(source: Iterator["av.Packet[Any]"]) -> Iterator[av.AudioFrame]:
    """Decode packets of sound. A damaged one leaves a gap.

    FFmpeg times the later frames of a PES packet by the stream's first sample rate, which is wrong
    once that changes. Those frames have no position, and are timed here by their samples.
    """
    packet_end, frame_end = None, None
    for packet in source:
        follows = packet.pos is None and packet_end is not None
        follows = follows and abs((packet.pts or 0) - (packet_end or 0)) <= 1
        packet_end = (packet.pts or 0) + (packet.duration or 0)
        try:
            frames = cast("av.Packet[av.AudioStream]", packet).decode()
        except av.FFmpegError:
            frame_end = None
            continue
        for frame in frames:
            if follows and frame_end is not None:
                frame.pts = frame_end
            frame_end = (frame.pts or 0) + round(frame.samples / (frame.rate * packet.time_base))
            yield frame


def moved(
    span: Edit, at: Fraction, start: Fraction, end: Fraction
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


def _list_tracks(path: Path, origin: Fraction, joins: Joins | None) -> dict[str, list[Track]]:
    """List the sound and subtitle tracks. The first streams of all recordings make the first."""
    tracks: dict[str, dict[tuple[str | None, int], Track]] = {"audio": {}, "subtitle": {}}
    recordings: Sequence[range | None] = joins.recordings if joins else [None]
    for recording in recordings:
        with open_container(path, recording) as container:
            streams = [stream for stream in container.streams if stream.type in tracks]
            if container.format.name == "mpeg" and len(recordings) > 1:
                streams.sort(key=lambda stream: stream.id)  # they are listed as they turn up
            seen: Counter[tuple[str, str | None]] = Counter()
            for stream in streams:
                track = _describe_track(path, recording, stream, origin, joins)
                family = None if track.formats else track.codec  # only sound can change its codec
                seen[stream.type, family] += 1
                key = family, seen[stream.type, family]
                if earlier := tracks[stream.type].get(key):
                    track = replace(earlier, streams=[*earlier.streams, *track.streams])
                tracks[stream.type][key] = track
    sounds = [_survey_sound(track) if joins else track for track in tracks["audio"].values()]
    return {"audio": sounds, "subtitle": list(tracks["subtitle"].values())}


def _describe_track(
    path: Path, recording: range | None, stream: Stream, origin: Fraction, joins: Joins | None
) -> Track:
    decoder = stream.codec_context
    formats = set()
    if isinstance(decoder, av.AudioCodecContext) and decoder.channels:
        formats.add((decoder.sample_rate, decoder.layout.name))
    codec, header = (decoder.codec.canonical_name, decoder.extradata) if decoder else (None, None)
    streams, tags = [(recording, stream.index)], _current(stream.metadata)
    return Track(
        path, streams, origin, codec, header, tags, stream.disposition, frozenset(formats), joins
    )


def _survey_sound(track: Track) -> Track:
    """Decode broadcast sound, which can change its format or skip some time at any frame."""
    if not track.formats:
        return track
    frames = (frame for _, piece in track.read_pieces() for frame in decode_sound(piece))
    formats, has_gaps, expected = set(), False, None
    for form, run in groupby(frames, lambda frame: (frame.rate, frame.layout.name)):
        for number, frame in enumerate(run):
            if number == 2:  # one or two frames in another format are damage
                formats.add(form)
            time = frame.time or 0
            expected = time if expected is None else expected
            has_gaps |= abs(time - expected) > DRIFT_SECONDS
            expected += frame.samples / frame.rate
    return replace(track, formats=frozenset(formats) or track.formats, has_gaps=has_gaps)


def _current(tags: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in _drop_location(tags).items() if not _STALE.match(key)}


def _drop_location(tags: Mapping[str, str]) -> dict[str, str]:
    """Leave out the tags that give a location, such as XMP with GPS fields inside it."""
    return {
        key: value
        for key, value in tags.items()
        if not _LOCATION.search(key) and not _EMBEDDED_LOCATION.search(value)
    }
