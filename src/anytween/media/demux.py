"""Opening a file with FFmpeg, and getting packets and pictures out of it despite damage."""

import math
import re
import zlib
from array import array
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import chain, count, islice, pairwise
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import DataStream, Discard, Disposition, Stream

from anytween.errors import InputError
from anytween.limits import DECODER_LIMIT, check_frame
from anytween.media.discontinuities import PACKET, UNSET, Splices, find_splices

# Opening a file with FFmpeg, and getting packets and pictures out of it despite damage.

# Only formats that hold their own pictures: playlists and scripts would open other files.
_FORMATS = (
    "apng,asf,av1,avi,bink,dirac,dnxhd,dv,flic,flv,gif,gxf,h261,h263,h264,hevc,ivf,m4v,matroska,"
    "jpeg_pipe,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,nut,obu,ogg,rm,smk,swf,vc1,vvc,wtv,"
    "yuv4mpegpipe,"
    "aac,ac3,aiff,flac,mp3,wav"  # sound alone, so that it is refused for the right reason
)
_PLAYLISTS = (b"#EXTM3U", b"ffconcat", b"[playlist]", b"<MPD")
_MOVIE_HEADS = (b"ftyp", b"moov", b"mdat", b"\x1aE\xdf\xa3", b"AVI ", b"GIF8", b"\x89PNG")
_DECODE_ORDER = ("avi", "asf")  # these store no presentation times
_JOINABLE = ("mpegts", "mpeg")  # recordings in these formats are joined by appending their bytes
_SUBFILE = "subfile:"  # FFmpeg's protocol for a byte range of a file


@dataclass(frozen=True)
class Joins:
    """How an MPEG transport or program stream is put together."""

    recordings: Sequence[range]  # byte ranges, each with streams of its own
    videos: Sequence[tuple[range, int]]  # byte ranges that share a video stream, and its ID
    splices: Splices


def open_container(path: Path, recording: range | None = None) -> InputContainer:
    """Open a local file whatever its name, or say why it cannot be.

    Of joined MPEG recordings, one is opened: the first, unless `recording` gives its bytes.
    """
    container = _open_bytes(path, recording)
    if recording is None and container.format.name in _JOINABLE:
        joins = find_joins(path)
        if joins and len(joins.recordings[0]) < path.stat().st_size:
            container.close()
            return _open_bytes(path, joins.recordings[0])
    return container


def get_path(container: InputContainer) -> Path:
    """Return the file that a container reads."""
    return Path(container.name.removeprefix(_SUBFILE))


def _open_bytes(path: Path, part: range | None = None) -> InputContainer:
    url = str(path.resolve())
    options = {"protocol_whitelist": "file", "format_whitelist": _FORMATS}
    if part is not None and len(part) < path.stat().st_size:
        url = _SUBFILE + url
        options |= {
            "protocol_whitelist": "file,subfile",
            "start": str(part.start),
            "end": str(part.stop),
        }
    try:
        return av.open(
            url,
            format=_forced_format(path),
            metadata_errors="replace",
            options=DECODER_LIMIT,  # finding the streams decodes a little
            container_options=options,
        )
    except av.FFmpegError as error:
        with path.open("rb") as file:
            head = file.read(512)
        if any(mark in head for mark in _PLAYLISTS):
            raise InputError(f"{path} is a playlist; give one of the files it lists") from error
        if any(mark in head[:12] for mark in _MOVIE_HEADS):
            raise InputError(f"{path} is truncated or damaged: its index is unreadable") from error
        raise InputError(f"{path} is not a video, an image or a stack of images") from error


def _forced_format(path: Path) -> str | None:
    """FFmpeg's probe takes an animated PNG for a still if an ICC profile fills its first bytes."""
    with suppress(OSError), path.open("rb") as file:
        return "apng" if file.read(4) == b"\x89PNG" else None
    return None


def video_stream(container: InputContainer, path: Path) -> av.VideoStream:
    """The main picture, which is never cover art."""
    moving = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not moving:
        raise InputError(f"{path} has no video")
    best = container.streams.best("video")
    stream = next((s for s in moving if s is best), moving[0])
    if stream.codec_context is None:
        raise InputError(f"{path} uses a video codec that cannot be decoded")
    check_frame((stream.codec_context.width, stream.codec_context.height), path)
    return stream


