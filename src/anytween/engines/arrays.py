"""What lets one piece of arithmetic run on NumPy's arrays and on torch's tensors alike.

Such code calls only functions that both libraries spell the same, through `get_namespace`.
Importing this needs no torch.
"""

import sys
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a NumPy array or a torch tensor


def get_namespace(array: Array) -> ModuleType:
    """Return the module, numpy or torch, that an array belongs to."""
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["torch"]


def make_like(values: Any, like: Array) -> Array:
    """Return a copy of some numbers in the library, type and device of `like`."""
    return get_namespace(like).asarray(values, dtype=like.dtype, device=like.device, copy=True)


def flip(array: Array, axis: int) -> Array:
    """Reverse an array along one axis."""
    return get_namespace(array).flip(array, (axis,))
