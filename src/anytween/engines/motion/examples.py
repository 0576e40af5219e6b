"""Training examples: pairs of frames with their optical flow and true in-betweens, augmented."""

from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from anytween.engines.motion.flow import CELL, match
from anytween.engines.recipe import DrawSyntheticClip, TrainingBatch

SCENE, CROP = 192, 128  # matching sees the larger picture, as it does in use
BATCH = 8  # also how often a scene is used, since each batch adds one
POOL = 3000
CAREFUL = 0.4  # the share of examples whose optical flow is smoothed
GAPS = {2: 0.48, 3: 0.07, 4: 0.27, 6: 0.15, 8: 0.03}


@dataclass(frozen=True)
class Example:
    images: Tensor  # (2 + targets, H, W), anchors first
    matches: Tensor  # (anchor, across or beyond, 6, h, w)
    steps: Tensor  # (anchor,)
    times: Tensor  # (targets,)
    travels: Tensor  # (targets, 2, h, w)


class Pool:
    """Matching costs as much as learning, so each example serves several batches."""

    def __init__(self, draw: DrawSyntheticClip):
        self.draw, self.examples = draw, deque[Example](maxlen=POOL)

    def batch(self, rng: np.random.Generator) -> TrainingBatch:
        pool = self.examples
        pool.extend(_example(self.draw, rng) for _ in range(1 if pool else 4 * BATCH))
        varied = [_vary(pool[i], rng) for i in rng.integers(len(pool), size=BATCH)]
        return default_collate(varied)  # type: ignore[no-any-return]


def _example(draw: DrawSyntheticClip, rng: np.random.Generator) -> Example:
    gap = int(rng.choice(list(GAPS), p=list(GAPS.values())))
    step = 1 if rng.random() < (0.8 if gap > 4 else 0.12) else gap
    take = draw(rng, gap + 2 * step + 1, SCENE)
    start, end = step, step + gap
    hidden = [start + 1 + int(i) for i in rng.permutation(gap - 1)[:3]]
    frames = [take.frame(time) for time in (0, end + step, start, end, *hidden)]
    before, after, first, second = (
        cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA).astype(np.uint8)
        for frame in frames[:4]
    )
    careful = rng.random() < CAREFUL
    matches = [
        [match(anchor, other, careful=careful) for other in others]
        for anchor, others in ((first, (second, before)), (second, (first, after)))
    ]
    return Example(
        torch.from_numpy(np.stack(frames[2:])),
        torch.from_numpy(np.array(matches)).half(),
        torch.full((2,), step / gap),
        (torch.tensor(hidden) - start) / gap,
        torch.from_numpy(np.stack([take.compute_flow(t, start, end, CELL) for t in hidden])).half(),
    )


def _vary(example: Example, rng: np.random.Generator) -> TrainingBatch:
    """One target of the example: cropped, mirrored, perhaps reversed, with less context."""
    target = int(rng.integers(len(example.times)))
    spare, cells = (SCENE - CROP) // CELL, CROP // CELL
    x, y = (int(n) for n in rng.integers(-2, spare + 3, 2).clip(0, spare))
    images = example.images[[0, 1, 2 + target], y * CELL :, x * CELL :][:, :CROP, :CROP] / 255
    matches = example.matches[..., y : y + cells, x : x + cells].float().unflatten(2, (2, 3))
    travel = example.travels[target, :, y : y + cells, x : x + cells].float()
    t = example.times[target]
    for axis in (0, 1):
        if rng.random() < 0.5:
            images, matches, travel = (field.flip(-1 - axis) for field in (images, matches, travel))
            matches[..., axis, :, :] *= -1
            travel[axis] *= -1
    if rng.random() < 0.5:
        images, matches, travel = images.mT, matches[..., [1, 0, 2], :, :].mT, travel.flip(0).mT
    if rng.random() < 0.5:
        images, matches, travel, t = images[[1, 0, 2]], matches.flip(0), -travel, 1 - t
    gain = float(np.exp(rng.normal(0.05, 0.2)))
    matches[:, :, 0, 2] *= gain
    known = (rng.random(2) > 0.07) & (rng.random() > 0.18)
    return {
        "images": images * (gain if rng.random() < 0.7 else -gain),
        "matches": matches.flatten(2, 3),
        "steps": example.steps * torch.from_numpy(known),
        "t": t.view(1, 1, 1),
        "travel": travel,
    }
