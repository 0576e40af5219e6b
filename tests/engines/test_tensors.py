import numpy as np

from anytween.engines.tensors import frame_of
from anytween.frame import Frame


def test_white_does_not_wrap_around_in_32_bits():
    form = Frame.from_array(np.zeros((1, 2), np.uint32)).format
    made = frame_of(np.array([[[0], [1]]], np.float32), form)
    assert made.planes[0].tolist() == [[0, 2**32 - 1]]
