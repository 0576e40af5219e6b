"""Following a plan: moving and mixing the anchors' own pixels, at whatever size they have."""

import torch
from torch import Tensor

from anytween.engines.motion.fields import carry, resize, soften
from anytween.engines.motion.gap import flows
from anytween.engines.motion.network import Plan

AGREEMENT = 0.04  # anchors that differ by more than this, of the range, are not a still overlay


def share(plan: Plan, t: Tensor) -> Tensor:
    """The second anchor's part in each pixel."""
    return torch.sigmoid(2 * plan.finish[:, :1] + torch.logit(t))


def softening(plan: Plan, t: Tensor) -> Tensor:
    """From -1, which sharpens, to 1, which blurs. It fades away towards the anchors."""
    return plan.finish[:, 1:2].tanh() * -2 * (t * (1 - t)).sqrt()


def render(first: Tensor, second: Tensor, plan: Plan, t: Tensor, span: float = 1) -> Tensor:
    """The target, from the anchors' planes (B, C, H, W), whose values range over about `span`."""
    size = first.shape[-2:]
    controls = [share(plan, t), softening(plan, t), (2 * plan.finish[:, 2:] - 3).sigmoid()]
    mix, blur, still = resize(torch.cat(controls, 1), size).split(1, 1)
    back, ahead = flows(plan.path, t)
    moved = torch.lerp(carry(first, back, 2), carry(second, ahead, 2), mix)
    moved = torch.lerp(moved, soften(moved), blur)
    difference = (first - second).abs_()
    if first.shape[1] > 1:
        difference = difference.amax(1, keepdim=True)
    agreement = difference.mul_(-1 / (AGREEMENT * span)).add_(1).relu_()
    return torch.lerp(moved, torch.lerp(first, second, t), still * agreement)
