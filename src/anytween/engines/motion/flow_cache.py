"""Measuring the optical flow around a gap, and keeping it for the gaps beside it."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeVar

from numpy.typing import NDArray

from anytween.engines.executor import Lazy, count_tasks_ahead
from anytween.engines.motion.flow import Match, match_pair
from anytween.engines.motion.normalize import Downscaled, normalize_pair
from anytween.engines.motion.ops import Field
from anytween.engines.motion.presets import Scale
from anytween.engines.motion.scrolling import MAX_PIXELS, follow_scrolling
from anytween.engines.motion.trajectory import Gap, build_gap
from anytween.frame import Frame

T = TypeVar("T")

# How far a frame lies beyond an anchor, in lengths of the gap:
MIN_REACH, MAX_REACH = 1e-4, 2.5  # outside these it says little about the anchor's speed
LONG_GAP_REACH = 0.4  # within this the gap is long, and that speed is a guide across it


@dataclass(frozen=True)
class Context:
    """The known frames of one request, with their times. Gap `n` lies before frame `n`."""

    frames: Sequence[Frame]
    times: Sequence[float]

    def __getitem__(self, part: slice) -> "Context":
        return Context(self.frames[part], self.times[part])

    def reversed(self) -> "Context":
        """Return the same frames with time running backwards."""
        return Context(self.frames[::-1], [-time for time in self.times[::-1]])

    def reaches(self, gap: int) -> tuple[float, float]:
        """Return how far the frame beyond each anchor lies, in gaps; 0 if there is none to use."""
        times = self.times
        before = times[gap - 1] - times[gap - 2] if gap > 1 else 0
        after = times[gap + 1] - times[gap] if gap + 1 < len(times) else 0
        first, second = (step / (times[gap] - times[gap - 1]) for step in (before, after))
        return first * (MIN_REACH < first <= MAX_REACH), second * (MIN_REACH < second <= MAX_REACH)

    def frames_around(self, gap: int) -> Sequence[Frame]:
        """Return a gap's anchors, and the frames beyond them that are near enough to use."""
        before, after = self.reaches(gap)
        return self.frames[gap - 1 - bool(before) : gap + 1 + bool(after)]

    def is_long(self, gap: int) -> bool:
        """Return whether a gap is far longer than the steps on both sides of it."""
        return all(0 < reach < LONG_GAP_REACH for reach in self.reaches(gap))


class FlowCache:
    """The latest frames' downscaled pictures and optical flow, each of which serves three gaps.

    Threads may share it. It does not keep the frames themselves alive.
    """

    def __init__(self) -> None:
        slots = 2 * count_tasks_ahead() + 4  # a picture and a pair of matches for each frame in use
        self._get_slots: Callable[[Scale], Callable[..., Lazy[Any]]] = cache(
            lambda scale: lru_cache(slots)(lambda *key: Lazy())
        )

    def measure_flow(self, context: Context, gap: int, scale: Scale) -> Gap:
        """Normalise the frames around a gap, match each to the next, and search for blobs."""
        frames, reaches = context.frames, context.reaches(gap)
        # The latest pair comes first, since other threads are already at work on the earlier ones.
        after = self._get_matches(scale, frames[gap : gap + 2])[0] if reaches[1] else None
        before = self._get_matches(scale, frames[gap - 2 : gap])[1] if reaches[0] else None
        hints = [
            match.flow / -reach if match and reach < LONG_GAP_REACH else None
            for match, reach in zip((before, after), reaches, strict=True)
        ]
        anchors = frames[gap - 1 : gap + 1]
        if all(hint is None for hint in hints):
            across = self._get_matches(scale, anchors)
        else:
            across = self.get(
                lambda: self._match(scale, anchors, hints),
                scale,
                context.frames_around(gap),
                reaches,
            )
        return build_gap(across, (before, after), reaches, scale.blobs)

    def match_neighbour(self, context: Context, index: int, side: int, scale: Scale) -> Match:
        """Match a frame to the next one, or with a `side` of -1 to the one before."""
        gap = index + (side > 0)
        if context.is_long(gap):
            return self.measure_flow(context, gap, scale)[side < 0].across
        return self._get_matches(scale, context.frames[gap - 1 : gap + 1])[side < 0]

    def _get_matches(self, scale: Scale, pair: Sequence[Frame]) -> tuple[Match, Match]:
        return self.get(lambda: self._match(scale, pair), scale, pair)

    def _match(
        self, scale: Scale, pair: Sequence[Frame], hints: Sequence[Field | None] = ()
    ) -> tuple[Match, Match]:
        def read_lumas() -> list[NDArray[Any]]:
            size, step = pair[0].size_within_area(MAX_PIXELS), -1 if scale.rotate180 else 1
            return [frame.to_grey(size)[::step, ::step] for frame in pair]

        one, other = (self._downscale(scale, frame) for frame in pair)
        first, second = normalize_pair(one, other, scale.has_highlights)
        return follow_scrolling(match_pair(first, second, scale.strides, hints), read_lumas)

    def _downscale(self, scale: Scale, frame: Frame) -> Downscaled:
        size = scale.working_size(frame.size)
        small = self.get(lambda: Downscaled.from_frame(frame, size), scale, [frame])
        return small.rotate180() if scale.rotate180 else small

    def get(
        self, compute: Callable[[], T], scale: Scale, frames: Sequence[Frame], *key: object
    ) -> T:
        """Return the value kept for these frames and this key, or else compute and keep it."""
        slot: Lazy[T] = self._get_slots(scale)(*key, *map(weakref.ref, frames))
        return slot.get(compute)
