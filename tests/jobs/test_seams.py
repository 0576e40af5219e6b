"""How `repair`, `loop` and `bridge` join two ends, with the bundled model."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

import anytween
from anytween.engines.motion.bars import Crop
from anytween.frame import Frame, PixelFormat
from anytween.jobs.bridge import bridge
from tests.analysis.footage import shot
from tests.engines.helpers import engine_for
from tests.jobs.fakes import fake_runner, gapless, moments, ramp, stream_of


def head(places):
    """A textured disc at each of these places, over a still background."""
    background, face = shot(1, 3)[0], shot(1, 4)[0] // 2 + 100
    disc = cv2.circle(np.zeros((96, 160, 1), np.uint8), (80, 48), 30, 1, -1)
    return np.stack(
        [np.where(np.roll(disc, x, 1), np.roll(face, x, 1), background) for x in places]
    )


def joined(first, second, duration="3f", **options):
    clips = anytween.open(first), anytween.open(second)
    made = anytween.bridge(*clips, duration, quality="fast", **options).to_array()
    return made[len(first) : -len(second)]


def repaired(frames, named, **options):
    return anytween.open(frames).repair(frames=named, quality="fast", **options).to_array()


def morph(first, second, count):
    at = range(1, count + 1)
    return anytween.synthesize(np.stack([first, second]), [0, count + 1], at, quality="fast")


def is_fade(made, first, second):
    share = np.arange(1, len(made) + 1).reshape(-1, 1, 1, 1) / (len(made) + 1)
    return np.abs(made - first * (1 - share) - second * share).max() < 0.51


@pytest.mark.slow
@pytest.mark.parametrize("cuts", [None, "6", "none"])
def test_named_frames_over_a_jump_cut_are_the_morph_of_its_two_ends(cuts):
    frames = head([*range(6), *range(-12, -6)])
    made = repaired(frames, "5-7", cuts=cuts)
    assert (made[5:8] == morph(frames[4], frames[8], 3)).all()
    assert (made[:5] == frames[:5]).all() and (made[8:] == frames[8:]).all()


@pytest.mark.slow
def test_a_morph_cut_may_be_longer_than_other_gaps():
    frames = head([*range(9), *range(-18, -9)])
    assert (repaired(frames, "2-15")[2:16] == morph(frames[1], frames[16], 14)).all()


@pytest.mark.slow
def test_a_named_stall_follows_the_action_as_a_found_one_does():
    truth = shot(37, speed=0.5)[[t * t // 3 for t in range(11)]]
    made = repaired(truth[[0, 1, 2, 3, 3, 3, 3, 7, 8, 9, 10]], "4-6")
    expected = anytween.synthesize(truth[[2, 3, 7, 8]], [2, 3, 7, 8], [4, 5, 6], quality="fast")
    assert (made[4:7] == expected).all()


@pytest.mark.slow
def test_a_real_cut_is_left_unless_a_seam_is_chosen_which_may_be_long(tmp_path):
    frames = np.concatenate([shot(10, 1), shot(10, 2)])
    result = anytween.open(frames).repair(frames="9-10").save(tmp_path / "left.npy")
    assert (np.load(result.path) == frames).all()
    assert "spans a cut" in result.notes[0] and 'seam="morph"' in result.notes[1]
    assert is_fade(repaired(frames, "3-16", seam="dissolve")[3:17], frames[2], frames[17])


@pytest.mark.slow
def test_a_bridge_morphs_ends_that_match_though_the_action_leads_away():
    first, second = head(range(3)), head(range(-14, -11))
    assert (joined(first, second) == morph(first[-1], second[0], 3)).all()


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 12])
def test_a_bridge_dissolves_ends_that_have_nothing_in_common(count):
    first, second = shot(3, 1), shot(3, 2)
    assert is_fade(joined(first, second, f"{count}f"), first[-1], second[0])


@pytest.mark.slow
def test_a_loop_dissolves_between_shots_and_keeps_moving_within_one(tmp_path):
    two_shots, pan = np.concatenate([shot(5, 1), shot(5, 2)]), shot(40, speed=6)
    pan = (pan * np.linspace(1, 0.6, 40).reshape(-1, 1, 1, 1)).astype(np.uint8)
    for frames, mode in (two_shots, "dissolve"), (pan, "wipe"):
        looped = anytween.open(frames).loop(keep_all=True, duration="1f")
        result = looped.save(tmp_path / f"{mode}.npy")
        assert f"so a {mode} joins them" in result.notes[0]
        assert is_fade(np.load(result.path)[-1:], frames[-1], frames[0]) == (mode == "dissolve")


@pytest.mark.slow
def test_a_chosen_seam_overrides_the_guess():
    first, second = shot(1, 1), shot(1, 2)
    assert (joined(first, second, seam="morph") == morph(first[0], second[0], 3)).all()
    (middle,) = joined(first, second, "1f", seam="wipe").astype(int)
    nearer = np.abs(middle - first[0]).mean((0, 2)) < np.abs(middle - second[0]).mean((0, 2))
    assert nearer[:40].all() != nearer[-40:].all() and 60 < nearer.sum() < 100
    pan = shot(9)
    assert is_fade(joined(pan[:3], pan[6:], seam="dissolve"), pan[2], pan[6])


@pytest.mark.slow
@pytest.mark.parametrize("seam", ["auto", "morph", "wipe"])
def test_the_picture_stays_out_of_black_bars(seam):
    first, second = np.split(shot(7, speed=4)[[0, 1, 5, 6]], 2)
    first[:, :8] = first[:, -8:] = second[:, :8] = second[:, -8:] = 0
    second[:, :, :24] = second[:, :, -24:] = 0
    made = joined(first, second, seam=seam)
    assert not made[:, :8].any() and not made[:, -8:].any() and made[:, 8:-8, 24:-24].mean() > 90
    assert is_fade(made[:, :, :24], first[-1, :, :24], 0)


@pytest.mark.slow
def test_a_pan_is_not_run_backwards_to_morph_its_ends():
    frames = [Frame.from_array(picture) for picture in shot(16, speed=3)[[14, 15, 0, 1]]]
    plain = engine_for("default", "cpu")
    wiped, made = (
        next(engine.synthesize(frames, [-1, 0, 9, 10], [3], 0)).to_array()
        for engine in (plain, plain.with_seam("auto", prefers_morph=True))
    )
    assert (made == wiped).all()


def test_bars_are_found_in_whole_chroma_samples_and_a_dark_scene_has_none():
    luma, chroma = np.full((97, 160), 16, np.uint8), np.full((49, 80), 128, np.uint8)
    fmt = PixelFormat("yuv", luma.dtype, 8, subsampling=(2, 2), full_range=False)
    moon = cv2.circle(luma.copy(), (80, 48), 44, 200, -1)
    assert Crop.detect([Frame((plane, chroma, chroma), fmt) for plane in (luma, moon)]) is None
    luma[11:-12] = 90
    frame = Frame((luma, chroma, chroma), fmt)
    crop = Crop.detect([frame])
    assert crop == Crop(0, 0, 12, 12)
    assert [plane.shape for plane in crop.apply(frame).planes] == [(73, 160), (37, 80), (37, 80)]


def test_only_stills_are_held():
    still, clip, notes = stream_of(ramp([0])), stream_of(ramp(range(3, 6))), []
    for sides, shown in (
        ((still, clip), [0, 0, 0, 0, 1, 2, 3, 4, 5]),
        ((clip, still), [3, 4, 5, 10 / 3, 5 / 3, 0, 0, 0, 0]),
    ):
        held = bridge(*sides, fake_runner(notes), 2, hold=4)
        frames = list(held.frames())
        assert moments(frames) == pytest.approx(shown) and gapless(frames)
        assert held.info.count == 9 and not notes
    assert bridge(clip, clip, fake_runner(notes), 2, hold=4).info.count == 8
    assert "neither input is a still" in notes[0]


def test_a_seam_that_cannot_be_followed_is_refused():
    runner = replace(fake_runner(), seam="wipe")
    with pytest.raises(anytween.OptionError, match="needs a motion model"):
        runner.for_seams()
    with pytest.raises(anytween.OptionError, match="only one result"):
        replace(runner, varied=True).for_seams()


@pytest.mark.slow
def test_labels_are_never_dissolved():
    labels = anytween.open(head(range(3))[..., 0] // 64, labels=True)
    with pytest.raises(anytween.OptionError, match="not labels"):
        labels.loop(seam="dissolve").to_array()
