"""The schedule of diagonal denoising: each frame's noise level at each step, and the windows.

Frames are indexed from the start of the gap, so the context before it has negative indices. New
frames enter at the highest noise level, T, beside the context on each side, and every frame loses
one level a step. So noise rises from each context towards the middle of the gap.

The backbone sees only `width` frames at once, so each step covers the noisy frames with windows.
This module is integer arithmetic alone.
"""

import math
from dataclasses import dataclass

TILED_CONTEXT_FRAMES = 4  # of each context, nearest the gap, that tiles also denoise


@dataclass(frozen=True)
class DenoisingWindow:
    """The frames of one call to the backbone, and those of its outputs that are used."""

    frames: range
    weights: dict[int, int]  # by frame, for the mean over overlapping windows


@dataclass(frozen=True)
class DiagonalSchedule:
    """When each frame of a gap enters, and its noise level at each step (Eq. 3, with min for max).

    With no context after it, the whole gap grows from the left, as FIFO-Diffusion's queue does.
    """

    before: int  # frames of context
    length: int  # frames in the gap
    after: int  # frames of context
    max_level: int  # T
    frames_per_step: int = 1  # that enter on each side
    clean_context: bool = False  # the contexts stay at level 0
    overrun: int = 0  # frames beyond the gap's end that go on entering a queue

    @property
    def middle(self) -> int:
        """The index of the right side's first frame."""
        return (self.length + 1) // 2 if self.after else self.length + self.overrun

    @property
    def steps(self) -> int:
        """The number of steps after which the whole gap is clean."""
        return self.max_level + self.get_entry_step(min(self.middle, self.length) - 1)

    def get_entry_step(self, i: int) -> int:
        """Return the step at whose start frame i is at level T. For context it is 0 or less."""
        return (i if i < self.middle else self.length - 1 - i) // self.frames_per_step + 1

    def get_level(self, i: int, step: int) -> int:
        """Return the noise level of frame i at the start of `step`. Level 0 is clean."""
        if self.clean_context and not 0 <= i < self.length:
            return 0
        return max(0, self.max_level + self.get_entry_step(i) - step)

    def get_existing(self, step: int) -> tuple[range, range]:
        """Return the frames of the left and right sides that have entered by `step`."""
        entered = step * self.frames_per_step
        left = range(-self.before, min(entered, self.middle))
        return left, range(max(self.length - entered, self.middle), self.length + self.after)

    def get_noisy(self, step: int) -> tuple[range, range]:
        """Return the frames of the left and right sides that `step` denoises."""
        done = (step - self.max_level) * self.frames_per_step  # negative while context is noisy
        done = max(done, 0) if self.clean_context else done
        noisy = range(done, self.length - done if self.after else self.middle)
        left, right = self.get_existing(step)
        return _intersect(left, noisy), _intersect(right, noisy)

    def plan_sweeps(self, step: int, width: int) -> list[DenoisingWindow]:
        """Return CPAG's windows, in its three phases (Appendices C and D).

        Each side is swept inwards until the two meet. Then one sweep changes direction at every
        step, until the noisy frames fit in a single window.
        """
        runs = self._get_runs(step)
        if len(runs) == 2:
            left, right = runs
            return _sweep(*left, width, forward=True) + _sweep(*right, width, forward=False)
        noisy, existing = runs[0]
        if len(noisy) > width:
            return _sweep(noisy, existing, width, forward=step % 2 == 0)
        return [DenoisingWindow(_centre_window(noisy, existing, width), dict.fromkeys(noisy, 1))]

    def plan_queue(self, step: int, width: int) -> list[DenoisingWindow]:
        """Return FIFO-Diffusion's lookahead windows, over the left side alone."""
        return _look_ahead(self.get_noisy(step)[0], self.get_existing(step)[0], width)

    def plan_tiles(self, step: int, width: int) -> list[DenoisingWindow]:
        """Return windows that overlap by a quarter, over the gap and the context nearest to it."""
        near = range(-TILED_CONTEXT_FRAMES, self.length + TILED_CONTEXT_FRAMES)
        windows = []
        for noisy, existing in self._get_runs(step):
            windows += _tile(_intersect(noisy, near), _intersect(existing, near), existing, width)
        return windows

    def _get_runs(self, step: int) -> list[tuple[range, range]]:
        """Return the noisy and the existing frames of each side, or of both once they have met."""
        left, right = self.get_existing(step)
        noisy_left, noisy_right = self.get_noisy(step)
        if left.stop < right.start:
            return [(noisy_left, left), (noisy_right, right)]
        noisy = range(noisy_left.start, max(noisy_left.stop, noisy_right.stop))
        return [(noisy, range(left.start, right.stop))]


def _look_ahead(noisy: range, existing: range, width: int) -> list[DenoisingWindow]:
    """Cover `noisy` with windows that each denoise their later half, and only read the earlier."""
    half = max(1, width // 2)
    parts = (_intersect(range(start, start + half), noisy) for start in noisy[::half])
    return [_end_window_at(part, existing, width) for part in parts]


def _sweep(noisy: range, existing: range, width: int, forward: bool) -> list[DenoisingWindow]:
    """Cover `noisy` with one whole window and then lookahead windows, from either end."""
    if not forward:
        windows = _sweep(_negate(noisy), _negate(existing), width, forward=True)
        return [DenoisingWindow(_negate(w.frames), {-i: 1 for i in w.weights}) for w in windows]
    if not noisy:
        return []
    first = _end_window_at(noisy[:width], existing, width)
    return [first, *_look_ahead(noisy[width:], existing, width)]


def _tile(noisy: range, limits: range, existing: range, width: int) -> list[DenoisingWindow]:
    """Cover `noisy`, and a margin within `limits`, with the fewest windows overlapping by 1/4.

    A window's weights are triangular, so that each counts most at its middle.
    """
    if not noisy:
        return []
    margin = width // 8
    span = _intersect(range(noisy.start - margin, noisy.stop + margin), limits)
    if len(span) <= width:
        return [DenoisingWindow(_centre_window(span, existing, width), dict.fromkeys(noisy, 1))]
    count = math.ceil((len(span) - 2 * margin) / (width - 2 * margin))
    windows = []
    for number in range(count):
        start = span.start + number * (len(span) - width) // (count - 1)
        frames = range(start, start + width)
        weights = {i: min(i - start + 1, frames.stop - i) for i in _intersect(frames, noisy)}
        windows.append(DenoisingWindow(frames, weights))
    return windows


def _end_window_at(noisy: range, existing: range, width: int) -> DenoisingWindow:
    """Return a window that denoises `noisy`, and reads as many earlier frames as it can."""
    frames = _clamp_window(noisy.stop - width, existing, width)
    return DenoisingWindow(frames, dict.fromkeys(noisy, 1))


def _centre_window(frames: range, existing: range, width: int) -> range:
    """Return `width` existing frames with `frames` as near their middle as possible."""
    return _clamp_window(frames.start - (width - len(frames)) // 2, existing, width)


def _clamp_window(start: int, existing: range, width: int) -> range:
    """Return `width` frames from `start`, shifted to lie within `existing`, or all of those."""
    start = max(existing.start, min(start, existing.stop - width))
    return _intersect(range(start, start + width), existing)


def _intersect(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _negate(frames: range) -> range:
    return range(1 - frames.stop, 1 - frames.start)
