"""Listing what is wrong with a clip."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from anytween.analysis.review import count_drops, review
from anytween.timeline import Note, Shown, Video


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
    frames: Iterable[Shown], video: Video, note: Note | None = None, animated: bool = False
) -> Faults:
    """The cuts, and the faults that `repair` would mend or report."""
    faults = Faults()
    findings = review(frames, video, note=note)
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
        faults.duration = float(finding.shown.time + finding.shown.duration)
    return faults
