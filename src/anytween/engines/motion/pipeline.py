"""The pipeline that interpolates: normalise, flow, choose tiles, refine, warp, blend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from anytween.engines.executor import Lazy, count_tasks_ahead
from anytween.engines.motion.flow_cache import Context, FlowCache
from anytween.engines.motion.ops import Field
from anytween.engines.motion.overlays import find_overlay, hold_overlay
from anytween.engines.motion.planes import PlaneStacks
from anytween.engines.motion.presets import QualityPreset, Scale
from anytween.engines.motion.refine import Network, refine_tiles
from anytween.engines.motion.render import RenderPlan, warp_and_blend
from anytween.engines.motion.sprites import find_lost_sprites
from anytween.engines.motion.tiles import Tiles
from anytween.engines.motion.trajectory import (
    CURVATURE,
    PATH,
    Gap,
    make_coarse_motion,
    mark_blob_paths,
    measure_disagreement,
    splat_to_target,
)
from anytween.frame import Frame

Estimate = Callable[[float], list[Field]]  # from a time in a gap to its motion at each scale

POOR_ERROR = 0.1  # of the range: the anchors' disagreement at which confidence is one half


@dataclass(frozen=True)
class TiledGap:
    """What is known of a gap at one scale, before any frame is made."""

    scale: Scale
    anchors: Gap
    error: Field  # of the coarse answer in the middle of the gap, squared
    tiles: Tiles


def interpolate(
    network: Network,
    cache: FlowCache,
    context: Context,
    gap: int,
    scales: Sequence[Scale],
    preset: QualityPreset,
) -> Callable[[float], Frame]:
    """Do the work that a gap's frames share, and return the function that makes one at a time t."""
    flows = [cache.measure_flow(context, gap, scale) for scale in scales]  # normalise, and flow
    tiled = list(map(choose_tiles, flows, scales))
    overlay = find_overlay(context.frames_around(gap), flows[0])
    planes = PlaneStacks(context.frames[gap - 1 : gap + 1])

    def estimate(t: float) -> list[Field]:
        return [hold_overlay(overlay, refine_motion(network, one, t), t) for one in tiled]

    shared = preset.shared_estimates
    get_motions = share_estimates(estimate, shared) if shared else estimate

    def make_frame(t: float) -> Frame:
        t = min(max(t, 1e-5), 1 - 1e-5)
        motions = get_motions(t)
        sprites = find_lost_sprites(flows[0], motions[0], t)
        frame = planes.mix(
            partial(warp_and_blend, RenderPlan(t, flows[0], motions, overlay, sprites, preset))
        )
        return replace(frame, confidence=rate_confidence(tiled[0], 2 * min(t, 1 - t)))

    return make_frame


def share_estimates(estimate: Estimate, count: int) -> Estimate:
    """Divide a gap into `count` parts, and give every time the estimate for the middle of its part.

    The flow is the whole gap's, so it serves at any time. The curvature is rescaled, since a curved
    path leaves the straight one in proportion to t(1 - t).
    """
    get_slot = lru_cache(count_tasks_ahead())(lambda middle: Lazy[list[Field]]())

    def get_motions(t: float) -> list[Field]:
        middle = (int(t * count) + 0.5) / count
        motions = [motion.copy() for motion in get_slot(middle).get(partial(estimate, middle))]
        for motion in motions:
            motion[CURVATURE] *= t * (1 - t) / (middle * (1 - middle))
        return motions

    return get_motions


def choose_tiles(anchors: Gap, scale: Scale) -> TiledGap:
    """Choose the tiles where the coarse answer fails: once, or slow motion would shimmer."""
    error = measure_disagreement(
        anchors, 0.5, splat_to_target(anchors, 0.5, all_candidates=False).path
    )
    error *= 1 - np.minimum(anchors[0].across.exact, anchors[1].across.exact)
    tiles = Tiles.choose(
        mark_blob_paths(anchors, error), scale.tile_budget, scale.tile_threshold**2
    )
    return TiledGap(scale, anchors, error, tiles)


def refine_motion(network: Network, gap: TiledGap, t: float) -> Field:
    """Return the motion at time `t`, upright: a coarse answer, refined in the gap's tiles."""
    initial = splat_to_target(gap.anchors, t, all_candidates=bool(gap.tiles.corners))
    motion = make_coarse_motion(initial, gap.error, t)
    if gap.tiles.corners:
        gap.tiles.paste(refine_tiles(network, gap.anchors, t, initial, gap.tiles), motion)
    if gap.scale.rotate180:
        motion = motion[:, ::-1, ::-1].copy()
        motion[PATH] *= -1
    return motion


def rate_confidence(gap: TiledGap, distance: float) -> float:
    """Return from 0 to 1 how far to trust a frame that is `distance` half-gaps from a real one."""
    return 1 / (1 + float(gap.error.mean()) * distance / POOR_ERROR**2)
