"""The metrics of generated videos that need a network: background consistency, FID and FVD.

An image network here takes RGB frames (N, 3, H, W) from 0 to 1, and returns (N, features). If CLIP
or I3D cannot be loaded, a fallback metric on DINOv2 or Inception is given under its own name.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from anytween import hub
from anytween.engines.devices import choose_compute_dtype
from anytween.errors import ModelError
from anytween.evaluation import metrics
from anytween.evaluation.metrics import IMAGENET_MEAN, IMAGENET_STD, Features
from anytween.evaluation.results import MetricSource
from anytween.evaluation.sequences import DataRange, Video, as_rgb, stack_frames

FeatureSets = dict[str, list[Features]]  # by metric: a vector for each frame or clip

CLIP, DINO = "openai/clip-vit-base-patch32", "facebook/dinov2-small"
INCEPTION = "timm/inception_v3.tv_in1k"
NETWORKS = {  # by metric
    "background": CLIP,
    "background-dinov2": DINO,
    "fvd-inception": INCEPTION,
    "fid-tv": INCEPTION,
}
FALLBACKS = {"background": "background-dinov2", "fvd": "fvd-inception"}
CLIP_MEAN_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
VIT_SIDE_PIXELS, INCEPTION_SIDE_PIXELS = 224, 299
FVD_CLIP_FRAMES = 16  # as in FVD16
INVERSE_GOLDEN_RATIO = 0.618034  # whose multiples, modulo 1, are evenly spread


class FeatureExtractor:
    """Loads the networks of the named metrics, and runs them on videos.

    `pairs` limits how many pairs of neighbouring frames the image networks see of a gap.
    """

    def __init__(
        self, names: Sequence[str], i3d: str | Path | None, pairs: int | None, device: torch.device
    ):
        self.sources: dict[str, MetricSource] = {}
        self._pairs, self._device = pairs, device
        self._networks: dict[str, Callable[[Tensor], Tensor]] = {}  # by repository
        self._i3d: metrics.I3d | None = None
        for name in dict.fromkeys(names):
            self._load_network(name, i3d)
            if self.sources[name].unavailable and (fallback := FALLBACKS.get(name)):
                self._load_network(fallback, i3d)
                if not self.sources[fallback].unavailable:
                    self.sources[name] = replace(self.sources[name], instead=fallback)

    def extract(
        self, video: Video, data_range: DataRange, gap_frames: int, number: int
    ) -> tuple[FeatureSets, dict[str, Features]]:
        """Return a video's features for Fréchet distances, and each network's (pairs, 2, features).

        The pairs move with the video's `number`, so that together the videos cover the whole gap.
        """
        later = np.arange(1, len(video))  # the second frame of each pair
        if self._pairs and (count := math.ceil(self._pairs * len(video) / gap_frames)) < len(later):
            phase = (number + 1) * INVERSE_GOLDEN_RATIO % 1
            later = later[((np.arange(count) + phase) * len(later) / count).astype(int)]
        indices, inverse = np.unique(np.stack([later - 1, later], 1), return_inverse=True)
        by_frame = self.embed([video[n] for n in indices], data_range)
        pairs = {network: features[inverse] for network, features in by_frame.items()}
        sets: FeatureSets = defaultdict(list)
        if INCEPTION in by_frame:
            sets["fid-tv"].extend(by_frame[INCEPTION])
        for first in range(0, len(video) - FVD_CLIP_FRAMES + 1, FVD_CLIP_FRAMES):
            if self._i3d:
                sets["fvd"].append(self._i3d.embed(video[first:][:FVD_CLIP_FRAMES], data_range))
            inside = (first < later) & (later < first + FVD_CLIP_FRAMES)
            if INCEPTION in pairs and inside.any():
                clip = pairs[INCEPTION][inside]
                change = np.abs(clip[:, 1] - clip[:, 0]).mean(0)
                sets["fvd-inception"].append(np.append(clip.mean((0, 1)), change))
        return sets, pairs

    @torch.inference_mode()
    def embed(self, frames: Video, data_range: DataRange, skip: str = "") -> dict[str, Features]:
        """Return (frames, features) from each image network but the one named `skip`."""
        step = 1 if self._device.type == "cpu" else 32  # a CPU is fastest within its cache
        chunks = [frames[first : first + step] for first in range(0, len(frames), step)]
        features = {}
        for name, network in self._networks.items():
            if name != skip:
                batches = (stack_frames(chunk, data_range, self._device) for chunk in chunks)
                outputs = [network(as_rgb(batch)).cpu() for batch in batches]
                features[name] = torch.cat(outputs).float().numpy()
        return features

    def _load_network(self, metric: str, i3d: str | Path | None) -> None:
        """Load a metric's network, if it has one, and record the outcome in `sources`."""
        repository = NETWORKS.get(metric)
        self.sources[metric] = MetricSource(repository)
        if metric == "fvd":
            self._i3d, self.sources[metric] = metrics.load_i3d(i3d, self._device)
        elif repository and repository not in self._networks:
            try:
                network_class = Inception if repository == INCEPTION else VisionTransformer
                self._networks[repository] = network_class(repository, self._device)
            except ModelError as error:
                self.sources[metric] = MetricSource(repository, str(error))


