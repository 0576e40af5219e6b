"""The repair job, which rebuilds faulty frames, and the inspect job, which only lists them.

`repair` lays the output out as one `OutputFrame` for each frame, the dropped ones included. A run
of faulty ones is a *gap*. Each gap is interpolated from the good frames on both sides, or
extrapolated at an end of the clip. A gap that is too long or spans a cut is left as it is, and a
note gives the reason. With no model named, a long gap of named frames is filled if a model passes a
`trial` on it. Before that, `_fill_holes` rebuilds the pixels that a frame of measurements lacks.
Every other frame passes through untouched.
"""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import accumulate, islice

import numpy as np

from anytween.analysis.faults import (
    FrameFlags,
    RepeatsMode,
    count_drops,
    describe_replaced,
    find_faults,
)
from anytween.analysis.holes import find_holes
from anytween.engines.base import EngineSpec
from anytween.errors import OptionError, format_option
from anytween.jobs.part import find_first_number, is_inside, read_with_context
from anytween.jobs.runner import EngineRunner, Request, Target
from anytween.jobs.stream import VideoStream
from anytween.jobs.trial import REPLAY_CAVEAT, choose_model, offer_footage, take_context
from anytween.limits import MAX_INPUT_FRAMES
from anytween.nodata import patch_frame
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo, format_frames

MAX_GAP_FRAMES = 12  # rebuilt between two good frames; more would be invention
MAX_EDGE_GAP_FRAMES = 3  # rebuilt from one side only, as at an end of the clip
MAX_GENERATED_GAP_FRAMES = 1000  # in any gap, for a generative engine; they wait in memory
MAX_CHOSEN_GAP_FRAMES = 250  # in any gap, if a trial is to choose the model
_HOLE_LIMITS = MAX_GAP_FRAMES, MAX_EDGE_GAP_FRAMES
GAP_TOO_LONG = "the gap is too long"
TOO_FEW_FRAMES = "there are too few good frames beside the gap"


@dataclass
class Faults:
    """What `inspect` found. The fields are the keys of its JSON, and frames are numbered from 0.

    Attributes:
        frames: The number of frames read.
        duration: The clip's length in seconds.
        cuts: The first frame of each shot but the first.
        stalls: The frames that only repeat the one before.
        dropped: For each gap in the timestamps, the frame that it comes "after" and its "count".
        damaged: For each damaged frame, its number as "frame", and its "kind".
    """

    frames: int = 0
    duration: float = 0.0
    cuts: list[int] = field(default_factory=list)
    stalls: list[int] = field(default_factory=list)
    dropped: list[dict[str, int]] = field(default_factory=list)
    damaged: list[dict[str, int | str]] = field(default_factory=list)


@dataclass(frozen=True)
class OutputFrame:
    """One frame's place in the output of `repair`, and what is to be done there.

    Attributes:
        timed: The input frame. For a dropped frame, the one before it, at the dropped one's time.
        number: That frame's number in the input.
        faulty: It is to be rebuilt.
        dropped: It is faulty because the input has no frame here.
        repeat: It is faulty because it repeats the frame before.
        usable: It may serve as context.
        cut: It starts a new shot.
    """

    timed: TimedFrame
    number: int
    faulty: bool = False
    dropped: bool = False
    repeat: bool = False
    usable: bool = True
    cut: bool = False


class RepairLog:
    """Collects which of the input's frames were rebuilt, and which were left and why.

    Attributes:
        numbers: The frames that it reports on, which leaves out a part's context.
        frames: Sets of frame numbers. The key holds the reason for leaving them, or None if they
            were rebuilt, and whether the fault is that frames were dropped after them.
        repeats: How many of the rebuilt frames were repeats.
        holed: The frames whose missing pixels were filled in.
    """

    def __init__(self, numbers: range = range(MAX_INPUT_FRAMES)) -> None:
        self.numbers = numbers
        self.frames: defaultdict[tuple[str | None, bool], set[int]] = defaultdict(set)
        self.repeats = 0
        self.holed: list[int] = []

    def add(self, numbers: Iterable[int], reason: str | None, dropped: bool = False) -> None:
        """Record that these frames were left for `reason`, or rebuilt if that is None."""
        for number in filter(self.numbers.__contains__, numbers):
            self.frames[reason, dropped].add(number)

    def report(self, note: Note) -> None:
        """Give the user one sentence for each outcome."""
        if self.holed:
            note(f"Filled in the missing pixels of {format_frames(self.holed)}.")
        elif not self.frames:
            note("No frame needed repair.")
        for (reason, dropped), numbers in self.frames.items():
            which = ("what was dropped after " if dropped else "") + format_frames(sorted(numbers))
            note(f"Did not rebuild {which}: {reason}." if reason else f"Rebuilt {which}.")
        if self.repeats:
            note(describe_replaced(self.repeats))


