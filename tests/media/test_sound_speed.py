"""Sound at other speeds: hits in slow motion, ramps, tape and mute."""

import tracemalloc
from fractions import Fraction
from itertools import count

import av
import numpy as np
import pytest

from anytween.media.audio import AudioFifo
from anytween.media.samples import SampleMap
from anytween.media.time_stretch import stretch
from anytween.media.varispeed import resample
from anytween.timeline import Edit
from anytween.timemap import TimeMap
from tests.media.footage import heard, sound
from tests.media.test_mux import chapters, cues, edit, film  # noqa: F401

RATE = 16_000
TIME = np.arange(RATE * 7 // 10) / RATE


def ramp(text):
    keys = [tuple(map(Fraction, key.split("="))) for key in text.split(",")]
    return TimeMap.from_speeds(keys)


RAMPS = [
    ramp("0=1,0.3=1/8,0.6=1"),
    ramp("0.3=1,0.305=1/1000,0.31=1"),
    ramp("0=1/4,0.3=8,0.6=1/4"),
]


def play(method, samples, **timing):
    """Return (channels, samples) as an edit with that timing plays them."""
    samples, one = np.atleast_2d(samples).astype(np.float32), Edit(None, **timing)
    length = int(one.to_output(Fraction(samples.shape[1], RATE)) * RATE)
    blocks = method(AudioFifo(iter([samples]), len(samples)).read(None), SampleMap(one, RATE))
    return np.concatenate(list(AudioFifo(blocks, len(samples)).read(length)), axis=1)


def hit(start, decay, pitch=None, level=0.7):
    """Return noise, or a tone, that starts at once and dies away."""
    since = np.maximum(TIME - start, 0)
    noise = np.random.default_rng(round(1000 * start)).uniform(-1, 1, len(TIME))
    wave = np.cos(2 * np.pi * pitch * since) if pitch else noise
    return level * wave * np.exp(-since / decay) * (start <= TIME)


def find_onsets(samples):
    """Return the seconds at which the level rises by 6 dB, having fallen as far since the last."""
    power = np.convolve(samples**2, np.hanning(RATE // 50), "same")[:: RATE // 1000]
    levels = 10 * np.log10(power + power.max() / 3000)
    onsets, extreme, is_loud = [], levels[50], False
    for millisecond, level in enumerate(levels[50:-50], 50):
        extreme = max(extreme, level) if is_loud else min(extreme, level)
        if abs(level - extreme) > 6:
            is_loud, extreme = not is_loud, level
            onsets += [millisecond / 1000] * is_loud
    return onsets


BOUNCES = 0.1 + np.cumsum([0, 0.18, 0.12, 0.08, 0.055, 0.035])
HITS = {
    "snare": ([0.2], hit(0.2, 0.02) + hit(0.2, 0.03, 190, 0.2)),
    "clap": ([0.2], hit(0.2, 0.003) + hit(0.208, 0.003, level=0.5) + hit(0.215, 0.015, level=0.4)),
    "woodblock": ([0.2], hit(0.2, 0.012, 900)),
    "tom": ([0.2], hit(0.2, 0.05, 130)),
    "bounce": (BOUNCES, sum(hit(at, 0.006, 600, 0.8**n) for n, at in enumerate(BOUNCES))),
    "flam": ([0.2, 0.23], hit(0.2, 0.005) + hit(0.23, 0.008, level=0.5)),
    "on a tone": ([0.2, 0.4], hit(0.2, 0.01) + hit(0.4, 0.01, 700) + hit(0, np.inf, 330, 0.04)),
    "on noise": ([0.2, 0.4], hit(0.2, 0.015) + hit(0.4, 0.01, 700) + hit(0, np.inf, level=0.03)),
}


@pytest.mark.parametrize("slow", [Fraction(3, 2), Fraction(8)])
@pytest.mark.parametrize("name", HITS)
def test_each_hit_is_heard_once_and_on_time(name, slow):
    starts, samples = HITS[name]
    (output,) = play(stretch, samples, slow=slow)
    assert find_onsets(output) == pytest.approx(np.multiply(starts, float(slow)), abs=0.012)


def test_a_tone_is_not_disturbed_by_the_clicks_over_it():
    samples = 0.2 * np.sin(2 * np.pi * 333 * TIME)
    samples[[3000, 7000]] += 0.8
    (output,) = play(stretch, samples, slow=Fraction(4))[:, 1000:-1000]
    baseband = output * np.exp(-2j * np.pi * 333 * np.arange(len(output)) / RATE)
    assert np.abs(np.convolve(baseband, np.hanning(400) / 100, "valid")) == pytest.approx(0.2, 0.1)


def test_slowed_noise_keeps_its_level_and_its_place_and_does_not_buzz():
    noise = hit(0, np.inf)
    left, right = play(stretch, [noise, -noise / 2], slow=Fraction(8))
    assert left.std() == pytest.approx(noise.std(), rel=0.1)
    assert np.allclose(right, -left / 2, atol=1e-5)
    correlation = np.fft.irfft(np.abs(np.fft.rfft(left)) ** 2)
    assert np.abs(correlation[20 : RATE // 4]).max() < 0.08 * correlation[0]


@pytest.mark.parametrize("timing", RAMPS)
def test_a_ramp_keeps_a_tone_whole_and_clicks_on_time(timing):
    (output,) = play(stretch, 0.5 * np.sin(2 * np.pi * 400 * TIME), ramp=timing)
    assert np.abs(np.diff(output)).max() < 1.02 * 0.5 * 2 * np.pi * 400 / RATE
    peaks = np.abs(output[: len(output) // 80 * 80]).reshape(-1, 80).max(axis=1)
    assert peaks == pytest.approx(0.5, abs=0.03)
    starts = [1000, 3000, 4880, 7000, 10000]
    (output,) = play(stretch, np.isin(np.arange(len(TIME)), starts), ramp=timing)
    due = [round(timing.to_output(Fraction(start, RATE)) * RATE) for start in starts]
    assert np.flatnonzero(np.abs(output) > 0.05).tolist() == due


def test_sound_before_a_ramp_is_untouched():
    samples = HITS["on noise"][1]
    (output,) = play(stretch, samples, ramp=ramp("0.6=1,0.7=1/2"))
    assert np.allclose(output[: RATE // 2], samples[: RATE // 2], atol=1e-6)


@pytest.mark.parametrize("timing", RAMPS)
def test_tape_plays_each_moment_of_the_wave_at_its_time(timing):
    (output,) = play(resample, np.sin(2 * np.pi * 100 * TIME), ramp=timing)
    knots = np.array([timing.outputs, timing.sources], float)
    moments = np.interp(np.arange(len(output)) / RATE, *knots)
    inside = (moments > 0.01) & (moments < 0.69)
    assert np.abs(output - np.sin(2 * np.pi * 100 * moments))[inside].max() < 0.15


def endless_tone(pitch):
    for first in count(0, RATE):
        time = np.arange(first, first + RATE)[None] / RATE
        yield np.sin(2 * np.pi * pitch * time).astype(np.float32)


@pytest.mark.parametrize("speed", ["1/1000", "1/3", "3/2", "7", "1000"])
def test_tape_moves_the_pitch_and_does_not_alias(speed):
    speed = Fraction(speed)

    def listen(pitch):
        blocks = resample(endless_tone(pitch), SampleMap(Edit(None, slow=1 / speed), RATE))
        skipped = int(30 / min(speed, 1))  # the filter rings where the tone starts
        played = np.concatenate(list(AudioFifo(blocks, 1).read(skipped + 480)), axis=1)
        return played[0, skipped:], np.arange(skipped, skipped + 480) / RATE

    pitch = 5000 / max(1, float(speed))
    output, time = listen(pitch)
    assert np.abs(output - np.sin(2 * np.pi * pitch * float(speed) * time)).max() < 1e-3
    if speed > 1:
        assert np.abs(listen(0.55 * RATE / float(speed))[0]).max() < 1e-3


@pytest.mark.parametrize("method", [stretch, resample])
def test_a_timelapse_holds_little_of_its_source(method):
    silence = (np.zeros((1, RATE), np.float32) for _ in count())
    blocks = method(silence, SampleMap(Edit(None, slow=Fraction(1, 1000)), RATE))
    tracemalloc.start()
    try:
        assert not any(block.any() for block in AudioFifo(blocks, 1).read(RATE))  # of 64 MB
        assert tracemalloc.get_traced_memory()[1] < 24e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("mode", ["stretch", "tape", "mute"])
def test_every_track_follows_a_ramp_in_a_part(film, tmp_path, mode):  # noqa: F811
    path, one = tmp_path / "a.mkv", Edit(film, Fraction(1, 10), ramp=RAMPS[0], sound=mode)
    first, second, third, fourth, last = (
        float(one.to_output(Fraction(tenths, 10))) for tenths in (2, 3, 4, 6, 7)
    )
    assert edit(path, 2.5, one) == []
    assert cues(path)[0][:2] == pytest.approx((first, last), abs=0.001)
    assert chapters(path)[1][1] == pytest.approx(third, abs=0.001)
    if mode == "mute":
        with av.open(str(path)) as container:
            assert not container.streams.audio
        return
    samples = sound(path)
    assert heard(samples) == pytest.approx((second, fourth), abs=0.005)
    spectrum = np.abs(np.fft.rfft(samples[round(second * 48000) :][:9600]))
    assert spectrum.argmax() * 5 == pytest.approx(440 if mode == "stretch" else 55, abs=5)


def test_muted_sound_is_no_loss_in_a_stack(film, tmp_path):  # noqa: F811
    (note,) = edit(tmp_path / "a.npy", 0.2, Edit(film, sound="mute"))
    assert "no room for subtitles or chapters" in note
