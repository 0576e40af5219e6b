"""Render the audio of an edit list, and encode it for an output.

Each edit's track is decoded, resampled, placed by its timestamps, brought to the edit's speed, and
faded at its ends. Ambient sound may go on where it would fall silent. Samples flow through
generators in float32 blocks of (channels, samples), followed by endless silence, so the encoder
takes just as many as the video needs.
"""

import math
import re
from collections.abc import Collection, Generator, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import chain, groupby, islice, repeat, takewhile
from typing import cast

import av
import numpy as np
from av.container import OutputContainer

from anytween.errors import format_option
from anytween.media import ambience
from anytween.media.demux import Packet
from anytween.media.samples import SampleMap, Samples
from anytween.media.time_stretch import stretch
from anytween.media.tracks import MAX_DRIFT_SECONDS, Track, TrackWindow, decode_audio
from anytween.media.varispeed import resample
from anytween.progress import Note
from anytween.timeline import Edit, iter_output_ranges

_FADE_SECONDS = Fraction(5, 1000)
_SILENCE_BLOCK_SAMPLES = 4096
_GRID_FRAMES = 16  # decoded from a track's start, to learn the length of its frames
_MIN_AUDIBLE_AMPLITUDE = 0.001  # -60 dBFS
# What players expect in each container, which is less than FFmpeg would put there.
_COPYABLE_CODECS = {
    "mp4": "aac|mp3|e?ac3",
    "mov": r"aac|mp3|e?ac3|alac|pcm_(u8|[sf](16|24|32)[lb]e)",
    "matroska": r"aac|mp[23]|e?ac3|dts|truehd|alac|flac|opus|vorbis|pcm_(u8|s\d\d[lb]e|f32le)",
    "webm": "opus|vorbis",
}
_RARE_IN_MP4 = "dts|alac|flac|opus"  # it holds these too, but many players are silent
_LOSSLESS_ENCODERS = {"mp4": "alac", "mov": "pcm_s24le", "matroska": "flac"}
_LOSSLESS_CODECS = "pcm_.*|flac|alac|truehd"
_MAX_CHANNELS = 8
# The channel layouts that players know in each codec. FLAC and PCM also take any other.
_COMMON_LAYOUTS = ("mono", "stereo", "3.0", "4.0", "quad", "5.0", "5.1", "7.1")
_LAYOUTS = {
    "aac": _COMMON_LAYOUTS,
    "libopus": ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1"),
    "alac": ("mono", "stereo", "3.0", "4.0", "5.0", "5.1", "6.1(back)", "7.1(wide)"),
}


class AudioFifo:
    """A queue that takes blocks of any length and gives exact counts of samples, then silence."""

    def __init__(self, blocks: Iterator[Samples], channels: int) -> None:
        self._pending = np.zeros((channels, 0), np.float32)
        silence = np.zeros((channels, _SILENCE_BLOCK_SAMPLES), np.float32)
        self._blocks = chain(blocks, repeat(silence))

    def read(self, count: int | None) -> Iterator[Samples]:
        """Yield the next `count` samples in blocks. With None, go on for ever."""
        while count is None or count > 0:
            if not self._pending.size:
                self._pending = next(self._blocks)
            block = self._pending[:, :count]
            self._pending = self._pending[:, block.shape[1] :]
            count = None if count is None else count - block.shape[1]
            if block.size:
                yield block


