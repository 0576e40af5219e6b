"""The metrics that need a network, each under the name of the one that could be had."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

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

Clouds = dict[str, list[Figures]]  # features of many frames or clips, by metric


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
        self, video: Video, extent: Extent, gap: int, number: int
    ) -> tuple[Clouds, dict[str, Figures]]:
        """The video's clouds, and each network's features of the pairs, (pairs, 2, features).

        The pairs move with the video's `number`, so that together the videos cover the gap.
        """
        phase = (number + 1) * GOLDEN % 1
        later = np.arange(1, len(video))
        if self.pairs and (count := -(-self.pairs * len(video) // gap)) < len(later):
            later = later[((np.arange(count) + phase) * len(later) / count).astype(int)]
        seen, places = np.unique(np.stack([later - 1, later], 1), return_inverse=True)
        each = self.of([video[n] for n in seen], extent)
        pairs = {network: features[places] for network, features in each.items()}
        clouds: Clouds = defaultdict(list)
        if INCEPTION in each:
            clouds["fid-tv"].extend(each[INCEPTION])
        for first in range(0, len(video) - CLIP_LENGTH + 1, CLIP_LENGTH):
            if self.i3d:
                clouds["fvd"].append(self.i3d.logits(video[first:][:CLIP_LENGTH], extent))
            inside = (first < later) & (later < first + CLIP_LENGTH)
            if INCEPTION in each and inside.any():
                own = pairs[INCEPTION][inside]
                change = np.abs(own[:, 1] - own[:, 0]).mean(0)
                clouds["fvd-inception"].append(np.append(own.mean((0, 1)), change))
        return clouds, pairs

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


def distances(made: Sequence[Clouds], real: Sequence[Clouds]) -> dict[str, float]:
    """For each metric with enough features on both sides, over all the videos at once."""
    figures = {}
    for name in set().union(*made):
        sides = [[row for part in side for row in part.get(name, ())] for side in (real, made)]
        if min(map(len, sides)) > 1:
            figures[name] = fvd.frechet(*(np.array(rows, float) for rows in sides))
    return figures


def backgrounds(firsts: dict[str, Figures], pairs: dict[str, Figures]) -> dict[str, float]:
    """VBench's background consistency, given each network's features of the video's first frame."""
    figures = {}
    for name, network in NETWORKS.items():
        if network in firsts and network in pairs:
            earlier, later = torch.from_numpy(pairs[network]).unbind(1)
            others = torch.stack([earlier, torch.from_numpy(firsts[network]).expand_as(later)])
            figures[name] = torch.cosine_similarity(later, others, -1).clamp(min=0).mean().item()
    return figures
