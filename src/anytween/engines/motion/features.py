"""Input features for the network: a cost volume over candidate flows, and photometric errors."""

import torch
import torch.nn.functional as F
from torch import Tensor

from anytween.engines.motion.flow import CELL
from anytween.engines.motion.trajectory import Gap, flows
from anytween.engines.motion.warping import gradient, halve, length, outside, resize, soften, warp

PICTURE_CLUES = 15
MOTION_CLUES = 21


def rivals(path: Tensor, offsets: tuple[tuple[int, int], ...]) -> Tensor:
    """Standing still, and the paths of the cells at each offset: (B, K, 4, H, W)."""
    height, width = path.shape[-2:]
    margin = max(max(map(abs, offset)) for offset in offsets)
    padded = F.pad(path, (margin,) * 4, mode="replicate")
    shifted = [padded[..., margin + y :, margin + x :][..., :height, :width] for x, y in offsets]
    return torch.stack([torch.zeros_like(path), *shifted], 1)


def mismatches(gap: Gap, paths: Tensor, t: Tensor, cell: int) -> Tensor:
    """The logarithm of the anchors' disagreement along each of K paths: (B, K, H, W)."""
    first, second = (
        warp(anchor.images[cell // 2], flow, cell)[:, 0]
        for anchor, flow in zip(gap, flows(paths, t), strict=True)
    )
    return soften(first.sub_(second).abs_()).add_(0.004).log_()


def picture_clues(gap: Gap, path: Tensor, t: Tensor, cell: int) -> tuple[Tensor, Tensor]:
    """The anchors as `path` moves them, and the Lucas-Kanade step that would align them better."""
    pixel = cell // 2
    images = [anchor.images[pixel] for anchor in gap]
    fine = flows(resize(path, images[0].shape[-2:]), t)
    first, second = (warp(image, flow, pixel) for image, flow in zip(images, fine, strict=True))
    mean, difference = (first + second) * 0.5, second - first
    x, y = gradient(mean)
    products = halve(torch.cat([x * x, y * y, x * y, x * difference, y * difference], 1))
    xx, yy, xy, xd, yd = soften(products).split(1, 1)
    xx, yy = xx + 5e-5, yy + 5e-5
    step = _squash(torch.cat([xy * yd - yy * xd, xy * xd - xx * yd], 1) / (xx * yy - xy * xy), 2)
    clues = [
        _squash(F.pixel_unshuffle(mean, 2) - soften(halve(mean)), 0.08) * 2,
        _squash(F.pixel_unshuffle(difference, 2), 0.04) * 2,
        step * 3,
        ((xx + yy).log() + 7) * 0.5,
        _squash(halve((images[0] - images[1]).abs()), 0.02) * 2 - 1,
        *(outside(flow, cell) * 2 for flow in flows(path, t)),
        (2 * t - 1).expand_as(xx) * 2,
    ]
    return torch.cat(clues, 1), step * (2 * pixel)


def motion_clues(gap: Gap, path: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """Whether each anchor's own motion agrees with `path`, and four bends (B, 4, 2, h, w).

    Where an anchor moves otherwise, something else covers the target's pixel there. The bends
    follow from each anchor's broad acceleration and from its local departure from that.
    """
    travel, sag = path[:, :2], t * (1 - t) / 2
    clues, broad, local = [], [], []
    for anchor, flow in zip(gap, flows(path, t), strict=True):
        known = [anchor.travel, anchor.outer, anchor.acceleration]
        known += [anchor.mismatch, anchor.outer_mismatch]
        own, outer, acceleration, errors = warp(torch.cat(known, 1), flow, CELL).split(2, 1)
        broad.append(acceleration * sag)
        change = (travel - outer) * anchor.leverage * sag
        local.append(change / (1 + length(change) / 6))
        clues += [_size(travel - own), _size(travel - outer), _squash(errors, 0.03) * 2]
        clues.append(anchor.leverage.abs().expand_as(clues[-2]))
    across, down = gradient(travel)
    clues += [_squash(across, 1) * 2, _squash(down, 1) * 2, _size(travel) * 0.5]
    for first, second in (broad, local):
        clues += [_size(4 * (first + second)), _size(4 * (first - second))]
    clues += [_squash(4 * (local[0] + local[1]), 1)]
    return torch.cat(clues, 1), torch.stack(broad + local, 1)


def _squash(values: Tensor, scale: float) -> Tensor:
    return values / (values.abs() + scale)


def _size(vectors: Tensor) -> Tensor:
    return (length(vectors) + 1).log()
