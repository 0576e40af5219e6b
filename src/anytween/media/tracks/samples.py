"""An edit list's sound as one endless run of samples, each block (channels, samples)."""

import math
from collections.abc import Generator, Iterator, Sequence
from fractions import Fraction
from itertools import chain, groupby, repeat
from typing import cast

import av
import numpy as np
from numpy.typing import NDArray

from anytween.media import filters
from anytween.media.tracks.contents import Track
from anytween.timeline import Span, placed

Samples = NDArray[np.float32]
FADE = Fraction(5, 1000)  # seconds
_BLOCK = 4096
_DRIFT = 0.02  # seconds by which timestamps may differ from the count of samples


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
        blocks = _tapered(_decoded(track, rate, layout, span.start), rate) if track else iter(())
        if span.slow != 1 and track:
            blocks = _stretched(Tape(blocks, channels).read(None), rate, layout, span.slow)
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
    """A track from `start` on, with silence wherever its timestamps leave a gap."""
    channels, position = av.AudioLayout(layout).nb_channels, round(start * rate)
    following = None  # the sample after the last one decoded
    for _, frames in groupby(_frames(track), lambda f: (f.format.name, f.layout.name, f.rate)):
        resampler = av.AudioResampler("flt", layout, rate)
        for frame in chain.from_iterable(map(resampler.resample, chain(frames, [None]))):
            first = round((frame.time or 0) * rate)
            if following is not None and abs(first - following) < _DRIFT * rate:
                first = following
            following = first + frame.samples
            if following > position:
                yield from Tape(iter(()), channels).read(first - position)
                yield _as_block(frame)[:, max(0, position - first) :]
                position = following


def _frames(track: Track) -> Iterator[av.AudioFrame]:
    for packet in track.packets():
        try:
            yield from cast("av.Packet[av.AudioStream]", packet).decode()
        except av.FFmpegError:  # a damaged packet leaves a gap
            continue


def _stretched(
    blocks: Iterator[Samples], rate: int, layout: str, slow: Fraction
) -> Iterator[Samples]:
    """The same pitch, `slow` times as long. One stage of atempo can at most halve or double."""
    stages = max(1, math.ceil(abs(math.log2(slow))))
    tempo = min(max(float(slow) ** (-1 / stages), 0.5), 2)
    if slow > 1:  # atempo then runs early by a quarter of its window
        window = 2 ** math.ceil(math.log2(rate // 24))
        lead = np.zeros((av.AudioLayout(layout).nb_channels, window // 4), np.float32)
        blocks = chain([lead], blocks)
    frames = (as_frame(block, rate, layout) for block in blocks)
    return map(_as_block, filters.run(frames, [("atempo", repr(tempo))] * stages))
