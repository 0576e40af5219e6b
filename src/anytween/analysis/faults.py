"""Flagging each frame of a clip as a cut, a repeat, damaged, or followed by dropped frames.

`scan` runs the detectors, which judge by appearance alone. `find_faults` then clears the flags of
whatever is meant to be there: flashes, strobes, typing, pauses, and anything in measured data.
Every job sees its input through `find_faults`, so `inspect` lists exactly what `repair` rebuilds.

A *step* is the usual time from one frame to the next: 1 / rate.
"""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import islice, pairwise, takewhile
from typing import Literal

import numpy as np

from anytween.analysis import cuts, damage, repeats
from anytween.analysis.change_type import FrameChange, is_action
from anytween.analysis.frame_comparison import FrameDiff, ScanEntry, Thumbnail, attach_diffs
from anytween.analysis.repeats import is_jump, is_still
from anytween.errors import format_option
from anytween.frame import Frame
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo, is_inside, iter_with_lookahead

# Which repeated frames to replace; see `find_faults`.
RepeatsMode = Literal["auto", "smooth", "keep"]

LOOK_AHEAD_FRAMES = damage.LOOK_AHEAD_FRAMES + cuts.LOOK_AHEAD_FRAMES + repeats.LOOK_AHEAD_FRAMES
APPARENT_DAMAGE = ("solid", "garbled")  # judged from the picture, so possibly deliberate

WHITE_SHARE = 0.7  # of the peak; video's white is 0.92, and a decoder's grey 0.5
WHITE_CHROMA_SHARE = 0.1  # of the peak: the most colour in a white flash
MAX_STROBE_SECONDS = Fraction(1, 4)  # the longest period of a strobe, as garbling can recur too...
MAX_SOLID_STROBE_SECONDS = Fraction(1, 2)  # ...and of one in solid colours
MAX_STROBE_FRAMES = 30  # in a period; two periods may wait in memory
FIELD_CUT_RATIO = 1.5  # of a field's change to that of the frame which is named as a cut
CONTINUOUS_FRAMES = 4  # this many changes in a row are continuous motion; typing has more waits
JITTER_STEPS = Fraction(3, 5)  # a timestamp may be this late without a frame having been lost
MIN_PAUSE_STEPS = Fraction(5, 2)  # a shorter wait is one dropped frame, or an uneven clock
PAUSE_FLOW_RATIO = 1.2  # to the optical flow of a usual step; across lost frames it is 1.26 or more


@dataclass(frozen=True)
class FrameFlags:
    """A frame, and what the detectors found in it.

    Attributes:
        timed: The frame.
        cut: It starts a new shot, judged against the last undamaged frame.
        repeat: It shows the last picture again while the action goes on.
        damage: "solid", "garbled", "undecodable", "missing", or None.
        frozen_frames: The length of the freeze just before it: a run too long to flag as repeats.
        blank_frames: The length of the solid run just before it, if too long to flag as damage.
        starts_freeze: It starts a long hold, whose end may have `frozen_frames` set.
        diff: Its difference from the last undamaged frame, unless it is damaged or the first.
        effect: It looks damaged but is deliberate, as a flash is. It is kept, and never blended.
        switch: It replaces the last picture at once, as a typed letter does.
        pause: It lasts long because the action waits, and not because frames were dropped.

    `scan` leaves the last three False, and `find_faults` sets them.
    """

    timed: TimedFrame
    cut: bool = False
    repeat: bool = False
    damage: str | None = None
    frozen_frames: int = 0
    blank_frames: int = 0
    starts_freeze: bool = False
    diff: FrameDiff | None = field(default=None, compare=False)
    effect: bool = False
    switch: bool = False
    pause: bool = False

    @property
    def is_usable(self) -> bool:
        """Whether the frame shows the action at its own time, so that an engine can go by it."""
        return not (self.damage or self.repeat or self.effect)


