"""Forward warping and Gaussian blurs in torch, written so that they export to ONNX at any size.

The warp is softmax splatting (Niklaus and Liu, CVPR 2020): each pixel adds its value to the four
around where it lands, with a weight that decides what is in front. Unlike a backward warp, it lets
the network say where a thing goes from the place where it sees the thing.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

FULL_COVERAGE = 0.25  # the weight of splats from which a pixel no longer counts as a hole
FILL_SIGMAS = 0.6, 2.0, 8.0  # over which holes are filled, in pixels of the pooled grid
FILL_POOLING = 4


def count_along(x: Tensor, axis: int) -> Tensor:
    """Return 0, 1, 2... for each place on an axis of `x`, as float32."""
    return torch.arange(x.shape[axis], dtype=torch.float32, device=x.device)


def blur(x: Tensor, sigma: float, keep_variance: bool = False, stride: int = 1) -> Tensor:
    """Blur the last two axes with a Gaussian, as two matrix products, in float32.

    The kernel is normalised at each place, so the border needs no padding. It keeps the mean or,
    with `keep_variance`, the variance of white noise. Every `stride`th place is returned.
    """
    kernels = []
    for places in count_along(x, -2), count_along(x, -1):
        distances = (places[stride // 2 :: stride, None] - places) / sigma
        kernel = torch.exp(-0.5 * (distances * distances).clamp(max=60))  # no slow denormals
        total = (kernel * kernel).sum(1).sqrt() if keep_variance else kernel.sum(1)
        kernels.append(kernel / total[:, None])
    with torch.autocast(x.device.type, enabled=False):
        return kernels[0] @ (x.float() @ kernels[1].T)


def blur_finely(x: Tensor, sigma: float, keep_variance: bool = False) -> Tensor:
    """Do as `blur` does for a small `sigma`, by convolution, which suits frames at full size."""
    radius = math.ceil(2.5 * sigma)
    taps = [math.exp(-0.5 * (n / sigma) ** 2) for n in range(-radius, radius + 1)]
    kernel = torch.tensor(taps, device=x.device) / (
        math.hypot(*taps) if keep_variance else sum(taps)
    )
    with torch.autocast(x.device.type, enabled=False):
        planes = F.pad(x.float().reshape(-1, 1, *x.shape[-2:]), [radius] * 4, "replicate")
        planes = F.conv2d(F.conv2d(planes, kernel.view(1, 1, 1, -1)), kernel.view(1, 1, -1, 1))
    return planes.reshape(x.shape)


def upsample(x: Tensor, factor: int) -> Tensor:
    """Enlarge (N, C, H, W) bilinearly."""
    return F.interpolate(x, scale_factor=float(factor), mode="bilinear", align_corners=False)


def splat(values: Tensor, weight: Tensor, flow: Tensor) -> Tensor:
    """Move (N, C, H, W) values along a flow in pixels, with their (N, 1, H, W) weights.

    Returns (N, C + 1, H, W): the weighted sum of what lands on each pixel, and its total weight.
    """
    count, _, height, width = values.shape
    corners, fractions = [], []
    for axis, places in enumerate((count_along(flow, -1), count_along(flow, -2)[:, None])):
        # A margin of two pixels takes all that leaves the frame.
        landing = torch.minimum((flow[:, axis] + places + 2).clamp(min=0), places[-1] + 3)
        corners.append(landing.detach().floor())
        fractions.append((landing - corners[-1]).flatten(1)[:, None])
    (x, y), (right, down), row = corners, fractions, width + 4
    load = torch.cat([values * weight, weight], 1).flatten(2)
    index = (y.long() * row + x.long()).flatten(1)[:, None].expand_as(load)
    lower = load * down
    total = load.new_zeros(count, load.shape[1], (height + 4) * row)
    for part, start in (load - lower, index), (lower, index + row):
        further = part * right
        total = total.scatter_add(2, start, part - further).scatter_add(2, start + 1, further)
    return total.view(count, -1, height + 4, row)[:, :, 2:-2, 2:-2]


def fill_holes(splatted: Tensor) -> tuple[Tensor, Tensor]:
    """Turn `splat`'s sums into values. Where little landed, they come from further off.

    Also returns how much of each place's surroundings was covered, on a coarser grid.
    """
    total, weight = splatted[:, :-1], splatted[:, -1:]
    coverage = (weight / FULL_COVERAGE).clamp(max=1)
    covered = total / weight.clamp(min=FULL_COVERAGE)  # the values, times their coverage
    pooled = F.avg_pool2d(torch.cat([covered, coverage], 1), FILL_POOLING)
    whole = pooled.mean((2, 3), keepdim=True)
    filling = whole[:, :-1] / (whole[:, -1:] + 1e-6)
    for sigma in FILL_SIGMAS[::-1]:
        near = blur(pooled, sigma)
        filling = (near[:, :-1] + 0.01 * filling) / (near[:, -1:] + 0.01)
    return covered + (1 - coverage) * upsample(filling, FILL_POOLING), near[:, -1:]
