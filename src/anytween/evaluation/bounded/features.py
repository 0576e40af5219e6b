"""The metrics that need a network, each under the name of the one that could be had."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from anytween.errors import ModelError
from anytween.evaluation.bounded.networks import CLIP, DINO, INCEPTION, Inception, Vision
from anytween.evaluation.bounded.videos import Video
from anytween.evaluation.figures import Figures
from anytween.evaluation.metrics import fvd
from anytween.evaluation.pictures import Extent, as_rgb, tensor
from anytween.evaluation.results import MetricSource

NETWORKS = {
    "background": CLIP,
    "background-dinov2": DINO,
    "fvd-inception": INCEPTION,
    "fid-tv": INCEPTION,
}
STAND_INS = {"background": "background-dinov2", "fvd": "fvd-inception"}
CLIP_LENGTH = 16  # frames, as in FVD16
GOLDEN = 0.618034


@dataclass
class Clouds:
    """Features of many frames or clips, by metric."""

    rows: dict[str, list[Figures]] = field(default_factory=lambda: defaultdict(list))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        whole = cls()
        for part in parts:
            for name, rows in part.rows.items():
                whole.rows[name] += rows
        return whole

    def distances(self, real: "Clouds") -> dict[str, float]:
        return {
            name: fvd.frechet(np.array(real.rows[name], float), np.array(rows, float))
            for name, rows in self.rows.items()
            if min(len(rows), len(real.rows[name])) > 1
        }


class Features:
    """`pairs` is how many pairs of neighbours the image networks see of a gap, if not all."""

    def __init__(
        self, names: Sequence[str], i3d: str | Path | None, pairs: int | None, device: torch.device
    ):
        self.pairs, self.device = pairs, device
        self.sources: dict[str, MetricSource] = {}
        self.networks: dict[str, Callable[[Tensor], Tensor]] = {}
        self.i3d: fvd.Fvd | None = None
        for name in dict.fromkeys(names):
            self._load(name, i3d)
            if self.sources[name].unavailable and (other := STAND_INS.get(name)):
                self._load(other, i3d)
                if not self.sources[other].unavailable:
                    self.sources[name] = replace(self.sources[name], instead=other)

    def gather(
        self, video: Video, extent: Extent, gap: int, number: int, clouds: Clouds
    ) -> dict[str, Figures]:
        """Add to the clouds. Gives each network's features of the pairs, (pairs, 2, features).

        The pairs move with the video's `number`, so that together the videos cover the gap.
        """
        phase = (number + 1) * GOLDEN % 1
        later = np.arange(1, len(video))
        if self.pairs and (count := -(-self.pairs * len(video) // gap)) < len(later):
            later = later[((np.arange(count) + phase) * len(later) / count).astype(int)]
        seen, places = np.unique(np.stack([later - 1, later], 1), return_inverse=True)
        each = self.of([video[n] for n in seen], extent)
        pairs = {network: features[places] for network, features in each.items()}
        if INCEPTION in each:
            clouds.rows["fid-tv"].extend(each[INCEPTION])
        for first in range(0, len(video) - CLIP_LENGTH + 1, CLIP_LENGTH):
            if self.i3d:
                clouds.rows["fvd"].append(self.i3d.logits(video[first:][:CLIP_LENGTH], extent))
            inside = (first < later) & (later < first + CLIP_LENGTH)
            if INCEPTION in each and inside.any():
                own = pairs[INCEPTION][inside]
                change = np.abs(own[:, 1] - own[:, 0]).mean(0)
                clouds.rows["fvd-inception"].append(np.append(own.mean((0, 1)), change))
        return pairs

    @torch.inference_mode()
    def of(self, pictures: Video, extent: Extent, but: str = "") -> dict[str, Figures]:
        """(pictures, features), by network."""
        step = 1 if self.device.type == "cpu" else 32  # a CPU is fastest within its cache
        chunks = [pictures[first : first + step] for first in range(0, len(pictures), step)]
        return {
            name: torch.cat([network(as_rgb(tensor(c, extent, self.device))).cpu() for c in chunks])
            .float()
            .numpy()
            for name, network in self.networks.items()
            if name != but
        }

    def _load(self, name: str, i3d: str | Path | None) -> None:
        repository = NETWORKS.get(name)
        self.sources[name] = MetricSource(repository)
        if name == "fvd":
            self.i3d, self.sources[name] = fvd.load(i3d, self.device)
        elif repository and repository not in self.networks:
            try:
                kind = Inception if repository == INCEPTION else Vision
                self.networks[repository] = kind(repository, self.device)
            except ModelError as error:
                self.sources[name] = MetricSource(repository, str(error))


def backgrounds(firsts: dict[str, Figures], pairs: dict[str, Figures]) -> dict[str, float]:
    """VBench's background consistency, given each network's features of the video's first frame."""
    figures = {}
    for name, network in NETWORKS.items():
        if network in firsts and network in pairs:
            earlier, later = torch.from_numpy(pairs[network]).unbind(1)
            others = torch.stack([earlier, torch.from_numpy(firsts[network]).expand_as(later)])
            figures[name] = torch.cosine_similarity(later, others, -1).clamp(min=0).mean().item()
    return figures
