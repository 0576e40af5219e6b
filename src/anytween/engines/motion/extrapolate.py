"""Extrapolation: warps the last known frame along its own optical flow, which decays with time.

One flow across a motion boundary would marble the picture. So the frame is warped twice, along a
smooth flow that suits the foreground and one that suits the background, and the two are layered.
Time counts in steps of the last two frames, and every field is on the grid of `CELL`.
"""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from anytween.engines.motion.ops import (
    CELL,
    Field,
    cell_centres,
    gaussian_blur,
    gradient,
    halve,
    length,
    lerp,
    median_blur,
    resize,
    splat,
    warp,
)
from anytween.engines.motion.pipeline import TiledGap, refine_motion
from anytween.engines.motion.planes import Stack
from anytween.engines.motion.refine import Network
from anytween.engines.motion.render import warp_planes
from anytween.engines.motion.trajectory import FLOW

# The steps over which each kind of motion decays to 1/e.
CAMERA_DECAY, OBJECT_DECAY, RESIDUAL_DECAY, ACCELERATION_DECAY = 50.0, 30.0, 3.0, 2.0
CAMERA_ACCELERATION, OBJECT_ACCELERATION = 0.45, 0.3  # the shares of the measured that are believed
MAX_FOREGROUND_STRAIN, MAX_BACKGROUND_STRAIN = 1.2, 1.0  # pixels of stretch or shear for each pixel
UNSEEN_PIXELS = 10  # beyond the edge, over which the picture fades into a blur
REFLECTION = 0.2  # beyond its edge the picture is reflected, and stretched by the inverse of this
STRAIN_BLUR = 1.3  # blur for each unit of strain that could not be smoothed away


@dataclass(frozen=True)
class MotionState:
    """The motion of the last frame's cells, in working pixels a step."""

    camera: Field
    objects: Field  # large things, against the camera's motion
    residual: Field  # small things, such as limbs, against those
    camera_acceleration: Field
    object_acceleration: Field
    object_decay: float = OBJECT_DECAY

    @classmethod
    def measure(cls, network: Network, last_gap: TiledGap) -> Self:
        """Measure the motion at the end of a gap.

        The network's flow has sharp edges, and its mean with the plain flow has less noise.
        """
        first, second = last_gap.anchors
        velocity = lerp(halve(refine_motion(network, last_gap, 0.9)[FLOW]), second.flow, 0.35)
        earlier = first.outer_flow * first.acceleration_scale - first.acceleration
        change = velocity * first.acceleration_scale - warp(earlier, -velocity, CELL)
        camera, camera_change = _fit_affine(velocity), _fit_affine(change)
        objects = median_blur(median_blur(velocity - camera))
        object_change = gaussian_blur(median_blur(change - camera_change), 1.5)
        return cls(camera, objects, velocity - camera - objects, camera_change, object_change)


@dataclass(frozen=True)
class Extrapolation:
    """How to make one frame from the last: a flow for each layer, and their mix and blur."""

    foreground: Field
    background: Field
    foreground_share: Field  # (1, H, W), like the next two
    blur: Field  # where the picture is strained
    unseen: Field  # where it comes in from beyond the edge, and is blurred far more
    source: Field  # the flow to where each cell comes from, even if that is beyond the edge


def advance(state: MotionState, steps: float) -> tuple[Field, Field]:
    """Return how far each cell moves in `steps`: with the camera, and against it."""
    push = _integrate(steps, ACCELERATION_DECAY) * min(1, steps)
    camera = state.camera * _integrate(steps, CAMERA_DECAY) + state.camera_acceleration * (
        push * CAMERA_ACCELERATION
    )
    move = state.objects * _integrate(steps, state.object_decay) + state.object_acceleration * (
        push * OBJECT_ACCELERATION
    )
    return camera, move + state.residual * _integrate(steps, RESIDUAL_DECAY)


