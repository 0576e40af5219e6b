"""All that the config.json of a small diffusion model holds."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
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
        if not _fits(width, height):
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
        dimensions, dtype = Dimensions(**config["dimensions"]), np.dtype(config["dtype"])
        if not _fits(width, height) or dtype.kind not in "uif":
            raise ValueError("the network cannot make such frames")
        scale = Scale.read(config["scale"], dimensions.channels)
        return cls(dimensions, scale, (width, height), dtype.name)

    def config(self) -> dict[str, Any]:
        return {"engine": "diffusion", **asdict(self)}

    def following(self, frames: Sequence[Frame]) -> Self:
        """For more training, on footage of this size whose type and units may be others."""
        own, scale = self.suiting(frames), self.scale.covering(frames)
        if scale is not self.scale:
            scale = replace(scale, low=np.resize(own.scale.low, len(scale.low)).tolist())
        return replace(self, scale=scale, dtype=own.dtype)


def _fits(width: int, height: int) -> bool:
    return width > 0 and 0 < width * height <= LARGEST and not width % MULTIPLE + height % MULTIPLE
