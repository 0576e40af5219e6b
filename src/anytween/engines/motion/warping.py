"""Operations on images and flows, (B, C, H, W): backward warp, forward splat, resize and blur.

OpenCV does some of this several times as fast as torch, and takes over wherever it can.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor

STRIP = 640 * 480  # a CPU warps this many values at a time, so that they stay in its cache
_EDGE = cv2.BORDER_REPLICATE


@lru_cache(maxsize=16)
def positions(height: int, width: int, device: torch.device) -> Tensor:
    """The x and y of each cell, (2, H, W)."""
    with torch.inference_mode(False):  # the cache serves training too
        rows, columns = torch.arange(height, device=device), torch.arange(width, device=device)
        return torch.stack(torch.meshgrid(columns, rows, indexing="xy")).float()


@lru_cache(maxsize=32)
def _centres(
    height: int, width: int, zoom: tuple[float, float], cell: float, device: torch.device
) -> tuple[Tensor, Tensor]:
    """In a picture `zoom` times as large: the cells' centres (2, 1, H, W), and a pixel's size."""
    with torch.inference_mode(False):
        size = torch.tensor(zoom, device=device).view(2, 1, 1, 1)
        return (positions(height, width, device)[:, None] + 0.5) * size - 0.5, size / cell


def warp(source: Tensor, flow: Tensor, cell: float) -> Tensor:
    """Sample `source` (B, C, h, w), which may be of any resolution, where `flow` points.

    `flow` is (B, ..., 2, H, W), in pixels, on cells `cell` pixels wide. The result is
    (B, C, ..., H, W).
    """
    batch, *_, height, width = flow.shape
    flows = flow.reshape(batch, -1, 2, height, width).transpose(1, 2)  # (B, 2, K, H, W)
    zoom = source.shape[3] / width, source.shape[2] / height
    centres, scale = _centres(height, width, zoom, cell, flow.device)
    x, y = torch.addcmul(centres, flows, scale).flatten(2, 3).unbind(1)
    return _sample(source, x, y).view(*source.shape[:2], *flow.shape[1:-3], height, width)


def in_pixels(flow: Tensor, cell: float, size: tuple[int, ...]) -> Tensor:
    """A flow on cells `cell` pixels wide, in the pixels of a picture of (height, width)."""
    zoom = size[1] / flow.shape[3], size[0] / flow.shape[2]
    return flow * _centres(*flow.shape[2:], zoom, cell, flow.device)[1][:, 0]


def pull(
    picture: Tensor, flow: Tensor, cubic: bool = True, corner: tuple[int, int] = (0, 0)
) -> Tensor:
    """The part of a picture from `corner` on, as floats, warped along a flow in its own pixels."""
    maps = []
    for axis, start, steps in zip((3, 2), corner, flow.unbind(1), strict=True):
        count, side = flow.shape[axis], picture.shape[axis]
        if picture.is_cpu and count < side:  # only what the flow reaches need become floats
            least, most = (math.floor(end) for end in torch.aminmax(steps.detach()))
            first = min(max(0, start + least - 1), side - 1)
            stop = max(min(side, start + count + most + 2), first + 1)
            picture, start = picture.narrow(axis, first, stop - first), start - first
        places = torch.arange(start, start + count, dtype=flow.dtype, device=flow.device)
        maps.append(steps + (places if axis == 3 else places[:, None]))
    return _sample(picture.float(), maps[0], maps[1], cubic)


def blend(first: Tensor, second: Tensor, t: Tensor) -> Tensor:
    """Two pictures on the CPU, mixed in their own type."""
    made, part = torch.empty_like(first), float(t)
    for one, other, out in zip(*(p[0].numpy() for p in (first, second, made)), strict=True):
        cv2.addWeighted(one, 1 - part, other, part, 0, out)
    return made


def carry(picture: Tensor, flow: Tensor, cell: float) -> Tensor:
    """Warp a picture without blurring or resizing it, along a flow of any resolution."""
    height, width = picture.shape[-2:]
    flow = resize(in_pixels(flow, cell, (height, width)), (flow.shape[2], width))
    carried = torch.empty_like(picture, dtype=torch.float32)
    for start, stop in strips(picture, 0, width):
        strip = resize(flow[..., start:stop], (height, stop - start))
        carried[..., start:stop] = pull(picture, strip, corner=(start, 0))
    return carried


def strips(picture: Tensor, left: int, right: int) -> Iterator[tuple[int, int]]:
    """The ranges of columns to work on in turn. A GPU takes all at once."""
    step = max(16, STRIP // picture[0, ..., 0].numel()) if picture.is_cpu else right - left
    return ((start, min(start + step, right)) for start in range(left, right, step))


def interleaved(field: Tensor) -> Tensor:
    """The same field, in channels-last memory."""
    cells = _transposed(field.flatten(2)).view(len(field), *field.shape[2:], -1)
    return cells.permute(0, 3, 1, 2)


def planar(field: Tensor) -> Tensor:
    """The same field, from channels-last memory."""
    return _transposed(field.flatten(2).mT).view(field.shape)


def outside(flow: Tensor, cell: float) -> Tensor:
    """From 0 to 1 as `flow` (B, 2, H, W) points beyond the frame."""
    height, width = flow.shape[-2:]
    centre = flow.new_tensor([(width - 1) / 2, (height - 1) / 2])[:, None, None]
    beyond = (positions(height, width, flow.device) - centre + flow / cell).abs() - centre
    return beyond.amax(1, keepdim=True).clamp(0, 1)


def splat(values: Tensor, weight: Tensor, flow: Tensor, cell: float) -> tuple[Tensor, Tensor]:
    """Carry `values` along `flow`: their weighted mean where they land, and the weight there."""
    batch, channels, height, width = values.shape
    landing = positions(height, width, flow.device) + flow / cell
    corner = landing.floor()
    right, down = (landing - corner).split(1, 1)
    # A margin of two cells takes whatever leaves the frame.
    x, y = corner[:, :1].clamp(-2, width) + 2, corner[:, 1:].clamp(-2, height) + 2
    index = (y.long() * (width + 4) + x.long()).flatten(2).expand(-1, channels + 1, -1)
    load = torch.cat([values * weight, weight], 1)
    total = values.new_zeros(batch, channels + 1, (height + 4) * (width + 4))
    for row, row_load in ((0, load * (1 - down)), (width + 4, load * down)):
        for column, share in ((0, 1 - right), (1, right)):
            total[..., row + column :].scatter_add_(2, index, (row_load * share).flatten(2))
    total = total.view(batch, -1, height + 4, width + 4)[..., 2:-2, 2:-2]
    landed, trace = total[:, -1:], 1e-5  # where nothing lands, the values stay as they were
    return (total[:, :-1] + trace * values) / (landed + trace), landed


def resize(field: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bilinear resampling to (height, width)."""
    if field.shape[-2:] == size:
        return field
    if _plain(field):
        return _each_plane(field, size, lambda plane, out: cv2.resize(plane, size[::-1], out))
    return F.interpolate(field, size, mode="bilinear", align_corners=False)


