"""How the small denoiser learns: every frame of a window at a noise level of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim import AdamW, Muon, Optimizer

from anytween.engines.diffusion.backbone import add_noise, ddpm_levels
from anytween.engines.diffusion.pixel_model import (
    FLOOR,
    LEAST,
    WINDOW,
    PixelDenoiser,
    PixelModelConfig,
)
from anytween.engines.recipe import DrawClip, TrainingBatch, TrainingStage, tile_frames

CLIPS = 6  # in a batch
FINISHED = -1.0  # stands for level 0 among positions on the schedule


class DiffusionRecipe:
    def __init__(self, draw: DrawClip, settings: PixelModelConfig):
        self.draw, self.settings = draw, settings
        self.network = PixelDenoiser(settings.dimensions)
        self.stages: Sequence[TrainingStage] = [TrainingStage("denoiser")]

    def config(self) -> dict[str, Any]:
        return self.settings.config()

    def optimizers(self) -> list[Optimizer]:
        named = dict(self.network.named_parameters())
        matrices = [name for name in named if name.endswith("weight") and "head" not in name]
        prior = [named.pop(name) for name in list(named) if name.startswith("wiener")]
        return [
            AdamW(prior, 2e-2, weight_decay=0),
            Muon([*map(named.pop, matrices)], 3e-3, 0.02, adjust_lr_fn="match_rms_adamw"),
            AdamW(named.values(), 2e-3, betas=(0.9, 0.99), weight_decay=0),
        ]

    def begin(self, stage: str) -> None:
        pass

    def batch(self, rng: np.random.Generator, stage: str, progress: float) -> TrainingBatch:
        frames = WINDOW if rng.random() < 0.85 else int(rng.integers(2, WINDOW))  # beside stills
        clips = np.stack([self.draw(rng, frames, self.settings.size) for _ in range(CLIPS)])
        clean = torch.from_numpy(clips).movedim(-1, 2)
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        return {
            "clean": clean,
            "noise": torch.randn(clean.shape, generator=generator),
            "positions": torch.from_numpy(np.stack([_positions(rng, frames) for _ in clips])),
        }

    def losses(self, batch: TrainingBatch, stage: str) -> dict[str, Tensor]:
        positions, clean = batch["positions"], batch["clean"].nan_to_num(0, 0, 0)
        table = ddpm_levels(positions.clamp(min=0).flatten(), FLOOR).from_finished()
        places = torch.arange(1, positions.numel() + 1, device=clean.device).view_as(positions)
        levels = table[places * (positions != FINISHED)]
        noisy = add_noise(clean, levels, batch["noise"])
        first, variance = self.network.wiener(noisy, levels)
        made = self.network.correct(first.detach(), variance.detach(), noisy, levels)
        # Errors count against what the first estimate expects, so every level counts alike.
        weight = (positions != FINISHED) / (variance.detach() + LEAST)
        present = batch["clean"].isfinite()
        linear, error = (
            (weight * ((x - clean).square() * present).mean((2, 3, 4))).mean()
            for x in (first, made)
        )
        rows = (frames[0].movedim(1, -1) + 0.5 for frames in (clean, noisy, made))
        return {"loss": error + 0.1 * linear, "left": error / linear, "picture": tile_frames(*rows)}


def _positions(rng: np.random.Generator, frames: int) -> NDArray[np.float32]:
    """On the schedule, for each frame: as samplers arrange them, and at times in any order."""
    index, kind = np.arange(frames), rng.random()
    if kind < 0.1:
        positions = rng.random(frames)
    else:
        slope = 0 if kind < 0.25 else rng.choice([1 / 64, rng.uniform(0, 1 / 12)])
        distance = np.abs(index - rng.uniform(-0.5, 1.5) * frames)
        positions = rng.uniform(0, 1.1) - slope * (distance - distance.min())
    finished = positions < 0
    if rng.random() < 0.5:  # known frames, at one end or both
        head, tail = rng.integers(frames // 2 + 1, size=2) * (rng.random(2) < 0.65)
        finished |= (index < head) | (index >= frames - tail)
    positions = positions.clip(0, 1) ** rng.choice([1, 2])
    return np.where(finished, FINISHED, positions).astype(np.float32)
