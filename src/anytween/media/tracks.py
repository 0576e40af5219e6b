"""Read what a file holds besides its video: audio and subtitle tracks, chapters and tags.

`probe_contents` lists them, with every time counted from the file's first video frame. In a file
of joined MPEG recordings, the matching streams of all recordings make one `Track`, whose packets
are shifted across each discontinuity just as the video is. Tags that give a location are dropped.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import groupby, islice
from pathlib import Path
from typing import cast

import av
from av.container import InputContainer, OutputContainer
from av.stream import AttachmentStream, Disposition, Stream

from anytween.errors import InputError
from anytween.media import demux
from anytween.media.demux import Packet, Packets
from anytween.media.discontinuities import TICK_SECONDS, SegmentTracker
from anytween.media.spans import open_span
from anytween.media.timecode import Timecode, read_reel_name

TimedChapter = tuple[Fraction, Fraction, dict[str, str]]  # start, end, tags

MAX_DRIFT_SECONDS = 0.02  # by which audio timestamps may differ from the count of samples
_CLOCK_RESET_SECONDS = 1  # audio timestamps that fall back further belong to a new clock
# Tags about the old encoding, which would be false of the new one.
_STALE_TAG = re.compile(
    "encoder|major_brand|minor_version|compatible_brands|vendor_id|handler_name|timecode"
    "|duration|bps|number_of_|_statistics_|alpha_mode",
    re.IGNORECASE,
)
# Tags that say where a recording was made. FFmpeg reads 3GPP's loci and ©xyz as "location".
_LOCATION_TAG = re.compile(
    r"(?<![a-z])(location|loci|xyz)(?![a-z])|(?<![a-z-])(geo|lat|lon|lng)(?![a-z])"
    "|gps|iso.?6709|latitude|longitude|altitude|coordinates|geo.?(tag|loc|pos|data)"
    "|location.?(name|created|shown|info)|(sub|recording)location",
    re.IGNORECASE,
)
_EMBEDDED_LOCATION = re.compile(
    r"gps.?(latitude|longitude|coordinates|position)|[+-]\d{2,6}\.\d+[+-]\d{3,7}\.\d+",  # ISO 6709
    re.IGNORECASE,
)


@dataclass(frozen=True)
class TrackWindow:
    """The times between which a piece of a track may play. None stands for an end of the file."""

    start: Fraction | None = None
    end: Fraction | None = None


@dataclass(frozen=True)
class Track:
    """One audio or subtitle stream of a file, or one from each of its joined recordings."""

    path: Path
    streams: Sequence[tuple[range | None, int]]  # each one's recording and index
    origin: Fraction  # the time of the file's first video frame, in seconds
    joins: demux.JoinedRecordings | None
    codec: str | None  # None if FFmpeg does not know it
    extradata: bytes | None
    tags: Mapping[str, str]
    disposition: Disposition
    formats: frozenset[tuple[int, str]] = frozenset()  # of audio: sample rates and layouts
    has_gaps: bool = False  # or overlaps, which players of a copy might not keep to

    @property
    def is_uniform(self) -> bool:
        """Whether it has one clock and one format, so that its packets can be copied."""
        joins = self.joins
        joined = joins and (len(joins.recordings) > 1 or len(joins.splices.segments) > 1)
        return not joined and not self.has_gaps and len(self.formats) == 1

    def read_packets(self, start: Fraction = Fraction(0), end: Fraction | None = None) -> Packets:
        """Yield its packets as `read_pieces` does, in one run that never goes backwards."""
        latest = None
        for window, piece in self.read_pieces(start, end):
            for packet in piece:
                pts = packet.pts or 0
                if window.end is not None and pts * packet.time_base >= window.end:
                    continue
                if self.joins:  # a cue may come before its segment's first picture
                    latest = pts if latest is None else max(pts, latest)
                    packet.pts = packet.dts = latest
                yield packet

    def read_pieces(
        self, start: Fraction = Fraction(0), end: Fraction | None = None
    ) -> Iterator[tuple[TrackWindow, Iterator[Packet]]]:
        """Yield each run of packets between discontinuities, with the window that it plays in.

        Times count from the file's first frame. Packets that lie well before `start` or after
        `end` are not read.
        """
        span = self.origin + start if start else None, None if end is None else self.origin + end
        for recording, index in self.streams:
            with open_span(self.path, recording, index, *span) as packets:
                windowed = self._close_splices(packets, recording)
                for window, piece in groupby(windowed, lambda pair: pair[0]):
                    yield window, self._rebase_timestamps(packet for _, packet in piece)

    def _close_splices(
        self, source: Iterator[Packet], recording: range | None
    ) -> Iterator[tuple[TrackWindow, Packet]]:
        """Shift each packet as far as the video beside it was shifted, and add its window."""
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
        tracker, window = SegmentTracker(self.joins.splices, recording), None
        for position, packet in demux.locate_packets(source, recording):
            if packet.pts is not None:
                segment, packet.pts = tracker.place(position, packet.pts, packet.duration or 0)
                window = windows[segment]
            if window:
                yield window, packet

    def _rebase_timestamps(self, source: Iterator[Packet]) -> Packets:
        """Count timestamps from `origin`, fill in missing ones, and keep those of audio rising."""
        shift, last, expected = None, None, 0
        for packet in source:
            if shift is None:
                time_base, is_audio = packet.time_base, packet.stream.type == "audio"
                shift, max_fall = -round(self.origin / time_base), _CLOCK_RESET_SECONDS // time_base
            pts = expected if packet.pts is None else packet.pts + shift
            if last is not None and is_audio:
                if last - pts > max_fall:
                    shift, pts = shift + expected - pts, expected
                # TrueHD's frames are shorter than Matroska's ticks, so some share one.
                pts = max(pts, last if self.codec == "truehd" else last + 1)
            packet.pts = packet.dts = pts
            if packet.pos is not None or self.is_uniform:  # see `decode_audio`
                last = pts
            expected = pts + (packet.duration or 0)
            yield packet

    def add_copy_stream(self, output: OutputContainer) -> Stream:
        """Add a stream to `output` that takes this track's packets as they are."""
        recording, index = self.streams[0]
        with demux.open_container(self.path, recording) as container:
            return self.copy_tags(output.add_stream_from_template(container.streams[index]))

    def copy_tags(self, stream: Stream) -> Stream:
        """Give `stream` this track's language, title and disposition."""
        stream.metadata.update(self.tags)
        stream.disposition = self.disposition
        return stream


