"""Change the speed of audio without changing its pitch, keeping sudden sounds single and on time.

Each sudden change of level is an anchor: it lands on its exact time, and is played once as it was.
FFmpeg's atempo has none, so a sound slowed 8 times is heard 150 ms early.

Between anchors, the method is waveform-similarity overlap-add (WSOLA; Verhelst and Roelands, 1993):
short pieces of the input, called grains, are each cross-faded in where their waveform best
continues the one before. That leaves voices as they are, but it slows a sound by playing parts of
it again, which turns one decay into a stutter. So true slow motion is left to a `Vocoder`.
"""

from collections.abc import Iterator

import numpy as np

from anytween.media.samples import SampleMap, Samples, SampleWindow
from anytween.media.transients import POWER_FLOOR, TransientScanner
from anytween.media.vocoder import WINDOW_SECONDS, Vocoder

_HOP_SECONDS = 0.012  # between grains near an anchor
_LONG_HOP_SECONDS = 0.024  # and elsewhere, since frequent joins make a chord rough
_SEARCH_SECONDS = 0.025  # for a grain's best start: a whole period of 40 Hz
_SPLICE_SECONDS = 0.003  # the cross-fade into an anchor
_VOCODER_SPEED = 0.85  # below this, grains would go back before a hit has died away
_TIMELAPSE_SPEED = 20  # above this, attacks would crowd into a buzz, so none is sought


def stretch(blocks: Iterator[Samples], timing: SampleMap) -> Iterator[Samples]:
    """Yield the audio of `blocks`, which must never end, at the speeds that `timing` gives."""
    rate, source = timing.rate, SampleWindow(blocks)
    hop, long_hop, search, splice = (
        max(1, round(seconds * rate))
        for seconds in (_HOP_SECONDS, _LONG_HOP_SECONDS, _SEARCH_SECONDS, _SPLICE_SECONDS)
    )
    reach = 2 * hop + splice  # the most that is played from where a short grain starts
    lookahead = round(3 * WINDOW_SECONDS * rate)
    scanner, vocoder = TransientScanner(source, rate), None
    written = playing = 0  # the output's length, and the next sample of the current grain
    anchor = anchor_time = 0  # the last anchor, in the input and in the output
    while True:
        now, soon = (round(timing.to_source(written + ahead)) for ahead in (0, reach))
        horizon = next_anchor = max(soon, playing) + lookahead
        if soon - now <= _TIMELAPSE_SPEED * reach:
            earliest = max(anchor + splice, round(timing.to_source(anchor_time + splice)), now)
            next_anchor = scanner.find_next(earliest, horizon)
        due = max(written, timing.to_output(next_anchor))
        remaining, is_slow = due - written, soon - now < _VOCODER_SPEED * reach
        has_room = min(remaining, next_anchor - playing) > long_hop + reach + search
        is_last = remaining <= hop + splice and next_anchor < horizon
        count = remaining if is_last else long_hop if has_room or is_slow else hop
        count = min(count, remaining - splice) if is_slow and not is_last else count
        if is_slow and not vocoder:
            vocoder = Vocoder(source, timing, playing, written, next_anchor)
        if vocoder:
            block, playing = vocoder.read(count, next_anchor, due), max(now, vocoder.position)
        else:
            block, playing = source.read(playing, count), playing + count
        if is_last:  # fade into the anchor just as it is due
            fade = min(splice, count)
            approach = _cross_fade(block[:, count - fade :], source.read(next_anchor - fade, fade))
            block = np.concatenate([block[:, : count - fade], approach], axis=1)
            playing, anchor, anchor_time, vocoder = next_anchor, next_anchor, due, None
        elif not is_slow and (vocoder or written > anchor_time):  # an attack is left as it is
            # Fade into a grain that starts from `first` to `last`, between the two anchors.
            centred = round(timing.to_source(written + count)) - count - search // 2
            last = min(max(centred, anchor + hop) + search, next_anchor - count - hop - splice)
            first = max(last - search, anchor + hop)
            is_in_step = not vocoder and next_anchor - playing == remaining - count
            if first <= last and not is_in_step:
                grain = first + _find_best_match(source.read(first, last - first + count), block)
                block = _cross_fade(block, source.read(grain, count))
                playing, vocoder = grain + count, None
        written += count
        source.forget(min(now, playing) - 2 * lookahead)
        yield block


def _cross_fade(old: Samples, new: Samples) -> Samples:
    """Fade from one block to another of the same length, along a raised cosine."""
    gain = np.sin(np.linspace(0, np.pi / 2, old.shape[1], dtype=np.float32)) ** 2
    return np.asarray(old + (new - old) * gain, np.float32)


def _find_best_match(region: Samples, template: Samples) -> int:
    """Return the offset in `region` at which the waveform is most like `template`."""
    correlation = sum(np.correlate(*channel) for channel in zip(region, template, strict=True))
    energy = np.cumsum(np.square(region, dtype=np.float64).sum(axis=0))
    energy = energy[template.shape[1] - 1 :] - np.append(0, energy[: -template.shape[1]])
    return int(np.argmax(correlation / np.sqrt(np.maximum(energy, 0) + POWER_FLOOR)))
