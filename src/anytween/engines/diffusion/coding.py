"""Pictures to latents and back, across a causal VAE's blocks and without its cast of colour."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import torch
from torch import Tensor

from anytween.engines.diffusion.backbone import Backbone
from anytween.errors import ModelError


def encode_before(backbone: Backbone, pictures: Tensor) -> Tensor:
    """As many of the latest pictures as make whole latents."""
    return backbone.encode(pictures[(len(pictures) - 1) % backbone.traits.stride :])


def encode_after(backbone: Backbone, pictures: Tensor) -> Tensor:
    """A clip's first latent is unlike the rest, so a lead-in takes that place and is dropped.

    Too few pictures for one latent are held at the last.
    """
    stride, last = backbone.traits.stride, len(pictures) - 1
    if stride == 1:
        return backbone.encode(pictures)
    count = max(1, len(pictures) // stride) * stride
    return backbone.encode(pictures[[0, *(min(i, last) for i in range(count))]])[1:]


def latents_for(backbone: Backbone, length: int, before: Tensor) -> int:
    """That hold `length` pictures. With none before, a causal VAE's first is one more."""
    stride = backbone.traits.stride
    return length // stride + (stride > 1 and not len(before))


def decode(backbone: Backbone, before: Tensor, latents: Iterable[Tensor]) -> Iterator[Tensor]:
    """The gap's pictures. A causal VAE runs through the context first."""
    stride = backbone.traits.stride
    if stride == 1:
        return backbone.decode(latents)
    known = 1 + max(0, len(before) - 1) * stride
    return islice(backbone.decode(chain(before, latents)), known, None)


def correction(backbone: Backbone, picture: Tensor) -> Tensor:
    """The gain and offset, (2, C, 1, 1), that undo what the VAE does to this picture's colours."""
    still = picture.expand(1 + backbone.traits.stride, *picture.shape)
    *_, echo = backbone.decode(backbone.encode(still))
    (spread, mean), (own_spread, own_mean) = (
        torch.std_mean(x, (1, 2), correction=0, keepdim=True) for x in (picture, echo)
    )
    gain = ((spread + 0.01) / (own_spread + 0.01)).clamp(0.8, 1.25)
    return torch.stack([gain, mean - gain * own_mean])


def finite(picture: Tensor) -> Tensor:
    if not picture.isfinite().all():
        raise ModelError("the model made values that are not finite; try another --seed")
    return picture
