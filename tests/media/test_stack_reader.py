"""Reading .npy files and TIFF stacks."""

import os
from importlib.util import find_spec

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from anytween import InputError
from anytween.media import open_source, stack_reader
from tests.media.footage import pan, read

GREY = pan(5).astype(np.uint16) @ np.array([3, 11, 2], np.uint16)
LZW = [cv2.IMWRITE_TIFF_COMPRESSION, 5, cv2.IMWRITE_TIFF_ROWSPERSTRIP, 16]


def read_values(path, note=print):
    return np.stack([timed.frame.to_array() for timed in open_source(path).frames(note)])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(5, 7), (9, 5, 7), (9, 5, 7, 3)])
@pytest.mark.parametrize(("block_bytes", "read_bytes"), [(2**20, 2**16), (500, 100), (1, 1)])
def test_every_layout_reads_exactly(tmp_path, monkeypatch, order, shape, block_bytes, read_bytes):
    monkeypatch.setattr(stack_reader, "_BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(stack_reader, "_READ_BYTES", read_bytes)
    values = np.arange(np.prod(shape), dtype=">u2").reshape(shape)
    np.save(tmp_path / "in.npy", np.asarray(values, order=order))
    np.testing.assert_array_equal(read_values(tmp_path / "in.npy").reshape(shape), values)


@pytest.mark.skipif(np.dtype(np.longdouble).itemsize == 8, reason="longdouble is float64 here")
def test_longdouble_is_read_as_float64(tmp_path):
    values, notes = np.random.default_rng(0).random((3, 8, 8, 1)), []
    np.save(path := tmp_path / "in.npy", values.astype(np.longdouble))
    frames = read_values(path, notes.append)
    assert frames.dtype == np.float64 and (frames == values).all()
    assert len(notes) == 1 and "rounded to float64" in notes[0]
    np.save(path, values * np.finfo(np.longdouble).max)
    with pytest.raises(InputError, match="too large for float64"):
        read_values(path)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("size", [0, 100_000])
def test_a_file_that_shrinks_spares_the_frames_already_read(tmp_path, monkeypatch, order, size):
    monkeypatch.setattr(stack_reader, "_BLOCK_BYTES", 1)
    np.save(path := tmp_path / "in.npy", np.ones((4, 256, 256), np.uint8, order))
    frames = open_source(path).frames(print)
    first = next(frames).frame
    os.truncate(path, size)
    assert first.to_array().all()
    with pytest.raises(InputError, match="truncated"):
        next(frames)


@pytest.mark.parametrize(
    "options",
    [{}, {"imagej": True}, {"compression": "zlib"}, {"byteorder": ">"}, {"metadata": None}],
)
def test_tiff_stacks(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", GREY, **options)
    assert (read_values(tmp_path / "a.tif")[..., 0] == GREY).all()


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_three_planes_are_frames_alone_and_colours_in_a_folder(tmp_path, compression):
    layout = {"photometric": "rgb", "planarconfig": "separate", "compression": compression}
    tifffile.imwrite(tmp_path / "a.tif", GREY[:3], **layout)
    assert (read_values(tmp_path / "a.tif")[..., 0] == GREY[:3]).all()
    assert (read_values(tmp_path)[0] == np.moveaxis(GREY[:3], 0, -1)).all()
    tifffile.imwrite(tmp_path / "a.tif", GREY)
    with pytest.raises(InputError, match="stack of 5"):
        open_source(tmp_path)


def test_tiffs_from_other_writers(tmp_path):
    for page in GREY:
        tifffile.imwrite(tmp_path / "appended.tif", page, append=True)
    first, *rest = map(Image.fromarray, GREY)
    first.save(tmp_path / "lzw.tif", save_all=True, append_images=rest, compression="tiff_lzw")
    for name in ("appended.tif", "lzw.tif"):
        assert (read_values(tmp_path / name)[..., 0] == GREY).all()


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_imagej_channels_become_bands(tmp_path, compression):
    stack, axes = np.stack([GREY, GREY + 1], axis=1), {"axes": "TCYX"}
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata=axes, compression=compression)
    assert (read_values(tmp_path / "a.tif") == np.moveaxis(stack, 1, -1)).all()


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


def test_every_lzw_page_is_exact(tmp_path):
    cv2.imwritemulti(str(path := tmp_path / "in.tif"), list(pan()[..., ::-1]), LZW)
    frames = [timed.frame.to_array() for timed in open_source(path).frames(print)]
    np.testing.assert_array_equal(frames, pan())


@pytest.mark.skipif(bool(find_spec("imagecodecs")), reason="tifffile then decodes LZW itself")
def test_a_file_that_shrinks_while_a_page_is_decoded(tmp_path, monkeypatch):
    cv2.imwritemulti(str(path := tmp_path / "in.tif"), list(pan(6, 256, 256)), LZW)
    source, decode = open_source(path), cv2.imdecodemulti

    def shrink_and_decode(*arguments, **options):
        os.truncate(path, 0)
        return decode(*arguments, **options)

    monkeypatch.setattr(cv2, "imdecodemulti", shrink_and_decode)
    with pytest.raises(InputError, match="truncated"):
        list(source.frames(print))
