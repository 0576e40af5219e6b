"""Loops in which only the white part of a mask moves."""

import numpy as np
import pytest
from PIL import Image

import anytween
from anytween.errors import InputError, OutputError
from tests.engines.diffusion.scenes import HEIGHT, WIDTH, shake, steps, stream

CLIP = stream(12)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", CLIP)
    mask = np.zeros((HEIGHT // 2, WIDTH // 2), np.uint8)
    mask[4:-4, 12:-4] = 255
    Image.fromarray(mask).save("mask.png")


def looped(mask="mask.png"):
    clip = anytween.open("in.npy").loop(True, "3f", mask=mask)
    return np.load(clip.save("out.npy", overwrite=True).path)


def test_black_holds_the_first_frame_and_white_moves():
    frames = looped()
    assert len(frames) == 15 and (frames[:, :4] == CLIP[0, :4]).all()
    assert np.array_equal(frames[:12, 12:-12, 60:-12], CLIP[:, 12:-12, 60:-12])


def test_the_moving_part_is_stabilised_against_the_still():
    Image.fromarray(np.pad(np.full((48, 24), 255, np.uint8), ((8, 8), (0, 72)))[:, ::-1]).save(
        "mask.png"
    )
    np.save("in.npy", shake(np.tile(CLIP[0], (12, 1, 1)))[0])
    inside = np.s_[:, 12:-12, 76:-6]
    assert steps(looped()[inside]).mean() < 0.1 * steps(np.load("in.npy")[inside]).mean()


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ("none.png", "not found"),
        ("in.npy", "takes one image"),
        ("black.png", "all black"),
        ("square.png", "same shape"),
    ],
)
def test_a_wrong_mask_is_refused(mask, message):
    Image.new("L", (WIDTH, HEIGHT)).save("black.png")
    Image.new("L", (40, 40), 255).save("square.png")
    with pytest.raises(InputError, match=message):
        looped(mask)


def test_the_mask_is_an_input():
    with pytest.raises(OutputError):
        anytween.open("in.npy").loop(mask="mask.png").save("mask.png", overwrite=True)

    def skipped():
        return anytween.batch(["in.npy"], lambda clip: clip.loop(mask="mask.png"), "all")[0].skipped

    assert not skipped() and skipped()
    Image.new("L", (WIDTH, HEIGHT), 255).save("mask.png")
    assert not skipped()


def test_the_brightest_value_of_a_mask_counts_as_white():
    expected, mask = looped(), np.array(Image.open("mask.png"))
    np.save("bool.npy", mask > 0)
    Image.fromarray(mask // 255).save("ones.png")
    Image.fromarray(np.dstack([mask, 0 * mask, 0 * mask])).save("red.png")
    for name in "bool.npy", "ones.png", "red.png":
        assert abs(looped(name).astype(int) - expected)[:12].max() <= 1
