"""Detection of repeated frames, which show the last picture again while the action goes on.

After a lossy codec a repeat is not identical to the frame before it, and a still scene is no fault.
So a *hold*, a run of frames that barely change, is judged against the motion on both sides of it.
It counts as repeats if it is one frame long, if it is part of a cadence such as animation on twos,
or if the picture *jumps* afterwards to catch up. A hold too long to repair is a *freeze*.

Lists of diffs start at the frame or hold in question, run away from it, and end with its shot.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from operator import attrgetter

import numpy as np

from anytween.analysis.frame_comparison import (
    FrameDiff,
    ScanEntry,
    collect_shot_diffs,
    iter_windows,
)

MAX_HOLD_FRAMES = 7  # repeats in a row; more are a freeze, which is only reported
MAX_CADENCE_FRAMES = 5  # repeats of every picture: 10 a second, shown at 60
LOOK_AHEAD_FRAMES = MAX_HOLD_FRAMES + 1  # the frame that ends a hold, and one to compare it with
LOOK_BEHIND_FRAMES = MAX_CADENCE_FRAMES + 2  # the previous hold, and a frame on each side of it

# The noise that x264 adds, up to CRF 28.
STILL_NOISE_LEVELS = 2.0  # `block_max` in a still scene, often with exact holds in between
HOLD_NOISE_LEVELS = 6.0  # `block_max` of a held frame, as the codec refines it...
HOLD_NOISE_CONTRAST_SHARE = 0.15  # ...or this share of the contrast, where units are unknown
PIXEL_NOISE_LEVELS = 8.0  # its usual `pixel_max`...
PIXEL_TO_BLOCK_RATIO = 5.0  # ...which can reach this many times the block's limit; a cursor is more

# A held frame's diff, as a share of the motion on both sides of it.
CLEAR_HOLD_SHARE = 0.18  # by `block_max` and `pixel_max`; real motion dips to 0.24
NOISY_HOLD_SHARE = 0.5  # the same, where codec noise rivals the motion, provided...
MOVING_BLOCKS_SHARE = 0.25  # ...that it is this low in the blocks that move, and a jump follows
ONE_SIDED_FACTOR = 0.6  # tightens the limits at a shot's ends, where motion may just start or stop

# A jump is this many times the diffs on both sides, by any one measure.
JUMP_MEAN_RATIO = 1.25  # no higher, since the mean saturates in fast motion and in fine texture
JUMP_BLOCK_RATIO = 1.5  # by `block_max`, for small moving objects in noise
SATURATED_MEAN_RATIO = 1.03  # in very fast motion this is enough, if...
JUMP_FLOW_RATIO = 1.6  # ...the optical flow is this many times as long...
FLOW_ERROR_PIXELS = 0.3  # ...plus its own error

# The net change across a hold and the frame on each side of it, as a multiple of one frame's.
REVERSAL_RATIO = 0.6  # less, and something has stopped only to go back: a swing, a blink, a flash
NOISY_ADVANCE_RATIO = 1.6  # the least for a noisy hold, which hides three frames' motion or more


def detect_repeats(entries: Iterable[ScanEntry]) -> Iterator[ScanEntry]:
    """Set `repeat` on repeats, and `starts_freeze` and `frozen_frames` at the ends of a freeze."""
    frozen_frames = 0
    motion: list[FrameDiff] = []  # the motion before the current freeze; empty outside a freeze

    def needs_future(past: list[ScanEntry], entry: ScanEntry) -> bool:
        return bool(motion) or _may_start_hold(entry.diff, collect_shot_diffs(past[::-1]))

    windows = iter_windows(entries, LOOK_BEHIND_FRAMES, LOOK_AHEAD_FRAMES, needs_future)
    for past, entry, future in windows:
        candidates = [later for later in (entry, *future) if later.diff]
        before, onward = collect_shot_diffs(past[::-1]), collect_shot_diffs(candidates)
        if entry.cut:
            motion = []
        elif entry.diff and motion and is_hold([entry.diff], motion, NOISY_HOLD_SHARE):
            frozen_frames += 1
        elif entry.diff and motion:  # the freeze ends; without a jump it was a real pause
            if is_jump(entry.diff, motion[:1] + onward[1:2]):
                entry.frozen_frames = frozen_frames
            motion = []
        elif entry.diff and not entry.repeat:
            for repeat in candidates[: _count_repeats(before, onward)]:
                repeat.repeat = True
            recent, hold = _nearest_motion(before), onward[: MAX_HOLD_FRAMES + 1]
            if len(hold) > MAX_HOLD_FRAMES and is_hold(hold, recent):
                frozen_frames, motion = 1, recent
                entry.starts_freeze = True
        yield entry


def _may_start_hold(diff: FrameDiff | None, before: list[FrameDiff]) -> bool:
    """Return whether a frame could start a run of repeats or a freeze, given only its past."""
    if not diff or not before:
        return bool(diff)
    may_repeat = is_hold([diff], before[:1], NOISY_HOLD_SHARE)
    return may_repeat or is_hold([diff], _nearest_motion(before))


def _count_repeats(before: list[FrameDiff], onward: list[FrameDiff]) -> int:
    """Return the length of the longest run of repeats that `onward` starts with, or 0."""
    still = takewhile(lambda d: not before or is_hold([d], before[:1], NOISY_HOLD_SHARE), onward)
    for count in range(min(len(list(still)), MAX_HOLD_FRAMES), 0, -1):
        if _are_repeats(before, onward[:count], onward[count:]):
            return count
    return 0


def _are_repeats(before: list[FrameDiff], hold: list[FrameDiff], after: list[FrameDiff]) -> bool:
    """Return whether `hold` interrupts the motion around it, and is not a real stop."""
    usual = before[:1] + _nearest_motion(after, before[:1])[1:]  # after[0] may be the jump
    if before and after:
        sides = [before[0], after[0]]
        if not is_hold(hold, sides, NOISY_HOLD_SHARE):
            return False
        net_change = FrameDiff(before[0].start, after[0].end, 0).block_max
        advance = net_change / min(side.block_max for side in sides)
        if not is_hold(hold, sides):
            is_likely = advance > NOISY_ADVANCE_RATIO and _is_hold_in_moving_blocks(hold, sides)
            return is_likely and is_jump(after[0], usual)
        if advance < REVERSAL_RATIO:
            return False
    else:
        sides = _nearest_motion(before or after)
        if not (is_hold(hold, sides[:1], factor=ONE_SIDED_FACTOR) and is_hold(hold, sides[1:])):
            return False
    # Nothing real stops for just one frame, or after every frame, so those need no jump.
    cadence = max(_count_held(before), _count_held(after))
    if len(hold) <= min(cadence + 1, MAX_CADENCE_FRAMES):
        return True
    return bool(after) and is_jump(after[0], usual)


def is_hold(
    hold: list[FrameDiff],
    motion: list[FrameDiff],
    share: float = CLEAR_HOLD_SHARE,
    factor: float = 1.0,
) -> bool:
    """Return whether `motion` is real, and all of `hold` is codec noise and under a `share` of it.

    `factor` scales the limits on a held frame's blocks. With no `motion` the answer is False.
    """
    return bool(motion) and all(
        moving.block_max > STILL_NOISE_LEVELS * moving.end.level
        and held.block_max < factor * share * moving.block_max * moving.share_within(held.seconds)
        and _is_codec_noise(held, factor)
        and held.pixel_max < share * moving.pixel_max + PIXEL_NOISE_LEVELS * held.end.level
        for moving in motion
        for held in hold
    )


def _is_codec_noise(diff: FrameDiff, factor: float) -> bool:
    """Return whether a diff is within `factor` times what a codec may change in a held frame."""
    noise = HOLD_NOISE_LEVELS * diff.end.level * diff.end.noise_gain
    limit = max(noise, HOLD_NOISE_CONTRAST_SHARE * diff.end.contrast)
    return max(diff.block_max, diff.pixel_max / PIXEL_TO_BLOCK_RATIO) <= factor * limit


def _is_hold_in_moving_blocks(hold: list[FrameDiff], sides: list[FrameDiff]) -> bool:
    """Return whether `hold` is still in the blocks that move on both sides of it."""
    weights = np.minimum(sides[0].blocks, sides[1].blocks).astype(np.float64)
    before, after, *held = (np.linalg.norm(weights * diff.blocks) for diff in sides + hold)
    return bool(max(held) < MOVING_BLOCKS_SHARE * np.sqrt(before * after))


def _count_held(diffs: list[FrameDiff], motion: list[FrameDiff] | None = None) -> int:
    """Return the length of the hold that follows the first diff, or 0 if its end is out of sight.

    The hold is judged against `motion`, or else against the largest of the later diffs.
    """
    rest = diffs[1:]
    motion = motion or sorted(rest, key=lambda diff: diff.block_max)[-1:]
    count = len(list(takewhile(lambda diff: is_hold([diff], motion), rest)))
    return count if count < len(rest) else 0


def _nearest_motion(
    diffs: list[FrameDiff], motion: list[FrameDiff] | None = None
) -> list[FrameDiff]:
    """Return the first diff and the next that is not part of a hold, where there are such."""
    return diffs[:1] + diffs[1 + _count_held(diffs, motion) :][:1]


def is_still(diff: FrameDiff, motion: list[FrameDiff]) -> bool:
    """Return whether `diff` is only codec noise, in itself or beside any real `motion`."""
    return diff.pixel_max <= PIXEL_NOISE_LEVELS * diff.end.level or is_hold([diff], motion)


def is_jump(diff: FrameDiff, usual: list[FrameDiff]) -> bool:
    """Return whether `diff` is clearly larger than each `usual` diff, allowing for its time."""

    def exceeds(measure: Callable[[FrameDiff], float], ratio: float, margin: float = 0.0) -> bool:
        return all(
            diff.share_within(other.seconds) * measure(diff) > ratio * measure(other) + margin
            for other in usual
        )

    mean, block_max, flow = map(attrgetter, ("mean", "block_max", "flow_length"))
    if exceeds(mean, JUMP_MEAN_RATIO) or exceeds(block_max, JUMP_BLOCK_RATIO):
        return True
    return exceeds(mean, SATURATED_MEAN_RATIO) and exceeds(flow, JUMP_FLOW_RATIO, FLOW_ERROR_PIXELS)
