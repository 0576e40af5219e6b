"""Rebuilding stalled, dropped and damaged frames, and leaving all others alone."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import takewhile

from anytween.analysis.drops import dropped_after
from anytween.analysis.survey import Finding, survey
from anytween.engines.contract import Needs
from anytween.errors import OptionError
from anytween.jobs.reel import Reel
from anytween.jobs.requests import Maker, Request, Slot
from anytween.timeline import Note, Shown

LONGEST_GAP = 12  # frames rebuilt between two good ones; more would be invention
LONGEST_END = 3  # frames rebuilt at an end of the clip, from one side only


@dataclass(frozen=True)
class Cell:
    """One frame's place in the result."""

    shown: Shown  # for a dropped frame, the one before it at the dropped frame's time
    number: int  # in the input
    bad: bool = False  # to be rebuilt
    dropped: bool = False
    usable: bool = True  # as context
    cut: bool = False


def repair(reel: Reel, maker: Maker, named: Sequence[range] | None) -> Reel:
    """Rebuild the `named` frames, or else all that are found to be faulty."""
    rate = reel.video.rate

    def frames() -> Iterator[Shown]:
        if named is None:
            cells = _found(survey(reel.frames()), rate, maker.note)
        else:
            cells = _named(reel.frames(), named)
        return maker.answer(plan(cells, maker.engine.needs, maker.note), rate)

    return replace(reel, frames=frames)


def _found(findings: Iterable[Finding], rate: Fraction, note: Note) -> Iterator[Cell]:
    for number, finding in enumerate(findings):
        if finding.frozen_for:
            note(_left(number - finding.frozen_for, number - 1, "the freeze is too long"))
        shown, bad = finding.shown, bool(finding.repeat or finding.damage)
        dropped = dropped_after(shown, rate)
        if dropped > LONGEST_GAP:
            note(f"The {dropped} frames missing after frame {number} are too many to rebuild.")
            dropped = 0
        step = shown.duration / (dropped + 1)
        yield Cell(replace(shown, duration=step), number, bad, usable=not bad, cut=finding.cut)
        for i in range(1, dropped + 1):
            place = replace(shown, time=shown.time + i * step, duration=step)
            yield Cell(place, number, bad=True, dropped=True, usable=False)


def _named(frames: Iterable[Shown], named: Sequence[range]) -> Iterator[Cell]:
    def is_named(number: int) -> bool:
        return any(number in span for span in named)

    # Marked as broken, they are neither taken for cuts nor allowed to hide one.
    marked = (replace(s, broken=s.broken or is_named(i)) for i, s in enumerate(frames))
    number = -1
    for number, finding in enumerate(survey(marked)):
        usable = not (finding.damage or finding.repeat)
        yield Cell(finding.shown, number, is_named(number), usable=usable, cut=finding.cut)
    if (last := max(span[-1] for span in named)) > number:
        raise OptionError(f"there is no frame {last}: the clip has frames 0 to {number}")


def plan(cells: Iterable[Cell], needs: Needs, note: Note) -> Iterator[Shown | Request]:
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
        read(LONGEST_GAP + 1 + needs.history)
        gap = list(takewhile(lambda cell: cell.bad, coming))
        context, obstacle = _context(list(past), list(coming), len(gap), needs)
        if obstacle is None:
            yield from [last] if last else []
            last = None
            shown = [coming.popleft().shown for _ in gap]
            yield Request(context, [Slot(s.time, s.time, s.duration) for s in shown])
            continue
        first = cell = gap[0]
        while read(1) and coming[0].bad:
            cell = coming.popleft()
            if cell.dropped and last:
                last = replace(last, duration=last.duration + cell.shown.duration)
            else:
                yield from [last] if last else []
                last = cell.shown
        past.clear()
        if all(other.dropped for other in gap):
            note(f"The frames missing after frame {first.number} were not rebuilt: {obstacle}.")
        else:
            note(_left(first.number + first.dropped, cell.number, obstacle))
    yield from [last] if last else []


def _context(
    past: list[Shown], coming: list[Cell], length: int, needs: Needs
) -> tuple[list[Shown], str | None]:
    """The frames to rebuild the first `length` of `coming` from, or why there are none."""
    after: list[Shown] = []
    for index, cell in enumerate(coming):
        if cell.cut and index and after:
            break
        if cell.cut and index and past:
            return [], "the gap spans a cut"
        after += [cell.shown] if index >= length and cell.usable else []
    if length > (LONGEST_GAP if past and after else LONGEST_END):
        return [], "the gap is too long"
    if past and after:
        return past[-needs.context :] + after[: needs.context], None
    context = past or after[: needs.history]
    return context, None if len(context) > 1 else "there are too few good frames beside the gap"


def _left(first: int, last: int, why: str) -> str:
    frames = f"Frame {first} was" if first == last else f"Frames {first}-{last} were"
    return f"{frames} not rebuilt: {why}."
