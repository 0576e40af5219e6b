import os

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from anytween.errors import InputError
from anytween.media import default_suffix, open_source
from tests.media.footage import colours, error, ffmpeg, pan, read

GREY = pan(5).astype(np.uint16) @ np.array([3, 11, 2], np.uint16)


def fill(folder, names, arrays=None):
    for name, array in zip(names, pan(len(names)) if arrays is None else arrays, strict=True):
        Image.fromarray(array).save(folder / name)
    return folder


def values(path):
    return np.stack([shown.frame.to_array() for shown in read(path)[1]])


def test_images_come_in_natural_order_without_the_clutter(tmp_path):
    fill(tmp_path, ["t2_8.png", "t2_9.PNG", "t2_10.bmp", "t2_11.png"])
    for junk in ("Thumbs.db", "._t2_9.png", "notes.txt"):
        (tmp_path / junk).write_bytes(b"\0\5")
    source, frames, notes = read(tmp_path)
    assert error(frames, pan(4)) == 0 and not notes
    assert (source.info.rate, source.info.has_timestamps, default_suffix(source)) == (25, False, "")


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
    source, frames, notes = read(fill(tmp_path, [f"{stem}.png" for stem in stems.split()]))
    assert [shown.duration * 25 for shown in frames] == steps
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
    fill(tmp_path, ["0.png", "1.png"], [pan(1)[0, ..., 0], pan(1)[0]])
    assert (colours(read(tmp_path)[1])[1] == pan(1)[0]).all()


def test_sixteen_bits_are_kept(tmp_path):
    deep = pan(1)[0].astype(np.uint16) * 256 + 77
    cv2.imwrite(str(tmp_path / "a.png"), deep[..., ::-1])
    cv2.imwrite(str(tmp_path / "lzw.tif"), deep[..., ::-1])
    assert (values(tmp_path) == deep).all()


def test_exr_keeps_its_floats(tmp_path):
    ffmpeg(tmp_path / "%d.exr", "-pix_fmt gbrpf32le", pan(2))
    assert values(tmp_path) == pytest.approx(pan(2) / 255, abs=0.005)


def test_a_bad_image_is_named(tmp_path):
    with pytest.raises(InputError, match="no images"):
        open_source(tmp_path)
    fill(tmp_path, ["0.png", "1.png", "2.png"])
    os.truncate(tmp_path / "1.png", 200)
    with pytest.raises(InputError, match=r"1\.png is truncated"):
        open_source(tmp_path)
    Image.new("RGB", (8, 6)).save(tmp_path / "1.png")
    with pytest.raises(InputError, match=r"1\.png is 8x6, but the other images are 64x48"):
        open_source(tmp_path)


@pytest.mark.parametrize(
    "options",
    [{}, {"imagej": True}, {"compression": "zlib"}, {"byteorder": ">"}, {"metadata": None}],
)
def test_tiff_stacks(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", GREY, **options)
    assert (values(tmp_path / "a.tif")[..., 0] == GREY).all()


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_three_planes_are_frames_alone_and_colours_in_a_folder(tmp_path, compression):
    layout = {"photometric": "rgb", "planarconfig": "separate", "compression": compression}
    tifffile.imwrite(tmp_path / "a.tif", GREY[:3], **layout)
    assert (values(tmp_path / "a.tif")[..., 0] == GREY[:3]).all()
    assert (values(tmp_path)[0] == np.moveaxis(GREY[:3], 0, -1)).all()
    tifffile.imwrite(tmp_path / "a.tif", GREY)
    with pytest.raises(InputError, match="stack of 5"):
        open_source(tmp_path)


def test_tiffs_from_other_writers(tmp_path):
    for page in GREY:
        tifffile.imwrite(tmp_path / "appended.tif", page, append=True)
    first, *rest = map(Image.fromarray, GREY)
    first.save(tmp_path / "lzw.tif", save_all=True, append_images=rest, compression="tiff_lzw")
    for name in ("appended.tif", "lzw.tif"):
        assert (values(tmp_path / name)[..., 0] == GREY).all()


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_imagej_channels_become_bands(tmp_path, compression):
    stack, axes = np.stack([GREY, GREY + 1], axis=1), {"axes": "TCYX"}
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata=axes, compression=compression)
    assert (values(tmp_path / "a.tif") == np.moveaxis(stack, 1, -1)).all()


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros(5), "shape"),
        (np.zeros((0, 4, 4)), "shape"),
        (np.zeros((2, 4, 4), complex), "complex"),
        (np.full((2, 4, 4), None), "not plain numbers"),
    ],
)
def test_arrays_that_are_not_footage(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=cause):
        open_source(tmp_path / "a.npy")


@pytest.mark.parametrize(("name", "put"), [("a.npy", np.save), ("a.tif", tifffile.imwrite)])
def test_a_truncated_stack_is_refused(tmp_path, name, put):
    put(tmp_path / name, GREY)
    os.truncate(tmp_path / name, 15000)
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path / name)
