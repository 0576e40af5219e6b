from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anytween.media.audio import AudioFifo
from anytween.media.samples import SampleMap
from anytween.media.time_stretch import stretch
from anytween.media.transients import find_transients
from anytween.options import SaveOptions
from anytween.timeline import Edit
from tests.media.footage import X264, copy, ffmpeg, heard, pan, sound, tone
from tests.media.test_mux import edit

RATE = 16_000
SLOWS = [Fraction(slow) for slow in ("1/8", "1/2", "4/5", "3/2", "2", "4", "8", "16")]


def stretched(samples, slow, rate=RATE):
    blocks = AudioFifo(iter([samples[None].astype(np.float32)]), 1).read(None)
    timing = SampleMap(Edit(None, slow=slow), rate)
    output = AudioFifo(stretch(blocks, timing), 1).read(int(len(samples) * slow))
    return np.concatenate(list(output), axis=1)[0]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.sampled_from(SLOWS), st.floats(0, 0.6), st.floats(0.1, 0.3), st.integers(200, 3000))
def test_a_sound_starts_and_stops_on_time_at_any_speed(slow, start, length, pitch):
    time = np.arange(RATE) / RATE
    beep = 0.5 * np.cos(2 * np.pi * pitch * (time - start))
    output = stretched(beep * (time >= start) * (time < start + length), slow)
    loud = np.flatnonzero(np.abs(output) > 0.25) / RATE
    assert loud[0] == pytest.approx(start * slow, abs=0.005)
    assert loud[-1] == pytest.approx((start + length) * slow, abs=0.004 + slow / 1000)


@pytest.mark.parametrize("slow", SLOWS[1:])
@pytest.mark.parametrize("background", ["silence", "hum", "noise"])
def test_each_click_is_heard_once_and_on_time(slow, background):
    time, starts = np.arange(RATE) / RATE, np.array([0.2, 0.35, 0.499, 0.81])
    samples = {
        "silence": np.zeros(RATE),
        "hum": 0.15 * np.sin(2 * np.pi * 60 * time),
        "noise": np.random.default_rng(0).normal(0, 0.02, RATE),
    }[background]
    for start in starts:
        samples[round(start * RATE) :][:48] += 0.7 * np.cos(np.arange(48))
    loud = np.flatnonzero(np.abs(stretched(samples, slow)) > 0.35) / RATE
    onsets = loud[np.diff(loud, prepend=-1) > 0.002]
    assert onsets == pytest.approx(starts * float(slow), abs=0.005)


