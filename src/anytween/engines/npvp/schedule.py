"""Dividing a request into blocks that each fit the span of time that a model knows."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

SLACK = 1e-6  # times are floats


@dataclass(frozen=True)
class Step:
    """One pass of the model. Its context is given frames, or targets of the step before."""

    context: list[float]
    targets: list[float]


def schedule(
    times: Sequence[float], at: Sequence[float], span: int, history: int
) -> Iterator[Step]:
    """Steps that make every time in `at`, each lasting at most `span`.

    Targets that one step cannot reach are approached block by block (section 4.2), each block
    seeing the last `history` frames before it.
    """
    wanted = sorted(set(at))
    if max(times[-1], wanted[-1]) - min(times[0], wanted[0]) <= span + SLACK:
        yield Step(list(times), wanted)
        return
    for place, group in groupby(wanted, lambda time: bisect(times, time)):
        if place:
            yield from _onward(times[:place], times[place:], list(group), span, history)
        else:  # the past is planned in a mirror
            for step in _onward(_mirror(times), [], _mirror(list(group)), span, history):
                yield Step(_mirror(step.context), _mirror(step.targets))


def _onward(
    before: Sequence[float], after: Sequence[float], wanted: list[float], span: int, history: int
) -> Iterator[Step]:
    done = 0
    while done < len(wanted):
        if after and after[0] - before[-1] <= span + SLACK:
            yield Step(_around(before, after, span), wanted[done:])
            return
        reach = min(history, span) - 1
        context = [time for time in before[-history:] if before[-1] - time <= reach + SLACK]
        steps = int(context[0] + span - context[-1] + SLACK)
        if after:  # leave the last block room to arrive
            steps = min(steps, max(1, round(after[0] - context[-1]) - span // 2))
        block = [context[-1] + step for step in range(1, steps + 1)]
        reached = bisect(wanted, block[-1] + SLACK)
        carried = block[-history:] if reached < len(wanted) else []
        yield Step(context, sorted({*wanted[done:reached], *carried}))
        before, done = [*context, *block][-history:], reached


def _around(before: Sequence[float], after: Sequence[float], span: int) -> list[float]:
    """The frames nearest the gap that fit in the span, from both sides alike."""
    context = [before[-1], after[0]]
    others = [*before[-span:-1], *after[1:span]]
    for time in sorted(others, key=lambda time: max(before[-1] - time, time - after[0])):
        if max(time, *context) - min(time, *context) <= span + SLACK:
            context.append(time)
    return sorted(context)


def _mirror(times: Sequence[float]) -> list[float]:
    return [-time for time in reversed(times)]
