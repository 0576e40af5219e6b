"""Ambient sound goes on under seconds of new frames, and other sound does not."""

import subprocess

import numpy as np
import pytest

import anytween
from anytween.engines import loading
from anytween.media.ambience import find_ambience
from tests.jobs.fakes import Blender

RATE = 16000
TIME = np.arange(3 * RATE) / RATE
NOISE = np.random.default_rng(0).normal(0, 0.05, len(TIME))
TUNE = 0.2 * np.sin(2 * np.pi * TIME * 220 * 2 ** (np.floor(4 * TIME) * 5 % 12 / 12))
SOUNDS = {
    "rain": (NOISE, True),
    "rumble": (np.convolve(NOISE, np.ones(60) / 8, "same"), True),
    "crackle": (NOISE * (1 + 12 * (TIME % 0.7 < 0.004)), True),
    "speech": (NOISE * (0.02 + (TIME % 0.5 < 0.3)), False),
    "tune": (TUNE + NOISE / 5, False),
    "tone": (0.2 * np.sin(2 * np.pi * 440 * TIME), False),
    "silence": (0 * NOISE, False),
    "blip": (NOISE[:4000], False),
}


def ffmpeg(words, given=b""):
    return subprocess.check_output(["ffmpeg", "-v", "error", *words.split()], input=given)


@pytest.mark.parametrize("name", SOUNDS)
def test_only_steady_noise_is_ambient(name):
    sound, expected = SOUNDS[name]
    found = find_ambience(sound[None].astype(np.float32), RATE)
    assert (0 if found is None else found.size) == (len(sound) if expected else 0)


@pytest.mark.parametrize("bed", ["rain", "rumble"])
def test_a_short_phrase_is_not_drawn_on(bed):
    sound = SOUNDS[bed][0]
    phrase = (abs(TIME - 2.1) < 0.1) * 1.5 * sound.std() * np.sin(2 * np.pi * 800 * TIME)
    found = find_ambience((sound + phrase * (2 if bed == "rain" else 0.7))[None], RATE)
    assert found.size > 1.5 * RATE and np.array_equal(found[0], sound[: found.size])


@pytest.mark.parametrize("sound", ["rain", "tune"])
@pytest.mark.parametrize(
    ("job", "new"),
    [
        (lambda clip: clip.extend("3s"), np.s_[3 * RATE :]),
        (lambda clip: clip.extend(before="1s"), np.s_[:RATE]),
        (lambda clip: clip.loop(True, "2s"), np.s_[3 * RATE :]),
    ],
)
def test_new_seconds_have_the_ambience_or_silence(tmp_path, monkeypatch, sound, job, new):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "load_engine", lambda *_: Blender())
    samples, ambient = SOUNDS[sound]
    inputs = f"-f lavfi -i testsrc=s=32x32:r=4:d=3 -f f64le -ar {RATE} -i -"
    ffmpeg(f"{inputs} -c:v ffv1 -c:a flac in.mkv", samples.tobytes())
    result = job(anytween.open("in.mkv")).save("out.mkv")
    heard = np.frombuffer(ffmpeg("-i out.mkv -f f64le -"))
    assert ("ambient" in " ".join(result.notes)) == ambient
    if ambient:
        levels = heard.reshape(-1, RATE // 20).std(1)
        assert len(heard) == result.duration * RATE and abs(levels / 0.05 - 1).max() < 0.2
    else:
        assert not heard[new].any()
