"""Carry audio, subtitles, chapters and tags from the sources of an edit list into an output.

`add_tracks` declares the streams and returns a feed for each, from which the video writer pulls
packets as it goes. Unedited audio is copied if the container takes it, and any other is encoded by
`audio.py`. Subtitles and chapters move with the edits. Whatever is lost gets a note.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, cast

import av
from av.container import OutputContainer
from av.stream import Stream
from av.subtitles.stream import SubtitleStream
from av.subtitles.subtitle import AssSubtitle, SubtitleSet

from anytween.media.audio import (
    AudioEncoder,
    can_copy,
    find_extent,
    measure_overhang,
    read_ambience,
)
from anytween.media.demux import Packet, Packets, open_container
from anytween.media.spans import find_video_end
from anytween.media.timecode import write_reel_name
from anytween.media.tracks import FileContents, Track, probe_contents
from anytween.progress import Note
from anytween.timeline import Edit, VideoInfo, iter_output_ranges

if TYPE_CHECKING:
    from av.container.core import Chapter

Sources = dict[Path, FileContents]  # each distinct file that the edits come from
Cue = tuple[Packet, Fraction, Fraction]  # a subtitle, and its times in the output

_PRIMING_SECONDS = Fraction(1, 10)  # of audio before the first frame that a decoder may need
# Less audio than this outside the video is an encoder's priming, or its last frames.
_NOTED_LEAD_SECONDS, _NOTED_TAIL_SECONDS = 0.05, 0.1
_PRIMING_SAMPLES = 2112  # the most that AAC encoders use, which is longer at low sample rates
_TIME_BASE = Fraction(1, 1000)  # of subtitles and chapters
_BITMAP_SUBTITLES = ("dvd_subtitle", "dvb_subtitle", "hdmv_pgs_subtitle")
_TEXT_SUBTITLES = ("ass", "subrip", "webvtt", "mov_text", "text")
# The subtitle codecs that each container holds. Other text is converted to the first.
_SUBTITLE_CODECS = {
    "mp4": ("mov_text",),
    "mov": ("mov_text",),
    "matroska": ("ass", "subrip", "webvtt", *_BITMAP_SUBTITLES),
    "webm": ("webvtt",),
}
_EMPTY_MOV_TEXT_BYTES = 2  # in the packets that fill the time between cues


class StreamCopy:
    """One stream of an output whose packets are ready, and are handed on in step with the video."""

    def __init__(self, stream: Stream, packets: Packets, unedited: bool) -> None:
        self._stream, self._packets, self._unedited = stream, packets, unedited
        self._next_packet: Packet | None = None

    def iter_packets_until(self, time: Fraction | None) -> Iterator[Packet]:
        """Yield the packets that start before `time`, or with None all that remain."""
        while (packet := self._next_packet or next(self._packets, None)) is not None:
            start = (packet.pts or 0) * packet.time_base
            self._next_packet = packet if time is not None and start >= time else None
            if self._next_packet is not None:
                return
            if start + (packet.duration or 0) * packet.time_base > -_PRIMING_SECONDS:
                packet.stream = self._stream
                yield packet

    def finish(self, end: Fraction) -> Iterator[Packet]:
        """Yield the remaining packets. Only an unedited track goes on past the video's `end`."""
        return self.iter_packets_until(None if self._unedited else end)

    def close(self) -> None:
        """Close the source file."""
        self._packets.close()


def add_tracks(
    output: OutputContainer, edits: Sequence[Edit], info: VideoInfo, lossless: bool, note: Note
) -> list[StreamCopy | AudioEncoder]:
    """Add everything but the video, whose stream must be there, and return each stream's feed.

    The first audio tracks of all the edits make one stream, the second ones another, and so on.
    """
    muxer, sources = output.format.name, _probe_sources(edits, note)
    files = _list_contents(edits, sources)
    unedited = (
        len(edits) == 1
        and edits[0].start == 0
        and edits[0].end is None
        and not (edits[0].is_retimed or info.loops)
    )
    feeds: list[StreamCopy | AudioEncoder] = []
    copied: list[Track] = []
    if any(not track.formats for file in files for track in file.audio):
        note("A sound track that cannot be decoded is left out.")
    for tracks in zip_longest(*([t for t in file.audio if t.formats] for file in files)):
        if (
            unedited
            and (track := tracks[0])
            and can_copy(track, muxer, lossless)
            and read_ambience(edits, tracks, 0, *min(track.formats)) is None
        ):
            copied.append(track)
            feeds.append(StreamCopy(track.add_copy_stream(output), track.read_packets(), unedited))
        else:
            feeds.append(AudioEncoder(output, edits, tracks, info.loops, lossless, note))
    _note_cut_audio(edits, sources, copied, note)
    for tracks in zip_longest(*(file.subtitles for file in files)):
        if added := _add_subtitles(output, edits, tracks, note):
            feeds.append(StreamCopy(*added, unedited))
    attachments = dict.fromkeys(one for file in files for one in file.attachments)
    if attachments and muxer != "matroska":
        note("Attachments, such as fonts and cover art, are left out; .mkv holds them.")
    else:
        for attachment in attachments:
            output.add_attachment(*attachment)
    output.set_chapters(_map_chapters(edits, files))
    for file in reversed(files):
        output.metadata.update(file.tags)
        output.streams.video[0].metadata.update(file.video_tags)
    if timecode := _choose_timecode(edits, files, info.rate, note):
        output.streams.video[0].metadata["timecode"] = timecode
    if reel_name := next((file.reel_name for file in files if file.reel_name), None):
        write_reel_name(output, reel_name)
    for path, file in sources.items():
        if kinds := ", ".join(dict.fromkeys(file.unsupported)):
            note(f"These tracks of {path.name} are left out: {kinds}.")
    for name in (path.name for path, file in sources.items() if file.has_location):
        note(f"The location tags of {name} are left out, since they say where it was made.")
    return feeds


