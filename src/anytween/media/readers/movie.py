"""Video files, GIFs and animated PNGs, read through FFmpeg."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import chain, islice
from pathlib import Path

import av
from av.container import InputContainer

from anytween.conversion import convert
from anytween.errors import InputError
from anytween.media import filters
from anytween.media.demuxing import extras, open_container, pictures, video_stream
from anytween.media.pixels import from_av
from anytween.media.readers.claims import check_claim
from anytween.media.readers.codec import identify_codec
from anytween.media.readers.orientation import Orientation
from anytween.media.readers.schedule import Schedule, scan
from anytween.media.source import Source
from anytween.timeline import Note, Shown, Video

_HDR = ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL")
Numbered = tuple[int, av.VideoFrame]


def open_movie(path: Path) -> Source:
    """Decode the start for the format, and scan the rest for the times."""
    check_claim(path, ("GIF", "PNG"))
    with open_container(path) as container, closing(pictures(path)) as attempts:
        stream = video_stream(container, path)
        decoded = filter(None, attempts)
        start = list(islice(decoded, 2))
        if not start:
            raise InputError(f"{path} is truncated or damaged: no frame can be decoded")
        first, turn = start[0], Orientation.of(start[0])
        frame = turn.upright(from_av(first))
        form = frame.format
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
        codec = identify_codec(stream, path)
        schedule = scan(container, stream, start)
    clock = schedule.clock
    video = Video(
        frame.size,
        form,
        clock.rate,
        clock.count,
        steady=clock.steady,
        pixel_aspect=1 / aspect if turn.transpose else aspect,
        hdr=tuple((name, bytes(data)) for name in _HDR if (data := first.side_data.get(name))),
        jitter=clock.jitter,
        codec=codec,
    )
    facts |= {"duration": float(clock.time(clock.count)), "truncated": schedule.truncated}
    return Source(path, video, partial(_frames, path, video, schedule, turn), facts)


def _is_transparent(picture: av.VideoFrame) -> bool:
    frame = from_av(picture)
    return frame.format.alpha and bool(frame.planes[-1].min() < frame.format.peak)


def _frames(
    path: Path, video: Video, schedule: Schedule, turn: Orientation, note: Note
) -> Iterator[Shown]:
    clock, count, broken, resized = schedule.clock, 0, 0, False
    frame = None
    with closing(pictures(path)) as decoded:
        for index, picture in _progressive(_numbered(decoded, schedule), note):
            previous, frame = frame, turn.upright(from_av(picture))
            if frame.size != video.size and not resized:
                resized = True
                new, old = ("{}x{}".format(*size) for size in (frame.size, video.size))
                note(f"The size changes to {new} at frame {index}; every frame is made {old}.")
            frame = convert(frame, video.format, video.size)
            for lost in range(count, index):
                yield Shown(previous or frame, *clock.slot(lost), broken=True)
            yield Shown(frame, *clock.slot(index), broken=picture.is_corrupt)
            broken += index - count + picture.is_corrupt
            count = index + 1
    if broken:
        note(f"{path.name} is damaged: {broken} of its frames could not be decoded properly.")
    if schedule.truncated or (schedule.stamps is not None and count < clock.count):
        note(f"{path.name} is truncated or damaged at its end; only {count} frames could be read.")


def _numbered(decoded: Iterator[av.VideoFrame | None], schedule: Schedule) -> Iterator[Numbered]:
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

    for picture in filters.run(fed(), [("bwdif", "mode=send_frame:deint=interlaced")]):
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
