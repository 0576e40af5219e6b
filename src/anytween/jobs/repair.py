"""Rebuilding stalled, dropped and damaged frames, and leaving all others alone."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from anytween.analysis.faults import (
    FrameFlags,
    Repeats,
    count_drops,
    describe_replaced,
    find_faults,
)
from anytween.engines.base import EngineSpec
from anytween.errors import OptionError
from anytween.jobs.runner import EngineRunner, Request, Target
from anytween.jobs.stream import VideoStream
from anytween.progress import Note, Progress
from anytween.timeline import TimedFrame, VideoInfo, format_frames

# Rebuilding stalled, dropped and damaged frames, and leaving all others alone.

LONGEST_GAP = 12  # frames rebuilt between two good ones; more would be invention
LONGEST_END = 3  # frames rebuilt at an end of the clip, from one side only
LONGEST_INVENTED = 1000  # frames in any gap, for an engine that invents; they wait in memory
TOO_LONG = "the gap is too long"


@dataclass(frozen=True)
class OutputFrame:
    """One frame's place in the result."""

    shown: TimedFrame  # for a dropped frame, the one before it at the dropped frame's time
    number: int  # in the input
    bad: bool = False  # to be rebuilt
    dropped: bool = False
    usable: bool = True  # as context
    cut: bool = False
    repeat: bool = False  # bad because it repeats the frame before


class RepairLog:
    """Which of the input's frames were rebuilt, and which were left and why."""

    def __init__(self) -> None:
        # By obstacle, if there was one, and by whether these are frames that gaps follow.
        self.frames: defaultdict[tuple[str | None, bool], set[int]] = defaultdict(set)
        self.repeats = 0  # how many of the rebuilt frames were repeats

    def add(self, numbers: Iterable[int], obstacle: str | None, dropped: bool = False) -> None:
        for number in numbers:
            self.frames[obstacle, dropped].add(number)

    def tell(self, note: Note) -> None:
        if not self.frames:
            note("No frame needed repair.")
        for (obstacle, dropped), numbers in self.frames.items():
            which = ("what was dropped after " if dropped else "") + format_frames(sorted(numbers))
            note(f"Did not rebuild {which}: {obstacle}." if obstacle else f"Rebuilt {which}.")
        if self.repeats:
            note(describe_replaced(self.repeats))


def repair(
    reel: VideoStream,
    maker: EngineRunner,
    named: Sequence[range] | None,
    repeats: Repeats = "auto",
    animated: bool = False,
) -> VideoStream:
    """Rebuild the `named` frames, or else all that are found to be faulty.

    The long delays of an `animated` image are not dropped frames.
    """
    rate = reel.info.rate
    if named and reel.info.count_known:
        _check_early(reel, named, maker.progress)

    def frames() -> Iterator[TimedFrame]:
        tally = RepairLog()
        if named:
            cells = _named(reel, named, repeats)
        else:
            findings = find_faults(reel.frames(), reel.info, repeats, maker.note)
            cells = _found(count_drops(findings, reel.info, animated), tally)
        yield from maker.run_plan(plan(cells, maker.engine.spec, tally), rate)
        tally.tell(maker.note)

    return replace(reel, frames=frames)


def _check_early(reel: VideoStream, named: Sequence[range], progress: Progress) -> None:
    """The reel's count is an estimate, so frames are counted before a number is refused."""
    if any(span.stop > reel.info.count for span in named):
        _check(named, sum(1 for _ in reel.iter_with_progress("Counting frames", progress)))


def _check(named: Sequence[range], count: int) -> None:
    if (last := max(span[-1] for span in named)) >= count:
        raise OptionError(f"there is no frame {last}: the clip has frames 0 to {count - 1}")


def _found(findings: Iterable[tuple[FrameFlags, int]], tally: RepairLog) -> Iterator[OutputFrame]:
    for number, (finding, dropped) in enumerate(findings):
        tally.add(range(number - finding.frozen_for, number), "the freeze is too long")
        tally.add(range(number - finding.blank_for, number), "the solid stretch is too long")
        shown, bad = finding.timed, bool(finding.repeat or finding.damage)
        if dropped > LONGEST_GAP:
            tally.add([number], TOO_LONG, dropped=True)
            dropped = 0
        step = shown.duration / (dropped + 1)
        usable = not (bad or finding.effect)
        yield OutputFrame(
            replace(shown, duration=step),
            number,
            bad,
            usable=usable,
            cut=finding.cut,
            repeat=finding.repeat,
        )
        for i in range(1, dropped + 1):
            place = replace(shown, time=shown.time + i * step, duration=step)
            yield OutputFrame(place, number, bad=True, dropped=True, usable=False)