class AudioEncoder:
    """One audio stream of an output, which is encoded in step with the video.

    `tracks` has the source of each edit, or None where the edit is silent.
    """

    def __init__(
        self,
        output: OutputContainer,
        edits: Sequence[Edit],
        tracks: Sequence[Track | None],
        loops: bool,
        lossless: bool,
        note: Note,
    ) -> None:
        present = [track for track in tracks if track]
        name = _choose_encoder(present[0].codec or "", output.format.name, lossless, note)
        sources = {audio_format for track in present for audio_format in track.formats}
        self._layout = _choose_layout({layout for _, layout in sources}, name, note)
        codec = av.Codec(name, "w")
        self._rate = max(rate for rate, _ in sources)
        if codec.audio_rates and self._rate not in codec.audio_rates:
            self._rate = 48000
        stream = output.add_stream(name, self._rate, layout=self._layout)
        self._stream = cast(av.AudioStream, stream)
        self._stream.time_base = self._stream.codec_context.time_base = Fraction(1, self._rate)
        channels = self._stream.channels
        if name == "libopus" and channels > 2:
            # With the default mapping, the channels of 5.0 and 6.1 change places.
            self._stream.codec_context.options = {"mapping_family": "1"}
        if name in ("aac", "libopus"):
            self._stream.bit_rate = (128_000 if channels <= 2 else 80_000) * channels
        else:
            formats = codec.audio_formats or ()
            self._stream.format = max(formats, key=lambda fmt: fmt.bits)
        present[0].copy_tags(self._stream)
        self._blocks = _render_edits(edits, tracks, self._rate, self._layout, loops, note)
        self._fifo = AudioFifo(self._blocks, channels)
        self._samples_done = 0

    def iter_packets_until(self, time: Fraction) -> Iterator[Packet]:
        """Yield the packets up to `time`, holding back the samples that a last fade would need."""
        count = int((time - _FADE_SECONDS) * self._rate) - self._samples_done
        return self._encode(self._fifo.read(count))

    def finish(self, end: Fraction) -> Iterator[Packet]:
        """Yield the remaining packets, fading out at `end`, where the video ends."""
        count = round(end * self._rate) - self._samples_done
        yield from self._encode(_apply_fades(self._fifo.read(count), self._rate, False, count))
        yield from self._stream.encode(None)

    def close(self) -> None:
        """Close the source files."""
        self._blocks.close()

    def _encode(self, blocks: Iterator[Samples]) -> Iterator[Packet]:
        for block in blocks:
            interleaved = np.ascontiguousarray(block.T).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(interleaved, "flt", self._layout)
            frame.sample_rate, frame.time_base = self._rate, Fraction(1, self._rate)
            frame.pts = self._samples_done
            self._samples_done += frame.samples
            yield from self._stream.encode(frame)


def can_copy(track: Track, muxer: str, lossless: bool) -> bool:
    """Whether the container takes the track's packets as they are."""
    rare = f"|{_RARE_IN_MP4}" if lossless and muxer == "mp4" else ""
    copyable = _COPYABLE_CODECS[muxer] + rare
    return track.is_uniform and bool(re.fullmatch(copyable, track.codec or ""))


def _choose_encoder(codec: str, muxer: str, lossless: bool, note: Note) -> str:
    """Return the name of the encoder for audio that was in `codec`, and note what it loses."""
    if muxer == "webm":
        if lossless:
            note("Sound in .webm is encoded as Opus, which is lossy; .mkv keeps it exactly.")
        return "libopus"
    if lossless or (muxer != "mp4" and re.fullmatch(_LOSSLESS_CODECS, codec)):
        return _LOSSLESS_ENCODERS[muxer]
    if muxer == "mp4" and re.fullmatch(f"{_LOSSLESS_CODECS}|{_RARE_IN_MP4}", codec):
        option = format_option("lossless", True)
        note(f"The sound becomes AAC, which plays everywhere; {option} keeps its quality.")
    return "aac"


def _choose_layout(layouts: Collection[str], encoder: str, note: Note) -> str:
    """Return the smallest layout of an encoder that has a place for each channel of `layouts`."""
    sources = sorted(map(_complete_layout, layouts), key=lambda one: (one.nb_channels, one.name))
    widest = sources[-1]
    # Mono plays well from any speakers, so it needs no centre channel.
    needed = {name for one in sources if one.name != "mono" for name in _name_speakers(one)}
    candidates = [av.AudioLayout(name) for name in _LAYOUTS.get(encoder, _COMMON_LAYOUTS)]
    if encoder not in _LAYOUTS and widest.nb_channels <= _MAX_CHANNELS:
        candidates.insert(0, widest)

    def rank(layout: av.AudioLayout) -> tuple[bool, bool, int, int]:
        missing = needed - _name_speakers(layout)
        too_few = layout.nb_channels < min(widest.nb_channels, _MAX_CHANNELS)
        return "LFE" in missing, too_few, len(missing), layout.nb_channels

    chosen = min(candidates, key=rank)
    if widest.nb_channels > _MAX_CHANNELS:
        note(f"Sound with {widest.nb_channels} channels is mixed down to {chosen.name}.")
    elif _name_speakers(chosen) != _name_speakers(widest):
        note(f"Sound in {widest.name} becomes {chosen.name}, the nearest layout that players know.")
    return chosen.name


def _complete_layout(name: str) -> av.AudioLayout:
    """Give a bare count of channels the speakers that FFmpeg's resampler assumes for it."""
    layout = av.AudioLayout(name)
    if re.fullmatch(r"\d+ channels", name) and layout.nb_channels <= _MAX_CHANNELS:
        return av.AudioLayout(f"{layout.nb_channels}c")
    return layout


