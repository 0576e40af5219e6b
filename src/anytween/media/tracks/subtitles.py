"""One subtitle track of an output, moved in time and translated if the container needs it."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, cast

import av
from av.container import OutputContainer
from av.stream import Stream
from av.subtitles.stream import SubtitleStream
from av.subtitles.subtitle import AssSubtitle, SubtitleSet

from anytween.media.demuxing import open_container
from anytween.media.tracks.contents import Packets, Track, moved
from anytween.timeline import Note, Span, placed

_TICK = Fraction(1, 1000)
_PICTURES = ("dvd_subtitle", "dvb_subtitle", "hdmv_pgs_subtitle")
_TEXT = ("ass", "subrip", "webvtt", "mov_text", "text")
# What each container holds. Other text becomes the first.
_HELD = {
    "mp4": ("mov_text",),
    "mov": ("mov_text",),
    "matroska": ("ass", "subrip", "webvtt", *_PICTURES),
    "webm": ("webvtt",),
}
_EMPTY_MOV_TEXT = 2  # bytes in the packets that fill the time between cues


def add_subtitles(
    output: OutputContainer, edits: Sequence[Span], tracks: Sequence[Track | None], note: Note
) -> tuple[Stream, Packets] | None:
    """A stream for one track from each span, and its packets; None if it cannot be held."""
    held = _HELD[output.format.name]
    present = [track for track in tracks if track]
    first = present[0]
    alike = [t for t in present if (t.codec, t.header) == (first.codec, first.header)]
    copied = first.codec in held and (alike == present or first.codec in _PICTURES)
    kept = alike if copied else [track for track in present if track.codec in _TEXT]
    for codec in sorted({str(track.codec) for track in present if track not in kept}):
        keeper = "; .mkv holds them" if codec in _PICTURES and codec not in held else ""
        note(f"Subtitles in {codec} format are left out{keeper}.")
    if not kept:
        return None
    cues = _cues(edits, [track if track in kept else None for track in tracks])
    if copied:
        return first.add_copy(output), (_timed(*cue) for cue in cues)
    if held[0] != "ass" and any(track.codec == "ass" for track in kept):
        note("The subtitles lose some of their styling; .mkv keeps it.")
    stream = cast(SubtitleStream, output.add_stream(held[0]))
    stream.time_base = stream.codec_context.time_base = _TICK
    recording, index = kept[0].streams[0]
    with open_container(kept[0].path, recording) as container:
        decoder = cast(SubtitleStream, container.streams[index]).codec_context
        decoder.open()
        stream.codec_context.subtitle_header = decoder.subtitle_header
    return kept[0].label(stream), _translated(cues, stream)


Cue = tuple["av.Packet[Any]", Fraction, Fraction]  # with its start and end in the output


def _cues(edits: Sequence[Span], tracks: Sequence[Track | None]) -> Iterator[Cue]:
    for (span, at, _), track in zip(placed(edits), tracks, strict=False):
        for packet in track.packets() if track else ():
            start = (packet.pts or 0) * packet.time_base
            if span.end is not None and start >= span.end:
                break
            if track and track.codec == "mov_text" and packet.size <= _EMPTY_MOV_TEXT:
                continue
            end = start + (packet.duration or 0) * packet.time_base
            if interval := moved(span, at, start, end):
                yield packet, *interval


def _timed(packet: "av.Packet[Any]", start: Fraction, end: Fraction) -> "av.Packet[Any]":
    packet.time_base = _TICK
    packet.pts = packet.dts = round(start / _TICK)
    packet.duration = round(end / _TICK) - round(start / _TICK)
    return packet


def _translated(cues: Iterator[Cue], stream: SubtitleStream) -> Packets:
    for packet, start, end in cues:
        try:
            lines = [line.ass for line in packet.decode() if isinstance(line, AssSubtitle)]
        except av.FFmpegError:  # one garbled cue is not worth the whole output
            continue
        for line in lines:
            cue = SubtitleSet.create(line, 0, round((end - start) / _TICK))
            yield _timed(stream.codec_context.encode_subtitle(cue), start, end)
