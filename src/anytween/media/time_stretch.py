"""Change the speed of audio without changing its pitch, keeping sudden sounds on time.

The method is waveform-similarity overlap-add (WSOLA; Verhelst and Roelands, 1993). The output is a
chain of short pieces of the input, called grains, each cross-faded in where its waveform best
continues the one before. Plain WSOLA, such as FFmpeg's atempo, copies grains that reach across an
attack, so a sound slowed 8 times is heard 150 ms early. Here each sudden change of level is an
anchor: it lands on its exact time, and no grain reaches across it.
"""

from collections import deque
from collections.abc import Iterator
from fractions import Fraction

import cv2
import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]  # (channels, samples)

_HOP_SECONDS = 0.012  # between grains near an anchor
_LONG_HOP_SECONDS = 0.024  # and elsewhere, since frequent joins make a chord rough
_SEARCH_SECONDS = 0.025  # for a grain's best start: a whole period of 40 Hz
_SPLICE_SECONDS = 0.003  # the cross-fade into an anchor
_ANCHOR_GAP_SECONDS = 0.06  # leaves room for three hops, a splice and a search between anchors
_LOUD_SECONDS, _QUIET_SECONDS = 0.01, 0.02  # the windows compared on the two sides of an anchor
_BEAT_SECONDS = 0.04  # the longer window that tells an attack from the beats of a low chord
_ONSET_POWER_RATIO = 3  # between the loud window and each of the others
_POWER_FLOOR = 1e-7
_SCAN_SECONDS = 0.5  # of input searched for anchors at once


def stretch(blocks: Iterator[Samples], rate: int, slow: Fraction) -> Iterator[Samples]:
    """Yield the audio of `blocks`, which must never end, made to last `slow` times as long."""
    hop, long_hop, search, splice = (
        max(1, round(seconds * rate))
        for seconds in (_HOP_SECONDS, _LONG_HOP_SECONDS, _SEARCH_SECONDS, _SPLICE_SECONDS)
    )
    reach = 2 * hop + splice  # the most that is played from where a short grain starts
    source = _InputWindow(blocks, rate)
    written, anchor = 0, 0  # the output's length, and the input's last anchor, in samples
    playing = min(0, source.find_anchor(0, reach) - reach)  # the next sample of the current grain
    while True:
        horizon = round((written + reach) / slow) + reach + search + rate // 10
        next_anchor = source.find_anchor(anchor, horizon)
        remaining = round(next_anchor * slow) - written
        if remaining <= hop + splice:  # play on, and fade into the anchor just as it is due
            block = source.read(playing, remaining).copy()
            count = min(splice, remaining)
            approach = source.read(next_anchor - count, count)
            block[:, remaining - count :] = _cross_fade(block[:, remaining - count :], approach)
            playing = anchor = next_anchor
        elif written == round(anchor * slow):  # an attack is played once, as it is
            block = source.read(playing, hop)
            playing += hop
        else:  # fade into a grain that starts from `first` to `last`, between the two anchors
            has_room = min(remaining, next_anchor - playing) > long_hop + reach + search
            count = long_hop if has_room else hop
            centred = round((written + count) / slow) - count - search // 2
            last = min(max(centred, anchor + hop) + search, next_anchor - count - hop - splice)
            first = min(max(last - search, anchor + hop), last)
            fading = source.read(playing, count)
            grain = first + _find_best_match(source.read(first, last - first + count), fading)
            block = _cross_fade(fading, source.read(grain, count))
            playing = grain + count
        written += block.shape[1]
        source.forget(playing)
        yield block


class _InputWindow:
    """Random access to the recent part of an endless input, and to the anchors in it."""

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
        """Drop the samples that lie over a second before sample number `before`."""
        count = max(0, min(before, self._scanned) - self._rate - self._start)
        self._samples, self._start = self._samples[:, count:], self._start + count

    def find_anchor(self, after: int, horizon: int) -> int:
        """Return the first anchor after sample `after`, or `horizon` if none comes sooner."""
        count, margin = round(_SCAN_SECONDS * self._rate), self._rate // 10
        while self._anchors and self._anchors[0] <= after:
            self._anchors.popleft()
        while not self._anchors and self._scanned < horizon:
            start = self._scanned - margin
            found = start + _find_transients(self.read(start, count + 2 * margin), self._rate)
            first = max(self._scanned, after + 1)
            self._scanned += count
            self._anchors.extend(found[(found >= first) & (found < self._scanned)].tolist())
        return min(self._anchors[0], horizon) if self._anchors else horizon


def _cross_fade(old: Samples, new: Samples) -> Samples:
    """Fade from one block to another of the same length, along a raised cosine."""
    gain = np.sin(np.linspace(0, np.pi / 2, old.shape[1], dtype=np.float32)) ** 2
    return np.asarray(old + (new - old) * gain, np.float32)


def _find_best_match(region: Samples, template: Samples) -> int:
    """Return the offset in `region` at which the waveform is most like `template`."""
    correlation = sum(np.correlate(*channel) for channel in zip(region, template, strict=True))
    energy = np.cumsum(np.square(region, dtype=np.float64).sum(axis=0))
    energy = energy[template.shape[1] - 1 :] - np.append(0, energy[: -template.shape[1]])
    return int(np.argmax(correlation / np.sqrt(np.maximum(energy, 0) + _POWER_FLOOR)))


def _find_transients(samples: Samples, rate: int) -> NDArray[np.intp]:
    """Return the sample numbers at which the level of any channel suddenly rises or falls."""
    # The differences bring out a high sound that starts over a low one.
    bands = np.concatenate([samples, np.diff(samples, prepend=samples[:, :1])])
    power = np.square(bands, dtype=np.float64)
    rises, falls = _score_onsets(power, rate), _score_onsets(power[:, ::-1], rate)[::-1]
    gap = np.ones((1, 2 * round(_ANCHOR_GAP_SECONDS * rate) + 1), np.uint8)

    def max_filter(score: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(cv2.dilate(score[None], gap)[0], np.float64)

    # A start matters more than the stop of the same short sound, or of the one before it.
    score = np.where(max_filter(rises) > falls / 10, rises, falls)
    peaks = np.flatnonzero((score > 0) & (score == max_filter(score)))
    peaks = peaks[np.diff(peaks, append=2 * len(score)) > gap.size // 2]
    # A click scores the same from anywhere within a window before it, so look for its first sample.
    for number, peak in enumerate(peaks):
        if score[peak] == rises[peak]:
            level = power[:, peak : peak + max(1, round(_LOUD_SECONDS * rate))].sum(axis=0)
            peaks[number] += np.argmax(level >= level.max() / 10)
    return peaks


def _score_onsets(power: NDArray[np.float64], rate: int) -> NDArray[np.float64]:
    """Score each sample by how far the power after it exceeds a multiple of the power before."""
    loud, quiet, beat = (
        max(1, round(seconds * rate)) for seconds in (_LOUD_SECONDS, _QUIET_SECONDS, _BEAT_SECONDS)
    )
    energy = np.cumsum(np.pad(power, ((0, 0), (1, 0))), axis=1)
    until_now = energy[:, beat:-loud]
    after = (energy[:, beat + loud :] - until_now) / loud
    score, sustained = (
        after - _ONSET_POWER_RATIO * (until_now - energy[:, beat - count : -count - loud]) / count
        for count in (quiet, beat)
    )
    is_rise = np.minimum(score, sustained) > _POWER_FLOOR
    return np.pad((score * is_rise).max(axis=0), (beat, loud - 1))
