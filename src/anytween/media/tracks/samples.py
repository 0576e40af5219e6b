"""An edit list's sound as one endless run of samples, each block (channels, samples)."""

import math
from collections.abc import Generator, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import chain, groupby, repeat, takewhile
from typing import Any

import av
import numpy as np

from anytween.media.tracks.contents import DRIFT_SECONDS, Track, Window, decode_sound
from anytween.media.tracks.stretching import Samples, stretch
from anytween.timeline import Span, placed

FADE = Fraction(5, 1000)  # seconds
_BLOCK = 4096
_AUDIBLE_LEVEL = 0.001  # -60 dBFS


class Tape:
    """Blocks of any length in, exact counts of samples out. Silence follows the last block."""

    def __init__(self, blocks: Iterator[Samples], channels: int) -> None:
        self._rest = np.zeros((channels, 0), np.float32)
        self._blocks = chain(blocks, repeat(np.zeros((channels, _BLOCK), np.float32)))

    def read(self, count: int | None) -> Iterator[Samples]:
        """The next `count` samples, or all of them, in blocks."""
        while count is None or count > 0:
            if not self._rest.size:
                self._rest = next(self._blocks)
            block = self._rest[:, :count]
            self._rest = self._rest[:, block.shape[1] :]
            count = None if count is None else count - block.shape[1]
            if block.size:
                yield block


def edited(
    edits: Sequence[Span], tracks: Sequence[Track | None], rate: int, layout: str, loops: bool
) -> Generator[Samples, None, None]:
    """Each span's track in turn, faded at the joins. A span without one is silent."""
    channels = av.AudioLayout(layout).nb_channels
    for (span, start, end), track in zip(placed(edits), tracks, strict=False):
        blocks = _decoded(track, rate, layout, span.start) if track else iter(())
        if span.slow != 1 and track:
            blocks = stretch(Tape(blocks, channels).read(None), rate, span.slow)
        count = None if end is None else round(end * rate) - round(start * rate)
        rises = loops or start > 0 or span.start > 0
        yield from faded(Tape(blocks, channels).read(count), rate, rises, count)


def faded(
    blocks: Iterator[Samples], rate: int, rises: bool, count: int | None
) -> Iterator[Samples]:
    """Fade in if `rises`, and out if the blocks are known to end after `count` samples."""
    length, done = float(FADE * rate), 0
    for block in blocks:
        index = np.arange(done, done + block.shape[1])
        done += block.shape[1]
        edge = np.minimum(
            index if rises else length, length if count is None else count - 1 - index
        )
        gain = 0.5 - 0.5 * np.cos(np.pi * np.minimum(edge / length, 1))
        yield block * gain.astype(np.float32)


def _tapered(blocks: Iterator[Samples], rate: int) -> Iterator[Samples]:
    """Faded out wherever they end, which may be before their span does."""
    length, tail = math.ceil(FADE * rate), None
    for block in blocks:
        both = block if tail is None else np.concatenate([tail, block], axis=1)
        yield both[:, :-length]
        tail = both[:, -length:]
    if tail is not None:
        yield from faded(iter([tail]), rate, False, tail.shape[1])


def as_frame(block: Samples, rate: int, layout: str) -> av.AudioFrame:
    """A block as FFmpeg takes it."""
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block.T).reshape(1, -1), "flt", layout)
    frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
    return frame


def _as_block(frame: av.AudioFrame) -> Samples:
    # Interleaved, since PyAV miscounts the planes of frames with eight channels.
    return frame.to_ndarray().astype(np.float32, copy=False).reshape(frame.samples, -1).T


def _decoded(track: Track, rate: int, layout: str, start: Fraction) -> Iterator[Samples]:
    """A track from `start` on, faded at its discontinuities, and silent in its gaps."""
    channels, position = av.AudioLayout(layout).nb_channels, round(start * rate)
    for window, packets in track.read_pieces():
        if window.end is not None and window.end * rate <= position:
            continue
        rises = window.start is not None and window.start * rate >= position
        if rises:
            silence = round((window.start or 0) * rate) - position
            yield from Tape(iter(()), channels).read(silence)
            position += silence
        blocks = _place_frames(decode_sound(packets), rate, layout, position, window)
        for block in faded(_tapered(blocks, rate), rate, rises, None):
            position += block.shape[1]
            yield block


def _place_frames(
    decoded: Iterator[av.AudioFrame], rate: int, layout: str, position: int, window: Window
) -> Iterator[Samples]:
    """Yield the samples from `position` to the window's end, each where its timestamp puts it."""
    channels = av.AudioLayout(layout).nb_channels
    following = None  # the sample after the last one decoded
    for _, frames in groupby(decoded, lambda f: (f.format.name, f.layout.name, f.rate)):
        resampler = av.AudioResampler("flt", layout, rate)
        for frame in chain.from_iterable(map(resampler.resample, chain(frames, [None]))):
            first = round((frame.time or 0) * rate)
            if following is not None and abs(first - following) < DRIFT_SECONDS * rate:
                first = following
            following = first + frame.samples
            stop = following if window.end is None else min(following, round(window.end * rate))
            if stop > max(first, position):
                yield from Tape(iter(()), channels).read(first - position)
                yield _as_block(frame)[:, max(0, position - first) : stop - first]
                position = stop


def measure_overhang(track: Track, end: Fraction | None) -> tuple[float, float]:
    """Return the seconds of audible sound before the picture starts, and after it ends at `end`.

    Those of joined recordings are added up. With no `end`, sound after the last is not measured.
    """
    before = after = 0.0
    for window, packets in track.read_pieces():
        start = float(window.start or 0)
        stop = float(window.end or end or math.inf)
        if stop == math.inf:
            packets = takewhile(partial(_is_outside, start, stop), packets)
        first, last = start, stop
        for frame in decode_sound(filter(partial(_is_outside, start, stop), packets)):
            for floats in av.AudioResampler("flt").resample(frame):
                audible = np.flatnonzero(np.abs(_as_block(floats)).max(axis=0) > _AUDIBLE_LEVEL)
                times = (frame.time or 0) + audible / frame.rate
                first, last = times.min(initial=first), times.max(initial=last)
        before += start - first
        after += last - stop if last > stop else 0
    return before, after


def _is_outside(start: float, stop: float, packet: "av.Packet[Any]") -> bool:
    return not start <= (packet.pts or 0) * packet.time_base < stop
