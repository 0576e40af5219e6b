"""The curved motion model between two anchor frames, and the coarse answer at a target time.

A gap runs from time 0, its first *anchor* frame, to time 1, its second. The *motion* of a target
frame at time t is a field of seven channels:

- `FLOW`, V: how far the thing in each cell travels from the first anchor to the second.
- `CURVATURE`, S: how far it lies from that straight line. It is at S - tV in the first anchor, and
  at S + (1 - t)V in the second. The flow and the curvature together are its `PATH`.
- `MASK`, `BLUR` and `STILL`: logits for the occlusion mask, for blurring or sharpening, and for
  being part of a still overlay. `decode_logits` says what they mean.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from anytween.engines.motion.flow import Match, rate_match
from anytween.engines.motion.normalize import Picture, colour_distance, warp_colour
from anytween.engines.motion.ops import (
    CELL,
    FINE_CELL,
    Field,
    blur3x3,
    cell_centres,
    halve,
    length,
    lerp,
    outside,
    resize,
    splat,
    wide_blur,
)
from anytween.engines.motion.search import (
    Blobs,
    find_tracked_blobs,
    find_unexplained,
    follow_blobs,
    spread_blobs,
)

FLOW, CURVATURE, PATH, LOGITS = slice(0, 2), slice(2, 4), slice(0, 4), slice(4, 7)
MASK, BLUR, STILL, MOTION_CHANNELS = 4, 5, 6, 7
ACCELERATION_SHARE = 0.55  # of each anchor's, in the initial flow; a cubic spline has 0.6
OVERLAY_TOLERANCE = 0.04  # of the range; anchors that differ by more do not show a still overlay


@dataclass(frozen=True)
class Anchor:
    """One end of a gap. Its flows run forwards in time, and are scaled to the whole gap."""

    across: Match  # from this anchor to the other
    flow: Field  # across the gap
    error: Field  # of that match
    outer_flow: Field  # the flow that the frame beyond this anchor predicts
    outer_error: Field
    searched_flow: Field  # the flow with the wide search's results in it
    search_gain: Field  # from 0 to 1, as that matches better
    acceleration: Field  # of the camera and of large things
    acceleration_scale: (
        float  # acceleration for each pixel of flow - outer_flow; 0 with no frame beyond
    )
    blobs: Blobs
    unexplained: Field  # on the fine grid: the error in whichever direction matches better

    @property
    def picture(self) -> Picture:
        """The anchor frame, normalised."""
        return self.across.source

    @cached_property
    def packed(self) -> list[Field]:
        """The flow, outer flow, acceleration and both errors, as two images of four channels."""
        flows, rest = (
            (*self.flow, *self.outer_flow),
            (*self.acceleration, self.error, self.outer_error),
        )
        return [np.asarray(cv2.merge(planes), np.float32) for planes in (flows, rest)]


Gap = tuple[Anchor, Anchor]


def build_gap(
    across: tuple[Match, Match],
    beyond: tuple[Match | None, Match | None],
    reaches: tuple[float, float],
    blob_count: int,
) -> Gap:
    """Build both anchors, from their matches to each other and to the frames `reaches` gaps beyond.

    The wide search follows up to `blob_count` small things from each.
    """
    unexplained = [find_unexplained(*matches) for matches in zip(across, beyond, strict=True)]

    def build_anchor(index: int, sign: int) -> Anchor:
        match, outer, reach = across[index], beyond[index], reaches[index]
        flow, error = sign * match.flow, halve(match.error[None])[0]
        blobs = follow_blobs(match, unexplained[index], unexplained[1 - index], blob_count)
        searched_flow, search_gain = spread_blobs(match, blobs)
        outer_flow, outer_error, change = flow, np.zeros_like(error), np.zeros_like(flow)
        if outer:
            outer_flow, outer_error = outer.flow * (-sign / reach), halve(outer.error[None])[0]
            change = _smooth_change(flow - outer_flow, error + outer_error)
        scale = sign * 2 / (1 + reach) if outer else 0
        return Anchor(
            across=match,
            flow=flow,
            error=error,
            outer_flow=outer_flow + change,
            outer_error=outer_error,
            searched_flow=sign * searched_flow,
            search_gain=search_gain,
            acceleration=change * scale,
            acceleration_scale=scale,
            blobs=blobs + find_tracked_blobs(match, blob_count // 4),
            unexplained=unexplained[index],
        )

    return build_anchor(0, 1), build_anchor(1, -1)


def _smooth_change(change: Field, error: Field) -> Field:
    """Return the broad part of a change in the flow, without bad matches and then outliers."""
    trust = 1 / (1 + (error * 25) ** 2)
    broad = _weighted_blur(change, trust)
    return _weighted_blur(change, trust / (1 + (length(change - broad) / 2) ** 2))


def _weighted_blur(field: Field, weight: Field) -> Field:
    total = wide_blur(np.array([*(field * weight), weight]), 8)
    return np.asarray(total[:-1] / (total[-1] + 0.002))


def flows_to_anchors(path: Any, t: Any) -> tuple[Any, Any]:
    """Return the flows from the target to each anchor. It takes arrays or tensors."""
    back = path[CURVATURE] - t * path[FLOW]
    return back, back + path[FLOW]


@dataclass(frozen=True)
class InitialFlow:
    """The anchors' flows, splatted to a target time, on the grid of `CELL`."""

    path: Field  # the likeliest
    candidates: Field  # (2, K, H, W): each anchor's flow, outer flow and searched flow
    support: Field  # (K, H, W): the weight that landed with each candidate