def _name_speakers(layout: av.AudioLayout) -> set[str]:
    """Name a layout's speakers. A single surround pair is the same at the side or the back."""
    names = {channel.name for channel in layout.channels}
    if "BL" in names:
        return names
    return {{"SL": "BL", "SR": "BR"}.get(name, name) for name in names}


def _render_edits(
    edits: Sequence[Edit],
    tracks: Sequence[Track | None],
    rate: int,
    layout: str,
    loops: bool,
    note: Note,
) -> Generator[Samples, None, None]:
    """Yield each edit's audio in turn, faded at the joins. An edit with no track is silent."""
    channels = av.AudioLayout(layout).nb_channels
    for index, ((edit, start, end), track) in enumerate(
        zip(iter_output_ranges(edits), tracks, strict=False)
    ):
        blocks = _decode_track(track, rate, layout, edit.start) if track else iter(())
        if (sound := read_ambience(edits, tracks, index, rate, layout)) is not None:
            note("The sound is ambient, so it goes on under the new frames.")
            blocks = ambience.sustain(blocks, sound, rate)
        if edit.is_retimed and (track or sound is not None):
            retime = resample if edit.sound == "tape" else stretch
            blocks = retime(AudioFifo(blocks, channels).read(None), SampleMap(edit, rate))
        count = None if end is None else round(end * rate) - round(start * rate)
        fade_in = loops or start > 0 or edit.start > 0
        yield from _apply_fades(AudioFifo(blocks, channels).read(count), rate, fade_in, count)


def read_ambience(
    edits: Sequence[Edit], tracks: Sequence[Track | None], index: int, rate: int, layout: str
) -> Samples | None:
    """Return the sound that is to go on in an edit, or None if there is none or it is not ambient.

    That is the end of the edit's own sound or of the last before it, or else the start of the next.
    """
    sounding = [i for i, track in enumerate(tracks) if track]
    if not (edits[index].ambient and sounding):
        return None
    nearest = max((i for i in sounding if i <= index), default=sounding[0])
    edit, track, count = edits[nearest], tracks[nearest], ambience.SAMPLE_SECONDS * rate
    assert track
    left = math.inf if edit.end is None else (edit.end - edit.start) * rate
    left = min(left, count) if nearest > index else left

    def is_wanted(block: Samples) -> bool:
        nonlocal left
        left -= block.shape[1]
        return bool(left >= 0)

    blocks = takewhile(is_wanted, _decode_track(track, rate, layout, edit.start))
    sound = ambience.keep_last(blocks, count, av.AudioLayout(layout).nb_channels)
    return ambience.find_ambience(sound, rate)


def _apply_fades(
    blocks: Iterator[Samples], rate: int, fade_in: bool, count: int | None
) -> Iterator[Samples]:
    """Fade in if `fade_in`, and out if the blocks are known to end after `count` samples."""
    length, done = float(_FADE_SECONDS * rate), 0
    for block in blocks:
        first, done = done, done + block.shape[1]
        if (first >= length or not fade_in) and (count is None or done + length <= count):
            yield block
            continue
        index = np.arange(first, done)
        to_end = length if count is None else count - 1 - index
        edge = np.minimum(index if fade_in else length, to_end)
        gain = 0.5 - 0.5 * np.cos(np.pi * np.minimum(edge / length, 1))
        yield block * gain.astype(np.float32)


def _fade_out_at_end(blocks: Iterator[Samples], rate: int) -> Iterator[Samples]:
    """Fade out blocks whose length is not known, by holding back their last samples."""
    length, tail = math.ceil(_FADE_SECONDS * rate), None
    for block in blocks:
        both = block if tail is None else np.concatenate([tail, block], axis=1)
        yield both[:, :-length]
        tail = both[:, -length:]
    if tail is not None:
        yield from _apply_fades(iter([tail]), rate, False, tail.shape[1])


def _to_block(frame: av.AudioFrame) -> Samples:
    # Interleaved, since PyAV miscounts the planes of frames with eight channels.
    return frame.to_ndarray().astype(np.float32, copy=False).reshape(frame.samples, -1).T


