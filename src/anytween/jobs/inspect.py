"""Listing what is wrong with a clip."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction

from anytween.analysis.drops import dropped_after
from anytween.analysis.survey import survey
from anytween.timeline import Shown


@dataclass
class Faults:
    """Frames are numbered from 0, in the order in which they are read."""

    frames: int = 0
    duration: float = 0.0  # seconds
    cuts: list[int] = field(default_factory=list)  # the first frame of each new shot
    stalls: list[int] = field(default_factory=list)  # frames that only repeat the one before
    dropped: list[dict[str, int]] = field(default_factory=list)  # `count` are lost `after` a frame
    damaged: list[dict[str, int | str]] = field(default_factory=list)  # each `frame` and its `kind`


def inspect(frames: Iterable[Shown], rate: Fraction) -> Faults:
    faults, dropped = Faults(), 0
    for number, finding in enumerate(survey(frames)):
        if dropped:  # counted only now, since a last frame may stay as long as it likes
            faults.dropped.append({"after": number - 1, "count": dropped})
        dropped = dropped_after(finding.shown, rate)
        faults.stalls += range(number - finding.frozen_for, number + finding.repeat)
        if finding.cut:
            faults.cuts.append(number)
        if finding.damage:
            faults.damaged.append({"frame": number, "kind": finding.damage})
        faults.frames = number + 1
        faults.duration = float(finding.shown.time + finding.shown.duration)
    return faults
