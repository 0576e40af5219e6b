"""Image networks. Each takes RGB frames (N, 3, H, W) with white at 1, and gives (N, features)."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.numpy import load_file
from torch import Tensor

from anytween import hub
from anytween.engines.devices import compute_dtype
from anytween.errors import ModelError
from anytween.evaluation import metrics
from anytween.evaluation.metrics import MEAN, SPREAD
from anytween.evaluation.results import Figures, MetricSource
from anytween.evaluation.sequences import Extent, Video, as_rgb, tensor

# Image networks. Each takes RGB frames (N, 3, H, W) with white at 1, and gives (N, features).

CLIP, DINO = "openai/clip-vit-base-patch32", "facebook/dinov2-small"
INCEPTION = "timm/inception_v3.tv_in1k"
CLIP_COLOURS = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
SIDE, INCEPTION_SIDE, EPSILON = 224, 299, 1e-3


class Vision:
    """CLIP's image embedding or DINOv2's class token, of frames prepared as VBench does."""

    def __init__(self, repository: str, device: torch.device):
        self.clip = repository == CLIP
        folder = _download(repository, "pytorch_model.bin" if self.clip else "model.safetensors")
        with hub.quiet("transformers"):
            import transformers

            kind = "CLIPVisionModelWithProjection" if self.clip else "Dinov2Model"
            network = getattr(transformers, kind).from_pretrained(
                folder, dtype=compute_dtype(device)
            )
        self.network = network.to(device)
        colours = CLIP_COLOURS if self.clip else (MEAN, SPREAD)
        self.mean, self.spread = torch.tensor(colours, device=device)[..., None, None]

    def __call__(self, frames: Tensor) -> Tensor:
        height, width = (SIDE * side // min(frames.shape[2:]) for side in frames.shape[2:])
        top, left = round((height - SIDE) / 2), round((width - SIDE) / 2)
        resized = F.interpolate(frames, (height, width), mode="bicubic").clamp(0, 1)
        centre = resized[..., top : top + SIDE, left : left + SIDE]
        output = self.network(((centre - self.mean) / self.spread).to(self.network.dtype))
        features: Tensor = output.image_embeds if self.clip else output.pooler_output
        return features


class Inception:
    """timm's weights in Keras' copy of Inception-v3, which needs no torchvision."""

    def __init__(self, repository: str, device: torch.device):
        weights = load_file(hub.fetch(repository, "model.safetensors"))
        os.environ.setdefault("KERAS_BACKEND", "torch")
        import keras

        self.keras, self.device = keras, str(device)
        with keras.device(self.device):
            built = keras.applications.InceptionV3(False, None, pooling="avg")
            self._fill(built, weights)
            self.network = keras.models.clone_model(
                built, clone_function=lambda layer: layer, call_function=self._as_in_torch
            )

    def __call__(self, frames: Tensor) -> Tensor:
        resized = F.interpolate(frames, INCEPTION_SIDE, mode="bilinear", antialias=True)
        with self.keras.device(self.device):
            features = self.network((2 * resized - 1).permute(0, 2, 3, 1).cpu().numpy())
        return torch.as_tensor(features)

    def _fill(self, built: Any, weights: dict[str, Any]) -> None:
        """Keras numbers its layers in the order of timm's names, but for the 5x5 branches."""
        names = [key.removesuffix("conv.weight") for key in weights if key.endswith("conv.weight")]
        names = sorted((n for n in names if "Aux" not in n), key=lambda n: n.replace("5x5", "2"))
        layers = sorted(built.layers, key=lambda layer: (len(layer.name), layer.name))
        convolutions, norms = (
            [layer for layer in layers if layer.name.startswith(kind)] for kind in ("conv", "batch")
        )
        for name, convolution, norm in zip(names, convolutions, norms, strict=True):
            scale = weights[f"{name}bn.weight"] / np.sqrt(
                weights[f"{name}bn.running_var"] + EPSILON
            )
            convolution.set_weights([weights[f"{name}conv.weight"].transpose(2, 3, 1, 0) * scale])
            mean = scale * weights[f"{name}bn.running_mean"]  # its norms have no scale of their own
            norm.set_weights([weights[f"{name}bn.bias"], mean, np.full_like(mean, 1 - EPSILON)])

    def _as_in_torch(self, layer: Any, *inputs: Any, **options: Any) -> Any:
        """There, an average counts the padding."""
        layers = self.keras.layers
        if isinstance(layer, layers.AveragePooling2D):
            return layers.AveragePooling2D(3, 1)(layers.ZeroPadding2D()(*inputs))
        return layer(*inputs, **options)


def _download(repository: str, weights: str) -> Path:
    hub.fetch(repository, weights)
    return hub.fetch(repository, "config.json").parent


# The metrics that need a network, each under the name of the one that could be had.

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
        self.i3d: metrics.Fvd | None = None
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
            self.i3d, self.sources[name] = metrics.load(i3d, self.device)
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
            figures[name] = metrics.frechet(*(np.array(rows, float) for rows in sides))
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
