"""Changing the speed of sound at its own pitch, with every sudden start and stop on time.

The method is waveform-similarity overlap-add (WSOLA). Plain WSOLA, such as FFmpeg's atempo, copies
grains that reach across an attack, so a sound slowed 8 times is heard 150 ms early. Here sudden
changes of level are anchors: each lands on its exact time, and no grain reaches across one.
"""

from collections import deque
from collections.abc import Iterator
from fractions import Fraction

import cv2
import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]  # (channels, samples)
_HOP_SECONDS = 0.012
_SEARCH_SECONDS = 0.025  # a whole period of 40 Hz
_SPLICE_SECONDS = 0.003  # the cross-fade into an anchor
_ANCHOR_GAP_SECONDS = 0.06  # leaves room for three hops, a splice and a search between anchors
_LOUD_SECONDS, _QUIET_SECONDS = 0.01, 0.02  # the windows compared on the two sides of an anchor
_POWER_RATIO = 3  # between those windows
_POWER_FLOOR = 1e-7
_SCAN_SECONDS = 0.5


class _Source:
    """A sliding window on endless blocks of samples, which finds the anchors as it moves."""

    def __init__(self, blocks: Iterator[Samples], rate: int) -> None:
        self._blocks, self._rate = blocks, rate
        first = next(blocks)
        self._start = -rate  # silence comes before the first sample
        self._samples = np.pad(first, ((0, 0), (rate, 0)))
        self._anchors: deque[int] = deque()
        self._scanned = 0

    def read(self, start: int, count: int) -> Samples:
        """Return `count` samples from sample number `start`."""
        blocks, missing = [self._samples], start + count - self._start - self._samples.shape[1]
        while missing > 0:
            blocks.append(next(self._blocks))
            missing -= blocks[-1].shape[1]
        if len(blocks) > 1:
            self._samples = np.concatenate(blocks, axis=1)
        return self._samples[:, start - self._start :][:, :count]

    def forget(self, before: int) -> None:
        """Let go of the samples that lie over a second before this one."""
        count = max(0, min(before, self._scanned) - self._rate - self._start)
        self._samples, self._start = self._samples[:, count:], self._start + count

    def find_anchor(self, after: int, horizon: int) -> int:
        """Return the first anchor after a sample, or `horizon` if none comes sooner."""
        count, margin = round(_SCAN_SECONDS * self._rate), self._rate // 10
        while self._anchors and self._anchors[0] <= after:
            self._anchors.popleft()
        while not self._anchors and self._scanned < horizon:
            start = self._scanned - margin
            found = start + _find_anchors(self.read(start, count + 2 * margin), self._rate)
            first = max(self._scanned, after + 1)
            self._scanned += count
            self._anchors.extend(found[(found >= first) & (found < self._scanned)].tolist())
        return min(self._anchors[0], horizon) if self._anchors else horizon


def stretch(blocks: Iterator[Samples], rate: int, slow: Fraction) -> Iterator[Samples]:
    """Make endless blocks of sound last `slow` times as long."""
    hop, search, splice = (
        max(1, round(seconds * rate))
        for seconds in (_HOP_SECONDS, _SEARCH_SECONDS, _SPLICE_SECONDS)
    )
    reach = 2 * hop + splice  # the most that is played from where a grain starts
    source = _Source(blocks, rate)
    written, anchor = 0, 0
    playing = min(0, source.find_anchor(0, reach) - reach)  # the next sample of the current grain
    while True:
        horizon = round((written + reach) / slow) + reach + search + rate // 10
        next_anchor = source.find_anchor(anchor, horizon)
        remaining = round(next_anchor * slow) - written
        if remaining <= hop + splice:
            block = source.read(playing, remaining).copy()
            count = min(splice, remaining)
            approach = source.read(next_anchor - count, count)
            block[:, remaining - count :] = _cross_fade(block[:, remaining - count :], approach)
            playing = anchor = next_anchor
        elif written == round(anchor * slow):  # an attack is played once, as it is
            block = source.read(playing, hop)
            playing += hop
        else:
            centred = round((written + hop) / slow) - hop - search // 2
            last = min(max(centred, anchor + hop) + search, next_anchor - reach)
            first = min(max(last - search, anchor + hop), last)
            fading = source.read(playing, hop)
            grain = first + _find_best_match(source.read(first, last - first + hop), fading)
            block = _cross_fade(fading, source.read(grain, hop))
            playing = grain + hop
        written += block.shape[1]
        source.forget(playing)
        yield block


def _cross_fade(old: Samples, new: Samples) -> Samples:
    gain = np.sin(np.linspace(0, np.pi / 2, old.shape[1], dtype=np.float32)) ** 2
    return np.asarray(old + (new - old) * gain, np.float32)


def _find_best_match(region: Samples, template: Samples) -> int:
    """Return the offset in `region` at which the waveform is most like `template`."""
    likeness = sum(np.correlate(*channel) for channel in zip(region, template, strict=True))
    energy = np.cumsum(np.square(region, dtype=np.float64).sum(axis=0))
    energy = energy[template.shape[1] - 1 :] - np.append(0, energy[: -template.shape[1]])
    return int(np.argmax(likeness / np.sqrt(np.maximum(energy, 0) + _POWER_FLOOR)))


def _find_anchors(samples: Samples, rate: int) -> NDArray[np.intp]:
    """Return where the level of any channel suddenly rises or falls."""
    # The differences bring out a high sound that starts over a low one.
    bands = np.concatenate([samples, np.diff(samples, prepend=samples[:, :1])])
    power = np.square(bands, dtype=np.float64)
    rises, falls = _score_rises(power, rate), _score_rises(power[:, ::-1], rate)[::-1]
    gap = np.ones((1, 2 * round(_ANCHOR_GAP_SECONDS * rate) + 1), np.uint8)

    def spread_peaks(score: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(cv2.dilate(score[None], gap)[0], np.float64)

    # A start matters more than the stop of the same short sound, or of the one before it.
    score = np.where(spread_peaks(rises) > falls / 10, rises, falls)
    peaks = np.flatnonzero((score > 0) & (score == spread_peaks(score)))
    peaks = peaks[np.diff(peaks, append=2 * len(score)) > gap.size // 2]
    # A click scores the same from anywhere within a window before it, so look for its first sample.
    for number, peak in enumerate(peaks):
        if score[peak] == rises[peak]:
            level = power[:, peak : peak + max(1, round(_LOUD_SECONDS * rate))].sum(axis=0)
            peaks[number] += np.argmax(level >= level.max() / 10)
    return peaks


def _score_rises(power: NDArray[np.float64], rate: int) -> NDArray[np.float64]:
    """Score each sample by how far the power after it exceeds a multiple of the power before."""
    loud, quiet = (max(1, round(seconds * rate)) for seconds in (_LOUD_SECONDS, _QUIET_SECONDS))
    energy = np.cumsum(np.pad(power, ((0, 0), (1, 0))), axis=1)
    until_now = energy[:, quiet:-loud]
    after = (energy[:, quiet + loud :] - until_now) / loud
    before = (until_now - energy[:, : -quiet - loud]) / quiet
    score = (after - _POWER_RATIO * before - _POWER_FLOOR).max(axis=0)
    return np.pad(np.maximum(score, 0), (quiet, loud - 1))
