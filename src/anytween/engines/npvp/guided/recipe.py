"""Training guided NPVP, with a proper score beside the paper's ELBO.

The ELBO (Eq. 7) never scores a sample from the prior, and its L1 term is as content with one
median forecast as with many sharp ones, so on its own it leaves the event variable unused. The
continuous ranked probability score (CRPS) of two samples from the prior is least when they differ
from each other as much as from the truth.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor
from torch.optim import AdamW, Optimizer

from anytween.engines.base import Guide
from anytween.engines.devices import mixed_precision
from anytween.engines.npvp.guided.config import NOISE_CHANNELS, GuidedConfig, GuidedPreset
from anytween.engines.npvp.guided.examples import BATCH_TARGETS, DrawLongClip, GuidedPool
from anytween.engines.npvp.guided.export import export_graphs
from anytween.engines.npvp.guided.network import GuidedNetwork
from anytween.engines.npvp.guided.splatting import blur
from anytween.engines.recipe import Float32Muon, TrainingBatch, TrainingStage, tile_frames

BATCH_PIXELS = 5 * 160 * 160  # in a batch's anchors, at 8 pixels to a cell
# Of the two samples' distance: (M - 1) / M gives the CRPS of an ensemble of M. At 1, nothing would
# hold back a sample that lies on the far side of the truth from the other one.
SPREAD_WEIGHT = 0.9
MEAN_SIGMAS = 2, 6  # in pixels. Local means are scored too, so that a near miss has a gradient.
PEAK_WEIGHT, PEAK_PIXELS = 0.15, 16
ROUGHNESS_WEIGHT, FAINT_GAIN = 0.5, 4
# The network's own frame is scored, so that it learns while its share is nil, and so is the mix.
MIXED_WEIGHT = 0.5
SHARE_WEIGHT, MAX_SHARE = 0.01, 1.5  # which keep the share near the range where it has an effect
ELBO_WEIGHT, BETA = 0.2, 0.01  # beta in Eq. 7
STRAIN_WEIGHT, FREE_STRAIN = 0.5, 0.3  # pixels of stretch for each pixel that cost nothing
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
        truth, known = batch["truth"][:, 0, :, :-1], batch["truth"][:, 0, :, -1:]
        guide, guided = batch["guide"][:, 0, :, :-1], batch["guide"][:, 0, :, -1:]
        unit = self._measure_activity(batch["frames"])
        image = batch["frames"][:, :, 0, :-1].flatten(1)
        made = torch.maximum(made, image.amin(1).clamp(max=0)[:, None, None, None, None])
        first = second = slice(BATCH_TARGETS)  # NPVP-D's one sample is scored by its absolute error
        posterior = 0
        if self.network.stochastic:
            second, posterior = slice(BATCH_TARGETS, 2 * BATCH_TARGETS), 2 * BATCH_TARGETS

        def score(one: Tensor, other: Tensor, true: Tensor) -> Tensor:
            misses = ((one - true).abs() + (other - true).abs()) / 2
            return (
                (misses - SPREAD_WEIGHT / 2 * (one - other).abs()).flatten(1).mean(1) / unit
            ).mean()

        known_made = known[:, [n % BATCH_TARGETS for n in range(made.shape[1])]]
        crps = elbo = truth.new_zeros(())
        for weight, ours, true in self._list_views(made * known_made, truth * known):
            crps = crps + weight * score(ours[:, first], ours[:, second], true)
            elbo = elbo + weight * score(ours[:, posterior], ours[:, posterior], true[:, 0])
        share = shares + (shares.clamp(min=0) - shares).detach()  # below 0, it can still recover
        mixed = [
            known
            * torch.lerp(
                made[:, part], guide, guided * (1 - share[:, part, None, None, None]).relu()
            )
            for part in (first, second)
        ]
        mixed_crps = score(mixed[0], mixed[1], truth * known)
        strain = self._measure_strain(flows)
        elbo = elbo + BETA * divergence
        loss = crps + MIXED_WEIGHT * mixed_crps + ELBO_WEIGHT * elbo + STRAIN_WEIGHT * strain
        loss = loss + SHARE_WEIGHT * (shares - shares.clamp(0, MAX_SHARE)).abs().mean()
        rows = (frames[:, 0].movedim(1, 3) for frames in (truth, guide, *mixed))
        return {
            "loss": LOSS_SCALE * loss,
            "crps": mixed_crps / score(guide * known, guide * known, truth * known).clamp(min=1e-6),
            "spread": (mixed[0] - mixed[1]).abs().mean()
            / (mixed[0] - truth * known).abs().mean().clamp(min=1e-12),
            "kl": divergence,
            "strain": strain,
            "share": shares.mean(),
            "picture": self.network.compress(tile_frames(*rows))
            / self.network.compress(truth.new_ones(())),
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

    def _list_views(self, made: Tensor, truth: Tensor) -> list[tuple[float, Tensor, Tensor]]:
        """Return the views of the frames that are scored, with their weights.

        Pixels alone would accept noise or blur for texture, so local peaks and roughness count.
        """
        views = [(1.0, made, truth)] if self.preset.pixel_loss else []
        views += [(0.5, *(blur(x, s, stride=s) for x in (made, truth))) for s in MEAN_SIGMAS]
        peaks = [F.max_pool2d(x.flatten(1, 2), PEAK_PIXELS, ceil_mode=True) for x in (made, truth)]
        views.append((PEAK_WEIGHT, *(x.unflatten(1, (-1, truth.shape[2])) for x in peaks)))
        # On the network's scale, faint haze costs more than it does in the footage's own units.
        pictures = (self.network.compress(FAINT_GAIN * x) * self.config.knee for x in (made, truth))
        rough = [
            blur(_measure_roughness(x), MEAN_SIGMAS[1], stride=MEAN_SIGMAS[1]) for x in pictures
        ]
        return [*views, (ROUGHNESS_WEIGHT, rough[0], rough[1])]

    def _measure_activity(self, frames: Tensor) -> Tensor:
        """Return the unit of each example's errors, so that quiet clips count beside violent ones.

        It is how much the aligned context changes. A unit that knew the truth would bias the score.
        """
        both = frames[:, :, 1:, -1:] * frames[:, :, :1, -1:]
        change = (frames[:, :, 1:, :-1] - frames[:, :, :1, :-1]).abs() * both
        activity = change.flatten(1).mean(1) / (both.flatten(1).mean(1) + 1e-3)
        typical = activity.mean() + 0.01 * self.config.knee
        return 1.5 * ((activity + 0.2 * typical) * typical).sqrt()

    def _measure_strain(self, flows: Tensor) -> Tensor:
        """Return how far the flows stretch the picture beyond what is free, on average."""
        strains = (flows.diff(dim=axis).abs() / self.network.cell for axis in (-1, -2))
        return torch.stack([(strain - FREE_STRAIN).relu().mean() for strain in strains]).mean()


def _measure_roughness(x: Tensor) -> Tensor:
    return (x[..., 1:, 1:] - x[..., 1:, :-1]).abs() + (x[..., 1:, 1:] - x[..., :-1, 1:]).abs()
