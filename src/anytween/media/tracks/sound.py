"""One sound track of an output: copied if it can be, else encoded anew."""

import re
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction
from typing import Any, cast

import av
from av.container import OutputContainer

from anytween.media.tracks.contents import Track
from anytween.media.tracks.samples import FADE, Tape, as_frame, edited, faded
from anytween.media.tracks.stretching import Samples
from anytween.timeline import Note, Span

# What players expect in each container, which is less than FFmpeg would put there.
_COPIED = {
    "mp4": "aac|mp3|e?ac3",
    "mov": r"aac|mp3|e?ac3|alac|pcm_(u8|[sf](16|24|32)[lb]e)",
    "matroska": r"aac|mp[23]|e?ac3|dts|truehd|alac|flac|opus|vorbis|pcm_(u8|s\d\d[lb]e|f32le)",
    "webm": "opus|vorbis",
}
_RARE_IN_MP4 = "dts|alac|flac|opus"  # it holds these too, but many players are silent
_EXACT_ENCODERS = {"mp4": "alac", "mov": "pcm_s24le", "matroska": "flac"}
_EXACT_CODECS = "pcm_.*|flac|alac|truehd"
_MOST_CHANNELS = 8
# The channel layouts that players know in each codec. FLAC and PCM also take any other.
_COMMON_LAYOUTS = ("mono", "stereo", "3.0", "4.0", "quad", "5.0", "5.1", "7.1")
_LAYOUTS = {
    "aac": _COMMON_LAYOUTS,
    "libopus": ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1"),
    "alac": ("mono", "stereo", "3.0", "4.0", "5.0", "5.1", "6.1(back)", "7.1(wide)"),
}


def can_copy(track: Track, muxer: str, lossless: bool) -> bool:
    """Whether the container takes the track's packets as they are."""
    rare = f"|{_RARE_IN_MP4}" if lossless and muxer == "mp4" else ""
    return track.is_uniform and bool(re.fullmatch(_COPIED[muxer] + rare, track.codec or ""))


def choose_layout(layouts: Collection[str], encoder: str, note: Note) -> str:
    """Return the smallest layout of an encoder that has a place for each channel of `layouts`."""
    sources = sorted(map(_complete_layout, layouts), key=lambda one: (one.nb_channels, one.name))
    widest = sources[-1]
    # Mono plays well from any speakers, so it needs no centre channel.
    needed = {name for one in sources if one.name != "mono" for name in _name_speakers(one)}
    candidates = [av.AudioLayout(name) for name in _LAYOUTS.get(encoder, _COMMON_LAYOUTS)]
    if encoder not in _LAYOUTS and widest.nb_channels <= _MOST_CHANNELS:
        candidates.insert(0, widest)

    def rank(layout: av.AudioLayout) -> tuple[bool, bool, int, int]:
        missing = needed - _name_speakers(layout)
        too_few = layout.nb_channels < min(widest.nb_channels, _MOST_CHANNELS)
        return "LFE" in missing, too_few, len(missing), layout.nb_channels

    chosen = min(candidates, key=rank)
    if widest.nb_channels > _MOST_CHANNELS:
        note(f"Sound with {widest.nb_channels} channels is mixed down to {chosen.name}.")
    elif _name_speakers(chosen) != _name_speakers(widest):
        note(f"Sound in {widest.name} becomes {chosen.name}, the nearest layout that players know.")
    return chosen.name


def _complete_layout(name: str) -> av.AudioLayout:
    """Give a bare count of channels the speakers that FFmpeg's resampler assumes for it."""
    layout = av.AudioLayout(name)
    if re.fullmatch(r"\d+ channels", name) and layout.nb_channels <= _MOST_CHANNELS:
        return av.AudioLayout(f"{layout.nb_channels}c")
    return layout


def _name_speakers(layout: av.AudioLayout) -> set[str]:
    """Name a layout's speakers. A single surround pair is the same at the side or the back."""
    names = {channel.name for channel in layout.channels}
    if "BL" in names:
        return names
    return {{"SL": "BL", "SR": "BR"}.get(name, name) for name in names}


class Sound:
    """Encodes an edit list's sound as far as the picture has got."""

    def __init__(
        self,
        output: OutputContainer,
        edits: Sequence[Span],
        tracks: Sequence[Track | None],
        loops: bool,
        lossless: bool,
        note: Note,
    ) -> None:
        present, muxer = [track for track in tracks if track], output.format.name
        exact = lossless or (muxer != "mp4" and re.fullmatch(_EXACT_CODECS, present[0].codec or ""))
        name = "libopus" if muxer == "webm" else _EXACT_ENCODERS[muxer] if exact else "aac"
        if lossless and muxer == "webm":
            note("Sound in .webm is encoded as Opus, which is lossy; .mkv keeps it exactly.")
        unusual = re.fullmatch(f"{_EXACT_CODECS}|{_RARE_IN_MP4}", present[0].codec or "")
        if unusual and muxer == "mp4" and not lossless:
            note("The sound becomes AAC, which plays everywhere; --lossless keeps its quality.")
        sources = {one for track in present for one in track.formats}
        self._layout = choose_layout({layout for _, layout in sources}, name, note)
        codec = av.Codec(name, "w")
        self._rate = max(rate for rate, _ in sources)
        if codec.audio_rates and self._rate not in codec.audio_rates:
            self._rate = 48000
        self._stream = cast(
            av.AudioStream, output.add_stream(name, self._rate, layout=self._layout)
        )
        self._stream.time_base = self._stream.codec_context.time_base = Fraction(1, self._rate)
        channels = self._stream.channels
        if name == "libopus" and channels > 2:
            # With the default mapping, the channels of 5.0 and 6.1 change places.
            self._stream.codec_context.options = {"mapping_family": "1"}
        if name in ("aac", "libopus"):
            self._stream.bit_rate = (128_000 if channels <= 2 else 80_000) * channels
        else:
            formats = codec.audio_formats or ()
            self._stream.format = max(formats, key=lambda one: one.bits)
        present[0].label(self._stream)
        self._blocks = edited(edits, tracks, self._rate, self._layout, loops)
        self._tape = Tape(self._blocks, channels)
        self._done = 0

    def until(self, time: Fraction) -> Iterator["av.Packet[Any]"]:
        """Packets up to `time`, short of what a closing fade would need."""
        return self._encoded(self._tape.read(int((time - FADE) * self._rate) - self._done))

    def finish(self, end: Fraction) -> Iterator["av.Packet[Any]"]:
        """The rest, which fades out where the picture ends."""
        count = round(end * self._rate) - self._done
        yield from self._encoded(faded(self._tape.read(count), self._rate, False, count))
        yield from self._stream.encode(None)

    def close(self) -> None:
        """Let go of the source files."""
        self._blocks.close()

    def _encoded(self, blocks: Iterator[Samples]) -> Iterator["av.Packet[Any]"]:
        for block in blocks:
            frame = as_frame(block, self._rate, self._layout)
            frame.pts = self._done
            self._done += frame.samples
            yield from self._stream.encode(frame)
