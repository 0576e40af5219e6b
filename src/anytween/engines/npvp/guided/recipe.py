"""Training guided NPVP, with a proper score beside the paper's ELBO.

The ELBO (Eq. 7) never scores a sample from the prior, and its L1 term is as content with one
median forecast as with many sharp ones, so on its own it leaves the event variable unused. The
continuous ranked probability score (CRPS) of two samples from the prior is least when they differ
from each other as much as from the truth.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor
from torch.optim import AdamW, Optimizer

from anytween.engines.base import Guide
from anytween.engines.devices import mixed_precision
from anytween.engines.npvp.guided.config import NOISE_CHANNELS, GuidedConfig, GuidedPreset
from anytween.engines.npvp.guided.examples import BATCH_TARGETS, DrawLongClip, GuidedPool
from anytween.engines.npvp.guided.export import export_graphs
from anytween.engines.npvp.guided.losses import (
    list_views,
    measure_activity,
    measure_crps,
    measure_strain,
)
from anytween.engines.npvp.guided.network import GuidedNetwork
from anytween.engines.recipe import Float32Muon, TrainingBatch, TrainingStage, tile_frames

BATCH_PIXELS = 5 * 160 * 160  # in a batch's anchors, at 8 pixels to a cell
# The network's own frame is scored, so that it learns while its share is nil, and so is the mix.
MIXED_WEIGHT = 0.5
SHARE_WEIGHT, MAX_SHARE = 0.01, 1.5  # which keep the share near the range where it has an effect
ELBO_WEIGHT, BETA = 0.2, 0.01  # beta in Eq. 7
STRAIN_WEIGHT = 0.5
LOSS_SCALE = 0.15  # so that only an unusual batch has its gradient clipped
FINE_TUNING = 0.5  # of the learning rates, for a model that has been trained before


class GuidedRecipe:
    """The `Recipe` of guided NPVP. `fresh` is False when fine-tuning."""

    def __init__(
        self,
        draw: DrawLongClip,
        guide: Guide,
        config: GuidedConfig,
        preset: GuidedPreset,
        fresh: bool,
    ):
        self.stages: Sequence[TrainingStage] = (
            TrainingStage("guided", lr_scale=1 if fresh else FINE_TUNING),
        )
        self.config, self.preset, self.network = config, preset, GuidedNetwork(config)
        self.pool = GuidedPool(draw, guide, config, preset)

    def get_config(self) -> dict[str, Any]:
        return self.config.to_dict()

    def export_networks(self) -> dict[str, bytes]:
        return export_graphs(self.network.cpu())

    def build_optimizers(self) -> list[Optimizer]:
        named = dict(self.network.named_parameters())
        hidden = [
            named.pop(name)
            for name, weight in list(named.items())
            if weight.ndim > 1 and min(len(weight), weight[0].numel()) >= 16 and "head" not in name
        ]
        return [
            Float32Muon(hidden, 3e-3, weight_decay=0.1),
            AdamW(named.values(), 1e-3, betas=(0.9, 0.99), weight_decay=0),
        ]

    def draw_batch(self, rng: Generator, stage: str, progress: float) -> TrainingBatch:
        batch = self.pool.draw_batch(rng, BATCH_PIXELS * self.network.cell // 8)
        shape = len(batch["flows"]), 3, NOISE_CHANNELS, *batch["flows"].shape[-2:]
        batch["noise"] = rng.standard_normal(shape, "float32")
        half_size = (side // 2 for side in batch["frames"].shape[-2:])
        batch["texture"] = rng.standard_normal((shape[0], 3, 1, *half_size), "float32")
        return {name: torch.from_numpy(array) for name, array in batch.items()}

    def begin_stage(self, stage: str) -> None:
        """The one stage starts from the weights as they are."""

    def compute_losses(self, batch: TrainingBatch, stage: str) -> dict[str, Tensor]:
        """Score the prior's two samples of each target, and the posterior's one of the first."""
        made, shares, flows, divergence = self._sample(batch)
        truth, known = batch["truth"][:, 0, :, :-1], batch["truth"][:, 0, :, -1:]  # 0 if unknown
        guide, is_guided = batch["guide"][:, 0, :, :-1] * known, batch["guide"][:, 0, :, -1:]
        floor = batch["frames"][:, :, 0, :-1].flatten(1).amin(1).clamp(max=0)
        made = torch.maximum(made, floor[:, None, None, None, None])
        made = made * known[:, [n % BATCH_TARGETS for n in range(made.shape[1])]]
        first = second = slice(BATCH_TARGETS)  # NPVP-D has only one sample
        posterior = 0
        if self.network.stochastic:
            second, posterior = slice(BATCH_TARGETS, 2 * BATCH_TARGETS), 2 * BATCH_TARGETS

        score = partial(measure_crps, unit=measure_activity(batch["frames"], self.config.knee))
        views = (list_views(x, self.network, self.preset.pixel_loss) for x in (made, truth))
        crps, elbo = truth.new_zeros(()), BETA * divergence
        for (weight, ours), (_, true) in zip(*views, strict=True):
            crps = crps + weight * score(ours[:, first], ours[:, second], true)
            elbo = elbo + weight * score(ours[:, posterior], ours[:, posterior], true[:, 0])

        share = shares + (shares.clamp(min=0) - shares).detach()  # below 0, it can still recover
        rest = (1 - share[..., None, None, None]).relu()
        one, other = (
            torch.lerp(made[:, n], guide, is_guided * rest[:, n]) for n in (first, second)
        )
        mixed_crps, strain = score(one, other, truth), measure_strain(flows, self.network.cell)
        loss = crps + MIXED_WEIGHT * mixed_crps + ELBO_WEIGHT * elbo + STRAIN_WEIGHT * strain
        loss = loss + SHARE_WEIGHT * (shares - shares.clamp(0, MAX_SHARE)).abs().mean()
        picture = tile_frames(*(x[:, 0].movedim(1, 3) for x in (truth, guide, one, other)))
        return {
            "loss": LOSS_SCALE * loss,
            "crps": mixed_crps / score(guide, guide, truth).clamp(min=1e-6),  # over the guide's
            "spread": (one - other).abs().mean() / (one - truth).abs().mean().clamp(min=1e-12),
            "kl": divergence,
            "strain": strain,
            "share": shares.mean(),
            "picture": self.network.compress(picture) / math.asinh(1 / self.config.knee),
        }

    def _sample(self, batch: TrainingBatch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the predicted frames, shares and flows, and the posterior's KL divergence.

        The frames are the first sample of every target, then the second, then the posterior's.
        """
        network, anchors = self.network, batch["frames"].shape[1]
        names = "frames", "velocities", "offsets", "persistence", "flows"
        *aligned, guide_flows = (batch[name].flatten(0, 1) for name in names)
        noise = network.smooth_noise(batch["noise"]).repeat_interleave(anchors, 0)
        texture = network.make_texture(batch["texture"]).repeat_interleave(anchors, 0)
        samples, targets = [0] * BATCH_TARGETS, [*range(BATCH_TARGETS)]
        divergence = noise.new_zeros(())
        with mixed_precision(noise.device):
            context = network.encode(*aligned)
            if network.stochastic:
                truth = batch["truth"][:, 0, 0, :-1].repeat_interleave(anchors, 0)
                timing = batch["timing"].flatten(0, 1)[:, :1]
                posterior, divergence = network.sample_posterior(
                    context, truth, guide_flows, timing, noise[:, 2:]
                )
                noise = torch.cat([noise[:, :2], posterior], 1)
                samples, targets = [*samples, *[1] * BATCH_TARGETS, 2], [*targets, *targets, 0]
            flows, timing = guide_flows[:, targets], batch["timing"][:, :, targets]
            predicted = network.predict(
                context, noise[:, samples], texture[:, samples], flows, timing
            )
        return predicted.frames, predicted.shares, predicted.flows, divergence.float().mean()
