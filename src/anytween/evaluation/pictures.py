"""Pictures as the metrics see them: in units of the range of their clip's values."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Picture = NDArray[Any]  # (H, W, C)
Extent = tuple[float, float]  # the values that count as black and as white


def extent_of(arrays: Iterable[NDArray[Any]]) -> Extent:
    """All of 8 bits. Deeper data seldom fills its type, so it gets the range that it uses."""
    low, high = np.inf, -np.inf
    for array in arrays:
        if array.dtype == np.uint8:
            return 0.0, 255.0
        if (finite := array[np.isfinite(array)]).size:
            low, high = min(low, float(finite.min())), max(high, float(finite.max()))
    return (0.0, 1.0) if low > high else (low, high if high > low else low + 1)


def unit(picture: Picture, extent: Extent) -> NDArray[np.float32]:
    """Values from 0 to 1 across the extent. NaN and infinity become 0."""
    low, high = extent
    scaled = (picture.astype(np.promote_types(picture.dtype, np.float32)) - low) / (high - low)
    return np.asarray(np.nan_to_num(scaled, copy=False, posinf=0, neginf=0), np.float32)


def tensor(pictures: list[Picture], extent: Extent, device: torch.device) -> Tensor:
    """(N, C, H, W), in units of the extent."""
    return torch.from_numpy(unit(np.stack(pictures), extent)).to(device).permute(0, 3, 1, 2)


def as_rgb(frames: Tensor) -> Tensor:
    """For networks that know photographs. Any number of channels but three is averaged to grey."""
    colours = frames if frames.shape[1] == 3 else frames.mean(1, keepdim=True).expand(-1, 3, -1, -1)
    return colours.clamp(0, 1)
