"""Batched inference: from frame pairs and their optical flow to refined flow and occlusion mask."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anytween.engines.devices import choose_inference_dtype
from anytween.engines.motion.flow_cache import Evidence
from anytween.engines.motion.network import MotionConfig, MotionNet, Plan
from anytween.engines.motion.trajectory import Gap, gap_of

Query = tuple[Evidence, float]  # a gap, and the part of it that has gone by


class Planner:
    def __init__(
        self, config: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device
    ):
        self.device = device
        self.network = MotionNet(MotionConfig(**config["dimensions"]))
        self.network.load_state_dict(weights)
        self.network.to(device, choose_inference_dtype(device)).eval().requires_grad_(False)

    def gap(self, *evidence: Evidence) -> Gap:
        parts = zip(*evidence, strict=True)
        return gap_of(*(torch.from_numpy(np.stack(part)).to(self.device) for part in parts))

    def plans(self, queries: Sequence[Query]) -> list[tuple[Plan, Tensor]]:
        """Each query's plan and time. Those of one working size go through the network together."""
        sizes = [evidence.images.shape for evidence, _ in queries]
        plans: dict[int, tuple[Plan, Tensor]] = {}
        for size in dict.fromkeys(sizes):
            group = [index for index, other in enumerate(sizes) if other == size]
            evidence, parts = zip(*(queries[index] for index in group), strict=True)
            t = torch.tensor(parts, device=self.device).clamp(1e-5, 1 - 1e-5).view(-1, 1, 1, 1)
            plan = self.network(self.gap(*evidence), t)[-1]
            each = map(Plan, plan.path.split(1), plan.finish.split(1))
            plans.update(zip(group, zip(each, t.split(1), strict=True), strict=True))
        return [plans[index] for index in range(len(queries))]
