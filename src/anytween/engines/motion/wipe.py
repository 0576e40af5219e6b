"""A wipe across a long gap whose two sides optical flow cannot join, as at the seam of a loop.

Interpolating there would run the action backwards, or melt what has no match. Instead each side's
motion is extrapolated into the gap, as in CPAG, and a soft edge sweeps from the one picture to the
other, so that no place shows two things at once for long.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from anytween.engines.motion.extrapolate import (
    Extrapolation,
    MotionState,
    extrapolate,
    render_extrapolation,
)
from anytween.engines.motion.flow import estimate_flow
from anytween.engines.motion.normalize import Picture
from anytween.engines.motion.ops import (
    CELL,
    Field,
    cell_centres,
    gaussian_blur,
    gradient,
    halve,
    length,
    lerp,
    resize,
    warp,
)
from anytween.engines.motion.planes import PlaneGroup, PlaneStacks, Stack
from anytween.frame import Frame

EDGE_WIDTH = 0.14  # of the sweeping edge, as a share of the picture
MAX_ALIGNMENT = 24  # working pixels by which the two sides may be pulled into line
MIN_PAN = 2.0  # working pixels a step, from which the camera's motion decides the edge's direction
BLACK = 0.02  # of the range of brightness
CALM_DECAY = 4.0  # steps for which things keep moving against the camera; they must stay whole
# The flow across a gap is some multiple of where the sides' own motion leads. The sides join up if
# under UNMATCHED of what differs lacks a match, and that multiple is over BACKWARD. They also do if
# it is over ONWARD, and extrapolating leaves under CLOSER of their difference.
UNMATCHED, BACKWARD = 0.45, -0.2
ONWARD, CLOSER = 0.1, 0.97


@dataclass(frozen=True)
class WipeSide:
    """One side of a long gap."""

    image: Field  # (1, H, W): its anchor in grey, at the working size
    state: MotionState  # into the gap
    steps: float  # the gap's length, in this side's steps


@dataclass(frozen=True)
class SeamFit:
    """How the two sides of a long gap fit together. Places count by how much they differ."""

    sides: Sequence[WipeSide]
    difference: Field  # between the anchors, in each cell
    unmatched: float  # the share of it where the two flows across the gap disagree
    along: float  # the flow across the gap, as a multiple of where the sides' own motion leads
    agreement: float  # from -1 to 1, as the two sides move alike
    leap: float  # the steps that the sides would need for that flow, at their own speed

    @classmethod
    def measure(cls, sides: Sequence[WipeSide], ahead: Field, back: Field) -> Self:
        """Measure it from the sides, and the flows across the gap in each direction."""
        apart = _measure_difference(sides[0].image, sides[1].image)
        leaving, arriving = (
            (side.state.camera + side.state.objects) * side.steps for side in sides
        )
        drift = (leaving - arriving) / 2
        along = (apart * drift * ahead).sum() / ((apart * drift * drift).sum() + apart.sum())
        unmatched = (apart * (1 - _measure_consistency(ahead, back))).sum() / apart.sum()
        energy = (apart * (leaving**2 + arriving**2)).sum() / 2 + 1e-3 * apart.sum()
        agreement = -(apart * leaving * arriving).sum() / energy
        speed = (length(leaving) / sides[0].steps + length(arriving) / sides[1].steps) / 2
        leap = (apart * length(ahead)).sum() / (apart * (speed + 1e-3)).sum()
        return cls(sides, apart, unmatched, along, agreement, leap)

    @cached_property
    def still_apart(self) -> float:
        """The share of the difference that is left when both sides are run on to the middle."""
        return float(_measure_difference(*_meet_halfway(self.sides)).sum() / self.difference.sum())

    @property
    def joins_up(self) -> bool:
        """Whether the gap can be interpolated along its flows."""
        if self.unmatched < UNMATCHED and self.along > BACKWARD:
            return True
        return self.along > ONWARD and self.still_apart < CLOSER


@dataclass(frozen=True)
class Wipe:
    """How to make the frames of a gap by a wipe."""

    sides: Sequence[WipeSide]
    alignment: Field  # the flow from the first side to the second, where they meet
    order: Field  # from 0 to 1, as the edge reaches each cell

    @classmethod
    def plan(cls, sides: Sequence[WipeSide]) -> Self:
        """Line the two sides up where they meet, and choose the way that the edge sweeps."""
        calm = [replace(s, state=replace(s.state, object_decay=CALM_DECAY)) for s in sides]
        met = _meet_halfway(calm)
        return cls(calm, _align(*met), _choose_order(sides[0].state, sides[1].state, *met))

    def render(self, anchors: PlaneStacks, t: float) -> Frame:
        """Make the frame at time `t`.

        Exposure changes evenly over the whole picture, not at the edge. So as to tint nothing, it
        does so alike in the planes of RGB, and in no chroma plane. Other bands each have their own.
        """
        ease, plans = _smoothstep(t), list[Extrapolation]()
        for side, part, pull in zip(self.sides, (t, 1 - t), (-ease, 1 - ease), strict=True):
            plans.append(extrapolate(side.state, part * side.steps, pull * self.alignment))
        share = _smoothstep(((t * (1 + EDGE_WIDTH) - self.order) / EDGE_WIDTH).clip(0, 1))
        first_lit, second_lit = (_find_inside_bars(side.image) for side in self.sides)
        ramp = t * (1 - share) * first_lit - (1 - t) * share * second_lit

        def mix(stacks: Sequence[Stack], group: PlaneGroup) -> Field:
            first, second = stacks
            shape, lights = (
                first.shape[1:],
                {"yuv": int(group.is_full_size), "rgb": 3}.get(anchors.format.colour),
            )
            leaving, arriving = map(render_extrapolation, stacks, plans)
            made = lerp(leaving, arriving, resize(share, shape))
            if lights != 0:
                change = second[:lights, ::2, ::2].astype(np.float32) - first[:lights, ::2, ::2]
                exposure = np.median(change, (1, 2), keepdims=True)
                made[:lights] += (exposure.mean() if lights else exposure) * resize(ramp, shape)
            return made

        return anchors.mix(mix)


def _smoothstep(x: Any) -> Any:
    return x * x * (3 - 2 * x)


def _find_inside_bars(image: Field) -> Field:
    """Return 0 for cells in rows and columns that are all black, unless the whole picture is."""
    lit = image > BLACK
    inside = lit.any(1, keepdims=True) & lit.any(2, keepdims=True) | ~lit.any()
    return np.floor(halve(halve(np.asarray(inside, np.float32))))


def _meet_halfway(sides: Sequence[WipeSide]) -> tuple[Field, Field]:
    first, second = (
        render_extrapolation(s.image, extrapolate(s.state, s.steps / 2)) for s in sides
    )
    return first, second


def _measure_difference(first: Field, second: Field) -> Field:
    """Return how much two images differ in each cell, apart from exposure."""
    change = halve(second - first)
    return halve(np.abs(change - np.median(change))) + 1e-6


def _measure_consistency(ahead: Field, back: Field) -> Field:
    """Return from 0 to 1 how nearly following one flow and then the other leads home."""
    miss = length(ahead + warp(back, ahead, CELL))
    return 1 / (1 + (miss / (3 + 0.05 * length(ahead))) ** 4)


def _align(first: Field, second: Field) -> Field:
    """Return a smooth flow between two images, which is 0 where they do not match."""
    a, b = (
        Picture.from_planes(image[0], np.zeros_like(halve(image)).repeat(2, 0))
        for image in (first, second)
    )
    ahead, back = estimate_flow(a, b, (3, 4, 4)), estimate_flow(b, a, (3, 4, 4))
    trust = _measure_consistency(ahead, back) / (1 + (length(ahead) / MAX_ALIGNMENT) ** 6)
    total = gaussian_blur(np.array([*(ahead * trust), trust]), 10)
    return np.asarray(total[:2] / (total[2] + 0.03))


def _choose_order(
    leaving: MotionState, arriving: MotionState, first: Field, second: Field
) -> Field:
    """Return when the edge reaches each cell.

    In a pan the edge travels with the picture, to hide the borders that are uncovered. Otherwise it
    uncovers the second side's subject before it covers the first's, or for a moment there would be
    none.
    """
    drift = (leaving.camera - arriving.camera).mean((1, 2))
    x, y = cell_centres(leaving.camera.shape[1:], 1)[:, None]
    order = x * (drift[0] + 0.5) + y * drift[1]
    order = (order - order.min()) / (np.ptp(order) + 1e-6)
    before, after = (length(np.array(gradient(image))) for image in (first, second))
    gained = halve(halve(after - before))
    is_late = ((gained - gained.mean()) * order).sum() > 0
    return np.asarray(1 - order if is_late and np.hypot(*drift) < MIN_PAN else order)
