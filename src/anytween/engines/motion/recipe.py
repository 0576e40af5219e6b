"""Training the motion network on hard tiles: its optimisers, its losses, and its export.

The features are computed in NumPy by `refine`, exactly as in use. Only the U-Nets, the sum of their
outputs and a small renderer carry gradients. A batch is the examples' mosaics side by side.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim import AdamW, Optimizer

from anytween.engines.devices import choose_compute_dtype
from anytween.engines.motion.examples import SCENE_PIXELS, Example, ScenePool
from anytween.engines.motion.export import export_stages
from anytween.engines.motion.network import MotionNet
from anytween.engines.motion.ops import FINE_CELL
from anytween.engines.motion.refine import (
    STAGES,
    MotionConfig,
    StageInputs,
    apply_outputs,
    prepare_stage,
    start_motion,
)
from anytween.engines.motion.trajectory import (
    FLOW,
    LOGITS,
    OVERLAY_TOLERANCE,
    PATH,
    decode_logits,
    flows_to_anchors,
)
from anytween.engines.recipe import (
    DrawSyntheticClip,
    Float32Muon,
    TrainingBatch,
    TrainingStage,
    tile_frames,
)

MIN_DETAIL = 0.92  # the least share of the truth's edge strength to aim for
FINE_TUNING = 0.3  # of the learning rates, for a model that has been trained before
CALIBRATION_BATCHES = 6  # from which the export measures the range of each activation


class MotionRecipe:
    """The motion engine's `Recipe`."""

    def __init__(self, draw: DrawSyntheticClip, config: MotionConfig, fresh: bool):
        self.stages: Sequence[TrainingStage] = (
            TrainingStage("motion", lr_scale=1 if fresh else FINE_TUNING),
        )
        self.pool, self.config = ScenePool(draw), config
        self.network = MotionNet(config)
        self.examples: list[Example] = []  # of the last batch, whose features need the network

    def get_config(self) -> dict[str, Any]:
        return {"engine": "motion", "dimensions": asdict(self.config)}

    def build_optimizers(self) -> list[Optimizer]:
        named = dict(self.network.named_parameters())
        hidden = [named.pop(n) for n in list(named) if n.endswith("weight") and "head" not in n]
        return [
            Float32Muon(hidden, 3e-3, weight_decay=0.05),
            AdamW(named.values(), 1e-3, betas=(0.9, 0.99), weight_decay=0),
        ]

    def draw_batch(self, rng: np.random.Generator, stage: str, progress: float) -> TrainingBatch:
        self.examples = examples = self.pool.draw_examples(rng)
        mosaics = {
            "truth": [example.truth[None] for example in examples],
            "flow": [example.flow for example in examples],
            "motion": [start_motion(example.initial, example.tiles) for example in examples],
            "points": [example.tiles.points(1) for example in examples],
        }
        batch = {name: np.concatenate(parts, -1) for name, parts in mosaics.items()}
        batch["anchors"] = np.array([example.anchors for example in examples])
        batch["t"] = np.array([example.t for example in examples], np.float32)
        return {name: torch.from_numpy(array) for name, array in batch.items()}

    def begin_stage(self, stage: str) -> None:
        """The one stage starts from the weights as they are."""

    def compute_losses(self, batch: TrainingBatch, stage: str) -> dict[str, Tensor]:
        *drafts, motion = self._run_stages(batch)[0]
        count = len(self.examples) * len(self.examples[0].tiles.corners)
        tiled = {name: _to_tiles(batch[name], count) for name in ("truth", "flow", "points")}
        t = batch["t"].repeat_interleave(count // len(self.examples)).view(-1, 1, 1)
        truth, motion = tiled["truth"][0], _to_tiles(motion, count)
        made = _render(batch["anchors"], tiled["points"], motion, t)
        error = made - truth
        squared = self._mean(error**2) + 2e-6
        # Logarithms, so that hard examples do not drown easy ones.
        loss = 0.35 * self._log_error(error) + 0.35 * squared.log()
        # The mean of a neighbourhood forgives a misplaced or blurred limb, but not a missing one.
        loss = loss + 0.1 * (self._mean(F.avg_pool2d(error, 8, 4) ** 2) + 2e-6).log()
        # Rough paths and masks can lower the error by dithering, which shows.
        share, blur, _ = decode_logits(motion[LOGITS], t, torch.sigmoid)
        loss = loss + 0.03 * sum(map(self._edges, motion[PATH])) / 4 + 0.1 * self._edges(share)
        # So can blur. Only the blur's own channel learns to keep detail, or paths would fake it.
        fixed, blur = made.detach(), _resize(blur[None], made.shape[-2:])[0]
        retouched = torch.lerp(fixed, _blur3x3(fixed), blur - blur.detach())
        detail = (self._edges(retouched) + 1e-3) / (self._edges(truth) + 1e-3)
        loss = loss + 0.3 * (MIN_DETAIL - detail).clamp(0, 0.2)
        small_anchors, small_truth = F.avg_pool2d(batch["anchors"], 2), F.avg_pool2d(truth, 2)
        for draft in (_to_tiles(draft, count) for draft in drafts):
            sketch = _render(
                small_anchors,
                _resize(tiled["points"], small_truth.shape[-2:]),
                draft,
                t,
                is_draft=True,
            )
            miss = (draft[FLOW] - tiled["flow"].nan_to_num()).abs().sum(0)
            loss = loss + 0.1 * self._log_error(sketch - small_truth)
            loss = loss + 0.15 * self._mean((1 + miss / 2).log() * tiled["flow"][0].isfinite())
        return {
            "loss": loss.mean(),
            "psnr": -10 * squared.log10().mean(),
            "detail": detail.mean(),
            "picture": tile_frames(truth[..., None], made[..., None]),
        }

    def export_networks(self) -> Mapping[str, bytes]:
        network, rng = self.network.cpu(), np.random.default_rng(0)
        samples: list[list[Tensor]] = []
        while len(samples) < CALIBRATION_BATCHES:
            with torch.no_grad():
                features = self._run_stages(self.draw_batch(rng, "motion", 1))[1]
            if not samples or features[0].shape == samples[0][0].shape:
                samples.append(features)
        graphs = export_stages(
            network, [torch.cat(stage, 2).numpy() for stage in zip(*samples, strict=True)]
        )
        return {f"stage{number}": graph for number, graph in enumerate(graphs, 1)}

    def _run_stages(self, batch: TrainingBatch) -> tuple[list[Tensor], list[Tensor]]:
        """Do as `refine_tiles` does, with gradients. Return each stage's motion and features."""
        motion, hidden, motions, features = batch["motion"], None, [], []
        count = len(self.examples) * len(self.examples[0].tiles.corners)
        for index, stage in enumerate(STAGES):
            if stage.cell == FINE_CELL:
                tiles = _to_tiles(motion, count)
                motion = (
                    _resize(tiles, [2 * side for side in tiles.shape[2:]])
                    .transpose(1, 2)
                    .flatten(2)
                )
            parts = np.split(motion.detach().cpu().numpy(), len(self.examples), -1)
            each = [
                prepare_stage(stage, e.gap, e.t, e.initial, e.tiles, np.ascontiguousarray(part))
                for e, part in zip(self.examples, parts, strict=True)
            ]
            joined = (
                np.concatenate([getattr(one, f.name) for one in each], -1)
                for f in fields(StageInputs)
            )
            inputs = StageInputs(*(torch.from_numpy(array).to(motion.device) for array in joined))
            features.append(inputs.features.unflatten(-1, (count, -1)))
            outputs, hidden = self.network(
                index, features[-1].to(choose_compute_dtype(motion.device)), hidden
            )
            motion, t = (
                motion.clone(),
                batch["t"].repeat_interleave(motion.shape[-1] // len(self.examples)),
            )
            apply_outputs(stage, motion, outputs.flatten(2), inputs, t, torch.exp)
            motions.append(motion)
        return motions, features

    def _mean(self, tiles: Tensor) -> Tensor:
        """Return each example's mean of (tiles, height, width)."""
        return tiles.reshape(len(self.examples), -1).mean(1)

    def _log_error(self, error: Tensor) -> Tensor:
        return (self._mean(error.abs()) + 2e-3).log()

    def _edges(self, tiles: Tensor) -> Tensor:
        """Return the mean step between neighbours. Steps count up to 1, so outlines cost little."""
        down, across = (self._mean(tiles.diff(dim=axis).abs().clamp(max=1)) for axis in (1, 2))
        return down + across


def _render(
    anchors: Tensor, points: Tensor, motion: Tensor, t: Tensor, is_draft: bool = False
) -> Tensor:
    """Do as `render` does, with gradients, for the tiles' pixels at `points`: (tiles, H, W).

    `anchors` is (examples, 2, H, W). A draft is only warped and blended, and bilinearly.
    """

    def sample(index: int, flow: Tensor | float) -> Tensor:
        grid = ((points + flow) * (2 / SCENE_PIXELS) - 1).movedim(0, -1)
        grid = grid.reshape(len(anchors), -1, *grid.shape[2:]).clamp(-1, 1)
        mode = "bilinear" if is_draft or isinstance(flow, float) else "bicubic"
        # Apple's GPUs have no "border" padding, and within the clamp this is the same.
        sampled = F.grid_sample(
            anchors[:, index, None], grid, mode, "reflection", align_corners=False
        )
        return sampled.view(points.shape[1:])

    controls = torch.stack(
        [*torch.cat(flows_to_anchors(motion, t)), *decode_logits(motion[LOGITS], t, torch.sigmoid)]
    )
    back, ahead, (share, blur, still) = _resize(controls, points.shape[-2:]).split((2, 2, 3))
    made = torch.lerp(sample(0, back), sample(1, ahead), share)
    if is_draft:
        return made
    first, second = sample(0, 0.0), sample(1, 0.0)
    agreement = (1 - (first - second).abs() / OVERLAY_TOLERANCE).relu()
    return torch.lerp(
        torch.lerp(made, _blur3x3(made), blur), torch.lerp(first, second, t), still * agreement
    )


def _to_tiles(mosaic: Tensor, count: int) -> Tensor:
    """Split a mosaic into (channels, tiles, height, width)."""
    return torch.unflatten(mosaic, -1, (count, -1)).transpose(1, 2)


def _resize(tiles: Tensor, shape: Sequence[int]) -> Tensor:
    return F.interpolate(tiles.contiguous(), tuple(shape), mode="bilinear", align_corners=False)


def _blur3x3(tiles: Tensor) -> Tensor:
    padded = F.pad(tiles, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, 2:] + padded[:, :-2] + 2 * padded[:, 1:-1]
    return (rows[..., 2:] + rows[..., :-2] + 2 * rows[..., 1:-1]) / 16
