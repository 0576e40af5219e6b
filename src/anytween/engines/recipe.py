"""The interface between the trainer and an engine, and the forms in which data is supplied.

Each engine implements `Recipe`: its network, optimisers, batches and losses. The trainer owns the
loop, the learning-rate schedule and the checkpoints.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer

TrainingBatch = dict[str, Tensor]
# Takes a generator, a frame count and (width, height). Returns (T, H, W, C), NaN where missing.
DrawClip = Callable[[np.random.Generator, int, tuple[int, int]], NDArray[np.float32]]
# Takes a generator, a frame count and the pixels on a side.
DrawSyntheticClip = Callable[[np.random.Generator, int, int], "SyntheticClip"]


@dataclass(frozen=True)
class TrainingStage:
    """A phase of training, over which the learning rates warm up and decay once."""

    name: str
    budget_share: float = 1  # the fraction of the time budget that it gets
    lr_scale: float = 1  # multiplies the optimisers' peak learning rates


class Recipe(Protocol):
    """How one engine's network is trained."""

    stages: Sequence[TrainingStage]

    @property
    def network(self) -> nn.Module:
        """The network being trained, whose state dict becomes the model's weights."""
        ...

    def get_config(self) -> dict[str, Any]:
        """Return the contents of the model's config.json, from which the network is rebuilt."""
        ...

    def build_optimizers(self) -> Sequence[Optimizer]:
        """Create the optimisers at their peak learning rates. The trainer applies the schedule."""
        ...

    def draw_batch(self, rng: np.random.Generator, stage: str, progress: float) -> TrainingBatch:
        """Draw the next batch, on the CPU. `progress` runs from 0 to 1 over the stage."""
        ...

    def begin_stage(self, stage: str) -> None:
        """Prepare the weights for a stage that is starting. Resuming a stage does not call this."""
        ...

    def compute_losses(self, batch: TrainingBatch, stage: str) -> dict[str, Tensor]:
        """Return "loss" to minimise, an (H, W, C) "picture" to log, and other scalars to plot."""
        ...

    def export_networks(self) -> Mapping[str, bytes]:
        """Return the trained network as named ONNX graphs, or none if it runs only in torch."""
        ...


class SyntheticClip(Protocol):
    """A short, square training clip that may know its true optical flow."""

    def frame(self, time: int) -> NDArray[np.uint8]:
        """Render the frame at `time`, as (H, W, 3) in YUV."""
        ...

    def compute_flow(self, time: int, start: int, end: int, cell: int) -> NDArray[np.float32]:
        """Return the flow from time `start` to `end` of what is visible at `time`.

        It is (2, H, W) on a grid of cells `cell` pixels wide, and NaN where it is unknown.
        """
        ...


class Float32Muon(Optimizer):
    """Muon (Jordan et al., 2024) in float32. Torch's uses bfloat16, which most CPUs only emulate.

    There it takes longer than the rest of a training step. The stored state is the same as torch's.
    A convolution's weight counts as a matrix with a row for each output.
    """

    def __init__(self, weights: Sequence[Tensor], lr: float, weight_decay: float):
        iteration = {"ns_coefficients": (3.4445, -4.775, 2.0315), "ns_steps": 5, "eps": 1e-7}
        super().__init__(
            weights, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.95} | iteration
        )

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            a, b, c = group["ns_coefficients"]
            for weight in (p for p in group["params"] if p.grad is not None):
                average = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))
                average.lerp_(weight.grad, 1 - group["momentum"])
                update = weight.grad.lerp(average, group["momentum"]).flatten(1)  # Nesterov's
                is_tall = len(update) > update.shape[1]
                x = (update.T if is_tall else update) / update.norm().clamp(min=group["eps"])
                for _ in range(group["ns_steps"]):  # Newton-Schulz iterations orthogonalise it
                    gram = x @ x.T
                    x = a * x + (b * gram + c * gram @ gram) @ x
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                size = group["lr"] * 0.2 * max(update.shape) ** 0.5  # as large as AdamW's steps
                weight.sub_((x.T if is_tall else x).reshape(weight.shape), alpha=size)


def tile_frames(*rows: Tensor) -> Tensor:
    """Lay out rows of frames, each (T, H, W, C), as one (rows * H, T * W, C) image."""
    return torch.cat([row.detach().float().transpose(0, 1).flatten(1, 2) for row in rows])
