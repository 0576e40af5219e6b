"""Adding an edit list's tracks, chapters and tags to an output."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import av
from av.container import OutputContainer
from av.stream import Stream
from av.subtitles.stream import SubtitleStream
from av.subtitles.subtitle import AssSubtitle, SubtitleSet

from anytween.media.audio import AudioEncoder, can_copy, measure_overhang
from anytween.media.demux import find_picture_end, open_container
from anytween.media.tracks import Contents, Packets, Track, contents_of, moved
from anytween.progress import Note
from anytween.timeline import Edit, VideoInfo, output_ranges

# Adding an edit list's tracks, chapters and tags to an output.

if TYPE_CHECKING:
    from av.container.core import Chapter

_PRIMING = Fraction(1, 10)  # seconds of sound before the first frame that a decoder may need
# Less sound than this outside the picture is an encoder's priming, or its last frames.
_NOTED_LEAD_SECONDS, _NOTED_TAIL_SECONDS = 0.05, 0.1
_PRIMING_SAMPLES = 2112  # the most that AAC encoders use, which is longer at low sample rates


class StreamCopy:
    """Hands on ready-made packets as the picture reaches them."""

    def __init__(self, stream: Stream, packets: Packets, whole: bool) -> None:
        self._stream, self._packets, self._whole = stream, packets, whole
        self._waiting: av.Packet[Any] | None = None

    def until(self, time: Fraction | None) -> Iterator["av.Packet[Any]"]:
        """Packets that start before `time`, or all of them."""
        while (packet := self._waiting or next(self._packets, None)) is not None:
            start = (packet.pts or 0) * packet.time_base
            self._waiting = packet if time is not None and start >= time else None
            if self._waiting is not None:
                return
            if start + (packet.duration or 0) * packet.time_base > -_PRIMING:
                packet.stream = self._stream
                yield packet

    def finish(self, end: Fraction) -> Iterator["av.Packet[Any]"]:
        """The rest. Only an unedited track goes on after the picture."""
        return self.until(None if self._whole else end)

    def close(self) -> None:
        """Let go of the source file."""
        self._packets.close()


def add_tracks(
    output: OutputContainer, edits: Sequence[Edit], video: VideoInfo, lossless: bool, note: Note
) -> list[StreamCopy | AudioEncoder]:
    """Declare everything but the picture, whose stream must be there already.

    The first sound tracks of all the spans make one track, the second ones another, and so on.
    """
    muxer, files = output.format.name, _contents(edits)
    whole = len(edits) == 1 and edits[0] == Edit(edits[0].source) and not video.loops
    feeds: list[StreamCopy | AudioEncoder] = []
    copied: list[Track] = []
    _note_leaps(edits, files, note)
    if any(not track.formats for file in files for track in file.sounds):
        note("A sound track that cannot be decoded is left out.")
    for tracks in zip_longest(*([t for t in file.sounds if t.formats] for file in files)):
        if whole and tracks[0] and can_copy(tracks[0], muxer, lossless):
            copied.append(tracks[0])
            feeds.append(StreamCopy(tracks[0].add_copy(output), tracks[0].packets(), whole))
        else:
            feeds.append(AudioEncoder(output, edits, tracks, video.loops, lossless, note))
    _note_cut_sound(edits, files, copied, note)
    for tracks in zip_longest(*(file.subtitles for file in files)):
        if added := add_subtitles(output, edits, tracks, note):
            feeds.append(StreamCopy(*added, whole))
    attachments = dict.fromkeys(one for file in files for one in file.attachments)
    if attachments and muxer != "matroska":
        note("Attachments, such as fonts and cover art, are left out; .mkv holds them.")
    else:
        for attachment in attachments:
            output.add_attachment(*attachment)
    output.set_chapters(_chapters(edits, files))
    for file in reversed(files):
        output.metadata.update(file.tags)
        output.streams.video[0].metadata.update(file.video_tags)
    if timecode := _timecode(edits, files, video.rate, note):
        output.streams.video[0].metadata["timecode"] = timecode
    for span, file in zip(edits, files, strict=True):
        if span.source and file.others:
            kinds = ", ".join(dict.fromkeys(file.others))
            note(f"These tracks of {span.source.name} are left out: {kinds}.")
    for path, file in _by_path(edits, files).items():
        if file.has_location:
            note(
                f"The location tags of {path.name} are left out, since they say where it was made."
            )
    return feeds


def note_left_out(edits: Sequence[Edit], holder: str, note: Note) -> None:
    """Say what an output of pictures alone loses."""
    files = _contents(edits)
    _note_leaps(edits, files, note)
    kinds = {"sound": "sounds", "subtitles": "subtitles", "chapters": "chapters"}
    lost = [kind for kind, name in kinds.items() if any(getattr(file, name) for file in files)]
    if lost:
        note(f"There is no room for {' or '.join(lost)} in {holder}; there is in .mp4 and .mkv.")


def _by_path(edits: Sequence[Edit], files: Sequence[Contents]) -> dict[Path, Contents]:
    return {span.source: file for span, file in zip(edits, files, strict=True) if span.source}


def _note_leaps(edits: Sequence[Edit], files: Sequence[Contents], note: Note) -> None:
    for path, file in _by_path(edits, files).items():
        if file.leaps:
            where = f"at {float(file.leaps[0]):.2f} s"
            if len(file.leaps) > 1:
                where = f"{len(file.leaps)} times, first {where}"
            note(
                f"The timestamps of {path.name} jump {where}, as in joined recordings;"
                " every track is closed up across the discontinuity."
            )


def _note_cut_sound(
    edits: Sequence[Edit], files: Sequence[Contents], copied: Sequence[Track], note: Note
) -> None:
    """Say how much sound is lost because it has no picture. What a job leaves out is no loss."""
    for path, file in _by_path(edits, files).items():
        spans = [span for span in edits if span.source == path]
        tracks = [track for track in file.sounds if track.formats]
        end = None
        if any(track not in copied for track in tracks):
            picture_end = find_picture_end(path) - tracks[0].origin
            reached = max(picture_end if span.end is None else span.end for span in spans)
            if reached > picture_end - _NOTED_TAIL_SECONDS:
                end = reached
        overhangs = [measure_overhang(one, None if one in copied else end) for one in tracks]
        lead = max((before for before, _ in overhangs), default=0)
        tail = max((after for _, after in overhangs), default=0)
        primings = (_PRIMING_SAMPLES / rate for one in tracks for rate, _ in one.formats if rate)
        if lead > max([_NOTED_LEAD_SECONDS, *primings]) and any(span.start == 0 for span in spans):
            note(f"{path.name} has {lead:.2f} s of sound before its picture starts, which is cut.")
        if tail > _NOTED_TAIL_SECONDS:
            note(f"{path.name} has {tail:.2f} s of sound after its picture ends, which is cut.")


def _timecode(
    edits: Sequence[Edit], files: Sequence[Contents], rate: Fraction, note: Note
) -> str | None:
    """The first timecode, if the output starts at its frame and runs at its speed."""
    for place, (span, file) in enumerate(zip(edits, files, strict=True)):
        if file.timecode:
            unmoved = place == 0 and span.start == 0 and span.slow == 1
            if unmoved and (kept := file.timecode.at(rate)):
                return str(kept)
            note(f"The timecode {file.timecode} is left out, since it does not fit the new timing.")
            break
    return None


def _contents(edits: Sequence[Edit]) -> list[Contents]:
    known = {source: contents_of(source) for source in {span.source for span in edits}}
    return [known[span.source] for span in edits]


def _chapters(edits: Sequence[Edit], files: Sequence[Contents]) -> list["Chapter"]:
    chapters: list[Chapter] = []
    previous, tick = None, Fraction(1, 1000)
    for (span, at, _), file in zip(output_ranges(edits), files, strict=False):
        for number, (start, end, tags) in enumerate(file.chapters):
            if not (interval := moved(span, at, start, end)):
                continue
            first, last = (round(time / tick) for time in interval)
            if previous == (span.source, number):  # an edit inside a chapter does not split it
                chapters[-1]["end"] = last
                continue
            previous = span.source, number
            chapters.append(
                {
                    "id": len(chapters) + 1,
                    "start": first,
                    "end": last,
                    "time_base": tick,
                    "metadata": tags,
                }
            )
    return chapters


# One subtitle track of an output, moved in time and translated if the container needs it.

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
    output: OutputContainer, edits: Sequence[Edit], tracks: Sequence[Track | None], note: Note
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


def _cues(edits: Sequence[Edit], tracks: Sequence[Track | None]) -> Iterator[Cue]:
    for (span, at, _), track in zip(output_ranges(edits), tracks, strict=False):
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
