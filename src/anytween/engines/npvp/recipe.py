"""How NPVP learns: the autoencoder, then the deterministic predictor, then the stochastic one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import AdamW, Muon, Optimizer

from anytween.engines.devices import mixed_precision
from anytween.engines.npvp import config
from anytween.engines.npvp.config import NpvpConfig, Preset
from anytween.engines.npvp.model import NpvpModel
from anytween.engines.recipe import DrawClip, TrainingBatch, TrainingStage, tile_frames

# How NPVP learns: the autoencoder, then the deterministic predictor, then the stochastic one.

AUTOENCODER, DETERMINISTIC, STOCHASTIC = "autoencoder", "deterministic", "stochastic"
GAMMA = 0.01  # the weight of the features' error, in Eq. 2
NOISE = 0.5  # added to the small autoencoder's features, so that it forgives a predictor's errors
AUTOENCODER_SECONDS = 200  # all that the small one needs
GROWTH = 0.4  # the part of the deterministic stage over which the small model's clips lengthen


class NpvpRecipe:
    """The paper's presets learn as the paper says. The small one is hurried, for a CPU."""

    def __init__(
        self,
        draw: DrawClip,
        settings: NpvpConfig,
        preset: Preset,
        length: int,
        budget: float,
        fresh: bool,
    ):
        self.draw, self.settings, self.preset, self.length = draw, settings, preset, length
        self.network, self.fresh = NpvpModel(settings.dimensions), fresh
        self.quick = settings.dimensions.variant == "quick"
        first = min(0.15, AUTOENCODER_SECONDS / budget) if self.quick else 0.25
        last = 0.2 * settings.dimensions.stochastic
        self.stages: Sequence[TrainingStage] = [
            TrainingStage(AUTOENCODER, first, 1 if fresh else 0.1),
            TrainingStage(DETERMINISTIC, 1 - first - last, 1 if fresh else 0.5),
            *([TrainingStage(STOCHASTIC, last, 0.35 if self.quick else 1)] if last else []),
        ]

    def config(self) -> dict[str, Any]:
        return self.settings.config()

    def optimizers(self) -> list[Optimizer]:
        autoencoder, predictor = self.network.autoencoder, self.network.predictor
        if not self.quick:
            first = AdamW(autoencoder.parameters(), 1e-4, betas=(0.5, 0.999), weight_decay=0)
            return [first, AdamW(predictor.parameters(), 1e-4)]
        matrices = {m.weight: None for m in predictor.modules() if isinstance(m, nn.Linear)}
        others = [weight for weight in self.network.parameters() if weight not in matrices]
        return [
            Muon(list(matrices), 3e-3, weight_decay=0.03, adjust_lr_fn="match_rms_adamw"),
            AdamW(others, 3e-3, betas=(0.9, 0.99), weight_decay=0, fused=True),
        ]

    def batch(self, rng: np.random.Generator, stage: str, progress: float) -> TrainingBatch:
        if stage == AUTOENCODER:
            return {"frames": self._clips(rng, 32, 1)}
        length, (fewest, most) = self.length, self.preset.counts
        if self.preset.task:
            choice = config.for_task(self.preset.task)
        elif self.quick:  # near targets are learned first, and cost less
            if stage == DETERMINISTIC and self.fresh and progress < GROWTH:
                length = min(length, round(4 + (length - 4) * progress / GROWTH))
            fewest, most = (max(2, count * length // self.length) for count in (fewest, most))
            choice = config.varied(rng, length, (fewest, most))
        else:
            choice = config.scattered(rng, length, (fewest, most))
        frames = self._clips(rng, self.preset.batch * self.length // length, choice.frames)
        return {
            "context": frames[:, choice.context],
            "times": torch.tensor(choice.context) * float(choice.step),
            "frames": frames[:, choice.targets],
            "at": torch.tensor(choice.targets) * float(choice.step),
        }

    def begin(self, stage: str) -> None:
        """The posterior starts as the prior that the deterministic stage has trained."""
        predictor = self.network.predictor
        if stage == STOCHASTIC and self.fresh:
            assert predictor.prior.log_variance
            predictor.prior.log_variance.weight.data.zero_()
            nn.init.constant_(predictor.prior.log_variance.bias, -2)  # type: ignore[arg-type]
            predictor.posterior.load_state_dict(predictor.prior.state_dict())
            if self.quick:  # where it gives only its difference from the prior
                for name, weight in predictor.posterior.named_parameters():
                    if not name.startswith("layers"):
                        weight.data.zero_()

    def losses(self, batch: TrainingBatch, stage: str) -> dict[str, Tensor]:
        truth, learning = batch["frames"], stage == AUTOENCODER
        self.network.autoencoder.train(learning).requires_grad_(learning)
        with mixed_precision(truth.device):
            made, figures = self._rebuild(truth) if learning else self._predict(batch, stage)
        made, truth = forgiven(made, truth, self.settings.dimensions.output == "linear")
        figures["pixels"] = loss = (made - truth).abs().mean()  # Eq. 1
        if self.quick:
            loss = loss + fading(made, truth) + 0.25 * haze(made, truth)
        if self.quick and learning:
            loss = loss + GAMMA * (figures["spread"] - 1).square()
        if not learning:
            loss = loss * self.preset.pixel_loss + GAMMA * figures["features"]  # Eq. 2
            loss = loss + self.preset.beta * figures.get("kl", 0)  # Eq. 7
        rows = (frames.flatten(0, 1)[:12] for frames in (truth, made))
        return figures | {"loss": loss, "picture": tile_frames(*rows)}

    def _clips(self, rng: np.random.Generator, count: int, frames: int) -> Tensor:
        side, clips = self.settings.dimensions.side, []
        for _ in range(count):
            axes = [axis for axis in (1, 2) if self.preset.flips and rng.random() < 0.5]
            clips.append(np.flip(self.draw(rng, frames, (side, side)), tuple(axes)))
        return torch.from_numpy(np.stack(clips))

    def _encode(self, frames: Tensor) -> Tensor:
        return self.network.autoencoder.encode(frames.nan_to_num(0, 0, 0))

    def _rebuild(self, frames: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        grids = self._encode(frames)
        spread = grids.float().std()
        if self.quick:
            grids = grids + NOISE * spread * torch.randn_like(grids)
        return self.network.autoencoder.decode(grids), {"spread": spread}

    def _predict(self, batch: TrainingBatch, stage: str) -> tuple[Tensor, dict[str, Tensor]]:
        predictor, times, at = self.network.predictor, batch["times"], batch["at"]
        context, truth = self._encode(batch["context"]), self._encode(batch["frames"])
        memory = predictor.remember(context, times)
        prior, figures = predictor.prior(memory.values), {}
        event = prior.mean
        if stage == STOCHASTIC:
            posterior = predictor.explain(truth, at, prior)
            event = posterior.sample(torch.randn_like(prior.log_variance))
            figures["kl"] = posterior.divergence(prior)
        grids = predictor.predict(context, times, memory, event, at)
        figures["features"] = (grids - truth).float().abs().mean()
        return self.network.autoencoder.decode(grids), figures


# How far made frames are from the truth. Both are (B, T, H, W, C).


def forgiven(made: Tensor, truth: Tensor, clipped: bool) -> tuple[Tensor, Tensor]:
    """The two, made equal where a value is missing, or overshoots a limit and will be clipped."""
    free = ~truth.isfinite()
    if clipped:
        free |= ((truth == 0) & (made < 0)) | ((truth == 1) & (made > 1))
    truth = truth.nan_to_num(0, 0, 0)
    return torch.where(free, truth, made), truth


def fading(made: Tensor, truth: Tensor) -> Tensor:
    """The squared error, and that of each frame's mean. Under L1 alone, what is uncertain fades."""
    error = made - truth
    return error.square().mean() + 0.8 * error.mean((2, 3)).abs().mean()


def haze(made: Tensor, truth: Tensor) -> Tensor:
    """One less SSIM. Without it, what is uncertain spreads thinly over the background."""
    pixels = torch.arange(made.shape[2], device=made.device)
    blur = (-((pixels[:, None] - pixels) ** 2) / 4.5).softmax(1)
    x, y = made.movedim(4, 2), truth.movedim(4, 2)
    mean_x, mean_y, squares, product = (blur @ m @ blur.T for m in (x, y, x * x + y * y, x * y))
    joint, apart = 2 * mean_x * mean_y, mean_x.square() + mean_y.square()
    structure = (2 * product - joint + 9e-4) / (squares - apart + 9e-4)
    return 1 - ((joint + 1e-4) / (apart + 1e-4) * structure).mean()
