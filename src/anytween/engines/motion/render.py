"""Rendering: warps both anchors' planes at full size, and blends them by the occlusion mask.

It works on strips of columns, so that its floats stay in the processor's cache and a large frame
takes little memory. Rows of a strip in which nothing moves are only blended.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.engines.motion.grain import measure_grain, measure_grain_loss, scramble_grain
from anytween.engines.motion.normalize import expose_at, measure_exposure
from anytween.engines.motion.ops import (
    EDGE,
    FINE_CELL,
    Field,
    blur3x3,
    lerp,
    resize,
    sigmoid,
)
from anytween.engines.motion.planes import PlaneGroup, Stack, store
from anytween.engines.motion.presets import QualityPreset
from anytween.engines.motion.sprites import Sprite, draw_sprite
from anytween.engines.motion.trajectory import (
    CURVATURE,
    FLOW,
    LOGITS,
    OVERLAY_TOLERANCE,
    PATH,
    Gap,
    decode_logits,
    flows_to_anchors,
)

STRIP_PIXELS = 128 * 720
BILINEAR_SHARPENING = 1.4  # times bilinear sampling's blur, to keep as much detail as bicubic does
OCCLUDED_SHARE = (
    0.3  # a share this far from a blend's means that one anchor does not show the place
)
OVERLAY_STILL = 3  # for a known overlay; anchors may differ there by this many times the tolerance
MIN_STILL = 0.1  # a strip that is less surely an overlay than this is not checked for one


@dataclass(frozen=True)
class RenderPlan:
    """Everything that was estimated about one target frame."""

    t: float
    gap: Gap
    motions: Sequence[Field]  # at each scale; the frames that they make are averaged
    overlay: Field | None
    sprites: Sequence[Sprite]
    preset: QualityPreset


@dataclass(frozen=True)
class _Controls:
    """A motion decoded for one size of plane, on the motion's own grid."""

    back: Field  # the flows to the anchors, in the plane's pixels
    ahead: Field
    share: Field  # (1, H, W), like the next two
    blur: Field
    still: Field
    grain_loss: Field  # no channels, if there is no grain
    speed: Field  # (H, W): in the plane's pixels for the whole gap


def warp_and_blend(plan: RenderPlan, anchors: Sequence[Stack], group: PlaneGroup) -> Stack:
    """Return the target's planes, in the anchors' type."""
    t, across, (first, second) = plan.t, plan.gap[0].across, anchors
    shape = first.shape[1:]
    made = np.empty_like(first)
    for one, other, out in zip(first, second, made, strict=True):
        cv2.addWeighted(one, 1 - t, other, t, 0, out)
    if across.relit and not group.is_weighted:
        lines = [measure_exposure(*pair, across.flow) for pair in zip(first, second, strict=True)]
        gain, offset = np.array(lines, np.float32).T[..., None, None]
        first, second = expose_at(
            t, first.astype(np.float32), second.astype(np.float32), gain, offset
        )
    grain = measure_grain(first, second, across.flow, group.span) if group.may_have_grain else 0
    renderer = _StripRenderer(
        first, second, t, group, plan.preset.cubic and group.is_full_size, grain
    )
    controls = [_decode(motion, plan.overlay, renderer) for motion in plan.motions]
    min_speed = (
        0 if grain or controls[1:] else plan.preset.min_motion * shape[1] / group.frame_width
    )
    moves = (controls[0].speed >= min_speed) | (np.abs(controls[0].share[0] - t) > OCCLUDED_SHARE)
    stretched = [_stretch_columns(each, shape[1]) for each in controls]
    for rows, columns in _list_strips(moves, shape):
        strips = [renderer.render(each, rows, columns) for each in stretched]
        store(np.mean(strips, 0) if strips[1:] else strips[0], made[:, rows, columns])
    zoom = np.divide(shape, across.source.grey.shape, dtype=np.float32)[::-1]
    for sprite in plan.sprites:
        draw_sprite(made, (first, second), sprite, zoom)
    return made


@dataclass(frozen=True)
class _StripRenderer:
    """The anchors' planes of one size, and how to mix them."""

    first: Stack
    second: Stack
    t: float
    group: PlaneGroup
    cubic: bool
    grain: float

    def render(self, controls: Field, rows: slice, columns: slice) -> Field:
        """Return one strip of the target as floats, from what `_stretch_columns` gave."""
        left = max(0, columns.start - 1)  # the blur needs one more column on each side
        controls = controls[..., left : columns.stop + 1]
        back, ahead, share, blur, still, grain_loss = np.split(controls, (2, 4, 5, 6, 7))
        made = warp_strip(self.first, back, rows, left, self.cubic)
        difference = warp_strip(self.second, ahead, rows, left, self.cubic)
        difference -= made
        noise = scramble_grain(difference, self.grain, left) if self.grain else None
        difference *= self._stretch_rows(share, rows)
        made += difference
        if self.group.is_full_size:
            detail = blur3x3(made)
            detail -= made
            detail *= self._stretch_rows(blur, rows)
            made += detail
        if noise is not None:
            made += noise * self._stretch_rows(grain_loss, rows)
        inner = ..., slice(columns.start - left, columns.stop - left)
        self._restore_overlay(made[inner], still[inner], rows, columns)
        return made[inner]

    def _restore_overlay(self, made: Field, still: Field, rows: slice, columns: slice) -> None:
        """Put the unwarped anchors back where `still` says so, as far as they agree there."""
        (cells,) = (still[0].max(1) > MIN_STILL).nonzero()
        if not len(cells):
            return
        zoom = self.first.shape[1] / still.shape[1]
        top = max(rows.start, int((cells[0] - 1) * zoom))
        bottom = min(rows.stop, math.ceil((cells[-1] + 2) * zoom))
        if top < bottom:
            one, other = (
                a[:, top:bottom, columns].astype(np.float32) for a in (self.first, self.second)
            )
            change = np.abs(one - other).max(0) * (1 / (OVERLAY_TOLERANCE * self.group.span))
            still = self._stretch_rows(still, slice(top, bottom))
            weight = still.clip(max=1) * (still.clip(min=1) - change).clip(0, 1)
            part = made[:, top - rows.start : bottom - rows.start]
            part[:] = lerp(part, lerp(one, other, self.t), weight)

    def _stretch_rows(self, control: Field, rows: slice) -> Field:
        return resize(control, (self.first.shape[1], control.shape[2]))[:, rows]


