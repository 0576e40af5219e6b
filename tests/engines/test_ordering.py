import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from anytween.engines.tensors import reorder


@settings(deadline=None, max_examples=30)
@given(st.permutations(range(9)))
def test_frames_come_back_in_order(order):
    finished = ((i, torch.arange(6.0).view(1, 2, 3).mT + i) for i in order)
    found = torch.stack([*reorder(finished)])
    assert torch.equal(found, found[0] + torch.arange(9.0).view(9, 1, 1, 1))
