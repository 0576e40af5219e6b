"""Sprites: small, fast things that are drawn over the frame, so that they are never erased.

Where a ball is in mid-flight both anchors show the background, so a warp that leaves the ball out
looks perfect, and the network is easily content with it. So each thing that the wide search looked
at is checked, and if the warp hardly uses it, it is cut out with a matte and drawn on its path. A
thing that was followed into the other anchor is drawn sharp. Any other is faded and blurred, since
its place is uncertain.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.engines.motion.normalize import colour_distance
from anytween.engines.motion.ops import (
    CELL,
    FINE_CELL,
    Field,
    blur3x3,
    cell_centres,
    gaussian_blur,
    lerp,
    sample,
    sigmoid,
)
from anytween.engines.motion.planes import Stack, store
from anytween.engines.motion.trajectory import (
    CURVATURE,
    FLOW,
    LOGITS,
    Gap,
    decode_logits,
    flows_to_anchors,
)
from anytween.frame import sample_window

Mask = NDArray[np.bool_]

RADIUS_CELLS = 12  # of a sprite's window, on the fine grid
MIN_CONTRAST = 0.1  # of the range, between a sprite and what would replace it
MAX_USAGE = 0.9  # a thing that the warp uses more is not lost; one that it moves whole has 1
MIN_GAIN, CLEAR_GAIN = 0.2, 0.45  # of a blob's match, to count at all, and to be beyond doubt
MAX_CUTS = 5  # from each anchor, for one frame
_MIDDLE = np.s_[RADIUS_CELLS - 1 : RADIUS_CELLS + 3, RADIUS_CELLS - 1 : RADIUS_CELLS + 3]
_WINDOW = cell_centres((2 * RADIUS_CELLS + 1,) * 2, FINE_CELL) - (RADIUS_CELLS + 0.5) * FINE_CELL


@dataclass(frozen=True)
class Cutout:
    """A thing in one anchor. Places and shifts are x and y, in working pixels."""

    anchor: int  # 0 or 1
    centre: Field  # of its window
    matte: Field  # from 0 to 1, on the fine grid
    shift: Field  # to the other anchor; the background's, if the thing was not followed
    speed: float  # the length of its shift against the background's
    is_followed: bool  # the other anchor shows the same thing at the end of the shift
    is_compact: bool  # all of it lies within the window
    has_beyond: bool  # a frame beyond the anchor rules out background that is about to be covered

    def covers(self, point: Field) -> bool:
        """Return whether a point of the same anchor lies on this thing."""
        x, y = (
            round(float(distance) / FINE_CELL) + RADIUS_CELLS for distance in point - self.centre
        )
        return min(x, y) >= 0 and max(x, y) < len(self.matte) and self.matte[y, x] > 0.3


@dataclass(frozen=True)
class Sprite:
    """A cutout at a target time."""

    cutout: Cutout
    offset: Field  # from its place in its anchor
    elapsed: float  # the part of the gap between its anchor and the target
    opacity: float
    blur: float  # a standard deviation, in working pixels


def find_lost_sprites(gap: Gap, motion: Field, t: float) -> list[Sprite]:
    """Return the things that the frame made by `motion` lacks, in the order to draw them."""
    sprites: list[Sprite] = []
    usage: list[Field] = []
    for index, anchor in enumerate(gap):
        blobs = anchor.blobs
        if not (blobs.contrasts > MIN_CONTRAST).any():
            continue
        usage = usage or _measure_usage(motion, t)
        own, other = usage[index], usage[1 - index]
        centres = ((blobs.centres.T + 0.5) * FINE_CELL).astype(np.float32)
        there = sample(other, centres + blobs.shifts.T, FINE_CELL) * (blobs.gains > MIN_GAIN)
        used = sample(own, centres, FINE_CELL) + there
        is_clear = (blobs.gains > CLEAR_GAIN) & (blobs.contrasts > 2 * MIN_CONTRAST)
        (lost,) = ((blobs.contrasts > MIN_CONTRAST) & (is_clear | (used < MAX_USAGE))).nonzero()
        cutouts: list[Cutout] = []
        for blob in lost[np.argsort(-blobs.gains[lost], kind="stable")][:MAX_CUTS]:
            if not any(cutout.covers(centres[:, blob]) for cutout in cutouts):
                cutouts += filter(
                    None, [_cut_out(gap, index, centres[:, blob], blobs.shifts[blob])]
                )
        sprites += (_place(cutout, own, other, motion, t) for cutout in cutouts)
    visible = (sprite for sprite in sprites if sprite.opacity > 0.05)
    return sorted(visible, key=lambda sprite: sprite.cutout.is_followed)


def _measure_usage(motion: Field, t: float) -> list[Field]:
    """Return for each anchor how much each cell adds to the target. The two add up to 1."""
    _, height, width = motion.shape
    share, usage = decode_logits(motion[LOGITS], t, sigmoid)[0], []
    for flow, weight in zip(flows_to_anchors(motion, t), (1 - share, share), strict=True):
        x, y = ((cell_centres((height, width), FINE_CELL) + flow) * (1 / FINE_CELL)).astype(
            np.int32
        )
        index = y.clip(0, height - 1) * width + x.clip(0, width - 1)
        total = np.bincount(index.ravel(), weight.ravel(), height * width)
        usage.append(blur3x3(total.astype(np.float32).reshape(1, height, width))[0])
    return usage


def _cut_out(gap: Gap, index: int, centre: Field, shift: Field) -> Cutout | None:
    """Cut the thing at `centre` out of one anchor, or return None if it does not stand out."""
    anchor, there = gap[index], gap[1 - index].picture.colour
    points, wide = centre[:, None, None] + _WINDOW, centre[:, None, None] + 2 * _WINDOW[:, ::6, ::6]
    around = np.sort([sample(plane, wide, CELL).ravel() for plane in anchor.flow])
    background = around[:, around.shape[1] // 2] * (-1 if index else 1)
    colour = sample(anchor.picture.colour, points, FINE_CELL)
    behind, moved = (  # the window's errors, if it moves as the background does, and by its shift
        colour_distance(colour, sample(there, points + move[:, None, None], FINE_CELL))
        for move in (background, shift)
    )
    # The thing is what the flow leaves unexplained, or else what matches only by its own shift.
    error = np.minimum(behind, sample(anchor.unexplained, points, FINE_CELL))
    if error[_MIDDLE].max() < MIN_CONTRAST:
        error = (behind - 2 * moved).clip(min=0)
    contrast = float(error[_MIDDLE].max())
    if contrast < MIN_CONTRAST:
        return None
    unexplained = _select_middle(error > 0.35 * contrast, error)
    matches = (moved < 0.5 * behind) & (behind > 0.25 * contrast)
    is_followed = bool(matches[unexplained].mean() > 0.7)
    shape = _select_middle(matches | unexplained, error) if is_followed else unexplained
    ring = cv2.dilate(shape.view(np.uint8), np.ones((5, 5), np.uint8)) - shape
    means = (
        np.array([[cv2.mean(colour, m)]], np.float32) for m in (unexplained.view(np.uint8), ring)
    )
    if colour_distance(*means)[0, 0] < 0.3 * contrast:  # it is background, about to be covered
        return None
    is_compact = bool(shape[1:-1, 1:-1].sum() == shape.sum())
    fade = (
        ((RADIUS_CELLS - np.abs(_WINDOW) / FINE_CELL) / (1 if is_compact else 5))
        .clip(max=1)
        .prod(0)
    )
    matte = (blur3x3(shape[None].astype(np.float32))[0] * 2 - 0.3).clip(0, 1) * fade
    speed = float(np.hypot(*(shift - background)))
    return Cutout(
        index,
        centre,
        matte,
        shift if is_followed else background,
        speed,
        is_followed,
        is_compact,
        bool(anchor.acceleration_scale),
    )


def _select_middle(mask: Mask, weight: Field) -> Mask:
    """Return the connected part of a mask that holds the heaviest of the cells in its middle."""
    _, labels = cv2.connectedComponents(mask.view(np.uint8))
    return np.asarray(labels == labels[_MIDDLE].flat[(weight * mask)[_MIDDLE].argmax()])


def _place(cutout: Cutout, own_usage: Field, other_usage: Field, motion: Field, t: float) -> Sprite:
    """Decide where to draw a cutout, and how strongly: the less the warp uses it, the more."""
    elapsed, points = 1 - t if cutout.anchor else t, cutout.centre[:, None, None] + _WINDOW
    usage = sample(own_usage, points, FINE_CELL)
    if cutout.is_followed:
        usage += sample(other_usage, points + cutout.shift[:, None, None], FINE_CELL)
    used = float((usage * cutout.matte).sum() / (cutout.matte.sum() + 1e-6))
    move = elapsed * cutout.shift
    x, y = (
        ((cutout.centre + move) // FINE_CELL).astype(int).clip(0, np.array(motion.shape[:0:-1]) - 1)
    )
    blur = min(cutout.speed, 30) * (t * (1 - t)) ** 0.5 * 0.3
    if cutout.is_followed and cutout.is_compact:
        # The network tears a thing that moves further than its own width, even where it follows it.
        leaps = cutout.speed > 1.2 * FINE_CELL * cutout.matte.sum() ** 0.5
        miss = np.hypot(*(motion[FLOW, y, x] * (-1 if cutout.anchor else 1) - cutout.shift))
        usages = (0.7 if leaps else 0.5, MAX_USAGE) if cutout.has_beyond else (0.4, 0.7)
        is_torn = leaps and miss < 0.15 * cutout.speed
        opacity, blur = (1 if is_torn else np.interp(used, usages, (1, 0))), 0
    elif cutout.is_followed:
        opacity, blur = np.interp(used, (0.2, 0.6), (1, 0)), blur / 3
    else:
        opacity = np.interp(used / (1 - elapsed), (0.15, 0.4), (1 - elapsed, 0))
        blur = 6 * (t * (1 - t)) ** 0.5
    return Sprite(cutout, move - motion[CURVATURE, y, x], elapsed, float(opacity), blur)


def draw_sprite(made: Stack, anchors: tuple[Stack, Stack], sprite: Sprite, zoom: Field) -> None:
    """Draw a sprite over the planes `made`. `zoom` is their pixels in a working pixel, x and y."""
    cutout, side, margin = sprite.cutout, len(sprite.cutout.matte) * FINE_CELL, 2 * sprite.blur
    corner = cutout.centre - side / 2 + sprite.offset
    start = np.floor((corner - margin) * zoom).astype(int).clip(0)
    stop = np.minimum(np.ceil((corner + side + margin) * zoom).astype(int), made.shape[:0:-1])
    if (stop <= start).any():
        return

    def cut(planes: Stack, origin: NDArray[Any], scale: Any = (1, 1)) -> Field:
        """Sample the box, whose first pixel's centre is at `origin` in the planes."""
        size = (stop - start).tolist()
        return np.array([sample_window(p, origin, size, scale) for p in planes], np.float32)

    matte_origin = ((start + 0.5) / zoom - corner) / FINE_CELL - 0.5
    alpha = cut(cutout.matte[None], matte_origin, 1 / (zoom * FINE_CELL)) * sprite.opacity
    origin = start - sprite.offset * zoom
    colour = cut(anchors[cutout.anchor], origin)
    if cutout.is_followed:
        colour = lerp(
            colour, cut(anchors[1 - cutout.anchor], origin + cutout.shift * zoom), sprite.elapsed
        )
    layer = np.concatenate([colour * alpha, alpha])
    if sprite.blur > 0.3:
        layer = gaussian_blur(layer, sprite.blur * float(zoom.mean()))
    box = made[:, start[1] : stop[1], start[0] : stop[0]]
    store(box * (1 - layer[-1]) + layer[:-1], box)
