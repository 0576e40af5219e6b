import gzip

import numpy as np
import pytest

from anytween.data.datasets import ROOM, _walk, moving_digits
from anytween.errors import InputError


def test_a_digit_goes_straight_until_it_meets_a_wall():
    turns = 0
    for seed in range(40):
        corners = np.array(_walk(np.random.default_rng(seed)))
        assert (
            corners.min() >= 0 and corners.max() < ROOM and abs(np.diff(corners, axis=0)).max() <= 4
        )
        at_wall = np.isin(corners, (0, ROOM - 1)).any(1)
        turned = np.diff(corners, 2, axis=0).any(1)
        assert (at_wall[1:-1] | at_wall[2:])[turned].all()
        turns += turned.sum()
    assert turns > 40


def test_shots_are_repeatable_and_the_splits_share_no_digit(tmp_path):
    images = np.arange(1, 41, dtype=np.uint8).repeat(28 * 28)
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(
        gzip.compress(bytes(16) + images.tobytes())
    )
    train, val = (moving_digits(tmp_path, split) for split in ("train", "val"))
    assert np.array_equal(train[7][:][10:15], train[7][10:15]) and train[7][:2].shape == (
        2,
        64,
        64,
        1,
    )
    assert not set(train[0].images.flat) & set(val[0].images.flat)
    with pytest.raises(InputError, match="no MNIST file t10k-images-idx3-ubyte"):
        moving_digits(tmp_path, "test")


def test_a_file_that_ends_after_its_header(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(bytes(16))
    with pytest.raises(InputError, match="too few digits"):
        moving_digits(tmp_path, "train")
