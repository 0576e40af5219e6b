"""Opening a file with FFmpeg, and demuxing and decoding its video as far as damage allows.

An MPEG transport or program stream may be several recordings joined end to end. The functions that
take a path hide that: they read each recording in turn, with its timestamps shifted to follow the
one before, as `discontinuities` works out.
"""

import math
from array import array
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, TypeAlias

import av
import numpy as np
from av.container import InputContainer
from av.stream import DataStream, Discard, Disposition, Stream

from anytween.errors import InputError
from anytween.limits import DECODER_OPTIONS, check_frame_size
from anytween.media.discontinuities import (
    NO_TIMESTAMP,
    PACKET_DTYPE,
    Splices,
    find_recordings,
    find_splices,
)

Packet: TypeAlias = "av.Packet[Any]"
Packets: TypeAlias = Generator[Packet, None, None]

# Only formats that hold their own frames: playlists and scripts would open other files.
_ALLOWED_DEMUXERS = (
    "apng,asf,av1,avi,bink,dirac,dnxhd,dv,flic,flv,gif,gxf,h261,h263,h264,hevc,ivf,m4v,matroska,"
    "jpeg_pipe,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,nut,obu,ogg,rm,smk,swf,vc1,vvc,wtv,"
    "yuv4mpegpipe,"
    "aac,ac3,aiff,flac,mp3,wav"  # audio alone, so that it is refused for the right reason
)
_DEMUXERS_WITHOUT_PTS = ("avi", "asf")  # their timestamps are in decoding order
_JOINABLE_DEMUXERS = ("mpegts", "mpeg")  # whose recordings are joined by appending their bytes
_INDEXED_DEMUXERS = ("mov", "matroska", "mxf", "flv")  # which list their keyframes
_PLAYLIST_SIGNATURES = (b"#EXTM3U", b"ffconcat", b"[playlist]", b"<MPD")
_VIDEO_SIGNATURES = (b"ftyp", b"moov", b"mdat", b"\x1aE\xdf\xa3", b"AVI ", b"GIF8", b"\x89PNG")
_MAX_WAITING_PACKETS = 2000  # kept while a later keyframe is sought; more are just decoded
_SUBFILE = "subfile:"  # FFmpeg's protocol for a byte range of a file
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own drop the alpha plane


@dataclass(frozen=True)
class JoinedRecordings:
    """The recordings that an MPEG transport or program stream consists of, and their splices."""

    recordings: Sequence[range]  # byte ranges, each with streams of its own
    video_runs: Sequence[tuple[range, int]]  # byte ranges that share a video stream, and its ID
    splices: Splices


def open_container(path: Path, recording: range | None = None) -> InputContainer:
    """Open a local file whatever its name, or raise InputError with the reason that it cannot be.

    Of joined MPEG recordings, one is opened: the first, unless `recording` gives its bytes.
    """
    container = _open_byte_range(path, recording)
    if recording is None and container.format.name in _JOINABLE_DEMUXERS:
        joins = scan_recordings(path)
        if joins and len(joins.recordings[0]) < path.stat().st_size:
            container.close()
            return _open_byte_range(path, joins.recordings[0])
    return container


def _open_byte_range(path: Path, byte_range: range | None = None) -> InputContainer:
    """Open part of a file as if it were all of it, or with None the whole file."""
    url = str(path.resolve())
    options = {"protocol_whitelist": "file", "format_whitelist": _ALLOWED_DEMUXERS}
    if byte_range is not None and len(byte_range) < path.stat().st_size:
        url = _SUBFILE + url
        options["protocol_whitelist"] = "file,subfile"
        options["start"], options["end"] = str(byte_range.start), str(byte_range.stop)
    with path.open("rb") as file:
        head = file.read(512)
    try:
        return av.open(
            url,
            # The probe takes an animated PNG for a still if an ICC profile fills its first bytes.
            format="apng" if head.startswith(b"\x89PNG") else None,
            metadata_errors="replace",
            options=DECODER_OPTIONS,  # finding the streams decodes a little
            container_options=options,
        )
    except av.FFmpegError as error:
        if any(signature in head for signature in _PLAYLIST_SIGNATURES):
            raise InputError(f"{path} is a playlist; give one of the files it lists") from error
        if any(signature in head[:12] for signature in _VIDEO_SIGNATURES):
            raise InputError(f"{path} is truncated or damaged: its index is unreadable") from error
        raise InputError(f"{path} is not a video, an image or a stack of images") from error


