"""Reading stills and folders of images."""

import os

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from anytween.errors import InputError
from anytween.media import choose_default_suffix, open_source
from tests.media.footage import colours, error, ffmpeg, pan, read


def write_images(folder, names, arrays=None):
    for name, array in zip(names, pan(len(names)) if arrays is None else arrays, strict=True):
        Image.fromarray(array).save(folder / name)
    return folder


def read_values(path):
    return np.stack([timed.frame.to_array() for timed in read(path)[1]])


def test_images_come_in_natural_order_without_the_clutter(tmp_path):
    write_images(tmp_path, ["t2_8.png", "t2_9.PNG", "t2_10.bmp", "t2_11.png"])
    for junk in ("Thumbs.db", "._t2_9.png", "notes.txt"):
        (tmp_path / junk).write_bytes(b"\0\5")
    source, frames, notes = read(tmp_path)
    assert error(frames, pan(4)) == 0 and not notes
    assert (source.info.rate, source.info.has_timestamps, choose_default_suffix(source)) == (
        25,
        False,
        "",
    )


@pytest.mark.parametrize(
    ("stems", "steps"),
    [
        ("0000 0001 0004 0005", [1, 3, 1, 1]),
        ("10 20 40 50", [1, 2, 1, 1]),
        ("0 10 20 30", [1, 1, 1, 1]),
        ("20240130 20240131 20240201 20240202", [1, 1, 1, 1]),
        ("2024-01-30 2024-01-31 2024-02-01 2024-02-02", [1, 1, 1, 1]),
        ("r_1240 r_1250 r_1300 r_1310", [1, 1, 1, 1]),
        ("1700000003 1700000064 1700000122 1700000185", [1, 1, 1, 1]),
        ("a b c d", [1, 1, 1, 1]),
    ],
)
def test_only_a_counter_that_skips_has_gaps(tmp_path, stems, steps):
    source, frames, notes = read(write_images(tmp_path, [f"{stem}.png" for stem in stems.split()]))
    assert [timed.duration * 25 for timed in frames] == steps
    assert (
        source.info.constant_rate == (max(steps) == 1) == (not any("missing" in n for n in notes))
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_is_applied(tmp_path, orientation):
    exif, path = Image.Exif(), tmp_path / "a.jpg"
    exif[0x0112] = orientation
    Image.fromarray(pan(1)[0]).save(path, exif=exif, quality=95)
    assert error(read(path)[1], np.asarray(ImageOps.exif_transpose(Image.open(path)))) < 2


def test_a_grey_first_image_does_not_drain_the_rest(tmp_path):
    write_images(tmp_path, ["0.png", "1.png"], [pan(1)[0, ..., 0], pan(1)[0]])
    assert (colours(read(tmp_path)[1])[1] == pan(1)[0]).all()


def test_sixteen_bits_are_kept(tmp_path):
    deep = pan(1)[0].astype(np.uint16) * 256 + 77
    cv2.imwrite(str(tmp_path / "a.png"), deep[..., ::-1])
    cv2.imwrite(str(tmp_path / "lzw.tif"), deep[..., ::-1])
    assert (read_values(tmp_path) == deep).all()


def test_exr_keeps_its_floats(tmp_path):
    ffmpeg(tmp_path / "%d.exr", "-pix_fmt gbrpf32le", pan(2))
    assert read_values(tmp_path) == pytest.approx(pan(2) / 255, abs=0.005)


def test_a_bad_image_is_named(tmp_path):
    with pytest.raises(InputError, match="no images"):
        open_source(tmp_path)
    write_images(tmp_path, ["0.png", "1.png", "2.png"])
    os.truncate(tmp_path / "1.png", 200)
    with pytest.raises(InputError, match=r"1\.png is truncated"):
        open_source(tmp_path)
    Image.new("RGB", (8, 6)).save(tmp_path / "1.png")
    with pytest.raises(InputError, match=r"1\.png is 8x6, but the other images are 64x48"):
        open_source(tmp_path)
