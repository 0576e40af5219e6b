"""Image sequences and stacks start anywhere, without decoding what comes before."""

from fractions import Fraction

import numpy as np
import pytest
import tifffile

from anytween.media import open_source
from anytween.media.array_reader import open_array
from anytween.options import ReadOptions
from tests.measured import make_rain

VALUES = np.random.default_rng(0).integers(1, 200, (7, 8, 9), np.uint8)


def open_kind(kind, folder):
    if kind == "array":
        return open_array(VALUES, ReadOptions(nodata=int(VALUES[5, 0, 0])))
    if kind == "netcdf":
        make_rain(7).to_netcdf(folder / "a.nc")
        return open_source(folder / "a.nc")
    if kind in ("zlib", "raw"):
        compression = kind if kind == "zlib" else None
        tifffile.imwrite(folder / "a.tif", VALUES, compression=compression)
        return open_source(folder / "a.tif")
    np.save(folder / "a.npy", np.asfortranarray(VALUES) if kind == "fortran" else VALUES)
    return open_source(folder / "a.npy")


@pytest.mark.parametrize("kind", ["array", "netcdf", "zlib", "raw", "npy", "fortran"])
def test_a_stack_starts_at_the_frame_that_shows_then(tmp_path, kind):
    source = open_kind(kind, tmp_path)
    whole = list(source.frames(print))
    for steps, first in (-1, 0), (4.5, 4), (99, 6):
        found = source.seek(print, Fraction(steps) / 25)
        for timed, expected in zip(found, whole[first:], strict=True):
            assert timed.time == expected.time
            assert np.array_equal(timed.frame.planes, expected.frame.planes, equal_nan=True)


def test_a_sequence_skips_earlier_files_and_keeps_its_gaps(tmp_path):
    for number, values in zip((1, 2, 3, 6, 7), VALUES, strict=False):
        tifffile.imwrite(tmp_path / f"{number}.tif", values)
    source = open_source(tmp_path)
    (tmp_path / "2.tif").unlink()
    frames = list(source.seek(print, Fraction(4, 25)))
    assert [timed.time * 25 for timed in frames] == [2, 5, 6]
    assert np.array_equal([timed.frame.planes[0] for timed in frames], VALUES[2:5])