@pytest.mark.parametrize("slow", SLOWS[1:])
@pytest.mark.parametrize("pitch", [50, 440])
def test_a_steady_tone_keeps_its_pitch_and_level(slow, pitch):
    output = stretched(0.5 * np.sin(2 * np.pi * pitch * np.arange(RATE) / RATE), slow)
    assert np.abs(np.fft.rfft(output)).argmax() / slow == pytest.approx(pitch, abs=2)
    peaks = np.abs(output[: len(output) // 400 * 400]).reshape(-1, 400).max(axis=1)
    assert peaks[1:] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("pitches", [(220, 261.63, 329.63, 392), (130.81, 164.81, 196)])
def test_a_chord_stays_in_tune_and_its_beats_are_not_attacks(pitches):
    time, partials = (
        np.arange(2 * RATE) / RATE,
        [(p * n, 0.12 / n) for p in pitches for n in (1, 2, 3)],
    )
    chord = sum(level * np.sin(2 * np.pi * pitch * time + pitch) for pitch, level in partials)
    output = stretched(chord, Fraction(4))[RATE // 4 : -RATE // 4]
    power = np.abs(np.fft.rfft(output * np.hanning(len(output)))) ** 2
    hertz = np.fft.rfftfreq(len(output), 1 / RATE)
    in_tune = np.any([abs(hertz - pitch) < 3 for pitch, _ in partials], axis=0)
    assert power[in_tune].sum() / power.sum() > 0.95
    assert not find_transients(chord[None], RATE).size


@pytest.mark.parametrize("slow", [2, 4, 8])
@pytest.mark.parametrize("codec", ["aac", "flac"])
def test_slowed_sound_starts_on_time_in_a_file(tmp_path, slow, codec):
    args = f"{tone(1, during='0.3,0.6')} {X264} -c:a {codec}"
    source = ffmpeg(tmp_path / "in.mkv", args, pan(25))
    edit(tmp_path / "a.mp4", slow, Edit(source, slow=Fraction(slow)))
    assert heard(sound(tmp_path / "a.mp4"))[0] == pytest.approx(0.3 * slow, abs=0.008)


def read_channels(path):
    """The samples of each speaker, by its name."""
    with av.open(str(path)) as container:
        resampler = av.AudioResampler("flt")
        frames = [out for frame in container.decode(audio=0) for out in resampler.resample(frame)]
    samples = np.concatenate([frame.to_ndarray().reshape(frame.samples, -1) for frame in frames])
    return {one.name: samples[:, n] for n, one in enumerate(frames[0].layout.channels)}


@pytest.mark.parametrize(
    "layout", ["2.1", "3.1", "4.0", "quad", "4.1", "5.1(side)", "6.0", "6.1", "7.0", "7.1"]
)
def test_every_channel_survives_slow_motion(tmp_path, layout):
    names = [channel.name for channel in av.AudioLayout(layout).channels]
    pitches = {name: 60 if name == "LFE" else 300 + 200 * n for n, name in enumerate(names)}
    waves = "|".join(f"0.2*sin(2*PI*{pitch}*t)" for pitch in pitches.values())
    args = f"-f lavfi -i 'aevalsrc={waves}:c={layout}:s=48000:d=0.24' {X264} -c:a flac"
    source = ffmpeg(tmp_path / "in.mkv", args, pan())
    for name in ("a.mp4", "exact.mp4", "a.mov", "a.mkv", "a.webm"):
        options = SaveOptions(lossless=name == "exact.mp4")
        edit(tmp_path / name, 0.5, Edit(source, slow=Fraction(2)), options=options)
        spectra = {
            speaker: np.abs(np.fft.rfft(samples[4800:9600])) / 2400
            for speaker, samples in read_channels(tmp_path / name).items()
        }
        if name == "a.mkv":
            assert list(spectra) == names
        for speaker, pitch in pitches.items():
            places = [spectra[speaker]] if speaker in ("LFE", "FL", "FC") else spectra.values()
            level = max(spectrum[pitch // 10 - 1 :][:3].max() for spectrum in places)
            assert level > 0.08, (name, speaker)


@pytest.mark.parametrize("codec", ["aac", "flac"])
def test_audio_before_the_picture_is_cut_with_a_note(tmp_path, codec):
    args = f"{tone(1.5)} -vf setpts=PTS+0.48/TB -vsync passthrough {X264} -c:a {codec}"
    source = ffmpeg(tmp_path / "in.mkv", args, pan(25))
    slowed = edit(tmp_path / "b.mkv", 2, Edit(source, slow=Fraction(2)))
    for (note,) in (copy(source, tmp_path / "a.mkv"), slowed):
        assert "before its picture" in note
        assert float(note.split()[2]) == pytest.approx(0.48, abs=0.03)


@pytest.mark.parametrize(
    ("name", "args"),
    [("in.ts", "-c:a aac -ar 8000"), ("in.mp4", "-c:a aac"), ("in.avi", "-bf 2 -c:a mp3")],
)
def test_priming_and_padding_get_no_note(tmp_path, name, args):
    source = ffmpeg(tmp_path / name, f"{tone(1)} {X264} {args}", pan(25))
    assert copy(source, tmp_path / "a.mkv") == []
    assert edit(tmp_path / "b.mkv", 2, Edit(source, slow=Fraction(2))) == []


def test_audio_after_the_picture_gets_a_note_only_if_it_is_cut(tmp_path):
    source = ffmpeg(tmp_path / "in.mkv", f"{tone(1.5)} {X264} -c:a flac", pan(25))
    assert copy(source, tmp_path / "a.mkv") == [] and len(sound(tmp_path / "a.mkv")) == 72000
    expected = ["in.mkv has 0.50 s of sound after its picture ends, which is cut."]
    assert edit(tmp_path / "b.mkv", 2, Edit(source, slow=Fraction(2))) == expected
    assert edit(tmp_path / "c.mkv", 2, Edit(source, end=Fraction(1)), Edit(None)) == expected
    assert edit(tmp_path / "d.mkv", 0.5, Edit(source, end=Fraction(1, 2))) == []
