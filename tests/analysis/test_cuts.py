import numpy as np
import pytest

from tests.analysis.footage import found, shot


def shots(*counts):
    return np.concatenate([shot(count, seed) for seed, count in enumerate(counts)])


@pytest.mark.parametrize(
    ("counts", "cuts"),
    [
        ((8, 7, 1, 8), [8, 15, 16]),
        ((1, 1), [1]),
        ((1, 6, 1), [1, 7]),
        ((4, 1, 1, 1, 4), [4, 5, 6, 7]),
    ],
)
def test_shots_of_any_length(counts, cuts):
    assert found(shots(*counts)) == {"cut": cuts}


def test_cut_in_the_dark():
    assert found(shots(6, 6) // 8) == {"cut": [6]}


@pytest.mark.parametrize("bars", [((64, 64), (0, 0)), ((0, 0), (90, 90))])
def test_cut_inside_a_letterbox(bars):
    assert found(np.pad(shots(6, 6), ((0, 0), *bars, (0, 0)))) == {"cut": [6]}


def test_jump_cut_within_a_scene():
    scene = shot(200, speed=1)
    assert found([*scene[:6], *scene[-6:]]) == {"cut": [6]}


def test_slides_are_cuts_and_not_repeats():
    assert found(shots(1, 1, 1, 1).repeat(3, 0)) == {"cut": [3, 6, 9]}


def test_cut_to_black_and_back():
    pictures = shot(18)
    pictures[6:12] = 0
    assert found(pictures) == {"cut": [6, 12]}


def test_cut_is_judged_across_damage_and_stalls():
    pictures = shots(6, 6)
    pictures[5] = pictures[4]
    assert found(pictures) == {"repeat": [5], "cut": [6]}
    pictures = shots(6, 6)
    pictures[6] = 0
    assert found(pictures) == {"solid": [6], "cut": [7]}


@pytest.mark.parametrize("count", [2, 3, 10])
@pytest.mark.parametrize("speed", [12, 40])
def test_fast_pan_is_no_cut(count, speed):
    assert found(shot(count, speed=speed)) == {}


def test_dropped_frames_are_no_cut():
    ticks = [0, 1, 2, 3, 4, 34, 35, 36, 40, 41, 45, 46]
    assert found(shot(47)[ticks], ticks) == {}


@pytest.mark.parametrize("colour", [0, 255])
@pytest.mark.parametrize("curve", [0.5, 1, 2])
@pytest.mark.parametrize("length", [4, 8])
def test_fade_is_nothing(colour, curve, length):
    gain = np.abs(np.linspace(-1, 1, 2 * length + 1))[:, None, None, None] ** curve
    assert found((shot(len(gain)) * gain + colour * (1 - gain)).round().astype("u1")) == {}


@pytest.mark.parametrize("length", [3, 8])
def test_dissolve_is_nothing(length):
    mix = ((np.arange(16) - 4) / length).clip(0, 1)[:, None, None, None]
    assert found((shot(16) * (1 - mix) + shot(16, 1) * mix).astype("u1")) == {}


@pytest.mark.parametrize(("gain", "lift"), [(0.25, 191), (2, 0), (3, 40), (0.3, 0)])
@pytest.mark.parametrize("length", [1, 2])
def test_flash_is_nothing(gain, lift, length):
    pictures = shot()
    pictures[5 : 5 + length] = (pictures[5 : 5 + length] * float(gain) + lift).clip(0, 255)
    assert found(pictures) == {}


def test_plain_colours():
    plain = np.ones((8, 32, 48, 3), np.uint8)
    assert found(plain * np.arange(0, 240, 30, "u1")[:, None, None, None]) == {}
    assert found([*plain, *plain * 200]) == {"cut": [8]}


def test_static_is_nothing():
    assert found(np.random.default_rng(0).integers(0, 256, (12, 48, 64, 3), np.uint8)) == {}
