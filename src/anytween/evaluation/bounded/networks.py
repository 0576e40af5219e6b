"""Image networks. Each takes RGB frames (N, 3, H, W) with white at 1, and gives (N, features)."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.numpy import load_file
from torch import Tensor

from anytween import hub
from anytween.engines.precision import precision
from anytween.evaluation.metrics.lpips import MEAN, SPREAD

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
            network = getattr(transformers, kind).from_pretrained(folder, dtype=precision(device))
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
