"""Video files, GIFs and animated PNGs, read through FFmpeg."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import chain, islice
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition

from anytween.conversion import assume_matrix, convert, crop
from anytween.errors import InputError
from anytween.frame import UNSPECIFIED, Frame, PixelFormat
from anytween.limits import DECODER_LIMIT
from anytween.media import pixels
from anytween.media.demux import extras, open_container, packets, pictures, video_stream
from anytween.media.display_metadata import (
    read_movie_display,
    read_track_header,
    refuse_dolby_vision,
)
from anytween.media.input_codec import identify_codec
from anytween.media.pixels import from_av
from anytween.media.side_data import (
    AMBIENT_VIEWING,
    CONTENT_LIGHT_LEVEL,
    MASTERING_DISPLAY,
    Orientation,
    read_side_data,
)
from anytween.media.source import Source, check_header_size
from anytween.media.timestamps import PacketIndex, index_packets
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo

# Video files, GIFs and animated PNGs, read through FFmpeg.

_HDR = (MASTERING_DISPLAY, CONTENT_LIGHT_LEVEL, AMBIENT_VIEWING)
Numbered = tuple[int, av.VideoFrame]


@dataclass(frozen=True)
class _Geometry:
    """How a decoded picture becomes the frame that players show."""

    stored_size: tuple[int, int]  # of the first picture, which the crop is for
    crop: tuple[int, int, int, int] | None
    turn: Orientation

    def apply(self, frame: Frame) -> Frame:
        """Settle the matrix by the stored size, then crop, then turn upright."""
        frame = Frame(frame.planes, assume_matrix(frame.format, frame.size))
        if self.crop and frame.size == self.stored_size:
            left, top, width, height = self.crop
            fits_across = 0 <= left < left + width <= frame.size[0]
            if fits_across and 0 <= top < top + height <= frame.size[1]:
                frame = crop(frame, *self.crop)
        return self.turn.upright(frame)


def open_movie(path: Path) -> Source:
    """Decode the start for the format, and scan the rest for the times."""
    check_header_size(path, ("GIF", "PNG"))
    with open_container(path) as container, closing(pictures(path)) as attempts:
        stream = video_stream(container, path)
        decoded = filter(None, attempts)
        start = list(islice(decoded, 2))
        if not start:
            raise InputError(f"{path} is truncated or damaged: no frame can be decoded")
        first, turn = start[0], Orientation.of(start[0])
        if stream.disposition & Disposition.dependent and "mov" in container.format.name:
            raise InputError(f"{path} is stored in tiles, which cannot be read; save it as PNG")
        side_data = read_side_data(start[-1]) | read_side_data(first)
        stored = from_av(first)
        header = read_track_header(path, stream, stored.size)
        refuse_dolby_vision(path, header, side_data)
        geometry = _Geometry(stored.size, header.crop, turn)
        frame = geometry.apply(stored)
        alpha_stream = find_alpha_stream(stream) if header.alpha else None
        form = frame.format if alpha_stream is None else replace(frame.format, alpha=True)
        display = read_movie_display(path, stream, header, first, side_data, form)
        if header.alpha and not form.alpha:
            display = replace(display, dropped=display.dropped | {"the image's alpha"})
        # Animations and palettes come with alpha whether or not they use it.
        if form.alpha and (container.format.name in ("gif", "apng") or first.format.has_palette):
            form = replace(form, alpha=any(map(_is_transparent, chain(start, decoded))))
        aspect = Fraction(stream.sample_aspect_ratio or 1)
        facts = _facts(container, stream) | {
            "pixel_format": first.format.name,
            "rotation": turn.degrees,
            "mirrored": turn.mirrored,
            "interlaced": bool(first.interlaced_frame),
        }
        if stored.format.matrix == UNSPECIFIED:
            facts["matrix"] = None
        codec = identify_codec(stream, path)
        schedule = index_packets(container, stream, start)
    clock = schedule.clock
    video = VideoInfo(
        frame.size,
        form,
        clock.rate,
        clock.count,
        constant_rate=clock.steady,
        pixel_aspect=1 / aspect if turn.transpose else aspect,
        hdr=tuple((name, side_data[name]) for name in _HDR if name in side_data),
        jitter=clock.jitter,
        codec=codec,
        display=replace(display, stereo=turn.upright_stereo(display.stereo)),
    )
    facts |= {"duration": float(clock.time(clock.count)), "truncated": schedule.truncated}
    return Source(
        path, video, partial(_frames, path, video, schedule, geometry, alpha_stream), facts
    )


def _is_transparent(picture: av.VideoFrame) -> bool:
    frame = from_av(picture)
    return frame.format.alpha and bool(frame.planes[-1].min() < frame.format.peak)


def _frames(
    path: Path,
    video: VideoInfo,
    schedule: PacketIndex,
    geometry: _Geometry,
    alpha_stream: int | None,
    note: Note,
) -> Iterator[TimedFrame]:
    clock, count, broken, resized = schedule.clock, 0, 0, False
    frame = None
    with closing(pictures(path)) as decoded, closing(decode_alpha(path, alpha_stream)) as alphas:
        for index, picture in _progressive(_numbered(decoded, schedule), note):
            stored = from_av(picture)
            if alpha_stream is not None:
                stored = attach_alpha(stored, next(islice(alphas, index - count, None), None), path)
            previous, frame = frame, geometry.apply(stored)
            if frame.size != video.size and not resized:
                resized = True
                new, old = ("{}x{}".format(*size) for size in (frame.size, video.size))
                note(f"The size changes to {new} at frame {index}; every frame is made {old}.")
            frame = convert(frame, video.format, video.size)
            for lost in range(count, index):
                yield TimedFrame(previous or frame, *clock.slot(lost), broken=True)
            yield TimedFrame(frame, *clock.slot(index), broken=picture.is_corrupt)
            broken += index - count + picture.is_corrupt
            count = index + 1
    if broken:
        note(f"{path.name} is damaged: {broken} of its frames could not be decoded properly.")
    if schedule.truncated or (schedule.stamps is not None and count < clock.count):
        note(f"{path.name} is truncated or damaged at its end; only {count} frames could be read.")


def _numbered(decoded: Iterator[av.VideoFrame | None], schedule: PacketIndex) -> Iterator[Numbered]:
    """Pictures with their frame numbers, which skip those that were lost."""
    earliest = 0
    for picture in decoded:
        if picture is not None:
            index = schedule.place(picture, earliest)
            yield index, picture
            earliest = index + 1
        elif earliest and schedule.stamps is None:
            earliest += 1


def _progressive(numbered: Iterator[Numbered], note: Note) -> Iterator[Numbered]:
    """Deinterlace from the first interlaced picture on, keeping one picture for each."""
    for index, first in numbered:
        if first.interlaced_frame and min(first.width, first.height) >= 8:
            break
        yield index, first
    else:
        return
    note("The video is interlaced, so it is deinterlaced first.")
    waiting: deque[int] = deque()

    def fed() -> Iterator[av.VideoFrame]:
        for number, picture in chain([(index, first)], numbered):
            waiting.append(number)
            yield picture.reformat(first.width, first.height, first.format.name)

    for picture in pixels.run(fed(), [("bwdif", "mode=send_frame:deint=interlaced")]):
        yield waiting.popleft(), picture


def _facts(container: InputContainer, video: av.VideoStream) -> dict[str, object]:
    tracks: list[dict[str, object]] = []
    for stream in container.streams:
        if stream.type not in ("audio", "subtitle", "attachment"):
            continue
        track: dict[str, object] = {
            "kind": stream.type,
            "codec": stream.codec.canonical_name if stream.codec_context else None,
            "language": stream.language,
            "title": stream.metadata.get("title") or stream.metadata.get("filename"),
        }
        if isinstance(stream, av.AudioStream) and stream.codec_context:
            track |= {"channels": stream.channels, "sample_rate": stream.sample_rate}
        tracks.append(track)
    tracks += [
        {"kind": kind, "codec": codec, "language": None, "title": None}
        for kind, codec in extras(container, video)
    ]
    chapters = [
        {
            "title": chapter["metadata"].get("title"),
            "start": float(chapter["start"] * (chapter["time_base"] or 0)),
            "end": float(chapter["end"] * (chapter["time_base"] or 0)),
        }
        for chapter in container.chapters()
    ]
    return {
        "container": container.format.name.split(",")[0],
        "codec": video.codec.canonical_name,
        "tracks": tracks,
        "chapters": chapters,
        "metadata": dict(container.metadata),
    }


# An AVIF's alpha, which FFmpeg gives as a grey stream beside the colours.


def find_alpha_stream(colours: av.VideoStream) -> int | None:
    """The index of the grey stream that follows `colours` and has the same size and length."""
    for stream in colours.container.streams.video:
        if stream.index <= colours.index or not stream.codec_context or not stream.format:
            continue
        shapes = {(one.width, one.height, one.frames) for one in (stream, colours)}
        if len(shapes) == 1 and stream.format.name.startswith("gray"):
            return stream.index
    return None


def decode_alpha(path: Path, index: int | None) -> Generator[Frame, None, None]:
    """The frames of the alpha stream, if there is one."""
    if index is None:
        return
    with open_container(path) as container:
        stream = next(one for one in container.streams.video if one.index == index)
        decoder = stream.codec_context
        decoder.options = dict(DECODER_LIMIT)
        try:
            for packet in packets(container, stream):
                yield from map(from_av, decoder.decode(packet))
            yield from map(from_av, decoder.decode(None))
        except av.FFmpegError as error:
            raise InputError(f"{path} is damaged: its alpha cannot be decoded") from error


def attach_alpha(frame: Frame, alpha: Frame | None, path: Path) -> Frame:
    """The frame, with a frame of the alpha stream as its last plane."""
    if alpha is None:
        raise InputError(f"{path} is truncated or damaged: its alpha ends before its colours")
    form = frame.format
    plane = convert(alpha, PixelFormat("grey", form.dtype, form.depth), frame.size).planes[0]
    return Frame((*frame.planes, plane), replace(form, alpha=True))