@dataclass(frozen=True)
class Transition:
    """The way from one picture to the next.

    Attributes:
        hold: The repeats of the earlier picture.
        flags: The frame that follows them, or None at the end of the clip.
        change: How that frame differs, or None if it is still, damaged or the first of a shot.
        waited: The earlier picture stayed for longer than a step, or is still there.
    """

    hold: list[FrameFlags]
    flags: FrameFlags | None
    change: FrameChange | None
    waited: bool

    @property
    def is_in_shot(self) -> bool:
        """Whether the shot goes on."""
        return self.flags is not None and not self.flags.cut


def find_faults(
    frames: Iterable[TimedFrame],
    info: VideoInfo,
    repeats: RepeatsMode = "auto",
    note: Note | None = None,
    end: Fraction | None = None,
) -> Iterator[FrameFlags]:
    """Yield each frame's flags, with `repeat` and `damage` set only on frames to be replaced.

    `repeats` is "keep" to flag no repeats, "smooth" to flag all that `scan` finds, or "auto" to
    flag those that interrupt motion, and none in measured data. `note` hears what was kept, except
    in a part's context, which lies before 0 and from `end` on.
    """
    flagged, note = scan(frames), note or (lambda _: None)
    if info.dataset:  # one grid on one clock has no shots, and a dry scan is no flash
        flagged = map(_clear_apparent, flagged)
    if info.cuts is not None:
        flagged = _move_cuts_to_fields(_replace_cuts(flagged, info.cuts, info))
    if info.measured:
        flagged = _keep_measurements(flagged, info, repeats, note, end)
    else:
        flagged = _keep_strobes(flagged, APPARENT_DAMAGE, MAX_STROBE_SECONDS * info.rate)
        flagged = _keep_strobes(flagged, ["solid"], MAX_SOLID_STROBE_SECONDS * info.rate)
        flagged = _keep_flashes(flagged)
    if not info.measured or (info.format.colour in ("rgb", "yuv") and not info.dataset):
        flagged = _classify_changes(_iter_transitions(flagged, info.rate), repeats, note, end)
    if repeats == "keep":
        flagged = (replace(flags, repeat=False, frozen_frames=0) for flags in flagged)
    return flagged if info.measured else _flag_pauses(flagged, info.rate)


def scan(frames: Iterable[TimedFrame]) -> Iterator[FrameFlags]:
    """Yield the detectors' flags for each frame, reading at most `LOOK_AHEAD_FRAMES` beyond it."""
    pending: deque[TimedFrame] = deque()  # the frames whose thumbnails are in the detectors

    def iter_entries() -> Iterator[ScanEntry]:
        thumbnail = None
        for timed in frames:
            pending.append(timed)
            thumbnail = Thumbnail.from_frame(timed.frame, thumbnail)
            yield ScanEntry(thumbnail, timed.time, damage.detect_evident_damage(timed))

    entries = attach_diffs(damage.detect_damage(iter_entries()))
    blank_run, last_picture = 0, None
    for entry in repeats.detect_repeats(cuts.detect_cuts(entries)):
        blank_frames, may_be_blank = 0, blank_run or entry.cut  # a blank run starts with a cut
        if last_picture and may_be_blank and entry.thumbnail.is_blank_beside(last_picture):
            blank_run += 1
        elif not entry.damage:
            blank_frames = blank_run if entry.cut and blank_run > damage.MAX_SOLID_FRAMES else 0
            blank_run, last_picture = 0, entry.thumbnail
        yield FrameFlags(
            pending.popleft(),
            cut=entry.cut,
            repeat=entry.repeat,
            damage=entry.damage,
            frozen_frames=entry.frozen_frames,
            blank_frames=blank_frames,
            starts_freeze=entry.starts_freeze,
            diff=entry.diff,
        )