def _decode(motion: Field, overlay: Field | None, renderer: _StripRenderer) -> _Controls:
    zoom = np.divide(renderer.first.shape[1:], motion.shape[1:], dtype=np.float32)[::-1] / FINE_CELL
    path = motion[PATH] * np.tile(zoom, 2)[:, None, None]
    back, ahead = flows_to_anchors(path, renderer.t)
    share, blur, still = (part[None] for part in decode_logits(motion[LOGITS], renderer.t, sigmoid))
    if overlay is not None:
        still = np.maximum(still, OVERLAY_STILL * resize(overlay[None], motion.shape[1:]))
    grain_loss = share[:0]
    if renderer.grain or (renderer.group.is_full_size and not renderer.cubic):
        spread = lerp(_measure_bilinear_spread(back), _measure_bilinear_spread(ahead), share)
        if not renderer.cubic:
            blur = blur - BILINEAR_SHARPENING * spread
        if renderer.grain:
            grain_loss = measure_grain_loss(
                share, blur, 1 - spread * (0.9 if renderer.cubic else 1.5)
            )
    path = np.abs(path)
    speed = np.maximum(path[FLOW].max(0), 3 * path[CURVATURE].max(0))
    return _Controls(back, ahead, share, blur, still, grain_loss, speed)


def _measure_bilinear_spread(flow: Field) -> Field:
    """Return the variance of the bilinear kernel: f(1 - f) at f of the way across a pixel."""
    fraction = flow - np.floor(flow)
    return np.asarray((fraction * (1 - fraction)).sum(0, keepdims=True))


def _stretch_columns(controls: _Controls, width: int) -> Field:
    """Resize the controls across. Each strip resizes its own columns down, which is far cheaper."""
    parts = (
        controls.back,
        controls.ahead,
        controls.share,
        controls.blur,
        controls.still,
        controls.grain_loss,
    )
    return resize(np.concatenate(parts), (controls.share.shape[1], width))


def _list_strips(moves: NDArray[np.bool_], shape: tuple[int, ...]) -> Iterator[tuple[slice, slice]]:
    """Yield the rows and columns of each strip, cut down to the rows where something moves."""
    (height, width), (cells_down, cells_across) = shape, moves.shape
    step = min(max(64, STRIP_PIXELS // height), 1024)
    for left in range(0, width, step):
        right = min(left + step, width)
        cells = slice(max(0, left * cells_across // width - 1), right * cells_across // width + 2)
        rows = np.flatnonzero(moves[:, cells].any(1))
        if len(rows):
            top, bottom = (
                max(0, rows[0] - 1) * height // cells_down,
                math.ceil((rows[-1] + 2) * height / cells_down),
            )
            yield slice(top, min(bottom, height)), slice(left, right)


def warp_strip(planes: Stack, flow: Field, rows: slice, left: int, cubic: bool) -> Field:
    """Backward-warp the columns of `planes` from `left` on, and return their `rows` as floats.

    `flow` is in the planes' pixels. It has the strip's columns, and any number of rows.
    """
    _, height, width = planes.shape
    least, most, *_ = cv2.minMaxLoc(flow[0])
    start = min(
        max(0, left + math.floor(least) - 1), width - 1
    )  # only what it reaches is converted
    stop = max(min(width, left + flow.shape[2] + math.floor(most) + 2), start + 1)
    flow = flow + np.array([left - start, rows.start], np.float32)[:, None, None]
    x, y = resize(flow, (height, flow.shape[2]))[:, rows]
    method = (cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR) | cv2.WARP_RELATIVE_MAP
    warped = np.empty((len(planes), *x.shape), np.float32)
    for plane, out in zip(planes, warped, strict=True):
        cv2.remap(plane[:, start:stop].astype(np.float32, copy=False), x, y, method, out, EDGE)
    return warped


def warp_planes(planes: Stack, flow: Field, cell: int) -> Field:
    """Backward-warp planes of any size bicubically, along a flow on a grid of `cell`."""
    _, height, width = planes.shape
    zoom = np.array([width / flow.shape[2], height / flow.shape[1]], np.float32) / cell
    flow = resize(flow * zoom[:, None, None], (flow.shape[1], width))
    warped = np.empty(planes.shape, np.float32)
    for rows, columns in _list_strips(np.ones((1, 1), bool), (height, width)):
        warped[..., columns] = warp_strip(planes, flow[..., columns], rows, columns.start, True)
    return warped
