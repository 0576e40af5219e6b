"""Training examples: clips, split into context and targets, and followed by the guide as in use."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from anytween.engines.base import Guide
from anytween.engines.normalization import FloatArray, frame_to_array
from anytween.engines.npvp.config import ContextLayout
from anytween.engines.npvp.guided.alignment import TrackedContext, pad_to_cells
from anytween.engines.npvp.guided.config import GuidedConfig, GuidedPreset
from anytween.frame import Frame

# Takes a generator and the most frames that are of use. Returns (T, H, W, C), normalised and NaN
# where missing, with as many of those frames as a shot has, and at least `MIN_CLIP_FRAMES`.
DrawLongClip = Callable[[Generator, int], FloatArray]
Example = dict[str, FloatArray]

MIN_CLIP_FRAMES = 3
SCENE_TARGETS, BATCH_TARGETS = 4, 2  # that the guide is run for, and that one batch takes of them
MAX_BATCH_SCENES = 12
POOL_SCENES = 192  # of each kind
USES_OF_A_SCENE = 7  # running the guide costs more than learning from its result
PAST_SHARE = 0.08  # of the forecasts, which look into the past
KEPT_BLANK_SHARE = 0.25  # of the clips in which nothing changes; the others are drawn again


@dataclass(frozen=True)
class ClipSplit:
    """The indices of a clip's context and targets. `stride` frames make one step."""

    context: list[int]
    targets: list[int]
    stride: int


class GuidedPool:
    """The latest scenes, kept apart by whether they fill a gap, since a batch has one kind."""

    def __init__(
        self, draw: DrawLongClip, guide: Guide, config: GuidedConfig, preset: GuidedPreset
    ):
        self.draw, self.guide, self.config, self.preset = draw, guide, config, preset
        self.scenes = {is_gap: deque[Example](maxlen=POOL_SCENES) for is_gap in (False, True)}

    def draw_batch(self, rng: Generator, pixels: int) -> Example:
        """Add new scenes, and stack enough scenes to have about `pixels` in their anchors."""
        task = self.preset.task
        is_gap = bool(task.before and task.after) if task else rng.random() < self.preset.gap_share
        scenes = self.scenes[is_gap]
        if not scenes:
            scenes.append(self._draw_scene(rng, is_gap))
        count = min(MAX_BATCH_SCENES, max(1, round(pixels / scenes[0]["frames"][:, 0, 0].size)))
        new_count = int(count / USES_OF_A_SCENE + rng.random())
        scenes.extend(self._draw_scene(rng, is_gap) for _ in range(new_count))
        chosen = [_choose_targets(scenes[n], rng) for n in rng.permutation(len(scenes))[:count]]
        return {name: np.stack([scene[name] for scene in chosen]) for name in chosen[0]}

    def _draw_scene(self, rng: Generator, is_gap: bool) -> Example:
        config, stride = self.config, int(rng.integers(self.preset.max_stride)) + 1
        longest = (config.reach + max(config.history, 2 * config.context - 1) - 1) * stride + 1
        while True:
            clip = self.draw(rng, longest)
            is_blank = np.nan_to_num(abs(clip[0] - clip[-1])).mean() < 0.02 * config.knee
            if not is_blank or rng.random() < KEPT_BLANK_SHARE:
                break
        if self.preset.flips:
            clip = np.flip(clip, tuple(axis for axis in (1, 2) if rng.random() < 0.5))
            clip = clip.swapaxes(1, 2) if rng.random() < 0.5 else clip
        split = draw_split(rng, len(clip), config, self.preset.task, is_gap, stride)
        return self._follow(np.ascontiguousarray(clip), split)

    def _follow(self, clip: FloatArray, split: ClipSplit) -> Example:
        """Run the guide on a clip. The context is padded with blank frames to one length."""
        config, cell = self.config, self.config.dimensions.cell
        times, at = ([n / split.stride for n in part] for part in (split.context, split.targets))
        following = int(np.searchsorted(times, at[0]))
        anchors = [n for n in (following - 1, following) if 0 <= n < len(times)]
        tracked = TrackedContext.from_arrays(
            self.guide, config, [*clip[split.context]], times, anchors
        )
        blanks = max(config.history, 2 * config.context) - len(times)
        example = dict(vars(tracked.align()))
        for name in "frames", "velocities", "offsets":
            padding = [(0, 0), (0, blanks)] + [(0, 0)] * (example[name].ndim - 2)
            example[name] = np.pad(example[name], padding)
        targets = [tracked.follow(time) for time in at]
        example["flows"] = np.stack([target.flows for target in targets], 1)
        example["timing"] = np.stack([target.timing for target in targets], 1)
        made = self.guide.synthesize([*map(Frame.from_array, clip[split.context])], times, at, 0)
        guided = [frame_to_array(frame, clip.shape[3]) for frame in made]
        for name, frames in ("guide", guided), ("truth", [*clip[split.targets]]):
            example[name] = np.array([[pad_to_cells(frame, cell) for frame in frames]])
        return example


def draw_split(
    rng: Generator,
    length: int,
    config: GuidedConfig,
    task: ContextLayout | None,
    is_gap: bool,
    stride: int,
) -> ClipSplit:
    """Choose the context and the targets among `length` frames, for a gap or for a forecast.

    The context is mostly as long as the model takes, and its frames are `stride` apart, or less in
    a short clip. Targets may be any of the frames, so a stride teaches fractions of a step.
    """
    stride = max(1, min(stride, (length - 1) // (sum(task) - 1 if task else 8)))
    steps, most = (length - 1) // stride, config.context if is_gap else config.history

    def draw_count(room: int) -> int:
        count = most if rng.random() < 0.6 else int(rng.integers(1, most + 1))
        return max(1, min(max(count, 2 - is_gap), room))

    if task:
        before, hidden, after = min(task.before, most), task.hidden, min(task.after, most)
    elif is_gap:
        before, after = (draw_count((steps + 2) // 3) for _ in range(2))
        room = min(config.reach - 1, steps + 1 - before - after)
        hidden = min(room, int((config.reach + 1) ** rng.random() ** 0.7) - (stride > 1))
    else:
        count = draw_count(max(2, steps // 2))
        hidden = min(config.reach, steps + 1 - count)
        before, after = (0, count) if rng.random() < PAST_SHARE else (count, 0)
    last = before + hidden + after - 1
    context = [n * stride for n in (*range(before), *range(before + hidden, last + 1))]
    first = context[before - 1] + 1 if before else 0
    candidates = range(first, context[before] if after else last * stride + 1)
    targets = rng.choice(candidates, SCENE_TARGETS, replace=len(candidates) < SCENE_TARGETS)
    start = int(rng.integers(length - last * stride))
    return ClipSplit([start + n for n in context], sorted((start + targets).tolist()), stride)


def _choose_targets(scene: Example, rng: Generator) -> Example:
    chosen = rng.permutation(SCENE_TARGETS)[:BATCH_TARGETS]
    return scene | {name: scene[name][:, chosen] for name in ("flows", "timing", "guide", "truth")}