def count_drops(
    flagged: Iterable[FrameFlags], rate: Fraction, animated: bool = False
) -> Iterator[tuple[FrameFlags, int]]:
    """Yield each frame's flags, and how many frames the timestamps show to be dropped after it.

    None are dropped in a pause, after the last frame, which may last any time, or in an `animated`
    image such as a GIF, whose delays are all deliberate.
    """
    for flags, following in iter_with_lookahead(flagged, 1):
        dropped = max(0, math.ceil(flags.timed.duration * rate - 1 - JITTER_STEPS))
        yield flags, dropped if following and not (flags.pause or animated) else 0


def describe_replaced(count: int) -> str:
    """Return the note for a job that has replaced `count` repeated frames."""
    keep = format_option("repeats", "keep")
    return f"Replaced {_format_repeats(count)}; {keep} leaves repeats alone."


def _format_repeats(count: int) -> str:
    """Return words such as "1 repeated frame" or "1,200 repeated frames"."""
    return f"{count:,} repeated frame{'' if count == 1 else 's'}"


def _clear_apparent(flags: FrameFlags) -> FrameFlags:
    """Clear the cut, and any damage that is judged from the picture."""
    damage = None if flags.damage in APPARENT_DAMAGE else flags.damage
    return replace(flags, cut=False, damage=damage)


def _replace_cuts(
    flagged: Iterable[FrameFlags], cuts: Sequence[Fraction], info: VideoInfo
) -> Iterator[FrameFlags]:
    """Flag a cut at each of these times, on the first undamaged frame from there, and no other."""
    last_shot = None
    for flags in flagged:
        timed = flags.timed
        start = timed.time if timed.stored_time is None else timed.stored_time - info.first_time
        shot = bisect_left(cuts, start + min(timed.duration, 1 / info.rate) / 2)
        is_cut = not flags.damage and last_shot not in (None, shot)
        last_shot = last_shot if flags.damage else shot
        yield replace(flags, cut=is_cut, repeat=flags.repeat and not is_cut)


def _move_cuts_to_fields(flagged: Iterable[FrameFlags]) -> Iterator[FrameFlags]:
    """Move a cut to a second field beside it, which has no number, if that changes far more."""
    previous_time, is_moved = None, False
    for flags, later in iter_with_lookahead(flagged, 1):
        time, was_moved, is_moved = flags.timed.stored_time, is_moved, False
        if later and time is not None and flags.cut != later[0].cut and not was_moved:
            named, other = (flags, later[0]) if flags.cut else (later[0], flags)
            is_second_field = time == (other.timed.stored_time if flags.cut else previous_time)
            if is_second_field and named.diff and other.diff:
                is_moved = other.diff.mean > FIELD_CUT_RATIO * named.diff.mean
        yield replace(flags, cut=not flags.cut, repeat=False) if is_moved or was_moved else flags
        previous_time = time


def _keep_measurements(
    flagged: Iterable[FrameFlags],
    info: VideoInfo,
    repeats: RepeatsMode,
    note: Note,
    end: Fraction | None,
) -> Iterator[FrameFlags]:
    """Clear the flags that rest on appearance, and tell the user what was kept.

    A measurement may equal the last one, or be blank or unlike its neighbours, and still be true.
    """
    kept_repeats, kept_damage, number = 0, list[int](), None
    for flags in flagged:
        if is_own := is_inside(flags.timed, end):  # a resumed job starts later than 0
            number = round(flags.timed.time * info.rate) if number is None else number + 1
        if repeats == "auto":
            kept_repeats += flags.repeat and is_own
            flags = replace(flags, repeat=False, frozen_frames=0)
        if flags.damage in APPARENT_DAMAGE:
            kept_damage += [info.first_number + (number or 0)] * is_own
            flags = replace(flags, damage=None, effect=True)
        yield replace(flags, blank_frames=0)
    if kept_repeats:
        note(
            f"Kept {_format_repeats(kept_repeats)}, since stacks, images and timed frames may be"
            f" measurements; {format_option('repeats', 'smooth')} replaces repeats."
        )
    if kept_damage:
        others = f" and {len(kept_damage) - 1:,} more" if len(kept_damage) > 1 else ""
        note(
            f"Kept what looks solid or garbled in frame {kept_damage[0]}{others}, since it may be"
            f" a measurement; repair rebuilds any frame that {format_option('frames')} names."
        )