class VisionTransformer:
    """CLIP's image embedding or DINOv2's class token, of frames cropped and scaled as in VBench."""

    def __init__(self, repository: str, device: torch.device):
        self._is_clip = repository == CLIP
        hub.download_file(repository, "pytorch_model.bin" if self._is_clip else "model.safetensors")
        folder = hub.download_file(repository, "config.json").parent
        with hub.silence_logging("transformers"):
            import transformers

            name = "CLIPVisionModelWithProjection" if self._is_clip else "Dinov2Model"
            dtype = choose_compute_dtype(device)
            model = getattr(transformers, name).from_pretrained(folder, dtype=dtype)
        self._model = model.to(device)
        mean_std = CLIP_MEAN_STD if self._is_clip else (IMAGENET_MEAN, IMAGENET_STD)
        self._mean, self._std = torch.tensor(mean_std, device=device)[..., None, None]

    def __call__(self, frames: Tensor) -> Tensor:
        crop = VIT_SIDE_PIXELS
        height, width = (crop * side // min(frames.shape[2:]) for side in frames.shape[2:])
        top, left = round((height - crop) / 2), round((width - crop) / 2)
        resized = F.interpolate(frames, (height, width), mode="bicubic").clamp(0, 1)
        centre = resized[..., top : top + crop, left : left + crop]
        output = self._model(((centre - self._mean) / self._std).to(self._model.dtype))
        features: Tensor = output.image_embeds if self._is_clip else output.pooler_output
        return features


class Inception:
    """The 2048 pooled features of Inception-v3."""

    def __init__(self, repository: str, device: torch.device):
        weights = {"file": str(hub.download_file(repository, "model.safetensors"))}
        from timm.models import create_model

        model = create_model("inception_v3", True, pretrained_cfg_overlay=weights, num_classes=0)
        self._model: Callable[[Tensor], Tensor] = model.eval().to(device)

    def __call__(self, frames: Tensor) -> Tensor:
        resized = F.interpolate(frames, INCEPTION_SIDE_PIXELS, mode="bilinear", antialias=True)
        return self._model(2 * resized - 1)


def score_frechet(made: Sequence[FeatureSets], real: Sequence[FeatureSets]) -> dict[str, float]:
    """Return each metric's Fréchet distance over all videos, if both sides have two vectors."""
    scores = {}
    for name in set().union(*made):
        sides = [[row for sets in side for row in sets.get(name, ())] for side in (real, made)]
        if min(map(len, sides)) > 1:
            scores[name] = metrics.frechet_distance(*(np.array(rows, float) for rows in sides))
    return scores


def score_background(first: dict[str, Features], pairs: dict[str, Features]) -> dict[str, float]:
    """Return VBench's background consistency, given each network's features of a video.

    It is the mean cosine similarity of a frame with the one before it and with the `first`.
    """
    scores = {}
    for name, network in NETWORKS.items():
        if network in first and network in pairs:
            earlier, later = torch.from_numpy(pairs[network]).unbind(1)
            others = torch.stack([earlier, torch.from_numpy(first[network]).expand_as(later)])
            scores[name] = torch.cosine_similarity(later, others, -1).clamp(min=0).mean().item()
    return scores
