"""Reading video files, GIFs and animated PNGs through FFmpeg, as a player would show them.

Frames come deinterlaced, cropped and upright, all in the size and pixel format of the first. A
frame that cannot be decoded keeps its place in time, as a repeat that is marked `broken`.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import chain, dropwhile, islice
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition

from anytween.conversion import assume_matrix, convert, crop
from anytween.errors import InputError
from anytween.frame import UNSPECIFIED, Frame, PixelFormat
from anytween.interlacing import FieldOrder, StoredFrame
from anytween.limits import DECODER_OPTIONS
from anytween.media import demux, display_metadata
from anytween.media.input_codec import identify_codec
from anytween.media.pixels import MIN_DEINTERLACED_SIDE_PIXELS, from_av, run_filters
from anytween.media.side_data import STATIC_HDR_TYPES, Orientation, read_side_data
from anytween.media.source import Source, check_header_size
from anytween.media.timestamps import NumberedFrames, PacketIndex, index_packets
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo

_SEEK_MARGINS_FRAMES = 0, 32, 1024
_BOTTOM_FIRST_CODES = 3, 5  # FFmpeg's AV_FIELD_BB and AV_FIELD_BT


@dataclass(frozen=True)
class _DisplayTransform:
    """The crop and rotation that turn a decoded frame into the one that players show."""

    stored_size: tuple[int, int]  # of the first frame; the crop applies to no other size
    crop: tuple[int, int, int, int] | None
    orientation: Orientation

    def apply(self, frame: Frame) -> Frame:
        """Crop a frame and turn it upright. A crop that does not fit is ignored."""
        # Players guess a missing matrix from the stored size, so that comes first.
        frame = Frame(frame.planes, assume_matrix(frame.format, frame.size))
        if self.crop and frame.size == self.stored_size:
            left, top, width, height = self.crop
            fits_width = 0 <= left < left + width <= frame.size[0]
            if fits_width and 0 <= top < top + height <= frame.size[1]:
                frame = crop(frame, *self.crop)
        return self.orientation.apply(frame)


def open_video(path: Path) -> Source:
    """Open a video: decode two frames for its format, and scan all its packets for its times."""
    with path.open("rb") as file:
        if file.read(4) in (b"GIF8", b"\x89PNG"):
            check_header_size(path, ("GIF", "PNG"))
    with demux.open_container(path) as container, closing(demux.decode_video(path)) as attempts:
        stream = demux.find_video_stream(container, path)
        is_animation = container.format.name in ("gif", "apng")
        decoded = filter(None, attempts)
        first_frames = list(islice(decoded, 2))
        if not first_frames:
            raise InputError(f"{path} is truncated or damaged: no frame can be decoded")
        if stream.disposition & Disposition.dependent and "mov" in container.format.name:
            raise InputError(f"{path} is stored in tiles, which cannot be read; save it as PNG")
        first = first_frames[0]
        stored, orientation = from_av(first), Orientation.from_av(first)
        side_data = read_side_data(first_frames[-1]) | read_side_data(first)
        header = display_metadata.read_track_header(path, stream, stored.size)
        display_metadata.check_dolby_vision(path, header, side_data)
        transform = _DisplayTransform(stored.size, header.crop, orientation)
        frame = transform.apply(stored)
        alpha_stream = _find_alpha_stream(stream) if header.alpha else None
        fmt = frame.format if alpha_stream is None else replace(frame.format, alpha=True)
        if is_animation:
            from anytween.media.image_metadata import read_image_display

            display = read_image_display(path)
        else:
            display = display_metadata.read_video_display(stream, header, first, side_data)
        display = display_metadata.drop_unusable_profile(display, fmt)
        if header.alpha and not fmt.alpha:
            display = replace(display, dropped=display.dropped | {"the image's alpha"})
        # Animations and palettes come with alpha whether or not they use it.
        if fmt.alpha and (is_animation or first.format.has_palette):
            fmt = replace(fmt, alpha=any(map(_has_transparency, chain(first_frames, decoded))))
        pixel_aspect = Fraction(stream.sample_aspect_ratio or 1)
        is_bottom_first = stream.codec_context.field_order in _BOTTOM_FIRST_CODES
        order: FieldOrder = "bff" if is_bottom_first else "tff"
        facts = _describe_container(container, stream) | {
            "pixel_format": first.format.name,
            "rotation": orientation.rotation_degrees,
            "mirrored": orientation.is_mirrored,
            "interlaced": bool(first.interlaced_frame),
            "field_order": order if first.interlaced_frame else None,
        }
        if stored.format.matrix == UNSPECIFIED:
            facts["matrix"] = None  # and not the one that was assumed
        codec = identify_codec(stream, path)
        index = index_packets(container, stream, first_frames)
    info = VideoInfo(
        frame.size,
        fmt,
        index.times.rate,
        index.times.count,
        constant_rate=index.times.constant_rate,
        pixel_aspect=1 / pixel_aspect if orientation.transpose else pixel_aspect,
        hdr=tuple((name, side_data[name]) for name in STATIC_HDR_TYPES if name in side_data),
        jitter=index.times.jitter,
        codec=codec,
        display=replace(display, stereo=orientation.apply_to_stereo(display.stereo)),
    )
    facts |= {"duration": float(index.times.duration), "truncated": index.truncated}
    read_stored = partial(_read_frames, path, info, index, transform, alpha_stream)

    def read(note: Note, start: Fraction = Fraction(0)) -> Iterator[TimedFrame]:
        return (timed for timed, _ in read_stored(None, note, start))

    # An animation's frames build on all before them, whatever its packets say.
    can_seek = index.pts is not None and alpha_stream is None and not is_animation
    seek = read if can_seek else None
    source = Source(path, info, read, facts, seek=seek, get_time=index.times.get_time)
    # Once a frame is turned, its fields are no longer its rows.
    return source if orientation.transpose else replace(source, stored=partial(read_stored, order))


def _has_transparency(av_frame: av.VideoFrame) -> bool:
    frame = from_av(av_frame)
    return frame.format.alpha and bool(frame.planes[-1].min() < frame.format.peak)


def _read_frames(
    path: Path,
    info: VideoInfo,
    index: PacketIndex,
    transform: _DisplayTransform,
    alpha_stream: int | None,
    order: FieldOrder | None,
    note: Note,
    start: Fraction,
) -> Iterator[StoredFrame]:
    """Decode from `start` seconds on, and note any damage, truncation or change of size.

    Given the file's field `order`, interlaced frames are left woven and paired with it, unless they
    must be scaled, which would mix their fields.
    """

    def must_deinterlace(av_frame: av.VideoFrame) -> bool:
        return not order or (av_frame.width, av_frame.height) != transform.stored_size

    times, broken_count, has_resized = index.times, 0, False
    count = max(0, bisect_right(range(times.count), start, key=times.get_time) - 1)
    frame = None
    alphas = _decode_alpha(path, alpha_stream)
    with closing(_decode_from(path, index, count - 1)) as numbered, closing(alphas):
        for number, av_frame in _deinterlace(numbered, must_deinterlace, note):
            if number < count:
                continue
            stored, lost_count = from_av(av_frame), number - count
            if alpha_stream is not None:
                stored = _attach_alpha(stored, next(islice(alphas, lost_count, None), None), path)
            previous, frame = frame, transform.apply(stored)
            if frame.size != info.size and not has_resized:
                has_resized = True
                new, old = (f"{width}x{height}" for width, height in (frame.size, info.size))
                note(f"The size changes to {new} at frame {number}; every frame is made {old}.")
            frame = convert(frame, info.format, info.size)
            for lost in range(count, number):
                yield TimedFrame(previous or frame, *times.get_timing(lost), broken=True), None
            timed = TimedFrame(frame, *times.get_timing(number), broken=av_frame.is_corrupt)
            yield timed, order if av_frame.interlaced_frame else None
            broken_count += lost_count + av_frame.is_corrupt
            count = number + 1
    if broken_count:
        note(f"{path.name} is damaged: {broken_count} of its frames could not be decoded properly.")
    if index.truncated or (index.pts is not None and count < times.count):
        note(f"{path.name} is truncated or damaged at its end; only {count} frames could be read.")


def _decode_from(
    path: Path, index: PacketIndex, first: int
) -> Generator[tuple[int, av.VideoFrame], None, None]:
    """Yield the numbered frames from `first` on, by seeking if that is not the start.

    Some keyframes take a while to give a whole picture. So if a seek does not lead to a frame in
    time, the next try starts further back.
    """
    for margin in _SEEK_MARGINS_FRAMES:
        if index.pts is None or first - margin <= 0:
            break
        with closing(demux.decode_video(path, int(index.pts[first - margin]))) as decoded:
            head = next(filter(None, decoded), None)
            if head and head.pts in index.pts[: first + 1] and not head.is_corrupt:
                numbered = index.number_frames(chain([head], decoded))
                yield from dropwhile(lambda pair: pair[0] < first, numbered)
                return
    with closing(demux.decode_video(path)) as decoded:
        yield from dropwhile(lambda pair: pair[0] < first, index.number_frames(decoded))


def _deinterlace(
    numbered: NumberedFrames, is_wanted: Callable[[av.VideoFrame], bool], note: Note
) -> NumberedFrames:
    """Deinterlace with bwdif at the same rate, from the first interlaced frame that `is_wanted`."""
    for first_number, first in numbered:
        is_large = min(first.width, first.height) >= MIN_DEINTERLACED_SIDE_PIXELS
        if first.interlaced_frame and is_large and is_wanted(first):
            break
        yield first_number, first
    else:
        return
    note("The video is interlaced, so it is deinterlaced first.")
    pending: deque[int] = deque()  # the numbers of the frames inside the filter

    def feed() -> Iterator[av.VideoFrame]:
        for number, av_frame in chain([(first_number, first)], numbered):
            pending.append(number)
            yield av_frame.reformat(first.width, first.height, first.format.name)

    for av_frame in run_filters(feed(), [("bwdif", "mode=send_frame:deint=interlaced")]):
        yield pending.popleft(), av_frame


def _describe_container(container: InputContainer, video: av.VideoStream) -> dict[str, object]:
    """Return the entries of `Source.facts` on the container, its other tracks and its chapters."""
    tracks: list[dict[str, object]] = []
    for stream in container.streams:
        if stream.type not in ("audio", "subtitle", "attachment"):
            continue
        track: dict[str, object] = {
            "kind": stream.type,
            "codec": demux.get_codec_name(stream),
            "language": stream.language,
            "title": stream.metadata.get("title") or stream.metadata.get("filename"),
        }
        if isinstance(stream, av.AudioStream) and stream.codec_context:
            track |= {"channels": stream.channels, "sample_rate": stream.sample_rate}
        tracks.append(track)
    for kind, codec in demux.list_extra_streams(container, video):
        tracks.append({"kind": kind, "codec": codec, "language": None, "title": None})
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


def _find_alpha_stream(main: av.VideoStream) -> int | None:
    """Return the index of an AVIF's alpha: a grey stream after `main`, of its size and length."""
    for stream in main.container.streams.video:
        if stream.index <= main.index or not stream.codec_context or not stream.format:
            continue
        shapes = {(one.width, one.height, one.frames) for one in (stream, main)}
        if len(shapes) == 1 and stream.format.name.startswith("gray"):
            return stream.index
    return None


def _decode_alpha(path: Path, stream_index: int | None) -> Generator[Frame, None, None]:
    """Yield the grey frames of an AVIF's alpha stream, or nothing if it has none."""
    if stream_index is None:
        return
    with demux.open_container(path) as container:
        stream = next(one for one in container.streams.video if one.index == stream_index)
        decoder = stream.codec_context
        decoder.options = dict(DECODER_OPTIONS)
        try:
            for packet in chain(demux.read_packets(container, stream), [None]):  # None flushes
                yield from map(from_av, decoder.decode(packet))
        except av.FFmpegError as error:
            raise InputError(f"{path} is damaged: its alpha cannot be decoded") from error


def _attach_alpha(frame: Frame, alpha: Frame | None, path: Path) -> Frame:
    """Return the frame with a frame of the alpha stream as its last plane."""
    if alpha is None:
        raise InputError(f"{path} is truncated or damaged: its alpha ends before its colours")
    fmt = frame.format
    plane = convert(alpha, PixelFormat("grey", fmt.dtype, fmt.depth), frame.size).planes[0]
    return Frame((*frame.planes, plane), replace(fmt, alpha=True))
