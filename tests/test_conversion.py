from dataclasses import replace

import numpy as np
import pytest

from anytween.conversion import add_bars, convert
from anytween.errors import InputError
from anytween.frame import Frame, PixelFormat
from tests.media.footage import MARKER, RGB, RGBA, YUV, pan

TEN_BIT = replace(YUV, dtype=np.dtype(np.uint16), depth=10)


def flat(*values, dtype=np.uint8) -> Frame:
    return Frame.from_array(np.full((4, 6, len(values)), values, dtype))


@pytest.mark.parametrize(
    ("fmt", "red"),
    [
        (YUV, (63, 102, 240)),
        (replace(YUV, matrix=6), (81, 90, 240)),
        (replace(YUV, matrix=2), (81, 90, 240)),
        (replace(YUV, matrix=5, full_range=True), (76, 85, 255)),
        (replace(TEN_BIT, matrix=9), (294, 387, 960)),
    ],
)
def test_red_has_the_standards_values(fmt, red):
    assert tuple(plane[0, 0] for plane in convert(flat(255, 0, 0), fmt).planes) == red


@pytest.mark.parametrize("size", [(64, 48), (65, 47)])
@pytest.mark.parametrize("subsampling", [(1, 1), (2, 2), (4, 1), (1, 2)])
def test_a_round_trip_has_no_bias(size, subsampling):
    original = pan(1, *size)[0]
    yuv = convert(Frame.from_array(original), replace(YUV, subsampling=subsampling))
    assert yuv.planes[1].shape == (-(-size[1] // subsampling[1]), -(-size[0] // subsampling[0]))
    difference = convert(yuv, RGB).to_array().astype(int) - original
    assert abs(difference.mean()) < 0.1 and np.abs(difference[20:]).mean() < 1.2


def test_more_bits_keep_levels_beyond_white():
    planes = (np.full((2, 2), 250, np.uint8), *np.full((2, 1, 1), 128, np.uint8))
    deep = convert(Frame(planes, YUV), TEN_BIT)
    assert [plane[0, 0] for plane in deep.planes] == [1000, 512, 512]


def test_white_is_one_in_floats():
    floats = convert(flat(255, 51, 0), PixelFormat("rgb", np.dtype(np.float32), 32))
    assert floats.to_array()[0, 0] == pytest.approx([1, 0.2, 0])


@pytest.mark.parametrize("dtype", [np.int16, np.int64, np.float16, np.float64])
@pytest.mark.parametrize("size", [(3, 2), (12, 3)])
def test_resizing_keeps_measured_values(dtype, size):
    frame = flat(-300, 7, 0, 1000, 2, dtype=dtype)
    array = convert(frame, frame.format, size).to_array()
    assert array.shape == (*size[::-1], 5) and array.dtype == dtype
    assert np.allclose(array, [-300, 7, 0, 1000, 2])


def test_alpha_is_added_opaque_and_removed_over_black():
    assert convert(flat(*MARKER), RGBA).to_array()[0, 0].tolist() == [*MARKER, 255]
    faint = Frame(flat(*MARKER, 51).planes, RGBA)
    assert convert(faint, RGB).to_array()[0, 0].tolist() == [40, 8, 12]


def test_bands_are_not_colours():
    with pytest.raises(InputError, match="bands"):
        convert(flat(1, 2), RGB)


@pytest.mark.parametrize(
    ("fmt", "blacks"),
    [
        (PixelFormat("yuv", np.dtype(np.uint16), 10, True, (2, 2), False), [64, 512, 512, 0]),
        (PixelFormat("grey", np.dtype(np.uint8), 8, full_range=False), [16]),
        (PixelFormat("bands", np.dtype(np.float32), 32), [0] * 5),
    ],
)
def test_bars_are_black_and_clear(fmt, blacks):
    sides = [4 // fmt.subsampling[0] if n in (1, 2) else 4 for n in range(len(blacks))]
    barred = add_bars(Frame(tuple(np.ones((n, n), fmt.dtype) for n in sides), fmt), 4, 0)
    assert [plane.shape for plane in barred.planes] == [(n, 3 * n) for n in sides]
    assert [plane[0, -1] for plane in barred.planes] == blacks
