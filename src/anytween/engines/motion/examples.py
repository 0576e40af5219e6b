"""Training examples: generated scenes, analysed as in use, and the tiles to learn from."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from anytween.engines.motion.flow import PatchStrides, match_pair
from anytween.engines.motion.normalize import (
    Downscaled,
    expose_at,
    measure_exposure,
    normalize_pair,
)
from anytween.engines.motion.ops import CELL, Field, resize
from anytween.engines.motion.tiles import TILE_CELLS, Tiles
from anytween.engines.motion.trajectory import (
    Gap,
    InitialFlow,
    build_gap,
    measure_disagreement,
    splat_to_target,
)
from anytween.engines.recipe import DrawSyntheticClip
from anytween.frame import Frame, PixelFormat, estimate_range

SCENE_PIXELS = 224  # on a side
BATCH_SCENES, NEW_SCENES, POOL_SCENES = 8, 2, 256  # so each scene serves four batches
# The side of a batch's tiles in cells, and how many each scene gives. The large ones prepare the
# network for whole frames.
TILINGS = {(TILE_CELLS, 3): 0.85, (28, 1): 0.15}
GAP_FRAMES = {2: 0.5, 3: 0.07, 4: 0.27, 6: 0.13, 8: 0.03}
STRIDES = [
    PatchStrides((2, 4, fine), back)
    for fine in (4, 6)
    for back in ((0, 0, 0), (0, 0, fine), (2, 4, fine))
]
BLOBS = 5
_YUV = PixelFormat("yuv", np.dtype(np.uint8), 8)


@dataclass(frozen=True)
class Scene:
    """A gap, and a few true frames within it."""

    gap: Gap
    anchors: tuple[Field, Field]  # their luma, stretched to run from 0 to 1
    exposure: tuple[float, float]  # the gain and offset from the first to the second
    times: list[float]
    truths: list[Field]  # (H, W), stretched as the anchors are
    flows: list[Field]  # the true flow at each time, and NaN where it is unknown


@dataclass(frozen=True)
class Example:
    """One true frame of a scene, and the tiles of it that the network is to refine."""

    gap: Gap
    t: float
    initial: InitialFlow
    tiles: Tiles
    anchors: tuple[Field, Field]  # whole, with the exposure of time `t`
    truth: Field  # mosaics, like the flow
    flow: Field


class ScenePool:
    """The latest scenes. Making one costs more than learning from it, so each is used again."""

    def __init__(self, draw: DrawSyntheticClip):
        self.draw, self.scenes = draw, deque[Scene](maxlen=POOL_SCENES)

    def draw_examples(self, rng: Generator) -> list[Example]:
        """Add a few scenes, and return a batch of examples whose tiles are all of one size."""
        self.scenes.extend(
            _draw_scene(self.draw, rng) for _ in range(NEW_SCENES if self.scenes else BATCH_SCENES)
        )
        side, count = list(TILINGS)[rng.choice(len(TILINGS), p=list(TILINGS.values()))]
        chosen = rng.choice(len(self.scenes), BATCH_SCENES, replace=False)
        return [_mine_tiles(self.scenes[index], rng, side, count) for index in chosen]


def _draw_scene(draw: DrawSyntheticClip, rng: Generator) -> Scene:
    """Draw a clip, perhaps mirror, transpose, reverse or negate it, and analyse its middle gap."""
    frames = int(rng.choice(list(GAP_FRAMES), p=list(GAP_FRAMES.values())))
    step = 1 if rng.random() < (0.8 if frames > 4 else 0.12) else frames
    clip = draw(rng, frames + 2 * step + 1, SCENE_PIXELS)
    order = [0, step, step + frames, 2 * step + frames][:: rng.choice((1, -1))]
    start, end = order[1:3]
    hidden = [step + 1 + int(index) for index in rng.permutation(frames - 1)[:2]]
    signs, is_transposed, is_negative = (
        rng.choice((1, -1), 2),
        rng.random() < 0.3,
        rng.random() < 0.15,
    )

    def turn(field: NDArray[np.generic]) -> NDArray[np.generic]:
        field = field[:, :: signs[1], :: signs[0]]
        return np.ascontiguousarray(field.transpose(0, 2, 1) if is_transposed else field)

    def render(time: int) -> Downscaled:
        planes = turn(
            np.moveaxis(255 - clip.frame(time) if is_negative else clip.frame(time), 2, 0)
        )
        return Downscaled.from_frame(Frame(tuple(planes), _YUV), (SCENE_PIXELS, SCENE_PIXELS))

    before, first, second, after = (render(time) for time in order)
    strides, reach = STRIDES[rng.integers(len(STRIDES))], step / frames
    across = match_pair(*normalize_pair(first, second), strides)
    has_beyond = (rng.random(2) > 0.07) & (rng.random() > 0.15)
    earlier, later = (
        match_pair(*normalize_pair(anchor, outer), strides)[0] if known else None
        for anchor, outer, known in zip((first, second), (before, after), has_beyond, strict=True)
    )
    gap = build_gap(across, (earlier, later), (reach, reach), BLOBS)
    times = [(time - start) / (end - start) for time in hidden]
    low, span = estimate_range([first.luma, second.luma])
    anchors = (first.luma - low) / span, (second.luma - low) / span
    exposure = measure_exposure(*anchors, across[0].flow) if across[0].relit else (1, 0)
    truths = [(render(time).luma - low) / span for time in hidden]
    flows = [
        turn(clip.compute_flow(time, start, end, CELL) * signs[:, None, None]) for time in hidden
    ]
    return Scene(
        gap,
        anchors,
        exposure,
        times,
        truths,
        [flow[:: -1 if is_transposed else 1].astype(np.float32) for flow in flows],
    )


def _mine_tiles(scene: Scene, rng: Generator, side: int, count: int) -> Example:
    """Choose a target, and its hardest tiles as the engine would, with some chance mixed in."""
    index = rng.integers(len(scene.times))
    t = scene.times[index]
    initial = splat_to_target(scene.gap, t, all_candidates=True)
    error = measure_disagreement(scene.gap, t, initial.path)
    chance = resize(rng.lognormal(0, 0.8, (1, 5, 5)).astype(np.float32), error.shape)[0]
    tiles = Tiles.choose((error + 1e-6) * chance, count * side**2 / error.size, -1, side)
    return Example(
        scene.gap,
        t,
        initial,
        tiles,
        expose_at(t, *scene.anchors, *scene.exposure),
        tiles.gather(scene.truths[index]),
        tiles.gather(scene.flows[index]),
    )
