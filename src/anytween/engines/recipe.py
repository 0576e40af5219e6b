"""What the training loop needs from an engine, and what an engine may ask of the data."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer

Batch = dict[str, Tensor]


class Take(Protocol):
    """A short, square, grey piece of action."""

    def frame(self, time: int) -> NDArray[np.uint8]: ...

    def travel(self, time: int, start: int, end: int, cell: int) -> NDArray[np.float32]:
        """How far each cell seen at `time` moves from `start` to `end`: (2, H, W), or NaN."""
        ...


Draw = Callable[[np.random.Generator, int, int], Take]  # randomness, frames, pixels on a side


class Recipe(Protocol):
    network: nn.Module

    def config(self) -> dict[str, Any]:
        """What the model's config.json needs to rebuild the network."""
        ...

    def optimizers(self) -> Sequence[Optimizer]:
        """At their peak learning rates; the loop applies the schedule."""
        ...

    def batches(self, draw: Draw, rng: np.random.Generator) -> Iterator[Batch]: ...

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """`loss`, to minimise, and any other figures worth a curve."""
        ...
