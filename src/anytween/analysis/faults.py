"""One streaming pass that says what each frame is: a cut, a repeat, damaged, or none."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import chain, islice, pairwise
from typing import Literal

import numpy as np

from anytween.analysis import cuts, damage, repeats
from anytween.analysis.change_type import FrameChange, faint_ratio
from anytween.analysis.repeats import SPECKS, jumps
from anytween.analysis.thumbnail import FrameDiff, ScanEntry, Thumbnail, stepped
from anytween.errors import format_option
from anytween.frame import Frame
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo

# One streaming pass that says what each frame is: a cut, a repeat, damaged, or none.

LOOK_AHEAD = damage.LOOK_AHEAD + cuts.LOOK_AHEAD + repeats.LOOK_AHEAD


@dataclass(frozen=True)
class FrameFlags:
    """A frame and what is wrong with it, or special about it."""

    timed: TimedFrame
    cut: bool = False  # starts a new shot, judged against the last good frame
    repeat: bool = False  # shows the last picture again while the action goes on
    damage: str | None = None  # "solid", "garbled", "undecodable" or "missing"
    frozen_for: int = 0  # ends a freeze of this many frames, too long to be marked as repeats
    blank_for: int = 0  # ends an abrupt run of this many solid frames, too long to be damage
    freezes: bool = False  # starts a freeze that may end in `frozen_for`
    step: FrameDiff | None = field(default=None, compare=False)  # from the last good frame
    # Only `review` sets these.
    effect: bool = False  # looks damaged but is meant, as a flash is: kept, and never blended
    switch: bool = False  # replaces the last picture at once, as a typed letter does
    pause: bool = False  # stays long because the action waits


def scan(frames: Iterable[TimedFrame]) -> Iterator[FrameFlags]:
    """One finding for each frame, in order, reading at most `LOOK_AHEAD` frames beyond it."""
    waiting: deque[TimedFrame] = deque()

    def entries() -> Iterator[ScanEntry]:
        thumbnail = None
        for shown in frames:
            waiting.append(shown)
            thumbnail = Thumbnail.of(shown.frame, thumbnail)
            yield ScanEntry(thumbnail, shown.time, damage.known_damage(shown))

    blank, picture = 0, None
    for entry in repeats.detect_repeats(cuts.detect_cuts(stepped(damage.detect_damage(entries())))):
        blank_for = 0
        if picture and (blank or entry.cut) and entry.thumbnail.blank_beside(picture):
            blank += 1
        elif not entry.damage:
            blank_for = blank if entry.cut and blank > damage.LONGEST_SOLID else 0
            blank, picture = 0, entry.thumbnail
        yield FrameFlags(
            waiting.popleft(),
            entry.cut,
            entry.repeat,
            entry.damage,
            entry.frozen_for,
            blank_for,
            entry.freezes,
            entry.step,
        )


# Dropped frames, which show as gaps in timestamps or in file numbers.

JITTER = Fraction(3, 5)  # of a step: a clock may be this late without having lost a frame


def with_drops(findings: Iterable[FrameFlags], rate: Fraction) -> Iterator[tuple[FrameFlags, int]]:
    """Each finding, and how many frames are missing after it. The last may stay any time."""
    for finding, following in pairwise(chain(findings, [None])):
        if finding:
            missing = math.ceil(finding.timed.duration * rate - 1 - JITTER)
            yield finding, max(0, missing) if following else 0


# Which of the survey's findings are faults, and which are how the footage is meant to be.
#
# Every job sees its input through `review`, so `inspect` lists exactly what `repair` mends.

Repeats = Literal["auto", "smooth", "keep"]

GUESSED_DAMAGE = ("solid", "garbled")  # judged from the picture, so possibly deliberate

WHITE_SHARE = 0.85  # of the peak; video's white is 0.92
TINT_SHARE = 0.1  # of the peak: the most colour in a white flash
STROBE_SECONDS = Fraction(1, 4)  # the longest period of a strobe...
STROBE_FRAMES = 12  # ...which also bounds the frames that wait in memory
PAUSE_STEPS = Fraction(5, 2)  # a shorter wait is one dropped frame, or an uneven clock
PAUSE_TRAVEL = 1.2  # times a usual step's distance; across lost frames it is 1.26 or more
FOOTAGE_RATIO = 1.0  # a thumbnail whose faint ratio is above this is no graphic
SWITCHED_REGIONS = 2  # more separate changes in every frame are many small things in motion


def find_faults(
    frames: Iterable[TimedFrame],
    video: VideoInfo,
    repeats: Repeats = "auto",
    note: Note | None = None,
) -> Iterator[FrameFlags]:
    """One finding for each frame, in which `repeat` and `damage` mark only frames to replace."""
    findings = scan(frames)
    if video.measured:
        findings = _spare_measurements(findings, repeats, note or (lambda _: None))
    else:
        findings = _spare_flashes(_spare_strobes(findings, video.rate))
    if repeats == "keep":
        findings = (replace(finding, repeat=False, frozen_for=0) for finding in findings)
    if not video.measured or video.format.colour in ("rgb", "yuv"):
        findings = _judge_changes(findings, smooth=repeats == "smooth")
    return findings if video.measured else _mark_pauses(findings, video)


def count_drops(
    findings: Iterable[FrameFlags], video: VideoInfo, animated: bool
) -> Iterator[tuple[FrameFlags, int]]:
    """Each reviewed finding, and how many frames were lost after it.

    None are lost in a pause, or in an `animated` image, whose delays are all deliberate.
    """
    for finding, dropped in with_drops(findings, video.rate):
        yield finding, 0 if finding.pause or animated else dropped


def describe_replaced(count: int) -> str:
    """The note of a job that has replaced this many repeats."""
    return f"Replaced {_repeated_frames(count)}; {format_option('repeats', 'keep')} leaves repeats alone."


def _repeated_frames(count: int) -> str:
    """Such as "1 repeated frame" or "1,200 repeated frames"."""
    return f"{count:,} repeated frame{'' if count == 1 else 's'}"


def _as_effect(finding: FrameFlags) -> FrameFlags:
    return replace(finding, damage=None, effect=True)


def _spare_measurements(
    findings: Iterable[FrameFlags], repeats: Repeats, note: Note
) -> Iterator[FrameFlags]:
    """A measurement may equal the last one, or be blank or unlike its neighbours, and be true."""
    repeated = odd = 0
    for number, finding in enumerate(findings):
        if repeats == "auto":
            repeated += finding.repeat
            finding = replace(finding, repeat=False, frozen_for=0)
        if finding.damage in GUESSED_DAMAGE:
            if not odd:
                first_odd = number
            odd += 1
            finding = _as_effect(finding)
        yield replace(finding, blank_for=0)
    if repeated:
        note(
            f"Kept {_repeated_frames(repeated)}, since stacks, images and timed frames may be"
            f" measurements; {format_option('repeats', 'smooth')} replaces repeats."
        )
    if odd:
        others = f" and {odd - 1:,} more" if odd > 1 else ""
        note(
            f"Kept what looks solid or garbled in frame {first_odd}{others}, since it may be a"
            f" measurement; repair {format_option('frames')} rebuilds the frames that it names."
        )


def _spare_flashes(findings: Iterable[FrameFlags]) -> Iterator[FrameFlags]:
    """Decoders and capture cards fail to black, grey or green. White is a flash."""
    last = None
    for finding in findings:
        if finding.damage == "solid" and _is_white(finding.timed.frame):
            finding = _as_effect(finding)
        if finding.blank_for and last and _is_white(last):
            finding = replace(finding, blank_for=0)
        last = finding.timed.frame
        yield finding


def _is_white(frame: Frame) -> bool:
    brightness, *tints = Thumbnail.of(frame).channels.mean(axis=(1, 2))
    return bool(brightness > WHITE_SHARE and np.abs(tints).max(initial=0) < TINT_SHARE)


def _spare_strobes(findings: Iterable[FrameFlags], rate: Fraction) -> Iterator[FrameFlags]:
    """What looks like damage, but comes three times or more at a quick, even beat, is a strobe."""
    longest = min(STROBE_FRAMES, max(4, int(STROBE_SECONDS * rate)))
    source = iter(findings)
    coming = deque(islice(source, 1))
    onsets: deque[int] = deque(maxlen=2)  # where the last runs of damage began
    number, was_odd, strobing = 0, False, False
    while coming:
        odd = coming[0].damage in GUESSED_DAMAGE
        if odd and not was_odd:
            coming.extend(islice(source, max(0, 2 * longest + 1 - len(coming))))
            flags = pairwise(finding.damage in GUESSED_DAMAGE for finding in coming)
            later = [number + n for n, (last, this) in enumerate(flags, 1) if this and not last]
            periods = np.diff([*onsets, number, *later[:2]])
            strobing = any(max(p) <= longest and np.ptp(p) <= 1 for p in pairwise(periods))
            onsets.append(number)
        finding = coming.popleft()
        yield _as_effect(finding) if odd and strobing else finding
        number, was_odd = number + 1, odd
        coming.extend(islice(source, 0 if coming else 1))


def _judge_changes(findings: Iterable[FrameFlags], smooth: bool) -> Iterator[FrameFlags]:
    """Mark switches, and unless all are to be smoothed, keep the repeats that are not in motion."""
    held: FrameFlags | None = None  # the last good frame that is not a repeat
    leads: deque[FrameChange] = deque(maxlen=2)  # the last changes in its shot, up to that frame
    run: list[FrameFlags] = []  # the repeats of that frame that are still to be judged
    froze_in_motion = False
    for finding in chain(findings, [None]):
        if finding and finding.repeat:
            run.append(finding)
            continue
        change = None
        if finding and finding.step and held and not finding.cut:
            change = FrameChange((run[-1] if run else held).timed.frame, finding.timed.frame)
        stalled = bool(run) and (smooth or _is_stall(leads, change))
        yield from (replace(repeat, repeat=stalled) for repeat in run)
        if not finding:
            return
        if finding.freezes:
            froze_in_motion = smooth or _is_stall(leads, None)
        if change and finding.step and not stalled:
            if run:
                switch = change.is_crisp or change.is_switch
            else:
                switch = _is_switch(change, finding.step, leads)
            finding = replace(finding, switch=switch)
        yield finding if froze_in_motion else replace(finding, frozen_for=0)
        run = []
        if not (finding.damage or finding.effect):
            held = finding
            if change:
                leads.append(change)
            else:
                leads.clear()


def _is_stall(before: Sequence[FrameChange], after: FrameChange | None) -> bool:
    """Whether a hold interrupts motion, given the changes before it and the one after, if any."""
    if not after:
        return bool(before) and _is_stall([*before][:-1], before[-1])
    # One typed space only moves the caret, so graphics must have been moving already.
    return after.is_motion and not (after.is_crisp and before and before[-1].is_switch)


def _is_switch(change: FrameChange, step: FrameDiff, before: Sequence[FrameChange]) -> bool:
    """Whether text or graphics change at once. The thumbnails rule out most steps cheaply."""
    if step.sharpest <= SPECKS * step.end.level:
        return False
    if faint_ratio(step.pixels) > FOOTAGE_RATIO:
        return False
    if not change.is_crisp or change.region_count > SWITCHED_REGIONS:
        return False
    return change.is_switch and not (before and change.continues(before[-1]))


def _mark_pauses(findings: Iterable[FrameFlags], video: VideoInfo) -> Iterator[FrameFlags]:
    """Mark each frame that stays long because the action waits, and not because frames are lost."""
    for finding, following in pairwise(chain(findings, [None])):
        if finding and following and finding.timed.duration * video.rate > 1 + JITTER:
            finding = replace(finding, pause=following.switch or _waits(finding, following, video))
        if finding:
            yield finding


def _waits(finding: FrameFlags, following: FrameFlags, video: VideoInfo) -> bool:
    """Whether the picture has moved no further after a long frame than after a usual one."""
    before, across = finding.step, following.step
    if not across or following.cut or finding.timed.duration * video.rate < PAUSE_STEPS:
        return False
    if not before or finding.cut or before.seconds * video.rate > 1 + JITTER:
        return False  # there is no usual step to compare with
    if jumps(replace(across, seconds=before.seconds), [before]):
        return False
    # In fast motion the change levels off, and only the distance moved shows a jump.
    return across.travel <= PAUSE_TRAVEL * before.travel