def get_path(container: InputContainer) -> Path:
    """Return the file that a container reads."""
    return Path(container.name.removeprefix(_SUBFILE))


def has_presentation_times(container: InputContainer) -> bool:
    """Tell whether the container stores when each frame is shown, and not only decoded."""
    return container.format.name not in _DEMUXERS_WITHOUT_PTS


def find_video_stream(container: InputContainer, path: Path) -> av.VideoStream:
    """Return the main video stream, which is never cover art.

    Raises InputError if there is none, it has no decoder, or its frames are beyond the limits.
    """
    streams = [stream for stream in container.streams.video if not is_cover_art(stream)]
    if not streams:
        raise InputError(f"{path} has no video")
    best = container.streams.best("video")
    main = next((stream for stream in streams if stream is best), streams[0])
    if main.codec_context is None:
        raise InputError(f"{path} uses a video codec that cannot be decoded")
    check_frame_size((main.codec_context.width, main.codec_context.height), path)
    return main


def get_codec_name(stream: Stream) -> str | None:
    """Return the name of a stream's codec, or None if FFmpeg does not know it."""
    return stream.codec_context.codec.canonical_name if stream.codec_context else None


def is_cover_art(stream: Stream) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


def list_extra_streams(container: InputContainer, main: Stream) -> Iterator[tuple[str, str | None]]:
    """Yield the kind and codec of each stream that is data, a timecode or a video beside `main`."""
    if container.metadata.get("major_brand") in ("avif", "avis"):
        return  # the other streams are the video's own alpha and poster frame
    expects_chapter_titles = "mov" in container.format.name and bool(container.chapters())
    for stream in container.streams:
        if stream.type == "video":
            if stream is not main and not is_cover_art(stream):
                yield "video", get_codec_name(stream)
        elif isinstance(stream, DataStream):
            if "timecode" in stream.metadata:
                yield "timecode", None
            elif expects_chapter_titles and stream.name == "bin_data":
                expects_chapter_titles = False  # MP4 keeps them in one such stream
            else:
                yield "data", stream.name


def read_packets(container: InputContainer, *streams: Stream) -> Iterator[Packet]:
    """Yield the packets of some streams, and stop quietly where damage hides the rest."""
    for other in container.streams:
        if other not in streams:
            other.discard = Discard.all
    try:
        yield from (packet for packet in container.demux(*streams) if packet.size)
    except (av.InvalidDataError, av.EOFError, IndexError):  # the last: a stream appeared in noise
        return
    except av.FFmpegError as error:
        raise InputError(f"cannot read {get_path(container)}: {error.strerror}") from error


def locate_packets(demuxed: Iterable[Packet], byte_range: range) -> Iterator[tuple[int, Packet]]:
    """Pair the packets read from a byte range with their positions in the whole file."""
    positions: dict[int, int] = {}  # of frames that share a PES packet, only the first has one
    for packet in demuxed:
        if packet.pos is not None:
            positions[packet.stream_index] = packet.pos
        yield byte_range.start + positions.get(packet.stream_index, 0), packet


def get_timestamps(packet: Packet) -> list[int]:
    """Return a packet's PTS, DTS and duration as integers, for a table."""
    pts, dts = (NO_TIMESTAMP if ticks is None else ticks for ticks in (packet.pts, packet.dts))
    return [pts, dts, packet.duration or 0]


