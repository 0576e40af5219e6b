import gzip
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from anytween import InputError, OptionError
from anytween.data.datasets import DATASETS, DIGIT_POSITIONS, _random_trajectory, read_dataset


def write_image(path, level, size=(48, 24)):
    """A grey centre square, between white margins that a crop must lose."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.full((size[1], size[0], 3), 255, np.uint8)
    margin = max(0, (size[0] - size[1]) // 2 - 4)
    pixels[:, margin : size[0] - margin] = level
    Image.fromarray(pixels).save(path)


def levels(shot):
    frames = shot[:]
    assert frames.dtype == np.uint8 and np.ptp(frames, axis=(1, 2, 3)).max() <= 1
    return frames[:, 0, 0, 0].tolist()


def write_video(path, count):
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("ffv1", Fraction(25), width=160, height=120, pix_fmt="bgr0")
        for number in range(count):
            pixels = np.full((120, 160, 3), 255, np.uint8)
            pixels[:, 20:140] = 10 * number
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())


@pytest.mark.parametrize("folder", ["", "walking"])
def test_kth_keeps_the_listed_ranges_and_splits_by_person(tmp_path, folder):
    spans = {"01": "1-2, 3-4, 8-99", "05": "2-4", "17": "5-7"}
    for person in spans:
        write_video(tmp_path / folder / f"person{person}_walking_d1_uncomp.avi", 9)
    with pytest.raises(InputError, match=r"no 00sequences\.txt"):
        read_dataset("kth", tmp_path, "train")
    lines = [f"person{person}_walking_d1\t\tframes\t{text}" for person, text in spans.items()]
    lines += ["Training: person11, 12", "person13_handclapping_d3\t*missing*"]
    (tmp_path / "00sequences.txt").write_text("\r\n".join(lines))
    train, val, test = (read_dataset("kth", tmp_path, s) for s in ("train", "val", "test"))
    assert [levels(shot) for shot in train] == [[0, 10, 20, 30], [70, 80]]
    assert [levels(shot) for shot in (*val, *test)] == [[10, 20, 30], [40, 50, 60]]
    assert train[0][1:4:2].shape == (2, 64, 64, 1)


def field(number, data):
    size, length = len(data), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + data


def record(first, camera="image_aux1"):
    features = {"0/action": field(2, field(1, struct.pack("<f", 0.5)))}
    for number in range(30):
        for name, level in (("image_main", 255), (camera, first + number)):
            features[f"{number}/{name}/encoded"] = field(1, field(1, bytes([level]) * 64 * 64 * 3))
    entries = (field(1, field(1, k.encode()) + field(2, v)) for k, v in sorted(features.items()))
    example = field(1, b"".join(entries))
    return struct.pack("<QI", len(example), 0) + example + bytes(4)


def test_bair_as_tfrecords(tmp_path):
    home = tmp_path / "softmotion30_44k"
    for name, firsts in {"train/traj_9": [0, 1], "train/traj_10": [2], "test/traj_0": [9]}.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / f"{name}.tfrecords").write_bytes(b"".join(map(record, firsts)))
    shots = {split: read_dataset("bair", tmp_path, split) for split in ("train", "val", "test")}
    starts = {split: [levels(shot)[0] for shot in shots[split]] for split in shots}
    assert starts == {"train": [0, 1], "val": [2], "test": [9]}
    assert levels(shots["test"][0]) == list(range(9, 39))
    assert shots["test"][0][2:5].shape == (3, 64, 64, 3)


@pytest.mark.parametrize("data", [record(0)[:-9], record(0, "other"), b"not a record"], ids=len)
def test_a_bad_tfrecord_is_named(tmp_path, data):
    (tmp_path / "test").mkdir()
    (tmp_path / "test/bad.tfrecords").write_bytes(data)
    with pytest.raises(InputError, match=r"bad\.tfrecords is (truncated|damaged)"):
        read_dataset("bair", tmp_path, "test")[0][:1]


def test_bair_as_folders_is_read_lazily(tmp_path):
    for example in (2, 10):
        for number in range(3):
            write_image(
                tmp_path / f"test/example_{example}/{number:04}.png", example + number, (64, 64)
            )
    (tmp_path / "test/example_10/0002.png").write_bytes(b"broken")
    first, second = read_dataset("bair", tmp_path, "test")
    assert levels(first) == [2, 3, 4] and second[:2].shape == (2, 64, 64, 3)
    with pytest.raises(InputError, match=r"0002\.png"):
        second[2:]


def test_kitti_splits_by_drive(tmp_path):
    for drive in range(15):
        folder = tmp_path / f"2011_09_2{drive // 8}/2011_09_2{drive // 8}_drive_{drive:04}_sync"
        write_image(folder / "image_02/data/0000000000.png", drive)
        write_image(folder / "image_03/data/0000000000.png", 99)
    shots = {split: read_dataset("kitti", tmp_path, split) for split in ("train", "val", "test")}
    drives = {split: [levels(shot)[0] for shot in shots[split]] for split in shots}
    assert drives == {"train": [*range(2, 10), 14], "val": [0, 1], "test": [10, 11, 12, 13]}
    assert shots["val"][0][:].shape == (1, 128, 128, 3)
    with pytest.raises(InputError, match="too few drives"):
        read_dataset("kitti", tmp_path / "2011_09_20", "test")


def test_cityscapes_breaks_where_the_numbers_or_the_sequence_do(tmp_path):
    for sequence, number in ((0, 1), (0, 2), (0, 7), (0, 8), (1, 9), (1, 10)):
        name = f"leftImg8bit_sequence/val/bonn/bonn_{sequence:06}_{number:06}_leftImg8bit.png"
        write_image(tmp_path / name, number)
    shots = read_dataset("cityscapes", tmp_path, "val")
    assert [levels(shot) for shot in shots] == [[1, 2], [7, 8], [9, 10]]


@pytest.mark.parametrize("name", DATASETS)
def test_a_wrong_folder_gets_one_line(tmp_path, name):
    for root in (tmp_path, tmp_path / "absent"):
        with pytest.raises(InputError, match=tmp_path.name) as caught:
            read_dataset(name, root, "test")
        assert "\n" not in str(caught.value)


def test_an_unknown_dataset_lists_the_known(tmp_path):
    with pytest.raises(OptionError, match="kth, smmnist, bair, kitti, cityscapes"):
        read_dataset("ucf", tmp_path, "test")


def test_a_digit_goes_straight_until_it_meets_a_wall():
    turns = 0
    for seed in range(40):
        corners = np.array(_random_trajectory(np.random.default_rng(seed)))
        assert corners.min() >= 0 and corners.max() < DIGIT_POSITIONS
        assert abs(np.diff(corners, axis=0)).max() <= 4
        at_wall = np.isin(corners, (0, DIGIT_POSITIONS - 1)).any(1)
        turned = np.diff(corners, 2, axis=0).any(1)
        assert (at_wall[1:-1] | at_wall[2:])[turned].all()
        turns += turned.sum()
    assert turns > 40


def test_digit_shots_are_repeatable_and_the_splits_share_no_digit(tmp_path):
    images = np.arange(1, 41, dtype=np.uint8).repeat(28 * 28)
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(
        gzip.compress(bytes(16) + images.tobytes())
    )
    train, val = (read_dataset("smmnist", tmp_path, split) for split in ("train", "val"))
    assert np.array_equal(train[7][:][10:15], train[7][10:15])
    assert train[7][:2].shape == (2, 64, 64, 1)
    assert not set(train.images.flat) & set(val.images.flat)
    with pytest.raises(InputError, match="no MNIST file t10k-images-idx3-ubyte"):
        read_dataset("smmnist", tmp_path, "test")


def test_an_mnist_file_that_ends_after_its_header(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(bytes(16))
    with pytest.raises(InputError, match="too few digits"):
        read_dataset("smmnist", tmp_path, "train")