def inspect(
    frames: Iterable[TimedFrame],
    info: VideoInfo,
    note: Note | None = None,
    animated: bool = False,
    end: Fraction | None = None,
) -> Faults:
    """Return a clip's cuts, and the faults that `repair` would rebuild or report.

    The frames may include a part's context, which lies before 0 and from `end` on.
    """
    faults = Faults()
    first, frames = find_first_number(frames, info)

    def list_holes() -> Iterator[TimedFrame]:
        for number, (timed, holes) in enumerate(find_holes(frames, *_HOLE_LIMITS), first):
            if holes and is_inside(timed, end):
                faults.damaged.append({"frame": number, "kind": "partial"})
            yield timed

    flagged = find_faults(list_holes() if _may_have_holes(info) else frames, info, note=note)
    for number, (flags, dropped) in enumerate(count_drops(flagged, info.rate, animated), first):
        if not is_inside(flags.timed, end):
            continue
        if dropped:
            faults.dropped.append({"after": number, "count": dropped})
        blanks = range(number - flags.blank_frames, number)
        faults.damaged += [{"frame": blank, "kind": "solid"} for blank in blanks]
        faults.stalls += range(number - flags.frozen_frames, number)
        if flags.repeat:
            faults.stalls.append(number)
        if flags.cut:
            faults.cuts.append(number)
        if flags.damage:
            faults.damaged.append({"frame": number, "kind": flags.damage})
        faults.frames += 1
        faults.duration = float(flags.timed.time + flags.timed.duration)
    faults.damaged.sort(key=lambda entry: entry["frame"])
    return faults


def repair(
    stream: VideoStream,
    runner: EngineRunner,
    named: Sequence[range] | None,
    repeats: RepeatsMode = "auto",
    animated: bool = False,
) -> VideoStream:
    """Rebuild the frames whose numbers are `named`, or else all that are found to be faulty.

    `animated` marks an image such as a GIF, whose long delays are not dropped frames.
    """
    info = stream.info
    stop = info.first_number + info.count
    if named and info.count_known and any(numbers.stop > stop for numbers in named):
        # The count is only an estimate, so the frames are counted before a number is refused.
        count = sum(1 for _ in stream.iter_with_progress("Counting frames", runner.progress))
        _check_frames_exist(named, range(info.first_number, info.first_number + count))

    def frames() -> Iterator[TimedFrame]:
        log = RepairLog(range(info.first_number, stop if stream.end else MAX_INPUT_FRAMES))
        first, source = find_first_number(read_with_context(stream), info)
        if named:
            layout = _lay_out_named(source, first, info, named, repeats)
        else:
            if _may_have_holes(info):
                source = _fill_holes(source, first, info.rate, runner, log)
            flagged = find_faults(source, info, repeats, runner.note)
            layout = _lay_out_detected(count_drops(flagged, info.rate, animated), first, log)
        longest = sum(map(len, named or ()))  # ranges may adjoin
        # Unless the user points at a gap, nothing is invented: the clip may be a record.
        planner = runner if named else replace(runner, load_footage=None)
        made = planner.run_plan(plan(layout, planner, log, longest), info.rate)
        yield from (timed for timed in made if is_inside(timed, stream.end))
        log.report(runner.note)
        if not named and runner.load_footage and (GAP_TOO_LONG, False) in log.frames:
            footage = format_option("model", "footage")
            runner.note(f"{footage} can fill a long gap, but it {REPLAY_CAVEAT}.")

    return VideoStream(info, frames, stream.edits)


def _may_have_holes(info: VideoInfo) -> bool:
    return info.measurement is not None and info.format.dtype.kind == "f"


