from dataclasses import replace

import numpy as np
import pytest

from tests.analysis.footage import flags, found, shot, timed


@pytest.mark.parametrize("colour", [0, 255, 128, (0, 135, 0)])
@pytest.mark.parametrize("frames", [[0], [1], [5], [11], [4, 5, 6, 7], [4, 6]])
def test_solid_frames(colour, frames):
    pictures = shot()
    pictures[frames] = colour
    assert found(pictures) == {"solid": frames}


def test_black_frame_in_dark_footage():
    pictures = shot() // 10
    pictures[5] = 0
    assert found(pictures) == {"solid": [5]}


def noise(picture):
    blocks = np.random.default_rng(0).integers(0, 256, (4, 10, 3))
    picture[32:64, 40:120] = blocks.repeat(8, 0).repeat(8, 1)


def smear(picture):
    picture[50:] = picture[50]


def displace(picture):
    picture[30:60] = np.roll(picture[30:60], 50, axis=1)


def green(picture):
    picture[48:] = (0, 135, 0)


@pytest.mark.parametrize("garble", [noise, smear, displace, green])
@pytest.mark.parametrize("frames", [[1], [5, 6], [10]])
def test_garbled_frames(garble, frames):
    pictures = shot()
    for index in frames:
        garble(pictures[index])
    assert found(pictures) == {"garbled": frames}


def test_jolt_of_the_camera_is_not_damage():
    pictures = shot(speed=0.5)
    pictures[5] = shot(speed=0.5)[11]
    assert found(pictures) == {}


def test_small_thing_seen_once_is_not_damage():
    pictures = shot()
    pictures[5, 20:36, 20:40] = 0
    assert found(pictures) == {}


def test_light_on_part_of_the_scene_is_not_damage():
    pictures = shot() // 2
    pictures[5, :, :80] *= 2
    assert found(pictures) == {}


def test_undecodable_stand_in_is_not_also_a_repeat():
    frames = timed(shot())
    frames[5] = replace(frames[5], frame=frames[4].frame, broken=True)
    assert flags(frames) == {"undecodable": [5]}


@pytest.mark.parametrize("frames", [[0], [5], [*range(3, 25)], [*range(30)]])
def test_missing_frames(frames):
    pictures = shot(30, speed=1).astype(np.float32)
    pictures[frames] = np.nan
    assert found(pictures) == {"missing": frames}


def test_holes_in_the_data_are_not_damage():
    pictures = shot().astype(np.float32)
    pictures[:, :10] = pictures[5, 30:, :120] = np.nan
    assert found(pictures) == {}