def note_left_out(edits: Sequence[Edit], container: str, note: Note) -> None:
    """Note which tracks are lost in a format that holds only frames, such as a GIF or a stack."""
    files = _list_contents(edits, _probe_sources(edits, note))
    kinds = {"sound": "audio", "subtitles": "subtitles", "chapters": "chapters"}
    lost = [kind for kind, name in kinds.items() if any(getattr(file, name) for file in files)]
    if lost:
        note(f"There is no room for {' or '.join(lost)} in {container}; there is in .mp4 and .mkv.")


def _probe_sources(edits: Sequence[Edit], note: Note) -> Sources:
    """Read the contents of each source file once, and note where its timestamps jump."""
    paths = dict.fromkeys(edit.source for edit in edits if edit.source)
    sources = {
        path: probe_contents(path, *find_extent([edit for edit in edits if edit.source == path]))
        for path in paths
    }
    for path, file in sources.items():
        if file.discontinuities:
            where = f"at {float(file.discontinuities[0]):.2f} s"
            if len(file.discontinuities) > 1:
                where = f"{len(file.discontinuities)} times, first {where}"
            note(
                f"The timestamps of {path.name} jump {where}, as in joined recordings;"
                " every track is closed up across the discontinuity."
            )
    return sources


def _list_contents(edits: Sequence[Edit], sources: Sources) -> list[FileContents]:
    """Return what each edit takes from its file, which is no audio if it is muted."""
    files = (sources[edit.source] if edit.source else FileContents() for edit in edits)
    return [
        replace(file, audio=()) if edit.sound == "mute" else file
        for edit, file in zip(edits, files, strict=True)
    ]


def _note_cut_audio(
    edits: Sequence[Edit], sources: Sources, copied: list[Track], note: Note
) -> None:
    """Note audio that is lost for lying outside the video. What a job trims off is no loss."""
    for path, file in sources.items():
        own_edits = [edit for edit in edits if edit.source == path and edit.sound != "mute"]
        tracks = [track for track in file.audio if track.formats]
        if not (own_edits and tracks):
            continue
        (since, until), origin, end = find_extent(own_edits), tracks[0].origin, None
        if any(track not in copied for track in tracks):
            near = origin + (since if until is None else until)
            video_end = find_video_end(path, near, None if until is None else near) - origin
            if until is None or until > video_end - _NOTED_TAIL_SECONDS:
                end = video_end if until is None else until
        overhangs = [measure_overhang(t, own_edits, None if t in copied else end) for t in tracks]
        lead = max((before for before, _ in overhangs), default=0)
        tail = max((after for _, after in overhangs), default=0)
        primings = (_PRIMING_SAMPLES / rate for t in tracks for rate, _ in t.formats if rate)
        if since == 0 and lead > max([_NOTED_LEAD_SECONDS, *primings]):
            note(f"{path.name} has {lead:.2f} s of sound before its picture starts, which is cut.")
        if tail > _NOTED_TAIL_SECONDS:
            note(f"{path.name} has {tail:.2f} s of sound after its picture ends, which is cut.")


def _choose_timecode(
    edits: Sequence[Edit], files: Sequence[FileContents], rate: Fraction, note: Note
) -> str | None:
    """Return the timecode of the output's first frame, or note that it no longer has one."""
    for index, (edit, file) in enumerate(zip(edits, files, strict=True)):
        if file.timecode:
            if index == 0 and not edit.is_retimed and (kept := file.timecode.with_rate(rate)):
                return str(kept.advance(edit.start))
            note(f"The timecode {file.timecode} is left out, since it does not fit the new timing.")
            break
    return None