def _decode_track(track: Track, rate: int, layout: str, start: Fraction) -> Iterator[Samples]:
    """Yield a track from `start` seconds on, faded at discontinuities and silent in gaps."""
    channels, position = av.AudioLayout(layout).nb_channels, round(start * rate)
    for window, packets in track.read_pieces(start):
        if window.end is not None and window.end * rate <= position:
            continue
        fade_in = window.start is not None and window.start * rate >= position
        if fade_in:
            silence = round((window.start or 0) * rate) - position
            yield from AudioFifo(iter(()), channels).read(silence)
            position += silence
        frames = decode_audio(packets)
        if start and not fade_in:
            frames = _align_frames(frames, track, start)
        blocks = _place_frames(frames, rate, layout, position, window)
        for block in _apply_fades(_fade_out_at_end(blocks, rate), rate, fade_in, None):
            position += block.shape[1]
            yield block


def _align_frames(
    frames: Iterator[av.AudioFrame], track: Track, start: Fraction
) -> Iterator[av.AudioFrame]:
    """Give frames that follow a seek the times that counting samples from the start would.

    Matroska rounds timestamps to a millisecond. Most codecs' frames are all of one length, though,
    so the exact time is the nearest one that is a whole number of frames into the track.
    """
    from_start = (frame for _, piece in track.read_pieces() for frame in decode_audio(piece))
    head = list(islice(from_start, _GRID_FRAMES))
    if len(head) < _GRID_FRAMES:
        yield from frames
        return
    origin = round((head[0].time or 0) * head[0].rate) + head[0].samples
    step = math.gcd(*(frame.samples for frame in head[1:]))
    for number, frame in enumerate(frames):
        position = round((frame.time or 0) * frame.rate)
        # A decoder may trim its first frame, as if the track began there.
        if number == 0 and position >= origin and position + frame.samples < start * frame.rate:
            continue
        nearest = origin + round((position - origin) / step) * step
        is_near = abs(nearest - position) <= 2 * frame.rate * (frame.time_base or 0)
        frame.pts, frame.time_base = nearest if is_near else position, Fraction(1, frame.rate)
        yield frame


def _place_frames(
    decoded: Iterator[av.AudioFrame], rate: int, layout: str, position: int, window: TrackWindow
) -> Iterator[Samples]:
    """Yield the samples from `position` to the window's end, each where its timestamp puts it."""
    channels = av.AudioLayout(layout).nb_channels
    expected = None  # the sample after the last one decoded
    for _, frames in groupby(decoded, lambda f: (f.format.name, f.layout.name, f.rate)):
        resampler = av.AudioResampler("flt", layout, rate)
        for frame in chain.from_iterable(map(resampler.resample, chain(frames, [None]))):
            first = round((frame.time or 0) * rate)
            if expected is not None and abs(first - expected) < MAX_DRIFT_SECONDS * rate:
                first = expected
            expected = first + frame.samples
            stop = expected if window.end is None else min(expected, round(window.end * rate))
            if stop > max(first, position):
                yield from AudioFifo(iter(()), channels).read(first - position)
                yield _to_block(frame)[:, max(0, position - first) : stop - first]
                position = stop


def measure_overhang(
    track: Track, edits: Sequence[Edit], end: Fraction | None
) -> tuple[float, float]:
    """Return the seconds of audible audio before the video starts, and after it ends at `end`.

    Those of joined recordings are added up, as far as `edits` reach. With no `end`, audio after
    the last is not measured.
    """
    before = after = 0.0
    since, until = find_extent(edits)
    for window, packets in track.read_pieces(since, None if end else until):
        start = float(window.start or 0)
        stop = float(window.end or end or math.inf)
        if stop < since or (until is not None and start >= until):
            continue
        if stop == math.inf:
            packets = takewhile(partial(_is_outside, start, stop), packets)
        first, last = start, stop
        for frame in decode_audio(filter(partial(_is_outside, start, stop), packets)):
            for floats in av.AudioResampler("flt").resample(frame):
                amplitude = np.abs(_to_block(floats)).max(axis=0)
                audible = np.flatnonzero(amplitude > _MIN_AUDIBLE_AMPLITUDE)
                times = (frame.time or 0) + audible / frame.rate
                first, last = times.min(initial=first), times.max(initial=last)
        before += start - first
        after += last - stop if last > stop else 0
        if stop == math.inf:
            break
    return before, after


def find_extent(edits: Sequence[Edit]) -> tuple[Fraction, Fraction | None]:
    """Return the earliest start and the latest end of some edits of one file."""
    ends = [edit.end for edit in edits if edit.end is not None]
    return min(edit.start for edit in edits), max(ends) if len(ends) == len(edits) else None


def _is_outside(start: float, stop: float, packet: Packet) -> bool:
    """Whether a packet starts outside the times from `start` to `stop`."""
    return not start <= (packet.pts or 0) * packet.time_base < stop