def _named(reel: VideoStream, named: Sequence[range], repeats: Repeats) -> Iterator[OutputFrame]:
    spans = sorted(named, key=lambda span: span.start)
    starts = [span.start for span in spans]
    reaches = [0, *accumulate((span.stop for span in spans), max)]  # spans may overlap
    originals: deque[tuple[TimedFrame, bool]] = deque()

    def marked() -> Iterator[TimedFrame]:
        """As broken, named frames are neither taken for cuts nor allowed to hide one."""
        for number, shown in enumerate(reel.frames()):
            bad = number < reaches[bisect_right(starts, number)]
            originals.append((shown, bad))
            yield replace(shown, broken=shown.broken or bad)

    number = -1
    for number, finding in enumerate(find_faults(marked(), reel.info, repeats)):
        shown, bad = originals.popleft()
        usable = not (finding.damage or finding.repeat or finding.effect)
        yield OutputFrame(shown, number, bad, usable=usable, cut=finding.cut)
    _check(named, number + 1)


def plan(
    cells: Iterable[OutputFrame], needs: EngineSpec, tally: RepairLog
) -> Iterator[TimedFrame | Request]:
    """Good frames as they are, and a request for each gap that can be filled honestly."""
    source = iter(cells)
    coming: deque[OutputFrame] = deque()
    past: deque[TimedFrame] = deque(maxlen=needs.history)
    last: TimedFrame | None = None  # held back, since frames that stay dropped lengthen it

    def read(count: int) -> bool:
        while len(coming) < count and (cell := next(source, None)):
            coming.append(cell)
        return bool(coming)

    while read(1):
        if coming[0].cut:
            past.clear()
        if not coming[0].bad:
            cell = coming.popleft()
            yield from [last] if last else []
            last = cell.shown
            past.extend([cell.shown] if cell.usable else [])
            continue
        length, longest = 0, LONGEST_INVENTED if needs.generative else LONGEST_GAP
        while length < len(coming) and coming[length].bad and length <= longest:
            length += 1
            read(length + 1)
        read(max(length, LONGEST_GAP) + 1 + needs.history)
        context, obstacle = _context(list(past), list(coming), length, needs)
        slots = []
        while read(1) and coming[0].bad:
            cell = coming.popleft()
            tally.add([cell.number], obstacle, cell.dropped)
            if not obstacle:
                tally.repeats += cell.repeat
                slots.append(Target(cell.shown.time, cell.shown.time, cell.shown.duration))
            elif cell.dropped and last:
                last = replace(last, duration=last.duration + cell.shown.duration)
            else:
                yield from [last] if last else []
                last = cell.shown
        if obstacle:
            past.clear()
        else:
            yield from [last] if last else []
            last = None
            yield Request(context, slots)
    yield from [last] if last else []


def _context(
    past: list[TimedFrame], coming: list[OutputFrame], length: int, needs: EngineSpec
) -> tuple[list[TimedFrame], str | None]:
    """The frames to rebuild the first `length` of `coming` from, or why there are none."""
    after: list[TimedFrame] = []
    for index, cell in enumerate(coming):
        if cell.cut and index:
            if after:
                break
            return [], "the gap spans a cut"
        after += [cell.shown] if index >= length and cell.usable else []
    longest = (
        LONGEST_INVENTED if needs.generative else LONGEST_GAP if past and after else LONGEST_END
    )
    if length > longest:
        return [], TOO_LONG
    if length % needs.block:
        return [], f"the model makes frames in blocks of {needs.block}"
    if past and after:
        return past[-needs.context :] + after[: needs.context], None
    context = past or after[: needs.history]
    enough = len(context) > (0 if needs.generative else 1)
    return context, None if enough else "there are too few good frames beside the gap"


# Listing what is wrong with a clip.


@dataclass
class Faults:
    """Frames are numbered from 0, in the order in which they are read."""

    frames: int = 0
    duration: float = 0.0  # seconds
    cuts: list[int] = field(default_factory=list)  # the first frame of each new shot
    stalls: list[int] = field(default_factory=list)  # frames that only repeat the one before
    dropped: list[dict[str, int]] = field(default_factory=list)  # `count` are lost `after` a frame
    damaged: list[dict[str, int | str]] = field(default_factory=list)  # each `frame` and its `kind`


def inspect(
    frames: Iterable[TimedFrame], video: VideoInfo, note: Note | None = None, animated: bool = False
) -> Faults:
    """The cuts, and the faults that `repair` would mend or report."""
    faults = Faults()
    findings = find_faults(frames, video, note=note)
    for number, (finding, dropped) in enumerate(count_drops(findings, video, animated)):
        if dropped:
            faults.dropped.append({"after": number, "count": dropped})
        blanks = range(number - finding.blank_for, number)
        faults.damaged += [{"frame": blank, "kind": "solid"} for blank in blanks]
        faults.stalls += range(number - finding.frozen_for, number + finding.repeat)
        if finding.cut:
            faults.cuts.append(number)
        if finding.damage:
            faults.damaged.append({"frame": number, "kind": finding.damage})
        faults.frames = number + 1
        faults.duration = float(finding.timed.time + finding.timed.duration)
    return faults
