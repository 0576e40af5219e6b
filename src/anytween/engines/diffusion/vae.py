"""Encoding a gap's context and decoding its latents with a backbone's VAE.

A causal VAE compresses time: with a `temporal_compression` of 4, a clip's first latent holds one
image, and each later latent holds four. These functions hide that from the samplers.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import torch
from torch import Tensor

from anytween.engines.diffusion.backbone import Backbone
from anytween.errors import ModelError, format_option


def encode_before(backbone: Backbone, images: Tensor) -> Tensor:
    """Encode the context before a gap, without any first images that make no whole latent."""
    return backbone.encode(images[(len(images) - 1) % backbone.config.temporal_compression :])


def encode_after(backbone: Backbone, images: Tensor) -> Tensor:
    """Encode the context after a gap, as latents from the middle of a clip.

    A causal VAE's first latent is unlike the rest, so a copy of the first image takes that place
    and is dropped. If there are too few images for one latent, the last is repeated. But a model
    with `prefix_latents` takes the first image alone, as SkyReels-V2's authors give it an end.
    """
    if backbone.config.prefix_latents:
        return backbone.encode(images[:1])
    compression, last = backbone.config.temporal_compression, len(images) - 1
    if compression == 1:
        return backbone.encode(images)
    count = max(1, len(images) // compression) * compression
    return backbone.encode(images[[0, *(min(i, last) for i in range(count))]])[1:]


def count_latents(backbone: Backbone, length: int, before: Tensor) -> int:
    """Return how many latents a gap of `length` images needs, after the latents `before`.

    With none before, a causal VAE needs one more to open the clip.
    """
    compression = backbone.config.temporal_compression
    return length // compression + (1 if compression > 1 and not len(before) else 0)


def decode_gap(backbone: Backbone, before: Tensor, latents: Iterable[Tensor]) -> Iterator[Tensor]:
    """Decode a gap's latents to images. A causal VAE first runs through the latents `before`."""
    compression = backbone.config.temporal_compression
    if compression == 1:
        return backbone.decode(latents)
    skipped = 1 + max(0, len(before) - 1) * compression
    return islice(backbone.decode(chain(before, latents)), skipped, None)


def estimate_colour_correction(backbone: Backbone, image: Tensor) -> Tensor:
    """Return the gain and offset, (2, C, 1, 1), that undo the VAE's shift of an image's colours."""
    still = image.expand(1 + backbone.config.temporal_compression, *image.shape)
    *_, decoded = backbone.decode(backbone.encode(still))
    std, mean = torch.std_mean(image, (1, 2), correction=0, keepdim=True)
    decoded_std, decoded_mean = torch.std_mean(decoded, (1, 2), correction=0, keepdim=True)
    gain = ((std + 0.01) / (decoded_std + 0.01)).clamp(0.8, 1.25)
    return torch.stack([gain, mean - gain * decoded_mean])


def check_finite(image: Tensor) -> Tensor:
    """Return a generated image unchanged, or raise ModelError if it holds NaN or infinity."""
    if not image.isfinite().all():
        seed = format_option("seed")
        raise ModelError(f"the model made values that are not finite; try another {seed}")
    return image