def splat_to_target(gap: Gap, t: float, all_candidates: bool) -> InitialFlow:
    """Carry the anchors' flows to time `t`. Only the network needs more than the plain two."""
    curvature = (gap[0].acceleration + gap[1].acceleration) * (ACCELERATION_SHARE * t * (1 - t) / 2)
    landed = []
    for anchor, elapsed in zip(gap, (t, t - 1), strict=True):
        weighted = [(anchor.flow, rate_match(anchor.error))]
        if all_candidates:
            weighted.append((anchor.outer_flow, rate_match(anchor.outer_error)))
            weighted.append((anchor.searched_flow, 0.002 + anchor.search_gain**2 * 4))
        landed += [splat(flow, weight, flow * elapsed - curvature) for flow, weight in weighted]
    (first, first_weight), (second, second_weight) = landed[0], landed[len(landed) // 2]
    first_weight, second_weight = (first_weight + 1e-4) * (1 - t), (second_weight + 1e-4) * t
    flow = lerp(first, second, second_weight / (first_weight + second_weight))
    flows, weights = zip(*landed, strict=True)
    return InitialFlow(np.concatenate([flow, curvature]), np.stack(flows, 1), np.array(weights))


def measure_disagreement(gap: Gap, t: float, path: Field) -> Field:
    """Return the squared difference of the anchors, warped along a `path` on the grid of `CELL`."""
    shape = gap[0].picture.half.shape
    ends = zip(gap, flows_to_anchors(path, t), strict=True)
    first, second = (warp_colour(anchor.picture, resize(flow, shape)) for anchor, flow in ends)
    return np.asarray(halve(colour_distance(first, second)[None] ** 2)[0])


def mark_blob_paths(gap: Gap, error: Field) -> Field:
    """Add to a squared `error` along the paths of things that only the wide search could follow.

    The anchors agree where a ball is in mid-flight, since both show the background there.
    """
    error, steps = error.copy(), np.linspace(0.1, 0.9, 9)[:, None, None]
    for anchor in gap:
        blobs, last = anchor.blobs, np.array(error.shape[::-1]) - 1
        x, y = (
            ((blobs.centres * FINE_CELL + steps * blobs.shifts) / CELL).astype(int).clip(0, last).T
        )
        strength = blobs.contrasts * blobs.gains.clip(min=0)
        error[y, x] += strength[:, None] ** 2
    return error


def make_coarse_motion(initial: InitialFlow, error: Field, t: float) -> Field:
    """Return the motion that needs no network, on the fine grid.

    A pixel comes from one anchor alone if it lies outside the other. It is sharpened a little where
    the anchors nearly agree, and blurred where their squared `error` is large.
    """
    shape = initial.path.shape[1:]
    working = shape[0] * CELL, shape[1] * CELL
    first, second = (
        outside(cell_centres(shape, CELL) + flow, working, CELL)
        for flow in flows_to_anchors(initial.path, t)
    )
    mismatch = np.sqrt(blur3x3(error[None])[0])
    blur = 0.15 * mismatch / (mismatch + 0.004) - 0.8 * mismatch / (mismatch + 0.07)
    logits = [3.5 * (first - second), blur, np.full_like(error, -1)]
    return resize(np.array([*initial.path, *logits]), (2 * shape[0], 2 * shape[1]))


def decode_logits(logits: Any, t: Any, sigmoid: Any) -> tuple[Any, Any, Any]:
    """Turn a motion's three logits into what `render` needs. It takes arrays or tensors.

    Returns the second anchor's share of each pixel; the blur, from -1, which sharpens, to 1, and
    which fades away towards the anchors; and how likely the pixel is to be a still overlay.
    """
    mask, blur, still = logits
    second = sigmoid(2 * mask)
    share = second * t / (second * t + (1 - second) * (1 - t))
    return share, (1 - 2 * sigmoid(2 * blur)) * (2 * (t * (1 - t)) ** 0.5), sigmoid(2 * still - 3)