def extrapolate(state: MotionState, steps: float, shift: Field | float = 0) -> Extrapolation:
    """Run the motion on for `steps`. `shift` is added to the flows from the target."""
    camera, move = advance(state, steps)
    nearness = 0.3 + length(state.objects)  # what moves against the camera is usually in front
    front = _limit_strain(move, nearness**2, MAX_FOREGROUND_STRAIN)
    back = _limit_strain(move, nearness**-3, MAX_BACKGROUND_STRAIN)
    leaning = (length(move - back) - length(move - front)) / (length(front - back) + 0.5)
    in_front = (2 * leaning + 0.5).clip(0, 1)[None]
    flows = [
        _invert(front, camera, nearness**2) + shift,
        _invert(back, camera, 1 / nearness) + shift,
    ]
    # The foreground also fills the hole that it leaves, with what was trailing it.
    share = np.maximum(*(warp(in_front, flow, CELL) for flow in flows))

    beyond = [_measure_overshoot(flow) for flow in flows]
    blur = STRAIN_BLUR * share * (_measure_strain(flows[0]) - 0.3).clip(min=0)
    unseen = length(lerp(beyond[1], beyond[0], share))[None] / UNSEEN_PIXELS
    front, back = (flow - (1 + REFLECTION) * out for flow, out in zip(flows, beyond, strict=True))
    source = np.where(share > 0.5, *flows)
    return Extrapolation(front, back, share, blur.clip(max=1), unseen.clip(max=1), source)


def render_extrapolation(last: Stack, plan: Extrapolation) -> Field:
    """Return the target's planes, from the last frame's."""
    made, shape = warp_planes(last, plan.background, CELL), last.shape[1:]
    made = lerp(
        made, warp_planes(last, plan.foreground, CELL), resize(plan.foreground_share, shape)
    )
    small = [
        cv2.resize(plane, plan.blur.shape[:0:-1], interpolation=cv2.INTER_AREA) for plane in made
    ]
    for sigma, share in (1, plan.blur), (3, plan.unseen):
        made = lerp(
            made, resize(gaussian_blur(np.array(small), sigma), shape), resize(share, shape)
        )
    return made


def _integrate(steps: float, decay: float) -> float:
    """Return the distance covered at a decaying speed that was 1 half a step before the start."""
    return decay * -math.expm1(-steps / decay) * math.exp(0.5 / decay)


def _fit_affine(flow: Field) -> Field:
    """Return the affine motion that most of the picture follows, by reweighted least squares."""
    place = cell_centres(flow.shape[1:], 1).reshape(2, -1).T / max(flow.shape) - 0.4
    basis = np.pad(place, [(0, 0), (0, 1)], constant_values=1)
    inputs, outputs = basis[::3], flow.reshape(2, -1).T[::3]
    miss = np.hypot(*(outputs - np.median(outputs, 0)).T)
    for _ in range(6):
        weighted = inputs.T / (1 + (miss / (np.median(miss) + 0.05)) ** 2) ** 2
        fit = np.linalg.solve(weighted @ inputs + 1e-3 * np.eye(3), weighted @ outputs)
        miss = np.hypot(*(inputs @ fit - outputs).T)
    return np.asarray((basis @ fit).T.reshape(flow.shape), np.float32)


def _measure_strain(move: Field) -> Field:
    across, down = gradient(move)
    return np.asarray((length(across) + length(down))[None] / CELL)


def _limit_strain(move: Field, weight: Field, limit: float) -> Field:
    """Take wider and wider weighted means, wherever the strain is over `limit`."""
    for sigma in (1.5, 3, 6, 12):
        torn = gaussian_blur((_measure_strain(move) / limit - 1).clip(0, 4), 0.7 * sigma).clip(
            max=1
        )
        total = gaussian_blur(np.array([*(move * weight), weight]), sigma)
        move = lerp(move, total[:2] / total[2], torn)
    return move


def _invert(move: Field, camera: Field, weight: Field) -> Field:
    """Return the flow back from where each cell lands. Holes take the flow around them."""
    landed, total = splat(np.array([*move, 1 / weight]), weight, move + camera)
    filled = (total * landed[2]).clip(0, 1)
    known = np.array([*(landed[:2] * filled), filled])
    own = known[:2]
    for sigma in (2, 8):
        near = gaussian_blur(known, sigma)
        share = (1 - filled) * (8 * near[2]).clip(max=1)
        own, filled = own + share * near[:2] / (near[2] + 1e-6), filled + share
    flow = -own - camera
    for _ in range(2):  # the camera's motion is that of where a cell came from
        flow = -own - warp(camera, flow, CELL)
    return np.asarray(flow)


def _measure_overshoot(flow: Field) -> Field:
    """Return the part of `flow` that lies outside the frame."""
    place = cell_centres(flow.shape[1:], CELL) + flow
    corner = np.array(flow.shape[:0:-1], np.float32)[:, None, None] * CELL
    return np.asarray(place - place.clip(0, corner))
