"""What the training loop needs from an engine, and what an engine may ask of the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer

TrainingBatch = dict[str, Tensor]


class SyntheticClip(Protocol):
    """A short, square, grey piece of action."""

    def frame(self, time: int) -> NDArray[np.uint8]: ...

    def travel(self, time: int, start: int, end: int, cell: int) -> NDArray[np.float32]:
        """How far each cell seen at `time` moves from `start` to `end`: (2, H, W), or NaN."""
        ...


DrawSyntheticClip = Callable[
    [np.random.Generator, int, int], SyntheticClip
]  # randomness, frames, pixels on a side
# From randomness, a count of frames and a width and height, to (frames, H, W, C) between 0 and 1.
# Missing values are NaN.
DrawClip = Callable[[np.random.Generator, int, tuple[int, int]], NDArray[np.float32]]


@dataclass(frozen=True)
class TrainingStage:
    """A part of training, over which learning rates rise and fall once."""

    name: str
    share: float = 1  # of the budget
    rate: float = 1  # of the optimisers' peak learning rates


class Recipe(Protocol):
    stages: Sequence[TrainingStage]

    @property
    def network(self) -> nn.Module: ...

    def config(self) -> dict[str, Any]:
        """What the model's config.json needs to rebuild the network."""
        ...

    def optimizers(self) -> Sequence[Optimizer]:
        """At their peak learning rates; the loop applies the schedule."""
        ...

    def batch(self, rng: np.random.Generator, stage: str, progress: float) -> TrainingBatch:
        """The next batch. `progress` runs from 0 to 1 over the stage."""
        ...

    def begin(self, stage: str) -> None:
        """Change the weights as a stage needs. A resumed stage does not begin again."""
        ...

    def losses(self, batch: TrainingBatch, stage: str) -> dict[str, Tensor]:
        """`loss`, to minimise, any other figures worth a curve, and a `picture`: (H, W, C)."""
        ...


def tile_frames(*rows: Tensor) -> Tensor:
    """Rows of frames, each (T, H, W, C), as one image."""
    return torch.cat([row.detach().float().transpose(0, 1).flatten(1, 2) for row in rows])
