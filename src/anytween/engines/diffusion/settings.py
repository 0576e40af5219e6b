"""All that the config.json of a small diffusion model holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from anytween.engines.diffusion.network import MULTIPLE, Dimensions
from anytween.engines.tensors import Scale, values_of
from anytween.errors import InputError
from anytween.frame import Frame

USUAL = 64  # pixels on a side
LARGEST = 256 * 256  # pixels


@dataclass(frozen=True)
class Settings:
    dimensions: Dimensions
    scale: Scale  # 0 is the footage's mean, which even the most noise would leave a trace of
    size: tuple[int, int]
    dtype: str  # of the footage

    @classmethod
    def suiting(cls, frames: Sequence[Frame]) -> Self:
        """For a new model of footage like this."""
        size = width, height = frames[0].size
        if width % MULTIPLE or height % MULTIPLE or width * height > LARGEST:
            shrink = min(1, USUAL / (width * height) ** 0.5)
            near = (max(2, round(side * shrink / MULTIPLE)) * MULTIPLE for side in size)
            raise InputError(
                f"this engine learns small frames whose sides are multiples of {MULTIPLE},"
                " not {}x{}; use --size {}x{}".format(*size, *near)
            )
        span = Scale.of(frames).span
        values = np.concatenate([values_of(f, len(span)).reshape(-1, len(span)) for f in frames])
        mean = values.mean(0, np.float64, where=np.isfinite(values))
        dtype = frames[0].format.dtype.name
        return cls(Dimensions(len(span)), Scale(mean.tolist(), span), size, dtype)

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        width, height = map(int, config["size"])
        if min(width, height) < 1 or width % MULTIPLE or height % MULTIPLE:
            raise ValueError("the network cannot take that size")
        dimensions, scale = Dimensions(**config["dimensions"]), Scale(**config["scale"])
        return cls(dimensions, scale, (width, height), np.dtype(config["dtype"]).name)
