"""Extrapolation: warps the last known frame along its own optical flow, which decays with time.

One flow through a tear in the motion would marble the picture. So the frame moves twice, along a
smooth flow that suits what is in front and one that suits what is behind, and the two are layered.
Time counts in steps of the last two frames. The fields are small, and stay on the CPU.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from anytween.engines.motion.flow import CELL
from anytween.engines.motion.warping import (
    carry,
    gaussian,
    gradient,
    length,
    median,
    positions,
    resize,
    splat,
    warp,
)

# Steps over which each kind of motion dies away.
CAMERA_LIFE, BODY_LIFE, LIMB_LIFE, ACCELERATION_LIFE = 30.0, 20.0, 3.0, 2.0
ACCELERATION = 0.3  # the share of the measured change in speed that is believed
FRONT_STRAIN, BACK_STRAIN = 0.9, 0.8  # pixels of stretch or shear for each pixel, at most
MIRROR = 0.5  # beyond its edge the picture is reflected, and stretched by the inverse of this
HAZE = 1.3  # softening for each unit of strain that could not be smoothed away


@dataclass(frozen=True)
class Momentum:
    """The motion of the last frame's cells, in working pixels a step."""

    camera: Tensor
    body: Tensor  # large things, against the camera's motion
    limb: Tensor  # small things, against those
    camera_change: Tensor  # in each step
    body_change: Tensor
    body_life: float = BODY_LIFE

    @classmethod
    def of(cls, velocity: Tensor, change: Tensor) -> Self:
        camera, camera_change = _affine(velocity), _affine(change)
        body = median(median(velocity - camera))
        body_change = gaussian(median(change - camera_change), 1.5)
        return cls(camera, body, velocity - camera - body, camera_change, body_change)

    @property
    def velocity(self) -> Tensor:
        return self.camera + self.body


@dataclass(frozen=True)
class Forecast:
    """On the target's cells: flows to the last frame, the front layer's share, and softening."""

    front: Tensor
    back: Tensor
    cover: Tensor
    haze: Tensor


def forecast(momentum: Momentum, steps: float, shift: Tensor | float = 0) -> Forecast:
    """`shift` is added to the flows from the target."""
    push = ACCELERATION * _run(steps, ACCELERATION_LIFE) * min(1, steps)
    camera = momentum.camera * _run(steps, CAMERA_LIFE) + momentum.camera_change * push
    move = momentum.body * _run(steps, momentum.body_life) + momentum.limb * _run(steps, LIMB_LIFE)
    move = move + momentum.body_change * push

    nearness = 0.3 + length(momentum.body)  # what moves against the camera is usually in front
    front = _untorn(move, nearness**2, FRONT_STRAIN)
    back = _untorn(move, nearness**-3, BACK_STRAIN)
    leaning = (length(move - back) - length(move - front)) / (length(front - back) + 0.5)
    in_front = (2 * leaning + 0.5).clamp(0, 1)
    flows = [_inverse(front, camera, nearness**2), _inverse(back, camera, nearness**-1)]
    flows = [flow + shift for flow in flows]
    # The front layer also fills the hole that it leaves, with what was trailing it.
    cover = torch.maximum(*(warp(in_front, flow, CELL) for flow in flows))

    haze = HAZE * cover * (_strain(flows[0]) - 0.3).clamp(min=0)
    beyond = [_beyond(flow) for flow in flows]
    haze = haze + length(torch.lerp(beyond[1], beyond[0], cover)) / 12
    front, back = (flow - (1 + MIRROR) * out for flow, out in zip(flows, beyond, strict=True))
    return Forecast(front, back, cover, haze.clamp(max=1))


def render_forecast(last: Tensor, plan: Forecast) -> Tensor:
    """The target, from the last frame's planes (1, C, H, W)."""
    size = last.shape[-2:]
    device = last.device
    moved = carry(last, plan.back.to(device), CELL)
    moved.lerp_(carry(last, plan.front.to(device), CELL), resize(plan.cover.to(device), size))
    soft = F.interpolate(moved, plan.haze.shape[-2:], mode="bilinear", antialias=True)
    return moved.lerp_(resize(soft, size), resize(plan.haze.to(device), size))


def _run(steps: float, life: float) -> float:
    """The distance gone at a dying speed that was 1 half a step before the last frame."""
    return life * -math.expm1(-steps / life) * math.exp(0.5 / life)


def _affine(flow: Tensor) -> Tensor:
    """The affine motion that most of the picture follows, by reweighted least squares."""
    height, width = flow.shape[-2:]
    place = positions(height, width, flow.device).flatten(1).T / max(height, width) - 0.4
    basis = F.pad(place, (0, 1), value=1)
    inputs, outputs = basis[::3], flow[0].flatten(1).T[::3]
    miss = (outputs - outputs.median(0).values).norm(dim=1, keepdim=True)
    for _ in range(6):
        weighted = (inputs / (1 + (miss / (miss.median() + 0.05)) ** 2) ** 2).T
        fit = torch.linalg.solve(weighted @ inputs + 1e-3 * torch.eye(3), weighted @ outputs)
        miss = (inputs @ fit - outputs).norm(dim=1, keepdim=True)
    return (basis @ fit).T.reshape(flow.shape)  # type: ignore[no-any-return]


def _strain(move: Tensor) -> Tensor:
    across, down = gradient(move)
    return (length(across) + length(down)) / CELL


def _untorn(move: Tensor, weight: Tensor, limit: float) -> Tensor:
    """Wider and wider weighted means, wherever the strain is over `limit`."""
    for width in (1.5, 3, 6, 12):
        torn = gaussian((_strain(move) / limit - 1).clamp(0, 4), 0.7 * width).clamp(max=1)
        total = gaussian(torch.cat([move * weight, weight], 1), width)
        move = torch.lerp(move, total[:, :2] / total[:, 2:], torn)
    return move


def _inverse(move: Tensor, camera: Tensor, weight: Tensor) -> Tensor:
    """The flow back from where each cell lands. Holes take the flow around them."""
    landed, total = splat(torch.cat([move, 1 / weight], 1), weight, move + camera, CELL)
    filled = (total * landed[:, 2:]).clamp(0, 1)
    known = torch.cat([landed[:, :2] * filled, filled], 1)
    own = known[:, :2]
    for width in (2, 8):
        near = gaussian(known, width)
        share = (1 - filled) * (8 * near[:, 2:]).clamp(max=1)
        own, filled = own + share * near[:, :2] / (near[:, 2:] + 1e-6), filled + share
    flow = -own - camera
    for _ in range(2):  # the camera's motion is that of where a cell came from
        flow = -own - warp(camera, flow, CELL)
    return flow


def _beyond(flow: Tensor) -> Tensor:
    """The part of `flow` that lies outside the frame."""
    height, width = flow.shape[-2:]
    place = (positions(height, width, flow.device) + 0.5) * CELL + flow
    corner = flow.new_tensor([width, height])[:, None, None] * CELL
    return place - torch.minimum(place.clamp(min=0), corner)
