"""The array operations, the tiles and the working size."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anytween.engines.motion.ops import CELL, halve, resize, splat
from anytween.engines.motion.presets import PRESETS
from anytween.engines.motion.tiles import Tiles

seeded = settings(derandomize=True, deadline=None, max_examples=60)


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def test_a_splat_moves_values_and_lets_the_heavier_win():
    values, weight, flow = (
        np.zeros((1, 5, 9), "f4"),
        np.zeros((5, 9), "f4"),
        np.zeros((2, 5, 9), "f4"),
    )
    values[0, 2, [1, 7]], weight[2, [1, 7]], flow[0, 2, [1, 7]] = (
        (10, 20),
        (3, 1),
        (3 * CELL, -3 * CELL),
    )
    landed, total = splat(values, weight, flow)
    assert total.argmax() == 2 * 9 + 4 and total.sum() == pytest.approx(4)
    assert landed[0, 2, [1, 4, 7]] == pytest.approx([10, 12.5, 20], abs=1e-3)


def test_halving_does_not_mix_channels():
    field = noise(3, 6, 10)
    assert halve(field) == pytest.approx(field.reshape(3, 3, 2, 5, 2).mean((2, 4)), abs=1e-6)


def test_doubling_a_mosaic_does_not_mix_tiles():
    tiles, field = Tiles(((0, 0), (4, 9), (2, 3)), (6, 8), (10, 20)), noise(2, 10, 20)
    alone = [resize(field[:, y : y + 6, x : x + 8].copy(), (12, 16)) for y, x in tiles.corners]
    assert tiles.double(tiles.gather(field)) == pytest.approx(np.concatenate(alone, 2), abs=1e-5)


@seeded
@given(st.integers(4, 90), st.integers(4, 160), st.floats(0, 0.99))
def test_tiles_stay_within_the_frame_and_the_budget(height, width, budget):
    tiles = Tiles.choose(noise(height, width), budget, 0)
    down, across = tiles.shape
    assert len(tiles.corners) <= budget * height * width / (down * across) + 0.5
    assert all(0 <= y <= height - down and 0 <= x <= width - across for y, x in tiles.corners)


def test_tiles_go_only_where_the_error_is():
    error = np.zeros((90, 160), np.float32)
    error[40:44, 100:104] = 1
    corners = np.array(Tiles.choose(error, 0.5, 1e-4).corners)
    assert 1 <= len(corners) <= 2 and np.abs(corners + 8 - (42, 102)).max() <= 8


def test_overlapping_tiles_fade_into_the_frame_with_no_step():
    tiles, field = Tiles(((5, 5), (9, 14)), (16, 16), (40, 50)), np.zeros((1, 80, 100), np.float32)
    tiles.paste(np.ones((1, 32, 64), np.float32), field)
    assert field.max() == pytest.approx(1) and field[0, 30, 35] == pytest.approx(1)
    assert max(np.abs(np.diff(field, axis=axis)).max() for axis in (1, 2)) < 0.51


@seeded
@given(
    st.sampled_from(list(PRESETS.values())),
    st.integers(1, 4000),
    st.integers(0, 999),
    st.floats(0.2, 5),
)
def test_the_working_size_never_falls_as_the_input_grows(preset, height, more, aspect):
    for scale in preset.usual + preset.long + preset.lone:
        small, large = (
            np.array(scale.working_size((h * aspect, h))) for h in (height, height + more)
        )
        assert (large >= small).all() and not (large % CELL).any()