def _fill_holes(
    frames: Iterable[TimedFrame], first: int, rate: Fraction, runner: EngineRunner, log: RepairLog
) -> Iterator[TimedFrame]:
    """Yield the frames with their holes rebuilt, and every pixel that they have left as it is."""
    for number, (timed, holes) in enumerate(find_holes(frames, *_HOLE_LIMITS), first):
        if holes and runner.engine.spec.generative:
            default = format_option("model", "default")
            log.add([number], f"only part of a frame is missing, which {default} can fill")
        elif holes and number in log.numbers:
            request = Request(holes.context, [Target(timed.time, timed.time, timed.duration)])
            (made,) = runner.submit(request, rate, number)
            if (found := holes.pixels & np.isfinite(made.frame.planes)).any():
                timed = replace(made, frame=patch_frame(timed.frame, made.frame, found))
                log.holed.append(number)
        yield timed


def _check_frames_exist(named: Sequence[range], present: range) -> None:
    """Raise OptionError if a named frame is not among those `present`."""
    for number in max(each[-1] for each in named), min(each[0] for each in named):
        if number not in present:
            raise OptionError(
                f"there is no frame {number}: the clip has frames {present[0]} to {present[-1]}"
            )


def _lay_out_detected(
    flagged: Iterable[tuple[FrameFlags, int]], first: int, log: RepairLog
) -> Iterator[OutputFrame]:
    """Yield an output frame for each input frame, and for each that was dropped after it."""
    for number, (flags, dropped) in enumerate(flagged, first):
        log.add(range(number - flags.frozen_frames, number), "the freeze is too long")
        log.add(range(number - flags.blank_frames, number), "the solid stretch is too long")
        if dropped > MAX_GAP_FRAMES:
            log.add([number], GAP_TOO_LONG, dropped=True)
            dropped = 0
        timed = replace(flags.timed, duration=flags.timed.duration / (dropped + 1))
        faulty = bool(flags.repeat or flags.damage)
        yield OutputFrame(
            timed, number, faulty, repeat=flags.repeat, usable=flags.is_usable, cut=flags.cut
        )
        for index in range(1, dropped + 1):
            stand_in = replace(timed, time=timed.time + index * timed.duration)
            yield OutputFrame(stand_in, number, faulty=True, dropped=True, usable=False)


def _lay_out_named(
    frames: Iterable[TimedFrame],
    first: int,
    info: VideoInfo,
    named: Sequence[range],
    repeats: RepeatsMode,
) -> Iterator[OutputFrame]:
    """Yield an output frame for each input frame, with only the named ones faulty.

    Detection still runs, to find the cuts and to keep other faulty frames out of the context.
    """
    ranges = sorted(named, key=lambda numbers: numbers.start)
    starts = [numbers.start for numbers in ranges]
    # The ranges may overlap, so this holds the furthest stop among the first 0, 1, 2... of them.
    stops = [0, *accumulate((numbers.stop for numbers in ranges), max)]
    pending: deque[tuple[TimedFrame, bool]] = deque()

    def hide_named() -> Iterator[TimedFrame]:
        """Mark the named frames as broken, so that they neither pass for a cut nor hide one."""
        for number, timed in enumerate(frames, first):
            is_named = number < stops[bisect_right(starts, number)]
            pending.append((timed, is_named))
            yield replace(timed, broken=timed.broken or is_named)

    number = -1
    for number, flags in enumerate(find_faults(hide_named(), info, repeats), first):
        timed, is_named = pending.popleft()
        yield OutputFrame(timed, number, faulty=is_named, usable=flags.is_usable, cut=flags.cut)
    _check_frames_exist(named, range(info.first_number, number + 1))


def plan(
    layout: Iterable[OutputFrame], runner: EngineRunner, log: RepairLog, longest: int = 0
) -> Iterator[TimedFrame | Request]:
    """Yield the output in order: the frames that stay, and a request for each gap that is filled.

    A dropped frame that cannot be rebuilt gives its time back to the frame before it. `longest` is
    the most frames that a gap can have, if that is known beforehand.
    """
    last: TimedFrame | None = None  # held back, since it may yet be lengthened
    for item in _replace_gaps(layout, runner, log, longest):
        if last and isinstance(item, OutputFrame) and item.dropped:
            last = replace(last, duration=last.duration + item.timed.duration)
            continue
        if last:
            yield last
        last = item.timed if isinstance(item, OutputFrame) else None
        if isinstance(item, Request):
            yield item
    if last:
        yield last