def extras(container: InputContainer, picture: Stream) -> Iterator[tuple[str, str | None]]:
    """The kind and codec of each stream that is data, a timecode or a second video."""
    if container.metadata.get("major_brand") in ("avif", "avis"):
        return  # the other streams are the picture's own alpha and poster frame
    chapters = "mov" in container.format.name and bool(container.chapters())
    for stream in container.streams:
        if stream.type == "video":
            if stream is not picture and not stream.disposition & Disposition.attached_pic:
                yield "video", stream.codec.canonical_name if stream.codec_context else None
        elif isinstance(stream, DataStream):
            if "timecode" in stream.metadata:
                yield "timecode", None
            elif chapters and stream.name == "bin_data":
                chapters = False  # MP4 keeps their titles in one such stream
            else:
                yield "data", stream.name


def packets(container: InputContainer, *streams: Stream) -> Iterator["av.Packet[Any]"]:
    """Some streams' packets, as far as the file can be read."""
    for other in container.streams:
        if other not in streams:
            other.discard = Discard.all
    try:
        yield from (packet for packet in container.demux(*streams) if packet.size)
    except (av.InvalidDataError, av.EOFError, IndexError):  # the last: a stream appeared in noise
        return
    except av.FFmpegError as error:
        raise InputError(f"cannot read {get_path(container)}: {error.strerror}") from error


def locate_packets(
    source: Iterable["av.Packet[Any]"], part: range
) -> Iterator[tuple[int, "av.Packet[Any]"]]:
    """Pair the packets read from a byte range with their positions in the whole file."""
    positions: dict[int, int] = {}  # of frames that share a PES packet, only the first has one
    for packet in source:
        if packet.pos is not None:
            positions[packet.stream_index] = packet.pos
        yield part.start + positions.get(packet.stream_index, 0), packet