@dataclass(frozen=True)
class FileContents:
    """A file's tracks, chapters and tags. Images, stacks and silence have none."""

    audio: Sequence[Track] = ()
    subtitles: Sequence[Track] = ()
    attachments: Sequence[tuple[str, str, bytes]] = ()  # name, media type, data
    chapters: Sequence[TimedChapter] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    video_tags: Mapping[str, str] = field(default_factory=dict)
    timecode: Timecode | None = None  # of the first frame
    reel_name: str | None = None
    unsupported: Sequence[str] = ()  # the kinds of stream that no output carries
    has_location: bool = False  # whether tags that give one were left out
    discontinuities: Sequence[Fraction] = ()  # the times at which they were closed


def probe_contents(
    path: Path, start: Fraction = Fraction(0), end: Fraction | None = None
) -> FileContents:
    """List what a file holds besides its video. Raise InputError if it no longer exists.

    The formats and gaps of MPEG audio are those from about `start` to `end`.
    """
    if path.is_dir():
        return FileContents()
    if not path.exists():
        raise InputError(f"{path} was not found")
    try:
        container = demux.open_container(path)
    except InputError:  # an image or a stack
        return FileContents()
    with container:
        chapters, joins = container.chapters(), demux.scan_recordings(path)
        needs_origin = container.streams.audio or container.streams.subtitles or chapters or joins
        origin = demux.find_video_start(path) if needs_origin else Fraction(0)
        video = demux.find_video_stream(container, path)
        tracks = _list_tracks(path, origin, joins)
        all_tags = [container.metadata, *(stream.metadata for stream in container.streams)]
        all_tags += [chapter["metadata"] for chapter in chapters]
        after_jumps = joins.splices.discontinuities if joins else []
        return FileContents(
            audio=[_scan_audio(one, start, end) if joins else one for one in tracks["audio"]],
            subtitles=tracks["subtitle"],
            attachments=list(_read_attachments(container)),
            chapters=list(_read_chapters(container, origin)),
            tags=_filter_tags(container.metadata),
            video_tags=_filter_tags(video.metadata),
            timecode=Timecode.from_tags(container, video),
            reel_name=read_reel_name(container, video),
            unsupported=[
                f"{kind} ({codec})" if codec else kind
                for kind, codec in demux.list_extra_streams(container, video)
                if kind != "timecode"
            ],
            has_location=any(_drop_location(tags) != tags for tags in all_tags),
            discontinuities=[segment.start * TICK_SECONDS - origin for segment in after_jumps],
        )