def _replace_gaps(
    layout: Iterable[OutputFrame], runner: EngineRunner, log: RepairLog, longest: int
) -> Iterator[OutputFrame | Request]:
    """Pass the layout on, with a request in place of each gap that can be filled."""
    source, spec = iter(layout), runner.engine.spec
    # Usable frames of the current shot. Many are kept only if a long gap is known to be coming.
    history = (
        offer_footage(runner, longest, MAX_EDGE_GAP_FRAMES) or runner
    ).engine.spec.history_frames
    past: deque[TimedFrame] = deque(maxlen=history)
    future: deque[OutputFrame] = deque()
    max_length = MAX_CHOSEN_GAP_FRAMES if runner.load_footage else MAX_GAP_FRAMES
    max_length = MAX_GENERATED_GAP_FRAMES if spec.generative else max_length

    def read_ahead(count: int) -> bool:
        """Fill `future` up to `count` frames, and return whether the clip had that many left."""
        future.extend(islice(source, max(0, count - len(future))))
        return len(future) >= count

    while read_ahead(1):
        if future[0].cut:
            past.clear()
        if not future[0].faulty:
            if future[0].usable:
                past.append(future[0].timed)
            yield future.popleft()
            continue
        length = 0  # counted only far enough to know that it is too long
        while length <= max_length and read_ahead(length + 1) and future[length].faulty:
            length += 1
        read_ahead(max(length, MAX_GAP_FRAMES) + 1 + spec.history_frames)
        context, reason = _choose_context(list(past)[-spec.history_frames :], future, length, spec)
        chosen = runner
        if (
            reason == GAP_TOO_LONG
            and length <= max_length
            and (footage := offer_footage(runner, length, MAX_EDGE_GAP_FRAMES))
        ):
            read_ahead(length + 1 + footage.engine.spec.history_frames)
            if found := _try_long_gap(runner, footage, list(past), future, length):
                (chosen, context), reason = found, None
        targets = []
        while read_ahead(1) and future[0].faulty:
            frame = future.popleft()
            log.add([frame.number], reason, frame.dropped)
            if reason:
                yield frame
            else:
                log.repeats += frame.repeat and frame.number in log.numbers
                targets.append(Target(frame.timed.time, frame.timed.time, frame.timed.duration))
        if reason:
            past.clear()
        else:
            yield Request(context, targets, chosen, is_gap=True)


def _try_long_gap(
    runner: EngineRunner,
    footage: EngineRunner,
    past: list[TimedFrame],
    future: deque[OutputFrame],
    length: int,
) -> tuple[EngineRunner, list[TimedFrame]] | None:
    """Return the model that passes a trial on a long gap, if either does, and its context."""
    context, reason = _choose_context(past, future, length, footage.engine.spec)
    if reason:
        return None
    before = [timed for timed in context if timed.time < future[0].timed.time]
    after = context[len(before) :]
    place = format_frames(range(future[0].number, future[length - 1].number + 1))
    rate = Fraction(length) / sum(future[index].timed.duration for index in range(length))
    choice = choose_model(runner, footage, before, length, after, rate, place, may_decline=True)
    if not (choice and choice.suits):
        return None
    return choice.runner, take_context(choice.runner.engine.spec, before, after)


def _choose_context(
    before: list[TimedFrame], future: Iterable[OutputFrame], length: int, spec: EngineSpec
) -> tuple[list[TimedFrame], str | None]:
    """Return the context for a gap and None, or no frames and the reason why it cannot be filled.

    The gap is the first `length` frames of `future`, and `before` holds the usable frames up to it.
    """
    after: list[TimedFrame] = []
    for index, frame in enumerate(future):
        if frame.cut and index > 0:
            if not after:
                return [], "the gap spans a cut"
            break
        if index >= length and frame.usable:
            after.append(frame.timed)
    max_length = MAX_GAP_FRAMES if before and after else MAX_EDGE_GAP_FRAMES
    if length > (MAX_GENERATED_GAP_FRAMES if spec.generative else max_length):
        return [], GAP_TOO_LONG
    if length % spec.block_frames:
        return [], f"the model makes frames in blocks of {spec.block_frames}"
    if max(len(before), len(after)) < spec.footage_frames:
        return [], TOO_FEW_FRAMES
    if before and after:
        return before[-spec.context_frames :] + after[: spec.context_frames], None
    context = before or after[: spec.history_frames]
    if len(context) < (1 if spec.generative else 2):  # it takes two frames to show motion
        return [], TOO_FEW_FRAMES
    return context, None
