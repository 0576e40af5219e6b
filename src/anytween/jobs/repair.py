"""Rebuilding stalled, dropped and damaged frames, and leaving all others alone."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from anytween.analysis.review import Repeats, count_drops, describe_replaced, review
from anytween.analysis.survey import Finding
from anytween.engines.contract import Needs
from anytween.errors import OptionError
from anytween.jobs.listing import listed
from anytween.jobs.reel import Reel
from anytween.jobs.requests import Maker, Request, Slot
from anytween.timeline import Note, Progress, Shown

LONGEST_GAP = 12  # frames rebuilt between two good ones; more would be invention
LONGEST_END = 3  # frames rebuilt at an end of the clip, from one side only
LONGEST_INVENTED = 1000  # frames in any gap, for an engine that invents; they wait in memory
TOO_LONG = "the gap is too long"


@dataclass(frozen=True)
class Cell:
    """One frame's place in the result."""

    shown: Shown  # for a dropped frame, the one before it at the dropped frame's time
    number: int  # in the input
    bad: bool = False  # to be rebuilt
    dropped: bool = False
    usable: bool = True  # as context
    cut: bool = False
    repeat: bool = False  # bad because it repeats the frame before


class Tally:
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
            which = ("what was dropped after " if dropped else "") + listed(sorted(numbers))
            note(f"Did not rebuild {which}: {obstacle}." if obstacle else f"Rebuilt {which}.")
        if self.repeats:
            note(describe_replaced(self.repeats))


def repair(
    reel: Reel,
    maker: Maker,
    named: Sequence[range] | None,
    repeats: Repeats = "auto",
    animated: bool = False,
) -> Reel:
    """Rebuild the `named` frames, or else all that are found to be faulty.

    The long delays of an `animated` image are not dropped frames.
    """
    rate = reel.video.rate
    if named and reel.video.counted:
        _check_early(reel, named, maker.progress)

    def frames() -> Iterator[Shown]:
        tally = Tally()
        if named:
            cells = _named(reel, named, repeats)
        else:
            findings = review(reel.frames(), reel.video, repeats, maker.note)
            cells = _found(count_drops(findings, reel.video, animated), tally)
        yield from maker.answer(plan(cells, maker.engine.needs, tally), rate)
        tally.tell(maker.note)

    return replace(reel, frames=frames)


def _check_early(reel: Reel, named: Sequence[range], progress: Progress) -> None:
    """The reel's count is an estimate, so frames are counted before a number is refused."""
    if any(span.stop > reel.video.count for span in named):
        _check(named, sum(1 for _ in reel.play("Counting frames", progress)))


def _check(named: Sequence[range], count: int) -> None:
    if (last := max(span[-1] for span in named)) >= count:
        raise OptionError(f"there is no frame {last}: the clip has frames 0 to {count - 1}")


def _found(findings: Iterable[tuple[Finding, int]], tally: Tally) -> Iterator[Cell]:
    for number, (finding, dropped) in enumerate(findings):
        tally.add(range(number - finding.frozen_for, number), "the freeze is too long")
        tally.add(range(number - finding.blank_for, number), "the solid stretch is too long")
        shown, bad = finding.shown, bool(finding.repeat or finding.damage)
        if dropped > LONGEST_GAP:
            tally.add([number], TOO_LONG, dropped=True)
            dropped = 0
        step = shown.duration / (dropped + 1)
        usable = not (bad or finding.effect)
        yield Cell(
            replace(shown, duration=step),
            number,
            bad,
            usable=usable,
            cut=finding.cut,
            repeat=finding.repeat,
        )
        for i in range(1, dropped + 1):
            place = replace(shown, time=shown.time + i * step, duration=step)
            yield Cell(place, number, bad=True, dropped=True, usable=False)


def _named(reel: Reel, named: Sequence[range], repeats: Repeats) -> Iterator[Cell]:
    spans = sorted(named, key=lambda span: span.start)
    starts = [span.start for span in spans]
    reaches = [0, *accumulate((span.stop for span in spans), max)]  # spans may overlap
    originals: deque[tuple[Shown, bool]] = deque()

    def marked() -> Iterator[Shown]:
        """As broken, named frames are neither taken for cuts nor allowed to hide one."""
        for number, shown in enumerate(reel.frames()):
            bad = number < reaches[bisect_right(starts, number)]
            originals.append((shown, bad))
            yield replace(shown, broken=shown.broken or bad)

    number = -1
    for number, finding in enumerate(review(marked(), reel.video, repeats)):
        shown, bad = originals.popleft()
        usable = not (finding.damage or finding.repeat or finding.effect)
        yield Cell(shown, number, bad, usable=usable, cut=finding.cut)
    _check(named, number + 1)


def plan(cells: Iterable[Cell], needs: Needs, tally: Tally) -> Iterator[Shown | Request]:
    """Good frames as they are, and a request for each gap that can be filled honestly."""
    source = iter(cells)
    coming: deque[Cell] = deque()
    past: deque[Shown] = deque(maxlen=needs.history)
    last: Shown | None = None  # held back, since frames that stay dropped lengthen it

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
        length, longest = 0, LONGEST_INVENTED if needs.invents else LONGEST_GAP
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
                slots.append(Slot(cell.shown.time, cell.shown.time, cell.shown.duration))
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
    past: list[Shown], coming: list[Cell], length: int, needs: Needs
) -> tuple[list[Shown], str | None]:
    """The frames to rebuild the first `length` of `coming` from, or why there are none."""
    after: list[Shown] = []
    for index, cell in enumerate(coming):
        if cell.cut and index:
            if after:
                break
            return [], "the gap spans a cut"
        after += [cell.shown] if index >= length and cell.usable else []
    longest = LONGEST_INVENTED if needs.invents else LONGEST_GAP if past and after else LONGEST_END
    if length > longest:
        return [], TOO_LONG
    if length % needs.block:
        return [], f"the model makes frames in blocks of {needs.block}"
    if past and after:
        return past[-needs.context :] + after[: needs.context], None
    context = past or after[: needs.history]
    enough = len(context) > (0 if needs.invents else 1)
    return context, None if enough else "there are too few good frames beside the gap"
