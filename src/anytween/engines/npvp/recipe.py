"""Training NPVP: its stages, its losses, and the choice of context frames in each clip.

The autoencoder is trained first (Eq. 1) and then frozen. The predictor is trained as NPVP-D
(Eq. 2), and then, if it is stochastic, as NPVP-S (Eq. 7). The paper's presets follow the paper.
The "quick" variant adds what lets it learn in minutes on a CPU: Muon, two more losses, noise on
the autoencoder's features, clips that start short, and contexts shaped like real requests.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.optim import AdamW, Muon, Optimizer

from anytween.engines.devices import mixed_precision
from anytween.engines.npvp.config import ContextLayout, NpvpConfig, NpvpPreset
from anytween.engines.npvp.model import NpvpModel
from anytween.engines.recipe import DrawClip, TrainingBatch, TrainingStage, tile_frames

AUTOENCODER, DETERMINISTIC, STOCHASTIC = "autoencoder", "deterministic", "stochastic"
FEATURE_LOSS_WEIGHT = 0.01  # gamma in Eq. 2
FEATURE_NOISE_RATIO = 0.5  # of the features' deviation; it makes the decoder tolerate errors
QUICK_AUTOENCODER_SECONDS = 200  # all that the small autoencoder needs
CURRICULUM_FRACTION = 0.4  # of the deterministic stage, over which the quick variant's clips grow


class NpvpRecipe:
    """The `Recipe` of NPVP, on clips of `length` frames, for `budget` seconds.

    `fresh` is False when fine-tuning, which lowers the learning rates.
    """

    def __init__(
        self,
        draw: DrawClip,
        config: NpvpConfig,
        preset: NpvpPreset,
        length: int,
        budget: float,
        fresh: bool,
    ):
        self.draw, self.model_config, self.preset, self.length = draw, config, preset, length
        self.network, self.fresh = NpvpModel(config.dimensions), fresh
        self.quick = config.dimensions.variant == "quick"
        first = 0.15 if self.quick else 0.25
        if self.quick and budget < math.inf:  # a run that counts only steps has no budget
            first = min(first, QUICK_AUTOENCODER_SECONDS / budget)
        last = 0.2 if config.dimensions.stochastic else 0
        stages = [
            TrainingStage(AUTOENCODER, first, 1 if fresh else 0.1),
            TrainingStage(DETERMINISTIC, 1 - first - last, 1 if fresh else 0.5),
            TrainingStage(STOCHASTIC, last, 0.35 if self.quick else 1),
        ]
        self.stages: Sequence[TrainingStage] = stages if last else stages[:2]

    def get_config(self) -> dict[str, Any]:
        return self.model_config.to_dict()

    def export_networks(self) -> dict[str, bytes]:
        """Return no ONNX graphs, since this engine runs only on torch."""
        return {}

    def build_optimizers(self) -> list[Optimizer]:
        """Create the paper's optimisers or, for the quick variant, Muon and AdamW."""
        autoencoder, predictor = self.network.autoencoder, self.network.predictor
        if not self.quick:
            adam = AdamW(autoencoder.parameters(), 1e-4, betas=(0.5, 0.999), weight_decay=0)
            return [adam, AdamW(predictor.parameters(), 1e-4)]
        matrices = {m.weight: None for m in predictor.modules() if isinstance(m, nn.Linear)}
        others = [weight for weight in self.network.parameters() if weight not in matrices]
        return [
            Muon(list(matrices), 3e-3, weight_decay=0.03, adjust_lr_fn="match_rms_adamw"),
            AdamW(others, 3e-3, betas=(0.9, 0.99), weight_decay=0, fused=True),
        ]

    def draw_batch(self, rng: Generator, stage: str, progress: float) -> TrainingBatch:
        """Draw target "frames" at the times "at", and for the predictor a "context" at "times"."""
        if stage == AUTOENCODER:
            return {"frames": self._draw_clips(rng, 32, 1)}
        length, (fewest, most) = self.length, self.preset.context_range
        if self.preset.task:
            split = split_for_task(self.preset.task)
        elif self.quick:  # near targets are learned first, and cost less
            if stage == DETERMINISTIC and self.fresh and progress < CURRICULUM_FRACTION:
                length = min(length, round(4 + (length - 4) * progress / CURRICULUM_FRACTION))
            fewest, most = (max(2, count * length // self.length) for count in (fewest, most))
            split = draw_mixed_split(rng, length, (fewest, most))
        else:
            split = draw_random_split(rng, length, (fewest, most))
        clips = self._draw_clips(rng, self.preset.batch_size * self.length // length, split.length)
        return {
            "context": clips[:, split.context],
            "times": torch.tensor(split.context) * float(split.step),
            "frames": clips[:, split.targets],
            "at": torch.tensor(split.targets) * float(split.step),
        }

    def begin_stage(self, stage: str) -> None:
        """At the start of NPVP-S, initialise the posterior to equal the prior from NPVP-D."""
        predictor = self.network.predictor
        if stage == STOCHASTIC and self.fresh:
            nn.init.zeros_(predictor.prior.get_parameter("log_variance.weight"))
            nn.init.constant_(predictor.prior.get_parameter("log_variance.bias"), -2)
            predictor.posterior.load_state_dict(predictor.prior.state_dict())
            if self.quick:  # whose posterior is a residual on the prior
                for name, parameter in predictor.posterior.named_parameters():
                    if not name.startswith("layers"):
                        nn.init.zeros_(parameter)

    def compute_losses(self, batch: TrainingBatch, stage: str) -> dict[str, Tensor]:
        """Return the stage's loss and its terms, and a picture of the truth above the output."""
        truth, is_autoencoder = batch["frames"], stage == AUTOENCODER
        self.network.autoencoder.train(is_autoencoder).requires_grad_(is_autoencoder)
        with mixed_precision(truth.device):
            if is_autoencoder:
                output, terms = self._autoencode(truth)
            else:
                output, terms = self._predict(batch, stage)
        output, truth = mask_invalid(output, truth, self.network.arch.output == "linear")
        terms["pixels"] = loss = (output - truth).abs().mean()  # Eq. 1
        if self.quick:
            loss = loss + mse_with_mean_loss(output, truth) + 0.25 * ssim_loss(output, truth)
        if not is_autoencoder:
            loss = loss * self.preset.pixel_loss + FEATURE_LOSS_WEIGHT * terms["features"]  # Eq. 2
            loss = loss + self.preset.beta * terms.get("kl", 0)  # Eq. 7
        elif self.quick:  # holds the features' standard deviation near 1
            loss = loss + FEATURE_LOSS_WEIGHT * (terms["spread"] - 1).square()
        rows = (frames.flatten(0, 1)[:12] for frames in (truth, output))
        return terms | {"loss": loss, "picture": tile_frames(*rows)}

    def _draw_clips(self, rng: Generator, count: int, length: int) -> Tensor:
        """Draw (count, length, side, side, C), flipped at random if the preset says so."""
        side, clips = self.network.arch.side, []
        for _ in range(count):
            axes = [axis for axis in (1, 2) if self.preset.flips and rng.random() < 0.5]
            clips.append(np.flip(self.draw(rng, length, (side, side)), tuple(axes)))
        return torch.from_numpy(np.stack(clips))

    def _encode(self, frames: Tensor) -> Tensor:
        return self.network.autoencoder.encode(frames.nan_to_num(0, 0, 0))

    def _autoencode(self, frames: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the reconstructed frames, and their features' standard deviation as "spread"."""
        features = self._encode(frames)
        std = features.float().std()
        if self.quick:
            features = features + FEATURE_NOISE_RATIO * std * torch.randn_like(features)
        return self.network.autoencoder.decode(features), {"spread": std}

    def _predict(self, batch: TrainingBatch, stage: str) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the predicted frames, with the feature loss and, for NPVP-S, the KL term."""
        predictor, times, at = self.network.predictor, batch["times"], batch["at"]
        context, targets = self._encode(batch["context"]), self._encode(batch["frames"])
        memory = predictor.encode_context(context, times)
        prior = predictor.prior(memory.values)
        event, terms = prior.mean, {}
        if stage == STOCHASTIC:
            posterior = predictor.encode_posterior(targets, at, prior)
            event = posterior.sample(torch.randn_like(prior.log_variance))
            terms["kl"] = posterior.kl_divergence(prior)
        predicted = predictor.predict(context, times, memory, event, at)
        terms["features"] = (predicted - targets).float().abs().mean()
        return self.network.autoencoder.decode(predicted), terms


@dataclass(frozen=True)
class ContextSplit:
    """The indices of a training clip's context frames and target frames."""

    context: list[int]
    targets: list[int]
    step: float = 1  # the time that the model is told passes from one frame to the next

    @property
    def length(self) -> int:
        """The number of frames that the clip needs."""
        return max(*self.context, *self.targets) + 1


def split_for_task(task: ContextLayout) -> ContextSplit:
    """Return the split of a fixed task, whose targets are one run of frames."""
    end = task.before + task.hidden
    return ContextSplit([*range(task.before), *range(end, sum(task))], [*range(task.before, end)])


def draw_random_split(rng: Generator, length: int, counts: tuple[int, int]) -> ContextSplit:
    """Draw the paper's random context (section 5.3), of `counts[0]` to `counts[1]` frames."""
    order, count = rng.permutation(length).tolist(), _draw_count(rng, length, counts)
    return ContextSplit(sorted(order[:count]), sorted(order[count:]))


def draw_mixed_split(rng: Generator, length: int, counts: tuple[int, int]) -> ContextSplit:
    """Draw a split that is usually shaped like a real request, as a random context seldom is.

    6% are random, 16% raise the frame rate, 40% fill a gap, 30% predict the future and 8% the past.
    """
    kind, count = rng.random(), _draw_count(rng, length, counts)
    if kind < 0.06:
        return draw_random_split(rng, length, counts)
    if kind < 0.22:
        stride = min(int(rng.integers(2, 6)), length - 1)
        targets = rng.permutation(length)[: rng.integers(1, length // 2 + 1)]
        return ContextSplit([*range(0, length, stride)], sorted(targets.tolist()), step=1 / stride)
    if kind < 0.62:
        count = max(count, _draw_count(rng, length, counts))
        before = int(np.clip(rng.binomial(count, 0.5), 1, max(1, count - 1)))
    else:
        count = min(count, _draw_count(rng, length, counts))
        before = count if kind < 0.92 else 0
    return split_for_task(ContextLayout(before, length - count, count - before))


def _draw_count(rng: Generator, length: int, counts: tuple[int, int]) -> int:
    """Draw a number of context frames that leaves at least one target."""
    return min(int(rng.integers(counts[0], counts[1] + 1)), length - 1)


def mask_invalid(output: Tensor, truth: Tensor, clipped: bool) -> tuple[Tensor, Tensor]:
    """Return both tensors, made equal wherever an error should cost nothing.

    That is where the truth is missing and, if the output will be `clipped`, where it overshoots a
    true 0 or 1.
    """
    ignored = ~truth.isfinite()
    if clipped:
        ignored |= ((truth == 0) & (output < 0)) | ((truth == 1) & (output > 1))
    truth = truth.nan_to_num(0, 0, 0)
    return torch.where(ignored, truth, output), truth


def mse_with_mean_loss(output: Tensor, truth: Tensor) -> Tensor:
    """Return the MSE of (B, T, H, W, C) frames, plus the L1 error of each frame's mean.

    Under an L1 loss alone, objects whose position is uncertain fade out.
    """
    error = output - truth
    return error.square().mean() + 0.8 * error.mean((2, 3)).abs().mean()


def ssim_loss(output: Tensor, truth: Tensor) -> Tensor:
    """Return 1 - SSIM of square (B, T, H, W, C) frames, with a Gaussian window of 1.5 pixels.

    Without it, objects whose position is uncertain spread into a haze over the background.
    """
    pixels = torch.arange(output.shape[2], device=output.device)
    blur = (-((pixels[:, None] - pixels) ** 2) / 4.5).softmax(1)
    x, y = output.movedim(4, 2), truth.movedim(4, 2)
    mean_x, mean_y, squares, product = (blur @ m @ blur.T for m in (x, y, x * x + y * y, x * y))
    mean_product, mean_squares = 2 * mean_x * mean_y, mean_x.square() + mean_y.square()
    structure = (2 * product - mean_product + 9e-4) / (squares - mean_squares + 9e-4)
    return 1 - ((mean_product + 1e-4) / (mean_squares + 1e-4) * structure).mean()