def _keep_flashes(flagged: Iterable[FrameFlags]) -> Iterator[FrameFlags]:
    """Flag solid white as an effect. Decoders and capture cards fail to black, grey or green."""
    previous = None
    for flags in flagged:
        if flags.damage == "solid" and _is_white(flags.timed.frame):
            flags = replace(flags, damage=None, effect=True)
        if flags.blank_frames and previous and _is_white(previous):
            flags = replace(flags, blank_frames=0)
        previous = flags.timed.frame
        yield flags


def _is_white(frame: Frame) -> bool:
    luma, *chroma = Thumbnail.from_frame(frame).channels.mean(axis=(1, 2))
    return bool(luma > WHITE_SHARE and np.abs(chroma).max(initial=0) < WHITE_CHROMA_SHARE)


def _keep_strobes(
    flagged: Iterable[FrameFlags], kinds: Sequence[str], period_frames: Fraction
) -> Iterator[FrameFlags]:
    """Flag damage of these `kinds` as an effect if it comes three times or more at an even beat.

    The beat must be `period_frames` long or less. Frames are read ahead only where a run of damage
    starts, and only as far as the next two runs of such a beat.
    """
    max_period = min(MAX_STROBE_FRAMES, max(4, math.ceil(period_frames)))
    source = iter(flagged)
    queue = deque(islice(source, 1))
    past_onsets: deque[int] = deque(maxlen=2)  # the frame numbers at which the last runs started
    number, was_damaged, is_strobe = 0, False, False

    def find_next_onset(onset: int) -> Iterator[int]:
        """Yield the number at which the next run starts, if that is within a period of `onset`."""
        for index in range(onset - number + 1, onset - number + 1 + max_period):
            queue.extend(islice(source, max(0, index + 1 - len(queue))))
            if index == len(queue):
                return
            if queue[index].damage in kinds and queue[index - 1].damage not in kinds:
                yield number + index
                return

    while queue:
        is_damaged = queue[0].damage in kinds
        if is_damaged and not was_damaged:
            onsets = [*past_onsets, number]
            for second in find_next_onset(number):
                onsets += [second, *find_next_onset(second)]
            periods = pairwise(np.diff(onsets))
            is_strobe = any(max(pair) <= max_period and np.ptp(pair) <= 1 for pair in periods)
            past_onsets.append(number)
        flags = queue.popleft()
        yield replace(flags, damage=None, effect=True) if is_damaged and is_strobe else flags
        number, was_damaged = number + 1, is_damaged
        if not queue:
            queue.extend(islice(source, 1))


def _iter_transitions(flagged: Iterable[FrameFlags], rate: Fraction) -> Iterator[Transition]:
    """Yield a transition to each frame that is not a repeat, and a last one to the clip's end."""
    hold: list[FrameFlags] = []
    previous: Frame | None = None  # the last one that shows the action
    motion: list[FrameDiff] = []  # the shot's last real change, if it has had one
    for flags in flagged:
        frame, diff = flags.timed.frame, flags.diff
        if flags.repeat:
            hold.append(flags)
        else:
            change, waited = None, bool(hold)
            if not diff or not previous or flags.cut:
                motion = []
            elif not hold and is_still(diff, motion):
                waited = True
            else:
                change, motion = FrameChange(previous, frame), [diff]
                waited = waited or diff.seconds * rate > 1 + JITTER_STEPS
            yield Transition(hold, flags, change, waited)
            hold = []
        if not (flags.damage or flags.effect):
            previous = frame
    yield Transition(hold, None, None, waited=bool(hold))


