"""Frames after a clip's end and before its start."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import chain, islice, takewhile

from anytween.analysis.likeness import unexplained
from anytween.analysis.survey import Finding, survey
from anytween.errors import InputError
from anytween.jobs.reel import Reel, silence
from anytween.jobs.requests import Maker, Request, Slot, delayed, slots_from
from anytween.timeline import Shown

TRIAL = 16  # the most frames that are hidden to try the model
USEFUL = 0.8  # a forecast is of use while its error is under this share of a held frame's
UNSEEN = 0.01  # or under this share of the picture's own variance


def extend(reel: Reel, maker: Maker, after: int, before: int) -> Reel:
    """The clip with that many new frames at each end."""
    rate, history = reel.video.rate, maker.engine.needs.history
    lead = before / rate

    def plan() -> Iterator[Shown | Request]:
        source = delayed(reel.frames(), lead)
        if before:
            head = deque(islice(source, history + min(before, TRIAL)))
            shot = _shot(list(survey(head)), "start")
            _try(maker, shot, before, rate, "start")
            yield Request(shot[:history], slots_from(Fraction(0), before, rate))
            source = chain((head.popleft() for _ in range(len(head))), source)
        tail: deque[Shown] = deque(maxlen=history + min(after, TRIAL))
        for shown in source:
            tail.append(shown)
            yield shown
        if after:
            shot = _shot(list(survey(tail)), "end")
            _try(maker, shot, after, rate, "end")
            end = tail[-1].time + tail[-1].duration
            yield Request(shot[:history][::-1], slots_from(end, after, rate))

    video = replace(reel.video, count=reel.video.count + after + before, loops=False)
    edits = [silence(lead), *reel.edits] if before else reel.edits
    return Reel(video, lambda: maker.answer(plan(), rate), edits)


def _shot(findings: Sequence[Finding], edge: str) -> list[Shown]:
    """The good frames of the first or the last shot, from the clip's edge inwards."""
    cuts = [0, *(i for i, finding in enumerate(findings) if finding.cut), len(findings)]
    shot = findings[: cuts[1]] if edge == "start" else findings[cuts[-2] :][::-1]
    good = [finding.shown for finding in shot if not (finding.damage or finding.repeat)]
    if len(good) < 2:
        raise InputError(
            f"the shot at the clip's {edge} has only one frame; extending needs two frames to see motion"
        )
    return good


def _try(maker: Maker, shot: list[Shown], asked: int, rate: Fraction, edge: str) -> None:
    """Hide the frames nearest the edge, forecast them, and say if `asked` is out of reach."""
    count = min(asked, len(shot) - min(maker.engine.needs.history, max(2, len(shot) // 2)))
    hidden, context = shot[:count][::-1], shot[count:][: maker.engine.needs.history]
    request = Request(
        sorted(context, key=lambda shown: shown.time),
        [Slot(shown.time, shown.time, shown.duration) for shown in hidden],
    )
    errors = (
        (unexplained(made.frame, truth.frame), unexplained(context[0].frame, truth.frame))
        for made, truth in zip(maker.ask(request, rate), hidden, strict=True)
    )
    reach = len(list(takewhile(lambda e: e[0] <= max(USEFUL * e[1], UNSEEN), errors)))
    if reach < count:
        maker.note(
            f"Tried on the clip's own {edge}, the model did better than a held frame for {reach}"
            f" frames; the other {asked - reach} of the {asked} asked for are a guess."
        )
    elif count < asked:
        maker.note(
            f"The model could be tried on only {count} frames at the clip's {edge};"
            f" the other {asked - count} of the {asked} asked for are untested."
        )
