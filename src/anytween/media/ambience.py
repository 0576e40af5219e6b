"""Telling ambient sound, such as rain or a fire, from speech and music, and making more of it.

More is made by granular synthesis: pieces of the sound, taken at random, fade into one another.
Samples are float32 blocks of (channels, samples).
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from anytween.media.samples import Samples

SAMPLE_SECONDS = 8  # of the sound beside the new frames, that are judged and drawn on
MIN_SAMPLE_SECONDS = 0.8
GRAIN_SECONDS, FADE_SECONDS = 1.0, 0.1
SPECTRUM_SECONDS, MAX_FREQUENCY_HZ = 0.04, 4000
MIN_LEVEL_DB = -80  # anything quieter is silence
MAX_LEVEL_SPREAD_DB = 12  # between the loud and the quiet tenth; speech has pauses
MAX_PERSISTENCE = 0.2  # the correlation of one spectrum's peaks with the next's; notes last
MAX_TONAL_SHARE = 0.7  # of the power, in steady tones
EVENT_DB, EVENT_PIECES = 4.5, 4  # an event is this far over the median level, for this many spectra
EVENT_MARGIN_PIECES = 6  # left out on each side of one, for its quiet start and end
VOICE_HZ = 300, 3400


def find_ambience(sound: Samples, rate: int) -> Samples | None:
    """Return the longest part of an ambient sound with no event in it, if there is enough.

    An event, such as a word or a bark, would be heard to repeat. A crackle is too short to be one.
    It is sought in the band of a voice too, where a rumble does not hide it.
    """
    if not is_ambient(sound, rate):
        return None
    width = round(SPECTRUM_SECONDS * rate)
    pieces = sliding_window_view(sound, width, axis=1)[:, ::width]
    low, high = (round(hertz * SPECTRUM_SECONDS) for hertz in VOICE_HZ)
    voice = abs(np.fft.rfft(pieces * np.hanning(width))[..., low:high])
    is_event = np.zeros(pieces.shape[1], bool)
    for values in pieces, voice:
        power = np.square(values).sum((0, 2))
        is_loud = power > np.median(power) * 10 ** (EVENT_DB / 10)
        # One piece among them may be quiet, as between two syllables.
        is_event |= np.convolve(is_loud, np.ones(EVENT_PIECES + 1), "same") >= EVENT_PIECES
    is_calm = np.convolve(is_event, np.ones(2 * EVENT_MARGIN_PIECES + 1), "same") == 0
    runs = np.flatnonzero(np.diff(is_calm, prepend=False, append=False)).reshape(-1, 2) * width
    start, stop = max(runs.tolist(), key=lambda run: run[1] - run[0], default=(0, 0))
    return sound[:, start:stop] if is_ambient(sound[:, start:stop], rate) else None


def is_ambient(sound: Samples, rate: int) -> bool:
    """Return whether a sound is steady noise, whose pieces can play in any order unnoticed."""
    width = round(SPECTRUM_SECONDS * rate)
    if sound.shape[1] < MIN_SAMPLE_SECONDS * rate:
        return False
    pieces = sliding_window_view(sound, width, axis=1)[:, ::width]
    levels = 10 * np.log10(np.square(pieces).mean((0, 2)) + 1e-20)
    quiet, loud = np.quantile(levels, [0.1, 0.9])
    if not (quiet > MIN_LEVEL_DB and loud - quiet < MAX_LEVEL_SPREAD_DB):
        return False
    loudest = pieces[np.square(sound).sum(1).argmax()]
    spectra = np.fft.rfft(loudest * np.hanning(width))[
        :, 1 : round(MAX_FREQUENCY_HZ * SPECTRUM_SECONDS)
    ]
    power = np.square(abs(spectra)) + 1e-20
    mean = power.mean(0)
    floor = np.median(sliding_window_view(np.pad(mean, 8, "edge"), 17), axis=1)
    peaks = np.log(power) - np.log(power).mean(0)
    peaks -= peaks.mean(1, keepdims=True)
    persistence = (peaks[1:] * peaks[:-1]).mean() / (np.square(peaks).mean() + 1e-12)
    is_tonal = mean[mean > 10 * floor].sum() > MAX_TONAL_SHARE * mean.sum()
    return bool(persistence < MAX_PERSISTENCE and not is_tonal)


def sustain(blocks: Iterable[Samples], sound: Samples, rate: int) -> Iterator[Samples]:
    """Yield `blocks`, and then go on for ever with pieces of the ambient `sound`."""
    fade = round(FADE_SECONDS * rate)
    sound = sound[:, fade:-fade]  # a recording may start and end with a fade or padding
    held = sound[:, :0]
    for block in blocks:
        both = np.concatenate([held, block], axis=1)
        yield both[:, :-fade]
        held = both[:, -fade:]
    length = min(round(GRAIN_SECONDS * rate), sound.shape[1] // 2)
    rng, last = np.random.default_rng(0), sound.shape[1] - length
    while True:
        # A piece that lay near the last one would be heard as an echo.
        starts = rng.integers(sound.shape[1] - length + 1, size=3)
        last = max(starts, key=lambda start: abs(start - last))
        grain, angle = (
            sound[:, last : last + length],
            np.linspace(0, np.pi / 2, held.shape[1], dtype=np.float32),
        )
        yield held * np.cos(angle) + grain[:, : len(angle)] * np.sin(angle)
        yield grain[:, len(angle) : -fade]
        held = grain[:, -fade:]


def keep_last(blocks: Iterable[Samples], count: int, channels: int) -> Samples:
    """Return the last `count` samples of some blocks, holding at most twice as many."""
    kept, length = [np.zeros((channels, 0), np.float32)], 0
    for block in blocks:
        kept.append(block)
        length += block.shape[1]
        if length > 2 * count:
            kept, length = [np.concatenate(kept, axis=1)[:, -count:]], count
    return np.concatenate(kept, axis=1)[:, -count:]
