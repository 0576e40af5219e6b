"""A wipe across a long gap whose two sides optical flow cannot join, as at the seam of a loop.

Interpolating there would run the action backwards, or melt what has no match. Instead each side's
motion runs on into the gap, as in CPAG, and a soft edge sweeps from the one picture to the other,
so that no place shows two things at once for long.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from anytween.engines.motion.flow import CELL, half_size, match
from anytween.engines.motion.forecast import Forecast, Momentum, forecast, render_forecast
from anytween.engines.motion.warping import (
    gaussian,
    gradient,
    halve,
    length,
    positions,
    resize,
    warp,
)

EDGE = 0.14  # width of the sweeping edge, as a share of the picture
NUDGE = 24  # working pixels by which the two sides may be pulled into line
PAN = 2.0  # working pixels a step, from which the camera's motion decides the edge's direction
BLACK = 0.02  # of the range of brightness
BODY_LIFE = 4.0  # steps for which things keep moving against the camera; they must stay whole
# The flow across a gap is some multiple of where the sides' own motion leads. The sides join up if
# under UNMATCHED of what differs lacks a match, and that multiple is over BACKWARD. They also do if
# it is over ONWARD, and running on leaves under CLOSER of their difference.
UNMATCHED, BACKWARD = 0.45, -0.2
ONWARD, CLOSER = 0.1, 0.97


@dataclass(frozen=True)
class CrossingSide:
    image: Tensor  # (1, 1, H, W), at the working size
    momentum: Momentum  # into the gap
    steps: float  # the gap's length, in this side's steps


@dataclass(frozen=True)
class Sweep:
    """How to make one frame of a crossing."""

    before: Forecast
    after: Forecast
    share: Tensor  # the second side's, of each cell
    ramp: Tensor  # the part of the change in exposure to add to each cell


@dataclass(frozen=True)
class Crossing:
    sides: Sequence[CrossingSide]
    nudge: Tensor  # from the first side to the second, where they meet
    order: Tensor  # from 0 to 1, as the edge reaches each cell

    @classmethod
    def needed(cls, sides: Sequence[CrossingSide], ahead: Tensor, back: Tensor) -> Self | None:
        """None if the gap can be interpolated along the flows `ahead` and `back` across it."""
        first, second = (side.image for side in sides)
        apart = _difference(first, second)
        leaving, arriving = (side.momentum.velocity * side.steps for side in sides)
        drift = (leaving - arriving) / 2
        along = (apart * drift * ahead).sum() / ((apart * drift * drift).sum() + apart.sum())
        unmatched = (apart * (1 - _consistency(ahead, back))).sum() / apart.sum()
        if unmatched < UNMATCHED and along > BACKWARD:
            return None
        if along > ONWARD and _difference(*_halfway(sides)).sum() < CLOSER * apart.sum():
            return None
        calm = [replace(s, momentum=replace(s.momentum, body_life=BODY_LIFE)) for s in sides]
        met = _halfway(calm)
        return cls(calm, _nudge(*met), _order(sides[0].momentum, sides[1].momentum, *met))

    def sweep(self, t: float) -> Sweep:
        plans, ease = [], t * t * (3 - 2 * t)
        for side, part, pull in zip(self.sides, (t, 1 - t), (-ease, 1 - ease), strict=True):
            plans.append(forecast(side.momentum, part * side.steps, pull * self.nudge))
        share = ((t * (1 + EDGE) - self.order) / EDGE).clamp(0, 1)
        share = share * share * (3 - 2 * share)
        first, second = (_inside_bars(side.image) for side in self.sides)
        return Sweep(plans[0], plans[1], share, t * (1 - share) * first - (1 - t) * share * second)


def render_crossing(first: Tensor, second: Tensor, sweep: Sweep, lights: int | None) -> Tensor:
    """The target, from the anchors' planes (1, C, H, W).

    Exposure changes evenly over the whole picture, not at the edge. So as to tint nothing, it does
    so alike in the first `lights` planes and in no others; with None, each has its own.
    """
    size, device = first.shape[-2:], first.device
    made = render_forecast(first, sweep.before)
    made.lerp_(render_forecast(second, sweep.after), resize(sweep.share.to(device), size))
    if lights != 0:
        change = second[:, :lights, ::2, ::2].float() - first[:, :lights, ::2, ::2].float()
        exposure = change.flatten(2).median(2).values[..., None, None]
        ramp = resize(sweep.ramp.to(device), size)
        made[:, :lights].addcmul_(exposure.mean() if lights else exposure, ramp)
    return made


def _inside_bars(image: Tensor) -> Tensor:
    """On cells: 0 in rows and columns that are all black, unless the whole picture is."""
    lit = image > BLACK
    inside = lit.any(2, keepdim=True) & lit.any(3, keepdim=True) | ~lit.any()
    return halve(halve(inside.float())).floor()


def _halfway(sides: Sequence[CrossingSide]) -> tuple[Tensor, Tensor]:
    first, second = (render_forecast(s.image, forecast(s.momentum, s.steps / 2)) for s in sides)
    return first, second


def _difference(first: Tensor, second: Tensor) -> Tensor:
    """On cells, apart from exposure."""
    change = halve(second - first)
    return halve((change - change.median()).abs()) + 1e-6


def _consistency(ahead: Tensor, back: Tensor) -> Tensor:
    """From 0 to 1, as following one flow and then the other leads home."""
    miss = length(ahead + warp(back, ahead, CELL))
    return 1 / (1 + (miss / (3 + 0.05 * length(ahead))) ** 4)


def _nudge(first: Tensor, second: Tensor) -> Tensor:
    a, b = (half_size(image[0, 0].numpy()) for image in (first, second))
    ahead, back = (torch.from_numpy(found[None, :2]) for found in (match(a, b), match(b, a)))
    trust = _consistency(ahead, back) / (1 + (length(ahead) / NUDGE) ** 6)
    total = gaussian(torch.cat([ahead * trust, trust], 1), 10)
    return total[:, :2] / (total[:, 2:] + 0.03)


def _order(leaving: Momentum, arriving: Momentum, first: Tensor, second: Tensor) -> Tensor:
    """In a pan the edge travels with the picture, to hide the borders that are uncovered.

    Otherwise it uncovers the second side's subject before it covers the first's, or for a moment
    there would be none.
    """
    drift = (leaving.camera - arriving.camera).flatten(2).mean(2)[0]
    heading = drift + drift.new_tensor([0.5, 0])
    place = positions(*leaving.camera.shape[-2:], drift.device) * heading[:, None, None]
    order = place.sum(0)[None, None]
    order = (order - order.min()) / (order.max() - order.min() + 1e-6)
    gained = halve(
        halve(length(torch.cat(gradient(second), 1)) - length(torch.cat(gradient(first), 1)))
    )
    late = ((gained - gained.mean()) * order).sum() > 0
    return 1 - order if late and drift.norm() < PAN else order