def decode_audio(source: Iterator[Packet]) -> Iterator[av.AudioFrame]:
    """Decode audio packets. A damaged one leaves a gap.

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


def _read_chapters(container: InputContainer, origin: Fraction) -> Iterator[TimedChapter]:
    """Yield each chapter, timed in seconds from `origin`."""
    for chapter in container.chapters():
        if time_base := chapter["time_base"]:
            start, end = chapter["start"] * time_base, chapter["end"] * time_base
            yield start - origin, end - origin, _drop_location(chapter["metadata"])


def _read_attachments(container: InputContainer) -> Iterator[tuple[str, str, bytes]]:
    """Yield the name, media type and data of each attached file and each cover picture."""
    for stream in container.streams:
        if isinstance(stream, AttachmentStream):
            kind = stream.mimetype or "application/octet-stream"
            yield stream.name or "attachment", kind, stream.data
    covers = [s for s in container.streams.video if demux.is_cover_art(s)]
    for packet in islice(demux.read_packets(container, *covers), len(covers)):
        data = bytes(packet)
        suffix, kind = ("png", "image/png") if data[1:4] == b"PNG" else ("jpg", "image/jpeg")
        yield packet.stream.metadata.get("filename", f"cover.{suffix}"), kind, data


def _list_tracks(
    path: Path, origin: Fraction, joins: demux.JoinedRecordings | None
) -> dict[str, list[Track]]:
    """List the "audio" and "subtitle" tracks. The nth streams of all recordings make the nth."""
    tracks: dict[str, dict[tuple[str | None, int], Track]] = {"audio": {}, "subtitle": {}}

    def describe_stream(stream: Stream, recording: range | None) -> Track:
        """Make a track of one stream, from its header alone."""
        decoder, codec = stream.codec_context, demux.get_codec_name(stream)
        extradata = decoder.extradata if decoder else None
        streams, tags = [(recording, stream.index)], _filter_tags(stream.metadata)
        track = Track(path, streams, origin, joins, codec, extradata, tags, stream.disposition)
        if isinstance(decoder, av.AudioCodecContext) and decoder.channels:
            return replace(track, formats=frozenset([(decoder.sample_rate, decoder.layout.name)]))
        return track

    recordings: Sequence[range | None] = joins.recordings if joins else [None]
    for recording in recordings:
        with demux.open_container(path, recording) as container:
            streams = [stream for stream in container.streams if stream.type in tracks]
            if container.format.name == "mpeg" and len(recordings) > 1:
                streams.sort(key=lambda stream: stream.id)  # they are listed as they turn up
            seen: Counter[tuple[str, str | None]] = Counter()
            for stream in streams:
                track = describe_stream(stream, recording)
                family = None if track.formats else track.codec  # only audio can change its codec
                seen[stream.type, family] += 1
                key = family, seen[stream.type, family]
                if earlier := tracks[stream.type].get(key):
                    track = replace(earlier, streams=[*earlier.streams, *track.streams])
                tracks[stream.type][key] = track
    return {kind: list(found.values()) for kind, found in tracks.items()}


def _scan_audio(track: Track, start: Fraction, end: Fraction | None) -> Track:
    """Decode MPEG audio to find its formats and gaps, since any frame can change the header's."""
    if not track.formats:
        return track
    frames = (frame for _, piece in track.read_pieces(start, end) for frame in decode_audio(piece))
    formats, has_gaps, expected = set(), False, None
    for audio_format, run in groupby(frames, lambda frame: (frame.rate, frame.layout.name)):
        for number, frame in enumerate(run):
            if number == 2:  # one or two frames in another format are damage
                formats.add(audio_format)
            time = frame.time or 0
            expected = time if expected is None else expected
            has_gaps |= abs(time - expected) > MAX_DRIFT_SECONDS
            expected += frame.samples / frame.rate
    return replace(track, formats=frozenset(formats) or track.formats, has_gaps=has_gaps)


def _filter_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Return the tags to carry over: all but locations and those about the old encoding."""
    return {key: value for key, value in _drop_location(tags).items() if not _STALE_TAG.match(key)}


def _drop_location(tags: Mapping[str, str]) -> dict[str, str]:
    """Leave out the tags that give a location, such as XMP with GPS fields inside it."""
    return {
        key: value
        for key, value in tags.items()
        if not _LOCATION_TAG.search(key) and not _EMBEDDED_LOCATION.search(value)
    }