def _map_chapters(edits: Sequence[Edit], files: Sequence[FileContents]) -> list["Chapter"]:
    """Return the sources' chapters at their times in the output."""
    chapters: list[Chapter] = []
    previous = None
    for (edit, offset, _), file in zip(iter_output_ranges(edits), files, strict=False):
        for number, (start, end, tags) in enumerate(file.chapters):
            if not (interval := _map_interval(edit, offset, start, end)):
                continue
            first, last = (round(time / _TIME_BASE) for time in interval)
            if previous == (edit.source, number):  # an edit inside a chapter does not split it
                chapters[-1]["end"] = last
                continue
            previous = edit.source, number
            chapters.append(
                {
                    "id": len(chapters) + 1,
                    "start": first,
                    "end": last,
                    "time_base": _TIME_BASE,
                    "metadata": tags,
                }
            )
    return chapters


def _map_interval(
    edit: Edit, offset: Fraction, start: Fraction, end: Fraction
) -> tuple[Fraction, Fraction] | None:
    """Return the output times of a source interval, clipped to an edit that starts at `offset`.

    Return None if no part of the interval lies within the edit.
    """
    first, last = max(start, edit.start), end if edit.end is None else min(end, edit.end)
    if first > last or (first == last and (start != end or first == edit.end)):
        return None
    return offset + edit.to_output(first), offset + edit.to_output(last)


def _add_subtitles(
    output: OutputContainer, edits: Sequence[Edit], tracks: Sequence[Track | None], note: Note
) -> tuple[Stream, Packets] | None:
    """Add a subtitle stream made of one track from each edit, and return it with its packets.

    Text is converted if the container needs that. Return None if it can hold none of the tracks.
    """
    supported = _SUBTITLE_CODECS[output.format.name]
    present = [track for track in tracks if track]
    first = present[0]
    alike = [t for t in present if (t.codec, t.extradata) == (first.codec, first.extradata)]
    is_copied = first.codec in supported and (alike == present or first.codec in _BITMAP_SUBTITLES)
    kept = alike if is_copied else [track for track in present if track.codec in _TEXT_SUBTITLES]
    for codec in sorted({str(track.codec) for track in present if track not in kept}):
        needs_matroska = codec in _BITMAP_SUBTITLES and codec not in supported
        advice = "; .mkv holds them" if needs_matroska else ""
        note(f"Subtitles in {codec} format are left out{advice}.")
    if not kept:
        return None
    cues = _map_cues(edits, [track if track in kept else None for track in tracks])
    if is_copied:
        return first.add_copy_stream(output), (_set_times(*cue) for cue in cues)
    if supported[0] != "ass" and any(track.codec == "ass" for track in kept):
        note("The subtitles lose some of their styling; .mkv keeps it.")
    stream = cast(SubtitleStream, output.add_stream(supported[0]))
    stream.time_base = stream.codec_context.time_base = _TIME_BASE
    recording, index = kept[0].streams[0]
    with open_container(kept[0].path, recording) as container:
        decoder = cast(SubtitleStream, container.streams[index]).codec_context
        decoder.open()
        stream.codec_context.subtitle_header = decoder.subtitle_header
    return kept[0].copy_tags(stream), _transcode_cues(cues, stream)


def _map_cues(edits: Sequence[Edit], tracks: Sequence[Track | None]) -> Iterator[Cue]:
    """Yield each subtitle packet that falls within an edit, with its times in the output."""
    for (edit, offset, _), track in zip(iter_output_ranges(edits), tracks, strict=False):
        if not track:
            continue
        shown: list[Packet] = []  # a picture with no duration, which stays until the next one
        for packet in track.read_packets(edit.start, edit.end):
            start = (packet.pts or 0) * packet.time_base
            if track.codec in _BITMAP_SUBTITLES and not packet.duration and start < edit.start:
                shown = [packet] if edit.start else []
                continue
            if shown and start > edit.start:
                yield shown[0], offset, offset
            shown = []
            if edit.end is not None and start >= edit.end:
                break
            if track.codec == "mov_text" and packet.size <= _EMPTY_MOV_TEXT_BYTES:
                continue
            end = start + (packet.duration or 0) * packet.time_base
            if interval := _map_interval(edit, offset, start, end):
                yield packet, *interval
        yield from ((packet, offset, offset) for packet in shown)


def _set_times(packet: Packet, start: Fraction, end: Fraction) -> Packet:
    packet.time_base = _TIME_BASE
    packet.pts = packet.dts = round(start / _TIME_BASE)
    packet.duration = round(end / _TIME_BASE) - round(start / _TIME_BASE)
    return packet


def _transcode_cues(cues: Iterator[Cue], stream: SubtitleStream) -> Packets:
    """Decode text subtitles, and yield them encoded in the codec of `stream`."""
    for packet, start, end in cues:
        try:
            lines = [line.ass for line in packet.decode() if isinstance(line, AssSubtitle)]
        except av.FFmpegError:  # one garbled cue is not worth failing the whole output for
            continue
        for line in lines:
            cue = SubtitleSet.create(line, 0, round((end - start) / _TIME_BASE))
            yield _set_times(stream.codec_context.encode_subtitle(cue), start, end)
