from unittest.mock import Mock

import numpy as np

from anytween.engines import tensors
from anytween.engines.tensors import ValueScale, array_to_frame
from anytween.frame import Frame


def test_white_does_not_wrap_around_in_32_bits():
    form = Frame.from_array(np.zeros((1, 2), np.uint32)).format
    made = array_to_frame(np.array([[[0], [1]]], np.float32), form)
    assert made.planes[0].tolist() == [[0, 2**32 - 1]]


def test_checking_a_frame_converts_it_once(monkeypatch):
    monkeypatch.setattr(tensors, "convert", convert := Mock(wraps=tensors.convert))
    picture = np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8)
    values = ValueScale([0] * 3, [1] * 3).checked(Frame.from_array(picture))
    assert convert.call_count == 1 and np.allclose(values * 255, picture)
