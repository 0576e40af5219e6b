"""The plan of `repair`: which runs of faulty frames are filled, from what, and by which model.

Such a run is a *gap*. It is interpolated from the good frames on both sides, or extrapolated at an
end of the clip. A gap that is too long or spans a cut is left as it is, and a note gives the
reason. But named frames over a jump cut become a morph, the user's `seam` crosses any cut, and with
no model named, a long gap of named frames is filled if a model passes a `trial` on it.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice

from anytween.analysis.cuts import are_alike
from anytween.analysis.faults import (
    describe_replaced,
)
from anytween.engines.base import EngineSpec
from anytween.jobs.runner import EngineRunner, Request, Target
from anytween.jobs.trial import choose_model, measure_changes, offer_footage, take_context
from anytween.limits import MAX_INPUT_FRAMES
from anytween.progress import Note
from anytween.timeline import TimedFrame, format_frames

MAX_GAP_FRAMES = 12  # rebuilt between two good frames; more would be invention
MAX_EDGE_GAP_FRAMES = 3  # rebuilt from one side only, as at an end of the clip
MAX_GENERATED_GAP_FRAMES = 1000  # in any gap, for a generative engine; they wait in memory
MAX_CHOSEN_GAP_FRAMES = 250  # in any gap, if a trial is to choose the model, or it is a seam
JUMP_RATIO = 2  # of the change at a jump cut, to the next largest around it
MIN_ACTION_RATIO = 0.1  # of the smallest change there, to that next largest
GAP_TOO_LONG = "the gap is too long"
SPANS_CUT = "the gap spans a cut"
TOO_FEW_FRAMES = "there are too few good frames beside the gap"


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
    is_chosen = runner.load_footage or runner.seam != "auto" or (longest and spec.takes_seam)
    max_length = MAX_CHOSEN_GAP_FRAMES if is_chosen else MAX_GAP_FRAMES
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
        chosen, ends_shot = runner, reason == SPANS_CUT
        if length <= max_length and (
            found := _join_sides(runner, list(past), future, length, is_named=longest > 0)
        ):
            (chosen, context), reason = found, None
        elif (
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
        if reason or ends_shot:
            past.clear()
        if not reason:
            yield Request(context, targets, chosen, is_gap=True)


def _join_sides(
    runner: EngineRunner,
    before: list[TimedFrame],
    future: deque[OutputFrame],
    length: int,
    is_named: bool,
) -> tuple[EngineRunner, list[TimedFrame]] | None:
    """Return a runner and its context, if the user chose a seam or named a jump cut's frames."""
    spec, (after, spans_cut) = runner.engine.spec, _read_after(future, length)
    if not (before and after and spec.takes_seam):
        return None
    gap = [frame.timed for frame in islice(future, length)]
    if runner.seam != "auto" or (
        is_named
        and (spans_cut or _has_jump(before[-2:], gap, after[:2]))
        and are_alike(before[-1].frame, after[0].frame)
    ):
        return runner.for_seams("morph"), take_context(spec, before, after)
    return None


def _has_jump(before: list[TimedFrame], gap: list[TimedFrame], after: list[TimedFrame]) -> bool:
    """Return whether the action goes on through a gap's own frames, but for one sudden change.

    That finds the jump cuts that the detector misses. Damage makes two such changes, and a stall
    has no action before its one.
    """
    changes = measure_changes(timed.frame for timed in (*before, *gap, *after))
    *rest, largest = sorted(changes)
    return largest > JUMP_RATIO * rest[-1] and rest[0] >= MIN_ACTION_RATIO * rest[-1]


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


def _read_after(future: Iterable[OutputFrame], length: int) -> tuple[list[TimedFrame], bool]:
    """Return the usable frames of the shot after a gap, and whether a cut lies before them."""
    after: list[TimedFrame] = []
    spans_cut = False
    for index, frame in enumerate(future):
        if frame.cut and after:
            break
        spans_cut |= frame.cut and index > 0
        if index >= length and frame.usable:
            after.append(frame.timed)
    return after, spans_cut


def _choose_context(
    before: list[TimedFrame], future: Iterable[OutputFrame], length: int, spec: EngineSpec
) -> tuple[list[TimedFrame], str | None]:
    """Return the context for a gap and None, or no frames and the reason why it cannot be filled.

    The gap is the first `length` frames of `future`, and `before` holds the usable frames up to it.
    """
    after, spans_cut = _read_after(future, length)
    if spans_cut:
        return [], SPANS_CUT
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