def find_joins(path: Path) -> Joins | None:
    """Scan a file's recordings and discontinuities, or return None if it can have none."""
    status = path.stat()
    return _scan_joins(path.resolve(), (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=4)
def _scan_joins(path: Path, _version: tuple[int, ...]) -> Joins | None:
    with _open_bytes(path) as container:
        demuxer = container.format.name
    if demuxer not in _JOINABLE:
        return None
    recordings, videos = _find_videos(path, find_recordings(path, demuxer))
    rows, new_streams = {"video": array("q"), "audio": array("q")}, []
    for part, stream_id in videos:
        new_streams.append(len(rows["video"]) * rows["video"].itemsize // PACKET.itemsize)
        with _open_bytes(path, part) as container:
            streams = _get_video(container, path, stream_id), *container.streams.audio
            for position, packet in locate_packets(packets(container, *streams), part):
                pts, dts = (UNSET if time is None else time for time in (packet.pts, packet.dts))
                row = position, pts, dts, packet.duration or 0, packet.is_keyframe
                rows[packet.stream.type].extend(row)
    picture_table, sound_table = (np.frombuffer(row, PACKET) for row in rows.values())
    if (picture_table["dts"] == UNSET).all():
        return None
    splices = find_splices(picture_table, sound_table, recordings, new_streams)
    return Joins(recordings, videos, splices)


def _find_videos(path: Path, parts: Sequence[range]) -> tuple[list[range], list[tuple[range, int]]]:
    """Return the recordings that have a picture, and the runs of them that share its stream."""
    recordings: list[range] = []
    videos: list[tuple[range, int]] = []
    stream_id, codec = None, None
    for part in parts:
        try:
            container = _open_bytes(path, part)
        except InputError:  # a scrap between two changes of tables
            continue
        with container:
            if not any(stream.codec_context for stream in container.streams.video):
                continue
            stream = _get_video(container, path, stream_id)
            continues = (stream.id, stream.codec.id) == (stream_id, codec)
            stream_id, codec = stream.id, stream.codec.id
        recordings.append(part)
        start = videos.pop()[0].start if continues else part.start
        videos.append((range(start, part.stop), stream_id))
    return recordings, videos


def _get_video(container: InputContainer, path: Path, stream_id: int | None) -> av.VideoStream:
    """Return the video stream with this ID, or else the main one."""
    same = (s for s in container.streams.video if s.id == stream_id and s.codec_context)
    return next(same, None) or video_stream(container, path)


def read_video_streams(path: Path) -> Iterator[tuple[av.VideoStream, Iterator["av.Packet[Any]"]]]:
    """Yield the picture's stream and its packets, with any discontinuities closed.

    Joined recordings may have several such streams, one after another.
    """
    joins = find_joins(path)
    if joins is None:
        with open_container(path) as container:
            stream = video_stream(container, path)
            yield stream, packets(container, stream)
        return
    numbers = count()

    def shift(packet: "av.Packet[Any]") -> "av.Packet[Any]":
        number = next(numbers)
        ticks = joins.splices.get_picture_shift(number)
        pts = joins.splices.repaired_pts.get(number, packet.pts)
        packet.pts = None if pts is None else pts + ticks
        packet.dts = None if packet.dts is None else packet.dts + ticks
        return packet

    for part, stream_id in joins.videos:
        with open_container(path, part) as container:
            stream = _get_video(container, path, stream_id)
            yield stream, map(shift, packets(container, stream))


def read_video_packets(path: Path) -> Iterator["av.Packet[Any]"]:
    """Yield all of the picture's packets, with any discontinuities closed."""
    for _, stream_packets in read_video_streams(path):
        yield from stream_packets


def pictures(path: Path) -> Generator[av.VideoFrame | None, None, None]:
    """Decoded pictures in the order shown, with None wherever the decoder failed."""
    for given, picture in enumerate(_decoded(path, threads=0)):
        if picture is None:
            # With threads, a failure is reported late and takes good pictures with it.
            yield from islice(_decoded(path, threads=1), given, None)
            return
        yield picture


def _decoded(path: Path, threads: int) -> Iterator[av.VideoFrame | None]:
    for stream, stream_packets in read_video_streams(path):
        decoder = stream.codec_context
        tags = {key.lower(): value for key, value in stream.metadata.items()}
        if tags.get("alpha_mode") == "1" and decoder.name in ("vp8", "vp9"):
            # FFmpeg's own decoders drop the alpha plane.
            name = "libvpx" if decoder.name == "vp8" else "libvpx-vp9"
            try:
                decoder = av.Codec(name, "r").create("video")
            except ValueError as error:
                raise InputError(f"this FFmpeg has no {name} to read {path}'s alpha") from error
            for field in ("colorspace", "color_range", "color_primaries", "color_trc"):
                setattr(decoder, field, getattr(stream.codec_context, field))
        decoder.options = dict(DECODER_LIMIT)
        decoder.thread_type, decoder.thread_count = "AUTO", threads
        owed, latest_in, latest_out = 0, -math.inf, -math.inf
        for packet in chain(stream_packets, [None]):
            if packet is not None and not packet.is_discard:
                owed += 1
                latest_in = max(latest_in, math.inf if packet.pts is None else packet.pts)
            try:
                for picture in decoder.decode(packet):
                    owed -= 1
                    latest_out = max(latest_out, picture.pts or 0)
                    yield picture
            except av.FFmpegError:
                yield None
        if owed > 0 and latest_out < latest_in:  # PyAV hides a failure among the last pictures
            yield None


def has_presentation_times(container: InputContainer) -> bool:
    """Whether a picture's timestamp says when it is shown."""
    return container.format.name not in _DECODE_ORDER


def first_frame_time(path: Path) -> Fraction:
    """When a file's first picture is shown, on the clock that its tracks share."""
    with open_container(path) as container:
        stream = video_stream(container, path)
        if has_presentation_times(container):
            first = next(filter(None, pictures(path)), None)
            stamp = first.pts if first else None
        else:
            stamp = next((packet.dts for packet in packets(container, stream)), None)
        return (stamp or 0) * Fraction(stream.time_base or 0)


def find_picture_end(path: Path) -> Fraction:
    """Return when a file's last picture ends, on the clock that its tracks share."""
    end = Fraction(0)
    for packet in read_video_packets(path):
        stamp = (packet.dts or 0) if packet.pts is None else packet.pts
        if not packet.is_discard:
            end = max(end, (stamp + (packet.duration or 0)) * packet.time_base)
    return end


# Finding the bytes at which MPEG recordings were joined.
#
# FFmpeg lists a file's streams once, near its start. A later recording may use other PIDs or
# codecs, so it has to be opened as a file of its own.

_CHUNK_BYTES = 1 << 20
_TS_PACKET_BYTES = 188
# A transport packet in which a payload starts, with or without an adaptation field.
_PAYLOAD_START = re.compile(rb"\x47[\x40-\x5f].[\x10-\x1f\x30-\x3f]", re.DOTALL)
_PAT, _PMT = 0, 2  # table IDs
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
# An MPEG-2 or MPEG-1 pack header, followed by a system header.
_SYSTEM_PACK = re.compile(
    rb"\x00\x00\x01\xba(?:[\x40-\x7f].{9}\xff{0,7}|[\x20-\x2f].{7})\x00\x00\x01\xbb", re.DOTALL
)
_SCR_LEAP_TICKS = 90_000


def find_recordings(path: Path, demuxer: str) -> list[range]:
    """Split an "mpegts" or "mpeg" file into byte ranges whose streams stay the same."""
    starts = _find_table_changes(path) if demuxer == "mpegts" else _find_clock_resets(path)
    edges = sorted({0, *starts, path.stat().st_size})
    return [range(start, stop) for start, stop in pairwise(edges)]


def _find_table_changes(path: Path) -> Iterator[int]:
    """Yield the position of the PAT that announces each change of programs or streams."""
    tables: dict[tuple[int, bytes], bytes] = {}
    latest_pat = 0
    for position, _, packet in _search(path, _PAYLOAD_START):
        section = _read_table(packet)
        if section is None:
            continue
        table_id, program_number, body = section[0], section[3:5], section[8:-4]
        if table_id == _PAT:
            latest_pat, program_number = position, b""
        if tables.setdefault((table_id, program_number), body) != body:
            yield latest_pat
            pat = body if table_id == _PAT else tables.get((_PAT, b""), b"")
            tables = {(_PAT, b""): pat, (table_id, program_number): body}


def _read_table(packet: bytes) -> bytes | None:
    """Return the PAT or PMT in a transport packet, if it holds a whole and undamaged one."""
    has_adaptation_field = packet[3] & 0x20
    payload = packet[5 + int.from_bytes(packet[4:5]) :] if has_adaptation_field else packet[4:]
    section = payload[1 + int.from_bytes(payload[:1]) :]  # after the pointer field
    section = section[: 3 + (int.from_bytes(section[1:3]) & 0xFFF)]
    if len(section) < 12 or section[0] not in (_PAT, _PMT):
        return None
    # MPEG's CRC is zlib's with the bits of each byte in the opposite order.
    return section if zlib.crc32(section.translate(_REVERSED_BITS)) == 0xFFFFFFFF else None


def _find_clock_resets(path: Path) -> Iterator[int]:
    """Yield the position of each pack whose SCR starts again, or leaps as the streams change."""
    last_scr, last_header = -1, b""
    for position, length, data in _search(path, _SYSTEM_PACK):
        scr = _read_scr(data)
        header = data[length:][: 2 + int.from_bytes(data[length : length + 2])]
        changed = header != last_header and scr - last_scr > _SCR_LEAP_TICKS
        if last_header and (scr <= last_scr or changed):
            yield position
        last_scr, last_header = scr, header


def _read_scr(pack: bytes) -> int:
    """Return a pack header's system clock reference, in ticks of 90 kHz."""
    is_mpeg2 = pack[4] & 0x40
    bits = int.from_bytes(pack[4:9]) >> (3 if is_mpeg2 else 1)  # three fields, with marker bits
    return (bits >> 32 & 7) << 30 | (bits >> 16 & 0x7FFF) << 15 | bits & 0x7FFF


def _search(path: Path, pattern: re.Pattern[bytes]) -> Iterator[tuple[int, int, bytes]]:
    """Yield each match's position and length, and a transport packet's worth of bytes from it."""
    with path.open("rb") as file:
        for offset in range(0, path.stat().st_size, _CHUNK_BYTES):
            file.seek(offset)
            chunk = file.read(_CHUNK_BYTES + _TS_PACKET_BYTES)
            for match in pattern.finditer(chunk):
                start = match.start()
                if start < _CHUNK_BYTES:
                    yield offset + start, len(match[0]), chunk[start : start + _TS_PACKET_BYTES]
