"""Finding the moments at which a sound suddenly starts or stops."""

from collections import deque
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from anytween.media.samples import Samples, SampleWindow

_GAP_SECONDS = 0.02  # the least between two transients; closer ones are heard as one
_STOP_GAP_SECONDS = 0.06  # the least between a stop and any other transient
_LOUD_SECONDS, _QUIET_SECONDS = 0.01, 0.02  # the windows compared on the two sides of one
_BEAT_SECONDS = 0.04  # the longer window that tells an attack from the beats of a low chord
_ONSET_POWER_RATIO = 3  # between the loud window and each of the others
_STOP_POWER_RATIO = 20  # the same for a stop, which the fall of a decay must not pass for
_SHARP_POWER_RATIO = 8  # or for a start against a short window alone, as in a double hit
_SHARP_SECONDS = 0.013  # a period of the lowest voices, whose pulses are no hits
_SCAN_SECONDS, _MARGIN_SECONDS = 0.5, 0.1  # searched at once, and read on each side of that
POWER_FLOOR = 1e-7


class TransientScanner:
    """Finds the transients of an endless sound, no further ahead than it is asked to."""

    def __init__(self, source: SampleWindow, rate: int) -> None:
        self._source, self._rate = source, rate
        self._found: deque[int] = deque()
        self._scanned = 0

    def find_next(self, start: int, horizon: int) -> int:
        """Return the first transient from sample `start` on, or `horizon` if none comes sooner.

        `start` must never fall from one call to the next.
        """
        count, margin = round(_SCAN_SECONDS * self._rate), round(_MARGIN_SECONDS * self._rate)
        while self._found and self._found[0] < start:
            self._found.popleft()
        while not self._found and self._scanned < horizon:
            first = max(self._scanned, start)
            self._scanned = first + count
            samples = self._source.read(first - margin, count + 2 * margin)
            found = first - margin + find_transients(samples, self._rate)
            self._found.extend(found[(found >= first) & (found < self._scanned)].tolist())
        return min(self._found[0], horizon) if self._found else horizon


def find_transients(samples: Samples, rate: int) -> NDArray[np.intp]:
    """Return the sample numbers at which the level of any channel suddenly rises or falls."""
    # The differences bring out a high sound that starts over a low one.
    bands = np.concatenate([samples, np.diff(samples, prepend=samples[:, :1])])
    power = np.square(bands, dtype=np.float64, order="C")
    rises = np.maximum(
        _score_onsets(power, rate, _ONSET_POWER_RATIO, _QUIET_SECONDS, _BEAT_SECONDS),
        _score_onsets(power, rate, _SHARP_POWER_RATIO, _SHARP_SECONDS),
    )
    falls = _score_onsets(power[:, ::-1], rate, _STOP_POWER_RATIO, _QUIET_SECONDS, _BEAT_SECONDS)
    falls = falls[::-1]
    # A start matters more than the stop of the same short sound, or of the one before it.
    is_stop = falls == _max_filter(np.maximum(falls, 10 * rises), _STOP_GAP_SECONDS * rate)
    score = np.where(is_stop, falls, rises)
    peaks = np.flatnonzero((score > 0) & (score == _max_filter(score, _GAP_SECONDS * rate)))
    peaks = peaks[np.diff(peaks, append=2 * len(score)) > _GAP_SECONDS * rate]
    # A click scores the same from anywhere within a window before it, so look for its first sample.
    for number, peak in enumerate(peaks):
        if score[peak] == rises[peak]:
            level = power[:, peak : peak + max(1, round(_LOUD_SECONDS * rate))].sum(axis=0)
            peaks[number] += np.argmax(level >= level.max() / 10)
    return peaks


def _max_filter(score: NDArray[np.float64], reach: float) -> NDArray[np.float64]:
    """Return the highest score within `reach` samples of each."""
    highest, covered, width = np.pad(score, round(reach)), 1, 2 * round(reach) + 1
    while covered < width:  # each pass doubles the samples that a value is the highest of
        step = min(covered, width - covered)
        highest, covered = np.maximum(highest[:-step], highest[step:]), covered + step
    return highest


def _score_onsets(
    power: NDArray[np.float64], rate: int, ratio: float, *windows_seconds: float
) -> NDArray[np.float64]:
    """Score each sample by how far the power after it exceeds `ratio` times the power before.

    It must do so for each of the windows before it, and the first of them gives the score.
    """
    loud, *counts = (max(1, round(one * rate)) for one in (_LOUD_SECONDS, *windows_seconds))
    energy, longest = np.cumsum(np.pad(power, ((0, 0), (1, 0))), axis=1), max(counts)
    until_now = energy[:, longest:-loud]
    after = (energy[:, longest + loud :] - until_now) / loud
    excesses = [
        after - (until_now - energy[:, longest - count : -count - loud]) * (ratio / count)
        for count in counts
    ]
    is_rise = reduce(np.minimum, excesses) > POWER_FLOOR
    return np.pad((excesses[0] * is_rise).max(axis=0), (longest, loud - 1))
