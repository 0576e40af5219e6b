from unittest.mock import Mock

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from anytween.engines import normalization
from anytween.engines.normalization import ValueScale, array_to_frame, reorder
from anytween.frame import Frame


def test_white_does_not_wrap_around_in_32_bits():
    pixel_format = Frame.from_array(np.zeros((1, 2), np.uint32)).format
    made = array_to_frame(np.array([[[0], [1]]], np.float32), pixel_format)
    assert made.planes[0].tolist() == [[0, 2**32 - 1]]


def test_checking_a_frame_converts_it_once(monkeypatch):
    monkeypatch.setattr(normalization, "convert", convert := Mock(wraps=normalization.convert))
    image = np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8)
    values = ValueScale([0] * 3, [1] * 3).check_frame(Frame.from_array(image))
    assert convert.call_count == 1 and np.allclose(values * 255, image)


@settings(deadline=None, max_examples=30)
@given(st.permutations(range(9)))
def test_frames_come_back_in_order(order):
    finished = ((i, torch.arange(6.0).view(1, 2, 3).mT + i) for i in order)
    found = torch.stack([*reorder(finished)])
    assert torch.equal(found, found[0] + torch.arange(9.0).view(9, 1, 1, 1))