def halve(field: Tensor) -> Tensor:
    if _plain(field):  # bilinear resampling to half the size takes the same means
        return resize(field, (field.shape[2] // 2, field.shape[3] // 2))
    rows = field[..., ::2, :] + field[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) * 0.25


def soften(field: Tensor) -> Tensor:
    """The 3x3 binomial blur."""
    if _plain(field):
        size = field.shape[-2:]
        return _each_plane(
            field, size, lambda p, out: cv2.GaussianBlur(p, (3, 3), 0, out, 0, _EDGE)
        )
    field = F.pad(field, (1, 1, 1, 1), mode="replicate")
    rows = torch.add(field[..., 2:, :] + field[..., :-2, :], field[..., 1:-1, :], alpha=2)
    return torch.add(rows[..., 2:] + rows[..., :-2], rows[..., 1:-1], alpha=2) * (1 / 16)


def spread(field: Tensor, cells: int) -> Tensor:
    """A wide blur, with a standard deviation of about `cells`."""
    height, width = field.shape[-2:]
    coarse = F.avg_pool2d(field, cells, ceil_mode=True)
    return resize(soften(coarse), (height, width))


def gaussian(field: Tensor, sigma: float) -> Tensor:
    """On the CPU."""
    size = field.shape[-2:]
    return _each_plane(
        field, size, lambda p, out: cv2.GaussianBlur(p, (0, 0), sigma, out, 0, _EDGE)
    )


def median(field: Tensor) -> Tensor:
    """The 5x5 median, on the CPU."""
    return _each_plane(field, field.shape[-2:], lambda plane, out: cv2.medianBlur(plane, 5, out))


def gradient(field: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences across and down."""
    field = F.pad(field, (1, 1, 1, 1), mode="replicate") * 0.5
    return field[..., 1:-1, 2:] - field[..., 1:-1, :-2], field[..., 2:, 1:-1] - field[
        ..., :-2, 1:-1
    ]


def length(vectors: Tensor) -> Tensor:
    """The lengths of (..., 2, H, W), as (..., 1, H, W)."""
    x, y = vectors.split(1, -3)
    return torch.addcmul(x * x, y, y).sqrt()


def _sample(source: Tensor, x: Tensor, y: Tensor, cubic: bool = False) -> Tensor:
    """`source` at the pixels `x` and `y`, each (B, H, W). Beyond its edge, the edge goes on."""
    if _plain(source):
        result = source.new_empty(*source.shape[:2], *x.shape[1:])
        kernel = cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR
        for planes, outs, *maps in zip(*(v.numpy() for v in (source, result, x, y)), strict=True):
            for plane, out in zip(planes, outs, strict=True):
                cv2.remap(plane, maps[0], maps[1], kernel, out, _EDGE)
        return result
    height, width = source.shape[-2:]
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], 3)
    mode = "bicubic" if cubic else "bilinear"
    if grid.is_mps:  # which has no border padding
        return F.grid_sample(source, grid.clamp(-1, 1), mode, "reflection", align_corners=False)
    return F.grid_sample(source, grid, mode, "border", align_corners=False)


def _transposed(matrices: Tensor) -> Tensor:
    if not _plain(matrices):
        return matrices.mT.contiguous()
    words = matrices.view(torch.int16 if matrices.itemsize == 2 else torch.int32)[:, None]
    moved = _each_plane(words, words.shape[:1:-1], cv2.transpose)
    return moved[:, 0].view(matrices.dtype)


def _plain(field: Tensor) -> bool:
    """Whether OpenCV can take over: on the CPU, when nothing is learning."""
    return torch.is_inference_mode_enabled() and field.is_cpu


def _each_plane(field: Tensor, size: tuple[int, ...], fill: Callable[[Any, Any], object]) -> Tensor:
    result = field.new_empty(*field.shape[:2], *size)
    for planes, outs in zip(field.numpy(), result.numpy(), strict=True):
        for plane, out in zip(planes, outs, strict=True):
            fill(plane, out)
    return result
