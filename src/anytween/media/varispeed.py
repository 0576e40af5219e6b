"""Change the speed of audio as a tape machine does, so that its pitch follows.

Each output sample is interpolated with a Kaiser-windowed sinc. Above the source's speed the sinc is
widened to match, which removes whatever would rise beyond the highest frequency and alias. So that
a timelapse does not need thousands of taps, its source is first decimated by a whole factor.
"""

import math
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import count

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from anytween.media.samples import SampleMap, Samples, SampleWindow

_BLOCK_SAMPLES = 512  # of output, which share one filter
_KNOT_SAMPLES = 32  # of output, over which the speed is taken to be steady
_KAISER_BETA = 8  # for a stop band 80 dB down
_SINC_REACH, _SINC_CUTOFF = 24, 0.89  # in samples, and of Nyquist's frequency: it ends just there
_TABLE_STEPS = 8192  # to a sample
_DECIMATOR_TAPS = 12  # for each sample that it keeps


def resample(blocks: Iterator[Samples], timing: SampleMap) -> Iterator[Samples]:
    """Yield the audio of `blocks`, which must never end, played at the speeds of `timing`."""
    source, knots = SampleWindow(blocks), range(0, _BLOCK_SAMPLES + 1, _KNOT_SAMPLES)
    for written in count(0, _BLOCK_SAMPLES):
        at_knots = [timing.to_source(written + knot) for knot in knots]
        speed = np.diff(at_knots).max() / _KNOT_SAMPLES
        factor = max(1, int(speed / 2))
        positions = np.interp(np.arange(_BLOCK_SAMPLES), knots, at_knots) / factor
        width = max(1, speed / factor)
        reach, whole = math.ceil(_SINC_REACH * width), positions.astype(np.intp)
        first, length = int(whole[0]) - reach, int(whole[-1] - whole[0]) + 2 * reach + 1
        samples = _decimate(source, first, length, factor)
        # (channels, outputs, taps)
        around = sliding_window_view(samples, 2 * reach + 1, axis=1)[:, whole - whole[0]]
        offsets = np.arange(-reach, reach + 1, dtype=np.float32)
        distances = np.abs(offsets - (positions - whole).astype(np.float32)[:, None])
        steps = (distances * np.float32(_TABLE_STEPS / width) + 0.5).astype(np.intp)
        weights = _make_sinc_table().take(steps, mode="clip")
        yield np.einsum("cot,ot->co", around, weights) / np.float32(width)
        source.forget(int(at_knots[0]) - max(timing.rate, 2 * reach * factor))


def _decimate(source: SampleWindow, first: int, length: int, factor: int) -> Samples:
    """Return `length` samples from number `first`, of the source at 1 / `factor` of its rate."""
    if factor == 1:
        return source.read(first, length)
    rows = length + _DECIMATOR_TAPS - 1
    samples = source.read((first - _DECIMATOR_TAPS // 2) * factor, rows * factor)
    sums = np.ascontiguousarray(samples).reshape(-1, rows, factor) @ _make_decimator(factor).T
    taps = [sums[:, tap : tap + length, tap] for tap in range(_DECIMATOR_TAPS)]
    return np.asarray(np.sum(taps, axis=0), np.float32)


@lru_cache(maxsize=1)
def _make_decimator(factor: int) -> NDArray[np.float32]:
    """Return a low-pass filter in (taps, factor) phases, which keeps half of the decimated band."""
    reach = _DECIMATOR_TAPS // 2
    weights = _windowed_sinc(np.arange(-reach * factor, reach * factor) / factor, reach, 1)
    return np.asarray(weights / weights.sum(), np.float32).reshape(_DECIMATOR_TAPS, factor)


@cache
def _make_sinc_table() -> NDArray[np.float32]:
    """Return the interpolating filter from its centre outwards, and then a zero."""
    distances = np.arange(_SINC_REACH * _TABLE_STEPS) / _TABLE_STEPS
    return np.append(_windowed_sinc(distances, _SINC_REACH, _SINC_CUTOFF), 0).astype(np.float32)


def _windowed_sinc(offsets: NDArray[np.float64], reach: int, cutoff: float) -> NDArray[np.float64]:
    window = np.i0(_KAISER_BETA * np.sqrt(1 - (offsets / reach) ** 2)) / np.i0(_KAISER_BETA)
    return np.asarray(cutoff * np.sinc(cutoff * offsets) * window, np.float64)
