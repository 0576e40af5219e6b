"""Training the small diffusion model, with a separate noise level for every frame of a clip."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim import AdamW, Muon, Optimizer

from anytween.engines.diffusion.backbone import VIDEOCRAFTER_RESCALE, add_noise, get_ddpm_levels
from anytween.engines.diffusion.pixel_model import (
    MIN_VARIANCE,
    WINDOW_FRAMES,
    PixelDenoiser,
    PixelModelConfig,
)
from anytween.engines.recipe import DrawClip, TrainingBatch, TrainingStage, tile_frames

BATCH_CLIPS = 6
CLEAN_POSITION = -1.0  # among positions on the schedule, marks a frame that has no noise


class DiffusionRecipe:
    """The `Recipe` of a `PixelDenoiser`, which learns to predict the clean frames."""

    def __init__(self, draw: DrawClip, config: PixelModelConfig):
        self.draw, self.model_config = draw, config
        self.network = PixelDenoiser(config.dimensions)
        self.stages: Sequence[TrainingStage] = [TrainingStage("denoiser")]

    def get_config(self) -> dict[str, Any]:
        return self.model_config.to_dict()

    def export_networks(self) -> dict[str, bytes]:
        """Return no ONNX graphs, since this engine runs only on torch."""
        return {}

    def build_optimizers(self) -> list[Optimizer]:
        """Create AdamW for the Wiener filter, Muon for hidden matrices, and AdamW for the rest."""
        named = dict(self.network.named_parameters())
        wiener = [named.pop(name) for name in list(named) if name.startswith("wiener")]
        matrices = [named.pop(n) for n in list(named) if n.endswith("weight") and "head" not in n]
        return [
            AdamW(wiener, 2e-2, weight_decay=0),
            Muon(matrices, 3e-3, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
            AdamW(named.values(), 2e-3, betas=(0.9, 0.99), weight_decay=0),
        ]

    def begin_stage(self, stage: str) -> None:
        """Do nothing, since there is only one stage."""

    def draw_batch(self, rng: np.random.Generator, stage: str, progress: float) -> TrainingBatch:
        """Draw "clean" clips (B, F, C, H, W), their "noise", and schedule "positions" (B, F).

        Some batches have short clips, as the windows beside a still image are short.
        """
        length = WINDOW_FRAMES if rng.random() < 0.85 else int(rng.integers(2, WINDOW_FRAMES))
        clips = [self.draw(rng, length, self.model_config.size) for _ in range(BATCH_CLIPS)]
        clean = torch.from_numpy(np.stack(clips)).movedim(-1, 2)
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        return {
            "clean": clean,
            "noise": torch.randn(clean.shape, generator=generator),
            "positions": torch.from_numpy(np.stack([_draw_positions(rng, length) for _ in clips])),
        }

    def compute_losses(self, batch: TrainingBatch, stage: str) -> dict[str, Tensor]:
        """Return the loss, and as "left" the share of the Wiener filter's error that remains.

        Squared errors are divided by the variance that the filter expects, so that every noise
        level counts alike. The filter and the U-Net each learn from their own error.
        """
        positions, clean = batch["positions"], batch["clean"].nan_to_num(0, 0, 0)
        is_noisy, is_present = positions != CLEAN_POSITION, batch["clean"].isfinite()
        table = get_ddpm_levels(positions.clamp(min=0).flatten(), VIDEOCRAFTER_RESCALE)
        rows = torch.arange(1, positions.numel() + 1, device=clean.device).view_as(positions)
        levels = table.prepend_clean()[rows.where(is_noisy, 0)]
        noisy = add_noise(clean, levels, batch["noise"])
        estimate, variance = self.network.wiener(noisy, levels)
        denoised = self.network.refine(estimate.detach(), variance.detach(), noisy, levels)
        weight = is_noisy / (variance.detach() + MIN_VARIANCE)
        wiener_error, error = (
            (weight * ((x - clean).square() * is_present).mean((2, 3, 4))).mean()
            for x in (estimate, denoised)
        )
        picture = tile_frames(*(x[0].movedim(1, -1) + 0.5 for x in (clean, noisy, denoised)))
        loss = error + 0.1 * wiener_error
        return {"loss": loss, "left": error / wiener_error, "picture": picture}


def _draw_positions(rng: np.random.Generator, length: int) -> NDArray[np.float32]:
    """Draw a position on the noise schedule for each frame of a clip.

    Most clips get one position or a ramp, as the samplers arrange them. A tenth get independent
    positions. Half may also have clean context frames at one end or both.
    """
    index, kind = np.arange(length), rng.random()
    if kind < 0.1:
        positions = rng.random(length)
    else:
        slope = 0 if kind < 0.25 else rng.choice([1 / 64, rng.uniform(0, 1 / 12)])
        distance = np.abs(index - rng.uniform(-0.5, 1.5) * length)
        positions = rng.uniform(0, 1.1) - slope * (distance - distance.min())
    is_clean = positions < 0
    if rng.random() < 0.5:
        head, tail = rng.integers(length // 2 + 1, size=2) * (rng.random(2) < 0.65)
        is_clean |= (index < head) | (index >= length - tail)
    positions = positions.clip(0, 1) ** rng.choice([1, 2])
    return np.where(is_clean, CLEAN_POSITION, positions).astype(np.float32)
