"""Opening a file with FFmpeg, and getting packets and pictures out of it despite damage."""

import math
from collections.abc import Generator, Iterator
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import DataStream, Discard, Disposition, Stream

from anytween.errors import InputError
from anytween.limits import DECODER_LIMIT, check_frame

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


def open_container(path: Path) -> InputContainer:
    """Open a local file whatever its name, or say why it cannot be."""
    options = {"protocol_whitelist": "file", "format_whitelist": _FORMATS}
    try:
        return av.open(
            str(path.resolve()),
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
        raise InputError(f"cannot read {container.name}: {error.strerror}") from error


def pictures(path: Path) -> Generator[av.VideoFrame | None, None, None]:
    """Decoded pictures in the order shown, with None wherever the decoder failed."""
    for given, picture in enumerate(_decoded(path, threads=0)):
        if picture is None:
            # With threads, a failure is reported late and takes good pictures with it.
            yield from islice(_decoded(path, threads=1), given, None)
            return
        yield picture


def _decoded(path: Path, threads: int) -> Iterator[av.VideoFrame | None]:
    with open_container(path) as container:
        stream = video_stream(container, path)
        decoder = stream.codec_context
        tags = {key.lower(): value for key, value in stream.metadata.items()}
        if tags.get("alpha_mode") == "1" and decoder.name in ("vp8", "vp9"):
            # FFmpeg's own decoders drop the alpha plane.
            name = "libvpx" if decoder.name == "vp8" else "libvpx-vp9"
            decoder = av.Codec(name, "r").create("video")
            for field in ("colorspace", "color_range", "color_primaries", "color_trc"):
                setattr(decoder, field, getattr(stream.codec_context, field))
        decoder.options = dict(DECODER_LIMIT)
        decoder.thread_type, decoder.thread_count = "AUTO", threads
        owed, latest_in, latest_out = 0, -math.inf, -math.inf
        for packet in chain(packets(container, stream), [None]):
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
