"""Metrics that need no network.

Each takes made frames (N, C, H, W), the true one (1, C, H, W), both in units of the data range,
and a mask of the true values that are known. It gives a figure for each made frame.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from anytween.frame import RGB_TO_LUMA

Measure = Callable[[Tensor, Tensor, Tensor], Tensor]
SSIM_WINDOW = 11


def psnr(made: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    return -10 * (_mean((made - truth).square(), known) + 1e-8).log10()


def ssim(made: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    from torchmetrics.functional.image import structural_similarity_index_measure as measure

    if min(truth.shape[2:]) < SSIM_WINDOW:
        return undefined(made)
    both = measure(made, truth.expand_as(made), data_range=1.0, return_full_image=True)
    return _mean(both[1], known)


def detail(made: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    def edges(frames: Tensor) -> Tensor:
        if frames.shape[1] == len(RGB_TO_LUMA):
            frames = torch.einsum("nchw,c->nhw", frames, frames.new_tensor(RGB_TO_LUMA))[:, None]
        whole = known.all(1, keepdim=True)
        down = _mean(frames.diff(dim=2).abs(), whole[:, :, 1:] & whole[:, :, :-1])
        return down + _mean(frames.diff(dim=3).abs(), whole[..., 1:] & whole[..., :-1])

    return edges(made) / edges(truth)


def brightness(made: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    return _mean(made, known) / _mean(truth, known)


def ie(made: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    return 255 * (made.shape[1] * _mean((made - truth).square(), known)).sqrt()


def mae(made: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    return 255 * _mean((made - truth).abs(), known)


MEASURES: dict[str, Measure] = {m.__name__: m for m in (psnr, ssim, detail, brightness, ie, mae)}


def undefined(made: Tensor, *_: Tensor) -> Tensor:
    return made.new_full((len(made),), torch.nan)


def _mean(values: Tensor, known: Tensor) -> Tensor:
    return (values * known).mean((1, 2, 3)) / known.float().mean()
