"""Following a plan: moving and mixing the anchors' own pixels, at whatever size they have."""

import torch
from torch import Tensor

from anytween.engines.motion.fields import in_pixels, pull, resize, soften
from anytween.engines.motion.gap import flows
from anytween.engines.motion.network import Plan

AGREEMENT = 0.04  # anchors that differ by more than this, of the range, are not a still overlay
BAND = 1280 * 720  # a CPU renders this many values at a time, so that they stay in its cache


def share(plan: Plan, t: Tensor) -> Tensor:
    """The second anchor's part in each pixel."""
    return torch.sigmoid(2 * plan.finish[:, :1] + torch.logit(t))


def softening(plan: Plan, t: Tensor) -> Tensor:
    """From -1, which sharpens, to 1, which blurs. It fades away towards the anchors."""
    return plan.finish[:, 1:2].tanh() * -2 * (t * (1 - t)).sqrt()


def render(
    first: Tensor, second: Tensor, plan: Plan, t: Tensor, span: float = 1, cubic: bool = True
) -> Tensor:
    """The target, from the anchors' planes (B, C, H, W), whose values range over about `span`."""
    height, width = first.shape[-2:]
    back, ahead = (in_pixels(flow, 2, (height, width)) for flow in flows(plan.path, t))
    mix, blur = share(plan, t), softening(plan, t)
    if not cubic:
        blur = blur - torch.lerp(_bilinear_blur(back), _bilinear_blur(ahead), mix)
    controls = torch.cat([back, ahead, mix, blur, (2 * plan.finish[:, 2:] - 3).sigmoid()], 1)

    def band(controls: Tensor, top: int) -> Tensor:
        rows = controls.shape[2]
        back, ahead, mix, blur, still = controls.split((2, 2, 1, 1, 1), 1)
        moved = pull(first, back, cubic, top).lerp_(pull(second, ahead, cubic, top), mix)
        moved = torch.lerp(moved, soften(moved), blur)
        one, other = first[:, :, top : top + rows], second[:, :, top : top + rows]
        difference = (one - other).abs_()
        if first.shape[1] > 1:
            difference = difference.amax(1, keepdim=True)
        agreement = difference.mul_(-1 / (AGREEMENT * span)).add_(1).relu_()
        return moved.lerp_(torch.lerp(one, other, t), agreement.mul_(still))

    rows = max(16, BAND // (width * first.shape[1]))
    if rows >= height or not first.is_cpu:
        return band(resize(controls, (height, width)), 0)
    controls, made = resize(controls, (height, controls.shape[3])), torch.empty_like(first)
    for start in range(0, height, rows):
        top = max(0, start - 1)  # softening needs one more row on each side
        part = controls[:, :, top : start + rows + 1]
        whole = band(resize(part, (part.shape[2], width)), top)
        made[:, :, start : start + rows] = whole[:, :, start - top :][:, :, :rows]
    return made


def _bilinear_blur(flow: Tensor) -> Tensor:
    """As a softening. Sampling f of the way between pixels has variance f(1 - f); `soften`, 1/2."""
    fraction = flow - flow.floor()
    return (fraction * (1 - fraction)).sum(1, keepdim=True)
