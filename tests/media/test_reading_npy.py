import os

import numpy as np
import pytest

from anytween import InputError
from anytween.media import open_source, stack_reader


def read(path, notes):
    return np.stack([shown.frame.to_array() for shown in open_source(path).frames(notes.append)])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(5, 7), (9, 5, 7), (9, 5, 7, 3)])
@pytest.mark.parametrize(("block_bytes", "read_bytes"), [(2**20, 2**16), (500, 100), (1, 1)])
def test_every_layout_reads_exactly(tmp_path, monkeypatch, order, shape, block_bytes, read_bytes):
    monkeypatch.setattr(stack_reader, "_BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(stack_reader, "_READ_BYTES", read_bytes)
    values = np.arange(np.prod(shape), dtype=">u2").reshape(shape)
    np.save(tmp_path / "in.npy", np.asarray(values, order=order))
    np.testing.assert_array_equal(read(tmp_path / "in.npy", []).reshape(shape), values)


@pytest.mark.skipif(np.dtype(np.longdouble).itemsize == 8, reason="longdouble is float64 here")
def test_longdouble_is_read_as_float64(tmp_path):
    values, notes = np.random.default_rng(0).random((3, 8, 8, 1)), []
    np.save(path := tmp_path / "in.npy", values.astype(np.longdouble))
    frames = read(path, notes)
    assert frames.dtype == np.float64 and (frames == values).all()
    assert len(notes) == 1 and "rounded to float64" in notes[0]
    np.save(path, values * np.finfo(np.longdouble).max)
    with pytest.raises(InputError, match="too large for float64"):
        read(path, notes)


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
