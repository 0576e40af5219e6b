"""The curved motion model between two anchor frames, and the initial flow at a target time.

The gap runs from time 0 to 1. A target's *path* has four channels: the travel V from the first
anchor to the second, and the bend S away from a straight line. Its pixel lies at S - tV in the
first anchor and at S + (1 - t)V in the second.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from anytween.engines.motion.flow import CELL
from anytween.engines.motion.warping import halve, length, splat, spread

BEND = 0.55  # share of each anchor's acceleration in the first guess; a cubic spline has 0.6


@dataclass(frozen=True)
class Anchor:
    """One end of a gap. Motion is forwards in time, in pixels for the whole gap."""

    images: dict[int, Tensor]  # by pixel size, 1 and 2
    travel: Tensor  # across the gap
    mismatch: Tensor
    found: Tensor  # travel by search, and how much better it matches
    gain: Tensor
    outer: Tensor  # travel as the frame beyond this anchor foretells it
    outer_mismatch: Tensor
    acceleration: Tensor  # broad: that of the camera and of large things
    leverage: Tensor  # acceleration for each pixel of travel - outer; 0 with no frame beyond

    @classmethod
    def of(cls, image: Tensor, matches: Tensor, step: Tensor, sign: int) -> Self:
        """From the matches to the other anchor and to the frame `step` gaps beyond (0: none).

        `sign` is 1 for the first anchor and -1 for the second.
        """
        across, beyond = matches.unbind(1)
        travel, mismatch = sign * across[:, :2], across[:, 2:3]
        known = step > 0
        outer = torch.where(known, -sign * beyond[:, :2] / step.clamp(min=1e-6), travel)
        outer_mismatch = beyond[:, 2:3] * known
        change = travel - outer
        trust = 1 / (1 + ((mismatch + outer_mismatch) * 25) ** 2)
        broad = _weighted_spread(change, trust)
        broad = _weighted_spread(change, trust / (1 + (length(change - broad) / 2) ** 2))
        leverage = known * sign * 2 / (1 + step)
        return cls(
            {1: image, 2: halve(image)},
            travel,
            mismatch,
            sign * across[:, 3:5],
            across[:, 5:],
            outer + broad,
            outer_mismatch,
            broad * leverage,
            leverage,
        )


Gap = tuple[Anchor, Anchor]


def gap_of(images: Tensor, matches: Tensor, steps: Tensor) -> Gap:
    """From two images (B, 2, H, W), matches (B, 2, 2, 6, h, w) and steps (B, 2).

    The second axis is the anchor. Each has its match across the gap, then the one away from it.
    """
    first, second = (
        Anchor.of(images[:, i, None], matches[:, i], steps[:, i].view(-1, 1, 1, 1), sign)
        for i, sign in enumerate((1, -1))
    )
    return first, second


def flows(path: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """From the target to each anchor, for paths (B, ..., 4, H, W)."""
    travel, bend = path.split(2, -3)
    back = torch.addcmul(bend, travel, t.view(-1, *[1] * (path.dim() - 1)), value=-1)
    return back, back + travel


def guess(gap: Gap, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The likeliest path, six others (B, 6, 4, h, w), and the weight behind each of those."""
    bend = BEND * (gap[0].acceleration + gap[1].acceleration) * t * (1 - t) / 2
    landed = []
    for anchor, elapsed in zip(gap, (t, t - 1), strict=True):
        for travel, weight in (
            (anchor.travel, 1 / (1 + (anchor.mismatch * 40) ** 2)),
            (anchor.outer, 1 / (1 + (anchor.outer_mismatch * 40) ** 2)),
            (anchor.found, 0.002 + anchor.gain.clamp(min=0) ** 2 * 4),
        ):
            landed.append(splat(travel, weight, travel * elapsed - bend, CELL))
    travels, weights = (torch.stack(part, 1) for part in zip(*landed, strict=True))
    first, second = (weights[:, 0] + 1e-4) * (1 - t), (weights[:, 3] + 1e-4) * t
    travel = torch.lerp(travels[:, 0], travels[:, 3], second / (first + second))
    others = torch.cat([travels, bend[:, None].expand_as(travels)], 2)
    return torch.cat([travel, bend], 1), others, weights[:, :, 0]


def _weighted_spread(field: Tensor, weight: Tensor) -> Tensor:
    total = spread(torch.cat([field * weight, weight], 1), 8)
    return total[:, :-1] / (total[:, -1:] + 0.002)
