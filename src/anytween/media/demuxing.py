"""Opening a file with FFmpeg, and getting packets and pictures out of it despite damage."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Discard, Disposition, Stream

from anytween.errors import InputError

# Only formats that hold their own pictures: playlists and scripts would open other files.
_FORMATS = (
    "apng,asf,av1,avi,bink,dirac,dnxhd,dv,flic,flv,gif,gxf,h261,h263,h264,hevc,ivf,m4v,matroska,"
    "mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,nut,obu,ogg,rm,smk,swf,vc1,vvc,wtv,yuv4mpegpipe,"
    "aac,ac3,aiff,flac,mp3,wav"  # sound alone, so that it is refused for the right reason
)
_PLAYLISTS = (b"#EXTM3U", b"ffconcat", b"[playlist]", b"<MPD")
_MOVIE_HEADS = (b"ftyp", b"moov", b"mdat", b"\x1aE\xdf\xa3", b"AVI ", b"GIF8", b"\x89PNG")
_DECODE_ORDER = ("avi", "asf")  # these store no presentation times


def open_container(path: Path) -> InputContainer:
    """Open a local file whatever its name, or say why it cannot be."""
    options = {"protocol_whitelist": "file", "format_whitelist": _FORMATS}
    try:
        return av.open(str(path.resolve()), metadata_errors="replace", container_options=options)
    except av.FFmpegError as error:
        with path.open("rb") as file:
            head = file.read(512)
        if any(mark in head for mark in _PLAYLISTS):
            raise InputError(f"{path} is a playlist; give one of the files it lists") from error
        if any(mark in head[:12] for mark in _MOVIE_HEADS):
            raise InputError(f"{path} is truncated or damaged: its index is unreadable") from error
        raise InputError(f"{path} is not a video, an image or a stack of images") from error


def video_stream(container: InputContainer) -> av.VideoStream | None:
    """The main picture, which is never cover art."""
    moving = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    best = container.streams.best("video")
    return next((s for s in moving if s is best), moving[0] if moving else None)


def packets(container: InputContainer, stream: Stream) -> Iterator["av.Packet[Any]"]:
    """One stream's packets, as far as the file can be read."""
    for other in container.streams:
        if other is not stream:
            other.discard = Discard.all
    try:
        yield from (packet for packet in container.demux(stream) if packet.size)
    except (av.InvalidDataError, av.EOFError, IndexError):  # the last: a stream appeared in noise
        return
    except av.FFmpegError as error:
        raise InputError(f"cannot read {container.name}: {error.strerror}") from error


def pictures(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame | None]:
    """Decoded pictures in the order shown, with None wherever the decoder failed."""
    decoder = stream.codec_context
    tags = {key.lower(): value for key, value in stream.metadata.items()}
    if tags.get("alpha_mode") == "1" and decoder.name in ("vp8", "vp9"):
        # FFmpeg's own decoders drop the alpha plane.
        name = "libvpx" if decoder.name == "vp8" else "libvpx-vp9"
        with_alpha = av.Codec(name, "r").create("video")
        for field in ("colorspace", "color_range", "color_primaries", "color_trc"):
            setattr(with_alpha, field, getattr(decoder, field))
        decoder = with_alpha
    decoder.thread_type = "AUTO"
    for packet in packets(container, stream):
        try:
            yield from decoder.decode(packet)
        except av.FFmpegError:
            yield None
    try:
        yield from decoder.decode(None)
    except av.FFmpegError:
        yield None


def has_presentation_times(container: InputContainer) -> bool:
    """Whether a picture's timestamp says when it is shown."""
    return container.format.name not in _DECODE_ORDER


def first_frame_time(path: Path) -> Fraction:
    """When a file's first picture is shown, on the clock that its tracks share."""
    with open_container(path) as container:
        stream = video_stream(container)
        if stream is None or stream.time_base is None:
            return Fraction(0)
        if has_presentation_times(container):
            first = next(filter(None, pictures(container, stream)), None)
            stamp = first.pts if first else None
        else:
            stamp = next((packet.dts for packet in packets(container, stream)), None)
        return (stamp or 0) * Fraction(stream.time_base)