def _classify_changes(
    transitions: Iterator[Transition], repeats: RepeatsMode, note: Note, end: Fraction | None
) -> Iterator[FrameFlags]:
    """Set `switch`, and clear the repeats and freezes that interrupt no action.

    This keeps the waits between typed letters or slides, which the detectors take for repeats.
    """
    past: deque[Transition] = deque(maxlen=CONTINUOUS_FRAMES)
    kept_repeats, froze_in_action, smooth = 0, False, repeats == "smooth"

    def needs_future(current: Transition) -> bool:
        """Whether the next frames have a say. In steady motion the last ones settle it."""
        last = [*past, current][-CONTINUOUS_FRAMES:]
        return len(last) < CONTINUOUS_FRAMES or any(t.waited or not t.change for t in last)

    for current, future in iter_with_lookahead(transitions, CONTINUOUS_FRAMES - 1, needs_future):
        hold, flags, change = current.hold, current.flags, current.change
        onward = list(takewhile(lambda t: t.is_in_shot, [current, *future]))
        window = [*past, *(onward or [current])]
        if hold:
            in_action = smooth or _is_action(change, window)
            kept_repeats += 0 if in_action else sum(is_inside(held.timed, end) for held in hold)
            yield from (replace(held, repeat=in_action) for held in hold)
        else:
            in_action = not change or _is_continuous(window) or _is_action(change, window)
        if flags and flags.starts_freeze:
            froze_in_action = smooth or _is_action(None, past)
        if flags:
            frozen_frames = flags.frozen_frames if froze_in_action else 0
            switch = change is not None and not (in_action or change.is_lighting)
            yield replace(flags, switch=switch, frozen_frames=frozen_frames)
        past.append(replace(current, hold=[]))
        if not current.is_in_shot:
            past.clear()
    if kept_repeats and repeats == "auto":
        note(
            f"Kept {_format_repeats(kept_repeats)} where the picture switches instead of moving,"
            f" as typed text does; {format_option('repeats', 'smooth')} replaces repeats."
        )


def _is_action(change: FrameChange | None, window: Sequence[Transition]) -> bool:
    """Return whether `change` can be interpolated, given the transitions around it."""
    return is_action(change, [t.change for t in window if t.change], _is_continuous(window))


def _is_continuous(window: Sequence[Transition]) -> bool:
    """Return whether the picture never waits, or changes in `CONTINUOUS_FRAMES` frames in a row."""
    run = 0
    for transition in window:
        run = (0 if transition.waited else run) + bool(transition.change)
        if run == CONTINUOUS_FRAMES:
            return True
    return not any(transition.waited for transition in window)


def _flag_pauses(flagged: Iterable[FrameFlags], rate: Fraction) -> Iterator[FrameFlags]:
    """Set `pause` on each long frame after which the action resumes where it stopped."""
    for flags, later in iter_with_lookahead(flagged, 1):
        if later and flags.timed.duration * rate > 1 + JITTER_STEPS:
            waits = flags.timed.shortened or later[0].switch or _is_pause(flags, later[0], rate)
            flags = replace(flags, pause=waits)
        yield flags


def _is_pause(flags: FrameFlags, following: FrameFlags, rate: Fraction) -> bool:
    """Return whether the picture has moved no further after a long frame than after a usual one."""
    before, across = flags.diff, following.diff
    if not across or following.cut or flags.timed.duration * rate < MIN_PAUSE_STEPS:
        return False
    if not before or flags.cut or before.seconds * rate > 1 + JITTER_STEPS:
        return False  # there is no usual step to compare with
    if is_jump(replace(across, seconds=before.seconds), [before]):
        return False
    # In fast motion the difference saturates, and only the optical flow shows a jump.
    return across.flow_length <= PAUSE_FLOW_RATIO * before.flow_length
