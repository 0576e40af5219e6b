"""Training the motion network: its optimisers, and its losses on pixels and on flow."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import AdamW, Muon, Optimizer

from anytween.engines.motion import examples
from anytween.engines.motion.network import MotionConfig, MotionNet
from anytween.engines.motion.render import render, share, softening
from anytween.engines.motion.trajectory import flows, gap_of
from anytween.engines.motion.warping import halve, resize, soften, warp
from anytween.engines.recipe import DrawSyntheticClip, TrainingBatch, TrainingStage, tile_frames

DETAIL = 0.96  # the least share of the truth's edge strength to aim for
FINE_TUNING = 0.3  # of the learning rates, for a model that has been trained before


class MotionRecipe:
    def __init__(self, draw: DrawSyntheticClip, dimensions: MotionConfig, fresh: bool):
        self.stages: Sequence[TrainingStage] = (
            TrainingStage("motion", lr_scale=1 if fresh else FINE_TUNING),
        )
        self.pool, self.dimensions = examples.Pool(draw), dimensions
        self.network: nn.Module = MotionNet(self.dimensions)

    def get_config(self) -> dict[str, Any]:
        return {"engine": "motion", "dimensions": asdict(self.dimensions)}

    def build_optimizers(self) -> list[Optimizer]:
        named = dict(self.network.named_parameters())
        hidden = [named.pop(n) for n in list(named) if n.endswith("weight") and "head" not in n]
        return [
            Muon(hidden, 3e-3, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
            AdamW(named.values(), 1e-3, betas=(0.9, 0.99), weight_decay=0),
        ]

    def draw_batch(self, rng: np.random.Generator, stage: str, progress: float) -> TrainingBatch:
        return self.pool.batch(rng)

    def begin_stage(self, stage: str) -> None:
        """The one stage starts from the weights as they are."""

    def compute_losses(self, batch: TrainingBatch, stage: str) -> dict[str, Tensor]:
        first, second, truth = batch["images"].split(1, 1)
        gap, t = gap_of(batch["images"], batch["matches"], batch["steps"]), batch["t"]
        *drafts, plan = self.network(gap, t)
        made = render(first, second, plan, t)
        error = made - truth
        squared = _mean(error * error) + 2e-6
        # Logarithms, so that hard examples do not drown easy ones.
        loss = 0.6 * _log_error(error) + 0.2 * squared.log()
        loss = loss + 0.15 * _log_error(halve(halve(error)))
        # Rough paths and masks can lower the error by dithering, which shows.
        loss = loss + 0.03 * _edges(plan.path) + 0.1 * _edges(share(plan, t))
        # So can blur. Only the softening learns to keep detail, or paths would learn to fake it.
        fixed, soft = made.detach(), resize(softening(plan, t), made.shape[-2:])
        retouched = torch.lerp(fixed, soften(fixed), soft - soft.detach())
        detail = (_edges(retouched) + 1e-3) / (_edges(truth) + 1e-3)
        loss = loss + 0.3 * (DETAIL - detail).clamp(0, 0.2)
        known = batch["travel"][:, :1].isfinite()
        for draft in drafts:
            size = gap[0].images[2].shape[-2:]
            back, ahead = flows(resize(draft.path, size), t)
            moved = warp(gap[0].images[2], back, 2), warp(gap[1].images[2], ahead, 2)
            sketch = torch.lerp(*moved, resize(share(draft, t), size))
            miss = (draft.path[:, :2] - batch["travel"].nan_to_num()).abs().sum(1, keepdim=True)
            loss = loss + 0.15 * _log_error(sketch - halve(truth))
            loss = loss + 0.15 * _mean((1 + miss / 2).log() * known)
        return {
            "loss": loss.mean(),
            "psnr": -10 * squared.log10().mean(),
            "detail": detail.mean(),
            "picture": tile_frames(
                truth.movedim(1, 3), made.movedim(1, 3)
            ).abs(),  # some are negated
        }


def _mean(field: Tensor) -> Tensor:
    return field.mean((1, 2, 3))


def _log_error(error: Tensor) -> Tensor:
    return (_mean(error.abs()) + 2e-3).log()


def _edges(image: Tensor) -> Tensor:
    """The mean step between neighbours. Steps over 1 count as 1, so true outlines cost little."""
    down, across = (_mean(image.diff(dim=axis).abs().clamp(max=1)) for axis in (2, 3))
    return down + across
