"""Slow down the sound between two transients without repeating any of it.

This is a phase vocoder with identity phase locking (Laroche and Dolson, 1999). It moves through the
source's short-time spectra as slowly as it is told and never backwards, so a decay only ever falls.
Tones go on at their own frequencies. Noise gets random phases, or it would ring like metal.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.media.samples import SampleMap, Samples, SampleWindow

Spectra = NDArray[np.complex64]  # (channels, bins)

WINDOW_SECONDS = 0.085  # long enough to part the notes of a chord
_OVERLAP = 4  # hops to a window
_WINDOW_POWER = 3 / 8  # the mean square of a Hann window
_HOPS_TO_ROOM = 8  # the window shrinks until this many hops fit before the next transient
_GLIDE_HOPS = 6  # in which the tones are brought into phase with the next transient
_FLATNESS_BINS = 17  # over which a spectrum is judged to be tones or noise
_TONE_FLATNESS, _NOISE_FLATNESS = 0.2, 0.4  # white noise has 0.56
_RINGING_SPEEDS = 0.2, 0.6  # noise is all random below the first, and not at all above the second


class Vocoder:
    """Carries on from sample `playing` of the source, at sample `written` of the output.

    It starts at the source's own speed, so that an attack is heard once and as it was, and then
    eases into `timing`. No window reaches `anchor`, the next transient or a point before it.
    """

    def __init__(
        self, source: SampleWindow, timing: SampleMap, playing: int, written: int, anchor: int
    ) -> None:
        self._source, self._timing, self._origin = source, timing, playing
        longest = round(WINDOW_SECONDS * timing.rate / _OVERLAP)
        fitting = cv2.getOptimalDFTSize(max(_OVERLAP, (anchor - playing) // _HOPS_TO_ROOM))
        self._hop = hop = min(cv2.getOptimalDFTSize(longest), fitting)
        self._window = np.hanning(_OVERLAP * hop + 1)[:-1].astype(np.float32)
        self._rng = np.random.default_rng(written)
        # Each window is placed by its first sample. The first will end a hop after the start.
        self.position, self._time = playing - _OVERLAP * hop, written - _OVERLAP * hop
        self._rotation = np.zeros(_OVERLAP * hop // 2 + 1, np.float32)  # of each bin, in radians
        self._following = self._analyse(self.position + hop)
        self._sum = np.zeros((len(self._following), _OVERLAP * hop), np.float32)
        self._ready, self._written = self._sum[:, :0], written

    def read(self, count: int, anchor: int, due: int) -> Samples:
        """Return the next `count` samples. The output reaches `anchor` at its sample `due`."""
        blocks, missing = [self._ready], count - self._ready.shape[1]
        while missing > 0:
            self._sum += self._synthesize(anchor, due)
            if self._time >= self._written:
                blocks.append(self._sum[:, : self._hop])
                missing -= self._hop
            self._sum = np.concatenate(
                [self._sum[:, self._hop :], 0 * self._sum[:, : self._hop]], 1
            )
        block, self._ready = np.split(np.concatenate(blocks, axis=1), [count], axis=1)
        return block

    def _analyse(self, position: int) -> Spectra:
        samples = self._source.read(position, len(self._window))
        return np.fft.rfft(samples * self._window).astype(np.complex64, copy=False)

    def _choose_step(self, anchor: int) -> int:
        """Return how far the window moves through the source: up to a hop, and never back."""
        hop, half = self._hop, len(self._window) // 2
        behind = max(0, self._timing.to_source(max(0, self._time + half)) - self._origin)
        # The window's centre hurries on until the attack is a hop behind the window.
        wanted = self._origin + round(math.hypot(half + hop, behind)) - half
        last = anchor - 2 * half - hop - hop // 4
        return min(max(0, min(wanted, last) - self.position), hop)

    def _synthesize(self, anchor: int, due: int) -> Samples:
        """Move on by a hop, and return that window of the output."""
        hop, size = self._hop, len(self._window)
        self._time += hop
        step = self._choose_step(anchor)
        self.position += step
        expected = self._following
        spectra = expected if step == hop else self._analyse(self.position)
        self._following = self._analyse(self.position + hop)
        power = np.square(np.abs(spectra)).sum(axis=0) + 1e-20
        peaks, owners = _find_peaks(power)

        def measure_lead(later: Spectra) -> NDArray[np.floating]:
            return np.asarray(np.angle((later[:, peaks] * spectra[:, peaks].conj()).sum(axis=0)))

        rotation = self._rotation[peaks] + measure_lead(expected)
        hops_left = (due - self._time - size) // hop
        if hops_left < _GLIDE_HOPS and step < hop:  # or tones would jump in phase at the anchor
            centres = 2 * np.pi * peaks / _OVERLAP  # the phase that each bin gains in a hop
            gains = centres + _wrap(measure_lead(self._following) - centres)
            aligned = gains * ((anchor - due) - (self.position - self._time)) / hop
            rotation = rotation + _wrap(aligned - rotation) / max(1, hops_left + 1)
        self._rotation = _wrap(rotation).astype(np.float32)[owners]

        noise = _measure_noise(power) * np.float32(np.interp(step / hop, _RINGING_SPEEDS, (1, 0)))
        random = 2 * np.pi * self._rng.random(len(power), np.float32)
        # Windows of random phase add up in power, where others add up in amplitude.
        turns = _polar(np.sqrt(1 - noise), self._rotation) + _polar(
            np.sqrt(_OVERLAP * noise), random
        )
        samples = np.fft.irfft(spectra * turns) * self._window
        return np.asarray(samples / (_OVERLAP * _WINDOW_POWER), np.float32)


def _find_peaks(power: NDArray[np.float32]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the bins of a spectrum's peaks, and for every bin the number of the peak it is on."""
    rising = np.diff(power, prepend=-1, append=-1) > 0
    is_trough = ~rising[:-1] & rising[1:]
    return np.flatnonzero(rising[:-1] & ~rising[1:]), np.cumsum(is_trough)


def _measure_noise(power: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return how far each bin is noise, from 0 to 1, by the spectral flatness around it."""
    kernel = np.full(_FLATNESS_BINS, 1 / _FLATNESS_BINS, np.float32)
    logs, means = cv2.filter2D(np.stack([np.log(power), power]), -1, kernel[None])
    noise = (np.exp(logs) / means - _TONE_FLATNESS) / (_NOISE_FLATNESS - _TONE_FLATNESS)
    return np.asarray(noise.clip(0, 1), np.float32)


def _polar(radius: NDArray[np.floating], angle: NDArray[np.floating]) -> Spectra:
    return np.asarray(radius * (np.cos(angle) + 1j * np.sin(angle)), np.complex64)


def _wrap(angle: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return the same angles, between -pi and pi."""
    return angle - 2 * np.pi * np.round(angle / (2 * np.pi))