def read_video_packets(path: Path) -> Packets:
    """Yield all of the video's packets, with any discontinuities closed."""
    for _, stream_packets in _read_video_streams(path):
        yield from stream_packets


def _read_video_streams(
    path: Path, start_pts: int | None = None
) -> Iterator[tuple[av.VideoStream, Iterator[Packet]]]:
    """Yield the video stream and its packets, with any discontinuities closed.

    Joined recordings may have several such streams, one after another. With `start_pts`, a file
    that has an index is read from about there.
    """
    joins = scan_recordings(path)
    if joins is None:
        with open_container(path) as container:
            stream = find_video_stream(container, path)
            if start_pts is not None and container.format.name.startswith(_INDEXED_DEMUXERS):
                with suppress(av.FFmpegError):  # a damaged index; it is then read from the start
                    container.seek(start_pts, stream=stream)
            yield stream, read_packets(container, stream)
        return
    numbers = count()

    def shift(packet: Packet) -> Packet:
        number = next(numbers)
        ticks = joins.splices.get_video_shift(number)
        pts = joins.splices.repaired_pts.get(number, packet.pts)
        packet.pts = None if pts is None else pts + ticks
        packet.dts = None if packet.dts is None else packet.dts + ticks
        return packet

    for byte_range, stream_id in joins.video_runs:
        with open_container(path, byte_range) as container:
            stream = _find_stream_by_id(container, path, stream_id)
            yield stream, map(shift, read_packets(container, stream))


def decode_video(
    path: Path, start_pts: int | None = None
) -> Generator[av.VideoFrame | None, None, None]:
    """Yield the video's frames in presentation order, with None wherever the decoder failed.

    With `start_pts`, decoding starts at the last keyframe that is not later. An index may mislead,
    so the caller must check which frame comes first.
    """
    for done, av_frame in enumerate(_decode_with_threads(path, 0, start_pts)):
        if av_frame is None:
            # With threads, a failure is reported late and takes good frames with it.
            yield from islice(_decode_with_threads(path, 1, start_pts), done, None)
            return
        yield av_frame


def _skip_to_keyframe(packets: Iterator[Packet], pts: int) -> Iterator[Packet]:
    """Yield the packets from the last keyframe whose timestamp is `pts` or less."""
    group: list[Packet] = []
    for packet in packets:
        is_late = packet.pts is not None and packet.pts > pts
        if packet.is_keyframe and not is_late:
            group.clear()
        group.append(packet)
        if is_late or len(group) == _MAX_WAITING_PACKETS:
            return chain(group, packets)
    return iter(group)


def _decode_with_threads(
    path: Path, threads: int, start_pts: int | None = None
) -> Iterator[av.VideoFrame | None]:
    """Decode, yielding None for each failure. With 0 `threads`, FFmpeg chooses their number."""
    for stream, stream_packets in _read_video_streams(path, start_pts):
        if start_pts is not None:
            stream_packets = _skip_to_keyframe(stream_packets, start_pts)
        decoder = _choose_decoder(stream, path)
        decoder.options = dict(DECODER_OPTIONS)
        decoder.thread_type, decoder.thread_count = "AUTO", threads
        pending, max_pts_in, max_pts_out = 0, -math.inf, -math.inf
        for packet in chain(stream_packets, [None]):  # None flushes
            if packet is not None and not packet.is_discard:
                pending += 1
                max_pts_in = max(max_pts_in, math.inf if packet.pts is None else packet.pts)
            try:
                for av_frame in decoder.decode(packet):
                    pending -= 1
                    max_pts_out = max(max_pts_out, av_frame.pts or 0)
                    yield av_frame
            except av.FFmpegError:
                yield None
        if pending > 0 and max_pts_out < max_pts_in:  # PyAV hides a failure among the last frames
            yield None


