from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

import anytween
from anytween.jobs.bridge import bridge
from tests.analysis.footage import shot
from tests.jobs.fakes import fake_runner, gapless, lingering, made, moments, ramp, stream_of
from tests.media.footage import (
    YUV,
    as_frames,
    colours,
    ffmpeg,
    heard,
    pan,
    read,
    save,
    sound,
    tone,
    with_alpha,
)


def test_the_new_frames_lie_evenly_between_the_clips():
    joined = bridge(stream_of(ramp(range(5))), stream_of(ramp(range(8, 12))), fake_runner(), 3)
    frames = list(joined.frames())
    assert moments(frames) == pytest.approx(range(12)) and made(frames) == [5, 6, 7]
    assert gapless(frames) and joined.info.count == 12


@pytest.mark.parametrize("steps", [Fraction(1, 4), Fraction(30)])
def test_the_way_across_starts_at_the_last_frame_however_long_that_lasts(steps):
    joined = bridge(
        lingering(ramp(range(5)), steps), stream_of(ramp(range(8, 12))), fake_runner(), 3
    )
    frames = list(joined.frames())
    assert moments(frames) == pytest.approx(range(12)) and gapless(frames)


@pytest.mark.slow
def test_frames_that_were_cut_out_come_back(tmp_path):
    frames = shot(16)
    np.save(tmp_path / "a.npy", frames[:4])
    np.save(tmp_path / "b.npy", frames[12:])
    result = anytween.bridge(tmp_path / "a.npy", tmp_path / "b.npy", "8f").save()
    error = np.abs(np.load(result.path).astype(int) - frames).mean((1, 2, 3))
    assert not result.notes and not error[:4].any() and not error[12:].any() and error.max() < 1.5


def test_unrelated_stills_are_joined_and_the_user_is_told(tmp_path):
    for name, seed in (("a.png", 1), ("b.jpg", 2)):
        Image.fromarray(shot(1, seed)[0]).save(tmp_path / name)
    result = anytween.bridge(tmp_path / "a.png", tmp_path / "b.jpg", "0.2s").save()
    assert (result.path.name, result.frames) == ("a-bridged.mp4", 7)
    (note,) = result.notes
    assert note.startswith("The two ends have nothing in common") and "diffusion extra" in note


def test_stills_keep_their_transparency_under_the_default_name(tmp_path):
    for name, picture in zip(("a.png", "b.png"), with_alpha(pan(2)), strict=True):
        Image.fromarray(picture).save(tmp_path / name)
    result = anytween.bridge(tmp_path / "a.png", tmp_path / "b.png", "1f").save()
    assert read(result.path)[0].info.format.alpha and result.path.suffix == ".mkv"


def test_the_second_clip_is_conformed_and_its_sound_stays_in_sync(tmp_path):
    first = ffmpeg(tmp_path / "a.mp4", "-pix_fmt yuv420p", shot(10))
    beep = f"{tone(1, during='0.3,0.5')} -c:v ffv1 -c:a flac"
    second = ffmpeg(tmp_path / "b.mkv", beep, shot(10, size=(48, 48)), rate="10")
    result = anytween.bridge(first, second, "5f").save(tmp_path / "out.mkv")
    assert (result.frames, result.size, result.rate) == (40, (160, 96), 25)
    assert "48x48 to the first's 160x96" in result.notes[0] and "10 fps" in result.notes[1]
    assert "count as new" in result.notes[1]
    last = colours(read(result.path)[1])[-1]
    assert last[:, :28].max() < 8 and last[:, 132:].max() < 8 and last[:, 36:124].mean() > 60
    assert heard(sound(result.path)) == pytest.approx((0.9, 1.1), abs=0.005)


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (("u2", 1), ("f4", 1), "uint16 and float32 values"),
        (("f4", 1), ("u2", 1), "float32 and uint16 values"),
        (("i2", 1), ("i4", 1), "int16 and int32 values"),
        (("f4", 4), ("f4", 2), "4 and 2 channels"),
        (("f4", 1), ("f4", 2), "1 and 2 channels"),
    ],
)
def test_measurements_are_never_rescaled_to_match(tmp_path, first, second, words):
    for name, (dtype, channels) in (("a.npy", first), ("b.npy", second)):
        np.save(tmp_path / name, np.stack([ramp(range(3))] * channels, -1).astype(dtype))
    with pytest.raises(anytween.InputError, match=words):
        anytween.bridge(tmp_path / "a.npy", tmp_path / "b.npy").save()


def test_hdr_is_not_joined_to_ordinary_video(tmp_path):
    save(tmp_path / "a.mp4", as_frames(pan(3), YUV))
    save(tmp_path / "b.mp4", as_frames(pan(3), replace(YUV, transfer=18)))
    with pytest.raises(anytween.InputError, match="SDR and HLG"):
        anytween.bridge(tmp_path / "a.mp4", tmp_path / "b.mp4").save()


def test_the_user_hears_what_the_second_clip_loses(tmp_path):
    Image.fromarray(pan(1)[0, ..., 1]).save(tmp_path / "a.png")
    Image.fromarray(with_alpha(pan(1))[0]).save(tmp_path / "b.png")
    notes = anytween.bridge(tmp_path / "a.png", tmp_path / "b.png", "1f").save().notes
    assert "loses its colour and transparency to match the first" in notes[0]


def test_neither_input_can_be_the_output(tmp_path):
    for name in ("a.npy", "b.npy"):
        np.save(tmp_path / name, shot(3))
    clip = anytween.bridge(tmp_path / "a.npy", tmp_path / "b.npy")
    with pytest.raises(anytween.OutputError, match="is an input"):
        clip.save(tmp_path / "b.npy", overwrite=True)
