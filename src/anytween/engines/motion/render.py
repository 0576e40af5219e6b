"""Rendering: warps both anchor frames at full resolution, and blends them by the occlusion mask."""

import math

import torch
from torch import Tensor

from anytween.engines.motion.network import FINE, Plan
from anytween.engines.motion.trajectory import flows
from anytween.engines.motion.warping import blend, in_pixels, pull, resize, soften, strips

AGREEMENT = 0.04  # anchors that differ by more than this, of the range, are not a still overlay
CRISPNESS = 1.4  # times bilinear sampling's blur to undo, to keep as much detail as bicubic does
HIDDEN = 0.3  # a share this far from a blend's means that one anchor does not show the place
Region = tuple[float, float, float, float]  # top, bottom, left and right, from 0 to 1
WHOLE = 0.0, 1.0, 0.0, 1.0


def share(plan: Plan, t: Tensor) -> Tensor:
    """The second anchor's part in each pixel."""
    return torch.sigmoid(2 * plan.finish[:, :1] + torch.logit(t))


def softening(plan: Plan, t: Tensor) -> Tensor:
    """From -1, which sharpens, to 1, which blurs. It fades away towards the anchors."""
    return plan.finish[:, 1:2].tanh() * -2 * (t * (1 - t)).sqrt()


def moving_region(plan: Plan, t: Tensor, size: tuple[int, int], slack: float) -> Region:
    """Outside it, nothing moves over `slack` pixels in a frame of `size`, so a blend is as good."""
    moves = in_pixels(plan.path[:, :2], FINE, size[::-1]).abs().amax(1) > slack
    bends = in_pixels(plan.path[:, 2:], FINE, size[::-1]).abs().amax(1) > slack / 3
    active = (moves | bends | ((share(plan, t) - t).abs()[:, 0] > HIDDEN))[0]
    (top, bottom), (left, right) = (_extent(active.any(axis).tolist()) for axis in (1, 0))
    return top, bottom, left, right


def render(
    first: Tensor,
    second: Tensor,
    plan: Plan,
    t: Tensor,
    span: float = 1,
    cubic: bool = True,
    region: Region = WHOLE,
) -> Tensor:
    """The target, from the anchors' planes (B, C, H, W), whose values range over about `span`.

    It has their type. Only one example on the CPU may have a `region`.
    """
    height, width = first.shape[-2:]
    made = torch.empty_like(first) if region == WHOLE else blend(first, second, t)
    top, bottom = int(region[0] * height), math.ceil(region[1] * height)
    left, right = int(region[2] * width), math.ceil(region[3] * width)
    if top == bottom:
        return made
    controls = _controls(plan, t, (height, width), cubic)
    controls = resize(controls, (controls.shape[2], width))
    for start, stop in strips(first, left, right):
        edge = max(0, start - 1)  # softening needs one more column on each side
        strip = controls[..., edge : stop + 1]
        strip = resize(strip, (height, strip.shape[3]))[:, :, top:bottom]
        back, ahead, mix, blur, still = strip.split((2, 2, 1, 1, 1), 1)
        moved = pull(first, back, cubic, (edge, top))
        moved.lerp_(pull(second, ahead, cubic, (edge, top)), mix)
        inner = ..., slice(start - edge, stop - edge)
        moved = torch.lerp(moved, soften(moved), blur)[inner]
        place = ..., slice(top, bottom), slice(start, stop)
        one, other = first[place].float(), second[place].float()
        moved.lerp_(torch.lerp(one, other, t), _agreement(one, other, span).mul_(still[inner]))
        if not made.is_floating_point():
            moved.round_().clamp_(0, torch.iinfo(made.dtype).max)
        made[place] = moved
    return made


def _controls(plan: Plan, t: Tensor, size: tuple[int, int], cubic: bool) -> Tensor:
    """On the plan's cells: the flows to each anchor, their mix, the softening and the stillness."""
    back, ahead = (in_pixels(flow, FINE, size) for flow in flows(plan.path, t))
    mix, blur = share(plan, t), softening(plan, t)
    if not cubic:
        blur = blur - torch.lerp(_bilinear_blur(back), _bilinear_blur(ahead), mix)
    return torch.cat([back, ahead, mix, blur, (2 * plan.finish[:, 2:] - 3).sigmoid()], 1)


def _extent(active: list[bool]) -> tuple[float, float]:
    """From a cell before the first that is active to one after the last, as shares of them all."""
    if not any(active):
        return 0, 0
    before, after = (max(0, side.index(True) - 1) / len(active) for side in (active, active[::-1]))
    return before, 1 - after


def _agreement(first: Tensor, second: Tensor, span: float) -> Tensor:
    difference = (first - second).abs_()
    if first.shape[1] > 1:
        difference = difference.amax(1, keepdim=True)
    return difference.mul_(-1 / (AGREEMENT * span)).add_(1).relu_()


def _bilinear_blur(flow: Tensor) -> Tensor:
    """As a softening. Sampling f of the way between pixels has variance f(1 - f); `soften`, 1/2."""
    fraction = flow - flow.floor()
    return CRISPNESS * (fraction * (1 - fraction)).sum(1, keepdim=True)