def _choose_decoder(stream: av.VideoStream, path: Path) -> av.VideoCodecContext:
    """Return the stream's own decoder, or libvpx's for VP8 and VP9 with alpha."""
    tags = {key.lower(): value for key, value in stream.metadata.items()}
    name = _ALPHA_DECODERS.get(stream.codec_context.name)
    if name is None or tags.get("alpha_mode") != "1":
        return stream.codec_context
    try:
        decoder = av.Codec(name, "r").create("video")
    except ValueError as error:
        raise InputError(f"this FFmpeg has no {name} to read {path}'s alpha") from error
    for field in ("colorspace", "color_range", "color_primaries", "color_trc"):
        setattr(decoder, field, getattr(stream.codec_context, field))
    return decoder


def find_video_start(path: Path) -> Fraction:
    """Return when a file's first frame is shown, in seconds on the clock that its tracks share."""
    with open_container(path) as container:
        stream = find_video_stream(container, path)
        if has_presentation_times(container):
            first = next(filter(None, decode_video(path)), None)
            ticks = first.pts if first else None
        else:
            ticks = next((packet.dts for packet in read_packets(container, stream)), None)
        return (ticks or 0) * Fraction(stream.time_base or 0)


def scan_recordings(path: Path) -> JoinedRecordings | None:
    """Scan a file's recordings and discontinuities, or return None if it can have none."""
    status = path.stat()
    return _scan_cached(path.resolve(), (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=4)
def _scan_cached(path: Path, _version: tuple[int, ...]) -> JoinedRecordings | None:
    """Do the work of `scan_recordings`. `_version` keys the cache, in case the file changes."""
    with _open_byte_range(path) as container:
        demuxer = container.format.name
    if demuxer not in _JOINABLE_DEMUXERS:
        return None
    recordings, video_runs = _group_by_video_stream(path, find_recordings(path, demuxer))
    tables, new_streams = {"video": array("q"), "audio": array("q")}, []
    for byte_range, stream_id in video_runs:
        new_streams.append(len(tables["video"]) * tables["video"].itemsize // PACKET_DTYPE.itemsize)
        with _open_byte_range(path, byte_range) as container:
            streams = _find_stream_by_id(container, path, stream_id), *container.streams.audio
            for position, packet in locate_packets(read_packets(container, *streams), byte_range):
                row = position, *get_timestamps(packet), packet.is_keyframe
                tables[packet.stream.type].extend(row)
    video, audio = (np.frombuffer(table, PACKET_DTYPE) for table in tables.values())
    if (video["dts"] == NO_TIMESTAMP).all():
        return None
    splices = find_splices(video, audio, recordings, new_streams)
    return JoinedRecordings(recordings, video_runs, splices)


def _group_by_video_stream(
    path: Path, byte_ranges: Sequence[range]
) -> tuple[list[range], list[tuple[range, int]]]:
    """Return the byte ranges that have video, and the runs of them that share its ID and codec."""
    recordings: list[range] = []
    video_runs: list[tuple[range, int]] = []
    stream_id, codec_id = None, None
    for byte_range in byte_ranges:
        try:
            container = _open_byte_range(path, byte_range)
        except InputError:  # a scrap between two changes of tables
            continue
        with container:
            if not any(stream.codec_context for stream in container.streams.video):
                continue
            stream = _find_stream_by_id(container, path, stream_id)
            is_same = (stream.id, stream.codec.id) == (stream_id, codec_id)
            stream_id, codec_id = stream.id, stream.codec.id
        recordings.append(byte_range)
        start = video_runs.pop()[0].start if is_same else byte_range.start
        video_runs.append((range(start, byte_range.stop), stream_id))
    return recordings, video_runs


def _find_stream_by_id(
    container: InputContainer, path: Path, stream_id: int | None
) -> av.VideoStream:
    """Return the video stream with this ID, or else the main one."""
    same = (s for s in container.streams.video if s.id == stream_id and s.codec_context)
    return next(same, None) or find_video_stream(container, path)
